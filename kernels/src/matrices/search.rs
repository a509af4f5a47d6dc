//! The search for leading eigenvectors, as a record that a workflow's loop carries from pass to pass.

use dunlin_common::units::{self, Units};
use dunlin_common::{Error, Grid, Result, Value, grid};
use dunlin_dense::Search;
use ndarray::Array2;

use super::{
    MODE, Sides, array, by_first_dim, cells, check_columns, infinite, numbered, parts, positive, record, vector,
};
use crate::{Args, random};

pub const FIELDS: [&str; 6] = ["trial", "basis", "images", "values", "vectors", "residual"];

/// Each pass decomposes a square matrix of up to seven times as many rows.
const MODES_MAX: usize = 2000;

fn modes(value: &Value, len: usize) -> Result<usize> {
    match positive(value, "modes")?.min(len) {
        0 => Err(Error::invalid("there are no cells to find modes in")),
        modes if modes <= MODES_MAX => Ok(modes),
        modes => Err(Error::invalid(format!("{modes} modes are over the limit of {MODES_MAX}"))
            .remedy("ask for fewer, or use `svd`, which finds all")),
    }
}

pub fn start(args: Args) -> Result<Value> {
    let space = Sides::new(&args.get(0).layout()?.grid, args.optional(2))?.rows;
    let len = cells(&space);
    let block = Search::block(modes(args.get(1), len)?, len);
    grid::allocatable(&[block, len])?;
    let random = Array2::from_shape_fn((block, len), |(mode, at)| random::uniform(random::mix(0, mode), at) - 0.5);
    value(Search::start(random.view()), &space, &None)
}

pub fn advance(args: Args) -> Result<Value> {
    let field = |name| args.get(0).record()?.field(name)?.array();
    let (trial, basis, images) = (field("trial")?, field("basis")?, field("images")?);
    let image = parts::leading(&args.get(1).array()?, &trial.grid().dims)?;
    check_columns(trial.grid(), image.grid())?;
    let (space, _) = by_first_dim(&trial);
    let (len, units) = (cells(&space), image.units.clone());
    let (modes, tolerance) = (modes(args.get(2), len)?, args.get(3).number()?);
    if !(0.0..1.0).contains(&tolerance) {
        return Err(Error::invalid(format!("`tolerance` is {tolerance}")).remedy("give at least 0, and less than 1"));
    }
    if trial.values().is_empty() || basis.values().len() != images.values().len() || basis.values().len() % len != 0 {
        return Err(args.get(0).unexpected("a search that has not ended").remedy("begin one with `start_eigen`"));
    }
    grid::allocatable(&[basis.values().len() + trial.values().len()])?;
    let (basis, images) = ([basis.values(), trial.values()].concat(), [images.values(), image.values()].concat());
    if !basis.iter().chain(&images).all(|x| x.is_finite()) {
        return Err(infinite());
    }
    let search = Search::advance(&basis, &images, len, modes, tolerance).ok_or_else(|| {
        Error::invalid(format!("the search for eigenvectors cannot converge to the tolerance {tolerance:e}"))
            .remedy("raise `tolerance`, and check that the products are those of one symmetric matrix")
    })?;
    value(search, &space, &units)
}

fn value(search: Search, space: &Grid, units: &Units) -> Result<Value> {
    let along_modes = |matrix: Array2<f64>, units| array(&numbered(MODE, matrix.nrows()), space, matrix.view(), units);
    let [trial, basis, images] = [search.trial, search.basis, search.images].map(|matrix| along_modes(matrix, &None));
    let pure = units::quotient(units, units);
    let vectors = along_modes(search.vectors, &pure)?;
    let values = vector(numbered(MODE, search.values.len()), search.values, units)?;
    Ok(record(FIELDS, [trial?, basis?, images?, values, vectors, Value::Number(search.residual)]))
}
