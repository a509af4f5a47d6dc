//! The running states for a stretch of a result's cells, and how a block reaches them.

use std::array::from_fn;
use std::ops::Range;

use super::loops;
use super::rules::{Extreme, Rule, Spread, Total};

/// Planes and blocks start on a cache line, where wide loads are fastest.
pub const LINE_VALUES: usize = 8;

/// How many values to skip to reach the start of a cache line.
pub fn to_line(values: &[f64]) -> usize {
    values.as_ptr().align_offset(LINE_VALUES * size_of::<f64>()).min(LINE_VALUES)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Total,
    Least,
    Greatest,
    Spread,
}

/// Calls a method that is generic over the rule.
macro_rules! by_rule {
    ($kind:expr, $method:ident($($argument:expr),*)) => {
        match $kind {
            Kind::Total => Tally::$method::<Total, 2>($($argument),*),
            Kind::Least => Tally::$method::<Extreme<false>, 1>($($argument),*),
            Kind::Greatest => Tally::$method::<Extreme<true>, 1>($($argument),*),
            Kind::Spread => Tally::$method::<Spread, 4>($($argument),*),
        }
    };
}

/// One kind of state, accumulated over one set of axes.
#[derive(PartialEq)]
pub struct Pass {
    pub kind: Kind,
    /// How far a step along each axis moves in the result: 0 along those that are reduced.
    pub strides: Vec<usize>,
    pub cells: usize,
}

impl Pass {
    /// From the first to the last cell of the result that a region, which is not empty, touches.
    pub fn reach(&self, region: &[Range<usize>]) -> Range<usize> {
        let axes = || region.iter().zip(&self.strides);
        let last: usize = axes().map(|(range, stride)| (range.end - 1) * stride).sum();
        axes().map(|(range, stride)| range.start * stride).sum()..last + 1
    }

    /// A region's lengths and strides, outermost first, with neighbours that act as one joined.
    fn steps(&self, region: &[Range<usize>]) -> Vec<(usize, usize)> {
        let mut steps: Vec<(usize, usize)> = Vec::new();
        for (range, &stride) in region.iter().zip(&self.strides).filter(|(range, _)| range.len() > 1) {
            match steps.last_mut() {
                Some(outer) if outer.1 == stride * range.len() => *outer = (outer.0 * range.len(), stride),
                _ => steps.push((range.len(), stride)),
            }
        }
        steps
    }
}

pub struct Tally {
    kind: Kind,
    pub cells: Range<usize>,
    numbers: Vec<f64>,
}

impl Tally {
    pub fn new(kind: Kind, cells: Range<usize>) -> Self {
        by_rule!(kind, empty(kind, cells))
    }

    pub fn add(&mut self, pass: &Pass, region: &[Range<usize>], values: &[f64]) {
        let first = pass.reach(region).start - self.cells.start;
        by_rule!(self.kind, walk(self, first, &pass.steps(region), values))
    }

    /// Takes in the states of the cells that both cover.
    pub fn absorb(&mut self, other: &Self) {
        let both = self.cells.start.max(other.cells.start)..self.cells.end.min(other.cells.end);
        if !both.is_empty() {
            by_rule!(self.kind, merge(self, other, both))
        }
    }

    /// Works out a statistic from the states of the cells from `first` on.
    pub fn read<const N: usize>(&self, first: usize, out: &mut [f64], statistic: impl Fn([f64; N]) -> f64) {
        let planes = self.planes::<N>(first..first + out.len());
        for (at, cell) in out.iter_mut().enumerate() {
            *cell = statistic(from_fn(|plane| planes[plane][at]));
        }
    }

    /// A line apart, planes do not compete for one set of the cache when their size is round.
    fn plane_len(cells: &Range<usize>) -> usize {
        cells.len().next_multiple_of(LINE_VALUES) + LINE_VALUES
    }

    fn planes<const N: usize>(&self, cells: Range<usize>) -> [&[f64]; N] {
        let numbers = &self.numbers[to_line(&self.numbers) + cells.start - self.cells.start..];
        from_fn(|plane| &numbers[plane * Self::plane_len(&self.cells)..][..cells.len()])
    }

    fn planes_mut<const N: usize>(&mut self) -> [&mut [f64]; N] {
        let start = to_line(&self.numbers);
        let mut planes = self.numbers[start..].chunks_mut(Self::plane_len(&self.cells));
        from_fn(|_| planes.next().expect("made with the rule's number of planes"))
    }

    fn empty<R: Rule<N>, const N: usize>(kind: Kind, cells: Range<usize>) -> Self {
        let mut tally = Self { kind, numbers: vec![0.0; N * Self::plane_len(&cells)], cells };
        for (plane, number) in tally.planes_mut::<N>().into_iter().zip(R::EMPTY).filter(|&(_, number)| number != 0.0) {
            plane.fill(number);
        }
        tally
    }

    fn walk<R: Rule<N>, const N: usize>(&mut self, first: usize, steps: &[(usize, usize)], values: &[f64]) {
        let planes = &mut self.planes_mut();
        match *steps {
            [] | [(_, 0)] => loops::add_runs::<R, N>(planes, first, 0, values.len(), values),
            [(width, 1)] | [(_, 0), (width, 1)] => loops::add_rows::<R, N>(planes, first, width, values),
            [(_, stride)] => loops::add_runs::<R, N>(planes, first, stride, 1, values),
            [(_, stride), (len, 0)] => loops::add_runs::<R, N>(planes, first, stride, len, values),
            [(len, stride), ref inner @ ..] => {
                for (index, slab) in values.chunks(values.len() / len).enumerate() {
                    self.walk::<R, N>(first + index * stride, inner, slab);
                }
            }
        }
    }

    fn merge<R: Rule<N>, const N: usize>(&mut self, other: &Self, cells: Range<usize>) {
        let first = cells.start - self.cells.start;
        loops::merge::<R, N>(&mut self.planes_mut(), first, other.planes(cells));
    }
}
