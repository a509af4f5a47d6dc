//! Merging the moments of two samples, by the rule of Chan, Golub and LeVeque.

use dunlin_common::{Array, Result, Value, units};

use crate::Args;
use crate::cellwise::Aligned;

pub const FIELDS: [&str; 3] = ["n", "mean", "m2"];

/// The record of `n`, `mean` and `m2`.
pub fn record(values: [Value; 3]) -> Value {
    Value::Record(FIELDS.into_iter().zip(values).collect())
}

fn fields(value: &Value) -> Result<[Array; 3]> {
    let record = value.record()?;
    let [n, mean, m2] = FIELDS.map(|name| record.field(name)?.array());
    Ok([n?, mean?, m2?])
}

pub fn merge(args: Args) -> Result<Value> {
    let ([n_a, mean_a, m2_a], [n_b, mean_b, m2_b]) = (&fields(args.get(0))?, &fields(args.get(1))?);
    let n = Aligned::new([n_a, n_b])?.compute(None, |[a, b]| a + b)?;
    let mean = Aligned::new([n_a, n_b, mean_a, mean_b])?.compute(
        units::shared(&mean_a.units, &mean_b.units)?,
        |[n_a, n_b, a, b]| {
            // From the larger sample's mean the step is short, and none if the means are equal.
            let (from, to, weight) = if n_a >= n_b { (a, b, n_b) } else { (b, a, n_a) };
            let both = if (to - from).is_finite() { from + (to - from) * (weight / (n_a + n_b)) } else { a + b };
            unless_empty([n_a, n_b], [a, b], both)
        },
    )?;
    let m2 = Aligned::new([n_a, n_b, mean_a, mean_b, m2_a, m2_b])?.compute(
        units::shared(&m2_a.units, &m2_b.units)?,
        |[n_a, n_b, mean_a, mean_b, a, b]| {
            let gap = mean_b - mean_a;
            unless_empty([n_a, n_b], [a, b], a + b + gap * gap * (n_a * n_b / (n_a + n_b)))
        },
    )?;
    Ok(record([n, mean, m2]))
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
