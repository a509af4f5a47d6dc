//! Puts a piece of a `select` or of `neighbours` together from its portions.

use std::ops::Range;

use dunlin_common::cut::{Making, Reworked, Side};
use dunlin_common::{Array, Error, Grid, Result, Value, grid};
use ndarray::ArrayD;

use crate::recipe::malformed;

/// `portions` are the values of `Making::portions`.
pub fn assemble(reworked: &Reworked, piece: usize, portions: Vec<Value>) -> Result<Value> {
    match &reworked.pieces[piece] {
        Making::Selected(_, stretches) => {
            let whole = portions.into_iter().next().ok_or_else(malformed)?;
            let may_be_renumbered = reworked.cut.grid.own_coord(&reworked.dim).is_some_and(|own| own.is_longitude());
            if stretches.len() == 1 && !may_be_renumbered {
                Ok(whole)
            } else {
                pick(&whole, &reworked.dim, stretches, &reworked.cut.piece_grid(piece))
            }
        }
        Making::Padded(_) => {
            let groups = reworked.cut.grid.without(&Vec::from_iter(1..reworked.cut.grid.dims.len()));
            dunlin_kernels::padded(portions.first().ok_or_else(malformed)?, &groups)
        }
        Making::Sides(sides) => {
            let arrays: Vec<Array> = portions.iter().map(Value::array).collect::<Result<_>>()?;
            let (before, after) = arrays.split_at_checked(sides[0].patches.len()).ok_or_else(malformed)?;
            let fields =
                [("before", paste(reworked, &sides[0], before)?), ("after", paste(reworked, &sides[1], after)?)];
            Ok(Value::Record(fields.into_iter().collect()))
        }
    }
}

/// The labels come from the plan, where longitudes may have been renumbered.
fn pick(value: &Value, dim: &str, stretches: &[Range<usize>], planned: &Grid) -> Result<Value> {
    if let Value::Record(record) = value {
        let fields = record.0.iter().map(|(name, field)| Ok((name.clone(), pick(field, dim, stretches, planned)?)));
        return fields.collect::<Result<_>>().map(Value::Record);
    }
    let array = value.array()?;
    let (mut grid, axis) = (Grid::clone(array.grid()), array.grid().require_axis(dim)?);
    grid.pick(axis, stretches);
    for coord in grid.coords.iter_mut().filter(|coord| coord.dims == [dim]) {
        *coord = planned.coord(&coord.name).filter(|planned| planned.dims == [dim]).unwrap_or(coord).clone();
    }
    array.pick(axis, stretches, grid).map(Value::Array)
}

/// A missing number where the data ends.
fn paste(Reworked { cut, .. }: &Reworked, side: &Side, patches: &[Array]) -> Result<Value> {
    let Some(first) = patches.first() else { return Ok(Value::Number(f64::NAN)) };
    let axes: Vec<usize> = cut.dims().map(|dim| first.grid().require_axis(dim)).collect::<Result<_>>()?;
    let mut grid = Grid { coords: first.grid().without(&axes).coords, ..Grid::clone(first.grid()) };
    for (&axis, &along) in axes.iter().zip(&cut.along) {
        let window = side.window[along].clone();
        grid.shape[axis] = window.len();
        grid.coords.extend(cut.grid.own_coord(&grid.dims[axis]).map(|coord| coord.slice(0, window).into()));
    }
    grid::allocatable(&grid.shape)?;
    let mut whole = ArrayD::from_elem(&grid.shape[..], f64::NAN);
    for (patch, (_, window)) in patches.iter().zip(&side.patches) {
        let mut place = whole.slice_each_axis_mut(|at| match axes.iter().position(|&axis| axis == at.axis.0) {
            Some(nth) => {
                let (own, origin) = (&window[cut.along[nth]], side.window[cut.along[nth]].start);
                (own.start - origin..own.end - origin).into()
            }
            None => (..).into(),
        });
        if patch.grid().dims != grid.dims || place.shape() != patch.grid().shape {
            return Err(Error::invalid("neighbouring pieces have values of different shapes")
                .remedy("take the neighbours of the data before it is reduced"));
        }
        place.assign(&patch.view());
    }
    Array::from_view(grid, whole.view(), first.units.clone()).map(Value::Array)
}
