//! The factor R of a QR decomposition, updated by Householder reflections as rows arrive.

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, s};
use pulp::{Arch, Simd, WithSimd};

use crate::LANES_MAX;

/// Rows wait until there are this many: a column of them fills half of AVX-512's registers.
const BLOCK_ROWS: usize = 128;
/// Columns lie a little further apart than their length, or they would share a few sets of the cache.
const STRIDE: usize = BLOCK_ROWS + LANES_MAX;
/// Sums of squares in this range have neither overflowed nor lost digits to underflow.
const SAFE_SQUARES: std::ops::Range<f64> = 1e-280..1e280;
/// A column counts as a combination of earlier ones if what is left of it is below this share of
/// that combination's terms. Rounding leaves about 1e-15, and NIST's Filip problem 1e-9.
const DEPENDENT_SHARE: f64 = 1e-12;

/// An upper triangular R for which RᵀR = XᵀX. It never has more rows than X.
pub struct Triangle {
    width: usize,
    /// In row-major order.
    factor: Vec<f64>,
    /// The rows that wait, in column-major order.
    block: Vec<f64>,
    waiting: usize,
}

impl Triangle {
    /// For rows of at least one number.
    pub fn new(width: usize) -> Self {
        Self { width, factor: Vec::new(), block: vec![0.0; width * STRIDE], waiting: 0 }
    }

    /// Adds the row that is made of these two parts.
    #[inline]
    pub fn push(&mut self, head: f64, rest: &[f64]) {
        let (columns, row) = (self.block.as_chunks_mut::<STRIDE>().0, self.waiting % BLOCK_ROWS);
        columns[0][row] = head;
        columns[1..].iter_mut().zip(rest).for_each(|(column, &x)| column[row] = x);
        self.waiting += 1;
        if self.waiting == BLOCK_ROWS {
            Arch::new().dispatch(self);
        }
    }

    pub fn push_all(&mut self, rows: ArrayView2<f64>) {
        rows.outer_iter().for_each(|row| self.push(row[0], &row.slice(s![1..]).to_vec()));
    }

    pub fn finish(mut self) -> Array2<f64> {
        if self.waiting > 0 {
            self.block.chunks_mut(STRIDE).for_each(|column| column[self.waiting..].fill(0.0));
            Arch::new().dispatch(&mut self);
        }
        Array2::from_shape_vec((self.factor.len() / self.width, self.width), self.factor).expect("whole rows")
    }

    /// Moves a waiting row, whose earlier columns are eliminated, to be the factor's row `step`.
    fn promote(&mut self, step: usize) {
        self.waiting -= 1;
        self.factor.resize(self.factor.len() + step, 0.0);
        let cells = self.block.chunks_mut(STRIDE).skip(step).map(|column| std::mem::take(&mut column[self.waiting]));
        self.factor.extend(cells);
    }
}

impl WithSimd for &mut Triangle {
    type Output = ();

    /// Eliminates the waiting rows, column by column.
    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        for step in 0..self.width {
            if self.waiting > 0 && self.factor.len() == step * self.width {
                self.promote(step);
            }
            if self.waiting == 0 {
                break;
            }
            let row = &mut self.factor[step * self.width..][step..self.width];
            reflect(simd, row, &mut self.block.as_chunks_mut().0[step..]);
        }
        self.waiting = 0;
    }
}

/// Reflects the first column into the first cell of `row`, and applies that to the others.
#[inline(always)]
fn reflect<S: Simd>(simd: S, row: &mut [f64], columns: &mut [[f64; STRIDE]]) {
    let mut normal = [0.0; BLOCK_ROWS];
    normal.copy_from_slice(&columns[0][..BLOCK_ROWS]);
    let squares = row[0] * row[0] + dot(simd, &normal, &normal);
    let length = if SAFE_SQUARES.contains(&squares) { squares.sqrt() } else { length(row[0], &columns[0]) };
    if length < f64::MIN_POSITIVE {
        return;
    }
    let image = -length.copysign(row[0]);
    let (scale, strength) = (simd.splat_f64s((row[0] - image).recip()), (image - row[0]) / image);
    for part in S::as_mut_simd_f64s(&mut normal).0 {
        *part = simd.mul_f64s(*part, scale);
    }
    row[0] = image;
    for (head, column) in row[1..].iter_mut().zip(&mut columns[1..]) {
        let column = &mut column[..BLOCK_ROWS];
        let change = -strength * (*head + dot(simd, &normal, column));
        *head += change;
        for (part, &normal) in S::as_mut_simd_f64s(column).0.iter_mut().zip(S::as_simd_f64s(&normal).0) {
            *part = simd.mul_add_e_f64s(normal, simd.splat_f64s(change), *part);
        }
    }
}

#[inline(always)]
fn dot<S: Simd>(simd: S, a: &[f64], b: &[f64]) -> f64 {
    let (a, b) = (S::as_simd_f64s(a).0, S::as_simd_f64s(b).0);
    let mut sums = [simd.splat_f64s(0.0); 4];
    for (a, b) in a.as_chunks::<4>().0.iter().zip(b.as_chunks::<4>().0) {
        for at in 0..4 {
            sums[at] = simd.mul_add_e_f64s(a[at], b[at], sums[at]);
        }
    }
    simd.reduce_sum_f64s(simd.add_f64s(simd.add_f64s(sums[0], sums[1]), simd.add_f64s(sums[2], sums[3])))
}

fn length<'a>(first: f64, rest: impl IntoIterator<Item = &'a f64>) -> f64 {
    rest.into_iter().fold(first.abs(), |length, &x| length.hypot(x))
}

/// Solves `r x = b` for each column of `b`, where `r` is square and upper triangular. Fails with
/// the first column of `r` that is a combination of those before it.
pub fn back_substitute(r: ArrayView2<f64>, b: ArrayView2<f64>) -> Result<Array2<f64>, usize> {
    let solve = |b: ArrayView1<f64>| {
        let mut x = Array1::zeros(b.len());
        for at in (0..b.len()).rev() {
            x[at] = (b[at] - r.slice(s![at, at + 1..b.len()]).dot(&x.slice(s![at + 1..]))) / r[[at, at]];
        }
        x
    };
    let lengths: Array1<f64> = r.columns().into_iter().map(|column| length(0.0, column)).collect();
    for at in 0..r.ncols() {
        let terms = lengths[at] + solve(r.slice(s![..at, at])).abs().dot(&lengths.slice(s![..at]));
        if r[[at, at]].abs() <= DEPENDENT_SHARE * terms {
            return Err(at);
        }
    }
    let mut x = b.to_owned();
    x.columns_mut().into_iter().zip(b.columns()).for_each(|(mut x, b)| x.assign(&solve(b)));
    Ok(x)
}
