//! How a run ended, as its lead tells the coordinator. No array is in here, only their shapes.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::program::Literal;
use crate::{Result, Value};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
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
pub enum Progress {
    Running(Tally),
    Ended(Outcome),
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
