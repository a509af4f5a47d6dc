//! The files that are not as a part lists them.

use std::collections::BTreeMap;
use std::sync::Arc;

use dunlin_common::standing::{HeldBack, Loss, Troubles};

use super::examine::Reason;
use crate::index::Indexed;

#[derive(Clone, Default)]
pub struct Notes(Arc<BTreeMap<String, Note>>);

pub enum Note {
    Vanished,
    /// It is there, but is new or has changed.
    Unlisted(Reason),
}

impl FromIterator<(String, Note)> for Notes {
    fn from_iter<I: IntoIterator<Item = (String, Note)>>(notes: I) -> Self {
        Self(Arc::new(notes.into_iter().collect()))
    }
}

impl Notes {
    /// Of a file that is listed.
    pub fn is_lost(&self, file: &str) -> bool {
        self.0.contains_key(file)
    }

    pub fn troubles(&self, indexed: &Indexed, for_own_site: bool) -> Troubles {
        let mut troubles = Troubles::default();
        for (file, note) in &*self.0 {
            match (indexed.position(file), note) {
                (Ok(piece), Note::Vanished) => troubles.lost.push((piece, Loss::Vanished)),
                (Ok(piece), Note::Unlisted(why)) => troubles.lost.push((piece, Loss::Changed(why.words(for_own_site)))),
                (Err(_), Note::Unlisted(why)) => {
                    troubles.held_back.push(HeldBack { file: file.clone(), reason: why.words(for_own_site) });
                }
                (Err(_), Note::Vanished) => {}
            }
        }
        troubles.lost.sort_unstable_by_key(|(piece, _)| *piece);
        troubles
    }
}
