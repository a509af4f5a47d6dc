//! `dot`: a sum of products over named dimensions, without forming the products.

use dunlin_common::{Array, Error, Grid, Result, Value, grid, units};
use ndarray::{ArrayView2, ArrayViewMut2, ShapeBuilder};

use crate::cellwise::{self, Aligned};
use crate::reduce::{self, Values};
use crate::{Args, matrix};

/// The most products in one call: minutes of work, and usually dimensions misnamed.
const PRODUCTS_MAX: usize = 1 << 40;

pub fn dot(args: Args) -> Result<Value> {
    let (x, y) = (&args.get(0).array()?, &args.get(1).array()?);
    let aligned = Aligned::new([x, y])?;
    let joined = &*aligned.grid;
    let summed = match args.optional(2) {
        Some(dims) => reduce::axes(joined, dims)?,
        None => (0..x.grid().dims.len()).filter(|&axis| y.grid().axis(&joined.dims[axis]).is_some()).collect(),
    };
    if grid::volume(&joined.shape).is_none_or(|products| products > PRODUCTS_MAX) {
        let message = format!("`dot` over ({}) is over the limit of {PRODUCTS_MAX} products", joined.describe());
        return Err(Error::invalid(message).remedy("check that the operands share their dimension names"));
    }
    let units = units::product(&x.units, &y.units);
    let Some((a, b)) = as_matrices(x, y, joined, &summed)? else {
        let products = |start, out: &mut [f64]| aligned.fill(start, out, &|[x, y]| x * y);
        return reduce::sum(joined, &summed, Values::Computed(&products), &units);
    };
    let grid = joined.without(&summed);
    let mut values = vec![0.0; grid::allocatable(&grid.shape)?];
    let out = ArrayViewMut2::from_shape((a.nrows(), b.ncols()), &mut values).expect("x's kept cells by y's");
    matrix::multiply(a, b, out);
    Array::new(grid, values, units).map(Value::Array)
}

type Matrices<'a> = (ArrayView2<'a, f64>, ArrayView2<'a, f64>);

/// The operands as the factors of a matrix product, if their dimensions and layouts allow.
fn as_matrices<'a>(x: &'a Array, y: &'a Array, joined: &Grid, summed: &[usize]) -> Result<Option<Matrices<'a>>> {
    if joined.shape.contains(&0) {
        return Ok(None);
    }
    let [mut rows, mut inner, mut columns] = [Side { len: 1, strides: [0; 2] }; 3];
    for (axis, (dim, &len)) in joined.dims.iter().zip(&joined.shape).enumerate().filter(|(_, (_, len))| **len > 1) {
        let [in_x, in_y] = [x, y].map(|array| cellwise::stride(array.grid(), joined, dim));
        let (Ok(in_x), Ok(in_y)) = (usize::try_from(in_x?), usize::try_from(in_y?)) else { return Ok(None) };
        let side = match (in_x, in_y, summed.contains(&axis)) {
            (1.., 0, false) => &mut rows,
            (1.., 1.., true) => &mut inner,
            (0, 1.., false) => &mut columns,
            _ => return Ok(None),
        };
        if side.len > 1 && side.strides != [in_x * len, in_y * len] {
            return Ok(None);
        }
        *side = Side { len: side.len * len, strides: [in_x, in_y] };
    }
    let view = |array: &'a Array, operand: usize, down: Side, across: Side| {
        let shape = (down.len, across.len).strides((down.strides[operand], across.strides[operand]));
        ArrayView2::from_shape(shape, array.values()).expect("the strides are the array's own")
    };
    Ok(Some((view(x, 0, rows, inner), view(y, 1, inner, columns))))
}

/// Dimensions that act as one side of a matrix, and its strides in `x` and in `y`.
#[derive(Clone, Copy)]
struct Side {
    len: usize,
    strides: [usize; 2],
}
