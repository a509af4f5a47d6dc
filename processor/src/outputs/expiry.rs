//! Removes outputs that have been kept long enough, unless they have a name.

use std::collections::BTreeMap;
use std::time::Duration;

use dunlin_common::message::CoordinatorRequest;
use dunlin_common::plan::Plan;
use dunlin_common::task::in_place;
use dunlin_common::{Result, RunId, ServerId};
use futures::future::join_all;

use crate::Host;

const NAME_PATIENCE: Duration = Duration::from_secs(10);

/// Of the record of the coordinators that may have named the run's outputs.
fn pin(run: RunId) -> String {
    format!("{run}-named")
}

pub fn pin_if_published(host: &Host, plan: &Plan) -> Result<()> {
    if plan.is_published { in_place(|| host.shelf.save(&pin(plan.run), &plan.coordinators)) } else { Ok(()) }
}

pub async fn remove_expired(host: &Host, is_active: impl Fn(RunId) -> bool) -> Result<()> {
    let mut expired: BTreeMap<RunId, Vec<String>> = BTreeMap::new();
    for key in in_place(|| host.shelf.expired("", host.limits.output_lifetime()))? {
        if let Some(run) = key.rsplit_once('-').and_then(|(run, _)| run.parse().ok()).filter(|run| !is_active(*run)) {
            expired.entry(run).or_default().push(key);
        }
    }
    for (run, keys) in expired {
        let coordinators: Vec<ServerId> = host.shelf.load(&pin(run))?.unwrap_or_default();
        let question = CoordinatorRequest::IsNamed { run };
        let members = coordinators.into_iter().filter(|&id| host.transport.member(id).is_some());
        let answers = join_all(members.map(|id| host.transport.ask_within(id, &question, NAME_PATIENCE))).await;
        // One that is away may have the name.
        if answers.iter().all(|answer| *answer == Ok(false)) {
            in_place(|| keys.iter().try_for_each(|key| host.shelf.discard(key)))?;
        }
    }
    Ok(())
}
