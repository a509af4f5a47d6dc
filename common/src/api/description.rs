//! What files or a data set hold, as `inspect` and `datasets NAME` show it.

use serde::{Deserialize, Serialize};

use super::{Dataset, Ordered};
use crate::standing::HeldBack;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Description {
    pub format: String,
    /// What follows the `#`, if the files name what they hold.
    pub variable: Option<String>,
    /// `array`, `table`, `set` or `file`
    pub kind: String,
    pub units: Option<String>,
    /// Those of the first file, if the files do not fit together.
    pub dims: Ordered<usize>,
    pub time: Option<TimeRange>,
    /// A table's, each with what it holds: `numbers`, `times`, `texts` or `blank`.
    pub columns: Ordered<String>,
    pub cut: Vec<String>,
    pub pieces: usize,
    /// Of the files that count.
    pub bytes: u64,
    /// How many more files are copies of those.
    pub replicas: usize,
    pub warnings: Vec<String>,
    /// Why a run on all of it would fail just now.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TimeRange {
    pub name: String,
    pub first: String,
    pub last: String,
    pub calendar: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DatasetDescription {
    pub name: String,
    pub uri: String,
    pub sites: Vec<String>,
    #[serde(flatten)]
    pub description: Description,
    pub holders: Vec<Holder>,
}

impl From<&DatasetDescription> for Dataset {
    fn from(DatasetDescription { name, uri, sites, description, .. }: &DatasetDescription) -> Self {
        let (pieces, problem) = (description.pieces, description.problem.clone());
        Self { name: name.clone(), uri: uri.clone(), pieces, sites: sites.clone(), problem }
    }
}

/// A server with a part. Of one that is closed to the user, or down, there is only the `problem`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Holder {
    pub site: String,
    pub server: String,
    /// Its replicas included.
    pub pieces: usize,
    pub bytes: u64,
    /// How many of its pieces runs take from another copy.
    pub replicas: usize,
    /// The least and greatest label of its time, and along each dimension of the cut that has labels.
    pub range: Ordered<[String; 2]>,
    pub held_back: Vec<HeldBack>,
    pub changed: Vec<HeldBack>,
    pub vanished: Vec<String>,
    pub problem: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Inspection {
    pub files: usize,
    pub bytes: u64,
    pub variables: Vec<Inspected>,
    /// An error for each file that cannot be read at all.
    pub unreadable: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Inspected {
    /// What it takes to pick this out of the files, besides the options that were given.
    #[serde(rename = "where")]
    pub conditions: Vec<String>,
    /// How many have it.
    pub files: usize,
    #[serde(flatten)]
    pub description: Description,
}
