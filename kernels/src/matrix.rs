//! Matrix products that skip missing terms. Each factor is contiguous along one of its axes.

use multiversion::multiversion;
use ndarray::{Array2, ArrayView1, ArrayView2, ArrayViewMut2, Axis, aview0, aview1};

use crate::reduce::present;

/// The most values that one task reads for a product with a vector, and the most products that any makes.
const TASK_VALUES: usize = 1 << 18;
const TASK_PRODUCTS: usize = 1 << 24;
/// A task's narrow factor, or its result, is then at most 512 kB and stays in a core's cache.
const TASK_LINE: usize = 2048;
const TASK_COLUMNS: usize = 32;
/// A matrix that is read once stays this much longer along its contiguous axis, for prefetching.
const CONTIGUOUS_BIAS: usize = 64;
const LANES: usize = 8;

/// Sets `out` to `(a - centre) b`. `centre` has the shape of `a`, and is repeated along an axis.
/// Large work is halved until it fits a cache.
pub fn multiply(a: ArrayView2<f64>, centre: Option<ArrayView2<f64>>, b: ArrayView2<f64>, mut out: ArrayViewMut2<f64>) {
    let (rows, inner, columns) = (a.nrows(), a.ncols(), b.ncols());
    if rows < columns && centre.is_none() {
        return multiply(b.t(), None, a.t(), out.reversed_axes());
    }
    if columns > TASK_COLUMNS {
        let ((left, right), (first, second)) = (b.split_at(Axis(1), columns / 2), out.split_at(Axis(1), columns / 2));
        rayon::join(|| multiply(a, centre, left, first), || multiply(a, centre, right, second));
        return;
    }
    let (line, across) = if inner > 1 && a.stride_of(Axis(1)) == 1 || rows == 1 { (1, 0) } else { (0, 1) };
    let (length, lines) = (a.len_of(Axis(line)), a.len_of(Axis(across)));
    let axis = match columns {
        1 if a.len() + b.len() <= TASK_VALUES => return multiply_small(a, centre, b, out),
        1 if lines > 1 && lines * CONTIGUOUS_BIAS >= length => across,
        1 => line,
        _ if length > TASK_LINE => line,
        _ if a.len() * columns > TASK_PRODUCTS => across,
        _ => return multiply_small(a, centre, b, out),
    };
    let middle = a.len_of(Axis(axis)) / 2;
    let (first, second) = a.split_at(Axis(axis), middle);
    let (near, far) = centre.map(|centre| centre.split_at(Axis(axis), middle)).unzip();
    if axis == 0 {
        let (upper, lower) = out.split_at(Axis(0), middle);
        rayon::join(|| multiply(first, near, b, upper), || multiply(second, far, b, lower));
    } else {
        let (top, bottom) = b.split_at(Axis(0), middle);
        let mut rest = Array2::zeros(out.raw_dim());
        rayon::join(|| multiply(first, near, top, out.view_mut()), || multiply(second, far, bottom, rest.view_mut()));
        out += &rest;
    }
}

fn multiply_small(
    a: ArrayView2<f64>,
    centre: Option<ArrayView2<f64>>,
    b: ArrayView2<f64>,
    mut out: ArrayViewMut2<f64>,
) {
    if b.ncols() > 1 || centre.is_some() {
        let zero = aview0(&0.0);
        let centre = centre.map_or_else(|| zero.broadcast(a.raw_dim()).expect("a number"), ArrayView2::reborrow);
        dunlin_dense::product(a, centre, b, out.view_mut());
        // It takes 0 for what is missing, which skips it. Not beside an infinity, which times 0 is no number.
        if !out.iter().any(|x| x.is_nan()) {
            return;
        }
    }
    let centred = centre.map(|centre| &a - &centre);
    let a = centred.as_ref().map_or(a.reborrow(), |centred| centred.view());
    for (vector, mut out) in b.columns().into_iter().zip(out.columns_mut()) {
        let vector = vector.as_standard_layout();
        let mut sums = vec![0.0; a.nrows()];
        if a.nrows() > 1 && a.stride_of(Axis(0)) == 1 {
            add_columns(a, contiguous(vector.view()), &mut sums);
        } else {
            sum_rows(a, contiguous(vector.view()), &mut sums);
        }
        out.assign(&aview1(&sums));
    }
}

fn contiguous(line: ArrayView1<'_, f64>) -> &[f64] {
    line.to_slice().expect("taken along the contiguous axis")
}

#[inline(always)]
fn term(x: f64, y: f64) -> f64 {
    present(x * y, x * y)
}

#[multiversion(targets = "simd")]
fn sum_rows(matrix: ArrayView2<f64>, vector: &[f64], sums: &mut [f64]) {
    let (weights, last_weights) = vector.as_chunks::<LANES>();
    for (row, sum) in matrix.outer_iter().zip(sums) {
        let (values, last_values) = contiguous(row).as_chunks::<LANES>();
        let mut lanes = [0.0; LANES];
        for (values, weights) in values.iter().zip(weights) {
            for lane in 0..LANES {
                lanes[lane] += term(values[lane], weights[lane]);
            }
        }
        let pair = |lane: usize| lanes[lane] + lanes[lane + 4];
        let wide = (pair(0) + pair(2)) + (pair(1) + pair(3));
        *sum = last_values.iter().zip(last_weights).fold(wide, |sum, (&x, &y)| sum + term(x, y));
    }
}

#[multiversion(targets = "simd")]
fn add_columns(matrix: ArrayView2<f64>, vector: &[f64], sums: &mut [f64]) {
    let column = |at: usize| contiguous(matrix.index_axis_move(Axis(1), at));
    // Four at a time, so that the sums are stored less often.
    let (fours, rest) = vector.as_chunks::<4>();
    for (four, weights) in fours.iter().enumerate() {
        let [a, b, c, d] = [0, 1, 2, 3].map(|at| &column(4 * four + at)[..sums.len()]);
        for (at, sum) in sums.iter_mut().enumerate() {
            *sum += (term(a[at], weights[0]) + term(b[at], weights[1]))
                + (term(c[at], weights[2]) + term(d[at], weights[3]));
        }
    }
    for (at, &weight) in rest.iter().enumerate() {
        sums.iter_mut().zip(column(4 * fours.len() + at)).for_each(|(sum, &x)| *sum += term(x, weight));
    }
}
