//! The requests about runs. They are all safe to repeat, so when a coordinator falls silent they go to
//! the site's next, or wait for it to come back.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use dunlin_common::api::{Endpoint, Preview, Retry, Run, Submission};
use dunlin_common::{Error, Kind, Result, RunId};
use ureq::{RequestBuilder, Timeout};

use crate::Client;

/// How long a server that has answered before is waited for.
const RETURN_PATIENCE: Duration = Duration::from_secs(30);
const RETURN_INTERVAL: Duration = Duration::from_millis(200);

/// A server that takes this much longer than it was asked to wait is frozen.
pub const ANSWER_PATIENCE: Duration = Duration::from_secs(8);

/// Planning may have to hash a large data set's replicas.
const PLANNING_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Contact {
    /// A connection was made at least once.
    was_made: AtomicBool,
    /// The last request got no answer at all.
    is_lost: AtomicBool,
    /// Which of the site's coordinators answered last.
    preferred: AtomicUsize,
}

impl Contact {
    pub fn note(&self, failure: Option<&ureq::Error>) {
        let connected = match failure {
            None | Some(ureq::Error::Timeout(Timeout::RecvResponse)) => true,
            Some(ureq::Error::Io(error)) => {
                matches!(
                    error.kind(),
                    io::ErrorKind::ConnectionReset | io::ErrorKind::UnexpectedEof | io::ErrorKind::BrokenPipe
                )
            }
            Some(_) => false,
        };
        self.was_made.fetch_or(connected, Relaxed);
        self.is_lost.store(failure.is_some(), Relaxed);
    }
}

pub fn within<B>(request: RequestBuilder<B>, patience: Duration) -> RequestBuilder<B> {
    request.config().timeout_recv_response(Some(patience)).build()
}

impl Client {
    pub fn with_others<'a>(self, others: impl Iterator<Item = &'a Endpoint>, token: &str) -> Self {
        let other = |server| Self { contact: self.contact.clone(), ..Self::new(server, token) };
        Self { others: others.map(other).collect(), ..self }
    }

    fn anywhere<T>(&self, mut request: impl FnMut(&Self) -> Result<T>) -> Result<T> {
        let (servers, mut lost_since) = (Vec::from_iter([self].into_iter().chain(&self.others)), None);
        loop {
            let (first, mut failure, mut is_lost) = (self.contact.preferred.load(Relaxed), None, false);
            for at in (first..servers.len()).chain(0..first) {
                match request(servers[at]) {
                    Err(error) if error.kind() == Kind::Unreachable => _ = failure.get_or_insert(error),
                    // This one may simply not have heard of the run.
                    Err(error) if error.kind() == Kind::NotFound && is_lost => {}
                    answer => {
                        self.contact.preferred.store(at, Relaxed);
                        return answer;
                    }
                }
                is_lost |= self.contact.is_lost.load(Relaxed);
            }
            let may_return = is_lost && self.contact.was_made.load(Relaxed);
            if !may_return || lost_since.get_or_insert_with(Instant::now).elapsed() > RETURN_PATIENCE {
                return Err(failure.expect("the first that was asked has failed"));
            }
            std::thread::sleep(RETURN_INTERVAL);
        }
    }

    pub fn plan(&self, submission: &Submission) -> Result<Preview> {
        self.post("/api/plan", submission)
    }

    /// Starts a run, and then waits as `status` does.
    pub fn submit(&self, id: RunId, submission: &Submission, wait: Duration) -> Result<Run> {
        let path = format!("/api/runs/{id}?wait={}", wait.as_secs());
        self.anywhere(|server| {
            server.send(within(server.agent.put(server.at(&path)), wait + PLANNING_PATIENCE), submission)
        })
    }

    /// The run once it has ended, or as it stands after `wait`.
    pub fn status(&self, id: RunId, wait: Duration) -> Result<Run> {
        let path = format!("/api/runs/{id}?wait={}", wait.as_secs());
        self.anywhere(|server| {
            server.parse(server.call(within(server.agent.get(server.at(&path)), wait + ANSWER_PATIENCE))?)
        })
    }

    pub fn runs(&self) -> Result<Vec<Run>> {
        self.get("/api/runs")
    }

    pub fn cancel(&self, id: RunId) -> Result<Run> {
        let path = format!("/api/runs/{id}/cancel");
        self.anywhere(|server| server.send(within(server.agent.post(server.at(&path)), ANSWER_PATIENCE), &()))
    }

    pub fn retry(&self, id: RunId, changes: &Retry) -> Result<Run> {
        self.anywhere(|server| server.post(&format!("/api/runs/{id}/retry"), changes))
    }

    /// Writes an output, wherever it is held, as `nc`, `npy` or `csv`.
    pub fn download(&self, uri: &str, format: &str, target: &mut File) -> Result<()> {
        let unsaved = |error: io::Error| Error::internal(format!("cannot save {uri}: {error}"));
        self.anywhere(|server| {
            let request = server.agent.get(server.at("/api/value")).query("uri", uri).query("format", format);
            let (mut body, mut buffer) = (server.call(request)?.into_reader(), vec![0; 1 << 18]);
            target.set_len(0).and_then(|()| target.rewind()).map_err(unsaved)?;
            // `io::copy` would not say whether the server or the disk had failed.
            loop {
                match body.read(&mut buffer) {
                    Ok(0) => return Ok(()),
                    Ok(count) => target.write_all(&buffer[..count]).map_err(unsaved)?,
                    Err(error) => {
                        self.contact.is_lost.store(true, Relaxed);
                        return Err(Error::unreachable(format!("the server at {} broke off: {error}", server.url)));
                    }
                }
            }
        })
    }
}
