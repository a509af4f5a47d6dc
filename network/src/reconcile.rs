//! How two servers find and trade the facts that only one of them has. No I/O.
//!
//! They compare one print of everything; if that differs, a print for each bucket of facts; and
//! then the facts' own prints in the buckets that differ. Only what is missing travels.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::fact::{Bundle, Print, print_of};
use crate::membership::Membership;

/// `Compare`, `Sift` and `Learn`. It also ends an exchange with a server that answers out of turn.
pub const QUESTIONS_MAX: usize = 3;
const FACTS_PER_BUCKET: usize = 16;

#[derive(Serialize, Deserialize)]
pub enum Question {
    Compare(Print),
    /// The asker's prints in those of `buckets` buckets that differ.
    Sift {
        buckets: u16,
        differing: BTreeSet<u16>,
        prints: BTreeSet<Print>,
    },
    Learn(Bundle),
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Done,
    Buckets(Vec<Print>),
    Difference { news: Bundle, wanted: BTreeSet<Print> },
}

fn bucket(print: &Print, buckets: u16) -> u16 {
    u16::from_le_bytes([print[0], print[1]]) % buckets.max(1)
}

fn summary(view: &Membership, buckets: u16) -> Vec<Print> {
    let mut contents = vec![Vec::new(); buckets.max(1).into()];
    for print in view.facts().keys() {
        contents[usize::from(bucket(print, buckets))].extend_from_slice(print);
    }
    contents.iter().map(print_of).collect()
}

fn saturated(count: usize) -> u16 {
    count.try_into().unwrap_or(u16::MAX)
}

fn prints_in(view: &Membership, chosen: &BTreeSet<u16>, buckets: u16) -> BTreeSet<Print> {
    view.facts().keys().filter(|print| chosen.contains(&bucket(print, buckets))).copied().collect()
}

fn facts<'a>(view: &Membership, prints: impl Iterator<Item = &'a Print>) -> Bundle {
    Bundle(prints.filter_map(|print| view.facts().get(print)).cloned().collect())
}

impl Question {
    pub fn first(view: &Membership) -> Self {
        Self::Compare(summary(view, 1)[0])
    }

    /// To be merged before it is answered.
    pub fn news(&self) -> Option<&Bundle> {
        if let Self::Learn(news) = self { Some(news) } else { None }
    }

    pub fn answer(&self, view: &Membership) -> Answer {
        match self {
            Self::Compare(print) if summary(view, 1) != [*print] => {
                Answer::Buckets(summary(view, saturated(view.facts().len().div_ceil(FACTS_PER_BUCKET))))
            }
            Self::Sift { buckets, differing, prints } => {
                let ours = prints_in(view, differing, *buckets);
                Answer::Difference { news: facts(view, ours.difference(prints)), wanted: prints - &ours }
            }
            Self::Compare(_) | Self::Learn(_) => Answer::Done,
        }
    }
}

impl Answer {
    /// To be merged before it is followed up.
    pub fn news(&self) -> Option<&Bundle> {
        if let Self::Difference { news, .. } = self { Some(news) } else { None }
    }

    pub fn follow_up(&self, view: &Membership) -> Option<Question> {
        match self {
            Self::Done => None,
            Self::Buckets(theirs) => {
                let buckets = saturated(theirs.len());
                let pairs = (0..buckets).zip(summary(view, buckets).into_iter().zip(theirs));
                let differing = pairs.filter(|(_, (ours, theirs))| ours != *theirs).map(|(bucket, _)| bucket).collect();
                Some(Question::Sift { buckets, prints: prints_in(view, &differing, buckets), differing })
            }
            Self::Difference { wanted, .. } => {
                Some(facts(view, wanted.iter())).filter(|news| !news.0.is_empty()).map(Question::Learn)
            }
        }
    }
}
