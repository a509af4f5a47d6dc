//! The coordinator's record of each run. A change of state is on disk before anyone sees it.

use std::collections::BTreeMap;
use std::sync::Arc;

use dunlin_common::access::Rule;
use dunlin_common::api::{self, State};
use dunlin_common::shelf::Shelf;
use dunlin_common::{Error, Result, RunId, ServerId};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    /// The lead first; none until the run is planned.
    pub processors: Vec<ServerId>,
    /// The lead's URL, under which the outputs are named.
    pub lead_url: String,
    pub run: api::Run,
    /// The name that its outputs are to have, and who may use them.
    pub publish: Option<(String, Rule)>,
}

pub type Entry = Arc<watch::Sender<Record>>;

pub struct Records {
    shelf: Arc<dyn Shelf>,
    entries: Mutex<BTreeMap<RunId, Entry>>,
}

impl Records {
    pub fn open(shelf: Arc<dyn Shelf>) -> Result<Self> {
        let mut entries = BTreeMap::new();
        for key in shelf.keys()?.into_iter().filter(|key| key != crate::names::KEY) {
            let Some(json) = shelf.load::<String>(&key)? else { continue };
            let record: Record = serde_json::from_str(&json)
                .map_err(|error| Error::invalid(format!("this run record is damaged: {error}")).in_file(&key))?;
            entries.insert(record.run.run, Arc::new(watch::Sender::new(record)));
        }
        Ok(Self { shelf, entries: Mutex::new(entries) })
    }

    /// None if there already is a run with that id.
    pub fn insert(&self, record: Record) -> Option<Entry> {
        match self.entries.lock().entry(record.run.run) {
            std::collections::btree_map::Entry::Occupied(_) => None,
            vacant => Some(vacant.or_insert(Arc::new(watch::Sender::new(record))).clone()),
        }
    }

    pub fn get(&self, id: RunId) -> Option<Entry> {
        self.entries.lock().get(&id).cloned()
    }

    pub fn all(&self) -> Vec<Entry> {
        self.entries.lock().values().cloned().collect()
    }

    pub fn save(&self, record: &Record) -> Result<()> {
        let json = serde_json::to_string(record).map_err(|error| Error::internal(error.to_string()))?;
        self.shelf.save(&record.run.run.to_string(), &json)
    }

    /// Applies `end`, which sets a final state, unless the run has one already. Says whether it did.
    pub fn finish(&self, entry: &Entry, end: impl FnOnce(&mut Record)) -> bool {
        entry.send_if_modified(|record| {
            if record.run.state.has_ended() {
                return false;
            }
            end(record);
            if let Err(error) = self.save(record) {
                let warning = format!(
                    "the run's record could not be saved, and will not outlast this server's next restart: {error}"
                );
                tracing::error!(run = %record.run.run, "{warning}");
                record.run.warnings.push(warning);
            }
            if record.run.state == State::Failed {
                tracing::warn!(run = %record.run.run, "failed: {}", record.run.error.as_deref().unwrap_or_default());
            }
            true
        })
    }
}
