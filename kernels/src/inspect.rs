//! Questions about a value's size, coordinates and units.

use std::sync::Arc;

use dunlin_common::{Array, Coord, Error, Grid, Labels, Result, Value, grid, text};

use crate::Args;

pub fn size(args: Args) -> Result<Value> {
    let size = match (args.get(0), args.optional(1)) {
        (Value::Set(set), None) => set.len(),
        (Value::File(file), None) => file.len as usize,
        (Value::List(items), None) => items.len(),
        (other, None) => {
            let layout = other.layout().map_err(|_| other.unexpected("an array, a set or a list"))?;
            cells(&layout.grid.shape)
        }
        (x, Some(dims)) => {
            let grid = x.layout()?.grid;
            let len = |dim| Ok(grid.shape[grid.require_axis(dim)?]);
            cells(&dims.dims()?.into_iter().map(len).collect::<Result<Vec<_>>>()?)
        }
    };
    Ok(Value::Int(size as i64))
}

fn cells(shape: &[usize]) -> usize {
    grid::volume(shape).unwrap_or(usize::MAX).min(i64::MAX as usize)
}

pub fn dims(args: Args) -> Result<Value> {
    Ok(names(&args.get(0).layout()?.grid.dims))
}

pub fn names(names: &[String]) -> Value {
    Value::List(names.iter().map(|name| Value::Text(name.as_str().into())).collect())
}

/// The grid of a coordinate's own dimensions, with the coordinates that lie within those.
pub fn grid_of(coord: &Coord, grid: &Grid) -> Grid {
    let lies_within = |other: &&Arc<Coord>| other.dims.iter().all(|dim| coord.dims.contains(dim));
    let coords = grid.coords.iter().filter(lies_within).cloned().collect();
    Grid { dims: coord.dims.clone(), shape: coord.shape.clone(), coords }
}

pub fn coord(args: Args) -> Result<Value> {
    let grid = &args.get(0).layout()?.grid;
    let Value::Text(name) = args.get(1) else { return Err(args.get(1).unexpected("a coordinate's name")) };
    let coord = match (grid.coord(name), grid.axis(name)) {
        (Some(coord), _) => coord.clone(),
        (None, Some(axis)) => Arc::new(Coord::along(name, Labels::Positions(0..grid.shape[axis]))),
        (None, None) => {
            let unlabelled = grid.dims.iter().filter(|dim| grid.coord(dim).is_none());
            let names: Vec<&String> = grid.coords.iter().map(|coord| &coord.name).chain(unlabelled).collect();
            let remedy = text::choose_from(name, "coordinates", &names);
            return Err(Error::invalid(format!("there is no coordinate `{name}`")).remedy(remedy));
        }
    };
    grid::allocatable(&coord.shape)?;
    let Some(numbers) = coord.labels.numbers().filter(|_| coord.calendar.is_none()) else {
        let kind = if coord.calendar.is_some() { "times" } else { "texts" };
        return Err(Error::invalid(format!("the coordinate `{name}` holds {kind}, which are not numbers"))
            .remedy("name a numeric coordinate"));
    };
    Array::new(grid_of(&coord, grid), numbers.into_owned(), coord.attr("units").map(Arc::from)).map(Value::Array)
}
