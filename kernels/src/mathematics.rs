//! Angles and rounding, cell by cell.

use dunlin_common::units::{self, Units};
use dunlin_common::{Error, Result, Value};

use crate::arithmetic::no_units;
use crate::{Args, cellwise};

/// Degrees are refused, not converted: `lat * 0.01745` is in radians, yet still says degrees.
fn in_radians([x]: [&Units; 1]) -> Result<Units> {
    match x.as_deref().filter(|units| units.starts_with("deg")) {
        Some(units) => Err(Error::invalid(format!("this angle is in {units}, and must be in radians"))
            .remedy("write `convert(x, \"rad\")`")),
        None => Ok(None),
    }
}

fn radians<const N: usize>(_: [&Units; N]) -> Result<Units> {
    Ok(Some("rad".into()))
}

fn same([x]: [&Units; 1]) -> Result<Units> {
    Ok(x.clone())
}

macro_rules! of_one {
    ($($name:ident: $units:ident, $method:ident;)*) => {$(
        pub fn $name(args: Args) -> Result<Value> {
            cellwise::map(args.first(), Value::Number, $units, |[x]| x.$method())
        }
    )*};
}

of_one! {
    sin: in_radians, sin;
    cos: in_radians, cos;
    tan: in_radians, tan;
    asin: radians, asin;
    acos: radians, acos;
    atan: radians, atan;
    tanh: no_units, tanh;
    log10: no_units, log10;
    floor: same, floor;
    ceil: same, ceil;
    round: same, round_ties_even;
}

pub fn atan2(args: Args) -> Result<Value> {
    cellwise::map(args.first(), Value::Number, |[y, x]| units::shared(y, x).and(radians([])), |[y, x]| y.atan2(x))
}

pub fn hypot(args: Args) -> Result<Value> {
    cellwise::map(args.first(), Value::Number, |[a, b]| units::shared(a, b), |[a, b]| (a * a + b * b).sqrt())
}
