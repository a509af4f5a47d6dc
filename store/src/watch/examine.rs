//! Decides whether a file may join: when its part is published, or when it arrives later.

use std::sync::Arc;

use dunlin_common::api::Check;
use dunlin_common::{Error, Kind, Result};

use super::check;
use super::writers::Writers;
use crate::entry::Entry;
use crate::file::Stamp;
use crate::index::{self, Indexed, Origin, Progress, Selection};
use crate::walk::Found;

/// How many of a part's files are checked, or indexed on arrival, at once.
pub const EXAMINERS: usize = 4;

/// Why a file is not listed as it now is.
#[derive(Clone)]
pub struct Reason {
    pub public: String,
    /// For the site's own users only.
    pub private: Option<String>,
    /// The fault may lie with the machine, so it is worth trying again.
    pub may_pass: bool,
}

impl Reason {
    pub fn new(public: impl Into<String>) -> Self {
        Self { public: public.into(), private: None, may_pass: false }
    }

    pub fn of(error: &Error) -> Self {
        Self { may_pass: error.kind() == Kind::Internal, ..Self::new(error.message()) }
    }

    fn failed_check(said: String) -> Self {
        Self { private: Some(said), ..Self::new("it did not pass its site's check") }
    }

    pub fn words(&self, for_own_site: bool) -> String {
        match &self.private {
            Some(private) if for_own_site => format!("{}: {private}", self.public),
            _ => self.public.clone(),
        }
    }
}

pub struct Refused {
    pub found: Found,
    pub stamp: Stamp,
    pub reason: Reason,
}

/// What the check said against the file, if anything.
fn objection(origin: &Origin, found: &Found) -> Result<Option<String>> {
    origin.check.as_ref().map_or(Ok(None), |program| check::run(program, &origin.path(&found.file)))
}

pub fn examine(origin: &Origin, found: &Found) -> Result<Entry, Reason> {
    match objection(origin, found) {
        Ok(None) => origin.read(found).map_err(|error| Reason::of(&error)),
        Ok(Some(said)) => Err(Reason::failed_check(said)),
        Err(error) => Err(Reason { may_pass: true, ..Reason::failed_check(error.message().into()) }),
    }
}

/// As `index`, but files that are being written or fail the check are left to the watcher.
pub fn index_for_watching(selection: &Selection, check: Option<Check>, progress: &Progress) -> Result<Indexed> {
    let (pattern, found) = index::find(&selection.pattern)?;
    let (origin, writers) = (Origin { check, ..Origin::new(pattern, selection.options.clone()) }, Writers::now());
    let judge = |found: &Found| {
        let path = origin.path(&found.file);
        if writers.have_open(&path) {
            return Ok(None);
        }
        let stamp = Stamp::at(&path)?;
        let verdict = match objection(&origin, found)? {
            Some(said) => {
                Ok(Err(Box::new(Refused { found: found.clone(), stamp, reason: Reason::failed_check(said) })))
            }
            None => origin.read(found).map(|entry| Ok(Arc::new(entry))),
        };
        let is_steady = match &verdict {
            Ok(Ok(entry)) => entry.stamp == stamp,
            _ => Stamp::at(&path).is_ok_and(|now| now == stamp),
        };
        if is_steady { verdict.map(Some) } else { Ok(None) }
    };
    let verdicts = if origin.check.is_some() {
        let examiners = rayon::ThreadPoolBuilder::new().num_threads(EXAMINERS).build();
        examiners.map_err(|error| Error::internal(error.to_string()))?.install(|| progress.each(&found, judge))?
    } else {
        progress.each(&found, judge)?
    };

    let (mut entries, mut refused) = (Vec::new(), Vec::new());
    for verdict in verdicts.into_iter().flatten() {
        verdict.map_or_else(|refusal| refused.push(*refusal), |entry| entries.push(entry));
    }
    match (entries.first(), refused.first()) {
        (None, Some(Refused { found, reason, .. })) => Err(Error::invalid(reason.words(true))
            .in_file(&found.file)
            .remedy("no other file passed either: mend the files or the check, and publish again")),
        (None, None) => Err(Error::invalid("it is still being written")
            .in_file(&found[0].file)
            .remedy("publish once at least one file is complete")),
        (Some(_), _) => {
            let mut indexed = Indexed::first(origin, entries)?;
            indexed.refused = refused;
            Ok(indexed)
        }
    }
}
