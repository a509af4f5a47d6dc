//! The HTTP API, on the connections that the server's one port did not take for its peers.

mod audit;
mod connection;
mod guard;
mod publish;
mod refusal;
mod routes;
mod users;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::middleware;
use axum::routing::any;
use dunlin_common::access::Rank;
use dunlin_common::api::Endpoint;
use dunlin_common::audit::Audit;
use dunlin_common::history::History;
use dunlin_common::ids::DataUri;
use dunlin_common::transport::{Role, Transport};
use dunlin_common::{Digest, Error, Result, Value, text};
use dunlin_coordinator::{Catalogue, Coordinator};
use dunlin_processor::Processor;
use dunlin_store::Store;
use tokio::net::TcpStream;
use tokio::sync::mpsc::Receiver;

pub use crate::audit::AuditLog;
pub use crate::publish::publish;
use crate::refusal::Refusal;
pub use crate::routes::{Admissions, Caller, Route, routes};
pub use crate::users::{Users, secret};

/// The roles that a server plays.
pub struct Roles {
    pub transport: Arc<dyn Transport>,
    pub catalogue: Arc<Catalogue>,
    pub audit: Arc<dyn Audit>,
    pub coordinator: Option<Arc<Coordinator>>,
    pub store: Option<Arc<Store>>,
    pub processor: Option<Arc<Processor>>,
}

impl Roles {
    pub fn coordinator(&self) -> Result<&Arc<Coordinator>> {
        self.coordinator.as_ref().ok_or_else(|| self.lacks(Role::Coordinator))
    }

    /// An output, wherever it is held, and how it was made.
    pub async fn output(&self, user: &str, uri: &DataUri) -> Result<(Value, History)> {
        match &self.coordinator {
            Some(coordinator) => coordinator.output(user, uri).await,
            None => self.catalogue.output(user, uri).await,
        }
    }

    /// Starts what each role does by itself for as long as the server runs.
    pub fn start_chores(&self) {
        self.store.iter().for_each(|store| drop(tokio::spawn(store.clone().keep_others_told())));
        self.processor.iter().for_each(|processor| drop(tokio::spawn(processor.clone().keep_house())));
        self.coordinator.iter().for_each(|coordinator| drop(tokio::spawn(coordinator.clone().keep_house())));
    }

    fn lacks(&self, role: Role) -> Error {
        let others: Vec<String> = self.catalogue.playing(role).into_iter().map(|member| member.name).collect();
        let elsewhere = if others.is_empty() { String::new() } else { format!("use {}, or ", text::list(&others)) };
        let me = self.transport.me();
        Error::not_found(format!("the server {} is not a {role}", me.name))
            .at_site(me.site_name)
            .remedy(format!("{elsewhere}add `{role}` to the roles in config.toml and restart"))
    }
}

pub struct Api {
    pub roles: Roles,
    pub admissions: Box<dyn Admissions>,
    pub users: Arc<Users>,
    pub audit: Arc<AuditLog>,
    /// The hash of the server's own token.
    pub admin_token: Digest,
    /// Where this server's own users reach it, which is never through a relay.
    pub endpoint: Endpoint,
    /// Shared with each request that is being answered.
    pub answering: Arc<()>,
}

impl Api {
    /// Takes no new run, and returns once those under way have ended and their outputs have been fetched.
    pub async fn drain(&self) {
        const GLANCE: Duration = Duration::from_millis(10);
        /// The time for a client that has just heard of its run's end to ask for the outputs.
        const QUIET_GLANCES: usize = 50;
        let Roles { coordinator, processor, .. } = &self.roles;
        // Its own runs that are still being planned need its processor, so that goes last.
        coordinator.iter().for_each(|coordinator| coordinator.drain());
        let mut glances_left = 0;
        loop {
            let is_coordinating = coordinator.iter().any(|coordinator| !coordinator.is_idle());
            processor.iter().filter(|_| !is_coordinating).for_each(|processor| processor.drain());
            if is_coordinating
                || processor.iter().any(|processor| !processor.is_idle())
                || Arc::strong_count(&self.answering) > 1
            {
                glances_left = QUIET_GLANCES;
            } else if glances_left == 0 {
                return;
            }
            glances_left -= 1;
            tokio::time::sleep(GLANCE).await;
        }
    }
}

pub async fn serve(api: Arc<Api>, tls: Arc<rustls::ServerConfig>, sockets: Receiver<(TcpStream, SocketAddr)>) {
    let guard = |least: Option<Rank>| middleware::from_fn_with_state((api.clone(), least), guard::guard);
    let nothing = async || Refusal::from(Error::not_found("there is no route with this method and path"));
    let nothing = any(nothing).layer(guard(Some(Rank::Viewer)));
    let router = routes()
        .into_iter()
        .fold(axum::Router::new(), |router, route| {
            router.route(route.path, route.handler.route_layer(guard(route.rank)))
        })
        .method_not_allowed_fallback(nothing.clone())
        .fallback(nothing);
    connection::accept(router.with_state(api), tls.into(), sockets).await;
}
