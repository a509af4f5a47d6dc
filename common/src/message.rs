//! The requests that roles send one another. Each says which type answers it.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::access::User;
use crate::grant::Grant;
use crate::kept::Claim;
use crate::manifest::Manifest;
use crate::outcome::{Attempt, Copies, Ending, Outcome};
use crate::plan::Plan;
use crate::recipe::Fetch;
use crate::table::Column;
use crate::transport::{Request, Service};
use crate::{DatasetId, Digest, RunId, ServerId};

/// How long word that a run has ended is repeated to a server that is away.
pub const LONG_PATIENCE: Duration = Duration::from_secs(24 * 3600);

/// `user` is a user of the sender's site.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum StoreRequest {
    /// The data sets that this server owns and the user may read or add to: `Vec<Owned>`.
    Catalogue { user: String },
    /// Puts the sender on the list of contributors to a data set that this server owns: `()`.
    Contribute { user: String, name: String },
    /// Takes the sender off that list: `()`.
    Withdraw { user: String, name: String },
    /// This server's part, as it differs from the `known` version: `Standing`.
    /// The digest changes whenever any of the part's files was indexed differently.
    Listing { user: String, dataset: DatasetId, known: Option<Digest> },
    /// Hashes of these pieces' files, to tell replicas from rivals: `Vec<Option<Digest>>`.
    /// There is none for a file that was lost before it was hashed.
    Hashes { user: String, dataset: DatasetId, digest: Digest, pieces: Vec<usize> },
    /// From another store of the data set, about its own part: `()`.
    Deposit { dataset: DatasetId, manifest: Manifest },
    /// This server's own as it stands, and those left here that the user may see: `Vec<(ServerId, Manifest)>`.
    Manifests { user: String, dataset: DatasetId },
    /// Others' data sets of this name that the user may read here, with their owners' manifests:
    /// `Vec<(DatasetId, Manifest)>`.
    Contributed { user: String, name: String },
    /// From a processor of the store's own site, which computes on its pieces for it.
    Read { grant: Box<Grant>, dataset: DatasetId, digest: Digest, wanted: Reading },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reading {
    /// Only whether the run may still read them: `()`.
    Nothing,
    /// The name of each piece's file: `Vec<String>`.
    Files,
    /// A piece's shape, and the region of each of its blocks: `(Vec<usize>, Vec<Vec<Range<usize>>>)`.
    Layout { piece: usize, columns: Vec<String> },
    /// `Block`
    Block { piece: usize, columns: Vec<String>, block: usize },
    /// `Vec<Coord>`
    Keys { piece: usize, keys: Vec<Column> },
    /// `Set`
    Set(usize),
    /// `u64`
    FileLen(usize),
    /// `Vec<u8>`
    File(usize),
}

#[derive(Serialize, Deserialize)]
pub struct Block(#[serde(with = "crate::codec::floats")] pub Vec<f64>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owned {
    pub name: String,
    /// Every server with a part, the owner first.
    pub contributors: Vec<ServerId>,
}

impl Request for StoreRequest {
    const SERVICE: Service = Service::Store;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ProcessorRequest {
    /// Its `services.xml` as this user of the sender's site may see it, unless that is still the
    /// `known` text: `Option<String>`.
    Services { user: String, known: Option<Digest> },
    /// From the coordinator, once a plan; or with its attempt, from another processor to one that lacks it: `()`.
    Dispatch(Arc<Plan>, Box<Grant>, Option<Attempt>),
    /// From another processor of the run: `Option<Answer>`, none meaning that the plan is lacking.
    Fetch(Box<Fetch>),
    /// From whoever is watching: `Progress`.
    Progress { run: RunId },
    /// The processor time that the server has used, unless it is waiting for others: `Option<Duration>`.
    Pulse { run: RunId },
    /// From another processor of the run, unless it has got no further than `serial`: `Option<Checkpoint>`.
    Checkpoint { run: RunId, attempt: Attempt, serial: u64 },
    /// To the lead, from a processor that has lost values: `Vec<(Stage, Steps)>`.
    Lineage { run: RunId, attempt: Attempt },
    /// From a lead or a coordinator. All that the run holds is freed, and unless it is complete its
    /// outputs too: `()`.
    End { run: RunId, attempt: Attempt, ending: Ending },
    /// To the lead. An output, joined if it is distributed: `(Packed, History)`.
    Output { user: String, run: RunId, name: String },
    /// To the lead. An output's layout, and where its pieces are: `(Source, History)`.
    Describe { user: String, claim: Claim, name: String },
    /// From the lead. Pieces of a distributed output, with their numbers: `Vec<(usize, Packed)>`.
    Bundle { user: User, key: String },
}

impl Request for ProcessorRequest {
    const SERVICE: Service = Service::Processor;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum CoordinatorRequest {
    /// From the lead, when the run has ended: `()`.
    Report { run: RunId, outcome: Box<Outcome>, copies: Copies },
    /// From a processor that is about to take a run over. Whether this plan of it is done with: `bool`.
    IsOver { run: RunId, edition: u32 },
    /// From a processor that has kept its outputs long enough. Whether they still have a name: `bool`.
    IsNamed { run: RunId },
    /// Between a site's coordinators. The sender's record of a run if it has one, for the
    /// receiver's once that is merged into it: `Option<String>`.
    Record { run: RunId, record: Option<String>, copies: Copies },
    /// The outputs that were published here and that this user of the sender's site may use: `Vec<Named>`.
    Published { user: String },
}

impl Request for CoordinatorRequest {
    const SERVICE: Service = Service::Coordinator;
}
