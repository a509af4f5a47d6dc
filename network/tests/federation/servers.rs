//! Starts servers whose handler does as each request's first byte says.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use dunlin_common::codec::MESSAGE_BYTES_MAX;
use dunlin_common::shelf::{MemoryShelf, Shelf};
use dunlin_common::transport::{Handler, Member, Role, Transport};
use dunlin_common::{Error, Result, ServerId};
use dunlin_network::{Identity, Joined, Network, Settings};
use futures::future::BoxFuture;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::{Semaphore, mpsc};

pub const ECHO: u8 = 0;
/// Calls the caller with the rest of the request.
pub const CALL_BACK: u8 = 1;
/// Echoes once `Probe::gate` lets it.
pub const WAIT: u8 = 2;
pub const PANIC: u8 = 3;
pub const REPLY_TOO_MUCH: u8 = 4;
pub const NAME_CALLER: u8 = 5;

pub struct Probe {
    network: Arc<Network>,
    pub gate: Semaphore,
    pub begun: AtomicUsize,
    pub ended: AtomicUsize,
}

impl Handler for Probe {
    fn handle(self: Arc<Self>, from: Member, request: Vec<u8>) -> BoxFuture<'static, Vec<u8>> {
        Box::pin(async move {
            self.begun.fetch_add(1, Ordering::Relaxed);
            let reply = match request.first() {
                Some(&CALL_BACK) => self.network.call(from.id, request[1..].into()).await.unwrap(),
                Some(&WAIT) => self.gate.acquire().await.map(|_| request).unwrap(),
                Some(&PANIC) => panic!("as the test asked"),
                Some(&REPLY_TOO_MUCH) => vec![0; MESSAGE_BYTES_MAX + 1],
                Some(&NAME_CALLER) => from.name.into(),
                _ => request,
            };
            self.ended.fetch_add(1, Ordering::Relaxed);
            reply
        })
    }
}

#[derive(Default)]
pub struct Disk {
    records: MemoryShelf,
    pub full: AtomicBool,
}

impl Shelf for Disk {
    fn put(&self, key: &str, bytes: &[u8]) -> Result<()> {
        if self.full.load(Ordering::Relaxed) { Err(Error::internal("no space")) } else { self.records.put(key, bytes) }
    }

    fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.records.get(key)
    }

    fn remove(&self, key: &str) -> Result<()> {
        self.records.remove(key)
    }

    fn age(&self, key: &str) -> Result<std::time::Duration> {
        self.records.age(key)
    }

    fn keys(&self) -> Result<Vec<String>> {
        self.records.keys()
    }
}

/// What outlives a server.
pub struct Home {
    pub identity: Identity,
    pub name: String,
    pub disk: Arc<Disk>,
    /// Bound but not listening, which keeps the port from other tests while the server is down.
    port: TcpSocket,
}

fn bind(address: SocketAddr) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(address).unwrap();
    socket
}

impl Home {
    pub fn new(name: &str) -> Self {
        let port = bind(([127, 0, 0, 1], 0).into());
        Self { identity: Identity::generate(), name: name.into(), disk: Arc::default(), port }
    }

    pub fn address(&self) -> SocketAddr {
        self.port.local_addr().unwrap()
    }

    pub fn listen(&self) -> TcpListener {
        bind(self.address()).listen(1024).unwrap()
    }

    /// A copy of how it is now, at another port.
    pub fn backup(&self) -> Self {
        let copy = Self { identity: self.identity.clone(), ..Self::new(&self.name) };
        for key in self.disk.keys().unwrap() {
            copy.disk.put(&key, &self.disk.get(&key).unwrap().unwrap()).unwrap();
        }
        copy
    }

    pub fn open(&self, url: String) -> Result<Arc<Network>> {
        let (identity, name, shelf) = (self.identity.clone(), self.name.clone(), self.disk.clone());
        Network::open(Settings { identity, name, roles: Role::ALL.into(), url, certificate: None, shelf })
    }

    pub fn start(self) -> Server {
        let url = format!("http://{}", self.address());
        self.start_as(url)
    }

    pub fn start_as(self, url: String) -> Server {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let _entered = runtime.enter();
        Server { runtime: Process(Some(runtime)), ..self.start_here(url) }
    }

    /// Runs on the test's runtime, and so by the test's clock.
    pub fn start_here(self, url: String) -> Server {
        let network = self.open(url).unwrap();
        self.serve(network)
    }

    pub fn serve(self, network: Arc<Network>) -> Server {
        let (gate, begun, ended) = (Semaphore::new(0), 0.into(), 0.into());
        let probe = Arc::new(Probe { network: network.clone(), gate, begun, ended });
        let others = network.serve(self.listen(), probe.clone()).unwrap();
        Server {
            id: self.identity.id(),
            network,
            probe,
            others,
            home: self,
            handle: Handle::current(),
            runtime: Process(None),
        }
    }
}

pub struct Server {
    pub id: ServerId,
    pub network: Arc<Network>,
    pub probe: Arc<Probe>,
    pub others: mpsc::Receiver<(TcpStream, SocketAddr)>,
    pub home: Home,
    handle: Handle,
    runtime: Process,
}

impl Server {
    pub fn invite(&self) -> String {
        self.network.invite(false).unwrap().ticket
    }

    pub async fn join(&self, inviter: &Self) {
        assert_eq!(self.network.join(&inviter.invite(), true).await, Ok(Joined::Done));
    }

    pub async fn call(&self, to: &Self, request: &[u8]) -> Result<Vec<u8>> {
        self.network.call(to.id, request.into()).await
    }

    pub fn names(&self) -> Vec<String> {
        self.network.members().into_iter().map(|member| member.name).collect()
    }

    pub fn sees(&self, id: ServerId) -> Member {
        self.network.member(id).unwrap()
    }

    pub fn kill(self) -> Home {
        drop(self.runtime);
        self.home
    }

    /// Stops its only thread, with its sockets open, until the result is dropped.
    pub fn freeze(&self) -> std::sync::mpsc::SyncSender<()> {
        let (thaw, frozen) = std::sync::mpsc::sync_channel(0);
        self.handle.spawn(async move { while frozen.recv().is_ok() {} });
        thaw.send(()).unwrap();
        thaw
    }
}

struct Process(Option<Runtime>);

impl Drop for Process {
    /// A runtime cannot be dropped on another's thread.
    fn drop(&mut self) {
        let runtime = self.0.take();
        std::thread::spawn(|| drop(runtime)).join().unwrap();
    }
}

pub fn start<const N: usize>(names: [&str; N]) -> [Server; N] {
    names.map(|name| Home::new(name).start())
}

/// Each joins through the one before.
pub async fn group<const N: usize>(names: [&str; N]) -> [Server; N] {
    let servers = start(names);
    for pair in servers.windows(2) {
        pair[1].join(&pair[0]).await;
    }
    servers
}

pub async fn until(what: &str, holds: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}
