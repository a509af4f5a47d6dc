//! The requests that roles send one another. Each says which type answers it.

use serde::{Deserialize, Serialize};

use crate::transport::{Request, Role};
use crate::{DatasetId, Digest, ServerId};

/// `user` is a user of the sender's site.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum StoreRequest {
    /// The data sets that this server owns and the user may read or add to: `Vec<Owned>`.
    Catalogue { user: String },
    /// Puts the sender on the list of contributors to a data set that this server owns: `()`.
    Contribute { user: String, name: String },
    /// This server's part, unless it is still the `known` one: `Option<(Digest, Listing)>`.
    /// The digest changes whenever any of the part's files was indexed differently.
    Listing { user: String, dataset: DatasetId, known: Option<Digest> },
    /// Hashes of these pieces' files, to tell replicas from rivals: `Vec<Digest>`.
    Hashes { user: String, dataset: DatasetId, digest: Digest, pieces: Vec<usize> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owned {
    pub name: String,
    /// Every server with a part, the owner first.
    pub contributors: Vec<ServerId>,
}

impl Request for StoreRequest {
    const ROLE: Role = Role::Store;
}
