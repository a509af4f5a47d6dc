//! A server's place in the federation: starts everything, and is the `Transport` that roles use.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock, Weak};

use dunlin_common::codec::MESSAGE_BYTES_MAX;
use dunlin_common::shelf::Shelf;
use dunlin_common::transport::{Handler, Member, Role, Signature, Transport, refusal};
use dunlin_common::{Digest, Error, Result, ServerId};
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::{Notify, mpsc};

use crate::lane::Kind;
use crate::ledger::Ledger;
use crate::membership::Record;
use crate::opening::OPENING_TIMEOUT;
use crate::peer::Peer;
use crate::swarm::Dialler;
use crate::{Identity, port, sockets};

pub struct Settings {
    pub identity: Identity,
    pub name: String,
    pub roles: Vec<Role>,
    /// Where others dial this server: `http://HOST:PORT`, with a DNS name, IPv4 or `[IPv6]`.
    pub url: String,
    pub shelf: Arc<dyn Shelf>,
}

/// Once it serves, it lasts as long as its runtime.
pub struct Network {
    pub(crate) identity: Identity,
    pub(crate) ledger: Ledger,
    /// The membership has changed.
    pub(crate) news: Notify,
    /// One join at a time, so that showing a ticket twice is not taken for a lost answer.
    pub(crate) joining: tokio::sync::Mutex<()>,
    peers: Mutex<HashMap<ServerId, Arc<Peer>>>,
    serving: OnceLock<Serving>,
    this: Weak<Self>,
}

pub(crate) struct Serving {
    pub dialler: Dialler,
    pub runtime: Handle,
    handler: Arc<dyn Handler>,
}

impl Network {
    /// Loads the members from the shelf and raises this server's stamp. There is no traffic yet.
    pub fn open(settings: Settings) -> Result<Arc<Self>> {
        let identity = settings.identity.clone();
        let ledger = Ledger::open(settings)?;
        Ok(Arc::new_cyclic(|this| Self {
            identity,
            ledger,
            news: Notify::new(),
            joining: tokio::sync::Mutex::default(),
            peers: Mutex::default(),
            serving: OnceLock::new(),
            this: this.clone(),
        }))
    }

    /// Takes the server's one port and dials every member, in tasks on the current runtime.
    ///
    /// Connections that do not open as libp2p come out of the receiver, with nothing read from them.
    pub fn serve(
        self: &Arc<Self>,
        listener: TcpListener,
        handler: Arc<dyn Handler>,
    ) -> Result<mpsc::Receiver<(TcpStream, SocketAddr)>> {
        let (to_swarm, accepted) = port::queue();
        let network = self.clone();
        let dialler =
            Dialler::start(&self.identity, sockets::transport(&self.identity, accepted)?, move |connection| {
                tokio::spawn(tokio::time::timeout(OPENING_TIMEOUT, network.clone().answer_opening(connection)));
            });
        let serving = Serving { dialler, runtime: Handle::current(), handler };
        self.serving.set(serving).map_err(|_| Error::internal("this server is already serving"))?;
        let (to_others, others) = port::queue();
        tokio::spawn(port::accept(listener, to_swarm, to_others));
        tokio::spawn(self.clone().gossip());
        Ok(others)
    }

    pub(crate) fn shared(&self) -> Arc<Self> {
        self.this.upgrade().expect("a network is only ever made inside an Arc")
    }

    pub(crate) fn serving(&self) -> Result<&Serving> {
        self.serving.get().ok_or_else(|| Error::internal("this server is not serving yet"))
    }

    pub(crate) fn record(&self, id: ServerId) -> Result<Record> {
        self.ledger.read().members.record(id).cloned().ok_or_else(|| {
            Error::unreachable(format!("server {id} is not a member that this server knows"))
                .remedy("compare what `dunlin peers` lists at each site")
        })
    }

    pub(crate) fn name_of(&self, id: ServerId) -> String {
        self.record(id).map_or_else(|_| id.to_string(), |record| record.name)
    }

    /// Another member. From the first time that it is asked for, this server keeps in touch with it.
    pub(crate) fn peer(&self, id: ServerId) -> Result<Arc<Peer>> {
        let mut peers = self.peers.lock();
        if let Some(peer) = peers.get(&id) {
            return Ok(peer.clone());
        }
        self.record(id)?;
        let peer = Arc::new(Peer::new(id, self.shared()));
        self.serving()?.runtime.spawn(peer.clone().keep_in_touch());
        peers.insert(id, peer.clone());
        Ok(peer)
    }

    /// Edits the ledger on a thread that may wait for the disk. `edit` says whether there is news.
    pub(crate) async fn change(
        self: &Arc<Self>,
        edit: impl FnOnce(&Ledger) -> Result<bool> + Send + 'static,
    ) -> Result<()> {
        let network = self.clone();
        let task = tokio::task::spawn_blocking(move || {
            if edit(&network.ledger)? {
                network.news.notify_one();
                network.ledger.read().members.others().try_for_each(|member| network.peer(member).map(drop))?;
            }
            Ok(())
        });
        task.await.map_err(|_| stopping())?
    }

    pub(crate) fn answer(self: Arc<Self>, from: ServerId, kind: Kind, request: Vec<u8>) -> BoxFuture<'static, Vec<u8>> {
        let work = async move {
            if kind == Kind::Gossip {
                return self.answer_gossip(&request).await;
            }
            let from = Member { alive: true, ..self.describe(self.record(from)?) };
            let reply = self.serving()?.handler.clone().handle(from, request).await;
            check_size("reply", &reply).map(|()| reply)
        };
        Box::pin(AssertUnwindSafe(work).catch_unwind().map(|outcome| {
            let panicked = |_| {
                Err(Error::internal("the server failed while handling a request")
                    .remedy("this is a fault in Dunlin: please report it, with that server's log"))
            };
            outcome.unwrap_or_else(panicked).unwrap_or_else(refusal)
        }))
    }

    fn describe(&self, Record { id, name, url, roles, stamp, boot: _ }: Record) -> Member {
        let alive = self.peers.lock().get(&id).is_none_or(|peer| peer.is_alive());
        Member { id, site: id, site_name: name.clone(), name, url, certificate: None, roles, stamp, alive }
    }
}

impl Transport for Network {
    fn me(&self) -> Member {
        self.describe(self.ledger.read().members.own().clone())
    }

    fn members(&self) -> Vec<Member> {
        let mut members: Vec<_> =
            self.ledger.read().members.records().map(|each| self.describe(each.clone())).collect();
        members.sort_by(|a, b| (&a.name, a.id).cmp(&(&b.name, b.id)));
        members
    }

    fn member(&self, id: ServerId) -> Option<Member> {
        self.record(id).ok().map(|record| self.describe(record))
    }

    fn sign(&self, claim: Digest) -> Signature {
        self.identity.sign_for_role(claim)
    }

    fn is_signed(&self, claim: Digest, by: ServerId, signature: &Signature) -> bool {
        crate::Signature(*signature).is_for_role(by, claim)
    }

    fn call(&self, to: ServerId, request: Vec<u8>) -> BoxFuture<'_, Result<Vec<u8>>> {
        Box::pin(async move {
            check_size("request", &request)?;
            if to == self.identity.id() {
                let answer = self.shared().answer(to, Kind::Call, request);
                return self.serving()?.runtime.spawn(answer).await.map_err(|_| stopping());
            }
            self.peer(to)?.call(Kind::Call, request).await
        })
    }
}

fn stopping() -> Error {
    Error::unreachable("the server is stopping")
}

fn check_size(what: &str, message: &[u8]) -> Result<()> {
    if message.len() <= MESSAGE_BYTES_MAX {
        return Ok(());
    }
    let size = message.len();
    Err(Error::invalid(format!(
        "a {what} of {size} bytes is over the limit of {MESSAGE_BYTES_MAX} bytes for one message"
    ))
    .remedy("reduce the data further before it moves, or cut it into smaller pieces"))
}
