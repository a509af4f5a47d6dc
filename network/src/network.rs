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
use tokio::sync::{Notify, Semaphore, mpsc};

use crate::fact::Record;
use crate::lane::Kind;
use crate::ledger::{Ledger, State};
use crate::membership::Membership;
use crate::opening::OPENING_TIMEOUT;
use crate::peer::Peer;
use crate::port::Queues;
use crate::reach::{CIRCUIT_DIALS_AT_ONCE, Reach};
use crate::relay::Relays;
use crate::rounds::Opinion;
use crate::swarm::Dialler;
use crate::{Identity, address, port, sockets};

pub struct Settings {
    pub identity: Identity,
    pub name: String,
    pub roles: Vec<Role>,
    /// Where others dial this server: `http[s]://HOST:PORT`, with a DNS name, IPv4 or `[IPv6]`.
    pub url: String,
    /// See `Member::certificate`.
    pub certificate: Option<[u8; 32]>,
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
    /// Changes queue here, where each does not need a thread to wait on.
    changing: tokio::sync::Mutex<()>,
    pub(crate) reach: tokio::sync::Mutex<Reach>,
    pub(crate) circuit_dials: Semaphore,
    peers: Mutex<HashMap<ServerId, Arc<Peer>>>,
    serving: OnceLock<Serving>,
    this: Weak<Self>,
}

pub(crate) struct Serving {
    pub dialler: Dialler,
    pub relays: Relays,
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
            changing: tokio::sync::Mutex::default(),
            reach: tokio::sync::Mutex::default(),
            circuit_dials: Semaphore::new(CIRCUIT_DIALS_AT_ONCE),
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
        let [(links, for_links), (relaying, for_relaying), (others, for_others)] = [(); 3].map(|()| port::queue());
        let (circuits, client) = libp2p::relay::client::new(self.identity.peer_id());
        let network = self.clone();
        let transport = sockets::for_relaying(&self.identity, for_relaying, move |id| network.record(id).is_ok())?;
        let address = address::parse(&self.ledger.read().members.own().url)?;
        let relays = Relays::start(&self.identity, address, transport, client);
        let (network, transport) = (self.clone(), sockets::for_links(&self.identity, for_links, circuits)?);
        let dialler = Dialler::start(&self.identity, transport, move |connection| {
            tokio::spawn(tokio::time::timeout(OPENING_TIMEOUT, network.clone().answer_opening(connection)));
        });
        let serving = Serving { dialler, relays, runtime: Handle::current(), handler };
        self.serving.set(serving).map_err(|_| Error::internal("this server is already serving"))?;
        tokio::spawn(port::accept(listener, Queues { links, relaying, others }));
        tokio::spawn(self.clone().gossip());
        tokio::spawn(self.clone().stay_reachable());
        Ok(for_others)
    }

    pub(crate) fn shared(&self) -> Arc<Self> {
        self.this.upgrade().expect("a network is only ever made inside an Arc")
    }

    pub(crate) fn serving(&self) -> Result<&Serving> {
        self.serving.get().ok_or_else(|| Error::unreachable("this server is not serving yet"))
    }

    pub(crate) fn record(&self, id: ServerId) -> Result<Record> {
        self.ledger.read().members.record(id).cloned().ok_or_else(|| {
            Error::unreachable(format!("server {id} is not a member that this server knows"))
                .remedy("compare what `dunlin peers` lists at each site")
        })
    }

    pub(crate) fn name_of(&self, id: ServerId) -> String {
        self.ledger.read().members.name_of(id)
    }

    /// Another member.
    pub(crate) fn peer(&self, id: ServerId) -> Result<Arc<Peer>> {
        let mut peers = self.peers.lock();
        if let Some(peer) = peers.get(&id) {
            return Ok(peer.clone());
        }
        self.record(id)?;
        let peer = Arc::new(Peer::new(id, self.shared()));
        peers.insert(id, peer.clone());
        Ok(peer)
    }

    pub(crate) fn opinion(&self) -> Opinion {
        let peers = self.peers.lock();
        let those = |hold: fn(&Peer) -> bool| peers.iter().filter(|(_, peer)| hold(peer)).map(|(id, _)| *id).collect();
        Opinion { linked: those(|peer| peer.open_link().is_some()), down: those(|peer| !peer.is_alive()) }
    }

    /// Keeps open for another round the links to these members, and to the relays that are in use.
    pub(crate) fn hold(&self, mut members: Vec<ServerId>) {
        members.extend(self.peers.lock().values().flat_map(|peer| peer.relays()));
        members.into_iter().filter_map(|id| self.peer(id).ok()?.open_link()).for_each(|link| link.hold());
        if let Ok(serving) = self.serving() {
            serving.relays.keep_only(self.opinion().linked);
        }
    }

    /// Makes a change durable and then acts on it, or does neither.
    pub(crate) async fn commit(
        self: &Arc<Self>,
        edit: impl FnOnce(&mut State) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.change(|ledger| ledger.commit(edit).map(|()| true)).await
    }

    /// Edits the ledger on a thread that may wait for the disk. `edit` says whether there is news.
    pub(crate) async fn change(
        self: &Arc<Self>,
        edit: impl FnOnce(&Ledger) -> Result<bool> + Send + 'static,
    ) -> Result<()> {
        let (network, _turn) = (self.clone(), self.changing.lock().await);
        let task = tokio::task::spawn_blocking(move || {
            if edit(&network.ledger)? {
                network.news.notify_one();
                let mut peers = network.peers.lock();
                let state = network.ledger.read();
                peers.extract_if(|id, _| state.members.record(*id).is_none()).for_each(|(_, peer)| peer.close());
            }
            Ok(())
        });
        task.await.map_err(|_| stopping())?
    }

    pub(crate) fn answer(self: Arc<Self>, from: ServerId, kind: Kind, request: Vec<u8>) -> BoxFuture<'static, Vec<u8>> {
        let work = async move {
            let from = self.member(from).ok_or_else(|| Error::forbidden("the caller is no longer a member"))?;
            if kind == Kind::Gossip {
                return self.answer_gossip(from.id, &request).await;
            }
            let from = Member { alive: true, ..from };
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

    pub(crate) fn describe(&self, view: &Membership, record: &Record) -> Member {
        let (id, site) = (record.id(), view.site_of(record.id()));
        // HTTP for a server behind a firewall is answered by its relay, with the relay's certificate.
        let (url, certificate) = match record.relay.and_then(|relay| view.heard_of(relay)) {
            Some(relay) => (address::via(&relay.url, id), relay.certificate),
            None => (record.url.clone(), record.certificate),
        };
        let alive = self.peers.lock().get(&id).is_none_or(|peer| peer.is_alive());
        let (name, roles, stamp) = (record.name.clone(), record.roles.clone(), record.stamp);
        Member { id, name, site, site_name: view.name_of(site), url, certificate, roles, stamp, alive }
    }
}

impl Transport for Network {
    fn me(&self) -> Member {
        let view = &self.ledger.read().members;
        self.describe(view, view.own())
    }

    fn members(&self) -> Vec<Member> {
        let view = &self.ledger.read().members;
        let mut members: Vec<_> = view.records().map(|record| self.describe(view, record)).collect();
        members.sort_by(|a, b| (&a.name, a.id).cmp(&(&b.name, b.id)));
        members
    }

    fn member(&self, id: ServerId) -> Option<Member> {
        let view = &self.ledger.read().members;
        view.record(id).map(|record| self.describe(view, record))
    }

    fn discover<'a>(&'a self, url: &'a str) -> BoxFuture<'a, Result<Member>> {
        Box::pin(async move {
            let view = &self.ledger.read().members;
            let is_there = |record: &&Record| match address::split_via(url) {
                (_, Some(relayed)) => record.id() == relayed,
                (url, None) => record.url == url,
            };
            let known = view.records().filter(is_there).map(|record| self.describe(view, record));
            match known.max_by_key(|member| member.alive) {
                Some(member) => Ok(member),
                None => self.meet(url).await,
            }
        })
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
