//! The coordinator's record of each run. A change of state is on disk before anyone sees it, and a run
//! that has ended is only there.

use std::collections::BTreeMap;
use std::sync::Arc;

use dunlin_common::access::Rule;
use dunlin_common::api::{self, State, Submission};
use dunlin_common::limits::Limits;
use dunlin_common::outcome::{Copies, Edition};
use dunlin_common::shelf::Shelf;
use dunlin_common::task::in_place;
use dunlin_common::{Error, Result, RunId, ServerId};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

/// The kinds of record on the shelf, by the start of their keys.
pub const ACTIVE: &str = "active-";
const ENDED: &str = "ended-";
const COPIES: &str = "copies-";

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub run: api::Run,
    pub submission: Submission,
    /// The coordinator that took it, where its outputs get their names.
    pub home: ServerId,
    /// Who may use them by those names.
    pub allow: Rule,
    pub is_published: bool,
    /// Of its latest plan or, while it has no processors, of its next.
    pub edition: Edition,
    /// How many plans have been dispatched since a person last asked.
    pub dispatches: u32,
    pub processors: Vec<ServerId>,
    /// For each holder: its processors, and its pieces in words.
    pub holders: Vec<(Vec<ServerId>, String)>,
    /// The last that was heard of. Once the run is complete, the one that has the outputs.
    pub lead: Option<ServerId>,
    #[serde(skip)]
    pub is_unsaved: bool,
    /// Its submitter is still waiting to hear that it has been taken.
    #[serde(skip)]
    pub is_starting: bool,
}

impl Record {
    pub fn new(run: api::Run, submission: Submission, me: ServerId) -> Self {
        let (allow, is_published, dispatches, processors, holders, lead) = Default::default();
        let edition = Edition { number: 0, issuer: me };
        Self {
            run,
            submission,
            home: me,
            allow,
            is_published,
            edition,
            dispatches,
            processors,
            holders,
            lead,
            is_unsaved: true,
            is_starting: true,
        }
    }

    /// Of two coordinators' records of a run, the greater holds. A right answer is never given up.
    pub fn rank(&self) -> impl Ord + use<> {
        let state = self.run.state;
        let stage = [State::Running, State::Failed, State::Cancelled].iter().position(|known| *known == state);
        (state == State::Complete, self.is_published, self.edition.number, stage, self.edition.issuer)
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("its maps have texts for keys")
    }

    pub fn from_json(json: &str) -> Result<Self> {
        serde_json::from_str(json).map_err(|error| Error::invalid(format!("this run record is damaged: {error}")))
    }
}

pub type Entry = Arc<watch::Sender<Record>>;

pub struct Records {
    shelf: Arc<dyn Shelf>,
    /// The runs that are under way, or that somebody is looking at.
    entries: Mutex<BTreeMap<RunId, Entry>>,
}

impl Records {
    pub fn open(shelf: Arc<dyn Shelf>) -> Result<Self> {
        let records = Self { shelf, entries: Mutex::default() };
        for id in records.ids(ACTIVE)? {
            if records.get(id)?.is_some_and(|entry| entry.borrow().run.state.has_ended()) {
                records.shelf.discard(&format!("{ACTIVE}{id}"))?;
            }
        }
        Ok(records)
    }

    fn ids(&self, kind: &str) -> Result<Vec<RunId>> {
        Ok(self.shelf.keys()?.iter().filter_map(|key| key.strip_prefix(kind)?.parse().ok()).collect())
    }

    /// A crash, or a retry, leaves a record of each kind.
    fn load(&self, id: RunId) -> Result<Option<Record>> {
        let load = |kind: &str| {
            let key = format!("{kind}{id}");
            self.shelf
                .load::<String>(&key)?
                .map(|json| Record::from_json(&json).map_err(|error| error.in_file(key)))
                .transpose()
        };
        Ok(load(ACTIVE)?.into_iter().chain(load(ENDED)?).max_by_key(Record::rank))
    }

    pub fn get(&self, id: RunId) -> Result<Option<Entry>> {
        Ok(self.get_or(id, None)?.map(|(entry, _)| entry))
    }

    /// Also says whether the entry is `new`, which has yet to be saved.
    pub fn get_or(&self, id: RunId, new: Option<Record>) -> Result<Option<(Entry, bool)>> {
        let mut entries = self.entries.lock();
        if let Some(entry) = entries.get(&id) {
            return Ok(Some((entry.clone(), false)));
        }
        entries.retain(|_, entry| {
            Arc::strong_count(entry) > 1 || entry.borrow().is_unsaved || !entry.borrow().run.state.has_ended()
        });
        let found = self.load(id)?.map(|record| (record, false)).or(new.map(|record| (record, true)));
        Ok(found.map(|(record, is_new)| {
            (entries.entry(id).or_insert(Arc::new(watch::Sender::new(record))).clone(), is_new)
        }))
    }

    pub fn active(&self) -> Vec<Entry> {
        let all: Vec<Entry> = self.entries.lock().values().cloned().collect();
        all.into_iter().filter(|entry| !entry.borrow().run.state.has_ended()).collect()
    }

    /// The latest `count` that are `wanted`, in no order, and any that are in memory.
    pub fn latest(&self, count: usize, wanted: impl Fn(&Record) -> bool) -> Result<Vec<Record>> {
        let entries = self.entries.lock().clone();
        let mut ids = self.ids(ENDED)?;
        ids.retain(|id| !entries.contains_key(id));
        ids.sort_by_cached_key(|id| self.shelf.age(&format!("{ENDED}{id}")).ok());
        // One that is damaged says so when it is asked for by its id.
        let stored = ids.into_iter().filter_map(|id| self.load(id).ok()?).filter(&wanted).take(count);
        Ok(entries.values().map(|entry| entry.borrow().clone()).filter(&wanted).chain(stored).collect())
    }

    pub fn save(&self, record: &Record) -> Result<()> {
        let (id, has_ended) = (record.run.run, record.run.state.has_ended());
        self.shelf.save(&format!("{}{id}", if has_ended { ENDED } else { ACTIVE }), &record.to_json())?;
        if has_ended { self.shelf.discard(&format!("{ACTIVE}{id}")) } else { Ok(()) }
    }

    /// Applies and saves a change, if `edit` says that there is one. Nothing changes if it cannot be saved.
    pub fn change(&self, entry: &Entry, edit: impl FnOnce(&mut Record) -> bool) -> Result<bool> {
        let mut saved = Ok(false);
        in_place(|| {
            entry.send_if_modified(|record| {
                let mut edited = record.clone();
                if edit(&mut edited) {
                    saved =
                        self.save(&edited).map(|()| *record = Record { is_unsaved: false, ..edited }).map(|()| true);
                }
                saved == Ok(true)
            })
        });
        saved
    }

    /// As `change`, for an end or a colleague's word, which has to show even when the disk is full.
    pub fn finish(&self, entry: &Entry, end: impl FnOnce(&mut Record) -> bool) -> bool {
        let finish = |record: &mut Record| {
            if !end(record) {
                return false;
            }
            record.run.waiting.take_if(|_| record.run.state.has_ended());
            let failure = self.save(record).err();
            record.is_unsaved = failure.is_some();
            if let Some(error) = failure {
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
        };
        in_place(|| entry.send_if_modified(finish))
    }

    /// The lead has them too, so failing here loses nothing.
    pub fn keep_copies(&self, id: RunId, copies: &Copies) {
        if !copies.outputs.is_empty()
            && let Err(error) = self.shelf.save(&format!("{COPIES}{id}"), copies)
        {
            tracing::warn!(run = %id, "no copy of its outputs is kept here: {error}");
        }
    }

    pub fn copies(&self, id: RunId) -> Result<Copies> {
        Ok(in_place(|| self.shelf.load(&format!("{COPIES}{id}")))?.unwrap_or_default())
    }

    pub fn remove_expired(&self, limits: &Limits) -> Result<()> {
        let copies = self.shelf.expired(COPIES, limits.output_lifetime())?;
        let records = self.shelf.expired(ENDED, limits.record_lifetime())?;
        copies.iter().chain(&records).try_for_each(|key| self.shelf.discard(key))
    }
}
