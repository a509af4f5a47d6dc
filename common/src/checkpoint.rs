//! How far a lead has got, in a form that another can go on from.

use serde::{Deserialize, Serialize};

use crate::outcome::Tally;
use crate::packed::Packed;
use crate::recipe::{Stage, Steps};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Checkpoint {
    /// Counts the marks that were ever made, so the greater of two has got further.
    pub serial: u64,
    pub marks: std::collections::BTreeMap<Stage, Mark>,
    /// How each value that took the place of its recipe was made, oldest first.
    pub lineage: Vec<(Stage, Steps)>,
    pub tally: Tally,
    pub warnings: Vec<String>,
}

/// An operation's results; or a loop's variables, or a fold's accumulator, after `count` rounds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mark {
    pub count: usize,
    /// In postfix order.
    pub values: Vec<Saved>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Saved {
    Whole(Packed),
    Distributed(Steps),
    /// Of the values just before it, some of which are distributed.
    Record(Vec<String>),
}

impl Mark {
    pub fn value_bytes(&self) -> u64 {
        let bytes = |saved: &Saved| match saved {
            Saved::Whole(packed) => packed.value_bytes(),
            Saved::Distributed(steps) => steps.value_bytes(),
            Saved::Record(_) => 0,
        };
        self.values.iter().map(bytes).sum()
    }
}

impl Checkpoint {
    pub fn value_bytes(&self) -> u64 {
        let lineage = self.lineage.iter().map(|(_, steps)| steps.value_bytes());
        self.marks.values().map(Mark::value_bytes).chain(lineage).sum()
    }
}
