//! A run's life at its coordinator: one message to each processor, and one back from the lead.
//! In between the coordinator only looks on, and the run never waits for it.

use std::sync::Arc;
use std::time::Duration;

use dunlin_common::access::Rule;
use dunlin_common::api::{Content, Output, State, Submission};
use dunlin_common::grant::Terms;
use dunlin_common::ids::{self, DataId, DataUri};
use dunlin_common::message::{LONG_PATIENCE, ProcessorRequest};
use dunlin_common::outcome::{Outcome, Progress, Tally};
use dunlin_common::plan::LEAD;
use dunlin_common::{Error, Kind, Result, naming};
use futures::future::{join_all, try_join_all};
use tokio::time::{Instant, sleep, timeout};

use crate::catalogue::PATIENCE;
use crate::names::Name;
use crate::records::{Entry, Record};
use crate::{Coordinator, age_seconds, planner, preview, reaches};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Polls in a row that the lead must miss. They are counted rather than timed, so that a
/// coordinator that was itself paused does not take the lead for dead.
const POLL_MISSES_MAX: usize = 3;

/// How long it waits when no processor at all answers, as it may be the one that is cut off.
const CUT_OFF_PATIENCE: Duration = Duration::from_secs(20);

/// How long `cancel` waits to hear that processors have stopped.
const DISMISSAL_PATIENCE: Duration = Duration::from_secs(2);

impl Coordinator {
    /// With no submission, the run was dispatched before this server last started.
    pub(crate) async fn conduct(self: Arc<Self>, entry: Entry, submission: Option<Submission>) {
        let life = async {
            if let Some(submission) = submission {
                self.dispatch(&entry, &submission).await?;
            }
            self.watch(&entry).await
        };
        let result = tokio::select! {
            biased;
            () = reaches(&entry, State::has_ended) => Ok(()),
            result = life => result,
        };
        if let Err(error) = result {
            self.abandon(&entry, State::Failed, Some(error)).await;
        }
    }

    async fn dispatch(&self, entry: &Entry, submission: &Submission) -> Result<()> {
        let (began, (user, id)) = (Instant::now(), {
            let record = entry.borrow();
            (record.run.user.clone(), record.run.run)
        });
        let planned = planner::plan(&self.catalogue, &user, id, submission).await?;
        preview::preview(&planned)?;
        let allow = Rule::parse(&submission.allow, &self.transport.members())?;
        if let Some(name) = &submission.publish {
            ids::check_name("data set", name)?;
            self.catalogue.check_free(name, &user).await?;
        }
        let mut saved = Err(Error::cancelled());
        entry.send_modify(|record| {
            if record.run.state.has_ended() {
                return;
            }
            record.processors.clone_from(&planned.plan.processors);
            record.publish = submission.publish.clone().map(|name| (name, allow));
            record.lead_url.clone_from(&planned.processors[LEAD].url);
            record.run.warnings.clone_from(&planned.warnings);
            let stats = &mut record.run.stats;
            (stats.pieces, stats.sites, stats.bytes_at_sites) = (planned.pieces(), planned.sites(), planned.file_bytes);
            stats.coordinator_messages = planned.processors.len() as u64;
            stats.seconds = began.elapsed().as_secs_f64();
            // After a restart the lead is asked about it, whether or not the plan got there.
            let mut on_disk = record.clone();
            on_disk.run.state = State::Running;
            saved = self.records.save(&on_disk);
        });
        saved?;
        tracing::info!(run = %id, workflow = submission.workflow, pieces = planned.pieces(), "dispatching");
        let grant = Terms::new(&*self.transport, &user, &planned.plan).sign(&*self.transport);
        let request = ProcessorRequest::Dispatch(planned.plan.clone(), Box::new(grant));
        try_join_all(
            planned
                .plan
                .processors
                .iter()
                .map(|&processor| self.transport.insist::<_, ()>(processor, &request, PATIENCE)),
        )
        .await?;
        entry.send_if_modified(|record| {
            let is_queued = record.run.state == State::Queued;
            if is_queued {
                record.run.state = State::Running;
            }
            is_queued
        });
        Ok(())
    }

    /// Notices a lead that has died, and an outcome whose report was lost.
    async fn watch(&self, entry: &Entry) -> Result<()> {
        let (processors, run) = {
            let record = entry.borrow();
            (record.processors.clone(), record.run.run)
        };
        let poll = ProcessorRequest::Progress { run };
        let (mut misses, mut others_answer) = (Vec::new(), false);
        loop {
            sleep(POLL_INTERVAL).await;
            if let Some(gone) = processors.iter().find(|&&processor| self.transport.member(processor).is_none()) {
                return Err(Error::forbidden(format!(
                    "the run's processor {gone:?} is no longer in this site's federation"
                ))
                .remedy("it has been blocked, or one of the two has left; `dunlin peers` lists who is still there"));
            }
            match self.transport.ask(processors[LEAD], &poll).await {
                Ok(Progress::Running(tally)) => {
                    misses.clear();
                    entry.send_if_modified(|record| {
                        !record.run.state.has_ended() && {
                            count(record, tally);
                            true
                        }
                    });
                }
                Ok(Progress::Ended(outcome)) => {
                    self.conclude(entry, outcome);
                    return Ok(());
                }
                Err(error) if error.kind() == Kind::Unreachable => {
                    misses.push(Instant::now());
                    if misses.len() >= POLL_MISSES_MAX && (others_answer || misses[0].elapsed() > CUT_OFF_PATIENCE) {
                        return Err(error);
                    }
                    let others =
                        join_all(processors[1..].iter().map(|&other| self.transport.ask::<_, Progress>(other, &poll)))
                            .await;
                    others_answer = others
                        .iter()
                        .any(|answer| !answer.as_ref().is_err_and(|error| error.kind() == Kind::Unreachable));
                }
                Err(error) => return Err(error),
            }
        }
    }

    pub(crate) fn conclude(&self, entry: &Entry, outcome: Outcome) {
        self.records.finish(entry, |record| {
            count(record, outcome.tally);
            let run = &mut record.run;
            run.stats.coordinator_messages += 1;
            run.stats.seconds += outcome.seconds;
            run.warnings.extend(outcome.warnings);
            match outcome.outputs {
                Ok(outputs) => {
                    let uri = |name: &str| DataUri {
                        url: record.lead_url.clone(),
                        id: DataId::Output { run: run.run, name: name.into() },
                    };
                    run.outputs = outputs
                        .into_iter()
                        .map(|(name, outline)| (name.clone(), Output::new(uri(&name).to_string(), outline)))
                        .collect();
                    run.state = State::Complete;
                    record.run.error = self.publish(record).err().map(|error| error.to_string());
                }
                Err(error) => (run.state, run.error) = (State::Failed, Some(error.to_string())),
            }
        });
    }

    /// Before the run shows as complete, so that whoever waits for it finds the names.
    fn publish(&self, Record { run, publish, processors, .. }: &mut Record) -> Result<()> {
        let (Some((name, allow)), me) = (publish, self.transport.me()) else { return Ok(()) };
        let is_data = |(_, output): &(&String, &mut Output)| {
            matches!(output.content, Content::Array { .. } | Content::Set { .. })
        };
        let outputs: Vec<_> = run.outputs.iter_mut().filter(is_data).collect();
        let (author, lead) = (me.user(&run.user), processors[LEAD]);
        let entry = |(output, _): &(&String, _)| Name {
            author: author.clone(),
            run: run.run,
            lead,
            output: String::clone(output),
            allow: allow.clone(),
        };
        let (names, site) = (
            self.names.publish(name, outputs.iter().map(entry).collect())?,
            naming::site_label(&self.transport.members(), me.site),
        );
        outputs
            .into_iter()
            .zip(names)
            .for_each(|((_, output), name)| output.published = Some(format!("{site}/{name}")));
        Ok(())
    }

    /// Ends a run that its lead has not, and has every processor let go of it.
    pub(crate) async fn abandon(&self, entry: &Entry, state: State, error: Option<Error>) {
        let ended_now = self.records.finish(entry, |record| {
            record.run.stats.seconds = age_seconds(&record.run);
            record.run.stats.coordinator_messages += record.processors.len() as u64;
            (record.run.state, record.run.error) = (state, error.map(|error| error.to_string()));
        });
        if ended_now {
            let (processors, run) = {
                let record = entry.borrow();
                (record.processors.clone(), record.run.run)
            };
            let transport = self.transport.clone();
            // A lead that missed this would work on for nobody, so it is repeated in the background.
            let dismissal = tokio::spawn(async move {
                let end = ProcessorRequest::End { run, complete: false };
                join_all(processors.iter().map(|&processor| transport.insist::<_, ()>(processor, &end, LONG_PATIENCE)))
                    .await
            });
            _ = timeout(DISMISSAL_PATIENCE, dismissal).await;
        }
    }
}

fn count(record: &mut Record, tally: Tally) {
    (record.run.stats.steps, record.run.stats.bytes_between_sites) = (tally.steps, tally.bytes_between_sites);
}
