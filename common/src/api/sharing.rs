//! Data sets and functions.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dataset {
    /// `SITE/NAME`
    pub name: String,
    pub uri: String,
    pub pieces: usize,
    pub sites: Vec<String>,
    /// Why a run on it would be refused just now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Publication {
    /// `NAME`, or `SITE/NAME` to add to another site's data set.
    pub name: String,
    /// `GLOB#VARIABLE`, on the server.
    pub files: String,
    #[serde(default)]
    pub along: Vec<String>,
    #[serde(default)]
    pub as_set: bool,
    #[serde(default)]
    pub allow: Vec<String>,
    #[serde(default)]
    pub contributors: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FunctionEntry {
    pub name: String,
    pub namespace: String,
    pub signature: String,
    pub summary: String,
    /// At the first of the sites.
    pub uri: String,
    pub sites: Vec<String>,
}
