//! The runs that a processor has in hand, and those that it has lately finished with.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use dunlin_common::outcome::{Outcome, Progress};
use dunlin_common::{Error, Result, RunId, ServerId};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::run::Run;

/// The lead's first request may overtake the coordinator's dispatch, by up to this long.
const PLAN_PATIENCE: Duration = Duration::from_secs(20);

/// Ended runs are remembered so that a late or repeated dispatch does not start them again.
const ENDED_RUNS_MAX: usize = 4096;

#[derive(Default)]
pub struct Runs {
    table: Mutex<Table>,
    changed: Notify,
}

#[derive(Default)]
struct Table {
    entries: BTreeMap<RunId, Entry>,
    ended: VecDeque<RunId>,
}

enum Entry {
    Active(Arc<Run>),
    /// At the lead, with the outcome and those who may hear it.
    Ended(Option<(Outcome, Vec<ServerId>)>),
}

impl Runs {
    /// False if the run is already known.
    pub fn begin(&self, run: &Arc<Run>) -> bool {
        let mut table = self.table.lock();
        let is_new = !table.entries.contains_key(&run.plan.run);
        if is_new {
            table.entries.insert(run.plan.run, Entry::Active(run.clone()));
            self.changed.notify_waiters();
        }
        is_new
    }

    pub fn end(&self, id: RunId, complete: bool, outcome: Option<Outcome>) {
        let mut table = self.table.lock();
        let run = match table.entries.get(&id) {
            Some(Entry::Ended(_)) => return,
            Some(Entry::Active(run)) => Some(run.clone()),
            None => None,
        };
        table.entries.insert(id, Entry::Ended(outcome.zip(run.as_deref().map(Run::parties))));
        table.ended.push_back(id);
        if table.ended.len() > ENDED_RUNS_MAX
            && let Some(oldest) = table.ended.pop_front()
        {
            table.entries.remove(&oldest);
        }
        drop(table);
        self.changed.notify_waiters();
        if let Some(run) = run {
            run.end(complete);
        }
    }

    pub fn get(&self, id: RunId) -> Option<Arc<Run>> {
        match self.table.lock().entries.get(&id) {
            Some(Entry::Active(run)) => Some(run.clone()),
            _ => None,
        }
    }

    pub fn active(&self) -> usize {
        let table = self.table.lock();
        table.entries.len() - table.ended.len()
    }

    pub async fn await_plan(&self, id: RunId) -> Result<Arc<Run>> {
        let arrival = async {
            loop {
                let changed = self.changed.notified();
                match self.table.lock().entries.get(&id) {
                    Some(Entry::Active(run)) => return Some(run.clone()),
                    Some(Entry::Ended(_)) => return None,
                    None => {}
                }
                changed.await;
            }
        };
        tokio::time::timeout(PLAN_PATIENCE, arrival).await.ok().flatten().ok_or_else(forgotten)
    }

    pub fn progress(&self, id: RunId, asker: ServerId) -> Result<Progress> {
        match self.table.lock().entries.get(&id) {
            Some(Entry::Active(run)) if run.parties().contains(&asker) => Ok(Progress::Running(run.tally())),
            Some(Entry::Ended(Some((outcome, parties)))) if parties.contains(&asker) => {
                // The outlines hold the scalar outputs, which are for the user alone.
                let is_coordinator = parties.last() == Some(&asker);
                let outputs = outcome.outputs.clone().map(|outputs| if is_coordinator { outputs } else { Vec::new() });
                let warnings = if is_coordinator { outcome.warnings.clone() } else { Vec::new() };
                Ok(Progress::Ended(Outcome { outputs, warnings, ..*outcome }))
            }
            _ => Err(forgotten()),
        }
    }
}

fn forgotten() -> Error {
    Error::not_found("its processor no longer has this run: it was restarted, or was cut off for too long")
        .remedy("run the workflow again")
}
