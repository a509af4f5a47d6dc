//! The Data Processor: runs its share of a plan, trades values with other processors, and holds
//! results. It knows no file format and keeps no run records.

mod batches;
mod cache;
mod code;
mod compute;
mod evaluate;
mod exchange;
mod fold;
mod interpret;
mod join;
mod keys;
mod lead;
mod offers;
mod outputs;
mod parts;
mod pieces;
mod reader;
mod recipe;
mod rework;
mod run;
mod runs;
mod supply;
mod trace;
mod tree;

use std::sync::Arc;
use std::time::Duration;

use dunlin_common::access::User;
use dunlin_common::audit::{Audit, Event};
use dunlin_common::grant::Grant;
use dunlin_common::message::{CoordinatorRequest, LONG_PATIENCE, ProcessorRequest};
use dunlin_common::outcome::{Outcome, Progress};
use dunlin_common::pieces::PieceSource;
use dunlin_common::plan::{LEAD, Plan};
use dunlin_common::recipe::{Answer, Fetch};
use dunlin_common::services::Services;
use dunlin_common::shelf::Shelf;
use dunlin_common::transport::{self, Handler, Member, Transport};
use dunlin_common::{Digest, Error, Result, RunId, naming};
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use tokio::time::{Instant, sleep};
use tracing::Instrument;

pub use crate::compute::Compute;
pub use crate::offers::{Offer, Offers};
use crate::run::Run;
use crate::runs::Runs;
pub use crate::trace::{Trace, Traces};

/// How often a processor asks the lead whether a run is still on, and how many silences end it.
const LEASE_INTERVAL: Duration = Duration::from_secs(5);
const LEASE_MISSES_MAX: u32 = 3;

pub struct Processor {
    host: Arc<Host>,
    runs: Runs,
}

/// What the server lends to every run.
pub struct Host {
    pub transport: Arc<dyn Transport>,
    /// None on a server that is not a store.
    pub store: Option<Arc<dyn PieceSource>>,
    /// Where outputs are kept.
    pub shelf: Arc<dyn Shelf>,
    pub compute: Compute,
    pub offers: Offers,
    pub audit: Arc<dyn Audit>,
    /// The most that one run may take out of the site.
    pub export_bytes_max: u64,
    /// Only for `dunlin check`, which runs small samples in its own process.
    pub traces: Option<Traces>,
}

impl Host {
    fn note<T>(&self, user: &User, action: &str, object: String, run: RunId, outcome: &Result<T>) {
        self.audit.record(Event { run: Some(run), ..Event::new(&*self.transport, user, action, object, outcome) });
    }
}

impl Processor {
    pub fn new(host: Host) -> Arc<Self> {
        Arc::new(Self { host: Arc::new(host), runs: Runs::default() })
    }

    /// What this user may call.
    pub fn services(&self, user: &User) -> Services {
        let Member { url, site, .. } = self.host.transport.me();
        Services { url, export_bytes_max: self.host.export_bytes_max, functions: self.host.offers.visible(user, site) }
    }

    pub fn offers(&self) -> &Offers {
        &self.host.offers
    }

    /// How many runs it holds state for.
    pub fn runs_held(&self) -> usize {
        self.runs.active()
    }

    async fn admit(&self, from: &Member, plan: Arc<Plan>, grant: &Grant) -> Result<Run> {
        if grant.verify(&*self.host.transport)?.issuer != from.id || !grant.covers(&plan) {
            return Err(Error::forbidden("the grant is for another plan, or from another coordinator"));
        }
        Run::new(self.host.clone(), grant, plan).await
    }

    async fn dispatch(self: &Arc<Self>, from: &Member, plan: Arc<Plan>, grant: &Grant) -> Result<()> {
        let (run, members) = (self.admit(from, plan.clone(), grant).await, self.host.transport.members());
        let data: Vec<String> =
            plan.sources.iter().map(|source| naming::dataset_label(&members, &source.dataset)).collect();
        let object =
            format!("{} on [{}] with [{}]", plan.program.name, data.join(", "), plan.program.functions.join(", "));
        // Of the sender's site, whatever a bad grant may say.
        self.host.note(&from.user(&grant.terms.user.name), "compute", object, plan.run, &run);
        let run = Arc::new(run?);
        if self.runs.begin(&run) {
            let span = tracing::info_span!("run", id = %run.plan.run);
            let duty = if run.me == LEAD { self.clone().lead(run).boxed() } else { self.clone().follow(run).boxed() };
            tokio::spawn(duty.instrument(span));
        }
        Ok(())
    }

    async fn lead(self: Arc<Self>, run: Arc<Run>) {
        let (id, began) = (run.plan.run, Instant::now());
        tracing::info!(workflow = run.plan.program.name, "leading");
        let outputs = tokio::select! {
            biased;
            outputs = run.unless_ended(lead::perform(&run)) => outputs,
            refusal = run.revocation() => Err(refusal),
        };
        let outcome =
            Outcome { outputs, seconds: began.elapsed().as_secs_f64(), tally: run.tally(), warnings: run.warnings() };
        let complete = outcome.outputs.is_ok();
        match &outcome.outputs {
            Ok(_) => tracing::info!("complete"),
            Err(error) => tracing::info!("ended early: {error}"),
        }
        let was_stopped = run.has_ended();
        self.runs.end(id, complete, Some(outcome.clone()));
        let (coordinator, others) = (run.coordinator(), run.plan.processors[1..].to_vec());
        drop(run);

        let transport = &self.host.transport;
        let end = ProcessorRequest::End { run: id, complete };
        // Whoever misses this finds out when their lease is next due.
        let dismiss = join_all(others.iter().map(|&other| transport.ask::<_, ()>(other, &end)));
        let report = CoordinatorRequest::Report { run: id, outcome };
        let report = async {
            if !was_stopped && let Err(error) = transport.insist::<_, ()>(coordinator, &report, LONG_PATIENCE).await {
                tracing::warn!("the coordinator never heard how it ended: {error}");
            }
        };
        futures::join!(report, dismiss);
    }

    /// Frees a run whose lead has gone without saying so.
    async fn follow(self: Arc<Self>, run: Arc<Run>) {
        let (id, lead) = (run.plan.run, run.plan.processors[LEAD]);
        let lease = async {
            let mut misses = 0;
            while misses < LEASE_MISSES_MAX {
                sleep(LEASE_INTERVAL).await;
                match self.host.transport.ask(lead, &ProcessorRequest::Progress { run: id }).await {
                    Ok(Progress::Running(_)) => misses = 0,
                    Ok(Progress::Ended(outcome)) => return Ok(outcome.outputs.is_ok()),
                    Err(_) => misses += 1,
                }
            }
            tracing::warn!("the lead is silent, so the run is let go");
            // It may have completed just before, so any outputs stay.
            Ok(true)
        };
        // The lead hears of a revocation when it next asks for anything.
        let watch = run.revocation().then(|_| std::future::pending());
        let ending = tokio::select! {
            biased;
            ending = run.unless_ended(lease) => ending,
            never = watch => never,
        };
        if let Ok(complete) = ending {
            self.runs.end(id, complete, None);
        }
    }

    async fn fetch(&self, from: &Member, fetch: Fetch) -> Result<Answer> {
        let run = self.runs.await_plan(fetch.uri.run).await?;
        if !run.plan.processors.contains(&from.id) {
            return Err(Error::forbidden("only a run's own processors may fetch its values"));
        }
        let content = run.unless_ended(exchange::answer(&run, from.site, fetch)).await;
        Ok(Answer {
            content: content.map_err(|error| error.at_site(run.site_name())),
            tally: run.take_tally(),
            warnings: run.warnings(),
        })
    }

    fn end(&self, from: &Member, id: RunId, complete: bool) -> Result<()> {
        match self.runs.get(id) {
            Some(run) if from.id != run.coordinator() && from.id != run.plan.processors[LEAD] => {
                return Err(Error::forbidden("only its coordinator or its lead may end a run"));
            }
            _ => self.runs.end(id, complete, None),
        }
        Ok(())
    }
}

impl Handler for Processor {
    fn handle(self: Arc<Self>, from: Member, request: Vec<u8>) -> BoxFuture<'static, Vec<u8>> {
        Box::pin(async move {
            match transport::open(&request) {
                Ok(ProcessorRequest::Services { user, known }) => {
                    let xml = self.services(&from.user(&user)).to_xml();
                    transport::reply(Ok(Some(xml).filter(|xml| known != Some(Digest::of(xml.as_bytes())))))
                }
                Ok(ProcessorRequest::Dispatch(plan, grant)) => {
                    transport::reply(self.dispatch(&from, plan, &grant).await)
                }
                Ok(ProcessorRequest::Fetch(fetch)) => transport::reply(self.fetch(&from, *fetch).await),
                Ok(ProcessorRequest::Progress { run }) => transport::reply(self.runs.progress(run, from.id)),
                Ok(ProcessorRequest::End { run, complete }) => transport::reply(self.end(&from, run, complete)),
                Ok(ProcessorRequest::Output { user, run, name }) => {
                    let user = from.user(&user);
                    let output = outputs::read(&self.host, &user, run, &name).await;
                    self.host.note(&user, "fetch", name, run, &output);
                    transport::reply(output)
                }
                Ok(ProcessorRequest::Describe { user, claim, name }) => {
                    transport::reply(outputs::reuse::describe(&self.host, &from.user(&user), claim, &name).await)
                }
                Ok(ProcessorRequest::Bundle { key }) => {
                    transport::reply(outputs::read_bundle(&self.host, &from, key).await)
                }
                Err(error) => transport::refusal(error),
            }
        })
    }
}
