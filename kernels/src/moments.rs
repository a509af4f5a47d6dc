//! Merging the moments of two samples, by the rule of Chan, Golub and LeVeque.

use dunlin_common::{Array, Error, Result, Value, units};

use crate::Args;
use crate::cellwise::Aligned;
use crate::groups::merge::outer;

/// `mean_low` is what rounding took from `mean`. Far from zero, the gap between two samples'
/// means is mostly in those digits, and without them a variance would depend on the cut.
pub const FIELDS: [&str; 4] = ["n", "mean", "mean_low", "m2"];

/// The moments of each operand where both have values, and the sum of their deviations' products.
pub const PAIRED_FIELDS: [&str; 3] = ["x", "y", "cross"];

pub fn paired_record(values: [Value; 3]) -> Value {
    Value::Record(PAIRED_FIELDS.into_iter().zip(values).collect())
}

pub fn record(values: [Value; 4]) -> Value {
    Value::Record(FIELDS.into_iter().zip(values).collect())
}

fn fields(value: &Value) -> Result<[Array; 4]> {
    let record = value.record()?;
    let [n, mean, low, m2] = FIELDS.map(|name| record.field(name)?.array());
    Ok([n?, mean?, low?, m2?])
}

pub fn merge(args: Args) -> Result<Value> {
    outer(args, &merge_alike)
}

pub fn merge_paired(args: Args) -> Result<Value> {
    outer(args, &|a, b| {
        let [x, y, cross] =
            PAIRED_FIELDS.map(|name| Ok::<_, Error>([a.record()?.field(name)?, b.record()?.field(name)?]));
        let ([x_a, x_b], [y_a, y_b], [cross_a, cross_b]) = (x?, y?, cross?);
        let (n_a, n_b, cross_a, cross_b) = (&fields(x_a)?[0], &fields(x_b)?[0], &cross_a.array()?, &cross_b.array()?);
        let cross = Aligned::new([n_a, n_b, &gap(x_a, x_b)?, &gap(y_a, y_b)?, cross_a, cross_b])?
            .compute(units::shared(&cross_a.units, &cross_b.units)?, |[n_a, n_b, x, y, a, b]| {
                unless_empty([n_a, n_b], [a, b], a + b + x * y * (n_a * n_b / (n_a + n_b)))
            })?;
        Ok(paired_record([merge_alike(x_a, x_b)?, merge_alike(y_a, y_b)?, cross]))
    })
}

/// From one sample's mean to the other's.
fn gap(a: &Value, b: &Value) -> Result<Array> {
    let ([_, mean_a, low_a, _], [_, mean_b, low_b, _]) = (&fields(a)?, &fields(b)?);
    Aligned::new([mean_a, mean_b, low_a, low_b])?
        .compute(None, |[a, b, low_a, low_b]| (b - a) + (low_b - low_a))?
        .array()
}

fn merge_alike(a: &Value, b: &Value) -> Result<Value> {
    let ([n_a, mean_a, low_a, m2_a], [n_b, mean_b, low_b, m2_b]) = (&fields(a)?, &fields(b)?);
    let n = Aligned::new([n_a, n_b])?.compute(None, |[a, b]| a + b)?;
    let (means, units) =
        (Aligned::new([n_a, n_b, mean_a, mean_b, low_a, low_b])?, units::shared(&mean_a.units, &mean_b.units)?);
    let mean = means.compute(units.clone(), |cell @ [n_a, n_b, a, b, _, _]| {
        let (from, step) = step_to_mean(cell);
        unless_empty([n_a, n_b], [a, b], if step.is_finite() { from + step } else { a + b })
    })?;
    let low = means.compute(units, |cell @ [n_a, n_b, _, _, a, b]| {
        let (from, step) = step_to_mean(cell);
        unless_empty([n_a, n_b], [a, b], rounding(from, step))
    })?;
    let m2 = Aligned::new([n_a, n_b, mean_a, mean_b, low_a, low_b, m2_a, m2_b])?.compute(
        units::shared(&m2_a.units, &m2_b.units)?,
        |[n_a, n_b, mean_a, mean_b, low_a, low_b, a, b]| {
            let gap = (mean_b - mean_a) + (low_b - low_a);
            unless_empty([n_a, n_b], [a, b], a + b + gap * gap * (n_a * n_b / (n_a + n_b)))
        },
    )?;
    Ok(record([n, mean, low, m2]))
}

/// The larger sample's mean, from which the step to the joint one is short, and that step.
#[inline(always)]
fn step_to_mean([n_a, n_b, a, b, low_a, low_b]: [f64; 6]) -> (f64, f64) {
    let gap = (b - a) + (low_b - low_a);
    if n_a >= n_b { (a, low_a + gap * (n_b / (n_a + n_b))) } else { (b, low_b - gap * (n_a / (n_a + n_b))) }
}

/// What `from + step` loses by being rounded.
#[inline(always)]
pub fn rounding(from: f64, step: f64) -> f64 {
    (from - (from + step)) + step
}

/// An empty sample's mean and m2 are missing, and must not reach the result.
#[inline(always)]
fn unless_empty(counts: [f64; 2], [a, b]: [f64; 2], both: f64) -> f64 {
    match counts {
        [_, 0.0] => a,
        [0.0, _] => b,
        _ => both,
    }
}
