//! The product of a large matrix with a narrow one. The large one is read once, where it lies, and
//! is centred and cleared of missing values in registers.

use ndarray::{ArrayView1, ArrayView2, ArrayViewMut2, Axis};
use pulp::{Arch, Simd, WithSimd};

use crate::{LANES_MAX, prefetch};

const VECTORS_MAX: usize = 4;

/// Sets `out` to `(a - centre) b`, in which whatever is missing counts as 0.
///
/// `a` is contiguous along one axis, and `centre` has its shape but is repeated along one.
pub fn product(a: ArrayView2<f64>, centre: ArrayView2<f64>, b: ArrayView2<f64>, out: ArrayViewMut2<f64>) {
    let along_inner = a.ncols() > 1 && a.stride_of(Axis(1)) == 1 || a.nrows() == 1;
    let (a, centre) = if along_inner { (a, centre) } else { (a.t(), centre.t()) };
    Arch::new().dispatch(Product { lines: Lines { values: a, centre }, along_inner, b, out });
}

struct Product<'a, 'b, 'c> {
    lines: Lines<'a>,
    /// Whether the lines are the large matrix's rows, rather than its columns.
    along_inner: bool,
    b: ArrayView2<'b, f64>,
    out: ArrayViewMut2<'c, f64>,
}

/// Each row is contiguous.
struct Lines<'a> {
    values: ArrayView2<'a, f64>,
    centre: ArrayView2<'a, f64>,
}

/// The lines of one row of tiles. Those past the matrix's end repeat its last.
struct Band<'a, const LINES: usize> {
    lines: [&'a [f64]; LINES],
    centres: [f64; LINES],
    /// How far the next band lies.
    step: usize,
    /// The last tile, filled up with missing values.
    ends: [[f64; VECTORS_MAX * LANES_MAX]; LINES],
}

impl Lines<'_> {
    fn centre_varies_along(&self) -> bool {
        self.centre.ncols() > 1 && self.centre.stride_of(Axis(1)) != 0
    }

    fn centre_along(&self, padded: usize) -> Vec<f64> {
        let mut along = if self.centre_varies_along() { self.centre.row(0).to_vec() } else { Vec::new() };
        along.resize(padded, 0.0);
        along
    }

    fn band<const LINES: usize>(&self, first: usize, span: usize) -> Band<'_, LINES> {
        let indexes: [usize; LINES] = std::array::from_fn(|line| (first + line).min(self.values.nrows() - 1));
        let lines = indexes.map(|at| self.values.row(at).to_slice().expect("taken along the contiguous axis"));
        let ends = lines.map(|line| {
            let mut end = [f64::NAN; VECTORS_MAX * LANES_MAX];
            end[..line.len() % span].copy_from_slice(&line[line.len() / span * span..]);
            end
        });
        let centres = indexes.map(|at| if self.centre_varies_along() { 0.0 } else { self.centre[[at, 0]] });
        Band { lines, centres, step: LINES * self.values.stride_of(Axis(0)).unsigned_abs(), ends }
    }
}

impl<const LINES: usize> Band<'_, LINES> {
    #[inline(always)]
    fn tile<S: Simd, const VECTORS: usize>(
        &self,
        simd: S,
        nth: usize,
        along: &[S::f64s; VECTORS],
    ) -> [[S::f64s; VECTORS]; LINES] {
        let (zero, span) = (simd.splat_f64s(0.0), VECTORS * S::F64_LANES);
        let mut tile = [[zero; VECTORS]; LINES];
        for (line, vectors) in tile.iter_mut().enumerate() {
            let values = self.lines[line].get(nth * span..(nth + 1) * span).unwrap_or(&self.ends[line][..span]);
            let (values, centre) = (S::as_simd_f64s(values).0, simd.splat_f64s(self.centres[line]));
            for at in 0..VECTORS {
                prefetch(self.lines[line], self.step + nth * span + at * S::F64_LANES);
                let x = simd.sub_f64s(simd.sub_f64s(values[at], along[at]), centre);
                vectors[at] = simd.select_f64s(simd.equal_f64s(x, x), x, zero);
            }
        }
        tile
    }
}

fn present(x: f64) -> f64 {
    if x.is_nan() { 0.0 } else { x }
}

#[inline(always)]
fn in_tiles<S: Simd, const VECTORS: usize>(values: &[f64]) -> &[[S::f64s; VECTORS]] {
    S::as_simd_f64s(values).0.as_chunks().0
}

impl WithSimd for Product<'_, '_, '_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        // A tile is so many vectors from each of so many lines, and fills three quarters of the registers.
        if S::REGISTER_COUNT >= 32 { self.tiled::<S, 6, VECTORS_MAX>(simd) } else { self.tiled::<S, 4, 3>(simd) }
    }
}

impl Product<'_, '_, '_> {
    #[inline(always)]
    fn tiled<S: Simd, const LINES: usize, const VECTORS: usize>(self, simd: S) {
        let along = self.lines.centre_along(self.lines.values.ncols().next_multiple_of(VECTORS * S::F64_LANES));
        match self.along_inner {
            true => self.by_rows::<S, LINES, VECTORS>(simd, &along),
            false => self.by_columns::<S, LINES, VECTORS>(simd, &along),
        }
    }

    /// Each line's dot product with each column of `b`.
    #[inline(always)]
    fn by_rows<S: Simd, const LINES: usize, const VECTORS: usize>(mut self, simd: S, along: &[f64]) {
        let (span, width) = (VECTORS * S::F64_LANES, self.b.ncols());
        let mut packed = vec![0.0; along.len() * width];
        for (rows, tile) in self.b.axis_chunks_iter(Axis(0), span).zip(packed.chunks_mut(span * width)) {
            for (column, slots) in rows.columns().into_iter().zip(tile.chunks_mut(span)) {
                slots.iter_mut().zip(column).for_each(|(slot, &x)| *slot = present(x));
            }
        }
        let mut sums = vec![[simd.splat_f64s(0.0); LINES]; width];
        for (number, mut out) in self.out.axis_chunks_iter_mut(Axis(0), LINES).enumerate() {
            let band = self.lines.band::<LINES>(number * LINES, span);
            sums.fill([simd.splat_f64s(0.0); LINES]);
            for (nth, factors) in in_tiles::<S, VECTORS>(&packed).chunks_exact(width).enumerate() {
                let tile = band.tile(simd, nth, &in_tiles::<S, VECTORS>(along)[nth]);
                for (sums, factors) in sums.iter_mut().zip(factors) {
                    let mut next = *sums;
                    for (at, &factor) in factors.iter().enumerate() {
                        for line in 0..LINES {
                            next[line] = simd.mul_add_e_f64s(tile[line][at], factor, next[line]);
                        }
                    }
                    *sums = next;
                }
            }
            for ((line, column), cell) in out.indexed_iter_mut() {
                *cell = simd.reduce_sum_f64s(sums[column][line]);
            }
        }
    }

    /// The sum of the lines, weighted by each column of `b`.
    #[inline(always)]
    fn by_columns<S: Simd, const LINES: usize, const VECTORS: usize>(mut self, simd: S, along: &[f64]) {
        let (span, width) = (VECTORS * S::F64_LANES, self.b.ncols());
        let mut packed = vec![0.0; along.len() * width];
        for (number, rows) in self.b.axis_chunks_iter(Axis(0), LINES).enumerate() {
            let band = self.lines.band::<LINES>(number * LINES, span);
            let padded =
                |column: ArrayView1<f64>| std::array::from_fn(|at| column.get(at).map_or(0.0, |&x| present(x)));
            let factors: Vec<[f64; LINES]> = rows.columns().into_iter().map(padded).collect();
            let sums = S::as_mut_simd_f64s(&mut packed).0.as_chunks_mut::<VECTORS>().0;
            for (nth, sums) in sums.chunks_exact_mut(width).enumerate() {
                let tile = band.tile(simd, nth, &in_tiles::<S, VECTORS>(along)[nth]);
                for (sums, factors) in sums.iter_mut().zip(&factors) {
                    let mut next = *sums;
                    for line in 0..LINES {
                        let factor = simd.splat_f64s(factors[line]);
                        for at in 0..VECTORS {
                            next[at] = simd.mul_add_e_f64s(tile[line][at], factor, next[at]);
                        }
                    }
                    *sums = next;
                }
            }
        }
        for (mut rows, tile) in self.out.axis_chunks_iter_mut(Axis(0), span).zip(packed.chunks(span * width)) {
            for (mut column, sums) in rows.columns_mut().into_iter().zip(tile.chunks(span)) {
                column.iter_mut().zip(sums).for_each(|(cell, &sum)| *cell = sum);
            }
        }
    }
}
