//! Users, logging in and out, and the audit log.

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::Method;
use dunlin_common::access::{ADMIN, Rank};
use dunlin_common::api::{
    Account, AuditEntry, Endpoint, Login, LoginLink, NewLink, NewRole, NewUser, Redemption, Session, Spread,
};
use dunlin_common::audit::{Audit, Event};
use dunlin_common::task::blocking;
use dunlin_common::transport::Role;
use dunlin_common::{Error, Result, naming};
use serde::Deserialize;

use super::{Reply, Route, Shared, Who, change, route};
use crate::Api;

/// Some 20 MB of JSON.
const AUDIT_ENTRIES_MAX: usize = 100_000;

pub fn routes() -> Vec<Route> {
    vec![
        Route { rank: None, ..route(Method::POST, "/api/login", Rank::Viewer, login) },
        route(Method::GET, "/api/session", Rank::Viewer, async |api: Shared, caller: Who| {
            Json(session(&api, &caller.name, caller.rank))
        }),
        route(Method::DELETE, "/api/session", Rank::Viewer, logout),
        route(Method::GET, "/api/users", Rank::Admin, users),
        route(Method::POST, "/api/users", Rank::Admin, add),
        route(Method::DELETE, "/api/users/{name}", Rank::Admin, remove),
        route(Method::POST, "/api/users/{name}/role", Rank::Admin, set_role),
        route(Method::POST, "/api/users/{name}/links", Rank::Admin, link),
        route(Method::DELETE, "/api/users/{name}/logins", Rank::Admin, end_logins),
        route(Method::GET, "/api/audit", Rank::Admin, audit),
    ]
}

fn session(api: &Api, user: &str, role: Rank) -> Session {
    let (me, members) = (api.roles.transport.me(), api.roles.transport.members());
    let name = |server| naming::server_label(&members, server);
    // A relay belongs to whoever runs it, so is never sent this site's tokens.
    // And for a user on another machine, a loopback URL would lead to some other program.
    let is_direct =
        |url: &str| !url.contains("/via/") && (url.starts_with("https:") || api.endpoint.url.starts_with("http:"));
    let mut servers: Vec<Endpoint> = members
        .iter()
        .filter(|server| server.site == me.site && server.id != me.id)
        .filter(|server| server.plays(Role::Coordinator) && is_direct(&server.url))
        .map(|server| Endpoint {
            name: name(server.id),
            url: server.url.clone(),
            certificate: server.certificate.map(hex::encode),
        })
        .collect();
    let place = if me.plays(Role::Coordinator) { 0 } else { servers.len() };
    servers.insert(place, Endpoint { name: name(me.id), ..api.endpoint.clone() });
    Session { user: user.into(), role, site: naming::site_label(&members, me.site), servers }
}

async fn login(api: Shared, Json(Redemption { secret }): Json<Redemption>) -> Reply<Json<Login>> {
    let (user, token) = api.users.redeem(&secret).await?;
    let transport = &*api.roles.transport;
    api.audit.record(Event::new(transport, &transport.me().user(&user), "login", &user, &Ok(())));
    let role = api.users.read(|directory| directory.rank(&user))?;
    Ok(Json(Login { token, session: session(&api, &user, role) }))
}

async fn logout(api: Shared, caller: Who) -> Reply<Json<Spread>> {
    let (name, token) = (caller.name.clone(), caller.token);
    if name == ADMIN {
        return Err(Error::invalid("a server's own token cannot log out")
            .remedy("to replace it, put 64 random hexadecimal digits in the file `token` and restart")
            .into());
    }
    let revoke = api.users.clone().change(move |directory| directory.revoke(&name, Some(token)));
    change(&api, &caller, ("logout", caller.name.clone()), revoke).await
}

async fn users(api: Shared) -> Json<Vec<Account>> {
    api.users.catch_up().await;
    Json(api.users.read(|directory| directory.accounts()))
}

async fn add(api: Shared, caller: Who, Json(NewUser { name, role }): Json<NewUser>) -> Reply<Json<Spread>> {
    let deed = ("add-user", format!("{name} as {role}"));
    change(&api, &caller, deed, api.users.clone().change(move |directory| directory.add(&name, role))).await
}

async fn remove(api: Shared, caller: Who, Path(name): Path<String>) -> Reply<Json<Spread>> {
    let deed = ("remove-user", name.clone());
    change(&api, &caller, deed, api.users.clone().change(move |directory| directory.remove(&name))).await
}

async fn set_role(
    api: Shared,
    caller: Who,
    Path(name): Path<String>,
    Json(NewRole { role }): Json<NewRole>,
) -> Reply<Json<Spread>> {
    let deed = ("set-role", format!("{name} as {role}"));
    change(&api, &caller, deed, api.users.clone().change(move |directory| directory.set_rank(&name, role))).await
}

async fn end_logins(api: Shared, caller: Who, Path(name): Path<String>) -> Reply<Json<Spread>> {
    let deed = ("logout", name.clone());
    change(&api, &caller, deed, api.users.clone().change(move |directory| directory.revoke(&name, None))).await
}

async fn link(
    api: Shared,
    caller: Who,
    Path(name): Path<String>,
    Json(NewLink { seconds }): Json<NewLink>,
) -> Reply<Json<LoginLink>> {
    let server = api.0.clone();
    change(&api, &caller, ("link", name.clone()), async move {
        Result::Ok(LoginLink::new(&server.endpoint, &server.users.link(name, seconds).await?))
    })
    .await
}

#[derive(Deserialize)]
struct Filter {
    user: Option<String>,
    last: Option<usize>,
}

async fn audit(api: Shared, Query(Filter { user, last }): Query<Filter>) -> Reply<Json<Vec<AuditEntry>>> {
    let last = last.unwrap_or(AUDIT_ENTRIES_MAX);
    if last > AUDIT_ENTRIES_MAX {
        return Err(Error::invalid(format!("at most {AUDIT_ENTRIES_MAX} entries are sent at once"))
            .remedy("read the files audit*.jsonl in the server's home")
            .into());
    }
    Ok(Json(blocking(move || api.audit.read(user.as_deref(), last)).await?))
}
