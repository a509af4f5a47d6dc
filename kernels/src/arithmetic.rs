//! Arithmetic on numbers and arrays.

use dunlin_common::units::{self, Units};
use dunlin_common::{Result, Value};

use crate::{Args, cellwise};

pub fn add(args: Args) -> Result<Value> {
    compute(args, |[a, b]| a.checked_add(b), shared, |[a, b]| a + b)
}

pub fn subtract(args: Args) -> Result<Value> {
    compute(args, |[a, b]| a.checked_sub(b), shared, |[a, b]| a - b)
}

pub fn multiply(args: Args) -> Result<Value> {
    compute(args, |[a, b]| a.checked_mul(b), |[a, b]| Ok(units::product(a, b)), |[a, b]| a * b)
}

pub fn divide(args: Args) -> Result<Value> {
    compute(args, never_whole, |[a, b]| Ok(units::quotient(a, b)), |[a, b]| a / b)
}

pub fn remainder(args: Args) -> Result<Value> {
    let whole = |[a, b]: [i64; 2]| {
        let rest = (b != 0).then(|| a.wrapping_rem(b))?;
        Some(if rest != 0 && (rest < 0) != (b < 0) { rest + b } else { rest })
    };
    compute(args, whole, shared, |[a, b]| match a % b {
        0.0 => 0f64.copysign(b),
        rest if (rest < 0.0) != (b < 0.0) => rest + b,
        rest => rest,
    })
}

pub fn power(args: Args) -> Result<Value> {
    let exponent = args.get(1).number().ok();
    let whole = exponent.map(|exponent| exponent as i32).filter(|&whole| Some(whole.into()) == exponent);
    let units = |[base, _]: [&Units; 2]| Ok(whole.and_then(|whole| units::power(base, whole)));
    if whole == Some(2) {
        return compute(args, never_whole, units, |[a, _]| a * a);
    }
    // `powf` alone makes 1 of both NaN ^ 0 and 1 ^ NaN.
    compute(args, never_whole, units, |[a, b]| if a.is_nan() || b.is_nan() { f64::NAN } else { a.powf(b) })
}

pub fn minimum(args: Args) -> Result<Value> {
    compute(args, |[a, b]| Some(a.min(b)), shared, |[a, b]| lesser(a, b))
}

pub fn maximum(args: Args) -> Result<Value> {
    compute(args, |[a, b]| Some(a.max(b)), shared, |[a, b]| greater(a, b))
}

pub fn negate(args: Args) -> Result<Value> {
    compute(args, |[x]| x.checked_neg(), |[x]| Ok(x.clone()), |[x]| -x)
}

pub fn abs(args: Args) -> Result<Value> {
    compute(args, |[x]| x.checked_abs(), |[x]| Ok(x.clone()), |[x]| x.abs())
}

pub fn sqrt(args: Args) -> Result<Value> {
    compute(args, never_whole, |[x]| Ok(units::sqrt(x)), |[x]| x.sqrt())
}

pub fn exp(args: Args) -> Result<Value> {
    compute(args, never_whole, no_units, |[x]| x.exp())
}

pub fn log(args: Args) -> Result<Value> {
    compute(args, never_whole, no_units, |[x]| x.ln())
}

/// Skips a missing side. Unlike `f64::min`, it always makes the same choice between 0 and -0.
#[inline(always)]
pub fn lesser(a: f64, b: f64) -> f64 {
    if (b < a) | a.is_nan() { b } else { a }
}

#[inline(always)]
pub fn greater(a: f64, b: f64) -> f64 {
    if (b > a) | a.is_nan() { b } else { a }
}

/// The arguments, if all are plain whole numbers or truth values.
pub fn wholes<const N: usize>(args: Args) -> Option<[i64; N]> {
    let mut wholes = [0; N];
    for (whole, value) in wholes.iter_mut().zip(args.first::<N>()) {
        *whole = match *value {
            Value::Int(int) => int,
            Value::Bool(truth) => truth.into(),
            _ => return None,
        };
    }
    Some(wholes)
}

pub fn no_units<const N: usize>(_: [&Units; N]) -> Result<Units> {
    Ok(None)
}

fn shared([a, b]: [&Units; 2]) -> Result<Units> {
    units::shared(a, b)
}

fn never_whole<const N: usize>(_: [i64; N]) -> Option<i64> {
    None
}

/// Uses `whole` on whole numbers where it has an answer, and `formula` on all else.
fn compute<const N: usize>(
    args: Args,
    whole: impl FnOnce([i64; N]) -> Option<i64>,
    units: impl FnOnce([&Units; N]) -> Result<Units>,
    formula: impl Fn([f64; N]) -> f64 + Sync,
) -> Result<Value> {
    match wholes(args).and_then(whole) {
        Some(int) => Ok(Value::Int(int)),
        None => cellwise::map(args.first(), Value::Number, units, formula),
    }
}
