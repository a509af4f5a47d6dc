//! Data sets, functions and outputs.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::{Method, header};
use axum::response::{IntoResponse, Response};
use dunlin_common::Error;
use dunlin_common::access::Rank;
use dunlin_common::api::{Dataset, Publication};
use dunlin_common::ids::{DataId, DataUri};
use dunlin_common::services::Services;
use dunlin_common::transport::Role;
use dunlin_store::Format;
use serde::Deserialize;

use super::{Reply, Route, Shared, Who, change, route};
use crate::{Api, blocking};

const XML: [(header::HeaderName, &str); 1] = [(header::CONTENT_TYPE, "application/xml")];

pub fn routes() -> Vec<Route> {
    vec![
        route(Method::GET, "/services.xml", Rank::Viewer, async |api: Shared| {
            Reply::Ok((XML, services(&api)?.to_xml()))
        }),
        route(Method::GET, "/functions/{namespace}/{name}", Rank::Viewer, function),
        route(Method::GET, "/data/{id}", Rank::Viewer, data),
        route(Method::GET, "/api/value", Rank::Viewer, value),
        route(Method::GET, "/api/datasets", Rank::Viewer, datasets),
        route(Method::POST, "/api/datasets", Rank::Admin, publish),
        route(Method::GET, "/api/functions", Rank::Viewer, async |api: Shared| {
            Json(api.roles.catalogue.functions().await)
        }),
    ]
}

fn services(api: &Api) -> Reply<Services> {
    Ok(api.roles.processor.as_ref().ok_or_else(|| api.roles.lacks(Role::Processor))?.services())
}

async fn function(api: Shared, Path((namespace, name)): Path<(String, String)>) -> Reply<impl IntoResponse> {
    let function =
        services(&api)?.functions.into_iter().find(|function| function.namespace == namespace && function.name == name);
    Ok((
        XML,
        function
            .ok_or_else(|| Error::not_found("this processor has no such function").remedy("/services.xml lists them"))?
            .to_xml(),
    ))
}

#[derive(Deserialize)]
struct Wanted {
    uri: Option<String>,
    format: Option<String>,
}

async fn data(api: Shared, caller: Who, Path(id): Path<String>, Query(wanted): Query<Wanted>) -> Reply<Response> {
    let uri: DataUri = format!("{}/data/{id}", api.roles.transport.me().url).parse()?;
    match uri.id {
        DataId::Dataset(_) => {
            Ok(Json(api.roles.catalogue.datasets(&caller.name, Some(&uri.to_string())).await?.pop()).into_response())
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
    let bytes = api.roles.render(user, uri, format).await?;
    Ok(([(header::CONTENT_TYPE, format.media_type()), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")], bytes)
        .into_response())
}

impl crate::Roles {
    /// An output as the bytes of a file.
    pub async fn render(&self, user: &str, uri: DataUri, format: Format) -> dunlin_common::Result<Vec<u8>> {
        let (value, history) = self.catalogue.output(user, &uri).await?;
        let (DataId::Output { name, .. } | DataId::Dataset(name)) = uri.id;
        blocking(move || dunlin_store::write(&name, &value, format, &history)).await
    }
}

async fn datasets(api: Shared, caller: Who) -> Reply<Json<Vec<Dataset>>> {
    Ok(Json(api.roles.catalogue.datasets(&caller.name, None).await?))
}

async fn publish(State(api): Shared, caller: Who, Json(publication): Json<Publication>) -> Reply<Json<Dataset>> {
    let (server, user) = (api.clone(), caller.name.clone());
    change(&api, &caller, ("publish", publication.name.clone()), async move {
        let uri = crate::publish(&server.roles, &user, publication).await?;
        server
            .roles
            .catalogue
            .datasets(&user, Some(&uri))
            .await?
            .pop()
            .ok_or_else(|| Error::not_found("the data set has gone again"))
    })
    .await
}
