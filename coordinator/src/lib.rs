//! The Process Coordinator: fits a workflow to the pieces, sends each processor one message, and
//! keeps the run's record. It plans from descriptions of data and functions, never their contents.

mod catalogue;
mod commute;
mod conduct;
mod fit;
mod names;
mod placement;
mod planner;
mod preview;
mod records;

use std::sync::Arc;
use std::time::Duration;

use dunlin_common::api::{self, Preview, State, Submission};
use dunlin_common::ids::{DataId, DataUri};
use dunlin_common::message::CoordinatorRequest;
use dunlin_common::shelf::Shelf;
use dunlin_common::transport::{self, Handler, Member, Transport};
use dunlin_common::{Error, Result, RunId};
use futures::future::BoxFuture;
use jiff::Timestamp;

pub use crate::catalogue::Catalogue;
pub use crate::fit::{Part, check_part};
pub use crate::names::Names;
pub use crate::planner::{names_data, workflow_source};
use crate::records::{Entry, Record, Records};

pub struct Coordinator {
    transport: Arc<dyn Transport>,
    catalogue: Arc<Catalogue>,
    records: Records,
    pub names: Names,
}

/// The runs that a caller may see and stop.
#[derive(Clone, Copy)]
pub enum Whose<'a> {
    User(&'a str),
    Anyone,
}

impl Whose<'_> {
    fn includes(self, entry: &Entry) -> bool {
        !matches!(self, Self::User(user) if entry.borrow().run.user != user)
    }
}

impl Coordinator {
    /// Loads the run records, and goes back to watching the runs that were under way.
    pub fn open(transport: Arc<dyn Transport>, catalogue: Arc<Catalogue>, shelf: Arc<dyn Shelf>) -> Result<Arc<Self>> {
        let coordinator =
            Arc::new(Self { transport, catalogue, names: Names::open(shelf.clone())?, records: Records::open(shelf)? });
        for entry in coordinator.records.all().into_iter().filter(|entry| !entry.borrow().run.state.has_ended()) {
            tokio::spawn(coordinator.clone().conduct(entry, None));
        }
        Ok(coordinator)
    }

    /// Returns once every processor has the plan, or the run has failed. The caller picks the id,
    /// so submitting again is harmless.
    pub async fn submit(self: &Arc<Self>, user: &str, id: RunId, submission: Submission) -> Result<api::Run> {
        let run = api::Run::new(id, user, &submission, format!("{:.3}", Timestamp::now()));
        if let Some(entry) =
            self.records.insert(Record { processors: Vec::new(), lead_url: String::new(), run, publish: None })
        {
            tokio::spawn(self.clone().conduct(entry, Some(submission)));
        }
        let entry = self.entry(Whose::User(user), id)?;
        reaches(&entry, |state| state != State::Queued).await;
        Ok(self.report(&entry))
    }

    /// The run as it stands once it has ended, or when `patience` runs out.
    pub async fn wait(&self, whose: Whose<'_>, id: RunId, patience: Duration) -> Result<api::Run> {
        let entry = self.entry(whose, id)?;
        if !patience.is_zero() {
            _ = tokio::time::timeout(patience, reaches(&entry, State::has_ended)).await;
        }
        Ok(self.report(&entry))
    }

    /// Newest first.
    pub fn runs(&self, whose: Whose<'_>) -> Vec<api::Run> {
        let mut runs: Vec<api::Run> =
            self.records.all().iter().filter(|entry| whose.includes(entry)).map(|entry| self.report(entry)).collect();
        runs.sort_by(|a, b| b.submitted.cmp(&a.submitted));
        runs
    }

    /// Returns once the processors that answer have let go of the run.
    pub async fn cancel(&self, whose: Whose<'_>, id: RunId) -> Result<api::Run> {
        let entry = self.entry(whose, id)?;
        self.abandon(&entry, State::Cancelled, None).await;
        Ok(self.report(&entry))
    }

    pub async fn preview(&self, user: &str, submission: &Submission) -> Result<Preview> {
        preview::preview(&planner::plan(&self.catalogue, user, RunId::nil(), submission).await?)
    }

    /// Where an output of one of this coordinator's runs is now, as its lead may have moved.
    pub fn relocate(&self, uri: DataUri) -> DataUri {
        let DataId::Output { run, .. } = uri.id else { return uri };
        let lead = self.records.get(run).and_then(|entry| entry.borrow().processors.first().copied());
        DataUri { url: lead.and_then(|lead| self.transport.member(lead)).map_or(uri.url, |lead| lead.url), id: uri.id }
    }

    fn report(&self, entry: &Entry) -> api::Run {
        let mut run = entry.borrow().run.clone();
        if !run.state.has_ended() {
            run.stats.seconds = age_seconds(&run);
        }
        for output in run.outputs.values_mut() {
            output.uri = output.uri.parse().map_or(output.uri.clone(), |uri| self.relocate(uri).to_string());
        }
        run
    }

    fn entry(&self, whose: Whose<'_>, id: RunId) -> Result<Entry> {
        self.records.get(id).filter(|entry| whose.includes(entry)).ok_or_else(|| {
            Error::not_found(format!("you have no run {id} at this coordinator"))
                .remedy("`dunlin runs` lists yours; ask where the run was submitted")
        })
    }
}

impl Handler for Coordinator {
    fn handle(self: Arc<Self>, from: Member, request: Vec<u8>) -> BoxFuture<'static, Vec<u8>> {
        Box::pin(std::future::ready(match transport::open(&request) {
            Ok(CoordinatorRequest::Report { run, outcome }) => {
                let entry = self.records.get(run).filter(|entry| entry.borrow().processors.first() == Some(&from.id));
                let entry = entry.ok_or_else(|| Error::not_found("this coordinator gave you no such run to lead"));
                transport::reply(entry.map(|entry| self.conclude(&entry, outcome)))
            }
            Ok(CoordinatorRequest::Published { user }) => {
                transport::reply(Ok(self.names.shown_to(&from.user(&user), &*self.transport)))
            }
            Err(error) => transport::refusal(error),
        }))
    }
}

/// The standard workflows.
pub fn workflows() -> Vec<api::Workflow> {
    let describe = |source: dunlin_language::Source| {
        let signature = dunlin_language::signature(&source).expect("the standard workflows are tested to compile");
        let parameters = signature.params.into_iter().map(|param| api::Parameter {
            name: param.name,
            kind: param.kind,
            default: param.default,
        });
        api::Workflow {
            name: signature.name,
            summary: signature.summary,
            parameters: parameters.collect(),
            text: source.text,
        }
    };
    dunlin_language::standards().into_iter().map(describe).collect()
}

async fn reaches(entry: &Entry, wanted: impl Fn(State) -> bool) {
    // The entry is the sender, so the channel cannot close.
    _ = entry.subscribe().wait_for(|record| wanted(record.run.state)).await;
}

fn age_seconds(run: &api::Run) -> f64 {
    run.submitted.parse().map_or(0.0, |submitted| Timestamp::now().duration_since(submitted).as_secs_f64().max(0.0))
}

/// The item's position in a short list, to which it is added if it is new.
fn number_of<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|known| *known == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}
