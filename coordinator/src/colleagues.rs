//! A site's coordinators share their run records, so that any of them can stand in for another.

use std::sync::Arc;
use std::time::Duration;

use dunlin_common::api::State;
use dunlin_common::message::CoordinatorRequest;
use dunlin_common::outcome::Copies;
use dunlin_common::task::in_place;
use dunlin_common::transport::{Member, Role};
use dunlin_common::{Error, Result, RunId, ServerId};
use futures::future::join_all;

use crate::Coordinator;
use crate::records::{Entry, Record};

/// How long a run's start waits for a colleague, which otherwise asks when it needs to know.
const START_PATIENCE: Duration = Duration::from_secs(1);
const QUESTION_PATIENCE: Duration = Duration::from_millis(2500);

/// How long word of an end is repeated. A colleague that misses it asks when it finds the run gone.
const END_PATIENCE: Duration = Duration::from_secs(60);

impl Coordinator {
    pub(crate) fn colleagues(&self) -> Vec<Member> {
        let (me, mut others) = (self.transport.me(), self.catalogue.playing(Role::Coordinator));
        others.retain(|other| other.site == me.site && other.id != me.id);
        others
    }

    /// Returns once each colleague that is up has the record on its disk.
    pub(crate) async fn spread(&self, record: &Record, copies: &Copies) {
        let others: Vec<Member> = self.colleagues().into_iter().filter(|other| other.alive).collect();
        if !others.is_empty() {
            let request = CoordinatorRequest::Record {
                run: record.run.run,
                record: Some(record.to_json()),
                copies: copies.clone(),
            };
            let tell =
                |other: &Member| self.transport.insist::<_, Option<String>>(other.id, &request, START_PATIENCE / 4);
            _ = tokio::time::timeout(START_PATIENCE, join_all(others.iter().map(tell))).await;
        }
    }

    pub(crate) fn spread_end(self: &Arc<Self>, entry: &Entry, copies: Copies) {
        let (others, record, transport) = (self.colleagues(), entry.borrow().clone(), self.transport.clone());
        // A colleague that was out of reach may know better than a failure.
        let patience = if record.run.state == State::Failed { Duration::ZERO } else { END_PATIENCE };
        if !others.is_empty() {
            let request = CoordinatorRequest::Record { run: record.run.run, record: Some(record.to_json()), copies };
            let busy = self.telling.clone();
            tokio::spawn(async move {
                let tell = |other: &Member| transport.insist::<_, Option<String>>(other.id, &request, patience);
                let mut told = std::pin::pin!(join_all(others.iter().map(tell)));
                if tokio::time::timeout(START_PATIENCE, &mut told).await.is_err() {
                    drop(busy);
                    told.await;
                }
            });
        }
    }

    /// Trades records of a run with every colleague, and gives those that answered with one.
    pub(crate) async fn exchange(self: &Arc<Self>, run: RunId, own: Option<&Record>) -> Vec<ServerId> {
        let request = CoordinatorRequest::Record { run, record: own.map(Record::to_json), copies: Copies::default() };
        let trade = async |other: Member| {
            let theirs: Option<String> = self.transport.ask_within(other.id, &request, QUESTION_PATIENCE).await.ok()?;
            self.merge(run, &theirs?, &Copies::default()).ok().map(|_| other.id)
        };
        let trades: Vec<_> = self.colleagues().into_iter().map(trade).collect();
        join_all(trades).await.into_iter().flatten().collect()
    }

    pub(crate) fn merge(self: &Arc<Self>, id: RunId, json: &str, copies: &Copies) -> Result<Entry> {
        let theirs = Record::from_json(json).and_then(|record| {
            let is_sound = record.run.run == id && record.holders.iter().all(|(servers, _)| !servers.is_empty());
            is_sound.then_some(record).ok_or_else(|| Error::invalid("the record is malformed"))
        })?;
        let (entry, is_new) =
            self.records.get_or(id, Some(Record { is_unsaved: true, ..theirs.clone() }))?.expect("one was given");
        if theirs.run.state == State::Complete && theirs.lead != Some(self.transport.me().id) {
            in_place(|| self.records.keep_copies(id, copies));
        }
        let mut was_idle = is_new;
        self.records.finish(&entry, |ours| {
            let is_news = is_new || (theirs.rank() > ours.rank() && theirs.run.user == ours.run.user);
            if is_news {
                was_idle |= ours.run.state.has_ended();
                *ours = theirs;
                self.publish_if_due(ours);
            }
            is_news
        });
        if was_idle {
            self.attend(&entry);
        }
        Ok(entry)
    }
}
