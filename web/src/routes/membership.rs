//! Who is in the federation, and letting servers in.

use axum::Json;
use axum::extract::State;
use axum::http::Method;
use dunlin_common::Result;
use dunlin_common::access::Rank;
use dunlin_common::api::{Join, Joined, Peer, Ticket};
use futures::future::BoxFuture;

use super::{Reply, Route, Shared, Who, change, route};

/// Letting servers in, which is the network's business.
pub trait Admissions: Send + Sync {
    fn invite(&self) -> Result<String>;
    fn join<'a>(&'a self, ticket: &'a str, merge: bool) -> BoxFuture<'a, Result<Joined>>;
}

pub fn routes() -> Vec<Route> {
    vec![
        route(Method::GET, "/api/peers", Rank::Viewer, peers),
        route(Method::POST, "/api/tickets", Rank::Admin, invite),
        route(Method::POST, "/api/join", Rank::Admin, join),
    ]
}

async fn peers(api: Shared) -> Json<Vec<Peer>> {
    Json(api.roles.transport.members().into_iter().map(Peer::from).collect())
}

async fn invite(State(api): Shared, caller: Who) -> Reply<Json<Ticket>> {
    let door = api.clone();
    change(
        &api,
        &caller,
        ("invite", "a server".into()),
        async move { Ok(Ticket { ticket: door.admissions.invite()? }) },
    )
    .await
}

async fn join(State(api): Shared, caller: Who, Json(join): Json<Join>) -> Reply<Json<Joined>> {
    let door = api.clone();
    change(&api, &caller, ("join", "a federation".into()), async move {
        door.admissions.join(&join.ticket, join.merge).await
    })
    .await
}
