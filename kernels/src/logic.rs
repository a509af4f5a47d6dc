//! Comparisons and three-valued logic: true, false and missing.

use std::cmp::Ordering;

use dunlin_common::units::Units;
use dunlin_common::{Error, Result, Value, units};

use crate::arithmetic::{no_units, wholes};
use crate::{Args, cellwise};

pub fn less(args: Args) -> Result<Value> {
    compare(args, Ordering::is_lt, |a, b| a < b)
}

pub fn less_equal(args: Args) -> Result<Value> {
    compare(args, Ordering::is_le, |a, b| a <= b)
}

pub fn greater(args: Args) -> Result<Value> {
    compare(args, Ordering::is_gt, |a, b| a > b)
}

pub fn greater_equal(args: Args) -> Result<Value> {
    compare(args, Ordering::is_ge, |a, b| a >= b)
}

pub fn equal(args: Args) -> Result<Value> {
    equality(args, true)
}

pub fn not_equal(args: Args) -> Result<Value> {
    equality(args, false)
}

pub fn and(args: Args) -> Result<Value> {
    judge(args.first(), no_units, |[a, b]| if a == 0.0 || b == 0.0 { 0.0 } else { known(a, b, true) })
}

pub fn or(args: Args) -> Result<Value> {
    let either = |a: f64, b: f64| a.abs() > 0.0 || b.abs() > 0.0;
    judge(args.first(), no_units, |[a, b]| if either(a, b) { 1.0 } else { known(a, b, false) })
}

pub fn not(args: Args) -> Result<Value> {
    judge(args.first(), no_units, |[x]| known(x, x, x == 0.0))
}

pub fn missing(args: Args) -> Result<Value> {
    judge(args.first(), no_units, |[x]| x.is_nan().into())
}

pub fn choose(args: Args) -> Result<Value> {
    let values @ [condition, a, b] = args.first();
    if values.into_iter().all(cellwise::is_plain) && !condition.number()?.is_nan() {
        return Ok(if condition.number()? == 0.0 { b } else { a }.clone());
    }
    let pick = |[condition, a, b]: [f64; 3]| match condition {
        0.0 => b,
        _ if condition.is_nan() => f64::NAN,
        _ => a,
    };
    cellwise::map(values, Value::Number, |[_, a, b]| units::shared(a, b), pick)
}

fn equality(args: Args, wanted: bool) -> Result<Value> {
    let is_numeric = |value| cellwise::is_plain(value) || matches!(value, &Value::Array(_));
    match args.first() {
        [Value::Text(a), Value::Text(b)] => Ok(Value::Bool((a == b) == wanted)),
        [Value::Set(a), Value::Set(b)] => Ok(Value::Bool((a == b || (a.is_empty() && b.is_empty())) == wanted)),
        [a, b] if is_numeric(a) && is_numeric(b) => {
            compare(args, |order| order.is_eq() == wanted, move |a, b| (a == b) == wanted)
        }
        [a, b] => Err(Error::invalid(format!("{} cannot be compared with {}", a.describe(), b.describe()))
            .remedy("compare numbers and arrays, two texts or two sets")),
    }
}

/// Whole numbers are compared as they are, since large ones share a float64.
fn compare(args: Args, whole: impl Fn(Ordering) -> bool, holds: impl Fn(f64, f64) -> bool + Sync) -> Result<Value> {
    if let Some([a, b]) = wholes(args) {
        return Ok(Value::Bool(whole(a.cmp(&b))));
    }
    judge(args.first(), |[a, b]| units::shared(a, b).and(Ok(None)), |[a, b]| known(a, b, holds(a, b)))
}

/// `answer` as 0 or 1, unless an operand is missing.
#[inline(always)]
fn known(a: f64, b: f64, answer: bool) -> f64 {
    if a.is_nan() | b.is_nan() { f64::NAN } else { answer.into() }
}

/// A verdict without dimensions is plainly true, false or missing, whatever it was reached from.
fn judge<const N: usize>(
    values: [&Value; N],
    units: impl FnOnce([&Units; N]) -> Result<Units>,
    formula: impl Fn([f64; N]) -> f64 + Sync,
) -> Result<Value> {
    Ok(match cellwise::map(values, Value::Number, units, formula)? {
        Value::Array(array) if !array.grid().dims.is_empty() => Value::Array(array),
        scalar => scalar
            .number()
            .map(|truth| if truth.is_nan() { Value::Number(truth) } else { Value::Bool(truth != 0.0) })?,
    })
}
