//! One other member: dialling it on demand, and knowing whether it is alive.

use std::sync::Arc;
use std::time::{Duration, Instant};

use dunlin_common::{Error, Result, ServerId};
use futures::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::Network;
use crate::lane::Kind;
use crate::link::Link;
use crate::swarm::no_answer;

/// From looking up the name to being recognised as a member: about five round trips.
pub const DIAL_TIMEOUT: Duration = Duration::from_millis(4500);
/// Two servers that dial each other at once keep both links, as closing one would repeat its calls.
const LINKS_MAX: usize = 4;

pub async fn within<T>(limit: Duration, attempt: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(limit, attempt).await.unwrap_or_else(|_| Err(no_answer("timed out")))
}

#[derive(Default)]
struct Contact {
    /// Oldest first.
    links: Vec<Arc<Link>>,
    dialling: bool,
    /// When the last attempt began and why it failed, unless there has been contact since.
    failure: Option<(Instant, Error)>,
}

impl Contact {
    /// Never an older link, which whatever broke the newest has probably broken too.
    fn link(&self) -> Option<Arc<Link>> {
        self.links.last().filter(|link| link.is_open()).cloned()
    }
}

pub struct Peer {
    id: ServerId,
    network: Arc<Network>,
    contact: watch::Sender<Contact>,
}

impl Peer {
    pub fn new(id: ServerId, network: Arc<Network>) -> Self {
        Self { id, network, contact: watch::Sender::default() }
    }

    pub fn is_alive(&self) -> bool {
        self.contact.borrow().failure.is_none()
    }

    /// If the link breaks, repeats the request until it has failed on one made since.
    pub async fn call(self: &Arc<Self>, kind: Kind, request: Vec<u8>) -> Result<Vec<u8>> {
        let request = Arc::new(request);
        let mut broke = None;
        loop {
            let link = self.link().await?;
            match link.call(kind, request.clone()).await {
                Err(_) if link.since < *broke.get_or_insert_with(Instant::now) => {}
                outcome => return outcome,
            }
        }
    }

    /// Takes a new link, whichever end dialled it.
    pub fn adopt(&self, link: Arc<Link>) {
        self.contact.send_modify(|contact| {
            // A machine that lost power closed nothing, and calls would wait out the silence.
            contact.links.iter().filter(|old| old.boot != link.boot).for_each(|old| old.close());
            contact.links.retain(|old| old.is_open());
            if contact.links.len() == LINKS_MAX {
                contact.links.remove(0).close();
            }
            contact.links.push(link);
            if contact.failure.take().is_some() {
                tracing::info!("{} answers again", self.network.name_of(self.id));
            }
        });
    }

    pub fn open_link(&self) -> Option<Arc<Link>> {
        self.contact.borrow().link()
    }

    /// The relays that its open links run through.
    pub fn relays(&self) -> Vec<ServerId> {
        self.contact.borrow().links.iter().filter(|link| link.is_open()).filter_map(|link| link.relay).collect()
    }

    pub fn close(&self) {
        self.contact.borrow().links.iter().for_each(|link| link.close());
    }

    pub async fn link(self: &Arc<Self>) -> Result<Arc<Link>> {
        if let Some(link) = self.open_link() {
            return Ok(link);
        }
        // A role may call while the server starts, which says nothing about the member.
        let (runtime, asked) = (&self.network.serving()?.runtime, Instant::now());
        within(DIAL_TIMEOUT, self.await_link(runtime, asked)).await.inspect_err(|error| {
            // Without waking anyone: the dial that is still under way may yet serve later callers.
            self.contact.send_if_modified(|contact| {
                if contact.failure.is_none() {
                    self.note_failure(contact, asked, error.clone());
                }
                false
            });
        })
    }

    /// Shares any dial that is under way, but believes the failure only of one begun since `asked`.
    async fn await_link(self: &Arc<Self>, runtime: &Handle, asked: Instant) -> Result<Arc<Link>> {
        let mut changes = self.contact.subscribe();
        loop {
            let mut outcome = None;
            let mut must_dial = false;
            self.contact.send_if_modified(|contact| {
                let failure = contact.failure.as_ref().filter(|(began, _)| *began >= asked);
                outcome = contact.link().map(Ok).or(failure.map(|(_, error)| Err(error.clone())));
                must_dial = outcome.is_none() && !std::mem::replace(&mut contact.dialling, true);
                false
            });
            if let Some(outcome) = outcome {
                return outcome;
            }
            if must_dial {
                // In its own task, as others rely on it when this caller has gone.
                runtime.spawn(self.clone().dial());
            }
            let _ = changes.changed().await;
        }
    }

    /// Boxed, because dialling through a relay may dial the relay.
    fn dial(self: Arc<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let began = Instant::now();
            let greet = async { self.network.greet(self.network.connect(&self.network.record(self.id)?).await?).await };
            let outcome = within(DIAL_TIMEOUT, greet).await;
            self.contact.send_modify(|contact| {
                contact.dialling = false;
                if let Err(error) = outcome {
                    self.note_failure(contact, began, error);
                }
            });
        })
    }

    fn note_failure(&self, contact: &mut Contact, began: Instant, error: Error) {
        if contact.link().is_some() {
            return;
        }
        if contact.failure.is_none() {
            tracing::info!("lost contact with {}: {}", self.network.name_of(self.id), error.message());
        }
        contact.failure = Some((began, error));
    }
}
