//! Planning, starting, watching and stopping runs.

use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::Method;
use dunlin_common::RunId;
use dunlin_common::access::Rank;
use dunlin_common::api::{Content, Preview, Retry, Run, Submission};
use dunlin_common::audit::Event;
use dunlin_coordinator::Whose;
use serde::Deserialize;

use super::{Caller, Reply, Route, Shared, Who, change, route};
use crate::audit::printable;

/// The longest that one request waits for a run to end.
const WAIT_SECONDS_MAX: u64 = 60;

pub fn routes() -> Vec<Route> {
    vec![
        route(Method::GET, "/api/workflows", Rank::Viewer, async || Json(dunlin_coordinator::workflows())),
        route(Method::POST, "/api/plan", Rank::Researcher, plan),
        route(Method::GET, "/api/runs", Rank::Viewer, runs),
        route(Method::GET, "/api/runs/{id}", Rank::Viewer, status),
        route(Method::PUT, "/api/runs/{id}", Rank::Researcher, submit),
        route(Method::POST, "/api/runs/{id}/cancel", Rank::Researcher, cancel),
        route(Method::POST, "/api/runs/{id}/retry", Rank::Researcher, retry),
    ]
}

fn whose(caller: &Caller) -> Whose<'_> {
    if caller.rank >= Rank::Operator { Whose::Anyone } else { Whose::User(&caller.name) }
}

/// Another user's run comes without its scalars, which are results too, and with the text that
/// they wrote made harmless to a terminal.
fn as_seen_by(caller: &Caller, mut run: Run) -> Run {
    if run.user != caller.name {
        let outputs = run.outputs.len();
        run.outputs.retain(|_, output| !matches!(output.content, Content::Scalar { .. }));
        if run.outputs.len() < outputs {
            run.warnings.push(format!("its scalar outputs are shown only to {}", run.user));
        }
        run.workflow = printable(&run.workflow);
        for text in run.error.iter_mut().chain(&mut run.waiting).chain(&mut run.warnings) {
            *text = text.lines().map(printable).collect::<Vec<_>>().join("\n");
        }
    }
    run
}

async fn plan(api: Shared, caller: Who, Json(submission): Json<Submission>) -> Reply<Json<Preview>> {
    Ok(Json(api.roles.coordinator()?.preview(&caller.name, &submission).await?))
}

async fn runs(api: Shared, caller: Who) -> Reply<Json<Vec<Run>>> {
    Ok(Json(api.roles.coordinator()?.runs(whose(&caller))?.into_iter().map(|run| as_seen_by(&caller, run)).collect()))
}

#[derive(Deserialize)]
struct Wait {
    /// Seconds.
    #[serde(default)]
    wait: u64,
}

async fn submit(
    api: Shared,
    caller: Who,
    id: Path<RunId>,
    wait: Query<Wait>,
    Json(submission): Json<Submission>,
) -> Reply<Json<Run>> {
    let (roles, command) = (&api.roles, submission.to_string());
    let coordinator = roles.coordinator()?;
    roles.audit.record(Event {
        run: Some(*id),
        ..Event::new(&*roles.transport, &roles.transport.me().user(&caller.name), "run", command, &Ok(()))
    });
    coordinator.submit(&caller.name, *id, submission).await?;
    if api.users.read(|directory| directory.was_removed(&caller.name)) {
        api.users.cancel_orphans();
    }
    status(api, caller, id, wait).await
}

async fn status(
    api: Shared,
    caller: Who,
    Path(id): Path<RunId>,
    Query(Wait { wait }): Query<Wait>,
) -> Reply<Json<Run>> {
    let patience = Duration::from_secs(wait.min(WAIT_SECONDS_MAX));
    Ok(Json(as_seen_by(&caller, api.roles.coordinator()?.wait(whose(&caller), id, patience).await?)))
}

async fn cancel(api: Shared, caller: Who, Path(id): Path<RunId>) -> Reply<Json<Run>> {
    let (coordinator, canceller) = (api.roles.coordinator()?.clone(), caller.0.clone());
    let cancel = async move { Ok(as_seen_by(&canceller, coordinator.cancel(whose(&canceller), id).await?)) };
    change(&api, &caller, ("cancel", id.to_string()), cancel).await
}

/// Only its own user may, as it runs with their rights.
async fn retry(api: Shared, caller: Who, Path(id): Path<RunId>, Json(changes): Json<Retry>) -> Reply<Json<Run>> {
    let (coordinator, user) = (api.roles.coordinator()?.clone(), caller.name.clone());
    change(&api, &caller, ("retry", id.to_string()), async move { coordinator.retry(&user, id, changes).await }).await
}
