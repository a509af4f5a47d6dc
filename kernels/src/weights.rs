//! Weights for a piece's cells: from its latitudes, or cut from an array by coordinates.

use std::ops::Range;
use std::sync::Arc;

use dunlin_common::{Array, Coord, Error, Grid, Labels, Result, Value, text};

use crate::cellwise::Aligned;
use crate::{Args, align, inspect, reduce};

const COSLAT: &str = "coslat";
const NONE: &str = "none";
/// The user has not said, so may not have thought of it.
const UNSTATED: &str = "";

/// What may be given as weights instead of data.
pub const WEIGHT_WORDS: [&str; 3] = [COSLAT, NONE, UNSTATED];

/// A pole, with room for rounding.
const LATITUDE_DEGREES_MAX: f64 = 90.01;

/// Without weights, it is the number 1. A missing weight becomes 0.
pub fn for_piece(args: Args) -> Result<Value> {
    let grid = args.get(0).layout()?.grid;
    let keeps_units = args.flag(2, false)?;
    let weights = match args.get(1) {
        Value::Text(word) => match latitudes(&grid, word)? {
            Some(latitudes) => cosines(latitudes, &grid)?,
            None => return Ok(Value::Int(1)),
        },
        other => cut_to(other.array()?, &grid)?,
    };
    check_values(weights.values())?;
    // With the piece's own coordinates and order, the result later matches it at no cost.
    let others: Vec<usize> = (0..grid.dims.len()).filter(|&at| weights.grid().axis(&grid.dims[at]).is_none()).collect();

    let aligned = Aligned::onto(grid.without(&others).into(), [&weights])?;
    aligned.compute(weights.units.clone().filter(|_| keeps_units), |[weight]| reduce::present(weight, weight))
}

pub fn are_given(args: Args) -> Result<Value> {
    Ok(Value::Bool(!matches!(args.get(0), Value::Text(word) if [NONE, UNSTATED].contains(&&**word))))
}

pub fn check_values(weights: &[f64]) -> Result<()> {
    match weights.iter().find(|weight| **weight < 0.0 || weight.is_infinite()) {
        Some(weight) => Err(Error::invalid(format!("a weight is {weight}, but none may be negative or infinite"))
            .remedy("to leave a cell out, make its weight 0 or missing")),
        None => Ok(()),
    }
}

/// Whole grids are compared here, so that the verdict does not depend on the cut.
pub fn check(args: Args) -> Result<Value> {
    let grid = args.get(0).layout()?.grid;
    let dims = args.optional(2).map_or(Ok(Vec::new()), Value::dims)?;
    let mut warning = String::new();
    match args.get(1) {
        Value::Text(word) if **word == *UNSTATED => {
            // Stations have latitudes too, but stand for no area.
            let is_gridded = |coord: &&Arc<Coord>| coord.is_latitude() && (coord.is_own() || coord.dims.len() > 1);
            let mut along = grid.coords.iter().filter(is_gridded).flat_map(|coord| coord.dims.iter().zip(&coord.shape));
            if let Some((dim, _)) = along.find(|(dim, len)| **len > 1 && dims.contains(&dim.as_str())) {
                warning = format!(
                    "reducing over latitude (`{dim}`) with no weights counts small cells as much as large ones; \
                     give `weights={COSLAT}` or a data set of cell areas, or `weights={NONE}` if that is meant"
                );
            }
        }
        Value::Text(word) => drop(latitudes(&grid, word)?),
        other => {
            let weights = other.layout()?.grid;
            weights.dims.iter().try_for_each(|dim| axis_of(&grid, dim).map(drop))?;
            align::join(&grid, &weights).map_err(misfit)?;
        }
    }
    Ok(Value::Text(warning.into()))
}

/// Those that a word for weights asks for, if it asks for any.
fn latitudes<'a>(grid: &'a Grid, word: &str) -> Result<Option<&'a Coord>> {
    match word {
        NONE | UNSTATED => Ok(None),
        COSLAT => {
            let found = grid.coords.iter().filter(|coord| coord.is_latitude()).min_by_key(|coord| !coord.is_own());
            found.map(|coord| Some(&**coord)).ok_or_else(|| {
                Error::invalid(format!("`{COSLAT}` weights need a latitude in degrees, and the data has none"))
                    .remedy("give a data set of weights instead")
            })
        }
        _ => Err(Error::invalid(format!("there are no weights called `{word}`"))
            .remedy(format!("use `{COSLAT}`, `{NONE}`, or data"))),
    }
}

fn cosines(latitudes: &Coord, grid: &Grid) -> Result<Array> {
    let degrees = latitudes.labels.numbers().unwrap_or_default();
    if let Some(beyond) = degrees.iter().find(|degrees| degrees.abs() > LATITUDE_DEGREES_MAX) {
        return Err(Error::invalid(format!("`{}` has the value {beyond}, which is no latitude", latitudes.name))
            .remedy("give a data set of weights instead"));
    }
    let values = degrees.iter().map(|degrees| degrees.clamp(-90.0, 90.0).to_radians().cos()).collect();
    Array::new(inspect::grid_of(latitudes, grid), values, None)
}

fn axis_of(grid: &Grid, dim: &str) -> Result<usize> {
    grid.axis(dim).ok_or_else(|| {
        Error::invalid(format!("the weights have the dimension `{dim}`, which the data lacks"))
            .remedy(format!("weights may lie along {}", text::list(&grid.dims)))
    })
}

fn misfit(error: Error) -> Error {
    Error::invalid(format!("the weights do not fit the data: {}", error.message()))
        .remedy("give weights on the data's own grid")
}

/// The part of the weights that lies over a piece.
fn cut_to(mut weights: Array, piece: &Arc<Grid>) -> Result<Array> {
    for (axis, dim) in weights.grid().clone().dims.iter().enumerate() {
        let len = piece.shape[axis_of(piece, dim)?];
        let Some(wanted) = piece.own_coord(dim).filter(|_| len < weights.grid().shape[axis]) else { continue };
        let window = match (weights.grid().own_coord(dim), &wanted.labels) {
            (None, Labels::Positions(range)) if range.end <= weights.grid().shape[axis] => Some(range.clone()),
            (all, _) => all.and_then(|all| window(all, wanted)),
        };
        if let Some(window) = window {
            weights = weights.slice(axis, window)?;
            if len <= 1 {
                weights = weights.with_coord(wanted);
            }
        }
    }
    align::join(piece, weights.grid()).map_err(misfit)?;
    Ok(weights)
}

/// Where `all` has the labels of a shorter coordinate, in either direction, judging by its ends.
fn window(all: &Coord, part: &Coord) -> Option<Range<usize>> {
    let Some(last) = part.labels.len().checked_sub(1) else { return Some(0..0) };
    let numbers = all.labels.numbers().zip(part.labels.numbers());
    let find = |end: usize| {
        (0..all.labels.len()).find(|&at| match &numbers {
            Some((ours, theirs)) => all.same_label(ours[at], theirs[end], all.slack(at)),
            None => all.label(at) == part.label(end),
        })
    };
    let (from, to) = (find(0)?, find(last)?);
    (all.is_comparable(part) && from.abs_diff(to) == last).then(|| from.min(to)..from.max(to) + 1)
}
