//! Zarr's JSON attributes as NetCDF's.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use netcdf_reader::{NcAttrValue, NcAttribute};
use serde_json::Value;

use super::documents::Object;

pub fn convert(attributes: &Object) -> Vec<NcAttribute> {
    let given = attributes.iter().filter(|(_, value)| !value.is_null());
    given.map(|(name, json)| NcAttribute { name: name.clone(), value: value(json) }).collect()
}

pub fn value(json: &Value) -> NcAttrValue {
    let items = match json {
        Value::String(text) => return NcAttrValue::Chars(text.clone()),
        Value::Array(items) => &items[..],
        single => std::slice::from_ref(single),
    };
    let float = |item: &Value| item.as_f64().or_else(|| item.as_str()?.parse().ok());
    (items.iter().map(Value::as_i64).collect::<Option<_>>().map(NcAttrValue::Int64s))
        .or_else(|| items.iter().map(Value::as_u64).collect::<Option<_>>().map(NcAttrValue::UInt64s))
        .or_else(|| items.iter().map(float).collect::<Option<_>>().map(NcAttrValue::Doubles))
        .or_else(|| Some(NcAttrValue::Chars(items.iter().map(Value::as_str).collect::<Option<Vec<_>>>()?.join(" "))))
        .unwrap_or_else(|| NcAttrValue::Chars(json.to_string()))
}

/// A `_FillValue` in text: a number, or in Zarr 3 a float64 that xarray has put in base64.
pub fn fill_number(text: &str) -> Option<f64> {
    text.parse().ok().or_else(|| Some(f64::from_le_bytes(BASE64_STANDARD.decode(text).ok()?.try_into().ok()?)))
}

pub fn set(attributes: &mut Vec<NcAttribute>, name: &str, value: NcAttrValue) {
    attributes.retain(|attribute| attribute.name != name);
    attributes.push(NcAttribute { name: name.into(), value });
}
