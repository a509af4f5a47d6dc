//! What a server that has a key but no admission can get out of a member.

use std::sync::atomic::{AtomicUsize, Ordering};

use dunlin_common::Digest;
use dunlin_common::shelf::MemoryShelf;
use dunlin_common::transport::Handler;
use futures::future::BoxFuture;
use tokio::net::TcpListener;

use super::*;
use crate::join::Verdict;
use crate::lane::{self, Kind, Outgoing};
use crate::ticket::Void;
use crate::{Identity, Settings};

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
