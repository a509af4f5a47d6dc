//! A part's index on the shelf: one record of all its files, and a small one for each change since,
//! so that an arrival does not cost a rewrite of the whole.

use std::sync::Arc;

use dunlin_common::shelf::Shelf;
use dunlin_common::{Digest, Error, Result, codec};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::entry::Flat;
use crate::index::{Changes, Indexed, Origin};

/// The whole is written again after a step for every so many files, which keeps both a restart and
/// the cost of an arrival small.
const FILES_PER_STEP: usize = 128;
const STEPS_MIN: usize = 16;

pub struct Journal {
    shelf: Arc<dyn Shelf>,
    /// What its keys start with.
    prefix: String,
    /// Counts the times that the whole was written. Steps of an earlier epoch are left to be overwritten.
    epoch: u64,
    steps: usize,
}

#[derive(Serialize, Deserialize)]
struct Whole {
    epoch: u64,
    digest: Digest,
    origin: Arc<Origin>,
    entries: Flat,
}

#[derive(Serialize, Deserialize)]
struct Step {
    epoch: u64,
    digest: Digest,
    removed: Vec<String>,
    entries: Flat,
}

impl Journal {
    pub fn start(shelf: Arc<dyn Shelf>, prefix: String, digest: Digest, indexed: &Indexed) -> Result<Self> {
        let mut journal = Self { shelf, prefix, epoch: 0, steps: 0 };
        journal.erase()?;
        journal.rewrite(digest, indexed)?;
        Ok(journal)
    }

    pub fn load(shelf: Arc<dyn Shelf>, prefix: String) -> Result<(Self, Digest, Indexed)> {
        let mut journal = Self { shelf, prefix, epoch: 0, steps: 0 };
        let Whole { epoch, mut digest, origin, entries } = journal.read(0)?.ok_or_else(|| journal.damaged(0))?;
        let entries = entries.entries(&origin.pool).ok_or_else(|| journal.damaged(0))?;
        let mut changes = Changes::new();
        while let Some(step) = journal.read::<Step>(journal.steps + 1)?.filter(|step| step.epoch == epoch) {
            journal.steps += 1;
            let entries = step.entries.entries(&origin.pool).ok_or_else(|| journal.damaged(journal.steps))?;
            changes.extend(step.removed.into_iter().map(|name| (name, None)));
            changes.extend(entries.into_iter().map(|entry| (entry.name().into(), Some(entry))));
            digest = step.digest;
        }
        Ok((Self { epoch, ..journal }, digest, Indexed::new(origin, entries).changed(&changes)))
    }

    /// `indexed` and `digest` are the outcome of the changes.
    pub fn record(&mut self, changes: &Changes, digest: Digest, indexed: &Indexed) -> Result<()> {
        let files = indexed.entries.len();
        if self.steps >= STEPS_MIN.max(files / FILES_PER_STEP) || changes.len() > STEPS_MIN.max(files / 2) {
            return self.rewrite(digest, indexed);
        }
        let removed = changes.iter().filter(|(_, entry)| entry.is_none()).map(|(name, _)| name.clone()).collect();
        let entries = Flat::new(changes.values().flatten());
        self.write(self.steps + 1, &Step { epoch: self.epoch, digest, removed, entries })?;
        self.steps += 1;
        Ok(())
    }

    fn rewrite(&mut self, digest: Digest, indexed: &Indexed) -> Result<()> {
        let (epoch, entries) = (self.epoch + 1, Flat::new(indexed.entries.iter()));
        self.write(0, &Whole { epoch, digest, origin: indexed.origin.clone(), entries })?;
        (self.epoch, self.steps) = (epoch, 0);
        Ok(())
    }

    pub fn erase(&self) -> Result<()> {
        self.shelf.keys()?.iter().filter(|key| key.starts_with(&self.prefix)).try_for_each(|key| self.shelf.remove(key))
    }

    fn key(&self, slot: usize) -> String {
        format!("{}{slot}", self.prefix)
    }

    /// With a hash, since a damaged offset would give wrong numbers.
    fn write(&self, slot: usize, record: &impl Serialize) -> Result<()> {
        let bytes = codec::encode(record);
        self.shelf.save(&self.key(slot), &(Digest::of(&bytes), bytes))
    }

    fn read<T: DeserializeOwned>(&self, slot: usize) -> Result<Option<T>> {
        match self.shelf.load::<(Digest, Vec<u8>)>(&self.key(slot))? {
            Some((hash, bytes)) if Digest::of(&bytes) == hash => codec::decode(&bytes).map(Some),
            Some(_) => Err(self.damaged(slot)),
            None => Ok(None),
        }
    }

    fn damaged(&self, slot: usize) -> Error {
        Error::invalid("this stored record is damaged or missing")
            .in_file(self.key(slot))
            .remedy("restore it from a backup")
    }
}
