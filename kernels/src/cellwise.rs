//! Applying a formula cell by cell to operands that are broadcast, transposed or reversed.

use std::borrow::Cow;
use std::sync::Arc;

use dunlin_common::units::Units;
use dunlin_common::{Array, Grid, Result, Value, grid};
use multiversion::multiversion;
use rayon::prelude::*;

use crate::align;

/// Operands are gathered this many values at a time, so that the copies stay in cache.
const TILE_VALUES: usize = 1024;
/// Less than this is not worth handing to another thread.
const TASK_VALUES: usize = 1 << 16;

/// A formula's value, as a plain number if all its operands are plain.
pub fn map<const N: usize>(
    values: [&Value; N],
    plain: impl FnOnce(f64) -> Value,
    units: impl FnOnce([&Units; N]) -> Result<Units>,
    formula: impl Fn([f64; N]) -> f64 + Sync,
) -> Result<Value> {
    if values.iter().all(|value| is_plain(value)) {
        return Ok(plain(formula(values.map(|value| value.number().unwrap_or(f64::NAN)))));
    }
    let arrays = values.iter().map(|value| operand(value)).collect::<Result<Vec<_>>>()?;
    let arrays: [&Array; N] = std::array::from_fn(|at| &*arrays[at]);
    let units = units(arrays.map(|array| &array.units))?;
    Aligned::new(arrays)?.compute(units, formula)
}

pub fn is_plain(value: &Value) -> bool {
    matches!(value, Value::Bool(_) | Value::Int(_) | Value::Number(_))
}

/// Borrows, because threads that clone one captured array contend for its reference counts.
fn operand(value: &Value) -> Result<Cow<'_, Array>> {
    match value {
        Value::Array(array) => Ok(Cow::Borrowed(array)),
        other => other.array().map(Cow::Owned),
    }
}

/// Fills `values` part by part, on all cores if it is long. `fill` is told where its part starts.
pub fn fill_parts(values: &mut [f64], fill: &(dyn Fn(usize, &mut [f64]) + Sync)) {
    if values.len() > TASK_VALUES {
        values.par_chunks_mut(TASK_VALUES).enumerate().for_each(|(part, values)| fill(part * TASK_VALUES, values));
    } else if !values.is_empty() {
        fill(0, values);
    }
}

/// As `fill_parts`. A short result is cleared a stretch at a time, which is then still in the first cache.
pub fn filled(len: usize, fill: &(dyn Fn(usize, &mut [f64]) + Sync)) -> Vec<f64> {
    if len > TASK_VALUES {
        let mut values = vec![0.0; len];
        fill_parts(&mut values, fill);
        return values;
    }
    let mut values = Vec::with_capacity(len);
    for start in (0..len).step_by(TILE_VALUES) {
        values.resize(len.min(start + TILE_VALUES), 0.0);
        fill(start, &mut values[start..]);
    }
    values
}

/// Operands, seen on the grid that they all broadcast to.
pub struct Aligned<'a, const N: usize> {
    pub grid: Arc<Grid>,
    operands: [Operand<'a>; N],
}

impl<'a, const N: usize> Aligned<'a, N> {
    pub fn new(arrays: [&'a Array; N]) -> Result<Self> {
        let grid =
            arrays[1..].iter().try_fold(arrays[0].grid().clone(), |grid, next| align::join(&grid, next.grid()))?;
        Self::onto(grid, arrays)
    }

    /// `grid` has all the operands' dimensions.
    pub fn onto(grid: Arc<Grid>, arrays: [&'a Array; N]) -> Result<Self> {
        let mut operands = arrays.map(|array| Operand { values: array.values(), origin: 0, steps: Vec::new() });
        for (operand, array) in operands.iter_mut().zip(arrays) {
            operand.lay_out(array.grid(), &grid)?;
        }
        Ok(Self { grid, operands })
    }

    pub fn compute(&self, units: Units, formula: impl Fn([f64; N]) -> f64 + Sync) -> Result<Value> {
        let values = filled(grid::allocatable(&self.grid.shape)?, &|start, part| self.fill(start, part, &formula));
        Array::new(self.grid.clone(), values, units).map(Value::Array)
    }

    /// Computes the cells from `start` on, in row-major order.
    pub fn fill(&self, start: usize, out: &mut [f64], formula: &impl Fn([f64; N]) -> f64) {
        let mut copies = [const { Vec::new() }; N];
        for (tile, out) in out.chunks_mut(TILE_VALUES).enumerate() {
            let mut inputs: [&[f64]; N] = [&[]; N];
            for ((input, operand), copy) in inputs.iter_mut().zip(&self.operands).zip(&mut copies) {
                *input = operand.tile(start + tile * TILE_VALUES, out.len(), copy);
            }
            apply(inputs, out, formula);
        }
    }
}

#[multiversion(targets = "simd")]
pub fn apply<const N: usize, F: Fn([f64; N]) -> f64>(mut inputs: [&[f64]; N], out: &mut [f64], formula: &F) {
    for input in &mut inputs {
        *input = &input[..out.len()];
    }
    for at in 0..out.len() {
        out[at] = formula(std::array::from_fn(|operand| inputs[operand][at]));
    }
}

/// An array's values, and how to walk them in the order of a joined grid.
struct Operand<'a> {
    values: &'a [f64],
    origin: usize,
    /// Lengths and strides, innermost first, or none if the values are in order already.
    steps: Vec<(usize, isize)>,
}

impl Operand<'_> {
    fn lay_out(&mut self, own: &Grid, joined: &Grid) -> Result<()> {
        if align::identical(own, joined) || self.values.is_empty() {
            return Ok(());
        }
        for (dim, &len) in joined.dims.iter().zip(&joined.shape).rev().filter(|&(_, &len)| len > 1) {
            let stride = stride(own, joined, dim)?;
            self.origin += (len - 1) * stride.min(0).unsigned_abs();
            match self.steps.last_mut() {
                Some((inner, step)) if *step * *inner as isize == stride => *inner = inner.saturating_mul(len),
                _ => self.steps.push((len, stride)),
            }
        }
        Ok(())
    }

    /// The values for `len` cells from `start` on: in place if they lie so, else gathered in `copy`.
    fn tile<'t>(&'t self, start: usize, len: usize, copy: &'t mut Vec<f64>) -> &'t [f64] {
        let (width, stride) = match self.steps[..] {
            [] | [(_, 1)] => return &self.values[start..][..len],
            [(_, 0)] => {
                copy.resize(len, self.values[0]);
                return copy;
            }
            [inner, ..] => inner,
        };
        if stride == 1 && start % width + len <= width {
            return &self.values[self.offset(start)..][..len];
        }
        copy.resize(len, 0.0);
        self.gather(self.steps.len() - 1, self.origin, start, copy);
        copy
    }

    fn offset(&self, mut cell: usize) -> usize {
        self.steps.iter().fold(self.origin, |offset, &(len, stride)| {
            let index = cell % len;
            cell /= len;
            advance(offset, index, stride)
        })
    }

    /// Fills `out` from the slab at `offset` that the steps up to `level` span, after `skip` cells.
    fn gather(&self, level: usize, offset: usize, skip: usize, mut out: &mut [f64]) {
        let stride = self.steps[level].1;
        if level == 0 {
            return self.gather_row(advance(offset, skip, stride), stride, out);
        }
        let slab: usize = self.steps[..level].iter().map(|&(len, _)| len).product();
        let (mut index, mut skip) = (skip / slab, skip % slab);
        while !out.is_empty() {
            let (part, rest) = out.split_at_mut(out.len().min(slab - skip));
            self.gather(level - 1, advance(offset, index, stride), skip, part);
            (out, index, skip) = (rest, index + 1, 0);
        }
    }

    fn gather_row(&self, offset: usize, stride: isize, out: &mut [f64]) {
        match stride {
            0 => out.fill(self.values[offset]),
            1 => out.copy_from_slice(&self.values[offset..][..out.len()]),
            _ => out.iter_mut().enumerate().for_each(|(at, cell)| *cell = self.values[advance(offset, at, stride)]),
        }
    }
}

fn advance(offset: usize, steps: usize, stride: isize) -> usize {
    offset.wrapping_add_signed(steps as isize * stride)
}

/// How far one step along the joined grid's `dim` moves among the values that fill `own`.
pub fn stride(own: &Grid, joined: &Grid, dim: &str) -> Result<isize> {
    let Some(axis) = own.axis(dim) else { return Ok(0) };
    let stride = own.shape[axis + 1..].iter().product::<usize>() as isize;
    Ok(if align::runs_backwards(joined, own, dim)? { -stride } else { stride })
}
