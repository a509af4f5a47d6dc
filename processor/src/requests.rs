//! What other servers ask of the processor, and who may ask it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use dunlin_common::checkpoint::Checkpoint;
use dunlin_common::grant::Grant;
use dunlin_common::message::ProcessorRequest;
use dunlin_common::outcome::{Attempt, Ending, Tally};
use dunlin_common::plan::Plan;
use dunlin_common::recipe::{Answer, Fetch, Stage, Steps};
use dunlin_common::transport::{self, Handler, Member, reply};
use dunlin_common::{Digest, Error, Result, RunId, naming};
use futures::future::BoxFuture;

use crate::admission::Admission;
use crate::run::Run;
use crate::runs::Relation;
use crate::{Processor, exchange, outputs};

/// The lead's first request may overtake the coordinator's dispatch. After this, the lead sends the plan itself.
const PLAN_PATIENCE: Duration = Duration::from_millis(500);

impl Processor {
    /// `joining` is the attempt of the processor that passes the plan on.
    async fn dispatch(
        self: &Arc<Self>,
        from: &Member,
        plan: Arc<Plan>,
        grant: &Grant,
        joining: Option<Attempt>,
    ) -> Result<()> {
        let (attempt, me) = (joining.unwrap_or(Attempt::first(plan.edition)), self.host.transport.me().id);
        let admit = async {
            let user = &grant.verify(&*self.host.transport)?.user;
            let may_send =
                if joining.is_some() { plan.processors.contains(&from.id) } else { plan.edition.issuer == from.id };
            if !may_send || !grant.covers(&plan) || attempt.edition != plan.edition {
                return Err(Error::forbidden("the grant is for another plan, or from another coordinator"));
            }
            let salvage = self.runs.inherit(plan.run, user)?;
            if !matches!(self.runs.relation(plan.run, attempt), Relation::Unplanned) {
                return Ok(None);
            }
            if self.is_draining.load(Relaxed) {
                return Err(Error::unreachable("the server is stopping"));
            }
            let admission = Admission::new(self.host.clone(), grant, plan.clone(), salvage).await?;
            outputs::expiry::pin_if_published(&self.host, &plan)?;
            Ok(Some(Run::new(Arc::new(admission), attempt, joining.is_none() && plan.lead(0) == me)))
        };
        let Some(run) = admit.await.transpose() else { return Ok(()) };
        let members = self.host.transport.members();
        let data: Vec<String> =
            plan.sources.iter().map(|source| naming::dataset_label(&members, &source.dataset)).collect();
        let object =
            format!("{} on [{}] with [{}]", plan.program.name, data.join(", "), plan.program.functions.join(", "));
        // Of the sender's site, whatever a bad grant may say.
        let user = run.as_ref().map_or_else(|_| from.user(&grant.terms.user.name), |run| run.user().clone());
        self.host.note(&user, "compute", object, plan.run, &run);
        self.attend(run?);
        Ok(())
    }

    /// The attempt that another of the run's processors means, unless this one lacks the plan.
    async fn joined(self: &Arc<Self>, from: &Member, id: RunId, attempt: Attempt) -> Result<Option<Arc<Run>>> {
        let arrival = async {
            loop {
                let changed = self.runs.changed.notified();
                match self.runs.relation(id, attempt) {
                    Relation::Current(run) | Relation::Later(run) if !run.plan.processors.contains(&from.id) => {
                        return Err(Error::forbidden("only a run's own processors may fetch its values"));
                    }
                    Relation::Current(run) => return Ok(run),
                    Relation::Later(run) => _ = self.attend(Run::new(run.admission.clone(), attempt, false)),
                    Relation::Over => return Err(Error::cancelled()),
                    Relation::Unplanned => changed.await,
                }
            }
        };
        tokio::time::timeout(PLAN_PATIENCE, arrival).await.ok().transpose()
    }

    async fn fetch(self: &Arc<Self>, from: &Member, fetch: Fetch) -> Result<Option<Answer>> {
        let Some(run) = self.joined(from, fetch.uri.run, fetch.attempt).await? else { return Ok(None) };
        let content = run.unless_stopped(exchange::answer(&run, from.site, fetch)).await;
        let content = content.map_err(|error| error.at_site(&run.me.site_name));
        Ok(Some(Answer { content, tally: run.take_tally(), warnings: run.salvage.warnings() }))
    }

    async fn checkpoint(
        self: &Arc<Self>,
        from: &Member,
        id: RunId,
        attempt: Attempt,
        serial: u64,
    ) -> Result<Option<Checkpoint>> {
        let Some(run) = self.joined(from, id, attempt).await? else { return Ok(None) };
        run.check_rights()?;
        let leads = run.leads.load(Relaxed);
        let checkpoint = if leads { run.checkpoint() } else { run.salvage.checkpoint() };
        if checkpoint.serial <= serial {
            return Ok(None);
        }
        let bytes = checkpoint.value_bytes();
        let exported =
            if leads { run.export_checkpoint(bytes, from.site) } else { run.export(bytes, &[from.site]).ok() };
        Ok(exported
            .inspect(|&bytes_between_sites| run.count(Tally { steps: 0, bytes_between_sites }))
            .map(|_| checkpoint))
    }

    async fn lineage(self: &Arc<Self>, from: &Member, id: RunId, attempt: Attempt) -> Result<Vec<(Stage, Steps)>> {
        let run = self.joined(from, id, attempt).await?.filter(|run| run.leads.load(Relaxed));
        let run = run.ok_or_else(|| Error::unreachable("it no longer leads the run"))?;
        run.check_rights()?;
        let lineage = run.journal.lock().lineage();
        let bytes_between_sites =
            run.export(lineage.iter().map(|(_, steps)| steps.value_bytes()).sum(), &[from.site])?;
        run.count(Tally { steps: 0, bytes_between_sites });
        Ok(lineage)
    }

    /// Nothing while it waits for other processors, which it watches itself.
    fn pulse(&self, from: &Member, id: RunId) -> Result<Option<Duration>> {
        let run = self.runs.get(id).filter(|run| run.plan.processors.contains(&from.id));
        let run = run.ok_or_else(|| Error::not_found("this processor has no such run"))?;
        Ok((run.asking.load(Relaxed) == 0).then(|| self.host.compute.time_used()))
    }

    fn end(&self, from: &Member, id: RunId, attempt: Attempt, ending: Ending) -> Result<()> {
        let is_leads = matches!(ending, Ending::Complete | Ending::Failed);
        match self.runs.parts_of(id, from) {
            Some([false, _]) if is_leads => Err(Error::forbidden("only its own processors may say how a run ended")),
            Some([_, false]) if !is_leads => Err(Error::forbidden("only its user's coordinators may end a run")),
            _ => Ok(_ = self.runs.end(id, attempt, ending, None)),
        }
    }

    async fn answer(self: Arc<Self>, from: Member, request: ProcessorRequest) -> Vec<u8> {
        match request {
            ProcessorRequest::Services { user, known } => {
                let xml = self.services(&from.user(&user)).to_xml();
                reply(Ok(Some(xml).filter(|xml| known != Some(Digest::of(xml.as_bytes())))))
            }
            ProcessorRequest::Dispatch(plan, grant, joining) => {
                reply(self.dispatch(&from, plan, &grant, joining).await)
            }
            ProcessorRequest::Fetch(fetch) => reply(self.fetch(&from, *fetch).await),
            ProcessorRequest::Progress { run } => reply(self.runs.progress(run, &from)),
            ProcessorRequest::Pulse { run } => reply(self.pulse(&from, run)),
            ProcessorRequest::Checkpoint { run, attempt, serial } => {
                reply(self.checkpoint(&from, run, attempt, serial).await)
            }
            ProcessorRequest::Lineage { run, attempt } => reply(self.lineage(&from, run, attempt).await),
            ProcessorRequest::End { run, attempt, ending } => reply(self.end(&from, run, attempt, ending)),
            ProcessorRequest::Output { user, run, name } => {
                let user = from.user(&user);
                let output = outputs::read(&self.host, &user, run, &name).await;
                self.host.note(&user, "fetch", name, run, &output);
                reply(output)
            }
            ProcessorRequest::Describe { user, claim, name } => {
                reply(outputs::reuse::describe(&self.host, &from.user(&user), claim, &name).await)
            }
            ProcessorRequest::Bundle { user, key } => reply(outputs::read_bundle(&self.host, &from, &user, key).await),
        }
    }
}

impl Handler for Processor {
    fn handle(self: Arc<Self>, from: Member, request: Vec<u8>) -> BoxFuture<'static, Vec<u8>> {
        Box::pin(async move {
            match transport::open(&request) {
                Ok(request) => self.answer(from, request).await,
                Err(error) => transport::refusal(error),
            }
        })
    }
}
