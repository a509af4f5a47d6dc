//! Every route, with the least rank that may use it. No handler is reachable but through this table.

mod membership;
mod people;
mod runs;
mod sharing;

use std::sync::Arc;

use axum::extract::State;
use axum::handler::Handler;
use axum::http::Method;
use axum::routing::{MethodRouter, on};
use axum::{Extension, Json};
use dunlin_common::access::Rank;
use dunlin_common::audit::Event;
use dunlin_common::{Digest, Error, Result};

pub use self::membership::Admissions;
use crate::{Api, Refusal};

type Reply<T> = Result<T, Refusal>;
type Shared = State<Arc<Api>>;
type Who = Extension<Caller>;

/// The user of this site whose token came with the request.
#[derive(Clone)]
pub struct Caller {
    pub name: String,
    pub rank: Rank,
    /// Its hash.
    pub token: Digest,
}

pub struct Route {
    pub method: Method,
    pub path: &'static str,
    /// `None` needs no token.
    pub rank: Option<Rank>,
    pub(crate) handler: MethodRouter<Arc<Api>>,
}

fn route<T: 'static>(method: Method, path: &'static str, rank: Rank, handler: impl Handler<T, Arc<Api>>) -> Route {
    let filter = method.clone().try_into().expect("a standard method");
    Route { method, path, rank: Some(rank), handler: on(filter, handler) }
}

pub fn routes() -> Vec<Route> {
    [membership::routes(), people::routes(), runs::routes(), sharing::routes()].into_iter().flatten().collect()
}

/// Makes a change and puts it in the audit log. It is carried through even if the client hangs
/// up, so that none is left half made.
async fn change<T: Send + 'static>(
    api: &Arc<Api>,
    caller: &Caller,
    (action, object): (&'static str, String),
    change: impl Future<Output = Result<T>> + Send + 'static,
) -> Reply<Json<T>> {
    let (api, user) = (api.clone(), api.roles.transport.me().user(&caller.name));
    let audited = async move {
        let outcome = change.await;
        api.roles.audit.record(Event::new(&*api.roles.transport, &user, action, object, &outcome));
        outcome
    };
    Ok(Json(tokio::spawn(audited).await.map_err(|error| Error::internal(error.to_string()))??))
}
