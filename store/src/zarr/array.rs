//! One array's metadata, as a NetCDF variable and as the means to read it.

use dunlin_common::Result;
use netcdf_reader::{NcAttrValue, NcDimension, NcType, NcVariable};
use serde_json::Value;
use zarrs_metadata::{ArrayMetadata, FillValueMetadata};

use super::codecs::{Codecs, configuration};
use super::documents::Object;
use super::{attributes, table, texts, unsupported};
use crate::cf::{packing, text_attribute};
use crate::chunks::{CHUNK_BYTES_MAX, Chunked};
use crate::decode::{Encoding, Number, Scalar};
use crate::file::{DataFile, damaged};
use crate::npy;
use crate::source::Source;
use crate::stored::{Layout, Stored, bytes_of};

pub struct Array(pub ArrayMetadata);

impl Array {
    fn parts(&self) -> (&[u64], &FillValueMetadata, &Object) {
        match &self.0 {
            ArrayMetadata::V2(array) => (&array.shape, &array.fill_value, &array.attributes),
            ArrayMetadata::V3(array) => (&array.shape, &array.fill_value, &array.attributes),
        }
    }

    fn dims(&self) -> Option<Vec<Option<String>>> {
        let listed = || self.parts().2.get("_ARRAY_DIMENSIONS")?.as_array();
        let listed = || Some(listed()?.iter().map(|name| name.as_str().map(Into::into)).collect());
        if let ArrayMetadata::V3(array) = &self.0 { array.dimension_names.clone().or_else(listed) } else { listed() }
    }

    pub fn has_named_dims(&self) -> bool {
        self.dims().is_some_and(|dims| dims.iter().any(Option::is_some))
    }

    /// xarray keeps `_FillValue` there in Zarr 2. In other arrays it is only what absent chunks hold, usually 0.
    fn fill_marks_missing(&self) -> bool {
        matches!(self.0, ArrayMetadata::V2(_)) && self.dims().is_some() && !self.parts().1.is_null()
    }

    /// As NumPy writes it, such as `<f4`. One that NumPy lacks keeps its name.
    fn dtype(&self) -> String {
        let data_type = match &self.0 {
            ArrayMetadata::V2(array) => return array.dtype.to_string(),
            ArrayMetadata::V3(array) => &array.data_type,
        };
        let (name, settings) = (data_type.name(), Value::Object(configuration(data_type)));
        let bytes = settings["length_bytes"].as_u64().unwrap_or(0);
        let unit = settings["unit"].as_str().unwrap_or_default();
        let step =
            if settings["scale_factor"] == 1 { unit.into() } else { format!("{}{unit}", settings["scale_factor"]) };
        match name.split_at(name.find(char::is_numeric).unwrap_or(name.len())) {
            (kind @ ("int" | "uint" | "float" | "complex"), bits @ ("8" | "16" | "32" | "64" | "128")) => {
                format!("|{}{}", &kind[..1], bits.parse::<usize>().unwrap_or_default() / 8)
            }
            ("bool", "") => "|b1".into(),
            ("string" | "bytes" | "variable_length_bytes", "") => "|O".into(),
            ("fixed_length_utf", "32") => format!("|U{}", bytes / 4),
            ("null_terminated_bytes", "") => format!("|S{bytes}"),
            ("numpy.datetime", "64") => format!("|M8[{step}]"),
            ("numpy.timedelta", "64") => format!("|m8[{step}]"),
            _ => name.into(),
        }
    }

    pub fn variable(&self, name: &str) -> Result<NcVariable> {
        let ((shape, fill, attributes), dtype) = (self.parts(), self.dtype());
        let dims = self.dims().unwrap_or_else(|| vec![None; shape.len()]);
        if dims.len() != shape.len() {
            return Err(damaged(format!("`{name}` has {} dimensions, but names {}", shape.len(), dims.len())));
        }
        let dimension = |(axis, (name, &size)): (usize, (Option<String>, &u64))| NcDimension {
            name: name.unwrap_or_else(|| format!("dim_{axis}")),
            size,
            is_unlimited: false,
        };
        let dimensions: Vec<NcDimension> = dims.into_iter().zip(shape).enumerate().map(dimension).collect();
        let is_text = dtype.trim_start_matches(['<', '>', '|']).starts_with(['U', 'S', 'O']);
        let mut attributes = attributes::convert(attributes);
        // A dimension's own coordinate has no gaps, and 0 is an ordinary label.
        let labels_with_0 = matches!(&dimensions[..], [dim] if dim.name == name) && fill.as_f64() == Some(0.0);
        if self.fill_marks_missing() && !is_text && !labels_with_0 && fill.as_bool().is_none() {
            attributes::set(&mut attributes, "_FillValue", attributes::value(&serde_json::json!(fill)));
        }
        if let Some((is_date, unit)) = time_unit(&dtype) {
            let units = if is_date { format!("{unit} since 1970-01-01") } else { unit.into() };
            attributes::set(&mut attributes, "units", NcAttrValue::Chars(units));
            attributes::set(&mut attributes, "_FillValue", NcAttrValue::Int64s(vec![i64::MIN]));
            if is_date {
                attributes::set(&mut attributes, "calendar", NcAttrValue::Chars("proleptic_gregorian".into()));
            }
        }
        // Only whether it is text matters to the conventions.
        let (name, dtype) = (name.into(), if is_text { NcType::String } else { NcType::Double });
        Ok(NcVariable {
            name,
            dimensions,
            dtype,
            attributes,
            data_offset: 0,
            _data_size: 0,
            is_record_var: false,
            record_size: 0,
        })
    }

    pub fn source(&self, store: &DataFile, path: &str, variable: &NcVariable) -> Result<Source> {
        let ((shape, fill, _), dtype) = (self.parts(), self.dtype());
        let codecs = match &self.0 {
            ArrayMetadata::V2(array) => Codecs::of_v2(array, &dtype)?,
            ArrayMetadata::V3(array) => Codecs::of_v3(array)?,
        };
        let extent = shape.iter().map(|&len| len as usize).collect();
        let mut chunked = Chunked {
            order: codecs.order.clone(),
            ..Chunked::new(codecs.chunk.clone(), extent, codecs.filters.clone(), 0.0)
        };
        let (plain, characters) = match (&*dtype, codecs.prefixed) {
            ("|O", true) => (Encoding::plain(Scalar::U8, false), None),
            (_, true) => return Err(damaged(format!("`{path}` has the type {dtype}, but the codec of texts"))),
            _ if time_unit(&dtype).is_some() => npy::element("<i8")?,
            _ if dtype.starts_with(['<', '>', '|']) => npy::element(&dtype)?,
            _ => return Err(unsupported(format!("the data type {dtype}"))),
        };
        let plain = Encoding { big_endian: codecs.big_endian, ..plain };
        if let Some(width) = characters {
            chunked.order.push(chunked.chunk.len());
            chunked.chunk.push(width.max(1));
            chunked.extent.push(width.max(1));
        }
        let bytes = bytes_of(&chunked.chunk, plain.scalar.bytes()).filter(|&bytes| bytes <= CHUNK_BYTES_MAX);
        let bytes = bytes.ok_or_else(|| unsupported(format!("chunks over the limit of {CHUNK_BYTES_MAX} bytes")))?;
        let stored_bytes_max = match (codecs.prefixed, chunked.filters.is_empty()) {
            (true, _) => texts::CHUNK_BYTES_TRIED[texts::CHUNK_BYTES_TRIED.len() - 1] as u64,
            (false, true) => bytes,
            (false, false) => 2 * bytes + (64 << 10),
        };
        Stored::check_shape(&chunked.extent)?;
        table::fill(&mut chunked, store, path, &codecs, stored_bytes_max)?;
        chunked.check_written()?;

        let (shape, fill_text) = (chunked.extent.clone(), fill.as_str().unwrap_or_default());
        if codecs.prefixed {
            return Ok(Source::Prefixed { chunked: Box::new(chunked), fill: fill_text.into() });
        }
        if characters.is_some() {
            if !fill_text.is_empty() && chunked.absent_chunks() > 0 {
                return Err(unsupported("a fill value for absent chunks of fixed-length texts"));
            }
            return Ok(Source::Characters(Stored::new(shape, plain, Layout::Chunked(Box::new(chunked)))?));
        }
        let mut variable = variable.clone();
        if let Some(text) = text_attribute(&variable.attributes, "_FillValue") {
            let mark = attributes::fill_number(&text)
                .ok_or_else(|| damaged(format!("the `_FillValue` of `{path}` is no number")))?;
            attributes::set(&mut variable.attributes, "_FillValue", NcAttrValue::Doubles(vec![mark]));
        }
        let encoding = packing::encoding(&variable, &plain, None)?;
        let fill = fill_bytes(fill, plain.scalar)
            .ok_or_else(|| damaged(format!("the fill value of `{path}` does not fit its type")))?;
        Encoding { big_endian: false, ..encoding.clone() }.decode(
            &fill,
            false,
            std::slice::from_mut(&mut chunked.absent),
        );
        Ok(Source::Numbers(Stored::new(shape, encoding, Layout::Chunked(Box::new(chunked)))?))
    }

    pub fn warnings(&self, source: &Source) -> Vec<String> {
        let Source::Numbers(stored) = source else { return Vec::new() };
        let Some(chunked) = stored.chunked() else { return Vec::new() };
        let (fill, absent, mut warnings) = (self.parts().1, chunked.absent_chunks(), Vec::new());
        let is_zero = fill.as_f64() == Some(0.0);
        // As the first time of a series that is appended to step by step.
        let is_lone_zero = absent == 1 && chunked.cells() == 1 && chunked.absent == 0.0;
        if absent > 0 && !is_lone_zero {
            let value = if chunked.absent.is_nan() { "missing".into() } else { chunked.absent.to_string() };
            warnings.push(format!(
                "{absent} of its {} chunks are absent, and read as {value}: if the store is still being written or copied, wait",
                absent + chunked.table.len()
            ));
        }
        let is_mark = |mark: &Number| mark.to_f64() == 0.0;
        if self.fill_marks_missing() && is_zero && stored.encoding.missing.iter().any(is_mark) {
            warnings.push(
                "its `fill_value` is 0, so zeros are missing, as in xarray: make it null if they are data".into(),
            );
        } else if !chunked.absent.is_nan() && fill.as_f64().is_some() && !is_zero {
            warnings.push(format!("its `fill_value`, {fill}, counts as data: give it a `missing_value` if it is not"));
        }
        warnings
    }
}

/// Of NumPy's dates and durations: whether it is a date, and its unit.
fn time_unit(dtype: &str) -> Option<(bool, &'static str)> {
    let (kind, step) = dtype.get(1..)?.strip_suffix(']')?.split_once("8[")?;
    let unit = match step {
        "Y" => "years",
        "M" => "months",
        "W" => "weeks",
        "D" => "days",
        "h" => "hours",
        "m" => "minutes",
        "s" => "seconds",
        "ms" => "milliseconds",
        "us" | "μs" => "microseconds",
        "ns" => "nanoseconds",
        _ => return None,
    };
    ["M", "m"].contains(&kind).then_some((kind == "M", unit))
}

/// A fill value as one little-endian element. Where there is none, zarr-python leaves out chunks of zeros.
fn fill_bytes(fill: &FillValueMetadata, scalar: Scalar) -> Option<Vec<u8>> {
    let whole = match (scalar, fill) {
        (_, FillValueMetadata::Null) => 0,
        (Scalar::F16, _) => return Some(fill.as_f16()?.to_le_bytes().into()),
        (Scalar::F32, _) => return Some(fill.as_f32()?.to_le_bytes().into()),
        (Scalar::F64, _) => return Some(fill.as_f64()?.to_le_bytes().into()),
        (_, FillValueMetadata::Bool(truth)) => i128::from(*truth),
        _ if fill.as_str() == Some("NaT") => i64::MIN.into(),
        _ => (fill.as_i64().map(i128::from).or(fill.as_u64().map(i128::from)))
            .or_else(|| Some(fill.as_f64().filter(|float| float.fract() == 0.0)? as i128))?,
    };
    let fits = scalar.limits().is_none_or(|(least, greatest)| (least..=greatest).contains(&whole));
    fits.then(|| whole.to_le_bytes()[..scalar.bytes()].into())
}
