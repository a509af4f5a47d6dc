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
mod lead;
mod outputs;
mod pieces;
mod recipe;
mod run;
mod runs;
mod supply;
mod tree;

use std::sync::Arc;
use std::time::Duration;

use dunlin_common::audit::Audit;
use dunlin_common::message::{CoordinatorRequest, LONG_PATIENCE, ProcessorRequest};
use dunlin_common::outcome::{Outcome, Progress};
use dunlin_common::pieces::PieceSource;
use dunlin_common::plan::{LEAD, Plan};
use dunlin_common::recipe::{Answer, Fetch};
use dunlin_common::services::Services;
use dunlin_common::shelf::Shelf;
use dunlin_common::transport::{self, Handler, Member, Role, Transport};
use dunlin_common::{Error, Result, RunId};
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use tokio::time::{Instant, sleep};
use tracing::Instrument;

pub use crate::compute::Compute;
use crate::run::Run;
use crate::runs::Runs;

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
    pub audit: Arc<dyn Audit>,
    /// The most that one run may take out of the site.
    pub export_bytes_max: u64,
}

impl Processor {
    pub fn new(host: Host) -> Arc<Self> {
        Arc::new(Self { host: Arc::new(host), runs: Runs::default() })
    }

    pub fn services(&self) -> Services {
        Services { url: self.host.transport.me().url, functions: dunlin_kernels::describe() }
    }

    /// How many runs it holds state for.
    pub fn runs_held(&self) -> usize {
        self.runs.active()
    }

    fn dispatch(self: &Arc<Self>, from: &Member, plan: Arc<Plan>) -> Result<()> {
        if !from.plays(Role::Coordinator) {
            return Err(Error::forbidden("only a coordinator may dispatch a run"));
        }
        let run = Arc::new(Run::new(self.host.clone(), from, plan)?);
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
        let outputs = run.unless_ended(lead::perform(&run)).await;
        let outcome = Outcome { outputs, seconds: began.elapsed().as_secs_f64(), tally: run.tally() };
        let complete = outcome.outputs.is_ok();
        match &outcome.outputs {
            Ok(_) => tracing::info!("complete"),
            Err(error) => tracing::info!("ended early: {error}"),
        }
        let was_stopped = run.has_ended();
        self.runs.end(id, complete, Some(outcome.clone()));
        let (coordinator, others) = (run.coordinator, run.plan.processors[1..].to_vec());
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
        if let Ok(complete) = run.unless_ended(lease).await {
            self.runs.end(id, complete, None);
        }
    }

    async fn fetch(&self, from: &Member, fetch: Fetch) -> Result<Answer> {
        let run = self.runs.await_plan(fetch.uri.run).await?;
        if !run.plan.processors.contains(&from.id) {
            return Err(Error::forbidden("only a run's own processors may fetch its values"));
        }
        let content = run.unless_ended(exchange::answer(&run, fetch)).await;
        Ok(Answer { content: content.map_err(|error| error.at_site(run.site_name())), tally: run.take_tally() })
    }

    fn end(&self, from: &Member, id: RunId, complete: bool) -> Result<()> {
        match self.runs.get(id) {
            Some(run) if from.id != run.coordinator && from.id != run.plan.processors[LEAD] => {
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
                Ok(ProcessorRequest::Services) => transport::reply(Ok(self.services().to_xml())),
                Ok(ProcessorRequest::Dispatch(plan)) => transport::reply(self.dispatch(&from, plan)),
                Ok(ProcessorRequest::Fetch(fetch)) => transport::reply(self.fetch(&from, *fetch).await),
                Ok(ProcessorRequest::Progress { run }) => transport::reply(self.runs.progress(run, from.id)),
                Ok(ProcessorRequest::End { run, complete }) => transport::reply(self.end(&from, run, complete)),
                Ok(ProcessorRequest::Output { user, run, name }) => {
                    transport::reply(outputs::read(&self.host, &from, &user, run, &name).await)
                }
                Ok(ProcessorRequest::Bundle { key }) => {
                    transport::reply(outputs::read_bundle(&self.host, &from, key).await)
                }
                Err(error) => transport::refusal(error),
            }
        })
    }
}
