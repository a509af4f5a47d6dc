//! The factor R of a QR decomposition, updated by Householder reflections as rows arrive.

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, s};
use pulp::{Arch, Simd, WithSimd};

/// Rows wait until there are this many.
const BLOCK_ROWS: usize = 128;
/// So many columns share each load of the pivots.
const GROUP_COLUMNS: usize = 4;
/// A column whose squares add up to this can multiply the others without overflow or underflow.
const SAFE_SQUARES: std::ops::Range<f64> = 1e-60..1e60;
/// A column counts as a combination of earlier ones if what is left of it is below this share of
/// that combination's terms. Rounding leaves about 1e-15, and NIST's Filip problem 1e-9.
const DEPENDENT_SHARE: f64 = 1e-12;

/// Its other fields also keep columns from lying a round number apart, where they would share sets of the cache.
#[derive(Clone)]
#[repr(C, align(64))]
struct Column {
    cells: [f64; BLOCK_ROWS],
    /// The multiple of the last pivot column that it has yet to gain.
    change: f64,
    /// With the next pivot column.
    product: f64,
}

const ZEROS: Column = Column { cells: [0.0; BLOCK_ROWS], change: 0.0, product: 0.0 };

/// An upper triangular R for which RᵀR = XᵀX. It never has more rows than X.
pub struct Triangle {
    width: usize,
    /// In row-major order.
    factor: Vec<f64>,
    /// The rows that wait.
    block: Vec<Column>,
    waiting: usize,
}

impl Triangle {
    /// For rows of at least one number.
    pub fn new(width: usize) -> Self {
        Self { width, factor: Vec::new(), block: vec![ZEROS; width], waiting: 0 }
    }

    /// Adds the row that is made of these two parts.
    #[inline]
    pub fn push(&mut self, head: f64, rest: &[f64]) {
        let row = self.waiting % BLOCK_ROWS;
        self.block[0].cells[row] = head;
        self.block[1..].iter_mut().zip(rest).for_each(|(column, &x)| column.cells[row] = x);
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
            self.block.iter_mut().for_each(|column| column.cells[self.waiting..].fill(0.0));
            Arch::new().dispatch(&mut self);
        }
        Array2::from_shape_vec((self.factor.len() / self.width, self.width), self.factor).expect("whole rows")
    }

    /// Moves a waiting row, whose earlier columns are eliminated, to be the factor's row `step`.
    fn promote(&mut self, step: usize) {
        self.waiting -= 1;
        self.factor.resize(self.factor.len() + step, 0.0);
        self.factor.extend(self.block[step..].iter_mut().map(|column| std::mem::take(&mut column.cells[self.waiting])));
    }

    /// Makes the changes that the last reflection left, and in the same pass takes the products for the next.
    #[inline(always)]
    fn sweep<S: Simd>(&mut self, simd: S, step: usize) {
        let (earlier, rest) = self.block.split_at_mut(step);
        let (last, (pivot, later)) = (earlier.last().unwrap_or(&ZEROS), rest.split_at_mut(1));
        sweep_columns::<S, 1, 4>(simd, last, None, pivot);
        let (groups, others) = later.as_chunks_mut::<GROUP_COLUMNS>();
        for group in groups {
            sweep_columns::<S, GROUP_COLUMNS, 1>(simd, last, Some(&pivot[0]), group);
        }
        for column in others.chunks_mut(1) {
            sweep_columns::<S, 1, 4>(simd, last, Some(&pivot[0]), column);
        }
    }

    /// Reflects the column `step` into the factor's diagonal, and notes what that does to the others.
    #[inline(always)]
    fn reflect<S: Simd>(&mut self, simd: S, step: usize) {
        let head = self.factor[step * self.width + step];
        let squares = head * head + self.block[step].product;
        let (mut size, mut unit) = (squares.sqrt(), 1.0);
        if !SAFE_SQUARES.contains(&squares) {
            size = length(head, &self.block[step].cells);
            if size < f64::MIN_POSITIVE {
                return;
            }
            unit = size;
            self.block[step].cells.iter_mut().for_each(|cell| *cell /= unit);
            self.sweep(simd, step);
        }
        let image = -size.copysign(head);
        let (scale, strength) = (unit / (head - image), (image - head) / image);
        let row = &mut self.factor[step * self.width..][step..self.width];
        row[0] = image;
        for (head, column) in row[1..].iter_mut().zip(&mut self.block[step + 1..]) {
            let gain = -strength * (*head + scale * column.product);
            (*head, column.change) = (*head + gain, gain * scale);
        }
    }
}

impl WithSimd for &mut Triangle {
    type Output = ();

    /// Eliminates the waiting rows, column by column.
    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        for step in 0..self.width {
            self.sweep(simd, step);
            if self.factor.len() == step * self.width {
                self.promote(step);
                if self.waiting == 0 {
                    break;
                }
                self.sweep(simd, step);
            }
            self.reflect(simd, step);
        }
        self.waiting = 0;
    }
}

/// For `N` columns, each with `SUMS` sums that take turns. Without a `pivot`, products are with themselves.
#[inline(always)]
fn sweep_columns<S: Simd, const N: usize, const SUMS: usize>(
    simd: S,
    last: &Column,
    pivot: Option<&Column>,
    columns: &mut [Column],
) {
    let (columns, zero) = (&mut columns[..N], simd.splat_f64s(0.0));
    let (mut changes, mut sums) = ([zero; N], [[zero; SUMS]; N]);
    for nth in 0..N {
        changes[nth] = simd.splat_f64s(std::mem::take(&mut columns[nth].change));
    }
    for start in 0..BLOCK_ROWS / S::F64_LANES / SUMS {
        for (turn, at) in (start * SUMS..(start + 1) * SUMS).enumerate() {
            let (last, pivot) = (S::as_simd_f64s(&last.cells).0[at], pivot.map(|it| S::as_simd_f64s(&it.cells).0[at]));
            for nth in 0..N {
                let cells = &mut S::as_mut_simd_f64s(&mut columns[nth].cells).0[at];
                *cells = simd.mul_add_e_f64s(last, changes[nth], *cells);
                sums[nth][turn] = simd.mul_add_e_f64s(pivot.unwrap_or(*cells), *cells, sums[nth][turn]);
            }
        }
    }
    for nth in 0..N {
        let mut sum = sums[nth][0];
        for &other in &sums[nth][1..] {
            sum = simd.add_f64s(sum, other);
        }
        columns[nth].product = simd.reduce_sum_f64s(sum);
    }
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
