//! Wires the roles together on a transport: the same for a server, a run on local files, and the
//! simulator.

use std::sync::Arc;

use dunlin_common::Result;
use dunlin_common::audit::Audit;
use dunlin_common::limits::Limits;
use dunlin_common::memory::Budget;
use dunlin_common::pieces::PieceSource;
use dunlin_common::shelf::Shelf;
use dunlin_common::transport::{Role, Router, Service, Transport};
use dunlin_coordinator::{Catalogue, Coordinator};
use dunlin_processor::{Compute, Host, Offers, Processor, Traces};
use dunlin_store::Store;
pub use dunlin_web::Roles;

/// The shelf whose records are of no use after a restart.
pub const SCRATCH: &str = "scratch";

/// The process's memory budget: what the limits say, or else this share of the machine's memory.
pub(crate) fn budget(limits: &Limits, share: f64) -> Arc<Budget> {
    let machine = rustix::system::sysinfo();
    let default = machine.totalram as f64 * f64::from(machine.mem_unit) * share;
    let budget = Budget::new(limits.memory_bytes_max.unwrap_or(default as usize));
    budget.enforce();
    budget
}

/// What the roles need from their surroundings.
pub struct Setting<'a> {
    pub transport: Arc<dyn Transport>,
    /// Gives each role's shelf by name.
    pub shelf: &'a dyn Fn(&str) -> Result<Arc<dyn Shelf>>,
    pub compute: fn(Arc<Budget>) -> Result<Compute>,
    pub memory: Arc<Budget>,
    pub audit: Arc<dyn Audit>,
    pub limits: Limits,
    pub traces: Option<Traces>,
}

/// The roles that the transport's own member plays, and the router for requests to them.
pub fn assemble(
    Setting { transport, shelf, compute, memory, audit, limits, traces }: Setting<'_>,
) -> Result<(Roles, Router)> {
    let (me, mut router) = (transport.me(), Router::default());
    let mut roles = Roles {
        catalogue: Catalogue::new(transport.clone()),
        transport: transport.clone(),
        audit: audit.clone(),
        coordinator: None,
        store: None,
        processor: None,
    };
    if me.plays(Role::Store) {
        let store = roles.store.insert(Store::open(transport.clone(), shelf("published")?, audit.clone())?);
        router.0.push((Service::Store, store.clone()));
    }
    if me.plays(Role::Processor) {
        let store = roles.store.clone().map(|store| store as Arc<dyn PieceSource>);
        let host = Host {
            transport: transport.clone(),
            store,
            shelf: shelf("outputs")?,
            scratch: shelf(SCRATCH)?,
            compute: compute(memory.clone())?,
            memory,
            offers: Offers::open(shelf("offered")?)?,
            audit,
            limits,
            traces,
        };
        router.0.push((Service::Processor, roles.processor.insert(Processor::new(host)).clone()));
    }
    if me.plays(Role::Coordinator) {
        let coordinator = Coordinator::open(transport, roles.catalogue.clone(), shelf("runs")?, limits)?;
        router.0.push((Service::Coordinator, roles.coordinator.insert(coordinator).clone()));
    }
    Ok((roles, router))
}
