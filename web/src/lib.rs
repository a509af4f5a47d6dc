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

use axum::middleware;
use axum::routing::any;
use dunlin_common::access::Rank;
use dunlin_common::api::Endpoint;
use dunlin_common::audit::Audit;
use dunlin_common::transport::{Role, Transport};
use dunlin_common::{Digest, Error, Result, text};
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
}

pub async fn serve(api: Api, tls: Arc<rustls::ServerConfig>, sockets: Receiver<(TcpStream, SocketAddr)>) {
    let api = Arc::new(api);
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
