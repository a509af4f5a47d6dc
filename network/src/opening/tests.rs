//! What a server that has a key but no admission can get out of a member, and what bad bytes cost.

use std::sync::atomic::{AtomicUsize, Ordering};

use dunlin_common::Digest;
use dunlin_common::shelf::MemoryShelf;
use dunlin_common::transport::Handler;
use futures::StreamExt;
use futures::future::BoxFuture;
use libp2p::multiaddr::Protocol;
use libp2p::swarm::{Config, Swarm, dummy};
use tokio::net::TcpListener;

use super::*;
use crate::fact::{Record, Seat};
use crate::join::Verdict;
use crate::lane::{self, Kind, Outgoing};
use crate::membership::Membership;
use crate::membership::tests::{admit, server};
use crate::relay::Relays;
use crate::swarm::Dialler;
use crate::ticket::Void;
use crate::{Identity, Settings, identity, port, sockets};

#[derive(Default)]
struct Counter(AtomicUsize);

impl Handler for Counter {
    fn handle(self: Arc<Self>, _: Member, request: Vec<u8>) -> BoxFuture<'static, Vec<u8>> {
        self.0.fetch_add(1, Ordering::Relaxed);
        Box::pin(async { request })
    }
}

struct Scene {
    member: Arc<Network>,
    stranger: Arc<Network>,
    calls: Arc<Counter>,
}

impl Scene {
    async fn new() -> Self {
        let calls = Arc::new(Counter::default());
        let start = async |name: &str| {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = format!("http://{}", listener.local_addr().unwrap());
            let (identity, shelf) = (Identity::generate(), Arc::new(MemoryShelf::default()));
            let network =
                Network::open(Settings { identity, name: name.into(), roles: vec![], url, certificate: None, shelf })
                    .unwrap();
            network.serve(listener, calls.clone()).unwrap();
            network
        };
        Self { member: start("member").await, stranger: start("stranger").await, calls }
    }

    async fn dial(&self) -> (Connection, [Stream; 2]) {
        let member = self.member.me();
        let mut connection = self
            .stranger
            .serving()
            .unwrap()
            .dialler
            .dial(Some(member.id), address::parse(&member.url).unwrap())
            .await
            .unwrap();
        let streams = [connection.next_stream().await.unwrap(), connection.next_stream().await.unwrap()];
        (connection, streams)
    }

    /// Waits for the member to close the connection, having said and done nothing more.
    async fn assert_shut_out(&self, stream: &mut Stream) {
        let mut said = Vec::new();
        let _ = tokio::time::timeout(2 * OPENING_TIMEOUT, stream.read_to_end(&mut said)).await.unwrap();
        assert_eq!((said.len(), self.calls.0.load(Ordering::Relaxed), self.member.members().len()), (0, 0, 1));
    }
}

#[tokio::test]
async fn a_stranger_is_told_nothing_and_its_calls_go_nowhere() {
    let scene = Scene::new().await;
    let (_connection, [mut first, second]) = scene.dial().await;
    let greeting = Opening::Greeting(scene.stranger.ledger.read().members.bundle());
    assert_eq!(exchange::<Option<Bundle>>(&mut first, &greeting).await, Ok(None));
    for stream in [&mut { second }, &mut first] {
        let (queue, queued) = tokio::sync::mpsc::unbounded_channel();
        queue.send(Outgoing { kind: Kind::Call, number: 0, body: Arc::new(vec![1]) }).unwrap();
        drop(queue);
        lane::write(stream, queued).await.unwrap();
    }
    scene.assert_shut_out(&mut first).await;
}

#[tokio::test]
async fn a_guessed_ticket_shows_no_names() {
    let scene = Scene::new().await;
    scene.member.invite(false).unwrap();
    let (_connection, [mut first, _second]) = scene.dial().await;
    let claim = Opening::Claim(Box::new(Claim {
        inviter: scene.member.me().id,
        proof: Digest([0; 32]),
        outside: true,
        application: None,
    }));
    let answer: Result<Verdict> = exchange(&mut first, &claim).await.unwrap();
    assert_eq!(answer.err(), Some(Void::Unknown.into()));
}

#[tokio::test]
async fn a_stranger_that_says_nothing_is_dropped() {
    let scene = Scene::new().await;
    let (_connection, [mut first, _second]) = scene.dial().await;
    tokio::time::pause();
    scene.assert_shut_out(&mut first).await;
}

#[tokio::test]
async fn an_opening_over_the_limit_is_refused_unread() {
    let length = (OPENING_BYTES_MAX as u64 + 1).to_le_bytes();
    let error = receive::<Opening>(&mut &length[..], OPENING_BYTES_MAX).await.err().unwrap();
    assert!(error.message().contains("the limit is 196608"), "{error}");
}

#[tokio::test]
async fn a_stranger_is_not_relayed_for_until_it_has_joined() {
    let scene = Scene::new().await;
    let member = scene.member.me();
    let (peer, address) = (identity::peer_id(member.id).unwrap(), address::parse(&member.url).unwrap());
    // The stranger's own guard would stop it first, so it gets a client that has none.
    let (circuits, client) = libp2p::relay::client::new(scene.stranger.identity.peer_id());
    let identity = &scene.stranger.identity;
    let transport = sockets::for_relaying(identity, port::queue().1, |_| true).unwrap();
    let relays = Relays::start(identity, address.clone(), transport, client);
    let dialler = Dialler::start(identity, sockets::for_links(identity, port::queue().1, circuits).unwrap(), drop);
    let reserve = async || {
        relays.connect(peer, address.clone()).await?;
        dialler.reserve(address.clone().with(Protocol::P2p(peer)).with(Protocol::P2pCircuit)).await
    };
    assert!(reserve().await.is_err());
    scene.stranger.join(&scene.member.invite(false).unwrap().ticket, true).await.unwrap();
    assert!(reserve().await.is_ok());
}

/// Well under any timeout, so that the refusal is known to be for what was sent.
async fn assert_closed_at_once(stream: &mut Stream) {
    let closing = tokio::time::timeout(OPENING_TIMEOUT / 2, stream.read_to_end(&mut Vec::new())).await.map(drop);
    assert_eq!(closing, Ok(()));
}

#[tokio::test]
async fn oversized_truncated_and_garbled_messages_cost_only_their_connection() {
    let scene = Scene::new().await;
    let framed = |length: u64, body: &[u8]| [&length.to_le_bytes(), body].concat();
    let forged_count = codec::encode(&(0u8, u64::MAX));
    for opening in [framed(1 << 40, &[]), framed(100, &[0; 99]), framed(50, &[0xee; 50]), framed(10, &forged_count)] {
        let (_connection, [mut first, _second]) = scene.dial().await;
        first.write_all(&opening).await.unwrap();
        first.close().await.unwrap();
        assert_closed_at_once(&mut first).await;
    }

    let member = scene.member.me().id;
    scene.stranger.join(&scene.member.invite(false).unwrap().ticket, true).await.unwrap();
    let header = |kind: u8, length: u32| [&[kind][..], &[0; 8], &length.to_le_bytes()].concat();
    let (call, gossip, ping) = (Kind::Call as u8, Kind::Gossip as u8, Kind::Ping as u8);
    for frame in [header(call, u32::MAX), header(gossip, 17 << 20), header(ping, 1), header(99, 0)] {
        let (_connection, [mut first, _second]) = scene.dial().await;
        let greeting = Opening::Greeting(scene.stranger.ledger.read().members.proof_for(member));
        assert!(exchange::<Option<Bundle>>(&mut first, &greeting).await.unwrap().is_some());
        first.write_all(&frame).await.unwrap();
        first.flush().await.unwrap();
        assert_closed_at_once(&mut first).await;
    }
    for garbled in [vec![], vec![0xee; 50], codec::encode(&(0u8, 2u8, u64::MAX))] {
        let reply = scene.stranger.peer(member).unwrap().call(Kind::Gossip, garbled).await.unwrap();
        assert!(codec::decode::<Result<()>>(&reply).unwrap().unwrap_err().message().contains("cannot be decoded"));
    }
    assert_eq!(scene.stranger.call(member, vec![7]).await, Ok(vec![7]));
}

#[tokio::test]
async fn a_link_that_neither_end_holds_is_closed() {
    let scene = Scene::new().await;
    let (connection, streams) = scene.dial().await;
    scene.stranger.join(&scene.member.invite(false).unwrap().ticket, true).await.unwrap();
    let [mut first, second] = streams;
    let greeting = Opening::Greeting(scene.stranger.ledger.read().members.card());
    exchange::<Option<Bundle>>(&mut first, &greeting).await.unwrap().unwrap();
    let spare = Link::start(connection, [first, second], 0, Arc::new(|_, request| Box::pin(async { request })));
    // Only the newest link is held.
    scene.stranger.meet(&scene.member.me().url).await.unwrap();
    let held = scene.stranger.peer(scene.member.me().id).unwrap().open_link().unwrap();
    tokio::time::timeout(Duration::from_secs(60), spare.closed()).await.unwrap();
    assert!(held.is_open());
}

#[tokio::test]
async fn doctor_names_a_member_that_speaks_another_protocol() {
    let scene = Scene::new().await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (identity, model) = (Identity::generate(), server(&mut fastrand::Rng::with_seed(1)));
    let url = format!("http://{}", listener.local_addr().unwrap());
    let own = Record { seat: Seat { id: identity.id(), term: 0 }, url, ..model.own().clone() };
    let mut view = Membership::new(identity.clone(), own).unwrap();
    let admitted = scene.member.ledger.commit(|state| {
        admit(&mut view, &mut state.members, false);
        Ok(())
    });
    admitted.unwrap();

    let (links, accepted) = port::queue();
    tokio::spawn(port::accept(listener, port::Queues { links, relaying: port::queue().0, others: port::queue().0 }));
    let (circuits, _client) = libp2p::relay::client::new(identity.peer_id());
    let transport = sockets::for_links(&identity, accepted, circuits).unwrap();
    let swarm = Swarm::new(transport, dummy::Behaviour, identity.peer_id(), Config::with_tokio_executor());
    tokio::spawn(swarm.count());
    let found = &scene.member.examine().await[0].problems[0];
    assert!(found.problem.contains("does not speak") && found.remedy.contains("same version"), "{found:?}");
}
