//! Decompositions of a finite matrix that is not empty, by faer.

use faer::{Mat, MatRef, Side};
use ndarray::{Array2, ArrayView2};

pub(crate) fn to_faer(x: ArrayView2<f64>) -> Mat<f64> {
    Mat::from_fn(x.nrows(), x.ncols(), |row, column| x[[row, column]])
}

pub(crate) fn from_faer(x: MatRef<f64>) -> Array2<f64> {
    Array2::from_shape_fn(x.shape(), |at| x[at])
}

/// With its largest entry brought near 1 by a power of two, so that squares stay in range; and that power.
fn scaled(x: MatRef<f64>) -> (Mat<f64>, f64) {
    let scale = x.norm_max().max(f64::MIN_POSITIVE).log2().floor().exp2();
    (Mat::from_fn(x.nrows(), x.ncols(), |row, column| x[(row, column)] / scale), scale)
}

/// Q, with orthonormal columns, and the upper triangular R, whose diagonal is not negative.
pub fn qr(x: ArrayView2<f64>) -> (Array2<f64>, Array2<f64>) {
    let factors = to_faer(x).qr();
    let (mut q, mut r) = (from_faer(factors.compute_thin_Q().as_ref()), from_faer(factors.thin_R()));
    for at in 0..r.nrows() {
        if r[[at, at]] < 0.0 {
            q.column_mut(at).mapv_inplace(|x| -x);
            r.row_mut(at).mapv_inplace(|x| -x);
        }
    }
    (q, r)
}

/// `x = left · diag(values) · right`, with the largest value first.
pub struct Svd {
    pub left: Array2<f64>,
    pub values: Vec<f64>,
    pub right: Array2<f64>,
}

/// None if the iteration does not converge.
pub fn svd(x: ArrayView2<f64>) -> Option<Svd> {
    let (x, scale) = scaled(to_faer(x).as_ref());
    let factors = x.thin_svd().ok()?;
    let values = factors.S().column_vector().iter().map(|value| value * scale).collect();
    Some(Svd { left: from_faer(factors.U()), values, right: from_faer(factors.V().transpose()) })
}

/// A symmetric matrix's eigenvalues from the largest down, and its eigenvectors as rows. None if the
/// iteration does not converge.
pub fn eigen(x: ArrayView2<f64>) -> Option<(Vec<f64>, Array2<f64>)> {
    let (values, vectors) = eigen_columns(to_faer(x).as_ref())?;
    Some((values, from_faer(vectors.transpose())))
}

pub(crate) fn eigen_columns(x: MatRef<f64>) -> Option<(Vec<f64>, Mat<f64>)> {
    let (x, scale) = scaled(x);
    let factors = x.self_adjoint_eigen(Side::Lower).ok()?;
    let values = factors.S().column_vector().iter().rev().map(|value| value * scale).collect();
    Some((values, factors.U().reverse_cols().to_owned()))
}
