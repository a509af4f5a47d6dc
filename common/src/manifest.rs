//! What a store leaves with a data set's other stores, so that a run can tell what it lacks while
//! that store is down.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::access::Rule;
use crate::{Digest, ServerId};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    /// Its store's stamp and clock, so that the later of two is known.
    pub made: (u64, SystemTime),
    /// Who may be shown it.
    pub allow: Rule,
    /// From the owner: every server with a part, itself first.
    pub contributors: Vec<ServerId>,
    /// The pieces that look like others and so were hashed, by their bytes, names and labels.
    pub hashed: Vec<(Digest, String)>,
    /// The others can have no replica. There are so many, and these are the first.
    pub unique: (usize, Vec<String>),
}
