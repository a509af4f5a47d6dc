//! The attributes that say what stored numbers mean: sign, missing values, valid range and packing.

use dunlin_common::{Error, Result};
use netcdf_reader::{NcAttrValue, NcType, NcVariable};
use netcdf_writer::{
    NC_FILL_DOUBLE, NC_FILL_INT, NC_FILL_INT64, NC_FILL_SHORT, NC_FILL_UINT, NC_FILL_UINT64, NC_FILL_USHORT,
};

use super::{name_of, text_attribute};
use crate::decode::{Encoding, Number, Scalar};
use crate::source::Source;
use crate::stored::Stored;

pub const ATTRIBUTES: [&str; 8] =
    ["_Unsigned", "_FillValue", "missing_value", "valid_range", "valid_min", "valid_max", "scale_factor", "add_offset"];

/// Each mark after the second costs another pass over the values.
const MARKS_MAX: usize = 256;

pub fn source(variable: &NcVariable, stored: Stored) -> Source {
    if variable.dtype == NcType::Char { Source::Characters(stored) } else { Source::Numbers(stored) }
}

pub fn encoding(variable: &NcVariable, big_endian: bool) -> Result<Encoding> {
    let (declared, default_fill) = declared(&variable.dtype).ok_or_else(|| {
        Error::invalid(format!("`{}` has a compound, opaque or ragged type, which is not supported", name_of(variable)))
            .remedy("choose a variable of plain numbers")
    })?;
    if variable.dtype == NcType::Char {
        return Ok(Encoding::plain(declared, big_endian));
    }
    let signed = text_attribute(&variable.attributes, "_Unsigned").map(|text| !text.eq_ignore_ascii_case("true"));
    let scalar = declared.limits().and(signed).and_then(|signed| Scalar::integer(declared.bytes(), signed));
    let reading = Reading { variable, declared, scalar: scalar.unwrap_or(declared) };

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
    Ok(Encoding { scalar: reading.scalar, big_endian, missing: reading.marks(default_fill)?, low, high, packing })
}

/// A type, and what NetCDF puts in cells that were never written. Bytes have no value to spare for that.
fn declared(dtype: &NcType) -> Option<(Scalar, Option<Number>)> {
    let int = |fill: i128| Some(Number::Int(fill));
    Some(match dtype {
        NcType::Byte => (Scalar::I8, None),
        NcType::UByte | NcType::Char => (Scalar::U8, None),
        NcType::Short => (Scalar::I16, int(NC_FILL_SHORT.into())),
        NcType::UShort => (Scalar::U16, int(NC_FILL_USHORT.into())),
        NcType::Int => (Scalar::I32, int(NC_FILL_INT.into())),
        NcType::UInt => (Scalar::U32, int(NC_FILL_UINT.into())),
        NcType::Int64 => (Scalar::I64, int(NC_FILL_INT64.into())),
        NcType::UInt64 => (Scalar::U64, int(NC_FILL_UINT64.into())),
        NcType::Float => (Scalar::F32, Some(Number::Float(NC_FILL_DOUBLE))),
        NcType::Double => (Scalar::F64, Some(Number::Float(NC_FILL_DOUBLE))),
        NcType::Enum { base, .. } => return declared(base),
        _ => return None,
    })
}

/// A variable whose `declared` type is read as `scalar`, which `_Unsigned` may have given another sign.
struct Reading<'a> {
    variable: &'a NcVariable,
    declared: Scalar,
    scalar: Scalar,
}

impl Reading<'_> {
    fn marks(&self, default_fill: Option<Number>) -> Result<Vec<Number>> {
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
        for mark in given.into_iter().filter_map(|mark| self.storable(mark)) {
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

    fn valid_range(&self, packing: Option<(f64, f64)>) -> Result<(Option<Number>, Option<Number>)> {
        let bounds = match self.numbers("valid_range")?[..] {
            [] => [self.single("valid_min")?, self.single("valid_max")?],
            [low, high] => [Some(low), Some(high)],
            _ => return Err(self.malformed("valid_range", "is not two numbers")),
        };
        let [low, high] = bounds.map(|bound| bound.filter(|bound| !bound.to_f64().is_nan()));
        let Some((least, greatest)) = self.scalar.limits() else { return Ok((low, high)) };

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
                return Err(self.malformed("valid_range`, `valid_min` or `valid_max", problem));
            }
        }
        let low = low.map_or(least, |low| self.whole(low, f64::ceil).max(least));
        let high = high.map_or(greatest, |high| self.whole(high, f64::floor).min(greatest));
        let (low, high) = if low > high { (greatest, least) } else { (low, high) };
        Ok((Some(Number::Int(low)), Some(Number::Int(high))))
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
