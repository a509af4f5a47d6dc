//! How files become pieces, as `publish` or a run on local files is told.

use serde::{Deserialize, Serialize};

use crate::select::Condition;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FileOptions {
    /// The dimensions along which the files join.
    pub along: Vec<String>,
    #[serde(rename = "as")]
    pub holds: Holds,
    /// The GRIB messages or table rows to keep.
    #[serde(rename = "where")]
    pub conditions: Vec<Condition>,
    /// Without one, files that overlap are refused.
    pub overlap: Option<Winner>,
    /// `KEY=VALUE`, for what a CSV file leaves ambiguous.
    pub csv: Vec<String>,
    /// Words that a run on local files may group or select by. Columns that they name come along
    /// as keys. A published data set has only the columns that its admin named.
    #[serde(skip)]
    pub wanted_keys: Vec<String>,
}

/// What each piece is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Holds {
    #[default]
    Array,
    /// Its variable's distinct values.
    Set,
    /// Its bytes, whatever they mean.
    File,
}

/// Of two files that overlap, by where they start, and then by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Winner {
    Earlier,
    Later,
}
