//! All that a processor holds for one attempt at a run. A new lead starts with none of it, since
//! its loops may round differently from the last one's.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use dunlin_common::outcome::{Attempt, Tally};
use dunlin_common::recipe::Stage;
use dunlin_common::{Error, Result, ServerId, Value};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::admission::Admission;
use crate::cache::Cache;
use crate::held::Holds;
use crate::journal::Journal;

pub struct Run {
    pub admission: Arc<Admission>,
    pub attempt: Attempt,
    pub leads: AtomicBool,
    pub cache: Mutex<Cache>,
    pub held: Holds,
    pub journal: Mutex<Journal>,
    /// Its requests to other processors that are under way.
    pub asking: AtomicUsize,
    gates: Mutex<BTreeMap<Stage, Weak<tokio::sync::Mutex<()>>>>,
    /// The outputs that were stored so far; none once the attempt has stopped.
    stored: Mutex<Option<Vec<Stored>>>,
    steps: AtomicU64,
    bytes_between_sites: AtomicU64,
    stopped: AtomicBool,
    on_stop: Notify,
}

struct Stored {
    key: String,
    /// What an earlier attempt left there. That one may have completed, unknown to this server since a restart.
    replaced: Option<Vec<u8>>,
}

impl std::ops::Deref for Run {
    type Target = Admission;

    fn deref(&self) -> &Admission {
        &self.admission
    }
}

impl Run {
    pub fn new(admission: Arc<Admission>, attempt: Attempt, leads: bool) -> Arc<Self> {
        Arc::new(Self {
            cache: Mutex::new(Cache::new(admission.host.memory.clone())),
            admission,
            attempt,
            leads: leads.into(),
            held: Holds::default(),
            journal: Mutex::default(),
            asking: AtomicUsize::new(0),
            gates: Mutex::default(),
            stored: Mutex::new(Some(Vec::new())),
            steps: AtomicU64::new(0),
            bytes_between_sites: AtomicU64::new(0),
            stopped: AtomicBool::new(false),
            on_stop: Notify::new(),
        })
    }

    pub fn lead(&self) -> ServerId {
        self.plan.lead(self.attempt.term)
    }

    /// Counts a value towards the run's memory, and fails if that is now too much.
    pub fn charge(&self, value: Value) -> Result<Value> {
        self.account.charge(&value)?;
        self.account.check().or_else(|_| {
            self.cache.lock().clear();
            self.account.check()
        })?;
        Ok(value)
    }

    /// A lock for one stage, so that those who want it at the same time share one evaluation.
    pub fn gate(&self, stage: &Stage) -> Arc<tokio::sync::Mutex<()>> {
        let mut gates = self.gates.lock();
        gates.retain(|_, gate| gate.strong_count() > 0);
        gates.get(stage).and_then(Weak::upgrade).unwrap_or_else(|| {
            let gate = Arc::default();
            gates.insert(stage.clone(), Arc::downgrade(&gate));
            gate
        })
    }

    /// Stores part of an output, to be undone if the attempt fails.
    pub fn store(&self, key: String, record: &impl serde::Serialize) -> Result<()> {
        self.check()?;
        let replaced = self.host.shelf.get(&key)?;
        self.host.shelf.save(&key, record)?;
        if let Some(stored) = &mut *self.stored.lock() {
            stored.push(Stored { key, replaced });
            return Ok(());
        }
        self.undo(Stored { key, replaced })?;
        Err(Error::cancelled())
    }

    fn undo(&self, Stored { key, replaced }: Stored) -> Result<()> {
        replaced.map_or_else(|| self.host.shelf.discard(&key), |bytes| self.host.shelf.put(&key, &bytes))
    }

    pub fn count(&self, tally: Tally) {
        self.steps.fetch_add(tally.steps, Relaxed);
        if tally.bytes_between_sites > 0 {
            self.bytes_between_sites.fetch_add(tally.bytes_between_sites, Relaxed);
        }
    }

    pub fn tally(&self) -> Tally {
        Tally { steps: self.steps.load(Relaxed), bytes_between_sites: self.bytes_between_sites.load(Relaxed) }
    }

    /// What an answer carries towards the lead, which itself keeps its count.
    pub fn take_tally(&self) -> Tally {
        if self.leads.load(Relaxed) {
            return Tally::default();
        }
        Tally { steps: self.steps.swap(0, Relaxed), bytes_between_sites: self.bytes_between_sites.swap(0, Relaxed) }
    }

    /// Its outputs stay if this attempt, or the lead that it has lost, may have completed.
    pub fn stop(&self, keeps_outputs: bool) {
        self.stopped.store(true, Relaxed);
        self.on_stop.notify_waiters();
        self.salvage.offer(self.take_checkpoint());
        let stored = self.stored.lock().take().filter(|_| !keeps_outputs);
        for stored in stored.into_iter().flatten().rev() {
            if let Err(error) = self.undo(stored) {
                tracing::warn!(run = %self.plan.run, "cannot remove an unfinished output: {error}");
            }
        }
    }

    pub fn has_stopped(&self) -> bool {
        self.stopped.load(Relaxed)
    }

    /// For long computations to call now and then.
    pub fn check(&self) -> Result<()> {
        if self.has_stopped() { Err(Error::cancelled()) } else { self.check_not_withdrawn() }
    }

    pub async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let stopped = self.on_stop.notified();
        if self.has_stopped() {
            return Err(Error::cancelled());
        }
        tokio::select! {
            biased;
            () = stopped => Err(Error::cancelled()),
            result = work => result,
        }
    }
}
