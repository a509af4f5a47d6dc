//! A mean over a window that slides along one dimension, and on into the neighbouring pieces.

use dunlin_common::{Array, Error, Grid, Result, Value};
use multiversion::multiversion;
use rayon::prelude::*;

use crate::Args;
use crate::reduce::present;
use crate::reshape::laid_out;

/// A piece between what comes before and after it, all lying alike.
struct Strip<'a> {
    parts: [(&'a [f64], usize); 3],
    /// How far the window reaches back.
    before: usize,
    /// The values for each step along the dimension.
    inner: usize,
}

impl Strip<'_> {
    /// A step's values, counted from the start of the first window. Beyond the data there are none.
    fn row(&self, outer: usize, step: usize) -> &[f64] {
        let Some(mut step) = (step + self.parts[0].1).checked_sub(self.before) else { return &[] };
        for (values, len) in self.parts {
            if step < len {
                return &values[(outer * len + step) * self.inner..][..self.inner];
            }
            step -= len;
        }
        &[]
    }
}

pub fn rolling_mean(args: Args) -> Result<Value> {
    let (x, dim) = (args.get(0).array()?, args.get(1).text()?);
    let (axis, before, after) = (x.grid().require_axis(dim)?, args.get(2).amount()?, args.get(3).amount()?);
    let window = before + 1 + after;
    let least = args.optional(5).map_or(Ok(window), Value::amount)?.max(1) as f64;
    let side = |name: &str| match args.optional(4).map(|sides| sides.record()?.field(name)?.array()).transpose()? {
        Some(side) if side.grid().axis(dim).is_some() => beside(&x, &side, axis, name == "before").map(Some),
        _ => Ok(None),
    };
    let (earlier, later) = (side("before")?, side("after")?);
    let parts = [earlier.as_ref(), Some(&x), later.as_ref()]
        .map(|part| part.map_or((&[][..], 0), |part| (part.values(), part.grid().shape[axis])));
    let (len, inner) = (x.grid().shape[axis], x.grid().shape[axis + 1..].iter().product());
    let (strip, mut means) = (Strip { parts, before, inner }, vec![0.0; x.values().len()]);
    means.par_chunks_mut((len * inner).max(1)).enumerate().for_each(|(outer, means)| {
        means.par_chunks_mut(window.min(len) * inner).enumerate().for_each_init(Vec::new, |scratch, (block, means)| {
            slide(&strip, outer, block * window, window, least, means, scratch);
        });
    });
    Array::new(x.grid().clone(), means, x.units.clone()).map(Value::Array)
}

/// A neighbour's values, lying as the piece's do.
fn beside(x: &Array, side: &Array, axis: usize, is_before: bool) -> Result<Array> {
    let dim = &x.grid().dims[axis];
    let labels = |array: &Array| Some(array.grid().own_coord(dim)?.labels.numbers()?.into_owned());
    if let (Some([first, .., last]), Some([other, ..])) = (labels(x).as_deref(), labels(side).as_deref())
        && (first < last) != ((other < first) == is_before)
    {
        return Err(Error::invalid(format!("this piece runs the other way along `{dim}` than its neighbours"))
            .remedy("in arithmetic, put the data on the left"));
    }
    let mut grid: Grid = x.grid().without(&[axis]);
    grid.dims.insert(axis, dim.clone());
    grid.shape.insert(axis, side.grid().shape[side.grid().require_axis(dim)?]);
    laid_out(side, grid)
}

/// The windows that start within one window's length from `start`. Each is the tail of that
/// stretch plus the head of the next, so nothing is ever subtracted and no digits are lost.
#[multiversion(targets = "simd")]
fn slide(
    strip: &Strip,
    outer: usize,
    start: usize,
    window: usize,
    least: f64,
    means: &mut [f64],
    scratch: &mut Vec<f64>,
) {
    let (inner, steps) = (strip.inner, means.len() / strip.inner);
    scratch.clear();
    scratch.resize(means.len() + 2 * inner, 0.0);
    let (counts, running) = scratch.split_at_mut(means.len());
    let add = |running: &mut [f64], step: usize| {
        let (total, n) = running.split_at_mut(inner);
        for ((total, n), &value) in total.iter_mut().zip(n).zip(strip.row(outer, start + step)) {
            *total += present(value, value);
            *n += present(value, 1.0);
        }
    };
    for step in (0..window).rev() {
        add(running, step);
        if step < steps {
            means[step * inner..][..inner].copy_from_slice(&running[..inner]);
            counts[step * inner..][..inner].copy_from_slice(&running[inner..]);
        }
    }
    running.fill(0.0);
    for (step, (means, counts)) in means.chunks_mut(inner).zip(counts.chunks(inner)).enumerate() {
        let (total, n) = running.split_at(inner);
        for (((mean, count), total), n) in means.iter_mut().zip(counts).zip(total).zip(n) {
            *mean = if count + n >= least { (*mean + total) / (count + n) } else { f64::NAN };
        }
        add(running, window + step);
    }
}
