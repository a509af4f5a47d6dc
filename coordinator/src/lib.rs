//! The Process Coordinator: fits a workflow to the pieces, sends each processor one message, and
//! keeps the run's record. It plans from descriptions of data and functions, never their contents.

mod catalogue;
mod colleagues;
mod commute;
mod conduct;
mod dispatch;
mod ending;
mod fit;
mod names;
mod placement;
mod planner;
mod preview;
mod records;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use dunlin_common::api::{self, Preview, Retry, State, Submission};
use dunlin_common::history::History;
use dunlin_common::ids::{DataId, DataUri};
use dunlin_common::limits::Limits;
use dunlin_common::message::CoordinatorRequest;
use dunlin_common::outcome::{Attempt, Copies, Edition, Outcome};
use dunlin_common::shelf::Shelf;
use dunlin_common::task::in_place;
use dunlin_common::transport::{self, Handler, Member, Role, Transport, reply};
use dunlin_common::{Error, Kind, Result, RunId, Value};
use futures::future::BoxFuture;
use jiff::Timestamp;

pub use crate::catalogue::Catalogue;
pub use crate::fit::{Part, check_part};
pub use crate::names::Names;
pub use crate::planner::{names_data, workflow_source};
use crate::records::{Entry, Record, Records};

/// One user's, under way at one site.
const RUNS_AT_ONCE_MAX: usize = 1000;

/// Of the runs that have ended, so many of the latest are listed.
const RUNS_LISTED_MAX: usize = 1000;

pub struct Coordinator {
    transport: Arc<dyn Transport>,
    catalogue: Arc<Catalogue>,
    records: Records,
    limits: Limits,
    /// Shared with whoever is telling colleagues of an end.
    telling: Arc<()>,
    is_draining: AtomicBool,
    pub names: Names,
}

/// The runs that a caller may see and stop.
#[derive(Clone, Copy)]
pub enum Whose<'a> {
    User(&'a str),
    Anyone,
}

impl Whose<'_> {
    fn includes(self, record: &Record) -> bool {
        !matches!(self, Self::User(user) if record.run.user != user)
    }
}

impl Coordinator {
    /// Goes back to watching the runs that were under way.
    pub fn open(
        transport: Arc<dyn Transport>,
        catalogue: Arc<Catalogue>,
        shelf: Arc<dyn Shelf>,
        limits: Limits,
    ) -> Result<Arc<Self>> {
        let (names, records) = (Names::open(shelf.clone())?, Records::open(shelf)?);
        let (telling, is_draining) = Default::default();
        let coordinator = Arc::new(Self { transport, catalogue, records, limits, telling, is_draining, names });
        coordinator.records.active().iter().for_each(|entry| coordinator.attend(entry));
        Ok(coordinator)
    }

    /// Whether a key on its shelf is of something that it reads when it starts.
    pub fn reads_at_start(key: &str) -> bool {
        key == names::KEY || key.starts_with(records::ACTIVE)
    }

    fn attend(self: &Arc<Self>, entry: &Entry) {
        if !entry.borrow().run.state.has_ended() {
            tokio::spawn(self.clone().conduct(entry.clone()));
        }
    }

    /// Returns once the run is on disk here and at the site's other coordinators, or has failed. The
    /// caller picks the id, so submitting again is harmless.
    pub async fn submit(self: &Arc<Self>, user: &str, id: RunId, submission: Submission) -> Result<api::Run> {
        if self.records.get(id)?.is_none() {
            self.check_room(user)?;
            let run = api::Run::new(id, user, &submission, format!("{:.3}", Timestamp::now()));
            let new = self.records.get_or(id, Some(Record::new(run, submission, self.transport.me().id)))?;
            new.filter(|(_, is_new)| *is_new).inspect(|(entry, _)| self.attend(entry));
        }
        let entry = self.entry(Whose::User(user), id).await?;
        reaches(&entry, |record| !record.is_starting || record.run.state.has_ended()).await;
        Ok(self.report(&entry.borrow()))
    }

    fn check_room(&self, user: &str) -> Result<()> {
        if self.is_draining.load(Relaxed) {
            return Err(Error::unreachable("the server is stopping").remedy("try again once it is back"));
        }
        if self.active().iter().filter(|(whose, _)| whose == user).count() >= RUNS_AT_ONCE_MAX {
            return Err(Error::invalid(format!("you have {RUNS_AT_ONCE_MAX} runs under way, which is the limit"))
                .remedy("wait for some to end, or cancel them"));
        }
        Ok(())
    }

    /// Starts a failed or cancelled run again. Its processors go on from the work that they still have.
    pub async fn retry(self: &Arc<Self>, user: &str, id: RunId, changes: Retry) -> Result<api::Run> {
        let entry = self.entry(Whose::User(user), id).await?;
        self.check_room(user)?;
        let record = entry.borrow().clone();
        self.exchange(id, Some(&record)).await;
        let me = self.transport.me().id;
        let is_restarted = self.records.change(&entry, |record| {
            let is_over = matches!(record.run.state, State::Failed | State::Cancelled);
            let mut submission = record.submission.clone();
            submission.partial |= changes.partial;
            submission.timeout_seconds = changes.timeout_seconds.or(submission.timeout_seconds);
            let run = api::Run::new(id, user, &submission, format!("{:.3}", Timestamp::now()));
            let edition = Edition { number: record.edition.number + 1, issuer: me };
            *record = Record { edition, ..Record::new(run, submission, me) };
            is_over
        })?;
        let record = entry.borrow().clone();
        if is_restarted {
            self.attend(&entry);
            self.spread(&record, &Copies::default()).await;
        }
        Ok(self.report(&record))
    }

    /// The run as it stands once it has ended, or when `patience` runs out.
    pub async fn wait(self: &Arc<Self>, whose: Whose<'_>, id: RunId, patience: Duration) -> Result<api::Run> {
        let entry = self.entry(whose, id).await?;
        if !patience.is_zero() {
            _ = tokio::time::timeout(patience, reaches(&entry, |record| record.run.state.has_ended())).await;
        }
        Ok(self.report(&entry.borrow()))
    }

    /// Newest first.
    pub fn runs(&self, whose: Whose<'_>) -> Result<Vec<api::Run>> {
        let records = in_place(|| self.records.latest(RUNS_LISTED_MAX, |record| whose.includes(record)))?;
        let mut runs: Vec<api::Run> = records.iter().map(|record| self.report(record)).collect();
        runs.sort_by(|a, b| b.submitted.cmp(&a.submitted));
        Ok(runs)
    }

    /// The runs that are under way, each with its user.
    pub fn active(&self) -> Vec<(String, RunId)> {
        let describe = |entry: &Entry| {
            let record = entry.borrow();
            (record.run.user.clone(), record.run.run)
        };
        self.records.active().iter().map(describe).collect()
    }

    /// Returns once the processors that answer have let go of the run.
    pub async fn cancel(self: &Arc<Self>, whose: Whose<'_>, id: RunId) -> Result<api::Run> {
        let entry = self.entry(whose, id).await?;
        self.abandon(&entry, None, true).await;
        Ok(self.report(&entry.borrow()))
    }

    pub async fn preview(&self, user: &str, submission: &Submission) -> Result<Preview> {
        let run = api::Run::new(RunId::nil(), user, submission, String::new());
        let record = Record::new(run, submission.clone(), self.transport.me().id);
        preview::preview(&planner::plan(&self.catalogue, self.order(&record)).await?)
    }

    /// From this server's copy if it has one, and otherwise from wherever the run's lead is now.
    pub async fn output(&self, user: &str, uri: &DataUri) -> Result<(Value, History)> {
        let DataId::Output { run, name } = &uri.id else { return self.catalogue.output(user, uri).await };
        let Some(entry) = self.records.get(*run)?.filter(|entry| entry.borrow().run.user == user) else {
            return self.catalogue.output(user, uri).await;
        };
        let (is_complete, uri) =
            (entry.borrow().run.state == State::Complete, self.relocate(uri.clone(), &entry.borrow()));
        let Copies { history, outputs } = if is_complete { self.records.copies(*run)? } else { Copies::default() };
        match outputs.into_iter().find(|(own, _)| own == name) {
            Some((_, packed)) => Ok((packed.unpack(&[])?, history)),
            None => self.catalogue.output(user, &uri).await,
        }
    }

    fn relocate(&self, uri: DataUri, record: &Record) -> DataUri {
        DataUri {
            url: record.lead.and_then(|lead| self.transport.member(lead)).map_or(uri.url, |lead| lead.url),
            id: uri.id,
        }
    }

    fn report(&self, record: &Record) -> api::Run {
        let mut run = record.run.clone();
        if !run.state.has_ended() {
            run.stats.seconds = age_seconds(&run);
        }
        run.warnings.splice(..0, run.missing.iter().map(ToString::to_string));
        for output in run.outputs.values_mut() {
            output.uri = output.uri.parse().map_or(output.uri.clone(), |uri| self.relocate(uri, record).to_string());
        }
        run
    }

    /// Colleagues are asked for one that is not known here.
    async fn entry(self: &Arc<Self>, whose: Whose<'_>, id: RunId) -> Result<Entry> {
        if self.records.get(id)?.is_none() {
            self.exchange(id, None).await;
        }
        self.records.get(id)?.filter(|entry| whose.includes(&entry.borrow())).ok_or_else(|| {
            Error::not_found(format!("you have no run {id} at this site"))
                .remedy("`dunlin runs` lists yours; ask a coordinator of the site where the run was submitted")
        })
    }

    /// From now on it takes no new run.
    pub fn drain(&self) {
        self.is_draining.store(true, Relaxed);
    }

    /// Whether the runs that it has dispatched have ended, and its colleagues know.
    pub fn is_idle(&self) -> bool {
        let me = self.transport.me().id;
        Arc::strong_count(&self.telling) == 1
            && self.records.active().iter().all(|entry| entry.borrow().edition.issuer != me)
    }

    pub async fn keep_house(self: Arc<Self>) {
        loop {
            if let Err(error) = in_place(|| self.records.remove_expired(&self.limits)) {
                tracing::warn!("old run records were not removed: {error}");
            }
            tokio::time::sleep(self.limits.housekeeping_interval()).await;
        }
    }

    async fn hear_report(self: &Arc<Self>, from: &Member, id: RunId, outcome: Outcome, copies: Copies) -> Result<()> {
        let is_lead = |entry: &Entry| {
            let (Record { processors, edition, .. }, Attempt { term, .. }) = (&*entry.borrow(), outcome.attempt);
            let mut led = (0..processors.len())
                .filter(|at| *edition != outcome.attempt.edition || *at == term as usize % processors.len());
            led.any(|at| processors[at] == from.id)
        };
        let entry = self.entry(Whose::Anyone, id).await.ok().filter(is_lead);
        let entry = entry.ok_or_else(|| Error::not_found("this site gave you no such run to lead"))?;
        // Whether a loss ends the run is for the next poll of all its processors to show.
        if !outcome.outputs.as_ref().is_err_and(|error| matches!(error.kind(), Kind::Missing | Kind::Outdated)) {
            self.conclude(&entry, from.id, outcome, copies);
        }
        Ok(())
    }

    async fn answer(self: Arc<Self>, from: Member, request: CoordinatorRequest) -> Result<Vec<u8>> {
        Ok(match request {
            CoordinatorRequest::Report { run, outcome, copies } => {
                reply(self.hear_report(&from, run, *outcome, copies).await)
            }
            CoordinatorRequest::IsOver { run, edition } => reply(Ok(self.records.get(run)?.is_some_and(|entry| {
                let record = entry.borrow();
                record.run.state.has_ended() && record.edition.number >= edition && record.processors.contains(&from.id)
            }))),
            CoordinatorRequest::IsNamed { run } => reply(Ok(self.names.all().values().any(|name| name.run == run))),
            CoordinatorRequest::Record { .. }
                if from.site != self.transport.me().site || !from.plays(Role::Coordinator) =>
            {
                return Err(Error::forbidden("run records are shared only among a site's own coordinators"));
            }
            CoordinatorRequest::Record { run, record, copies } => {
                let entry =
                    record.map_or_else(|| self.records.get(run), |json| self.merge(run, &json, &copies).map(Some))?;
                reply(Ok(entry.map(|entry| entry.borrow().to_json())))
            }
            CoordinatorRequest::Published { user } => {
                reply(Ok(self.names.shown_to(&from.user(&user), &*self.transport)))
            }
        })
    }
}

impl Handler for Coordinator {
    fn handle(self: Arc<Self>, from: Member, request: Vec<u8>) -> BoxFuture<'static, Vec<u8>> {
        Box::pin(async move {
            match transport::open(&request) {
                Ok(request) => self.answer(from, request).await.unwrap_or_else(transport::refusal),
                Err(error) => transport::refusal(error),
            }
        })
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

async fn reaches(entry: &Entry, wanted: impl Fn(&Record) -> bool) {
    // The entry is the sender, so the channel cannot close.
    _ = entry.subscribe().wait_for(wanted).await;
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
