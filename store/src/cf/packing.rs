//! The attributes that say what stored numbers mean: sign, missing values, valid range and packing.

use dunlin_common::{Error, Result};
use netcdf_reader::{NcAttrValue, NcVariable};

use super::{name_of, text_attribute};
use crate::decode::{Encoding, Number, Scalar};

pub const ATTRIBUTES: [&str; 8] =
    ["_Unsigned", "_FillValue", "missing_value", "valid_range", "valid_min", "valid_max", "scale_factor", "add_offset"];

const RANGE: &str = "valid_range`, `valid_min` or `valid_max";

/// Each mark after the second costs another pass over the values.
const MARKS_MAX: usize = 256;

/// Adds what a variable's attributes say to its `plain` type. `default_fill` is what its format
/// puts in cells that were never written.
pub fn encoding(variable: &NcVariable, plain: &Encoding, default_fill: Option<Number>) -> Result<Encoding> {
    let &Encoding { scalar: declared, big_endian, .. } = plain;
    let mut reading = Reading { variable, declared, scalar: declared };
    reading.scalar = reading.with_sign()?;

    let packing = match (reading.single("scale_factor")?, reading.single("add_offset")?) {
        (None, None) => None,
        (scale, offset) => Some((scale.map_or(1.0, Number::to_f64), offset.map_or(0.0, Number::to_f64))),
    };
    if packing.is_some_and(|(scale, offset)| !scale.is_finite() || !offset.is_finite()) {
        return Err(reading.malformed("scale_factor` or `add_offset", "is not a finite number"));
    }
    let (low, high) = reading.valid_range(packing)?;
    // With the other sign, the default fill would be an ordinary value in the middle of the range.
    let default_fill =
        default_fill.filter(|_| variable.attribute("_FillValue").is_none() && reading.scalar == declared);
    let missing = reading.marks(default_fill, packing)?;
    Ok(Encoding { scalar: reading.scalar, big_endian, missing, low, high, packing })
}

/// A variable whose `declared` type is read as `scalar`, which `_Unsigned` may have given another sign.
struct Reading<'a> {
    variable: &'a NcVariable,
    declared: Scalar,
    scalar: Scalar,
}

impl Reading<'_> {
    /// The type with the sign that `_Unsigned` gives it, or else a valid range that only fits without one.
    fn with_sign(&self) -> Result<Scalar> {
        let Some((least, greatest)) = self.declared.limits() else { return Ok(self.declared) };
        let signed = match text_attribute(&self.variable.attributes, "_Unsigned") {
            Some(text) => !text.eq_ignore_ascii_case("true"),
            None => match self.bounds()? {
                [None | Some(Number::Int(0..)), Some(Number::Int(high))] if least < 0 && self.declared.bytes() <= 2 => {
                    !(greatest + 1..=greatest - least).contains(&high)
                }
                _ => least < 0,
            },
        };
        Ok(Scalar::integer(self.declared.bytes(), signed).unwrap_or(self.declared))
    }

    fn marks(&self, default_fill: Option<Number>, packing: Option<(f64, f64)>) -> Result<Vec<Number>> {
        let mut given = Vec::from_iter(default_fill);
        for key in ["_FillValue", "missing_value"] {
            // A mark such as "N/A" cannot equal any number.
            given.extend(self.numbers(key).unwrap_or_default());
            // A float32 1e20 on float64 data may have been written as either of two numbers.
            if let Some(NcAttrValue::Floats(floats)) = self.variable.attribute(key).map(|attribute| &attribute.value) {
                given.extend(floats.iter().filter_map(|float| float.to_string().parse().ok()).map(Number::Float));
            }
        }
        let mut marks = Vec::new();
        for mark in given.into_iter().filter_map(|mark| self.storable(mark).or_else(|| self.packed(mark, packing?))) {
            if !marks.contains(&mark) {
                marks.push(mark);
            }
            if marks.len() > MARKS_MAX {
                return Err(self.malformed("missing_value", &format!("is over the limit of {MARKS_MAX} values")));
            }
        }
        Ok(marks)
    }

    /// The stored value that a mark stands for, unless none can equal it.
    fn storable(&self, mark: Number) -> Option<Number> {
        let Some((least, greatest)) = self.scalar.limits() else {
            let exact = mark.to_f64();
            let rounded = if self.scalar == Scalar::F32 { f64::from(exact as f32) } else { exact };
            let vanishes = rounded == 0.0 && exact != 0.0;
            let survives = !exact.is_nan() && rounded.is_finite() == exact.is_finite() && !vanishes;
            return survives.then_some(Number::Float(rounded));
        };
        let whole = match mark {
            Number::Float(float) if float.fract() != 0.0 => return None,
            _ => self.whole(mark, f64::trunc),
        };
        (least..=greatest).contains(&whole).then_some(Number::Int(whole))
    }

    /// The integer that unpacks to a mark which no stored value can equal, and which was therefore meant unpacked.
    fn packed(&self, mark: Number, (scale, offset): (f64, f64)) -> Option<Number> {
        let (Number::Float(mark), Some((least, greatest))) = (mark, self.scalar.limits()) else { return None };
        let stored = ((mark - offset) / scale).round();
        let is_same = (stored * scale + offset - mark).abs() <= 2.0 * f64::from(f32::EPSILON) * mark.abs();
        (is_same && (least..=greatest).contains(&(stored as i128))).then_some(Number::Int(stored as i128))
    }

    /// Rounds a number, and gives it the sign that `_Unsigned` gives to stored values.
    fn whole(&self, number: Number, round: fn(f64) -> f64) -> i128 {
        let whole = match number {
            Number::Int(int) => int,
            Number::Float(float) => round(float) as i128,
        };
        match (self.declared.limits(), self.scalar.limits()) {
            (Some((first, last)), Some((least, greatest))) if (first..=last).contains(&whole) => {
                (whole - least).rem_euclid(greatest - least + 1) + least
            }
            _ => whole,
        }
    }

    fn bounds(&self) -> Result<[Option<Number>; 2]> {
        let bounds = match self.numbers("valid_range")?[..] {
            [] => [self.single("valid_min")?, self.single("valid_max")?],
            [low, high] => [Some(low), Some(high)],
            _ => return Err(self.malformed("valid_range", "is not two numbers")),
        };
        Ok(bounds.map(|bound| bound.filter(|bound| !bound.to_f64().is_nan())))
    }

    fn valid_range(&self, packing: Option<(f64, f64)>) -> Result<(Option<Number>, Option<Number>)> {
        let [low, high] = self.bounds()?;
        let empty = || self.malformed(RANGE, "leaves no value valid");
        let Some((least, greatest)) = self.scalar.limits() else {
            let is_empty = low.zip(high).is_some_and(|(low, high)| low.to_f64() > high.to_f64());
            return if is_empty { Err(empty()) } else { Ok((low, high)) };
        };

        // CF wants a packed variable's bounds in its stored type. Floats are sometimes meant as
        // unpacked values instead, and the wrong guess would quietly mask good data.
        if let Some((scale, offset)) = packing {
            let given = || [low, high].into_iter().flatten();
            let as_stored = |bound: Number| ((bound.to_f64() - offset) / scale).round();
            let could_be_unpacked = |bound: Number| {
                matches!(bound, Number::Float(_)) && (least - 1..=greatest + 1).contains(&(as_stored(bound) as i128))
            };
            if given().all(could_be_unpacked) && given().any(|bound| as_stored(bound) != bound.to_f64()) {
                let problem = "is in floats, so it could be meant for the packed integers or for the unpacked values";
                return Err(self.malformed(RANGE, problem));
            }
        }
        let low = low.map_or(least, |low| self.whole(low, f64::ceil).max(least));
        let high = high.map_or(greatest, |high| self.whole(high, f64::floor).min(greatest));
        if low > high { Err(empty()) } else { Ok((Some(Number::Int(low)), Some(Number::Int(high)))) }
    }

    fn single(&self, key: &str) -> Result<Option<Number>> {
        match self.numbers(key)?[..] {
            [] => Ok(None),
            [number] => Ok(Some(number)),
            _ => Err(self.malformed(key, "is not one number")),
        }
    }

    /// An attribute's numbers, also if they were written as text. None if it is absent.
    fn numbers(&self, key: &str) -> Result<Vec<Number>> {
        let Some(attribute) = self.variable.attribute(key) else { return Ok(Vec::new()) };
        let numbers = match &attribute.value {
            NcAttrValue::Int64s(ints) => Some(ints.iter().map(|&int| Number::Int(int.into())).collect()),
            NcAttrValue::UInt64s(ints) => Some(ints.iter().map(|&int| Number::Int(int.into())).collect()),
            NcAttrValue::Floats(floats) => Some(floats.iter().map(|&float| Number::Float(float.into())).collect()),
            NcAttrValue::Doubles(floats) => Some(floats.iter().copied().map(Number::Float).collect()),
            NcAttrValue::Chars(_) | NcAttrValue::Strings(_) => attribute.value.as_string().and_then(|text| {
                let words = text.split([' ', ',']).filter(|word| !word.is_empty());
                words.map(|word| word.parse().ok().map(Number::Float)).collect()
            }),
            narrow => narrow.as_f64_vec().map(|ints| ints.into_iter().map(|int| Number::Int(int as i128)).collect()),
        };
        numbers.ok_or_else(|| self.malformed(key, "is not a number"))
    }

    fn malformed(&self, key: &str, problem: &str) -> Error {
        Error::invalid(format!("the `{key}` of `{}` {problem}", name_of(self.variable)))
            .remedy("correct or delete that attribute, for example with `ncatted`")
    }
}
