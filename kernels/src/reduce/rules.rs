//! How one cell's running state takes in a value, and how two states merge.
//!
//! The rules select instead of branching on missing values, so that loops over them vectorise.

use crate::arithmetic::{greater, lesser};

/// A state of `N` numbers.
pub trait Rule<const N: usize> {
    const EMPTY: [f64; N];

    fn add(state: [f64; N], x: f64) -> [f64; N];

    fn merge(a: [f64; N], b: [f64; N]) -> [f64; N];

    /// Upkeep after a short run of `add`, or after a `merge`.
    #[inline(always)]
    fn settle(state: [f64; N]) -> [f64; N] {
        state
    }
}

/// The count and the sum.
pub struct Total;

impl Rule<2> for Total {
    const EMPTY: [f64; 2] = [0.0; 2];

    #[inline(always)]
    fn add([n, sum]: [f64; 2], x: f64) -> [f64; 2] {
        [n + present(x, 1.0), sum + present(x, x)]
    }

    #[inline(always)]
    fn merge(a: [f64; 2], b: [f64; 2]) -> [f64; 2] {
        [a[0] + b[0], a[1] + b[1]]
    }
}

pub struct Extreme<const GREATEST: bool>;

impl<const GREATEST: bool> Rule<1> for Extreme<GREATEST> {
    const EMPTY: [f64; 1] = [f64::NAN];

    #[inline(always)]
    fn add([best]: [f64; 1], x: f64) -> [f64; 1] {
        [if GREATEST { greater(best, x) } else { lesser(best, x) }]
    }

    #[inline(always)]
    fn merge(a: [f64; 1], [b]: [f64; 1]) -> [f64; 1] {
        Self::add(a, b)
    }
}

/// The count, a pivot, and the sums of the deviations from the pivot and of their squares.
///
/// The pivot starts as the first value, and `settle` moves it to the mean, so the squares never
/// cancel badly. Unlike Welford's rule this needs no division for each value, and what rounding
/// takes from the pivot stays in the sum of deviations.
pub struct Spread;

impl Rule<4> for Spread {
    const EMPTY: [f64; 4] = [0.0; 4];

    #[inline(always)]
    fn add([n, pivot, sum, squares]: [f64; 4], x: f64) -> [f64; 4] {
        let pivot = if (n == 0.0) & is_finite(x) { x } else { pivot };
        let deviation = present(x, x - pivot);
        [n + present(x, 1.0), pivot, sum + deviation, squares + deviation * deviation]
    }

    #[inline(always)]
    fn merge(a: [f64; 4], b: [f64; 4]) -> [f64; 4] {
        let (large, small) = if a[0] >= b[0] { (a, b) } else { (b, a) };
        let [n, _, sum, squares] = Self::moved(small, large[1]);
        [large[0] + n, large[1], large[2] + sum, large[3] + squares]
    }

    #[inline(always)]
    fn settle(state: [f64; 4]) -> [f64; 4] {
        let mean = Self::mean(state);
        Self::moved(state, if is_finite(mean) { mean } else { state[1] })
    }
}

impl Spread {
    #[inline(always)]
    fn moved([n, from, sum, squares]: [f64; 4], to: f64) -> [f64; 4] {
        let step = to - from;
        let rest = sum - n * step;
        [n, to, rest, squares - step * (sum + rest)]
    }

    #[inline(always)]
    pub fn mean([n, pivot, sum, _]: [f64; 4]) -> f64 {
        pivot + sum / n
    }

    /// Missing for an empty sample, and for one with an infinity.
    pub fn m2([n, _, sum, squares]: [f64; 4]) -> f64 {
        let m2 = squares - sum * (sum / n);
        if m2 < 0.0 { 0.0 } else { m2 }
    }
}

/// `value`, or 0 if `x` is missing.
#[inline(always)]
pub fn present(x: f64, value: f64) -> f64 {
    if x.is_nan() { 0.0 } else { value }
}

#[inline(always)]
fn is_finite(x: f64) -> bool {
    x.abs() < f64::INFINITY
}
