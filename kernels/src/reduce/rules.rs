//! How one cell's running state takes in a value, and how two states merge.
//!
//! The rules select instead of branching on missing values, so that loops over them vectorise.

use crate::arithmetic::{greater, lesser};

/// A state of `N` numbers.
pub trait Rule<const N: usize> {
    const EMPTY: [f64; N];

    /// `cell` is the value, then its partner if the rule takes one, then its weight if it has one.
    fn add<const K: usize>(state: [f64; N], cell: [f64; K]) -> [f64; N];

    fn merge(a: [f64; N], b: [f64; N]) -> [f64; N];

    /// Upkeep after a short run of `add`, or after a `merge`.
    #[inline(always)]
    fn settle(state: [f64; N]) -> [f64; N] {
        state
    }
}

/// Whether a cell of `operands` numbers counts, and its weight. Without one, all this compiles away.
#[inline(always)]
fn weigh<const K: usize>(cell: [f64; K], operands: usize) -> (bool, f64) {
    let weight = if K > operands { cell[K - 1] } else { 1.0 };
    let counts = (weight > 0.0) & !cell[0].is_nan() & !cell[operands - 1].is_nan();
    (counts, only_if(counts, weight))
}

#[inline(always)]
fn only_if(counts: bool, value: f64) -> f64 {
    if counts { value } else { 0.0 }
}

/// `value` times the cell's weight, which is 0 only where `value` is.
#[inline(always)]
fn weighted<const K: usize>(value: f64, weight: f64, operands: usize) -> f64 {
    if K > operands { value * weight } else { value }
}

/// The count and the sum.
pub struct Total;

impl Rule<2> for Total {
    const EMPTY: [f64; 2] = [0.0; 2];

    #[inline(always)]
    fn add<const K: usize>([n, sum]: [f64; 2], cell: [f64; K]) -> [f64; 2] {
        let (counts, weight) = weigh(cell, 1);
        [n + weight, sum + weighted::<K>(only_if(counts, cell[0]), weight, 1)]
    }

    #[inline(always)]
    fn merge(a: [f64; 2], b: [f64; 2]) -> [f64; 2] {
        [a[0] + b[0], a[1] + b[1]]
    }
}

/// How many values are above their partners, and how many below.
pub struct Beyond;

impl Rule<2> for Beyond {
    const EMPTY: [f64; 2] = [0.0; 2];

    #[inline(always)]
    fn add<const K: usize>([above, below]: [f64; 2], cell: [f64; K]) -> [f64; 2] {
        let (_, weight) = weigh(cell, 2);
        [above + only_if(cell[0] > cell[1], weight), below + only_if(cell[0] < cell[1], weight)]
    }

    #[inline(always)]
    fn merge(a: [f64; 2], b: [f64; 2]) -> [f64; 2] {
        Total::merge(a, b)
    }
}

pub struct Extreme<const GREATEST: bool>;

impl<const GREATEST: bool> Rule<1> for Extreme<GREATEST> {
    const EMPTY: [f64; 1] = [f64::NAN];

    #[inline(always)]
    fn add<const K: usize>([best]: [f64; 1], cell: [f64; K]) -> [f64; 1] {
        let x = if K == 1 || weigh(cell, 1).0 { cell[0] } else { f64::NAN };
        [if GREATEST { greater(best, x) } else { lesser(best, x) }]
    }

    #[inline(always)]
    fn merge(a: [f64; 1], b: [f64; 1]) -> [f64; 1] {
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
    fn add<const K: usize>([n, pivot, sum, squares]: [f64; 4], cell: [f64; K]) -> [f64; 4] {
        let (x, (counts, weight)) = (cell[0], weigh(cell, 1));
        let pivot = if (n == 0.0) & (K == 1 || counts) & is_finite(x) { x } else { pivot };
        let deviation = only_if(counts, x - pivot);
        let share = weighted::<K>(deviation, weight, 1);
        [n + weight, pivot, sum + share, squares + share * deviation]
    }

    #[inline(always)]
    fn merge(a: [f64; 4], b: [f64; 4]) -> [f64; 4] {
        let (large, small) = if a[0] >= b[0] { (a, b) } else { (b, a) };
        let [n, _, sum, squares] = Self::moved(small, large[1]);
        [large[0] + n, large[1], large[2] + sum, large[3] + squares]
    }

    #[inline(always)]
    fn settle(state: [f64; 4]) -> [f64; 4] {
        Self::moved(state, Self::centre(state))
    }
}

impl Spread {
    #[inline(always)]
    fn centre(state: [f64; 4]) -> f64 {
        let mean = Self::mean(state);
        if is_finite(mean) { mean } else { state[1] }
    }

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

/// `Spread` for each of two operands, where both have values, and the sum of their deviations' products.
pub struct Paired;

impl Rule<8> for Paired {
    const EMPTY: [f64; 8] = [0.0; 8];

    #[inline(always)]
    fn add<const K: usize>([n, pivot_x, sum_x, xx, pivot_y, sum_y, yy, xy]: [f64; 8], cell: [f64; K]) -> [f64; 8] {
        let (x, y, (counts, weight)) = (cell[0], cell[1], weigh(cell, 2));
        let is_first = (n == 0.0) & counts;
        let pivot_x = if is_first & is_finite(x) { x } else { pivot_x };
        let pivot_y = if is_first & is_finite(y) { y } else { pivot_y };
        let (x, y) = (only_if(counts, x - pivot_x), only_if(counts, y - pivot_y));
        let (wx, wy) = (weighted::<K>(x, weight, 2), weighted::<K>(y, weight, 2));
        [n + weight, pivot_x, sum_x + wx, xx + wx * x, pivot_y, sum_y + wy, yy + wy * y, xy + wx * y]
    }

    #[inline(always)]
    fn merge(a: [f64; 8], b: [f64; 8]) -> [f64; 8] {
        let (a, small) = if a[0] >= b[0] { (a, b) } else { (b, a) };
        let b = Self::moved(small, a[1], a[4]);
        [a[0] + b[0], a[1], a[2] + b[2], a[3] + b[3], a[4], a[5] + b[5], a[6] + b[6], a[7] + b[7]]
    }

    #[inline(always)]
    fn settle(state: [f64; 8]) -> [f64; 8] {
        Self::moved(state, Spread::centre(Self::of_x(state)), Spread::centre(Self::of_y(state)))
    }
}

impl Paired {
    #[inline(always)]
    fn moved(state: [f64; 8], to_x: f64, to_y: f64) -> [f64; 8] {
        let [n, _, sum_x, xx] = Spread::moved(Self::of_x(state), to_x);
        let [_, _, sum_y, yy] = Spread::moved(Self::of_y(state), to_y);
        [n, to_x, sum_x, xx, to_y, sum_y, yy, state[7] - (to_x - state[1]) * state[5] - (to_y - state[4]) * sum_x]
    }

    #[inline(always)]
    pub fn of_x(state: [f64; 8]) -> [f64; 4] {
        [state[0], state[1], state[2], state[3]]
    }

    #[inline(always)]
    pub fn of_y(state: [f64; 8]) -> [f64; 4] {
        [state[0], state[4], state[5], state[6]]
    }

    pub fn cross(state: [f64; 8]) -> f64 {
        state[7] - state[2] * (state[5] / state[0])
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
