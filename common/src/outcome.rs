//! How a run stands at a processor, and how it ended, as its lead tells the coordinator.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::history::{History, Missing};
use crate::packed::Packed;
use crate::program::Literal;
use crate::{Result, ServerId, Value};

/// One lead's try at one plan of a run. Of two that meet, the greater goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Attempt {
    pub edition: Edition,
    /// Counts round the plan's processors, and so says which one leads.
    pub term: u32,
    /// The lead's, which keeps apart what it began before and after a restart.
    pub stamp: u64,
}

/// Which of a run's plans is meant. Two coordinators may each make one under the same number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Edition {
    pub number: u32,
    pub issuer: ServerId,
}

impl Attempt {
    pub fn first(edition: Edition) -> Self {
        Self { edition, term: 0, stamp: 0 }
    }
}

/// Small outputs by name, which the user's coordinators keep in case the lead is down.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Copies {
    pub history: History,
    pub outputs: Vec<(String, Packed)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub attempt: Attempt,
    pub missing: Vec<Missing>,
    pub outputs: Result<Vec<(String, Outline)>>,
    /// From the plan's arrival to the end, by the lead's clock.
    pub seconds: f64,
    pub tally: Tally,
    /// What the workflow said with `warn`.
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    /// Function calls.
    pub steps: u64,
    pub bytes_between_sites: u64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.steps = self.steps.saturating_add(other.steps);
        self.bytes_between_sites = self.bytes_between_sites.saturating_add(other.bytes_between_sites);
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Progress {
    pub attempt: Attempt,
    pub phase: Phase,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Phase {
    /// With the serial number of its checkpoint.
    Leading(Tally, u64),
    Following,
    /// A lead tells the user's coordinators its outcome.
    Ended(Ending, Option<Box<Outcome>>),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    Complete,
    /// This attempt has; a rival may not.
    Failed,
    /// By a coordinator, for every attempt at this plan or an earlier one.
    Cancelled,
    /// As `Cancelled`, but not at the user's wish.
    Abandoned,
}

/// What a value other than a record is like.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outline {
    Scalar(Literal),
    /// An array without dimensions.
    Measure {
        value: f64,
        units: Option<String>,
    },
    /// `pieces` is above one if it stays at the sites.
    Array {
        dims: Vec<String>,
        shape: Vec<usize>,
        units: Option<String>,
        pieces: usize,
    },
    /// Unknown while its pieces, which may overlap, stay at the sites.
    Set {
        size: Option<usize>,
    },
    List {
        len: usize,
    },
    File {
        bytes: u64,
    },
}

impl Outline {
    /// The outline of a value, or of each field of a record under a dotted name.
    pub fn of(name: &str, value: &Value) -> Vec<(String, Self)> {
        value.leaves(name).into_iter().filter_map(|(name, leaf)| Some((name, Self::of_leaf(leaf)?))).collect()
    }

    fn of_leaf(value: &Value) -> Option<Self> {
        Some(match value {
            Value::Bool(truth) => Self::Scalar(Literal::Bool(*truth)),
            Value::Int(int) => Self::Scalar(Literal::Int(*int)),
            Value::Number(number) => Self::Scalar(Literal::Number(*number)),
            Value::Text(text) => Self::Scalar(Literal::Text(text.clone())),
            Value::Array(array) => {
                let (grid, units) = (array.grid(), array.units.as_deref().map(str::to_owned));
                match grid.dims[..] {
                    [] => Self::Measure { value: array.values()[0], units },
                    _ => Self::Array { dims: grid.dims.clone(), shape: grid.shape.clone(), units, pieces: 1 },
                }
            }
            Value::Set(set) => Self::Set { size: Some(set.len()) },
            Value::File(file) => Self::File { bytes: file.len },
            Value::List(items) => Self::List { len: items.len() },
            Value::Record(_) | Value::Layout(_) | Value::Distributed(_) => return None,
        })
    }
}
