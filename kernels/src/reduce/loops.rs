//! The inner loops of reductions. States lie in planes, one for each of a rule's numbers.

use std::array::from_fn;
use std::ops::Range;

use multiversion::multiversion;

use super::rules::{Rule, present};

/// The same on every CPU, so that the order of additions is too.
const LANES: usize = 8;
/// How many rows are added between loading a state and storing it.
const ROWS: usize = 8;
/// A long run is summed in parts of this many values, which keeps rounding errors small.
const PART_VALUES: usize = 2048;

/// The states of `L` cells side by side, which the compiler keeps in vector registers.
struct Lanes<const N: usize, const L: usize>([[f64; L]; N]);

impl<const N: usize, const L: usize> Lanes<N, L> {
    #[inline(always)]
    fn load(planes: &[&mut [f64]; N], cell: usize) -> Self {
        let mut lanes = [[0.0; L]; N];
        for (lanes, plane) in lanes.iter_mut().zip(planes) {
            lanes.copy_from_slice(&plane[cell..cell + L]);
        }
        Self(lanes)
    }

    #[inline(always)]
    fn store(&self, planes: &mut [&mut [f64]; N], cell: usize) {
        for (lanes, plane) in self.0.iter().zip(planes) {
            plane[cell..cell + L].copy_from_slice(lanes);
        }
    }

    #[inline(always)]
    fn state(&self, lane: usize) -> [f64; N] {
        from_fn(|plane| self.0[plane][lane])
    }

    #[inline(always)]
    fn add<R: Rule<N>, const K: usize>(&mut self, row: Inputs<K>) {
        self.update(|state, lane| R::add::<K>(state, from_fn(|input| row[input][lane])));
    }

    #[inline(always)]
    fn update(&mut self, change: impl Fn([f64; N], usize) -> [f64; N]) {
        for lane in 0..L {
            let state = change(self.state(lane), lane);
            for (lanes, number) in self.0.iter_mut().zip(state) {
                lanes[lane] = number;
            }
        }
    }
}

/// The values, and as many of their partners and weights.
pub type Inputs<'a, const K: usize> = [&'a [f64]; K];

#[inline(always)]
pub fn part<const K: usize>(inputs: Inputs<K>, range: Range<usize>) -> Inputs<K> {
    from_fn(|input| &inputs[input][range.clone()])
}

/// Adds each row of the inputs to the `width` cells from `first` on.
#[multiversion(targets = "simd")]
pub fn add_rows<R: Rule<N>, const N: usize, const K: usize>(
    planes: &mut [&mut [f64]; N],
    first: usize,
    width: usize,
    inputs: Inputs<K>,
) {
    #[inline(always)]
    fn columns<R: Rule<N>, const N: usize, const K: usize, const L: usize>(
        planes: &mut [&mut [f64]; N],
        first: usize,
        column: usize,
        width: usize,
        rows: Inputs<K>,
    ) {
        let mut lanes = Lanes::<N, L>::load(planes, first + column);
        let mut at = column;
        while at + L <= rows[0].len() {
            lanes.add::<R, K>(part(rows, at..at + L));
            at += width;
        }
        lanes.update(|state, _| R::settle(state));
        lanes.store(planes, first + column);
    }
    let (wide, half, len) = (width - width % LANES, width - width % (LANES / 2), inputs[0].len());
    for start in (0..len).step_by(ROWS * width) {
        let rows = part(inputs, start..len.min(start + ROWS * width));
        for column in (0..wide).step_by(LANES) {
            columns::<R, N, K, LANES>(planes, first, column, width, rows);
        }
        if half > wide {
            columns::<R, N, K, { LANES / 2 }>(planes, first, wide, width, rows);
        }
        for column in half..width {
            columns::<R, N, K, 1>(planes, first, column, width, rows);
        }
    }
}

/// Adds each run of `len` inputs to one cell: `first`, and those after it at steps of `stride`.
#[multiversion(targets = "simd")]
pub fn add_runs<R: Rule<N>, const N: usize, const K: usize>(
    planes: &mut [&mut [f64]; N],
    first: usize,
    stride: usize,
    len: usize,
    inputs: Inputs<K>,
) {
    let wide = len - len % LANES;
    for index in 0..inputs[0].len() / len {
        let (cell, run) = (first + index * stride, part(inputs, index * len..(index + 1) * len));
        let mut state = Lanes::<N, 1>::load(planes, cell).state(0);
        for start in (0..wide).step_by(PART_VALUES) {
            let lanes = add_lanes::<R, N, K>(part(run, start..wide.min(start + PART_VALUES)));
            let pair = |lane| R::merge(lanes.state(lane), lanes.state(lane + 4));
            let all = R::merge(R::merge(pair(0), pair(2)), R::merge(pair(1), pair(3)));
            state = R::settle(R::merge(state, all));
        }
        if wide < len {
            state = R::settle((wide..len).fold(state, |state, at| R::add::<K>(state, from_fn(|input| run[input][at]))));
        }
        Lanes(state.map(|number| [number])).store(planes, cell);
    }
}

/// Deals the inputs out to lanes. Only as a function of its own is this sure to be vectorised.
#[multiversion(targets = "simd")]
#[inline(never)]
fn add_lanes<R: Rule<N>, const N: usize, const K: usize>(inputs: Inputs<K>) -> Lanes<N, LANES> {
    let mut lanes = Lanes(R::EMPTY.map(|number| [number; LANES]));
    let mut at = 0;
    while at + LANES <= inputs[0].len() {
        lanes.add::<R, K>(part(inputs, at..at + LANES));
        at += LANES;
    }
    lanes.update(|state, _| R::settle(state));
    lanes
}

/// Adds each value's weight to its bin's count. A bin includes its lower edge, and the last both.
pub fn add_to_bins<const K: usize>(counts: &mut [f64], steps: &[(usize, usize)], edges: &[f64], inputs: Inputs<K>) {
    if let [(len, stride), ref inner @ ..] = *steps
        && (stride > 0 || !inner.is_empty())
    {
        let slab = inputs[0].len() / len;
        for at in 0..len {
            add_to_bins(&mut counts[at * stride..], inner, edges, part(inputs, at * slab..(at + 1) * slab));
        }
        return;
    }
    let bins = edges.len() - 1;
    let (low, high) = (edges[0], edges[bins]);
    let density = bins as f64 / (high - low);
    for (at, &x) in inputs[0].iter().enumerate().filter(|(_, x)| (low..=high).contains(*x)) {
        let mut bin = (((x - low) * density) as usize).min(bins - 1);
        // Rounding may have put it beside its bin.
        bin -= usize::from(x < edges[bin]);
        bin += usize::from(bin + 1 < bins && x >= edges[bin + 1]);
        counts[bin] += if K > 1 { present(inputs[K - 1][at], inputs[K - 1][at]) } else { 1.0 };
    }
}

/// Merges the states in `from` into those of the cells from `first` on.
#[multiversion(targets = "simd")]
pub fn merge<R: Rule<N>, const N: usize>(planes: &mut [&mut [f64]; N], first: usize, from: [&[f64]; N]) {
    let cells = from[0].len();
    for at in 0..cells {
        let mut lane = Lanes::<N, 1>::load(planes, first + at);
        lane.update(|state, _| R::settle(R::merge(state, from.map(|plane| plane[at]))));
        lane.store(planes, first + at);
    }
}
