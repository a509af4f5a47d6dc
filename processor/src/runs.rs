//! The runs that a processor has in hand, and those that it has lately finished with.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use dunlin_common::access::User;
use dunlin_common::outcome::{Attempt, Ending, Outcome, Phase, Progress};
use dunlin_common::transport::{Member, Role};
use dunlin_common::{Error, Result, RunId, ServerId};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::run::Run;
use crate::salvage::Salvage;

/// Ended runs are remembered so that a late or repeated dispatch does not start them again.
const ENDED_RUNS_MAX: usize = 1024;

/// What the latest failed runs had done is kept for `dunlin retry`, for so long.
const SALVAGES_MAX: usize = 16;
const SALVAGE_LIFETIME: Duration = Duration::from_secs(24 * 3600);

#[derive(Default)]
pub struct Runs {
    table: Mutex<Table>,
    pub changed: Notify,
}

#[derive(Default)]
struct Table {
    active: BTreeMap<RunId, Arc<Run>>,
    ended: BTreeMap<RunId, Ended>,
    /// Oldest first, as are the salvages.
    endings: VecDeque<RunId>,
    salvages: VecDeque<(RunId, Instant, Arc<Salvage>)>,
}

struct Ended {
    attempt: Attempt,
    ending: Ending,
    outcome: Option<Outcome>,
    /// Its user and processors, unless word of its end was all that ever came.
    parties: Option<(User, Vec<ServerId>)>,
}

/// How an attempt stands to what this processor has.
pub enum Relation {
    Current(Arc<Run>),
    /// It is a later attempt at the plan of this one.
    Later(Arc<Run>),
    /// It has ended, or a later one has begun.
    Over,
    Unplanned,
}

impl Ended {
    fn rules_out(&self, attempt: Attempt) -> bool {
        match self.ending {
            Ending::Complete => attempt.edition <= self.attempt.edition,
            Ending::Cancelled => attempt.edition.number <= self.attempt.edition.number,
            Ending::Abandoned => attempt.edition <= self.attempt.edition,
            // A lead that was cut off fails, while the rest of the run goes on under another.
            Ending::Failed => attempt == self.attempt || attempt.edition < self.attempt.edition,
        }
    }
}

impl Table {
    fn relation(&self, id: RunId, attempt: Attempt) -> Relation {
        match self.active.get(&id) {
            Some(run) if run.attempt == attempt => Relation::Current(run.clone()),
            Some(run) if run.attempt > attempt => Relation::Over,
            Some(run) if run.attempt.edition == attempt.edition => Relation::Later(run.clone()),
            None if self.ended.get(&id).is_some_and(|ended| ended.rules_out(attempt)) => Relation::Over,
            _ => Relation::Unplanned,
        }
    }

    fn user(&self, id: RunId) -> Option<&User> {
        let ended = || self.ended.get(&id)?.parties.as_ref().map(|(user, _)| user);
        self.active.get(&id).map(|run| run.user()).or_else(ended)
    }

    fn take_salvage(&mut self, id: RunId) -> Option<Arc<Salvage>> {
        let at = self.salvages.iter().position(|(of, ..)| *of == id)?;
        self.salvages.remove(at).map(|(.., salvage)| salvage)
    }
}

impl Runs {
    pub fn relation(&self, id: RunId, attempt: Attempt) -> Relation {
        self.table.lock().relation(id, attempt)
    }

    /// What earlier plans of the run left. Fails if the id is that of another user's run.
    pub fn inherit(&self, id: RunId, user: &User) -> Result<Option<Arc<Salvage>>> {
        let table = self.table.lock();
        if table.user(id).is_some_and(|known| known != user) {
            return Err(Error::forbidden("another user's run has this id"));
        }
        let left = || table.salvages.iter().find(|(of, ..)| *of == id).map(|(.., salvage)| salvage.clone());
        Ok(table.active.get(&id).map(|run| run.salvage.clone()).or_else(left))
    }

    /// Stops the attempt that it replaces. False if it is known already, or is over.
    pub fn enter(&self, run: &Arc<Run>) -> bool {
        let (mut table, id) = (self.table.lock(), run.plan.run);
        if matches!(table.relation(id, run.attempt), Relation::Current(_) | Relation::Over) {
            return false;
        }
        table.take_salvage(id);
        let replaced = table.active.insert(id, run.clone());
        drop(table);
        if let Some(old) = replaced {
            old.stop(true);
            if !Arc::ptr_eq(&old.admission, &run.admission) {
                old.close();
            }
        }
        self.changed.notify_waiters();
        true
    }

    /// Says whether that stopped an attempt here.
    pub fn end(&self, id: RunId, attempt: Attempt, ending: Ending, outcome: Option<Outcome>) -> bool {
        let mut table = self.table.lock();
        let mut ended = Ended { attempt, ending, outcome, parties: None };
        let run = match (table.active.get(&id), table.ended.get(&id)) {
            (Some(run), _) if !ended.rules_out(run.attempt) => return false,
            (Some(_), _) => table.active.remove(&id),
            (None, Some(old))
                if old.rules_out(attempt) && (ending != Ending::Cancelled || old.ending != Ending::Failed) =>
            {
                return false;
            }
            (None, _) => None,
        };
        let known = table.ended.remove(&id);
        if known.is_none() {
            table.endings.push_back(id);
        }
        let parties = run.as_ref().map(|run| (run.user().clone(), run.plan.processors.clone()));
        ended.parties = parties.or(known.and_then(|known| known.parties));
        table.ended.insert(id, ended);
        if table.endings.len() > ENDED_RUNS_MAX
            && let Some(oldest) = table.endings.pop_front()
        {
            table.ended.remove(&oldest);
        }
        match (&run, ending) {
            (_, Ending::Complete | Ending::Cancelled) => drop(table.take_salvage(id)),
            (Some(run), _) if run.host.memory.has_room_to_spare() => {
                table.salvages.push_back((id, Instant::now(), run.salvage.clone()));
                if table.salvages.len() > SALVAGES_MAX {
                    table.salvages.pop_front();
                }
            }
            _ => {}
        }
        drop(table);
        if let Some(run) = &run {
            run.stop(ending == Ending::Complete);
            run.close();
        }
        self.changed.notify_waiters();
        run.is_some()
    }

    /// Whether a member has a say in the run: as one of its processors, or as a coordinator of its user's site.
    pub fn parts_of(&self, id: RunId, member: &Member) -> Option<[bool; 2]> {
        let table = self.table.lock();
        let ended = || table.ended.get(&id)?.parties.as_ref().map(|(user, processors)| (user, processors));
        let (user, processors) = table.active.get(&id).map(|run| (run.user(), &run.plan.processors)).or_else(ended)?;
        Some([processors.contains(&member.id), member.site == user.site && member.plays(Role::Coordinator)])
    }

    pub fn get(&self, id: RunId) -> Option<Arc<Run>> {
        self.table.lock().active.get(&id).cloned()
    }

    pub fn active(&self) -> usize {
        self.table.lock().active.len()
    }

    pub fn salvaged(&self) -> usize {
        self.table.lock().salvages.len()
    }

    pub fn forget_old_work(&self) {
        self.table.lock().salvages.retain(|(_, since, _)| since.elapsed() < SALVAGE_LIFETIME);
    }

    pub fn progress(&self, id: RunId, asker: &Member) -> Result<Progress> {
        let unknown = || Error::not_found("this processor has no such run");
        let [_, is_coordinator] = self.parts_of(id, asker).filter(|parts| parts.contains(&true)).ok_or_else(unknown)?;
        if let Some(run) = self.get(id) {
            let leading = || Phase::Leading(run.tally(), run.journal.lock().serial());
            let phase = if run.leads.load(Relaxed) { leading() } else { Phase::Following };
            return Ok(Progress { attempt: run.attempt, phase });
        }
        let table = self.table.lock();
        let Ended { attempt, ending, outcome, .. } = table.ended.get(&id).ok_or_else(unknown)?;
        // The outlines hold the scalar outputs, which are for the user alone.
        let outcome = outcome.clone().filter(|_| is_coordinator).map(Box::new);
        Ok(Progress { attempt: *attempt, phase: Phase::Ended(*ending, outcome) })
    }
}
