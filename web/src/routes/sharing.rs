//! Data sets, functions and outputs.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::{Method, header};
use axum::response::{IntoResponse, Response};
use dunlin_common::Error;
use dunlin_common::access::{Rank, Rule};
use dunlin_common::api::{
    self, AccessChange, Dataset, DatasetDescription, FunctionChange, FunctionEntry, Indexing, Offering, Publication,
    Unpublication,
};
use dunlin_common::ids::{DataId, DataUri};
use dunlin_common::services::{SCHEMA, Services};
use dunlin_common::task::blocking;
use dunlin_common::transport::{Member, Role};
use dunlin_processor::Offer;
use dunlin_store::Format;
use serde::Deserialize;

use super::{Reply, Route, Shared, Who, change, route};
use crate::Api;

/// A year. No run lasts as long.
const GRACE_SECONDS_MAX: u64 = 365 * 24 * 3600;

const XML: [(header::HeaderName, &str); 1] = [(header::CONTENT_TYPE, "application/xml")];

pub fn routes() -> Vec<Route> {
    vec![
        route(Method::GET, "/services.xml", Rank::Viewer, services),
        route(Method::GET, "/services.xsd", Rank::Viewer, async || (XML, SCHEMA)),
        route(Method::GET, "/functions/{namespace}/{name}", Rank::Viewer, function),
        route(Method::GET, "/data/{id}", Rank::Viewer, data),
        route(Method::GET, "/via/{key}/services.xml", Rank::Viewer, services),
        route(Method::GET, "/via/{key}/functions/{namespace}/{name}", Rank::Viewer, function),
        route(Method::GET, "/via/{key}/data/{id}", Rank::Viewer, data),
        route(Method::GET, "/api/value", Rank::Viewer, value),
        route(Method::GET, "/api/datasets", Rank::Viewer, datasets),
        route(Method::POST, "/api/datasets", Rank::Admin, publish),
        route(Method::GET, "/api/dataset", Rank::Viewer, dataset),
        route(Method::GET, "/api/indexing", Rank::Admin, indexing),
        route(Method::POST, "/api/unpublish", Rank::Admin, unpublish),
        route(Method::GET, "/api/access", Rank::Admin, access),
        route(Method::POST, "/api/access", Rank::Admin, change_access),
        route(Method::GET, "/api/functions", Rank::Viewer, functions),
        route(Method::POST, "/api/functions", Rank::Admin, change_function),
    ]
}

/// The parts of a path. With a `key` it is a URI of the relayed server that has that key, which
/// is asked on the user's behalf, so that no token passes through its relay.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    key: Option<String>,
    namespace: String,
    name: String,
    id: String,
}

impl Named {
    async fn server(&self, api: &Api) -> Reply<Member> {
        let me = api.roles.transport.me();
        let Some(key) = &self.key else { return Ok(me) };
        Ok(api.roles.catalogue.member_at(&format!("{}/via/{key}", me.url)).await?)
    }

    async fn services(&self, api: &Api, user: &str) -> Reply<Arc<Services>> {
        Ok(api.roles.catalogue.services(&self.server(api).await?, user).await?)
    }
}

async fn services(api: Shared, caller: Who, Path(named): Path<Named>) -> Reply<impl IntoResponse> {
    Ok((XML, named.services(&api, &caller.name).await?.to_xml()))
}

async fn function(api: Shared, caller: Who, Path(named): Path<Named>) -> Reply<impl IntoResponse> {
    let services = named.services(&api, &caller.name).await?;
    let function =
        services.functions.iter().find(|function| function.namespace == named.namespace && function.name == named.name);
    Ok((
        XML,
        function
            .ok_or_else(|| {
                Error::not_found("this processor offers you no such function").remedy("services.xml lists them")
            })?
            .to_xml(),
    ))
}

async fn functions(api: Shared, caller: Who) -> Json<Vec<FunctionEntry>> {
    Json(api.roles.catalogue.functions(&caller.name).await)
}

#[derive(Deserialize)]
struct Wanted {
    uri: Option<String>,
    format: Option<String>,
}

async fn data(api: Shared, caller: Who, Path(named): Path<Named>, Query(wanted): Query<Wanted>) -> Reply<Response> {
    let uri: DataUri = format!("{}/data/{}", named.server(&api).await?.url, named.id).parse()?;
    match uri.id {
        DataId::Dataset(_) => {
            Ok(Json(api.roles.catalogue.describe(&uri.to_string(), &caller.name).await?).into_response())
        }
        DataId::Output { .. } => output(&api, &caller.name, uri, wanted.format).await,
    }
}

/// An output that any member holds, fetched on the user's behalf.
async fn value(api: Shared, caller: Who, Query(wanted): Query<Wanted>) -> Reply<Response> {
    output(&api, &caller.name, wanted.uri.unwrap_or_default().parse()?, wanted.format).await
}

async fn output(api: &Api, user: &str, uri: DataUri, format: Option<String>) -> Reply<Response> {
    let format = format.map_or(Ok(Format::NetCdf), |format| format.parse())?;
    let (value, history) = api.roles.output(user, &uri).await?;
    let bytes = blocking(move || dunlin_store::write(uri.id.name(), &value, format, &history)).await?;
    Ok(([(header::CONTENT_TYPE, format.media_type()), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")], bytes)
        .into_response())
}

async fn datasets(api: Shared, caller: Who) -> Reply<Json<Vec<Dataset>>> {
    Ok(Json(api.roles.catalogue.datasets(&caller.name).await))
}

async fn dataset(api: Shared, caller: Who, Query(named): Query<Named>) -> Reply<Json<DatasetDescription>> {
    Ok(Json(api.roles.catalogue.describe(&named.name, &caller.name).await?))
}

async fn indexing(api: Shared, Query(named): Query<Named>) -> Reply<Json<Option<Indexing>>> {
    Ok(Json(api.roles.store()?.indexing(&named.name)))
}

async fn publish(State(api): Shared, caller: Who, Json(wanted): Json<Publication>) -> Reply<Json<DatasetDescription>> {
    let (server, user) = (api.clone(), caller.name.clone());
    let check = wanted.check.as_ref().map(|check| format!(" --check {:?}", check.command)).unwrap_or_default();
    change(&api, &caller, ("publish", wanted.name.clone() + &check), async move {
        let uri = crate::publish(&server.roles, &user, wanted).await?;
        server.roles.catalogue.describe(&uri, &user).await
    })
    .await
}

/// Gives the files that were withdrawn as vanished.
async fn unpublish(State(api): Shared, caller: Who, Json(wanted): Json<Unpublication>) -> Reply<Json<Vec<String>>> {
    let (server, user, Unpublication { name, part, vanished }) = (api.clone(), caller.name.clone(), wanted);
    let object = part.iter().fold(name.clone(), |name, part| format!("{name} at {part}"));
    change(&api, &caller, ("unpublish", object + if vanished { " --vanished" } else { "" }), async move {
        match (vanished, part) {
            (false, part) => server.roles.unpublish(&user, &name, part).await.map(|()| Vec::new()),
            (true, None) => server.roles.withdraw_lost(&name).await,
            (true, Some(_)) => Err(Error::invalid("a server withdraws only its own vanished files")),
        }
    })
    .await
}

/// The parts that this server has published, and the functions that it does not offer to all.
async fn access(api: Shared) -> Json<Vec<api::Shared>> {
    let functions = api
        .roles
        .processor
        .iter()
        .flat_map(|processor| processor.offers().changed())
        .map(|offer| describe(&api, offer));
    Json(api.roles.shared().into_iter().map(|(_, shared)| shared).chain(functions).collect())
}

fn describe(api: &Api, (name, offer): (String, Offer)) -> api::Shared {
    let (allow, grace_seconds) =
        (offer.allow.words(&api.roles.transport.members()), offer.grace().map(|left| left.as_secs()));
    api::Shared { name, allow, contributors: None, grace_seconds }
}

async fn change_access(State(api): Shared, caller: Who, Json(wanted): Json<AccessChange>) -> Reply<Json<api::Shared>> {
    let rules = [("allow", &wanted.allow), ("contributors", &wanted.contributors)];
    let rules: String =
        rules.iter().filter_map(|(rule, words)| Some(format!(" --{rule} {}", words.as_ref()?.join(",")))).collect();
    let server = api.clone();
    change(
        &api,
        &caller,
        ("access", wanted.name.clone() + &rules),
        async move { server.roles.change_access(wanted).await },
    )
    .await
}

async fn change_function(
    State(api): Shared,
    caller: Who,
    Json(wanted): Json<FunctionChange>,
) -> Reply<Json<api::Shared>> {
    let (server, object) = (api.clone(), format!("{} {:?}", wanted.name, wanted.change).to_lowercase());
    change(&api, &caller, ("function", object), async move {
        let offers = server.roles.processor.as_ref().ok_or_else(|| server.roles.lacks(Role::Processor))?.offers();
        let offer = match wanted.change {
            Offering::Allow(words) => {
                let allow = Rule::parse(&words, &server.roles.transport.members())?;
                offers.change(&wanted.name, |offer| offer.allow = allow)
            }
            Offering::Remove { grace_seconds } => {
                let until = SystemTime::now() + Duration::from_secs(grace_seconds.min(GRACE_SECONDS_MAX));
                offers.change(&wanted.name, |offer| offer.callable_until = Some(until))
            }
            Offering::Restore => offers.change(&wanted.name, |offer| offer.callable_until = None),
        };
        Ok(describe(&server, offer?))
    })
    .await
}
