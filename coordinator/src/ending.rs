//! How a run ends at its coordinator: by its lead's report, or by giving it up.

use std::sync::Arc;
use std::time::Duration;

use dunlin_common::api::{Content, Output, State};
use dunlin_common::ids::{DataId, DataUri};
use dunlin_common::message::{LONG_PATIENCE, ProcessorRequest};
use dunlin_common::outcome::{Attempt, Copies, Ending, Outcome};
use dunlin_common::{Error, Kind, Result, ServerId, naming};
use futures::future::join_all;
use tokio::time::timeout;

use crate::names::Name;
use crate::records::{Entry, Record};
use crate::{Coordinator, age_seconds};

/// How long `cancel` waits to hear that processors have stopped.
const DISMISSAL_PATIENCE: Duration = Duration::from_secs(2);

const UNNAMED: &str = "its outputs get their names once the coordinator that took the run is back";

impl Coordinator {
    /// A run that was given up for lost is complete after all if its lead says so.
    pub(crate) fn conclude(self: &Arc<Self>, entry: &Entry, lead: ServerId, outcome: Outcome, copies: Copies) {
        let url = self.transport.member(lead).map(|lead| lead.url).unwrap_or_default();
        let has_ended = self.records.finish(entry, |record| {
            let is_news = match (&outcome.outputs, record.run.state) {
                (_, State::Complete | State::Cancelled) | (Err(_), State::Failed) => false,
                (Ok(_), _) => true,
                (Err(_), _) => outcome.attempt.edition.number >= record.edition.number,
            };
            if !is_news {
                return false;
            }
            let run = &mut record.run;
            let stats = &mut run.stats;
            (stats.steps, stats.bytes_between_sites) = (outcome.tally.steps, outcome.tally.bytes_between_sites);
            stats.coordinator_messages += 1;
            stats.seconds += outcome.seconds;
            run.warnings.extend(outcome.warnings);
            (run.missing, record.lead) = (outcome.missing, Some(lead));
            match outcome.outputs {
                Ok(outputs) => {
                    let id = run.run;
                    let uri =
                        |name: &str| DataUri { url: url.clone(), id: DataId::Output { run: id, name: name.into() } };
                    let output =
                        |(name, outline): (String, _)| (name.clone(), Output::new(uri(&name).to_string(), outline));
                    (run.state, run.error, run.outputs) =
                        (State::Complete, None, outputs.into_iter().map(output).collect());
                    run.warnings.extend(record.submission.publish.as_ref().map(|_| UNNAMED.into()));
                    if lead != self.transport.me().id {
                        self.records.keep_copies(id, &copies);
                    }
                    self.publish_if_due(record);
                }
                Err(error) => (record.run.state, record.run.error) = (State::Failed, Some(self.explain(record, error))),
            }
            true
        });
        if has_ended {
            self.spread_end(entry, copies);
        }
    }

    /// Processors know pieces only by number.
    fn explain(&self, record: &Record, error: Error) -> String {
        if !matches!(error.kind(), Kind::Missing | Kind::Unreachable) {
            return error.to_string();
        }
        let is_up = |id: &ServerId| self.transport.member(*id).is_some_and(|member| member.alive);
        let is_there =
            |id: ServerId| self.transport.member(id).is_some_and(|member| Some(&*member.site_name) == error.site());
        let mut holders: Vec<_> = record.holders.iter().filter(|(servers, _)| is_there(servers[0])).collect();
        if holders.iter().any(|(servers, _)| !servers.iter().any(is_up)) {
            holders.retain(|(servers, _)| !servers.iter().any(is_up));
        }
        let pieces: Vec<&str> =
            holders.iter().map(|(_, pieces)| &**pieces).filter(|pieces| !pieces.is_empty()).collect();
        let error = if pieces.is_empty() || error.hint().is_some() { error } else { error.adding(pieces.join("; ")) };
        let id = record.run.run;
        error.remedy(format!("once it is back, `dunlin retry {id}` goes on from the work that was done; with `--partial` it does without them")).to_string()
    }

    /// Before the run shows as complete, so that whoever waits for it finds the names.
    pub(crate) fn publish_if_due(&self, record: &mut Record) {
        let is_due =
            record.run.state == State::Complete && !record.is_published && record.home == self.transport.me().id;
        if let Some(name) = record.submission.publish.clone().filter(|_| is_due) {
            record.run.warnings.retain(|warning| warning != UNNAMED);
            (record.run.error, record.is_published) =
                (self.publish(&name, record).err().map(|error| error.to_string()), true);
        }
    }

    fn publish(&self, name: &str, Record { run, allow, lead, .. }: &mut Record) -> Result<()> {
        let (me, lead) = (self.transport.me(), lead.ok_or_else(|| Error::internal("a complete run has no lead"))?);
        let is_data = |(_, output): &(&String, &mut Output)| {
            matches!(output.content, Content::Array { .. } | Content::Set { .. })
        };
        let (author, outputs): (_, Vec<_>) = (me.user(&run.user), run.outputs.iter_mut().filter(is_data).collect());
        let entry = |(output, _): &(&String, _)| Name {
            author: author.clone(),
            run: run.run,
            lead,
            output: String::clone(output),
            allow: allow.clone(),
        };
        let names = self.names.publish(name, outputs.iter().map(entry).collect())?;
        let site = naming::site_label(&self.transport.members(), me.site);
        for ((_, output), name) in outputs.into_iter().zip(names) {
            output.published = Some(format!("{site}/{name}"));
        }
        Ok(())
    }

    /// Ends a run that its lead has not: as failed with an `error`, and otherwise as cancelled.
    pub(crate) async fn abandon(self: &Arc<Self>, entry: &Entry, error: Option<Error>, dismisses: bool) {
        let (state, ending) =
            if error.is_some() { (State::Failed, Ending::Abandoned) } else { (State::Cancelled, Ending::Cancelled) };
        let has_ended = self.records.finish(entry, |record| {
            if record.run.state.has_ended() {
                return false;
            }
            record.run.stats.seconds = age_seconds(&record.run);
            record.run.stats.coordinator_messages += if dismisses { record.processors.len() as u64 } else { 0 };
            (record.run.state, record.run.error) = (state, error.map(|error| self.explain(record, error)));
            true
        });
        if has_ended {
            self.spread_end(entry, Copies::default());
        }
        let Record { run, processors, edition, .. } = entry.borrow().clone();
        // A run that was given up for lost may still be going.
        if dismisses && (has_ended || (run.state == State::Failed && state == State::Cancelled)) {
            let transport = self.transport.clone();
            // A lead that missed this would work on for nobody, so it is repeated in the background.
            let dismissal = tokio::spawn(async move {
                let end = ProcessorRequest::End { run: run.run, attempt: Attempt::first(edition), ending };
                join_all(processors.iter().map(|&processor| transport.insist::<_, ()>(processor, &end, LONG_PATIENCE)))
                    .await
            });
            _ = timeout(DISMISSAL_PATIENCE, dismissal).await;
        }
    }
}
