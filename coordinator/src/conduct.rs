//! A run's life at each of its site's coordinators. They only look on, unless no processor has the
//! run any more: then the first of them that is up makes a new plan.

use std::sync::Arc;
use std::time::Duration;

use dunlin_common::api::State;
use dunlin_common::limits::seconds;
use dunlin_common::message::ProcessorRequest;
use dunlin_common::outcome::{Attempt, Copies, Ending, Outcome, Phase, Progress};
use dunlin_common::{Error, Kind, Result, ServerId};
use futures::future::join_all;
use tokio::time::{Instant, sleep};

use crate::records::Entry;
use crate::{Coordinator, reaches};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const POLL_PATIENCE: Duration = Duration::from_millis(2500);

/// A run that is lost this often may be what brings its processors down.
const DISPATCHES_MAX: u32 = 5;

/// What the processors say of a run.
enum Sighting {
    Going,
    Ended(ServerId, Box<Outcome>),
    Cancelled,
    /// With why its last lead gave it up, if a new plan may do better.
    Nowhere(Option<Error>),
}

impl Coordinator {
    pub(crate) async fn conduct(self: Arc<Self>, entry: Entry) {
        let life = tokio::select! {
            biased;
            () = reaches(&entry, |record| record.run.state.has_ended()) => Ok(()),
            life = self.see_through(&entry) => life,
        };
        if let Err(error) = life {
            // Those that do not answer may be at work on it, and it is complete after all if they say so.
            let is_out_of_reach = matches!(error.kind(), Kind::Unreachable | Kind::Missing);
            self.abandon(&entry, Some(error), !is_out_of_reach).await;
        }
    }

    async fn see_through(self: &Arc<Self>, entry: &Entry) -> Result<()> {
        let (me, mut lost_since) = (self.transport.me().id, None);
        loop {
            let (is_planned, is_own) = {
                let record = entry.borrow();
                (!record.processors.is_empty(), record.edition.issuer == me)
            };
            let sighting = if is_planned { self.look(entry).await? } else { Sighting::Nowhere(None) };
            match sighting {
                Sighting::Going => lost_since = None,
                Sighting::Ended(lead, outcome) => self.conclude(entry, lead, *outcome, Copies::default()),
                Sighting::Cancelled => self.abandon(entry, None, false).await,
                Sighting::Nowhere(cause) => {
                    let is_new = is_own && !is_planned;
                    // One silence may be this server's own fault, or a plan on its way.
                    let is_sure = lost_since.is_some() || cause.is_some();
                    let since = *lost_since.get_or_insert_with(Instant::now);
                    if (is_new || (is_sure && self.is_first_in_line(entry).await))
                        && self.plan_anew(entry, since, cause).await?
                    {
                        lost_since = None;
                    }
                }
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// False while it is waiting for a site.
    async fn plan_anew(self: &Arc<Self>, entry: &Entry, since: Instant, cause: Option<Error>) -> Result<bool> {
        if entry.borrow().dispatches >= DISPATCHES_MAX {
            let lost = Error::internal(format!("the run's processors have lost it {DISPATCHES_MAX} times"));
            return Err(cause.unwrap_or(lost).remedy("their logs say why; `dunlin retry` tries again"));
        }
        let error = match self.dispatch(entry).await {
            Err(error) if matches!(error.kind(), Kind::Unreachable | Kind::Missing | Kind::Outdated) => error,
            dispatched => return dispatched.map(|()| true),
        };
        if since.elapsed() >= seconds(self.limits.holder_wait_seconds) {
            return Err(error);
        }
        entry.send_modify(|record| record.run.waiting = (!record.run.state.has_ended()).then(|| error.to_string()));
        if entry.borrow().is_starting {
            self.records.change(entry, |_| true)?;
            let record = entry.borrow().clone();
            self.spread(&record, &Copies::default()).await;
            entry.send_modify(|record| record.is_starting = false);
        }
        Ok(false)
    }

    async fn look(&self, entry: &Entry) -> Result<Sighting> {
        let (id, processors, lead, edition, is_partial) = {
            let record = entry.borrow();
            (record.run.run, record.processors.clone(), record.lead, record.edition, record.submission.partial)
        };
        if let Some(gone) = processors.iter().find(|&&processor| self.transport.member(processor).is_none()) {
            return Err(Error::forbidden(format!(
                "the run's processor {gone:?} is no longer in this site's federation"
            ))
            .remedy("it has been blocked, or one of the two has left; `dunlin peers` lists who is still there"));
        }
        let poll = ProcessorRequest::Progress { run: id };
        let ask = async |server: ServerId| {
            let progress: Progress = self.transport.ask_within(server, &poll, POLL_PATIENCE).await.ok()?;
            let is_complete = matches!(progress.phase, Phase::Ended(Ending::Complete, _));
            (is_complete || progress.attempt.edition.number >= edition.number).then_some((server, progress))
        };
        let mut heard = Vec::from_iter(ask(lead.unwrap_or(processors[0])).await);
        if !matches!(heard[..], [(_, Progress { phase: Phase::Leading(..), .. })]) {
            let others: Vec<_> = processors.iter().filter(|id| Some(**id) != lead).copied().map(ask).collect();
            heard.extend(join_all(others).await.into_iter().flatten());
        }

        let (mut failure, mut active) = (None::<(ServerId, Box<Outcome>)>, Vec::new());
        let mut over: Vec<Attempt> = Vec::new();
        for (server, Progress { attempt, phase }) in heard {
            match phase {
                Phase::Ended(Ending::Complete, Some(outcome)) => return Ok(Sighting::Ended(server, outcome)),
                Phase::Ended(Ending::Cancelled, _) => return Ok(Sighting::Cancelled),
                Phase::Ended(_, outcome) => {
                    over.push(attempt);
                    failure = outcome
                        .map(|outcome| (server, outcome))
                        .into_iter()
                        .chain(failure)
                        .max_by_key(|(_, one)| one.attempt);
                }
                Phase::Following => active.push(attempt),
                Phase::Leading(tally, _) => {
                    active.push(attempt);
                    entry.send_if_modified(|record| {
                        let stats = &mut record.run.stats;
                        if !record.run.state.has_ended() {
                            (stats.steps, stats.bytes_between_sites, record.lead) =
                                (tally.steps, tally.bytes_between_sites, Some(server));
                        }
                        false
                    });
                }
            }
        }
        // A lead that was cut off fails, while the rest of the run goes on under another.
        if active.iter().any(|attempt| !over.contains(attempt)) {
            return Ok(Sighting::Going);
        }
        let Some((server, outcome)) = failure else { return Ok(Sighting::Nowhere(None)) };
        Ok(match &outcome.outputs {
            Err(error) if error.kind() == Kind::Outdated || (is_partial && error.kind() == Kind::Missing) => {
                Sighting::Nowhere(Some(error.clone()))
            }
            _ => Sighting::Ended(server, outcome),
        })
    }

    /// Whether it falls to this coordinator to plan again: none before it answers, and none knows more.
    async fn is_first_in_line(self: &Arc<Self>, entry: &Entry) -> bool {
        let record = entry.borrow().clone();
        let answered = self.exchange(record.run.run, Some(&record)).await;
        let place = |id: ServerId| (id != record.edition.issuer, id);
        let me = self.transport.me().id;
        entry.borrow().rank() == record.rank()
            && record.run.state != State::Complete
            && answered.into_iter().all(|other| place(me) < place(other))
    }
}
