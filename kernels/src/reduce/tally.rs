//! The running states for a stretch of a result's cells, and how a block reaches them.

use std::array::from_fn;
use std::hint::black_box;
use std::ops::Range;

use super::loops::{self, Inputs};
use super::pass::{Pass, Repeated};
use super::rules::{Beyond, Extreme, Paired, Rule, Spread, Total};
use crate::cellwise;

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
    Paired,
    Beyond,
}

/// Calls a method that is generic over the rule.
macro_rules! by_rule {
    ($kind:expr, $method:ident($($argument:expr),*)) => {
        match $kind {
            Kind::Paired => Tally::$method::<Paired, 8>($($argument),*),
            Kind::Total | Kind::Beyond => Tally::$method::<Total, 2>($($argument),*),
            Kind::Least => Tally::$method::<Extreme<false>, 1>($($argument),*),
            Kind::Greatest => Tally::$method::<Extreme<true>, 1>($($argument),*),
            Kind::Spread => Tally::$method::<Spread, 4>($($argument),*),
        }
    };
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

    /// `copies` is room for the partner and the weights, which is worth keeping from block to block.
    pub fn add(&mut self, pass: &Pass, region: &[Range<usize>], values: &[f64], copies: &mut [Repeated; 2]) {
        let [for_partner, for_weights] = copies;
        let partner = pass.partner.as_ref().map(|partner| partner.over(region, for_partner));
        let weights = pass.weights.as_ref().map(|weights| weights.over(region, for_weights));
        match (partner, weights) {
            (None, None) => self.add_values(pass, region, [values]),
            (None, Some(weights)) => self.add_values(pass, region, [values, weights]),
            (Some(partner), None) => self.add_pairs(pass, region, [values, partner]),
            (Some(partner), Some(weights)) => self.add_pairs(pass, region, [values, partner, weights]),
        }
    }

    fn add_values<const K: usize>(&mut self, pass: &Pass, region: &[Range<usize>], inputs: Inputs<K>) {
        match self.kind {
            _ if !pass.edges.is_empty() => {
                let start = self.cells.start;
                let [counts, _] = self.planes_mut();
                pass.each_stretch(region, |first, steps, range| {
                    loops::add_to_bins(&mut counts[first - start..], steps, &pass.edges, loops::part(inputs, range));
                });
            }
            Kind::Least => self.add_by::<Extreme<false>, 1, K>(pass, region, inputs),
            Kind::Greatest => self.add_by::<Extreme<true>, 1, K>(pass, region, inputs),
            Kind::Spread => self.add_by::<Spread, 4, K>(pass, region, inputs),
            _ => self.add_by::<Total, 2, K>(pass, region, inputs),
        }
    }

    fn add_pairs<const K: usize>(&mut self, pass: &Pass, region: &[Range<usize>], inputs: Inputs<K>) {
        match self.kind {
            Kind::Paired => self.add_by::<Paired, 8, K>(pass, region, inputs),
            _ => self.add_by::<Beyond, 2, K>(pass, region, inputs),
        }
    }

    fn add_by<R: Rule<N>, const N: usize, const K: usize>(
        &mut self,
        pass: &Pass,
        region: &[Range<usize>],
        inputs: Inputs<K>,
    ) {
        let start = self.cells.start;
        let planes = &mut self.planes_mut();
        pass.each_stretch(region, |first, steps, range| {
            walk::<R, N, K>(planes, first - start, steps, loops::part(inputs, range));
        });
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
        cellwise::apply(planes, out, &statistic);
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
        // Fresh zeros that are read before they are written fault twice, and stop the other cores.
        let mut numbers = Vec::new();
        numbers.resize(N * Self::plane_len(&cells), black_box(0.0));
        let mut tally = Self { kind, numbers, cells };
        for (plane, number) in tally.planes_mut::<N>().into_iter().zip(R::EMPTY).filter(|&(_, number)| number != 0.0) {
            plane.fill(number);
        }
        tally
    }

    fn merge<R: Rule<N>, const N: usize>(&mut self, other: &Self, cells: Range<usize>) {
        let first = cells.start - self.cells.start;
        loops::merge::<R, N>(&mut self.planes_mut(), first, other.planes(cells));
    }
}

fn walk<R: Rule<N>, const N: usize, const K: usize>(
    planes: &mut [&mut [f64]; N],
    first: usize,
    steps: &[(usize, usize)],
    inputs: Inputs<K>,
) {
    match *steps {
        [] | [(_, 0)] => loops::add_runs::<R, N, K>(planes, first, 0, inputs[0].len(), inputs),
        [(width, 1)] | [(_, 0), (width, 1)] => loops::add_rows::<R, N, K>(planes, first, width, inputs),
        [(_, stride)] => loops::add_runs::<R, N, K>(planes, first, stride, 1, inputs),
        [(_, stride), (len, 0)] => loops::add_runs::<R, N, K>(planes, first, stride, len, inputs),
        [(len, stride), ref inner @ ..] => {
            let slab = inputs[0].len() / len;
            for at in 0..len {
                walk::<R, N, K>(planes, first + at * stride, inner, loops::part(inputs, at * slab..(at + 1) * slab));
            }
        }
    }
}
