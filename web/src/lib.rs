//! The HTTP API, on the connections that the server's one port did not take for its peers.

mod publish;
mod routes;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use dunlin_common::access::{ADMIN, Rank};
use dunlin_common::api::Failure;
use dunlin_common::audit::Audit;
use dunlin_common::transport::{Role, Transport};
use dunlin_common::{Error, Kind, Result, text};
use dunlin_coordinator::{Catalogue, Coordinator};
use dunlin_processor::Processor;
use dunlin_store::Store;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpStream;
use tokio::sync::mpsc::Receiver;

pub use crate::publish::publish;
pub use crate::routes::{Admissions, Caller, Route, routes};

/// How long a connection may take over a request's head, or lie idle between requests.
const HEADER_PATIENCE: Duration = Duration::from_secs(30);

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
    /// The admin's.
    pub token: String,
}

/// Whether a connection's bytes never left this machine.
#[derive(Clone, Copy)]
struct IsLocal(bool);

pub async fn serve(api: Api, mut connections: Receiver<(TcpStream, SocketAddr)>) {
    let api = Arc::new(api);
    let router =
        routes().into_iter().fold(axum::Router::new(), |router, route| router.route(route.path, route.handler));
    let router = router
        .fallback(async || Refusal(Error::not_found("there is nothing at this path")))
        .layer(middleware::from_fn_with_state(api.clone(), guard))
        .with_state(api);
    while let Some((stream, peer)) = connections.recv().await {
        let is_local =
            peer.ip().to_canonical().is_loopback() || stream.local_addr().is_ok_and(|own| own.ip() == peer.ip());
        let service = TowerToHyperService::new(router.clone().layer(Extension(IsLocal(is_local))));
        tokio::spawn(async move {
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(HEADER_PATIENCE);
            if let Err(error) = http.serve_connection(TokioIo::new(stream), service).await {
                tracing::debug!(%peer, "an HTTP connection ended badly: {error}");
            }
        });
    }
}

async fn guard(
    State(api): State<Arc<Api>>,
    Extension(IsLocal(is_local)): Extension<IsLocal>,
    mut request: Request,
    next: Next,
) -> Response {
    if !is_local {
        let refusal = Error::forbidden("HTTP is not encrypted, so it is answered only on the server's own machine");
        return Refusal(refusal.remedy("work there, through an SSH tunnel, or through your own site's server"))
            .into_response();
    }
    let presented = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    // BLAKE3 hashes compare in constant time.
    let is_admin = |(scheme, token): (&str, &str)| {
        scheme.eq_ignore_ascii_case("bearer")
            && blake3::hash(token.trim().as_bytes()) == blake3::hash(api.token.as_bytes())
    };
    if presented.is_some_and(is_admin) {
        request.extensions_mut().insert(Caller { name: ADMIN.into(), rank: Rank::Admin });
        return next.run(request).await;
    }
    let refusal = Error::forbidden("this needs a valid token")
        .remedy("send `Authorization: Bearer TOKEN`, with the text of the file `token` in the server's home");
    (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], Refusal(refusal)).into_response()
}

struct Refusal(Error);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = match self.0.kind() {
            Kind::Invalid => StatusCode::BAD_REQUEST,
            Kind::NotFound => StatusCode::NOT_FOUND,
            Kind::Forbidden => StatusCode::FORBIDDEN,
            Kind::Unreachable => StatusCode::BAD_GATEWAY,
            Kind::Cancelled => StatusCode::CONFLICT,
            Kind::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (status, Json(Failure { error: self.0.to_string(), detail: self.0 })).into_response()
    }
}

/// For work that reads or writes whole files.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::internal(error.to_string()))?
}
