//! Who is in the federation, and letting servers in and out.

use axum::Json;
use axum::extract::State;
use axum::http::Method;
use dunlin_common::access::Rank;
use dunlin_common::api::{AddPeer, Block, Checkup, Invitation, Invite, Join, Joined, Left, Named, Peer, Ruled};
use dunlin_common::{Error, Result};
use futures::future::BoxFuture;

use super::{Reply, Route, Shared, Who, change, route};

/// Letting servers in and out, which is the network's business.
pub trait Admissions: Send + Sync {
    fn invite(&self, same_site: bool) -> Result<Invitation>;
    fn join<'a>(&'a self, join: &'a Join) -> BoxFuture<'a, Result<Joined>>;
    /// Asks who is at a URL, even if a member is believed to be.
    fn meet<'a>(&'a self, url: &'a str) -> BoxFuture<'a, Result<()>>;
    fn leave(&self) -> BoxFuture<'_, Result<()>>;
    fn blocked(&self) -> Vec<Named>;
    fn block<'a>(&'a self, block: &'a Block) -> BoxFuture<'a, Result<Ruled>>;
    fn examine(&self) -> BoxFuture<'_, Vec<Checkup>>;
}

pub fn routes() -> Vec<Route> {
    vec![
        route(Method::GET, "/api/peers", Rank::Viewer, peers),
        route(Method::POST, "/api/peers", Rank::Admin, add_peer),
        route(Method::POST, "/api/tickets", Rank::Admin, invite),
        route(Method::POST, "/api/join", Rank::Admin, join),
        route(Method::POST, "/api/leave", Rank::Admin, leave),
        route(Method::GET, "/api/blocks", Rank::Operator, blocked),
        route(Method::POST, "/api/blocks", Rank::Admin, block),
        route(Method::GET, "/api/doctor", Rank::Operator, doctor),
    ]
}

async fn peers(api: Shared) -> Json<Vec<Peer>> {
    Json(Peer::list(&api.roles.transport.members()))
}

async fn add_peer(State(api): Shared, caller: Who, Json(AddPeer { url }): Json<AddPeer>) -> Reply<Json<Vec<Peer>>> {
    let door = api.clone();
    change(&api, &caller, ("add peer", url.clone()), async move {
        door.admissions.meet(&url).await?;
        Ok(Peer::list(&door.roles.transport.members()))
    })
    .await
}

async fn invite(State(api): Shared, caller: Who, Json(Invite { same_site }): Json<Invite>) -> Reply<Json<Invitation>> {
    let (door, whom) = (api.clone(), if same_site { "a server of this site" } else { "a server" });
    change(&api, &caller, ("invite", whom.into()), async move { door.admissions.invite(same_site) }).await
}

async fn join(State(api): Shared, caller: Who, Json(join): Json<Join>) -> Reply<Json<Joined>> {
    let door = api.clone();
    change(&api, &caller, ("join", "a federation".into()), async move { door.admissions.join(&join).await }).await
}

async fn leave(State(api): Shared, caller: Who) -> Reply<Json<Left>> {
    let (door, user) = (api.clone(), caller.name.clone());
    change(&api, &caller, ("leave", "the federation".into()), async move {
        if door.roles.transport.members().len() == 1 && door.admissions.blocked().is_empty() {
            return Err(Error::invalid("this server is alone, so it has no federation to leave"));
        }
        let untold = door.roles.withdraw_all(&user).await;
        door.admissions.leave().await?;
        Ok(Left { warnings: untold.iter().map(ToString::to_string).collect() })
    })
    .await
}

async fn blocked(api: Shared) -> Json<Vec<Named>> {
    Json(api.admissions.blocked())
}

async fn block(State(api): Shared, caller: Who, Json(block): Json<Block>) -> Reply<Json<Ruled>> {
    let (door, action) = (api.clone(), if block.blocked { "block" } else { "unblock" });
    change(&api, &caller, (action, block.server.clone()), async move { door.admissions.block(&block).await }).await
}

async fn doctor(api: Shared) -> Json<Vec<Checkup>> {
    Json(api.admissions.examine().await)
}
