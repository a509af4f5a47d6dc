//! Wires the roles together on a transport: the same for a server, a run on local files, and the
//! simulator.

use std::sync::Arc;

use dunlin_common::Result;
use dunlin_common::pieces::PieceSource;
use dunlin_common::shelf::Shelf;
use dunlin_common::transport::{Handler, Role, Router, Transport};
use dunlin_coordinator::{Catalogue, Coordinator};
use dunlin_processor::{Compute, Host, Processor};
use dunlin_store::Store;
pub use dunlin_web::Roles;

/// The roles that the transport's own member plays, and the handler for requests to them.
pub fn assemble(
    transport: Arc<dyn Transport>,
    shelf: impl Fn(&str) -> Result<Arc<dyn Shelf>>,
    compute: impl FnOnce() -> Result<Compute>,
) -> Result<(Roles, Arc<dyn Handler>)> {
    let (me, mut router) = (transport.me(), Router::default());
    let mut roles = Roles {
        catalogue: Catalogue::new(transport.clone()),
        transport: transport.clone(),
        coordinator: None,
        store: None,
        processor: None,
    };
    if me.plays(Role::Store) {
        let store = roles.store.insert(Store::open(transport.clone(), shelf("published")?)?);
        router.0.push((Role::Store, store.clone()));
    }
    if me.plays(Role::Processor) {
        let store = roles.store.clone().map(|store| store as Arc<dyn PieceSource>);
        let host = Host { transport: transport.clone(), store, shelf: shelf("outputs")?, compute: compute()? };
        router.0.push((Role::Processor, roles.processor.insert(Processor::new(host)).clone()));
    }
    if me.plays(Role::Coordinator) {
        let coordinator = Coordinator::open(transport, roles.catalogue.clone(), shelf("runs")?)?;
        router.0.push((Role::Coordinator, roles.coordinator.insert(coordinator).clone()));
    }
    Ok((roles, Arc::new(router)))
}
