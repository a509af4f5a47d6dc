//! The Data Processor: runs its share of a plan, trades values with other processors, and holds
//! results. It knows no file format and keeps no run records.

mod admission;
mod batches;
mod cache;
mod code;
mod compute;
mod duty;
mod evaluate;
mod exchange;
mod failover;
mod fold;
mod halving;
mod held;
mod interpret;
mod join;
mod journal;
mod keys;
mod lead;
mod offers;
mod outputs;
mod parts;
mod pieces;
mod reader;
mod recipe;
mod requests;
mod rework;
mod run;
mod runs;
mod salvage;
mod shares;
mod succession;
mod supply;
mod trace;
mod tree;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use dunlin_common::access::User;
use dunlin_common::audit::{Audit, Event};
use dunlin_common::limits::Limits;
use dunlin_common::memory::Budget;
use dunlin_common::pieces::PieceSource;
use dunlin_common::services::Services;
use dunlin_common::shelf::Shelf;
use dunlin_common::transport::{Member, Transport};
use dunlin_common::{Result, RunId};

pub use crate::compute::Compute;
pub use crate::offers::{Offer, Offers};
use crate::runs::Runs;
pub use crate::trace::{Trace, Traces};

pub struct Processor {
    host: Arc<Host>,
    runs: Runs,
    /// Shared with each lead that has yet to try the coordinators once.
    reporting: Arc<()>,
    is_draining: AtomicBool,
}

/// What the server lends to every run.
pub struct Host {
    pub transport: Arc<dyn Transport>,
    /// None on a server that is not a store.
    pub store: Option<Arc<dyn PieceSource>>,
    /// Where outputs are kept.
    pub shelf: Arc<dyn Shelf>,
    /// Where values go that do not fit in memory.
    pub scratch: Arc<dyn Shelf>,
    pub compute: Compute,
    pub memory: Arc<Budget>,
    pub offers: Offers,
    pub audit: Arc<dyn Audit>,
    pub limits: Limits,
    /// Only for `dunlin check`, which runs small samples in its own process.
    pub traces: Option<Traces>,
}

impl Host {
    fn note<T>(&self, user: &User, action: &str, object: String, run: RunId, outcome: &Result<T>) {
        self.audit.record(Event { run: Some(run), ..Event::new(&*self.transport, user, action, object, outcome) });
    }
}

impl Processor {
    pub fn new(host: Host) -> Arc<Self> {
        let (runs, reporting, is_draining) = Default::default();
        Arc::new(Self { host: Arc::new(host), runs, reporting, is_draining })
    }

    /// What this user may call.
    pub fn services(&self, user: &User) -> Services {
        let (Member { url, site, .. }, host) = (self.host.transport.me(), &self.host);
        Services { url, export_bytes_max: host.limits.export_bytes_max, functions: host.offers.visible(user, site) }
    }

    pub fn offers(&self) -> &Offers {
        &self.host.offers
    }

    /// How many runs it is working on, and how many failed ones it keeps work of.
    pub fn runs_held(&self) -> [usize; 2] {
        [self.runs.active(), self.runs.salvaged()]
    }

    /// From now on it takes no new plan.
    pub fn drain(&self) {
        self.is_draining.store(true, Relaxed);
    }

    pub fn is_idle(&self) -> bool {
        self.runs.active() == 0 && Arc::strong_count(&self.reporting) == 1
    }

    pub async fn keep_house(self: Arc<Self>) {
        loop {
            self.runs.forget_old_work();
            if let Err(error) = outputs::expiry::remove_expired(&self.host, |id| self.runs.get(id).is_some()).await {
                tracing::warn!("old outputs were not removed: {error}");
            }
            tokio::time::sleep(self.host.limits.housekeeping_interval()).await;
        }
    }
}
