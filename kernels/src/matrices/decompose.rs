//! QR, singular values and eigenvalues of a matrix in one part.

use dunlin_common::{Array, Error, Result, Value};
use ndarray::{ArrayView1, CowArray, Ix2};

use super::{FACTOR, MODE, Sides, array, check_work, infinite, numbered, record, vector};
use crate::Args;

pub const QR: [&str; 2] = ["q", "r"];
pub const SVD: [&str; 3] = ["left", "values", "vectors"];
pub const EIGEN: [&str; 2] = ["values", "vectors"];

/// Entries within this share of the largest count as being as large, so that rounding cannot decide a sign.
const TIE_SHARE: f64 = 1e-3;
/// How far, as a share of the largest entry, a symmetric matrix may differ from its transpose.
const ASYMMETRY_SHARE_MAX: f64 = 1e-10;

pub(super) fn finite<'a>(x: &'a Array, sides: &Sides) -> Result<CowArray<'a, f64, Ix2>> {
    check_work(sides.height(), sides.width())?;
    if x.values().is_empty() {
        return Err(Error::invalid(format!("the matrix ({}) is empty", x.grid().describe())));
    }
    match x.values().iter().find(|x| !x.is_finite()) {
        Some(gap) if gap.is_nan() => {
            Err(Error::invalid("the matrix has missing values").remedy("fill them, as with `where(missing(x), 0, x)`"))
        }
        Some(_) => Err(infinite()),
        None => Ok(sides.matrix(x.view())),
    }
}

fn operand(args: Args) -> Result<(Array, Sides)> {
    let x = args.get(0).array()?;
    let sides = Sides::new(x.grid(), args.optional(1))?;
    Ok((x, sides))
}

pub fn qr(args: Args) -> Result<Value> {
    let (x, sides) = operand(args)?;
    let (q, r) = dunlin_dense::qr(finite(&x, &sides)?.view());
    let inner = numbered(FACTOR, r.nrows());
    Ok(record(QR, [array(&sides.rows, &inner, q.view(), &None)?, array(&inner, &sides.columns, r.view(), &x.units)?]))
}

pub fn svd(args: Args) -> Result<Value> {
    let (x, sides) = operand(args)?;
    let mut svd = dunlin_dense::svd(finite(&x, &sides)?.view()).ok_or_else(unconverged)?;
    for (mut left, mut right) in svd.left.columns_mut().into_iter().zip(svd.right.rows_mut()) {
        let sign = sign(right.view());
        left *= sign;
        right *= sign;
    }
    let modes = numbered(MODE, svd.values.len());
    let left = array(&sides.rows, &modes, svd.left.view(), &None)?;
    let right = array(&modes, &sides.columns, svd.right.view(), &None)?;
    Ok(record(SVD, [left, vector(modes, svd.values, &x.units)?, right]))
}

pub fn eigen(args: Args) -> Result<Value> {
    let (x, sides) = operand(args)?;
    let matrix = finite(&x, &sides)?;
    let slack = ASYMMETRY_SHARE_MAX * matrix.fold(0.0, |largest: f64, x| largest.max(x.abs()));
    if !matrix.is_square() || matrix.iter().zip(matrix.t()).any(|(a, b)| (a - b).abs() > slack) {
        return Err(Error::invalid(format!("the matrix ({}) is not symmetric", x.grid().describe()))
            .remedy("`svd` takes any matrix"));
    }
    let (values, mut vectors) = dunlin_dense::eigen(matrix.view()).ok_or_else(unconverged)?;
    vectors.rows_mut().into_iter().for_each(|mut vector| vector *= sign(vector.view()));
    let modes = numbered(MODE, values.len());
    let vectors = array(&modes, &sides.columns, vectors.view(), &None)?;
    Ok(record(EIGEN, [vector(modes, values, &x.units)?, vectors]))
}

pub fn signs(args: Args) -> Result<Value> {
    let (x, sides) = operand(args)?;
    dunlin_common::grid::allocatable(&sides.rows.shape)?;
    let signs = sides.matrix(x.view()).outer_iter().map(sign).collect();
    vector(sides.rows, signs, &None)
}

/// That of the first entry which is as large as any.
fn sign(vector: ArrayView1<f64>) -> f64 {
    let largest = vector.fold(0.0, |largest: f64, x| largest.max(x.abs()));
    vector.iter().find(|x| x.abs() >= (1.0 - TIE_SHARE) * largest).map_or(1.0, |x| x.signum())
}

fn unconverged() -> Error {
    Error::internal("the decomposition did not converge").remedy("rescale the matrix, and please report it")
}
