//! Sets of numbers or of texts.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Members are sorted and distinct, and none is missing. An empty set goes with either kind.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Set {
    Numbers(Arc<[f64]>),
    Texts(Arc<[String]>),
}

impl Set {
    pub fn of_numbers(numbers: impl IntoIterator<Item = f64>) -> Self {
        // Adding zero turns -0 into 0, which are one member.
        let mut members: Vec<f64> = numbers.into_iter().filter(|x| !x.is_nan()).map(|x| x + 0.0).collect();
        members.sort_unstable_by(f64::total_cmp);
        members.dedup();
        Self::Numbers(members.into())
    }

    pub fn of_texts(texts: impl IntoIterator<Item = String>) -> Self {
        let mut members: Vec<String> = texts.into_iter().collect();
        members.sort_unstable();
        members.dedup();
        Self::Texts(members.into())
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Numbers(members) => members.len(),
            Self::Texts(members) => members.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}
