//! Values in other units. A temperature may be a reading or a difference, and only a reading takes an offset.

use dunlin_common::{Array, Error, Grid, Result, Value, units};

use crate::cellwise::{self, Aligned};
use crate::{Args, matrices};

/// No air, sea or ground is as cold as this, so a lesser number of kelvin is a difference.
const READING_KELVIN_MIN: f64 = 50.0;

fn is_difference(x: &Array) -> bool {
    x.units.as_deref().is_some_and(|units| units::same(units, "K"))
        && x.values().iter().any(|x| *x < READING_KELVIN_MIN)
}

pub fn convert(args: Args) -> Result<Value> {
    let (x, to) = (args.get(0).array()?, args.get(1).text()?);
    let from = x.units.as_deref().ok_or_else(|| {
        Error::invalid(format!("this has no units, so it cannot be converted to `{to}`"))
            .remedy("say what it is in first: `with_units(x, \"K\")`")
    })?;
    let (scale, offset) = units::conversion(from, to)?;
    if offset != 0.0 && args.optional(2).is_none() && is_difference(&x) {
        return Err(Error::invalid(format!(
            "this has values under {READING_KELVIN_MIN} K, so it may hold differences"
        ))
        .remedy("add `difference: true` for an anomaly or a spread, or `difference: false` for readings"));
    }
    let offset = if args.flag(2, false)? { 0.0 } else { offset };
    cellwise::map([&Value::Array(x.clone())], Value::Number, |_| Ok(Some(to.into())), |[x]| x * scale + offset)
}

pub fn with_units(args: Args) -> Result<Value> {
    let mut x: Array = args.get(0).array()?;
    x.units = Some(args.get(1).text()?).filter(|units| !units.is_empty()).map(Into::into);
    Ok(Value::Array(x))
}

/// A value without units is taken to be in those of `x` already. One with cells is narrowed to those of `x`.
pub fn in_units_of(args: Args) -> Result<Value> {
    let (layout, value) = (args.get(0).layout()?, measure(args.get(1))?);
    let (scale, offset) = factors(&value, layout.units.as_deref())?;
    Aligned::new([&matrices::parts::within(value, &layout.grid)?])?.compute(layout.units, |[x]| x * scale + offset)
}

/// Refuses to move a threshold by 273.15 where it, or the data, is a difference.
pub fn check_threshold(args: Args) -> Result<Value> {
    let (greatest, threshold) = (args.get(0).array()?, measure(args.get(1))?);
    if factors(&threshold, greatest.units.as_deref())?.1 == 0.0
        || !(is_difference(&greatest) || is_difference(&threshold))
    {
        return Ok(Value::Bool(true));
    }
    Err(Error::invalid(format!(
        "the data or the threshold is under {READING_KELVIN_MIN} K, so it may be a difference, and they are on different scales"
    ))
    .remedy("give the threshold as a bare number, in the data's units"))
}

fn factors(value: &Array, wanted: Option<&str>) -> Result<(f64, f64)> {
    match (&value.units, wanted) {
        (Some(from), Some(to)) => units::conversion(from, to),
        (Some(from), None) => {
            Err(Error::invalid(format!("the value is in `{from}`, but the data does not say what its units are"))
                .remedy("give a bare number, in whatever units the data has"))
        }
        (None, _) => Ok((1.0, 0.0)),
    }
}

/// An array, or a text of a number and then its units, if it has any.
fn measure(value: &Value) -> Result<Array> {
    let Value::Text(text) = value else { return value.array() };
    let text = text.trim();
    let digits = text.bytes().take_while(|byte| b"0123456789+-.eE".contains(byte)).take(64).count();
    let (number, units) =
        (1..=digits).rev().find_map(|end| Some((text[..end].parse().ok()?, text[end..].trim()))).ok_or_else(|| {
            Error::invalid(format!("`{text}` does not start with a number"))
                .remedy("write it like `30 degC` or `303.15`")
        })?;
    Array::new(Grid::default(), vec![number], (!units.is_empty()).then(|| units.into()))
}
