//! Rearranging arrays: their dimensions' order and names, and parts of a whole.

use std::ops::Range;
use std::sync::Arc;

use dunlin_common::{Array, Coord, Error, Grid, Labels, Result, Value, grid};
use ndarray::{ArrayViewMutD, Slice};

use crate::{Args, inspect};

pub fn other_dims(args: Args) -> Result<Value> {
    let (grid, named) = (args.get(0).layout()?.grid, args.get(1).dims()?);
    let others: Vec<String> = grid.dims.iter().filter(|dim| !named.contains(&dim.as_str())).cloned().collect();
    Ok(inspect::names(&others))
}

pub fn transpose(args: Args) -> Result<Value> {
    leading(&args.get(0).array()?, &args.get(1).dims()?).map(Value::Array)
}

/// With these dimensions first, in this order, and the others as they were.
pub fn leading(x: &Array, dims: &[impl AsRef<str>]) -> Result<Array> {
    let own = x.grid();
    let first = dims.iter().map(|dim| own.require_axis(dim.as_ref())).collect::<Result<Vec<_>>>()?;
    let order: Vec<usize> = first.iter().copied().chain((0..own.dims.len()).filter(|at| !first.contains(at))).collect();
    if order.is_sorted() {
        return Ok(x.clone());
    }
    let dims: Vec<String> = order.iter().map(|&axis| own.dims[axis].clone()).collect();
    let turned = |coord: &Arc<Coord>| match coord.dims.is_sorted_by_key(|dim| dims.iter().position(|own| own == dim)) {
        true => coord.clone(),
        false => Arc::new(coord.transposed(&dims)),
    };
    let (coords, view) = (own.coords.iter().map(turned).collect(), x.view().permuted_axes(order));
    Array::from_view(Grid { dims, shape: view.shape().into(), coords }, view, x.units.clone())
}

pub fn rename(args: Args) -> Result<Value> {
    let (x, from, to) = (args.get(0).array()?, args.get(1).text()?, args.get(2).text()?);
    let mut grid = Grid::clone(x.grid());
    let axis = grid.require_axis(from)?;
    if from != to && (grid.axis(to).is_some() || grid.coord(to).is_some()) {
        return Err(Error::invalid(format!("the name `{to}` is taken")).remedy("choose another"));
    }
    grid.dims[axis] = to.into();
    // Left as they are, the others would clash with their namesakes along the old dimension.
    grid.coords.retain(|coord| coord.axis(from).is_none() || coord.name == from);
    for coord in grid.coords.iter_mut().filter(|coord| coord.name == from).map(Arc::make_mut) {
        coord.dims.iter_mut().chain([&mut coord.name]).filter(|name| *name == from).for_each(|name| *name = to.into());
    }
    Array::new(grid, x.values().to_vec(), x.units.clone()).map(Value::Array)
}

/// Where a piece lies along each of the whole's axes. Its labels are the whole's own, to the bit.
pub fn windows(whole: &Grid, piece: &Grid) -> Result<Vec<Range<usize>>> {
    let window = |(dim, &all): (&String, &usize)| {
        let len = piece.axis(dim).map_or(all, |axis| piece.shape[axis]);
        let labels = |grid| Grid::own_coord(grid, dim).map(|coord| &coord.labels);
        let start = match (labels(whole), labels(piece)) {
            _ if len == all || len == 0 => Some(0),
            (Some(Labels::Positions(all)), Some(Labels::Positions(part))) => part.start.checked_sub(all.start),
            (Some(Labels::Numbers(all)), Some(Labels::Numbers(part))) => all.windows(len).position(|run| run == part),
            (Some(Labels::Texts(all)), Some(Labels::Texts(part))) => all.windows(len).position(|run| run == part),
            _ => None,
        };
        start.map(|start| start..start + len).filter(|window| window.end <= all).ok_or_else(|| {
            Error::invalid(format!("along `{dim}`, the piece is not a stretch of the whole"))
                .remedy("both must have their coordinates from the same data set")
        })
    };
    whole.dims.iter().zip(&whole.shape).map(window).collect()
}

pub fn part_of(args: Args) -> Result<Value> {
    within(args.get(1).array()?, &args.get(0).layout()?.grid).map(Value::Array)
}

/// The part of `x` that a piece covers.
pub fn within(x: Array, piece: &Grid) -> Result<Array> {
    let mut windows = windows(x.grid(), piece)?.into_iter().enumerate();
    let narrow = |x: Array, (axis, window): (usize, Range<usize>)| match window.len() == x.grid().shape[axis] {
        true => Ok(x),
        false => x.slice(axis, window),
    };
    windows.try_fold(x, narrow)
}

fn items(value: &Value) -> &[Value] {
    if let Value::List(items) = value { items } else { std::slice::from_ref(value) }
}

pub fn collect(args: Args) -> Result<Value> {
    Ok(Value::List(args.first::<2>().into_iter().flat_map(items).cloned().collect()))
}

pub fn assemble(args: Args) -> Result<Value> {
    let parts = items(args.get(0)).iter().map(Value::array).collect::<Result<Vec<_>>>()?;
    let (mut grid, along) = (Grid::clone(&args.get(1).layout()?.grid), args.get(2).dims()?);
    let misfit = || Error::invalid("the parts do not fill the whole exactly once").remedy("`collect` all of them");
    let first = parts.first().ok_or_else(misfit)?;
    if parts.len() == 1 && along.iter().all(|dim| len(first.grid(), dim) == len(&grid, dim)) {
        return Ok(Value::Array(first.clone()));
    }
    for (axis, window) in windows(&grid, first.grid())?.into_iter().enumerate() {
        if !along.contains(&grid.dims[axis].as_str()) {
            grid.narrow(axis, window);
        }
    }
    let mut values = vec![f64::NAN; grid::allocatable(&grid.shape)?];
    let is_full = parts.iter().map(|part| part.values().len()).sum::<usize>() == values.len();
    if !is_full || parts.iter().any(|part| part.grid().dims != grid.dims) {
        return Err(misfit());
    }
    let mut whole = ArrayViewMutD::from_shape(&grid.shape[..], &mut values).expect("allocated for this shape");
    for part in &parts {
        let windows = windows(&grid, part.grid())?;
        whole.slice_each_axis_mut(|at| Slice::from(windows[at.axis.0].clone())).assign(&part.view());
    }
    Array::new(grid, values, first.units.clone()).map(Value::Array)
}

fn len(grid: &Grid, dim: &str) -> Option<usize> {
    grid.axis(dim).map(|axis| grid.shape[axis])
}
