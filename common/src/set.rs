//! Sets of numbers or of texts.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Members are sorted and distinct, and none is missing. An empty set goes with either kind.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Set {
    Numbers(Arc<[f64]>),
    Texts(Arc<Texts>),
}

/// End to end in one block, as a set may have millions, and each merge and message would allocate them all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Texts {
    joined: String,
    lengths: Vec<u32>,
}

impl Texts {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> {
        let mut rest = &*self.joined;
        self.lengths.iter().map(move |&len| {
            let text;
            (text, rest) = rest.split_at_checked(len as usize).unwrap_or_default();
            text
        })
    }

    pub fn bytes(&self) -> usize {
        self.joined.len()
    }
}

impl<T: AsRef<str>> FromIterator<T> for Texts {
    fn from_iter<I: IntoIterator<Item = T>>(texts: I) -> Self {
        let mut all = Self::default();
        for text in texts {
            all.joined.push_str(text.as_ref());
            all.lengths.push(text.as_ref().len().try_into().expect("no file, message or value holds so long a text"));
        }
        all
    }
}

impl Set {
    pub fn of_numbers(numbers: impl IntoIterator<Item = f64>) -> Self {
        // Adding zero turns -0 into 0, which are one member.
        let mut members: Vec<f64> = numbers.into_iter().filter(|x| !x.is_nan()).map(|x| x + 0.0).collect();
        members.sort_unstable_by(f64::total_cmp);
        members.dedup();
        Self::Numbers(members.into())
    }

    pub fn of_texts<T: AsRef<str> + Ord>(texts: impl IntoIterator<Item = T>) -> Self {
        let mut members: Vec<T> = texts.into_iter().collect();
        members.sort_unstable();
        members.dedup();
        Self::Texts(Arc::new(members.into_iter().collect()))
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Numbers(members) => members.len(),
            Self::Texts(members) => members.lengths.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}
