//! The work of a run that outlasts an attempt: for a request that is repeated, a lead that takes
//! over, or `dunlin retry`. Results are filed under all that they were made from, so they suit any attempt.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use dunlin_common::checkpoint::Checkpoint;
use dunlin_common::plan::Plan;
use dunlin_common::{Digest, Result, Value, codec};
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use crate::evaluate::Job;
use crate::recipe::Recipe;

/// Of the tasks that nobody is working on, the latest are kept, up to these.
const TASKS_MAX: usize = 16;
const TASK_BYTES_MAX: usize = 32 << 20;

/// More than anyone reads. Each distinct text counts once.
const WARNINGS_MAX: usize = 100;

pub struct Salvage {
    pub plan: Arc<Plan>,
    /// The latest last.
    tasks: Mutex<VecDeque<(Digest, Arc<Task>)>>,
    checkpoint: Mutex<Checkpoint>,
    warnings: Mutex<BTreeSet<String>>,
}

/// Which of a task's lists of pieces, and from where to where in it.
pub type Span = [usize; 3];

#[derive(Default)]
struct Task {
    turn: Arc<tokio::sync::Mutex<()>>,
    done: Mutex<BTreeMap<Span, Value>>,
}

/// The sole right to work on a task, which lasts until the last thread that is on it has stopped.
#[derive(Clone)]
pub struct Work {
    task: Arc<Task>,
    _turn: Arc<OwnedMutexGuard<()>>,
}

impl Work {
    pub fn is_begun(&self) -> bool {
        !self.task.done.lock().is_empty()
    }

    pub fn take(&self, span: Span) -> Option<Value> {
        self.task.done.lock().remove(&span)
    }

    /// For a task that goes through one list from its start.
    pub fn furthest(&self) -> Option<(usize, Value)> {
        self.task.done.lock().last_key_value().map(|([.., end], value)| (*end, value.clone()))
    }

    pub fn put(&self, span: Span, value: Value) {
        self.task.done.lock().insert(span, value);
    }
}

impl Job {
    /// Waits for anyone who is doing this with that recipe, and then goes on from where they got to.
    pub async fn work(&self, recipe: &Recipe, what: &(impl serde::Serialize + Sync)) -> Result<Work> {
        // A held value is named only by its stage, which another attempt may have filled otherwise.
        let attempt = recipe.has_held.then_some(self.run.attempt);
        let key = Digest::of(&codec::encode(&(recipe.pack(&self.run)?, attempt, what)));
        let task = self.run.salvage.task(key, self.run.host.memory.has_room_to_spare());
        Ok(Work { _turn: Arc::new(task.turn.clone().lock_owned().await), task })
    }
}

impl Salvage {
    pub fn new(plan: Arc<Plan>) -> Arc<Self> {
        Arc::new(Self { plan, tasks: Mutex::default(), checkpoint: Mutex::default(), warnings: Mutex::default() })
    }

    fn task(&self, key: Digest, has_room: bool) -> Arc<Task> {
        let mut tasks = self.tasks.lock();
        let known = tasks.iter().position(|(known, _)| *known == key).and_then(|at| tasks.remove(at));
        let (mut count, mut bytes) = (0, 0);
        let is_kept = |(_, task): &(Digest, Arc<Task>)| {
            Arc::strong_count(task) > 1 || {
                (count, bytes) = (count + 1, bytes + task.done.lock().values().map(Value::bytes).sum::<usize>());
                has_room && count <= TASKS_MAX && bytes <= TASK_BYTES_MAX
            }
        };
        let kept: Vec<_> = tasks.drain(..).rev().filter(is_kept).collect();
        let task = known.map(|(_, task)| task).unwrap_or_default();
        tasks.extend(kept.into_iter().rev().chain([(key, task.clone())]));
        task
    }

    pub fn serial(&self) -> u64 {
        self.checkpoint.lock().serial
    }

    pub fn checkpoint(&self) -> Checkpoint {
        self.checkpoint.lock().clone()
    }

    /// Keeps whichever has got further.
    pub fn offer(&self, checkpoint: Checkpoint) {
        self.warn(checkpoint.warnings.iter().cloned());
        let mut known = self.checkpoint.lock();
        if checkpoint.serial > known.serial {
            *known = checkpoint;
        }
    }

    pub fn warn(&self, warnings: impl IntoIterator<Item = String>) {
        for warning in warnings {
            let mut known = self.warnings.lock();
            known.insert(warning);
            if known.len() > WARNINGS_MAX {
                known.pop_last();
            }
        }
    }

    /// Those of this processor and of all that have answered it, in an order that timing does not change.
    pub fn warnings(&self) -> Vec<String> {
        self.warnings.lock().iter().cloned().collect()
    }
}
