//! Plans a run, and sends each of its processors the one message.

use std::sync::Arc;
use std::time::Duration;

use dunlin_common::access::Rule;
use dunlin_common::api::State;
use dunlin_common::grant::Terms;
use dunlin_common::ids;
use dunlin_common::limits::seconds;
use dunlin_common::message::ProcessorRequest;
use dunlin_common::outcome::{Copies, Edition};
use dunlin_common::plan::Plan;
use dunlin_common::{Error, Kind, Result};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::{Instant, timeout};

use crate::catalogue::PATIENCE;
use crate::planner::Order;
use crate::records::{Entry, Record};
use crate::{Coordinator, planner, preview};

/// A run that may do without some pieces waits only for as long as a restart takes.
const PARTIAL_PATIENCE: Duration = Duration::from_secs(3);

impl Coordinator {
    pub(crate) fn order<'a>(&self, record: &'a Record) -> Order<'a> {
        let (me, patience) = (self.transport.me().id, seconds(self.limits.holder_wait_seconds));
        let number = record.edition.number + u32::from(!record.processors.is_empty());
        let asked = record.submission.timeout_seconds.map_or(f64::INFINITY, |asked| asked as f64);
        Order {
            user: &record.run.user,
            run: record.run.run,
            submission: &record.submission,
            edition: Edition { number, issuer: me },
            coordinators: [me].into_iter().chain(self.colleagues().iter().map(|other| other.id)).collect(),
            patience: if record.submission.partial { patience.min(PARTIAL_PATIENCE) } else { patience },
            time_limit: seconds(asked),
        }
    }

    pub(crate) async fn dispatch(self: &Arc<Self>, entry: &Entry) -> Result<()> {
        let (began, mut next) = (Instant::now(), entry.borrow().clone());
        let (rank, submission) = (next.rank(), &next.submission);
        let planned = planner::plan(&self.catalogue, self.order(&next)).await?;
        preview::preview(&planned)?;
        next.allow = Rule::parse(&submission.allow, &self.transport.members())?;
        if let Some(name) = &submission.publish {
            ids::check_name("data set", name)?;
            self.catalogue.check_free(name, &next.run.user).await?;
        }
        let plan = &planned.plan;
        // Counted on disk first, as a run may bring this very server down.
        next.dispatches += 1;
        (next.edition, next.processors, next.lead) = (plan.edition, plan.processors.clone(), Some(plan.lead(0)));
        next.holders = plan.holders.iter().cloned().zip(planned.holdings.iter().cloned()).collect();
        let run = &mut next.run;
        (run.state, run.waiting) = (State::Running, None);
        (run.warnings, run.missing) = (planned.warnings.clone(), plan.history.missing.clone());
        let stats = &mut run.stats;
        (stats.pieces, stats.sites, stats.bytes_at_sites) = (planned.pieces(), planned.sites(), planned.file_bytes);
        stats.coordinator_messages += plan.processors.len() as u64;
        stats.seconds = began.elapsed().as_secs_f64();
        // After a restart the processors are asked about it, whether or not the plan got there.
        let is_saved = self.records.change(entry, |record| {
            let is_unchanged = record.rank() == rank;
            *record = next.clone();
            is_unchanged
        });
        if !is_saved? {
            return Ok(());
        }
        tracing::info!(run = %plan.run, workflow = next.submission.workflow, pieces = planned.pieces(), "dispatching");
        let copies = Copies::default();
        let (sent, ()) = futures::join!(self.send(&next.run.user, plan), self.spread(&next, &copies));
        entry.send_modify(|record| match sent {
            Ok(()) => record.is_starting = false,
            Err(_) => record.dispatches = record.dispatches.saturating_sub(1),
        });
        sent
    }

    /// Any one processor is enough, as the lead passes the plan on to those that it needs.
    async fn send(&self, user: &str, plan: &Arc<Plan>) -> Result<()> {
        let grant = Terms::new(&*self.transport, user, plan).sign(&*self.transport);
        let request = ProcessorRequest::Dispatch(plan.clone(), Box::new(grant), None);
        let send = |&processor| self.transport.insist::<_, ()>(processor, &request, PATIENCE);
        let mut answers: FuturesUnordered<_> = plan.processors.iter().map(send).collect();
        let mut silence: Option<Error> = None;
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(()) => silence = None,
                Err(error) if error.kind() == Kind::Unreachable => {
                    silence = Some(error);
                    continue;
                }
                Err(refusal) => return Err(refusal),
            }
            break;
        }
        let refusals =
            answers.filter_map(async |answer| answer.err().filter(|error| error.kind() != Kind::Unreachable));
        let refusal = timeout(PATIENCE, std::pin::pin!(refusals).next()).await.ok().flatten();
        silence.or(refusal).map_or(Ok(()), Err)
    }
}
