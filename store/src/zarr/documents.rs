//! The JSON documents that describe a store's groups and arrays.
//!
//! Each node's own are read. Consolidated copies may be stale, so they only say what should be there.

use std::path::Path;

use dunlin_common::{Kind, Result};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use zarrs_metadata::ArrayMetadata;
use zarrs_metadata::v2::ArrayMetadataV2;
use zarrs_metadata::v3::GroupMetadataV3;

use super::array::Array;
use super::inside;
use crate::file::{DataFile, damaged};

const DOCUMENT_BYTES_MAX: usize = 64 << 20;

pub type Object = Map<String, Value>;

pub enum Node {
    /// With its attributes.
    Group(Object),
    Array(Box<Array>),
}

impl Node {
    /// `None` for a folder that is no part of the store.
    pub fn read(store: &Path, path: &str) -> Result<Option<Self>> {
        let name = |file: &str| inside(path) + file;
        let array = |metadata| Ok(Some(Self::Array(Box::new(Array(metadata)))));
        if let Some(document) = read(store, &name("zarr.json"))? {
            if document.get("node_type").is_some_and(|kind| kind == "group") {
                return Ok(Some(Self::Group(parse::<GroupMetadataV3>(document, &name("zarr.json"))?.attributes)));
            }
            return array(ArrayMetadata::V3(parse(document, &name("zarr.json"))?));
        }
        let attributes = read(store, &name(".zattrs"))?;
        if let Some(document) = read(store, &name(".zarray"))? {
            let metadata: ArrayMetadataV2 = parse(document, &name(".zarray"))?;
            return array(ArrayMetadata::V2(metadata.with_attributes(attributes.unwrap_or_default())));
        }
        if read(store, &name(".zgroup"))?.is_some() {
            return Ok(Some(Self::Group(attributes.unwrap_or_default())));
        }
        // A coordinate that lost its metadata must not pass for no coordinate.
        if attributes.is_some() || ["c", "0", "0.0"].iter().any(|chunk| store.join(name(chunk)).exists()) {
            return Err(damaged(format!("`{path}` has lost its metadata")));
        }
        Ok(None)
    }
}

/// Fails if a document that was consolidated is absent, as in a copy that is not complete.
pub fn check_consolidated(store: &Path) -> Result<()> {
    let listed = |document: Option<&Value>| document.and_then(|all| all["metadata"].as_object().cloned());
    let (documents, suffix) = match read(store, "zarr.json")? {
        Some(root) => (listed(root.get("consolidated_metadata")), "/zarr.json"),
        None => (listed(read(store, ".zmetadata")?.map(Value::Object).as_ref()), ""),
    };
    for (key, document) in documents.unwrap_or_default() {
        let name = key + suffix;
        if document.as_object().is_some_and(|fields| !fields.is_empty()) && !store.join(&name).exists() {
            return Err(dunlin_common::Error::invalid(format!(
                "the store's consolidated metadata lists {name}, which is absent"
            ))
            .remedy("copy the whole store again or, if that was deleted on purpose, run `zarr.consolidate_metadata`"));
        }
    }
    Ok(())
}

fn read(store: &Path, name: &str) -> Result<Option<Object>> {
    let file = match DataFile::open(&store.join(name)) {
        Err(error) if error.kind() == Kind::NotFound => return Ok(None),
        file => file?,
    };
    if file.stamp.bytes > DOCUMENT_BYTES_MAX as u64 {
        return Err(damaged(format!("{name} is over the limit of {DOCUMENT_BYTES_MAX} bytes")));
    }
    let text = quote_non_finite(&file.head(DOCUMENT_BYTES_MAX)?);
    serde_json::from_slice(&text).map(Some).map_err(|error| damaged(format!("{name} is not a JSON object: {error}")))
}

pub fn parse<T: DeserializeOwned>(document: Object, name: &str) -> Result<T> {
    serde_json::from_value(document.into()).map_err(|error| damaged(format!("{name} cannot be understood: {error}")))
}

/// Python writes NaN and the infinities as bare words, which JSON does not have.
fn quote_non_finite(mut text: &[u8]) -> Vec<u8> {
    let (mut quoted, mut in_string) = (Vec::with_capacity(text.len()), false);
    while let Some(&byte) = text.first() {
        let words = [&b"NaN"[..], b"Infinity", b"-Infinity"];
        if let Some(word) = words.iter().find(|word| !in_string && text.starts_with(word)) {
            quoted.extend([b"\"", *word, b"\""].concat());
            text = &text[word.len()..];
            continue;
        }
        in_string ^= byte == b'"';
        let (token, rest) = text.split_at(if byte == b'\\' { text.len().min(2) } else { 1 });
        quoted.extend_from_slice(token);
        text = rest;
    }
    quoted
}
