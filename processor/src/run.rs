//! All that a processor holds for one run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use dunlin_common::access::{User, over_export_cap};
use dunlin_common::grant::Grant;
use dunlin_common::outcome::Tally;
use dunlin_common::plan::{Holder, Plan};
use dunlin_common::program::Place;
use dunlin_common::recipe::Stage;
use dunlin_common::transport::Member;
use dunlin_common::{Coord, Error, Result, ServerId};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::cache::Cache;
use crate::code::Code;
use crate::outputs::reuse;
use crate::pieces::Pieces;
use crate::recipe::Recipe;
use crate::{Host, parts};

/// How soon a run finds that it has lost the right to go on.
const RIGHTS_INTERVAL: Duration = Duration::from_millis(500);

/// More than anyone reads. Each distinct text counts once.
const WARNINGS_MAX: usize = 100;

pub struct Run {
    pub host: Arc<Host>,
    pub plan: Arc<Plan>,
    pub grant: Grant,
    /// A store-only server's word that the run may no longer read its pieces.
    withdrawn: OnceLock<Error>,
    pub me: Holder,
    /// Each processor's.
    pub sites: Vec<ServerId>,
    /// This processor's equal share of its site's cap.
    export_bytes_max: u64,
    exported_bytes: AtomicU64,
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
    warnings: Mutex<BTreeSet<String>>,
    ended: AtomicBool,
    on_end: Notify,
}

impl Run {
    /// `grant` has been verified.
    pub async fn new(host: Arc<Host>, grant: &Grant, plan: Arc<Plan>) -> Result<Self> {
        let own_id = host.transport.me().id;
        let me = plan.processors.iter().position(|id| *id == own_id).filter(|_| plan.is_well_formed());
        let me = me.ok_or_else(|| {
            Error::invalid("the plan is malformed").remedy("check that both sites run the same Dunlin")
        })?;
        let sites: Vec<ServerId> =
            plan.processors.iter().map(|&id| member(&host, id).map(|member| member.site)).collect::<Result<_>>()?;
        let mut sources = Vec::new();
        for source in &plan.sources {
            let kept =
                source.kept.as_ref().map(|kept| reuse::Reader::new(&host, kept, &grant.terms.user)).transpose()?;
            sources.push(Pieces::new(source, &plan.processors, me, parts::open(&host, source, grant).await?, kept)?);
        }
        let run = Self {
            code: Code::new(&plan.program)?,
            sources,
            export_bytes_max: host.export_bytes_max / sites.iter().filter(|site| **site == sites[me]).count() as u64,
            exported_bytes: AtomicU64::new(0),
            sites,
            known: plan.sources.iter().flat_map(|source| source.grid.coords.iter().cloned()).collect(),

            host,
            plan,

            grant: grant.clone(),
            withdrawn: OnceLock::new(),
            me,
            cache: Mutex::default(),
            held: Mutex::default(),
            gates: Mutex::default(),
            stored: Mutex::new(Some(Vec::new())),
            steps: AtomicU64::new(0),
            bytes_between_sites: AtomicU64::new(0),
            warnings: Mutex::default(),
            ended: AtomicBool::new(false),
            on_end: Notify::new(),
        };
        run.check_rights().map(|()| run)
    }

    pub fn user(&self) -> &User {
        &self.grant.terms.user
    }

    pub fn coordinator(&self) -> ServerId {
        self.grant.terms.issuer
    }

    /// Whether this server's own rules, as they are now, still let the run go on.
    pub fn check_rights(&self) -> Result<()> {
        if let Some(refusal) = self.withdrawn.get() {
            return Err(refusal.clone());
        }
        let (me, site) = (self.plan.processors[self.me], self.sites[self.me]);
        self.parties().into_iter().try_for_each(|id| member(&self.host, id).map(drop))?;
        self.plan
            .program
            .functions
            .iter()
            .try_for_each(|name| self.host.offers.check_callable(name, self.user(), site))?;
        let mut own = self
            .plan
            .sources
            .iter()
            .filter(|source| source.kept.is_none() && source.parts.iter().any(|part| part.server == me));
        own.try_for_each(|source| {
            self.host.store.as_ref().map_or(Ok(()), |store| store.check_access(&source.dataset, self.user()))
        })
    }

    /// Returns once the run has lost the right to go on here. Requests are refused from then on.
    pub async fn revocation(&self) -> Error {
        loop {
            tokio::time::sleep(RIGHTS_INTERVAL).await;
            if let Err(refusal) = parts::check_lenders(self).await {
                self.withdrawn.get_or_init(|| refusal);
            }
            if let Err(refusal) = self.check_rights() {
                return refusal.at_site(self.site_name());
            }
        }
    }

    /// Counts values that are about to go to these sites, unless that is over this one's cap.
    pub fn export(&self, bytes: u64, to: &[ServerId]) -> Result<()> {
        if to.iter().all(|site| *site == self.sites[self.me]) {
            return Ok(());
        }
        let within = |so_far: u64| so_far.checked_add(bytes).filter(|total| *total <= self.export_bytes_max);
        self.exported_bytes
            .fetch_update(Relaxed, Relaxed, within)
            .map(drop)
            .map_err(|_| over_export_cap(self.host.export_bytes_max).at_site(self.site_name()))
    }

    /// The servers that have a part in it, the coordinator last.
    pub fn parties(&self) -> Vec<ServerId> {
        self.plan.processors.iter().copied().chain([self.coordinator()]).collect()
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

    pub fn warn(&self, warnings: impl IntoIterator<Item = String>) {
        for warning in warnings {
            let mut known = self.warnings.lock();
            known.insert(warning);
            if known.len() > WARNINGS_MAX {
                known.pop_last();
            }
        }
    }

    /// Those of this processor and of all that have answered it, in an order that timing does not change.
    pub fn warnings(&self) -> Vec<String> {
        self.warnings.lock().iter().cloned().collect()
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
        let exported_bytes = self.exported_bytes.load(Relaxed);
        if exported_bytes > 0 {
            self.host.note(self.user(), "export", format!("{exported_bytes} bytes"), self.plan.run, &Ok(()));
        }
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

fn member(host: &Host, id: ServerId) -> Result<Member> {
    host.transport.member(id).ok_or_else(|| {
        Error::forbidden(format!("the run involves the server {id:?}, which this site has blocked or does not know"))
            .remedy("compare what `dunlin peers` lists at each site")
    })
}
