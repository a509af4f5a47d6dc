//! What a processor has agreed to for one plan of a run, whoever leads it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use dunlin_common::access::{User, over_export_cap};
use dunlin_common::grant::Grant;
use dunlin_common::limits::seconds;
use dunlin_common::memory::Account;
use dunlin_common::plan::Plan;
use dunlin_common::program::Place;
use dunlin_common::transport::Member;
use dunlin_common::{Coord, Error, Result, ServerId};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::code::Code;
use crate::compute::Claimant;
use crate::outputs::reuse;
use crate::pieces::Pieces;
use crate::salvage::Salvage;
use crate::{Host, parts};

/// How soon a run finds that it has lost the right to go on.
const RIGHTS_INTERVAL: Duration = Duration::from_millis(500);

/// Checkpoints take up to this part of the export cap, and half of that in the first ten minutes.
const CHECKPOINT_SHARE: f64 = 0.1;
const CHECKPOINT_HALF_TIME: Duration = Duration::from_secs(600);

pub struct Admission {
    pub host: Arc<Host>,
    pub plan: Arc<Plan>,
    pub grant: Grant,
    pub me: Member,
    began: Instant,
    /// Why the run may no longer go on here.
    withdrawn: OnceLock<Error>,
    /// For each holder, that of its usual processor.
    pub sites: Vec<ServerId>,
    /// This processor's equal share of its site's cap.
    export_bytes_max: u64,
    exported_bytes: AtomicU64,
    checkpoint_bytes: AtomicU64,
    pub code: Code,
    pub sources: Vec<Pieces>,
    /// The coordinates that every processor has from the plan.
    pub known: Vec<Arc<Coord>>,
    /// The processors that have failed or lagged, the latest last.
    pub suspects: Mutex<Vec<ServerId>>,
    pub salvage: Arc<Salvage>,
    pub account: Arc<Account>,
    pub claimant: Arc<Claimant>,
}

impl Admission {
    /// `grant` has been verified.
    pub async fn new(host: Arc<Host>, grant: &Grant, plan: Arc<Plan>, salvage: Option<Arc<Salvage>>) -> Result<Self> {
        let me = host.transport.me();
        if !plan.processors.contains(&me.id) || !plan.is_well_formed() {
            return Err(Error::invalid("the plan is malformed").remedy("check that both sites run the same Dunlin"));
        }
        let site = |id: &ServerId| member(&host, *id).map(|member| member.site);
        let sites = plan.holders.iter().map(|servers| site(&servers[0])).collect::<Result<_>>()?;
        let colleagues = plan.processors.iter().filter(|id| site(id) == Ok(me.site)).count();
        let mut sources = Vec::new();
        for source in &plan.sources {
            let kept =
                source.kept.as_ref().map(|kept| reuse::Reader::new(&host, kept, &grant.terms.user)).transpose()?;
            let parts = parts::open(&host, &plan, source, grant).await?;
            sources.push(Pieces::new(&host, &plan, source, parts, kept)?);
        }
        let share_bytes = sources.iter().map(|pieces| pieces.share_bytes).fold(0, usize::saturating_add);
        let admission = Self {
            code: Code::new(&plan.program)?,
            sources,
            export_bytes_max: host.limits.export_bytes_max / colleagues as u64,
            exported_bytes: AtomicU64::new(0),
            checkpoint_bytes: AtomicU64::new(0),
            sites,
            known: plan.sources.iter().flat_map(|source| source.grid.coords.iter().cloned()).collect(),
            suspects: Mutex::default(),
            salvage: salvage.filter(|old| old.plan.has_work_of(&plan)).unwrap_or_else(|| Salvage::new(plan.clone())),
            account: host.memory.account(),
            claimant: Claimant::new(grant.terms.user.clone(), share_bytes),
            began: Instant::now(),
            withdrawn: OnceLock::new(),
            grant: grant.clone(),
            me,
            host,
            plan,
        };
        admission.check_rights().map(|()| admission)
    }

    pub fn user(&self) -> &User {
        &self.grant.terms.user
    }

    pub fn age(&self) -> Duration {
        self.began.elapsed()
    }

    pub fn check_not_withdrawn(&self) -> Result<()> {
        self.withdrawn.get().cloned().map_or(Ok(()), Err)
    }

    /// Whether this server's own rules, as they are now, still let the run go on.
    pub fn check_rights(&self) -> Result<()> {
        self.check_not_withdrawn()?;
        self.check_time()?;
        let (Self { host, plan, me, .. }, user) = (self, self.user());
        plan.processors.iter().chain([&plan.edition.issuer]).try_for_each(|&id| member(host, id).map(drop))?;
        plan.program.functions.iter().try_for_each(|name| host.offers.check_callable(name, user, me.site))?;
        let mut own = (plan.sources.iter())
            .filter(|source| source.kept.is_none() && source.parts.iter().any(|part| part.server == me.id));
        own.try_for_each(|source| host.store.as_ref().map_or(Ok(()), |store| store.check_access(&source.dataset, user)))
    }

    fn check_time(&self) -> Result<()> {
        let own = seconds(self.host.limits.run_seconds_max);
        let limit = own.min(self.plan.time_limit);
        if self.age() <= limit {
            return Ok(());
        }
        let more =
            if limit < own { "a longer `--timeout`" } else { "a higher `run_seconds_max` in this site's config.toml" };
        Err(Error::invalid(format!("the run was stopped at its time limit of {} s", limit.as_secs_f64())).remedy(
            format!("check that its loops end; if it only needs more time, `dunlin retry` goes on, or give it {more}"),
        ))
    }

    /// Returns once the run has lost the right to go on here. Its work stops, and requests are refused.
    pub async fn revocation(&self) -> Error {
        loop {
            tokio::time::sleep(RIGHTS_INTERVAL).await;
            // A store that is frozen must not hold up the other checks.
            let lent = tokio::time::timeout(4 * RIGHTS_INTERVAL, parts::check_lenders(self)).await.unwrap_or(Ok(()));
            if let Err(refusal) = lent.and_then(|()| self.check_rights()) {
                return self.withdrawn.get_or_init(|| refusal.at_site(&self.me.site_name)).clone();
            }
        }
    }

    /// Counts values that are about to go to these sites, unless that is over this one's cap.
    /// Gives the bytes that were counted.
    pub fn export(&self, bytes: u64, to: &[ServerId]) -> Result<u64> {
        if to.iter().all(|site| *site == self.me.site) {
            return Ok(0);
        }
        let within = |so_far: u64| so_far.checked_add(bytes).filter(|total| *total <= self.export_bytes_max);
        self.exported_bytes
            .try_update(Relaxed, Relaxed, within)
            .map(|_| bytes)
            .map_err(|_| over_export_cap(self.host.limits.export_bytes_max).at_site(&self.me.site_name))
    }

    /// For values that are about to be sent to the same server again.
    pub fn refund(&self, bytes: u64) {
        self.exported_bytes.fetch_sub(bytes, Relaxed);
    }

    /// As `export`, for a checkpoint, which is better skipped than allowed to use up the cap.
    pub fn export_checkpoint(&self, bytes: u64, to: ServerId) -> Option<u64> {
        let elapsed = self.age().div_duration_f64(self.age() + CHECKPOINT_HALF_TIME);
        let allowance = (self.export_bytes_max as f64 * CHECKPOINT_SHARE * elapsed) as u64;
        (to == self.me.site || self.checkpoint_bytes.load(Relaxed) + bytes <= allowance).then_some(())?;
        self.export(bytes, &[to]).ok().inspect(|&bytes| _ = self.checkpoint_bytes.fetch_add(bytes, Relaxed))
    }

    pub fn site_of(&self, server: ServerId) -> Result<ServerId> {
        member(&self.host, server).map(|member| member.site)
    }

    pub fn blame(&self, place: Place) -> impl Fn(Error) -> Error {
        move |error| error.at_place(self.plan.program.locate(place))
    }

    /// Once no attempt will use it again.
    pub fn close(&self) {
        let exported_bytes = self.exported_bytes.load(Relaxed);
        if exported_bytes > 0 {
            self.host.note(self.user(), "export", format!("{exported_bytes} bytes"), self.plan.run, &Ok(()));
        }
    }
}

fn member(host: &Host, id: ServerId) -> Result<Member> {
    host.transport.member(id).ok_or_else(|| {
        Error::forbidden(format!("the run involves the server {id:?}, which this site has blocked or does not know"))
            .remedy("compare what `dunlin peers` lists at each site")
    })
}
