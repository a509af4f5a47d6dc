//! A processor's part in one attempt: leading it, or watching the lead and standing ready.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use dunlin_common::message::{CoordinatorRequest, LONG_PATIENCE, ProcessorRequest};
use dunlin_common::outcome::{Attempt, Copies, Ending, Outcome, Phase, Progress};
use dunlin_common::plan::Plan;
use dunlin_common::transport::Transport;
use dunlin_common::{Kind, Result, ServerId};
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use tokio::time::{Instant, sleep};
use tracing::Instrument;

use crate::run::Run;
use crate::succession::{Verdict, judge};
use crate::{Processor, journal, lead};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const POLL_PATIENCE: Duration = Duration::from_millis(2500);

/// The lead has to miss a second poll, as the first may be this server's own fault.
const SECOND_POLL_PAUSE: Duration = Duration::from_millis(200);

/// So many of the processors that would lead next keep a copy of the lead's checkpoint.
const DEPUTIES: u32 = 2;

const REPORT_INTERVAL_MAX: Duration = Duration::from_secs(30);

impl Processor {
    /// Makes the attempt this processor's, unless it has that one or a later.
    pub(crate) fn attend(self: &Arc<Self>, run: Arc<Run>) -> bool {
        let is_new = self.runs.enter(&run);
        if is_new {
            let span = tracing::info_span!("run", id = %run.plan.run);
            tokio::spawn(self.clone().duty(run).instrument(span));
        }
        is_new
    }

    /// Boxed, because one duty may start the next.
    fn duty(self: Arc<Self>, run: Arc<Run>) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            if run.leads.load(Relaxed)
                && let Some((outcome, copies)) = lead_through(&run).await
            {
                return self.conclude(run, outcome, copies).await;
            }
            run.leads.store(false, Relaxed);
            // The lead hears of a revocation when it next asks for anything.
            let revoked = run.revocation().then(|_| std::future::pending());
            tokio::select! {
                biased;
                _ = run.unless_stopped(self.follow(&run).map(Ok)) => {}
                () = revoked => {}
            }
        })
    }

    async fn conclude(&self, run: Arc<Run>, outcome: Outcome, copies: Copies) {
        let (plan, attempt, busy) = (run.plan.clone(), run.attempt, self.reporting.clone());
        let ending = if outcome.outputs.is_ok() { Ending::Complete } else { Ending::Failed };
        if !self.runs.end(plan.run, attempt, ending, Some(outcome.clone())) {
            return;
        }
        let (transport, me) = (&*self.host.transport, run.me.id);
        drop(run);
        // Whoever misses this finds out at their next poll.
        let end = ProcessorRequest::End { run: plan.run, attempt, ending };
        let others = plan.processors.iter().filter(|id| **id != me);
        let dismiss = join_all(others.map(|&other| transport.ask_within::<_, ()>(other, &end, POLL_PATIENCE)));
        let report = CoordinatorRequest::Report { run: plan.run, outcome: outcome.into(), copies };
        let (mut is_told, _) = futures::join!(tell_one(transport, &plan, &report), dismiss);
        drop(busy);
        let (mut pause, began) = (SECOND_POLL_PAUSE, Instant::now());
        while !is_told {
            if began.elapsed() > LONG_PATIENCE {
                return tracing::warn!("no coordinator ever heard how it ended");
            }
            sleep(pause).await;
            (is_told, pause) = (tell_one(transport, &plan, &report).await, REPORT_INTERVAL_MAX.min(pause * 2));
        }
    }

    async fn follow(self: &Arc<Self>, run: &Arc<Run>) {
        let (id, me) = (run.plan.run, run.me.id);
        let place = run.plan.processors.iter().position(|other| *other == me).expect("checked on admission");
        let is_deputy = (1..=DEPUTIES).any(|next| run.plan.lead(run.attempt.term.saturating_add(next)) == me);
        let mut copying = std::future::pending().boxed();
        let mut is_copying = false;
        loop {
            let mut poll = std::pin::pin!(sleep(POLL_INTERVAL).then(|()| poll_lead(run)));
            let lead = loop {
                tokio::select! {
                    biased;
                    () = &mut copying, if is_copying => is_copying = false,
                    lead = &mut poll => break lead,
                }
            };
            if let Some(Progress { attempt, phase: Phase::Leading(_, serial) }) = lead
                && attempt == run.attempt
            {
                if is_deputy && !is_copying && serial > run.salvage.serial() {
                    (copying, is_copying) = (journal::copy_from(run, run.lead()).boxed(), true);
                }
                continue;
            }
            let ask = async |server: ServerId| match server {
                _ if server == me => None,
                _ if server == run.lead() => lead.clone(),
                _ => progress(run, server).await.ok(),
            };
            let asked: Vec<_> = run.plan.processors.iter().copied().map(ask).collect();
            let (heard, is_over) = futures::join!(join_all(asked), is_over(run));
            match judge(run.attempt, place, &heard) {
                Verdict::LetGo(attempt, ending) => _ = self.runs.end(id, attempt, ending, None),
                // It may have completed, so any outputs stay.
                _ if is_over => _ = self.runs.end(id, run.attempt, Ending::Complete, None),
                Verdict::Wait => {}
                Verdict::Follow(attempt) => _ = self.attend(Run::new(run.admission.clone(), attempt, false)),
                Verdict::TakeOver(term) => {
                    tracing::warn!("the lead is gone, so this processor takes over");
                    let attempt = Attempt { term, stamp: self.host.transport.me().stamp, ..run.attempt };
                    self.attend(Run::new(run.admission.clone(), attempt, true));
                }
            }
        }
    }
}

/// `None` if the attempt was stopped, here or at a processor that it needs.
async fn lead_through(run: &Arc<Run>) -> Option<(Outcome, Copies)> {
    tracing::info!(workflow = run.plan.program.name, "leading");
    let performed = tokio::select! {
        biased;
        performed = run.unless_stopped(lead::perform(run)) => performed,
        refusal = run.revocation() => Err(refusal),
    };
    match &performed {
        Ok(_) => tracing::info!("complete"),
        Err(error) => tracing::info!("ended early: {error}"),
    }
    let (outputs, copies) = match performed {
        Err(error) if error.kind() == Kind::Cancelled => return None,
        Err(error) => (Err(error), Copies::default()),
        Ok((outputs, copies)) => (Ok(outputs), copies),
    };
    let outcome = Outcome {
        attempt: run.attempt,
        missing: run.plan.history.missing.clone(),
        outputs,
        seconds: run.age().as_secs_f64(),
        tally: run.tally(),
        warnings: run.salvage.warnings(),
    };
    Some((outcome, copies))
}

/// Whether a coordinator has taken the report, or all have answered that they know no such run.
async fn tell_one(transport: &(dyn Transport + '_), plan: &Plan, report: &CoordinatorRequest) -> bool {
    let mut all_answered = true;
    for &coordinator in &plan.coordinators {
        match transport.ask::<_, ()>(coordinator, report).await {
            Ok(()) => return true,
            Err(error) => all_answered &= error.kind() != Kind::Unreachable,
        }
    }
    all_answered
}

async fn progress(run: &Run, server: ServerId) -> Result<Progress> {
    run.host.transport.ask_within(server, &ProcessorRequest::Progress { run: run.plan.run }, POLL_PATIENCE).await
}

async fn poll_lead(run: &Run) -> Option<Progress> {
    (run.lead() != run.me.id).then_some(())?;
    if let Ok(progress) = progress(run, run.lead()).await {
        return Some(progress);
    }
    sleep(SECOND_POLL_PAUSE).await;
    progress(run, run.lead()).await.ok()
}

/// Whether a coordinator has ended the run, unheard by any processor that answers.
async fn is_over(run: &Run) -> bool {
    let question = CoordinatorRequest::IsOver { run: run.plan.run, edition: run.attempt.edition.number };
    let others = run.plan.coordinators.iter().filter(|id| **id != run.lead() || **id == run.me.id);
    let answers = join_all(others.map(|&id| run.host.transport.ask_within(id, &question, POLL_PATIENCE))).await;
    answers.contains(&Ok(true))
}
