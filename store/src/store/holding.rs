//! A published part as it changes: its current version, and those that runs may still want.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dunlin_common::shelf::Shelf;
use dunlin_common::standing::{Standing, Troubles};
use dunlin_common::{Digest, Error, Result, codec};
use parking_lot::Mutex;
use rayon::prelude::*;

use super::journal::Journal;
use crate::entry::Flat;
use crate::index::{Changes, Indexed};
use crate::watch::{Inbox, Notes};

/// An old version is kept for this long after it was last asked for: far longer than a run takes to
/// be dispatched. A processor that reads from another server asks every second, and one on this
/// server holds the version itself.
const VERSION_PATIENCE: Duration = Duration::from_secs(60);

/// So many are kept however old, so that a coordinator that knows one is sent only the difference.
const OLD_VERSIONS_MIN: usize = 4;

/// Between them, old versions have at most this many pieces, which take 8 bytes each.
const OLD_PIECES_MAX: usize = 8_000_000;

pub struct Holding {
    /// None once the part has been replaced or withdrawn. Locked before `state`.
    journal: Mutex<Option<Journal>>,
    state: Mutex<State>,
    pub inbox: Arc<Inbox>,
}

struct State {
    current: Version,
    old: Vec<Version>,
    notes: Notes,
    /// How often files have been hashed since the server started.
    hashings: u64,
}

struct Version {
    digest: Digest,
    indexed: Arc<Indexed>,
    asked_for: Option<Instant>,
}

impl State {
    fn ask_for(&mut self, digest: Digest) -> Option<Arc<Indexed>> {
        let version = [&mut self.current].into_iter().chain(&mut self.old).find(|version| version.digest == digest)?;
        version.asked_for = Some(Instant::now());
        Some(version.indexed.clone())
    }
}

impl Holding {
    pub fn start(shelf: Arc<dyn Shelf>, prefix: String, indexed: Indexed) -> Result<Self> {
        let digest = Digest::of(&codec::encode(&(&indexed.origin, Flat::new(indexed.entries.iter()))));
        Ok(Self::new((Journal::start(shelf, prefix, digest, &indexed)?, digest, indexed)))
    }

    pub fn load(shelf: Arc<dyn Shelf>, prefix: String) -> Result<Self> {
        Journal::load(shelf, prefix).map(Self::new)
    }

    fn new((journal, digest, indexed): (Journal, Digest, Indexed)) -> Self {
        // A run may have been planned on it before a restart.
        let current = Version { digest, indexed: Arc::new(indexed), asked_for: Some(Instant::now()) };
        let state = Mutex::new(State { current, old: Vec::new(), notes: Notes::default(), hashings: 0 });
        Self { journal: Mutex::new(Some(journal)), state, inbox: Arc::default() }
    }

    pub fn current(&self) -> Arc<Indexed> {
        self.state.lock().current.indexed.clone()
    }

    pub(super) fn notes(&self) -> Notes {
        self.state.lock().notes.clone()
    }

    /// It changes whenever the files, or the hashes that are known of them, do.
    pub fn edition(&self) -> (Digest, u64) {
        let state = self.state.lock();
        (state.current.digest, state.hashings)
    }

    pub fn version(&self, digest: Digest) -> Option<Arc<Indexed>> {
        self.state.lock().ask_for(digest)
    }

    /// Only its own site is told what the site's check said.
    pub fn standing(&self, known: Option<Digest>, for_own_site: bool) -> Standing {
        let mut state = self.state.lock();
        let (digest, notes) = (state.current.digest, state.notes.clone());
        let current = state.ask_for(digest).expect("the current version is kept");
        let base = known.and_then(|known| state.ask_for(known));
        drop(state);
        let troubles: Troubles = notes.troubles(&current, for_own_site);
        let revision = (known != Some(digest)).then(|| current.revision(digest, base.as_deref()));
        Standing { revision, format: current.origin.format.clone(), troubles }
    }

    /// The changes are stored before anybody hears of them. The notes hold from that same moment.
    pub fn update(&self, changes: &Changes, notes: Notes) -> Result<()> {
        let mut journal = self.journal.lock();
        let mut next = None;
        if let Some(journal) = journal.as_mut().filter(|_| !changes.is_empty()) {
            let (digest, current) = self.latest();
            let names: Vec<&String> = changes.keys().collect();
            let digest = Digest::of(&codec::encode(&(digest, names, Flat::new(changes.values().flatten()))));
            let indexed = Arc::new(current.changed(changes));
            journal.record(changes, digest, &indexed)?;
            next = Some(Version { digest, indexed, asked_for: None });
        }
        let state = &mut *self.state.lock();
        state.notes = notes;
        if let Some(next) = next {
            let mut previous = std::mem::replace(&mut state.current, next);
            // A processor may be about to ask, however long ago the coordinator did.
            if previous.asked_for.as_mut().map(|time| *time = Instant::now()).is_some() {
                state.old.push(previous);
            }
        }
        state.old.sort_by_key(|version| std::cmp::Reverse(version.asked_for));
        let is_recent = |version: &Version| version.asked_for.is_some_and(|time| time.elapsed() < VERSION_PATIENCE);
        let room = OLD_PIECES_MAX / state.current.indexed.entries.len().max(1);
        state.old.truncate(state.old.partition_point(is_recent).min(room).max(OLD_VERSIONS_MIN));
        Ok(())
    }

    fn latest(&self) -> (Digest, Arc<Indexed>) {
        let current = &self.state.lock().current;
        (current.digest, current.indexed.clone())
    }

    /// Each file is hashed once, and the hash stored. There is none for a file that was lost before that.
    pub fn hashes(&self, indexed: &Indexed, pieces: &[usize]) -> Result<Vec<Option<Digest>>> {
        let notes = self.notes();
        let mut unknown = BTreeSet::new();
        for &piece in pieces {
            let entry = indexed.entry(piece)?;
            unknown.extend((entry.hash.get().is_none() && !notes.is_lost(entry.name())).then_some(piece));
        }
        let hash = |&piece: &usize| indexed.hash(piece).map(|hash| _ = indexed.entries[piece].hash.set(hash));
        let outcomes: Vec<Result<()>> = unknown.par_iter().map(hash).collect();
        self.state.lock().hashings += u64::from(!unknown.is_empty());
        if let Some(journal) = self.journal.lock().as_mut().filter(|_| !unknown.is_empty()) {
            let (digest, current) = self.latest();
            let hashed = unknown.iter().map(|&piece| &indexed.entries[piece]).filter(|entry| {
                current.position(entry.name()).is_ok_and(|at| Arc::ptr_eq(&current.entries[at], entry))
            });
            let changes = hashed.map(|entry| (entry.name().into(), Some(entry.clone()))).collect();
            // The hashes are right all the same, and a full disk need not stop a run.
            let unsaved = |error: Error| tracing::warn!("hashes of files were not stored: {error}");
            journal.record(&changes, digest, &current).unwrap_or_else(unsaved);
        }
        outcomes.into_iter().collect::<Result<()>>()?;
        Ok(pieces.iter().map(|&piece| indexed.entries[piece].hash.get().copied()).collect())
    }

    /// Stops its watcher and erases its records. What cannot be erased goes at the next start.
    pub fn retire(&self) {
        self.inbox.close();
        if let Some(Err(error)) = self.journal.lock().take().map(|journal| journal.erase()) {
            tracing::warn!("an old index was not erased: {error}");
        }
    }
}
