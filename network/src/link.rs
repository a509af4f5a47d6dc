//! Calls in both directions over one connection between two members, and the pings that watch it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use dunlin_common::{Result, ServerId};
use futures::AsyncReadExt;
use futures::future::BoxFuture;
use libp2p::Stream;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;

use crate::lane::{self, Kind, Outgoing};
use crate::swarm::{Connection, connection_lost};

/// Each end pings unasked, so that hearing from it never depends on what is queued towards it.
const PING_SECONDS: u64 = 3;
/// A link on which no byte arrives for this long is closed.
const SILENT_SECONDS_MAX: u64 = 10;
/// How long a link stays open after a call, ready for the next.
const WARM_SECONDS: u64 = 60;
/// How long after it was made or last held. Longer than a round.
const HELD_SECONDS: u64 = 3;

/// Larger messages have a stream of their own.
const SMALL_BYTES_MAX: usize = 64 << 10;

/// Answers a request. The future does all the work, so that the link can read on.
pub type Answerer = Arc<dyn Fn(Kind, Vec<u8>) -> BoxFuture<'static, Vec<u8>> + Send + Sync>;

pub struct Link {
    /// Which life of the other server it leads to.
    pub boot: u64,
    pub since: Instant,
    /// The relay that it runs through, if any.
    pub relay: Option<ServerId>,
    /// For how many more seconds this end wants it, calls under way apart.
    lease_seconds: AtomicU64,
    answering: AtomicUsize,
    small: mpsc::UnboundedSender<Outgoing>,
    large: mpsc::UnboundedSender<Outgoing>,
    next_number: AtomicU64,
    waiting: Mutex<HashMap<u64, oneshot::Sender<Vec<u8>>>>,
    heard: AtomicBool,
    closed: watch::Sender<bool>,
}

impl Link {
    pub fn start(connection: Connection, streams: [Stream; 2], boot: u64, answerer: Answerer) -> Arc<Self> {
        let (small, small_queue) = mpsc::unbounded_channel();
        let (large, large_queue) = mpsc::unbounded_channel();
        let link = Arc::new(Self {
            boot,
            since: Instant::now(),
            relay: connection.relay,
            lease_seconds: HELD_SECONDS.into(),
            answering: AtomicUsize::default(),
            small,
            large,
            next_number: AtomicU64::default(),
            waiting: Mutex::default(),
            heard: AtomicBool::default(),
            closed: watch::Sender::default(),
        });
        let mut lanes = JoinSet::new();
        for (stream, queue) in streams.into_iter().zip([small_queue, large_queue]) {
            let (reader, writer) = stream.split();
            let (link, answerer) = (link.clone(), answerer.clone());
            lanes.spawn(lane::write(writer, queue));
            lanes.spawn(async move {
                lane::read(reader, &link.heard, |kind, number, body| link.receive(kind, number, body, &answerer)).await
            });
        }
        let watched = link.clone();
        tokio::spawn(async move {
            tokio::select! {
                _ = lanes.join_next() => {}
                () = watched.ping_until_silent() => {}
                () = watched.closed() => {}
            }
            watched.close();
            drop(connection);
        });
        link
    }

    /// Fails only if the link closes.
    pub async fn call(&self, kind: Kind, request: Arc<Vec<u8>>) -> Result<Vec<u8>> {
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        let (sender, reply) = oneshot::channel();
        self.waiting.lock().insert(number, sender);
        let _forget = Forget { link: self, number };
        // Checked after the entry is made: either `close` removes it, or this sees the closing.
        if !self.is_open() {
            return Err(connection_lost());
        }
        self.used_for(kind);
        self.send(kind, number, request);
        reply.await.map_err(|_| connection_lost())
    }

    /// Keeps it open for the next few seconds. It closes once neither end has a use for it.
    pub fn hold(&self) {
        self.lease_seconds.fetch_max(HELD_SECONDS, Ordering::Relaxed);
    }

    /// Gossip does not count: it uses whatever is open, so in busy times no link would ever close.
    fn used_for(&self, kind: Kind) {
        if kind == Kind::Call {
            self.lease_seconds.fetch_max(WARM_SECONDS, Ordering::Relaxed);
        }
    }

    fn is_busy(&self) -> bool {
        !self.waiting.lock().is_empty() || self.answering.load(Ordering::Relaxed) > 0
    }

    fn is_idle(&self) -> bool {
        self.lease_seconds.load(Ordering::Relaxed) == 0 && !self.is_busy()
    }

    pub fn is_open(&self) -> bool {
        !*self.closed.borrow()
    }

    pub fn close(&self) {
        self.closed.send_replace(true);
        self.waiting.lock().clear();
    }

    pub async fn closed(&self) {
        let _ = self.closed.subscribe().wait_for(|closed| *closed).await;
    }

    fn send(&self, kind: Kind, number: u64, body: Arc<Vec<u8>>) {
        let lane = if body.len() <= SMALL_BYTES_MAX { &self.small } else { &self.large };
        // A lane that has ended closes the link, which is how callers hear of it.
        let _ = lane.send(Outgoing { kind, number, body });
    }

    fn receive(self: &Arc<Self>, kind: Kind, number: u64, body: Vec<u8>, answerer: &Answerer) {
        match kind {
            Kind::Call | Kind::Gossip => {
                let (link, answer) = (self.clone(), answerer(kind, body));
                self.used_for(kind);
                self.answering.fetch_add(1, Ordering::Relaxed);
                tokio::spawn(async move {
                    link.send(Kind::Reply, number, Arc::new(answer.await));
                    link.answering.fetch_sub(1, Ordering::Relaxed);
                });
            }
            Kind::Reply => {
                let caller = self.waiting.lock().remove(&number);
                if let Some(caller) = caller {
                    let _ = caller.send(body);
                }
            }
            Kind::Idle if self.is_idle() => self.close(),
            Kind::Ping | Kind::Idle => {}
        }
    }

    /// Counts its own waking seconds, not the clock's, so a server that was itself stopped does not
    /// blame the other for the silence.
    async fn ping_until_silent(&self) {
        let mut last_heard = 0;
        for second in 1.. {
            tokio::time::sleep(Duration::from_secs(1)).await;
            if self.heard.swap(false, Ordering::Relaxed) {
                last_heard = second;
            } else if second - last_heard >= SILENT_SECONDS_MAX {
                return;
            }
            let spend = |lease: u64| lease.checked_sub(1).filter(|_| !self.is_busy());
            let just_ran_out = self.lease_seconds.try_update(Ordering::Relaxed, Ordering::Relaxed, spend) == Ok(1);
            if just_ran_out || second % PING_SECONDS == 0 {
                self.send(if self.is_idle() { Kind::Idle } else { Kind::Ping }, 0, Arc::default());
            }
        }
    }
}

/// Removes a call's entry when its future is dropped.
struct Forget<'a> {
    link: &'a Link,
    number: u64,
}

impl Drop for Forget<'_> {
    fn drop(&mut self) {
        self.link.waiting.lock().remove(&self.number);
    }
}
