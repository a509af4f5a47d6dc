//! Linear algebra and clustering on labelled arrays, some of whose dimensions make a matrix's rows.

pub mod clusters;
pub mod decompose;
pub mod factor;
pub mod parts;
pub mod regression;
pub mod search;

use std::sync::Arc;

use dunlin_common::program::Type;
use dunlin_common::units::Units;
use dunlin_common::{Array, Coord, Error, Grid, Labels, Result, Value, grid};
use ndarray::{ArrayView2, ArrayViewD, CowArray, Ix2};

use crate::reduce;

const MODE: &str = "mode";
/// The rows of R.
const FACTOR: &str = "factor";

/// The most products in one call: minutes of work, and usually dimensions misnamed.
pub const PRODUCTS_MAX: usize = 1 << 40;

/// A grid, divided between a matrix's rows and its columns.
struct Sides {
    rows: Grid,
    columns: Grid,
    /// The grid's axes: those of the rows, then those of the columns.
    order: Vec<usize>,
}

impl Sides {
    /// By default, the rows lie along the first dimension.
    fn new(grid: &Grid, rows: Option<&Value>) -> Result<Self> {
        let named = rows.map_or(Ok(vec![0]), |dims| reduce::axes(grid, dims))?;
        let (down, across): (Vec<usize>, Vec<usize>) = (0..grid.dims.len()).partition(|axis| named.contains(axis));
        Ok(Self { rows: grid.without(&across), columns: grid.without(&down), order: [down, across].concat() })
    }

    fn height(&self) -> usize {
        cells(&self.rows)
    }

    fn width(&self) -> usize {
        cells(&self.columns)
    }

    /// In row-major order, and copied only if it does not lie so.
    fn matrix<'a>(&self, x: ArrayViewD<'a, f64>) -> CowArray<'a, f64, Ix2> {
        let x = x.permuted_axes(&self.order[..]);
        let x = if x.is_standard_layout() { CowArray::from(x) } else { x.as_standard_layout().into_owned().into() };
        x.into_shape_with_order((self.height(), self.width())).expect("the sides share out the axes")
    }
}

fn cells(grid: &Grid) -> usize {
    grid::volume(&grid.shape).unwrap_or(usize::MAX)
}

/// One dimension, numbered from 0.
fn numbered(dim: &str, len: usize) -> Grid {
    labelled(dim, Labels::Positions(0..len))
}

fn labelled(dim: &str, labels: Labels) -> Grid {
    Grid { dims: vec![dim.into()], shape: vec![labels.len()], coords: vec![Arc::new(Coord::along(dim, labels))] }
}

/// A matrix as an array with the dimensions of `rows`, then those of `columns`.
fn array(rows: &Grid, columns: &Grid, matrix: ArrayView2<f64>, units: &Units) -> Result<Value> {
    if let Some(dim) = rows.dims.iter().find(|dim| columns.axis(dim).is_some()) {
        return Err(Error::invalid(format!("the result would have two dimensions called `{dim}`"))
            .remedy(format!("give the data's another name, with `rename(x, \"{dim}\", ...)`")));
    }
    let (dims, shape) = ([&rows.dims[..], &columns.dims].concat(), [&rows.shape[..], &columns.shape].concat());
    let mut grid = Grid { dims, shape, coords: Vec::new() };
    for coord in rows.coords.iter().chain(&columns.coords) {
        if grid.coord(&coord.name).is_none() && (coord.is_own() || grid.axis(&coord.name).is_none()) {
            grid.coords.push(coord.clone());
        }
    }
    Array::from_view(grid, matrix.into_dyn(), units.clone()).map(Value::Array)
}

fn vector(grid: Grid, values: Vec<f64>, units: &Units) -> Result<Value> {
    Array::new(grid, values, units.clone()).map(Value::Array)
}

/// An array whose first dimension is that of the rows, as these kernels make them.
fn by_first_dim(x: &Array) -> (Grid, ArrayView2<'_, f64>) {
    let (columns, height) = (x.grid().without(&[0]), x.grid().shape.first().copied().unwrap_or(1));
    let matrix = ArrayView2::from_shape((height, cells(&columns)), x.values()).expect("the array's own shape");
    (columns, matrix)
}

/// Fails unless both have the same columns in the same order.
fn check_columns(ours: &Grid, theirs: &Grid) -> Result<()> {
    let agree = |dim: &String| ours.own_coord(dim).zip(theirs.own_coord(dim)).is_none_or(|(a, b)| a.matches(b));
    if (&ours.dims, &ours.shape) == (&theirs.dims, &theirs.shape) && ours.dims.iter().all(agree) {
        return Ok(());
    }
    Err(Error::invalid(format!("the columns differ: ({}) and ({})", ours.describe(), theirs.describe()))
        .remedy("both need the same dimensions and coordinates; `std.whole_rows` joins pieces that are cut by columns"))
}

fn check_work(height: usize, width: usize) -> Result<()> {
    if grid::volume(&[height, width, height.min(width)]).is_some_and(|products| products <= PRODUCTS_MAX) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "factoring a matrix of {height} by {width} is over the limit of {PRODUCTS_MAX} products"
    ))
    .remedy("`eof` finds the leading modes of a larger one"))
}

fn infinite() -> Error {
    Error::invalid("the matrix holds an infinity, or numbers too large to square")
        .remedy("make such values missing first, as with `where(abs(x) < inf, x, nan)`")
}

/// A count of at least one.
fn positive(value: &Value, name: &str) -> Result<usize> {
    match value.number()? {
        count if count >= 1.0 && Type::Int.admits(value) => Ok(count as usize),
        other => Err(Error::invalid(format!("`{name}` is {other}")).remedy("give a whole number of at least 1")),
    }
}

fn record<const N: usize>(names: [&str; N], values: [Value; N]) -> Value {
    Value::Record(names.into_iter().zip(values).collect())
}
