//! The lead's notes of how far it has got. Its deputies copy them, and a later lead walks the program
//! again, taking from them what is there and starting each loop at the round that was reached.

use std::ops::Bound;
use std::time::Duration;

use dunlin_common::checkpoint::{Checkpoint, Mark, Saved};
use dunlin_common::message::ProcessorRequest;
use dunlin_common::packed::Packed;
use dunlin_common::recipe::{Stage, Steps};
use dunlin_common::{Result, ServerId, Value};
use futures::future::join_all;

use crate::evaluate::Job;
use crate::recipe::{Recipe, malformed};
use crate::run::Run;

/// Larger values are made again rather than copied.
const MARK_BYTES_MAX: usize = 16 << 20;

/// Past this the journal stays as it is, and a loss takes the run back to that point.
const LINEAGE_BYTES_MAX: u64 = 64 << 20;
const STEP_BYTES: u64 = 200;

/// How long a new lead waits to hear whether another processor has got further.
const GATHERING_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Journal {
    checkpoint: Checkpoint,
    lineage_bytes: u64,
    /// Some of it is an earlier lead's.
    is_resumed: bool,
}

impl Journal {
    pub fn serial(&self) -> u64 {
        self.checkpoint.serial
    }

    pub fn lineage(&self) -> Vec<(Stage, Steps)> {
        self.checkpoint.lineage.clone()
    }

    pub fn note_held(&mut self, stage: Stage, steps: Steps) {
        self.lineage_bytes += steps.value_bytes() + STEP_BYTES * steps.0.len() as u64;
        if self.lineage_bytes <= LINEAGE_BYTES_MAX {
            self.checkpoint.lineage.push((stage, steps));
        }
    }
}

impl Run {
    pub fn checkpoint(&self) -> Checkpoint {
        self.completed(self.journal.lock().checkpoint.clone())
    }

    pub fn take_checkpoint(&self) -> Checkpoint {
        self.completed(std::mem::take(&mut self.journal.lock().checkpoint))
    }

    fn completed(&self, checkpoint: Checkpoint) -> Checkpoint {
        Checkpoint { tally: self.tally(), warnings: self.salvage.warnings(), ..checkpoint }
    }

    /// Notes what a stage has come to after `count` rounds, in place of all that was noted within it.
    pub fn mark(&self, stage: &Stage, count: usize, values: &[Value]) {
        let (mut saved, is_small) = (Vec::new(), values.iter().map(Value::bytes).sum::<usize>() <= MARK_BYTES_MAX);
        let is_saved = is_small && values.iter().try_for_each(|value| self.save(value, &mut saved)).is_ok();
        let journal = &mut *self.journal.lock();
        let marks = &mut journal.checkpoint.marks;
        if journal.lineage_bytes > LINEAGE_BYTES_MAX || marks.get(stage).is_some_and(|mark| mark.count == count) {
            return;
        }
        let later = marks.range((Bound::Excluded(stage), Bound::Unbounded)).map(|(inner, _)| inner);
        let within: Vec<Stage> = later.take_while(|inner| inner.is_within(stage)).cloned().collect();
        within.iter().for_each(|inner| _ = marks.remove(inner));
        if is_saved {
            marks.insert(stage.clone(), Mark { count, values: saved });
            journal.checkpoint.serial += 1;
        }
    }

    fn save(&self, value: &Value, saved: &mut Vec<Saved>) -> Result<()> {
        let node = match (Packed::new(value, &self.known), value) {
            (Ok(packed), _) => Saved::Whole(packed),
            (_, Value::Record(record)) => {
                record.0.iter().try_for_each(|(_, field)| self.save(field, saved))?;
                Saved::Record(record.0.iter().map(|(name, _)| name.to_string()).collect())
            }
            _ => Saved::Distributed(Recipe::of(value)?.pack(self)?),
        };
        saved.push(node);
        Ok(())
    }
}

impl Job {
    /// What an earlier lead noted of a stage that has so many values.
    pub async fn recall(&self, stage: &Stage, width: usize) -> Result<Option<(usize, Vec<Value>)>> {
        let mark = {
            let journal = self.run.journal.lock();
            journal.is_resumed.then(|| journal.checkpoint.marks.get(stage).cloned()).flatten()
        };
        let Some(Mark { count, values }) = mark else { return Ok(None) };
        let mut stack = Vec::new();
        for saved in values {
            let value = match saved {
                Saved::Whole(packed) => packed.unpack(&self.run.known)?,
                Saved::Distributed(steps) => Value::Distributed(self.unpack(steps).await?),
                Saved::Record(names) => {
                    let first = stack.len().checked_sub(names.len()).ok_or_else(malformed)?;
                    Value::Record(names.into_iter().zip(stack.drain(first..)).collect()).within_depth()?
                }
            };
            stack.push(value);
        }
        if stack.len() == width { Ok(Some((count, stack))) } else { Err(malformed()) }
    }
}

/// Keeps a processor's checkpoint if it has got further. Failing costs only work that is repeated later.
pub async fn copy_from(run: &Run, server: ServerId) {
    let request =
        ProcessorRequest::Checkpoint { run: run.plan.run, attempt: run.attempt, serial: run.salvage.serial() };
    if let Ok(Some(checkpoint)) = run.host.transport.ask(server, &request).await {
        run.salvage.offer(checkpoint);
    }
}

/// Starts a lead that is not the run's first from the furthest checkpoint that it can find.
pub async fn resume(run: &Run) {
    if run.attempt.term == 0 && run.attempt.edition.number == 0 {
        return;
    }
    let is_worth_asking = |id: &&ServerId| {
        let led_last = run.attempt.term.checked_sub(1).is_some_and(|term| run.plan.lead(term) == **id);
        **id != run.me.id && !led_last && run.host.transport.member(**id).is_some_and(|member| member.alive)
    };
    let copies = join_all(run.plan.processors.iter().filter(is_worth_asking).map(|&id| copy_from(run, id)));
    _ = tokio::time::timeout(GATHERING_PATIENCE, copies).await;
    let mut checkpoint = run.salvage.checkpoint();
    // A new plan counts only its own steps.
    if run.attempt.term > 0 {
        run.count(checkpoint.tally);
    }
    let mut journal = Journal { is_resumed: true, ..Journal::default() };
    checkpoint.lineage.drain(..).for_each(|(stage, steps)| journal.note_held(stage, steps));
    (journal.checkpoint.serial, journal.checkpoint.marks) = (checkpoint.serial, checkpoint.marks);
    *run.journal.lock() = journal;
}
