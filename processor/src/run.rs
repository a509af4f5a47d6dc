//! All that a processor holds for one run.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use dunlin_common::access::User;
use dunlin_common::outcome::Tally;
use dunlin_common::plan::{Holder, Plan};
use dunlin_common::program::Place;
use dunlin_common::recipe::Stage;
use dunlin_common::transport::Member;
use dunlin_common::{Coord, Error, Result, ServerId};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::Host;
use crate::cache::Cache;
use crate::code::Code;
use crate::pieces::Pieces;
use crate::recipe::Recipe;

pub struct Run {
    pub host: Arc<Host>,
    pub plan: Arc<Plan>,
    pub coordinator: ServerId,
    pub user: User,
    pub me: Holder,
    pub code: Code,
    pub sources: Vec<Pieces>,
    /// The coordinates that every processor has from the plan.
    pub known: Vec<Arc<Coord>>,
    pub cache: Mutex<Cache>,
    /// Values that have taken the place of their recipes.
    pub held: Mutex<BTreeMap<Stage, Arc<Recipe>>>,
    gates: Mutex<BTreeMap<Stage, Weak<tokio::sync::Mutex<()>>>>,
    /// The keys of the outputs that were stored so far; none once the run has ended.
    stored: Mutex<Option<Vec<String>>>,
    steps: AtomicU64,
    bytes_between_sites: AtomicU64,
    ended: AtomicBool,
    on_end: Notify,
}

impl Run {
    pub fn new(host: Arc<Host>, coordinator: &Member, plan: Arc<Plan>) -> Result<Self> {
        let own_id = host.transport.me().id;
        let me = plan.processors.iter().position(|id| *id == own_id).filter(|_| plan.is_well_formed());
        let me = me.ok_or_else(|| {
            Error::invalid("the plan is malformed").remedy("check that both sites run the same Dunlin")
        })?;
        let user = coordinator.user(&plan.user);
        let sources =
            plan.sources.iter().map(|source| Pieces::new(source, &plan.processors, me, host.store.as_deref(), &user));
        Ok(Self {
            code: Code::new(&plan.program)?,
            sources: sources.collect::<Result<_>>()?,
            known: plan.sources.iter().flat_map(|source| source.grid.coords.iter().cloned()).collect(),
            coordinator: coordinator.id,
            host,
            plan,
            user,
            me,
            cache: Mutex::default(),
            held: Mutex::default(),
            gates: Mutex::default(),
            stored: Mutex::new(Some(Vec::new())),
            steps: AtomicU64::new(0),
            bytes_between_sites: AtomicU64::new(0),
            ended: AtomicBool::new(false),
            on_end: Notify::new(),
        })
    }

    /// The servers that have a part in it.
    pub fn parties(&self) -> Vec<ServerId> {
        self.plan.processors.iter().copied().chain([self.coordinator]).collect()
    }

    pub fn site_name(&self) -> String {
        self.host.transport.me().site_name
    }

    pub fn blame(&self, place: Place) -> impl Fn(Error) -> Error {
        move |error| error.at_place(self.plan.program.locate(place))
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

    /// Stores part of an output, to be removed again unless the run completes.
    pub fn store(&self, key: String, record: &impl serde::Serialize) -> Result<()> {
        self.host.shelf.save(&key, record)?;
        if let Some(stored) = &mut *self.stored.lock() {
            stored.push(key);
            return Ok(());
        }
        self.host.shelf.remove(&key)?;
        Err(Error::cancelled())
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
        if self.me == dunlin_common::plan::LEAD {
            return Tally::default();
        }
        Tally { steps: self.steps.swap(0, Relaxed), bytes_between_sites: self.bytes_between_sites.swap(0, Relaxed) }
    }

    pub fn end(&self, complete: bool) {
        self.ended.store(true, Relaxed);
        self.on_end.notify_waiters();
        let stored = self.stored.lock().take().filter(|_| !complete);
        for key in stored.unwrap_or_default() {
            if let Err(error) = self.host.shelf.remove(&key) {
                tracing::warn!(run = %self.plan.run, "cannot remove an unfinished output: {error}");
            }
        }
    }

    pub fn has_ended(&self) -> bool {
        self.ended.load(Relaxed)
    }

    /// For long computations to call now and then.
    pub fn check(&self) -> Result<()> {
        if self.has_ended() { Err(Error::cancelled()) } else { Ok(()) }
    }

    pub async fn unless_ended<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let ended = self.on_end.notified();
        self.check()?;
        tokio::select! {
            biased;
            () = ended => Err(Error::cancelled()),
            result = work => result,
        }
    }
}
