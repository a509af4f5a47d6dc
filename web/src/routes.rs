//! The routes. The token has been checked by now, and stands for the admin.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Query, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use dunlin_common::access::ADMIN;
use dunlin_common::api::{Dataset, Join, Joined, Peer, Preview, Publication, Run, Submission, Ticket};
use dunlin_common::ids::{DataId, DataUri};
use dunlin_common::services::Services;
use dunlin_common::transport::Role;
use dunlin_common::{Error, RunId};
use dunlin_store::Format;
use serde::Deserialize;

use crate::{Api, Refusal, blocking};

type Reply<T> = Result<T, Refusal>;
type Shared = State<Arc<Api>>;

/// The longest that one request waits for a run to end.
const WAIT_SECONDS_MAX: u64 = 60;

const XML: [(header::HeaderName, &str); 1] = [(header::CONTENT_TYPE, "application/xml")];

pub fn router() -> Router<Arc<Api>> {
    Router::new()
        .route("/services.xml", get(async |api: Shared| Reply::Ok((XML, services(&api)?.to_xml()))))
        .route("/functions/{namespace}/{name}", get(function))
        .route("/data/{id}", get(data))
        .route("/api/value", get(value))
        .route("/api/peers", get(peers))
        .route("/api/tickets", post(async |api: Shared| Reply::Ok(Json(Ticket { ticket: api.admissions.invite()? }))))
        .route("/api/join", post(join))
        .route("/api/datasets", get(datasets).post(publish))
        .route("/api/functions", get(async |api: Shared| Json(api.roles.catalogue.functions().await)))
        .route("/api/workflows", get(async || Json(dunlin_coordinator::workflows())))
        .route("/api/plan", post(plan))
        .route("/api/runs", get(async |api: Shared| Reply::Ok(Json(api.roles.coordinator()?.runs(ADMIN)))))
        .route("/api/runs/{id}", get(status).put(submit))
        .route("/api/runs/{id}/cancel", post(cancel))
        .fallback(async || Refusal(Error::not_found("there is nothing at this path")))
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

async fn data(api: Shared, Path(id): Path<String>, Query(wanted): Query<Wanted>) -> Reply<Response> {
    let uri: DataUri = format!("{}/data/{id}", api.roles.transport.me().url).parse()?;
    match uri.id {
        DataId::Dataset(_) => {
            Ok(Json(api.roles.catalogue.datasets(ADMIN, Some(&uri.to_string())).await?.pop()).into_response())
        }
        DataId::Output { .. } => output(&api, uri, wanted.format).await,
    }
}

/// An output that any member holds, fetched on the user's behalf.
async fn value(api: Shared, Query(wanted): Query<Wanted>) -> Reply<Response> {
    output(&api, wanted.uri.unwrap_or_default().parse()?, wanted.format).await
}

async fn output(api: &Api, uri: DataUri, format: Option<String>) -> Reply<Response> {
    let format = format.map_or(Ok(Format::NetCdf), |format| format.parse())?;
    let bytes = api.roles.render(ADMIN, uri, format).await?;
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

async fn peers(api: Shared) -> Json<Vec<Peer>> {
    Json(api.roles.transport.members().into_iter().map(Peer::from).collect())
}

async fn join(State(api): Shared, Json(join): Json<Join>) -> Reply<Json<Joined>> {
    detached(async move { api.admissions.join(&join.ticket, join.merge).await }).await
}

async fn datasets(api: Shared) -> Reply<Json<Vec<Dataset>>> {
    Ok(Json(api.roles.catalogue.datasets(ADMIN, None).await?))
}

async fn publish(State(api): Shared, Json(publication): Json<Publication>) -> Reply<Json<Dataset>> {
    detached(async move {
        let uri = crate::publish(&api.roles, ADMIN, publication).await?;
        api.roles
            .catalogue
            .datasets(ADMIN, Some(&uri))
            .await?
            .pop()
            .ok_or_else(|| Error::not_found("the data set has gone again"))
    })
    .await
}

/// Carries a change through even if the client hangs up, so that none is left half made.
async fn detached<T: Send + 'static>(
    change: impl Future<Output = dunlin_common::Result<T>> + Send + 'static,
) -> Reply<Json<T>> {
    Ok(Json(tokio::spawn(change).await.map_err(|error| Error::internal(error.to_string()))??))
}

async fn plan(api: Shared, Json(submission): Json<Submission>) -> Reply<Json<Preview>> {
    Ok(Json(api.roles.coordinator()?.preview(ADMIN, &submission).await?))
}

#[derive(Deserialize)]
struct Wait {
    /// Seconds.
    #[serde(default)]
    wait: u64,
}

async fn submit(
    api: Shared,
    id: Path<RunId>,
    wait: Query<Wait>,
    Json(submission): Json<Submission>,
) -> Reply<Json<Run>> {
    api.roles.coordinator()?.submit(ADMIN, *id, submission).await?;
    status(api, id, wait).await
}

async fn status(api: Shared, Path(id): Path<RunId>, Query(Wait { wait }): Query<Wait>) -> Reply<Json<Run>> {
    Ok(Json(api.roles.coordinator()?.wait(ADMIN, id, Duration::from_secs(wait.min(WAIT_SECONDS_MAX))).await?))
}

async fn cancel(api: Shared, Path(id): Path<RunId>) -> Reply<Json<Run>> {
    Ok(Json(api.roles.coordinator()?.cancel(ADMIN, id).await?))
}
