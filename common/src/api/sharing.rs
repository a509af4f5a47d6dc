//! Data sets and functions.

use serde::{Deserialize, Serialize};

use crate::options::FileOptions;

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

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Publication {
    /// `NAME`, or `SITE/NAME` to add to another site's data set.
    pub name: String,
    /// `GLOB#VARIABLE`, on the server.
    pub files: String,
    #[serde(default)]
    pub options: FileOptions,
    #[serde(default)]
    pub allow: Vec<String>,
    #[serde(default)]
    pub contributors: Vec<String>,
    #[serde(default)]
    pub check: Option<Check>,
}

/// A program that must pass each file before it joins.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Check {
    /// The program and its first arguments. The file's path is the last.
    pub command: Vec<String>,
    /// Where it runs.
    pub folder: String,
    pub seconds_max: u64,
}

/// How far the reading of some files' headers has got. While they are being looked for, both are 0.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Indexing {
    pub done: usize,
    pub files: usize,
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

/// This server's part of a data set, or one of its functions, and who else may use it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shared {
    pub name: String,
    pub allow: Vec<String>,
    /// For a data set that this server owns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub contributors: Option<Vec<String>>,
    /// For a function that was removed: the seconds for which it can still be called.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grace_seconds: Option<u64>,
}

/// What is left out stays as it is.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AccessChange {
    pub name: String,
    #[serde(default)]
    pub allow: Option<Vec<String>>,
    #[serde(default)]
    pub contributors: Option<Vec<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Unpublication {
    pub name: String,
    /// Another server, whose part the owner strikes off. Otherwise this server's own part goes.
    #[serde(default)]
    pub part: Option<String>,
    /// Withdraws only the files that have vanished or become unreadable.
    #[serde(default)]
    pub vanished: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FunctionChange {
    pub name: String,
    pub change: Offering,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Offering {
    Allow(Vec<String>),
    Remove { grace_seconds: u64 },
    Restore,
}
