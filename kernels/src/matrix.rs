//! Matrix products that skip missing terms. Each factor is contiguous along one of its axes.

use multiversion::multiversion;
use ndarray::linalg::general_mat_mul;
use ndarray::{Array2, ArrayView1, ArrayView2, ArrayViewMut2, Axis, CowArray, Ix2, aview1};

use crate::reduce::present;

/// The most values that one task reads, and the most products that it makes.
const TASK_VALUES: usize = 1 << 18;
const TASK_PRODUCTS: usize = 1 << 24;
/// A matrix that is read once stays this much longer along its contiguous axis, for prefetching.
const CONTIGUOUS_BIAS: usize = 64;
const LANES: usize = 8;

/// Sets `out` to `a b`. Large work is halved along its longest side.
pub fn multiply(a: ArrayView2<f64>, b: ArrayView2<f64>, mut out: ArrayViewMut2<f64>) {
    let (rows, inner, columns) = (a.nrows(), a.ncols(), b.ncols());
    if rows < columns {
        return multiply(b.t(), a.t(), out.reversed_axes());
    }
    if a.len() + b.len() <= TASK_VALUES && rows * inner * columns <= TASK_PRODUCTS {
        return multiply_small(a, b, out);
    }
    let weight = |axis| if columns == 1 && a.stride_of(Axis(axis)) != 1 { CONTIGUOUS_BIAS } else { 1 };
    if rows > 1 && (inner == 1 || rows * weight(0) >= inner * weight(1)) {
        let (top, bottom) = a.split_at(Axis(0), rows / 2);
        let (upper, lower) = out.split_at(Axis(0), rows / 2);
        rayon::join(|| multiply(top, b, upper), || multiply(bottom, b, lower));
    } else {
        let (left, right) = a.split_at(Axis(1), inner / 2);
        let (top, bottom) = b.split_at(Axis(0), inner / 2);
        let mut rest = Array2::zeros(out.raw_dim());
        rayon::join(|| multiply(left, top, out.view_mut()), || multiply(right, bottom, rest.view_mut()));
        out += &rest;
    }
}

fn multiply_small(a: ArrayView2<f64>, b: ArrayView2<f64>, mut out: ArrayViewMut2<f64>) {
    if b.ncols() > 1
        && let (Some(a), Some(b)) = (zero_filled(a), zero_filled(b))
    {
        return general_mat_mul(1.0, &a, &b, 0.0, &mut out);
    }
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

/// With 0 for what is missing, which skips it. Not with an infinity, which times 0 is no number.
fn zero_filled(matrix: ArrayView2<'_, f64>) -> Option<CowArray<'_, f64, Ix2>> {
    if matrix.fold(true, |all, x| all & x.is_finite()) {
        return Some(matrix.into());
    }
    (!matrix.fold(false, |any, x| any | x.is_infinite())).then(|| matrix.mapv(|x| present(x, x)).into())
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
