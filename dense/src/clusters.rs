//! The nearest centre to each row, and Ward's merging of clusters.

use ndarray::{Array2, ArrayView2, Axis};
use pulp::{Arch, Simd, WithSimd};

use crate::{LANES_MAX, prefetch};

/// Rows that are measured together, to hide the latency of adding up each distance.
const ROWS: usize = 8;
const BATCHES_AHEAD: usize = 4;

/// In groups that fill a vector, column by column. The last group is filled up with infinities.
pub struct Centres {
    packed: Vec<[f64; LANES_MAX]>,
    width: usize,
}

#[derive(Clone, Copy)]
pub struct Nearest {
    /// Of several at the same distance, the first.
    pub centre: usize,
    /// Squared. Missing if the row has a gap.
    pub distance: f64,
}

impl Centres {
    /// At least one, finite, each a row of at least one number.
    pub fn new(centres: ArrayView2<f64>) -> Self {
        let mut packed = Vec::new();
        for group in centres.axis_chunks_iter(Axis(0), LANES_MAX) {
            for column in group.columns() {
                packed.push(std::array::from_fn(|at| column.get(at).copied().unwrap_or(f64::INFINITY)));
            }
        }
        Self { packed, width: centres.ncols() }
    }

    /// The nearest centre to each of these rows, which lie end to end.
    pub fn nearest(&self, rows: &[f64]) -> Vec<Nearest> {
        let mut found = Vec::with_capacity(rows.len() / self.width);
        self.visit(rows, |_, nearest| found.push(nearest));
        found
    }

    /// Adds each row without a gap to its nearest centre's sum and count. Gives the total of their distances.
    pub fn tally(&self, rows: &[f64], sums: &mut [f64], counts: &mut [f64]) -> f64 {
        let mut cost = 0.0;
        self.visit(
            rows,
            #[inline(always)]
            |row, Nearest { centre, distance }| {
                if !distance.is_nan() {
                    add(&mut sums[centre * row.len()..][..row.len()], row);
                    counts[centre] += 1.0;
                    cost += distance;
                }
            },
        );
        cost
    }

    fn visit(&self, rows: &[f64], visit: impl FnMut(&[f64], Nearest)) {
        Arch::new().dispatch(Visit { centres: self, rows, visit });
    }
}

#[inline(always)]
fn add(sums: &mut [f64], row: &[f64]) {
    let ((sums, last_sums), (row, last)) = (sums.as_chunks_mut::<LANES_MAX>(), row.as_chunks::<LANES_MAX>());
    for (sums, &row) in sums.iter_mut().zip(row) {
        *sums = std::array::from_fn(|at| sums[at] + row[at]);
    }
    last_sums.iter_mut().zip(last).for_each(|(sum, x)| *sum += x);
}

struct Visit<'a, F> {
    centres: &'a Centres,
    rows: &'a [f64],
    visit: F,
}

impl<F: FnMut(&[f64], Nearest)> WithSimd for Visit<'_, F> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let width = self.centres.width;
        for batch in self.rows.chunks(ROWS * width) {
            let mut rows = [&batch[..width]; ROWS];
            for (at, row) in rows.iter_mut().enumerate() {
                *row = &batch[(at * width).min(batch.len() - width)..][..width];
            }
            let mut best = [Nearest { centre: 0, distance: f64::NAN }; ROWS];
            for (number, group) in self.centres.packed.chunks_exact(width).enumerate() {
                for part in 0..LANES_MAX / S::F64_LANES {
                    let first = number * LANES_MAX + part * S::F64_LANES;
                    for (best, distances) in best.iter_mut().zip(distances(simd, &rows, group, part)) {
                        let distance = simd.reduce_min_f64s(distances);
                        if first == 0 || distance < best.distance {
                            *best = Nearest { centre: first + lane_of(simd, distances, distance), distance };
                        }
                    }
                }
            }
            for (row, nearest) in batch.chunks_exact(width).zip(best) {
                (self.visit)(row, nearest);
            }
        }
    }
}

/// From differences: expanding the square would save little, and lose the digits of data far from zero.
#[inline(always)]
fn distances<S: Simd>(simd: S, rows: &[&[f64]; ROWS], group: &[[f64; LANES_MAX]], part: usize) -> [S::f64s; ROWS] {
    let mut sums = [simd.splat_f64s(0.0); ROWS];
    for (column, centres) in group.iter().enumerate() {
        // A batch has as many cache lines as columns.
        prefetch(rows[0], (BATCHES_AHEAD * group.len() + column) * ROWS);
        let centres = S::as_simd_f64s(centres).0[part];
        for at in 0..ROWS {
            let gap = simd.sub_f64s(centres, simd.splat_f64s(rows[at][column]));
            sums[at] = simd.mul_add_e_f64s(gap, gap, sums[at]);
        }
    }
    sums
}

/// The first lane that holds `wanted`, found without a branch that could not be predicted.
#[inline(always)]
fn lane_of<S: Simd>(simd: S, values: S::f64s, wanted: f64) -> usize {
    const LANES: [f64; LANES_MAX] = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0];
    let is_wanted = simd.equal_f64s(values, simd.splat_f64s(wanted));
    let lanes = simd.select_f64s(is_wanted, S::as_simd_f64s(&LANES).0[0], simd.splat_f64s(LANES_MAX as f64));
    // Adding 2^52 leaves a small whole number in the lowest bits.
    (simd.reduce_min_f64s(lanes) + (1u64 << 52) as f64).to_bits() as usize % LANES_MAX
}

/// Merges weighted points, always the pair that adds least to the sum of squares, until `count`
/// are left. Gives their means, in the order of their first points.
pub fn agglomerate(mut points: Array2<f64>, mut weights: Vec<f64>, count: usize) -> Array2<f64> {
    let mut alive: Vec<usize> = (0..weights.len()).collect();
    // Merging never brings a cluster nearer to a third, so only the merged ones' partners go stale.
    let mut partners: Vec<Option<(f64, usize)>> = vec![None; weights.len()];
    while alive.len() > count.max(1) {
        let cost = |a: usize, b: usize| {
            let distance: f64 = points.row(a).iter().zip(points.row(b)).map(|(x, y)| (x - y) * (x - y)).sum();
            distance * (weights[a] * weights[b] / (weights[a] + weights[b]))
        };
        let cheaper = |a: &(f64, usize), b: &(f64, usize)| a.0.total_cmp(&b.0);
        for &a in &alive {
            let others = alive.iter().filter(|&&b| b != a).map(|&b| (cost(a, b), b));
            partners[a] = partners[a].or_else(|| others.min_by(cheaper));
        }
        let pairs = alive.iter().filter_map(|&a| partners[a].map(|partner| (a, partner)));
        let (a, (_, b)) = pairs.min_by(|a, b| cheaper(&a.1, &b.1)).expect("there are two at least");
        let (kept, gone) = (a.min(b), a.max(b));
        let step = (&points.row(gone) - &points.row(kept)) * (weights[gone] / (weights[kept] + weights[gone]));
        points.row_mut(kept).scaled_add(1.0, &step);
        weights[kept] += weights[gone];
        alive.retain(|&point| point != gone);
        partners[kept] = None;
        for partner in &mut partners {
            partner.take_if(|(_, other)| [kept, gone].contains(other));
        }
    }
    points.select(Axis(0), &alive)
}
