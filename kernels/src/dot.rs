//! `dot`: a sum of products over named dimensions, without forming the products.

use dunlin_common::{Array, Error, Grid, Result, Value, grid, units};
use ndarray::{ArrayView2, ArrayViewMut2, ShapeBuilder};

use crate::cellwise::{self, Aligned};
use crate::matrices::{PRODUCTS_MAX, parts};
use crate::reduce::{self, Values};
use crate::{Args, matrix};

pub fn dot(args: Args) -> Result<Value> {
    let (x, y) = (&args.get(0).array()?, &args.get(1).array()?);
    let about = args.optional(3).map(Value::array).transpose()?;
    let zero = Array::scalar(0.0);
    let centre = about.as_ref().unwrap_or(&zero);
    centre.grid().dims.iter().try_for_each(|dim| x.grid().require_axis(dim).map(drop))?;
    let aligned = Aligned::new([x, y, centre])?;
    let joined = &*aligned.grid;
    let summed = match args.optional(2) {
        Some(dims) => reduce::axes(joined, dims)?,
        None => (0..x.grid().dims.len()).filter(|&axis| y.grid().axis(&joined.dims[axis]).is_some()).collect(),
    };
    if grid::volume(&joined.shape).is_none_or(|products| products > PRODUCTS_MAX) {
        let message = format!("`dot` over ({}) is over the limit of {PRODUCTS_MAX} products", joined.describe());
        return Err(Error::invalid(message).remedy("check that the operands share their dimension names"));
    }
    let units = units::product(&units::shared(&x.units, &centre.units)?, &y.units);
    let grid = joined.without(&summed);
    let multiply = |[a, b, centre]: [ArrayView2<f64>; 3]| {
        let mut values = vec![0.0; grid::allocatable(&grid.shape)?];
        let out = ArrayViewMut2::from_shape((a.nrows(), b.ncols()), &mut values).expect("x's kept cells by y's");
        matrix::multiply(a, about.is_some().then_some(centre.reborrow()), b, out);
        Array::new(grid.clone(), values, units.clone()).map(Value::Array)
    };
    if let Some(matrices) = as_matrices([x, y, centre], joined, &summed)? {
        return multiply(matrices);
    }
    // Where each value is used several times, it pays to bring the summed dimensions together first.
    if joined.shape.iter().product::<usize>() > 2 * x.values().len().max(y.values().len()) {
        let gathered = |array: &Array| {
            let is_summed = |axis: usize| summed.contains(&axis) && array.grid().axis(&joined.dims[axis]).is_some();
            parts::leading(
                array,
                &(0..joined.dims.len())
                    .filter(|&axis| is_summed(axis))
                    .map(|axis| &joined.dims[axis])
                    .collect::<Vec<_>>(),
            )
        };
        if let Some(matrices) = as_matrices([&gathered(x)?, &gathered(y)?, &gathered(centre)?], joined, &summed)? {
            return multiply(matrices);
        }
    }
    let products = |start, out: &mut [f64]| aligned.fill(start, out, &|[x, y, centre]| (x - centre) * y);
    reduce::sum(joined, &summed, Values::Computed(&products), &units)
}

/// `x`, `y` and the centre as the factors of a matrix product, if their dimensions and layouts allow.
fn as_matrices<'a>(
    arrays: [&'a Array; 3],
    joined: &Grid,
    summed: &[usize],
) -> Result<Option<[ArrayView2<'a, f64>; 3]>> {
    if joined.shape.contains(&0) {
        return Ok(None);
    }
    let [mut rows, mut inner, mut columns] = [Side { len: 1, strides: [0; 3] }; 3];
    for (axis, (dim, &len)) in joined.dims.iter().zip(&joined.shape).enumerate().filter(|(_, (_, len))| **len > 1) {
        let [x, y, centre] = arrays.map(|array| cellwise::stride(array.grid(), joined, dim).map(usize::try_from));
        let (Ok(x), Ok(y), Ok(centre)) = (x?, y?, centre?) else { return Ok(None) };
        let side = match (x, y, summed.contains(&axis)) {
            (1.., 0, false) => &mut rows,
            (1.., 1.., true) => &mut inner,
            (0, 1.., false) => &mut columns,
            _ => return Ok(None),
        };
        if side.len > 1 && side.strides != [x * len, y * len, centre * len] {
            return Ok(None);
        }
        *side = Side { len: side.len * len, strides: [x, y, centre] };
    }
    if rows.strides[2] > 0 && inner.strides[2] > 0 {
        return Ok(None);
    }
    let view = |operand: usize, down: Side, across: Side| {
        let shape = (down.len, across.len).strides((down.strides[operand], across.strides[operand]));
        ArrayView2::from_shape(shape, arrays[operand].values()).expect("the strides are the array's own")
    };
    Ok(Some([view(0, rows, inner), view(1, inner, columns), view(2, rows, inner)]))
}

/// Dimensions that act as one side of a matrix, and its strides in each operand.
#[derive(Clone, Copy)]
struct Side {
    len: usize,
    strides: [usize; 3],
}
