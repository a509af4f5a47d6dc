//! How the cells of a piece reach those of a result, and the arrays that go along with them.

use std::ops::Range;
use std::sync::Arc;

use dunlin_common::{Array, Grid, Result};

use super::blocks::{Region, volume};
use super::tally::Kind;
use crate::groups::{Groups, UNGROUPED};
use crate::{align, cellwise};

/// Lengths and strides, outermost first.
pub type Steps = Vec<(usize, usize)>;

/// One kind of state, accumulated over one set of axes.
#[derive(PartialEq)]
pub struct Pass {
    pub kind: Kind,
    /// How far a step along each axis moves in the result: 0 along those that are reduced.
    pub strides: Vec<usize>,
    pub cells: usize,
    pub grouped: Option<Grouped>,
    /// A second operand, for the kinds that take one.
    pub partner: Option<Companion>,
    pub weights: Option<Companion>,
    /// For a histogram, whose bins lie side by side at each cell that the strides reach.
    pub edges: Vec<f64>,
}

pub struct Grouped {
    pub groups: Arc<Groups>,
    /// How far a step along each axis, up to the key's last, moves among the keys.
    pub strides: Vec<usize>,
    /// How many of the result's cells each group has.
    pub cells: usize,
}

impl PartialEq for Grouped {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.groups, &other.groups)
    }
}

impl Pass {
    pub fn is_plain_total(&self) -> bool {
        self.kind == Kind::Total && self.grouped.is_none() && self.weights.is_none() && self.edges.is_empty()
    }

    /// From the first to the last cell of the result that a region, which is not empty, touches.
    pub fn reach(&self, region: &[Range<usize>]) -> Range<usize> {
        let last: usize = region.iter().zip(&self.strides).map(|(range, stride)| (range.end - 1) * stride).sum();
        let cells = corner(region, &self.strides)..last + self.edges.len().saturating_sub(1).max(1);
        let Some(Grouped { groups, strides, cells: group_cells }) = &self.grouped else { return cells };
        let (mut least, mut greatest) = (UNGROUPED, 0);
        each_distinct(corner(region, strides), &steps(region, strides), &mut |key| {
            if groups.index[key] != UNGROUPED {
                (least, greatest) = (least.min(groups.index[key]), greatest.max(groups.index[key]));
            }
            true
        });
        if least == UNGROUPED {
            return 0..0;
        }
        least as usize * group_cells + cells.start..greatest as usize * group_cells + cells.end
    }

    /// Whether no cell of a region has any weight, so that it need not be read.
    pub fn ignores(&self, region: &[Range<usize>]) -> bool {
        self.weights.as_ref().is_some_and(|Companion { array, strides }| {
            let is_weightless = &mut |at: usize| array.values()[at] == 0.0 || array.values()[at].is_nan();
            each_distinct(corner(region, strides), &steps(region, strides), is_weightless)
        })
    }

    /// Divides a region's values into stretches of one group. `visit` gets each one's first cell in
    /// the result, its steps, and its place among the values.
    pub fn each_stretch(&self, region: &[Range<usize>], mut visit: impl FnMut(usize, &[(usize, usize)], Range<usize>)) {
        let Some(grouped) = &self.grouped else {
            return visit(corner(region, &self.strides), &steps(region, &self.strides), 0..volume(region));
        };
        let axis = grouped.strides.len() - 1;
        let (mut inner, slab) = (steps(&region[axis + 1..], &self.strides[axis + 1..]), volume(&region[axis + 1..]));
        if !matches!(inner.first(), Some((_, 0))) {
            inner.insert(0, (1, 0));
        }
        let (reduced, mut done) = (inner[0].0, 0);
        for outer in 0..volume(&region[..axis]) {
            let (mut cell, mut key, mut rest) =
                (corner(region, &self.strides), corner(region, &grouped.strides), outer);
            for (at, range) in region[..axis].iter().enumerate().rev() {
                cell += rest % range.len() * self.strides[at];
                key += rest % range.len() * grouped.strides[at];
                rest /= range.len();
            }
            let group = |at: usize| grouped.groups.index[key + at * grouped.strides[axis]];
            let mut start = 0;
            while start < region[axis].len() {
                let len = (start..region[axis].len()).take_while(|&at| group(at) == group(start)).count();
                if group(start) != UNGROUPED {
                    inner[0].0 = reduced * len;
                    let steps = &inner[usize::from(inner[0].0 == 1)..];
                    visit(cell + group(start) as usize * grouped.cells, steps, done..done + len * slab);
                }
                (start, done) = (start + len, done + len * slab);
            }
        }
    }
}

fn corner(region: &[Range<usize>], strides: &[usize]) -> usize {
    region.iter().zip(strides).map(|(range, stride)| range.start * stride).sum()
}

/// A region's steps, with neighbours that act as one joined.
fn steps(region: &[Range<usize>], strides: &[usize]) -> Steps {
    let mut steps = Steps::new();
    for (range, &stride) in region.iter().zip(strides).filter(|(range, _)| range.len() > 1) {
        match steps.last_mut() {
            Some(outer) if outer.1 == stride * range.len() => *outer = (outer.0 * range.len(), stride),
            _ => steps.push((range.len(), stride)),
        }
    }
    steps
}

/// Whether `holds` is true of every place that the steps reach. It stops at the first where it is not.
fn each_distinct(first: usize, steps: &[(usize, usize)], holds: &mut impl FnMut(usize) -> bool) -> bool {
    match *steps {
        [] => holds(first),
        [(_, 0), ref inner @ ..] => each_distinct(first, inner, holds),
        [(len, stride), ref inner @ ..] => (0..len).all(|at| each_distinct(first + at * stride, inner, holds)),
    }
}

/// An array whose dimensions the piece has, seen as if it had all of them.
pub struct Companion {
    pub array: Array,
    strides: Vec<usize>,
}

impl PartialEq for Companion {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.array.values(), other.array.values()) && self.strides == other.strides
    }
}

impl Companion {
    pub fn new(mut array: Array, grid: &Arc<Grid>) -> Result<Self> {
        align::join(grid, array.grid())?;
        for (axis, dim) in array.grid().clone().dims.iter().enumerate() {
            grid.require_axis(dim)?;
            if align::runs_backwards(grid, array.grid(), dim)? {
                array = array.reversed(axis)?;
            }
        }
        let stride = |dim: &String| cellwise::stride(array.grid(), grid, dim).map(isize::unsigned_abs);
        Ok(Self { strides: grid.dims.iter().map(stride).collect::<Result<_>>()?, array })
    }

    /// Its values over a region, in place if they lie so, and else repeated in `copy`.
    pub fn over<'a>(&'a self, region: &[Range<usize>], copy: &'a mut Repeated) -> &'a [f64] {
        let (first, steps) = (corner(region, &self.strides), steps(region, &self.strides));
        if let [] | [(_, 1)] = steps[..] {
            return &self.array.values()[first..][..volume(region)];
        }
        // Block after block of a time series has the same cells, and so the same weights.
        if (first, &steps) != (copy.first, &copy.steps) {
            copy.values.resize(volume(region), 0.0);
            repeat(&self.array.values()[first..], &steps, &mut copy.values);
            (copy.first, copy.steps) = (first, steps);
        }
        &copy.values
    }
}

#[derive(Default)]
pub struct Repeated {
    first: usize,
    steps: Steps,
    values: Vec<f64>,
}

fn repeat(values: &[f64], steps: &[(usize, usize)], out: &mut [f64]) {
    match *steps {
        [] | [(_, 0)] => out.fill(values[0]),
        [(len, 1)] => out.copy_from_slice(&values[..len]),
        [(len, stride), ref inner @ ..] => {
            let slab = out.len() / len;
            out.chunks_mut(slab).enumerate().for_each(|(at, out)| repeat(&values[at * stride..], inner, out));
        }
    }
}

pub fn whole(shape: &[usize]) -> Region {
    shape.iter().map(|&len| 0..len).collect()
}
