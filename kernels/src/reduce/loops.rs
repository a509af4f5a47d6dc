//! The inner loops of reductions. States lie in planes, one for each of a rule's numbers.

use std::array::from_fn;

use multiversion::multiversion;

use super::rules::Rule;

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
    fn update(&mut self, change: impl Fn([f64; N], usize) -> [f64; N]) {
        for lane in 0..L {
            let state = change(self.state(lane), lane);
            for (lanes, number) in self.0.iter_mut().zip(state) {
                lanes[lane] = number;
            }
        }
    }
}

/// Adds each row of `values` to the `width` cells from `first` on.
#[multiversion(targets = "simd")]
pub fn add_rows<R: Rule<N>, const N: usize>(planes: &mut [&mut [f64]; N], first: usize, width: usize, values: &[f64]) {
    #[inline(always)]
    fn columns<R: Rule<N>, const N: usize, const L: usize>(
        planes: &mut [&mut [f64]; N],
        cell: usize,
        width: usize,
        values: &[f64],
    ) {
        let mut lanes = Lanes::<N, L>::load(planes, cell);
        let mut at = 0;
        while let Some(row) = values.get(at..at + L) {
            lanes.update(|state, lane| R::add(state, row[lane]));
            at += width;
        }
        lanes.update(|state, _| R::settle(state));
        lanes.store(planes, cell);
    }
    let wide = width - width % LANES;
    for rows in values.chunks(ROWS * width) {
        for column in (0..wide).step_by(LANES) {
            columns::<R, N, LANES>(planes, first + column, width, &rows[column..]);
        }
        for column in wide..width {
            columns::<R, N, 1>(planes, first + column, width, &rows[column..]);
        }
    }
}

/// Adds each run of `len` values to one cell: `first`, and those after it at steps of `stride`.
#[multiversion(targets = "simd")]
pub fn add_runs<R: Rule<N>, const N: usize>(
    planes: &mut [&mut [f64]; N],
    first: usize,
    stride: usize,
    len: usize,
    values: &[f64],
) {
    for (index, run) in values.chunks(len).enumerate() {
        let cell = first + index * stride;
        let mut state = Lanes::<N, 1>::load(planes, cell).state(0);
        let (wide, rest) = run.as_chunks::<LANES>();
        for part in wide.chunks(PART_VALUES / LANES) {
            let mut lanes = Lanes(R::EMPTY.map(|number| [number; LANES]));
            for row in part {
                lanes.update(|state, lane| R::add(state, row[lane]));
            }
            lanes.update(|state, _| R::settle(state));
            let pair = |lane| R::merge(lanes.state(lane), lanes.state(lane + 4));
            let all = R::merge(R::merge(pair(0), pair(2)), R::merge(pair(1), pair(3)));
            state = R::settle(R::merge(state, all));
        }
        if !rest.is_empty() {
            state = R::settle(rest.iter().fold(state, |state, &x| R::add(state, x)));
        }
        Lanes(state.map(|number| [number])).store(planes, cell);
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
