//! Taking parts of arrays, and putting arrays end to end.

use std::sync::Arc;

use dunlin_common::select::Condition;
use dunlin_common::table::COLUMN;
use dunlin_common::{Array, Coord, Error, Grid, Labels, Result, Value, grid, units};
use ndarray::{ArrayD, Axis};

use crate::cellwise::Aligned;
use crate::matrices::regression::{column_names, position};
use crate::{Args, align};

pub fn select(args: Args) -> Result<Value> {
    let (x, condition): (_, Condition) = (args.get(0).array()?, args.get(1).text()?.parse()?);
    let (coord, axis) = x.grid().require_selectable(&condition.name)?;
    // A piece may well lie outside the range, and is then empty.
    let stretches = condition.stretches_if_any(&coord)?;
    x.pick(axis, &stretches, condition.apply(x.grid(), &coord, &stretches)).map(Value::Array)
}

pub fn column(args: Args) -> Result<Value> {
    let x = args.get(0).array()?;
    let last = x.grid().dims.len().checked_sub(1).filter(|&last| last > 0);
    let axis = x.grid().axis(COLUMN).or(last).ok_or_else(|| args.get(0).unexpected("a table or a matrix"))?;
    let others: Vec<usize> = (0..x.grid().dims.len()).filter(|other| *other != axis).collect();
    let values =
        x.view().index_axis_move(Axis(axis), position(args.get(1), &column_names(&x.grid().without(&others)))?);
    Array::from_view(x.grid().without(&[axis]), values, x.units.clone()).map(Value::Array)
}

pub fn concat(args: Args) -> Result<Value> {
    let (Value::List(items), dim) = (args.get(0), args.get(1).text()?) else {
        return Err(args.get(0).unexpected("a list of arrays"));
    };
    let arrays: Vec<Array> = items.iter().map(Value::array).collect::<Result<_>>()?;
    let units = arrays.iter().try_fold(None, |units, array| units::shared(&units, &array.units))?;
    let own_axes = |array: &Array| Vec::from_iter(array.grid().axis(dim));
    let mut rests = arrays.iter().map(|array| Arc::new(array.grid().without(&own_axes(array))));
    let first = rests.next().ok_or_else(|| Error::invalid("there is nothing to put end to end"))?;
    let mut grid = Grid::clone(&*rests.try_fold(first, |grid, next| align::join(&grid, &next))?);
    grid.coords.retain(|coord| coord.name != dim);
    let axis = arrays[0].grid().axis(dim).unwrap_or(0);
    grid.dims.insert(axis, dim.into());
    let length = |array: &Array| array.grid().axis(dim).map_or(1, |axis| array.grid().shape[axis]);
    grid.shape.insert(axis, arrays.iter().map(length).sum());

    let (mut whole, mut start) =
        (ArrayD::from_elem(grid::allocatable(&grid.shape).map(|_| &grid.shape[..])?, f64::NAN), 0);
    for array in &arrays {
        let mut place = grid.clone();
        place.shape[axis] = length(array);
        let part = laid_out(array, place)?;
        whole.slice_axis_mut(Axis(axis), (start..start + length(array)).into()).assign(&part.view());
        start += length(array);
    }
    let lies_along = |coord: &&Arc<Coord>| coord.dims == [dim] || coord.name == dim;
    for name in arrays[0].grid().coords.iter().filter(lies_along).map(|coord| &coord.name) {
        let parts: Option<Vec<_>> = arrays.iter().map(|array| array.grid().coord(name).filter(lies_along)).collect();
        grid.coords.extend(parts.map(|parts| end_to_end(dim, &parts)).transpose()?.map(Arc::new));
    }
    Array::from_view(grid, whole.view(), units).map(Value::Array)
}

/// Its values transposed, reversed and repeated to lie as `grid` does.
pub fn laid_out(array: &Array, grid: Grid) -> Result<Array> {
    let cells = grid::allocatable(&grid.shape)?;
    let model = Array::new(grid, vec![0.0; cells], None)?;
    Aligned::new([&model, array])?.compute(array.units.clone(), |[_, x]| x)?.array()
}

fn end_to_end(dim: &str, parts: &[&Arc<Coord>]) -> Result<Coord> {
    let first = parts[0];
    if let Some(odd) = parts.iter().find(|part| !first.is_comparable(part)) {
        let message = format!("one array has `{}` {}, and another {}", first.name, first.scale(), odd.scale());
        return Err(Error::invalid(message).remedy("convert the files to agree"));
    }
    let labels = match first.labels {
        Labels::Texts(_) => {
            Labels::Texts(parts.iter().flat_map(|part| (0..part.labels.len()).map(|at| part.label(at))).collect())
        }
        _ => Labels::Numbers(
            parts.iter().flat_map(|part| part.labels.numbers().unwrap_or_default().into_owned()).collect(),
        ),
    };
    let has_bounds = parts.iter().all(|part| part.bounds.len() == 2 * part.labels.len());
    let bounds = parts.iter().filter(|_| has_bounds).flat_map(|part| &part.bounds).copied().collect();
    Ok(Coord { bounds, ..first.relabelled(vec![dim.into()], vec![labels.len()], labels) })
}
