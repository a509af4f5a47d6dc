//! Calls between live servers, and the port that they share with HTTP.

use std::sync::atomic::Ordering;

use dunlin_common::codec::{self, MESSAGE_BYTES_MAX};
use dunlin_common::transport::Transport;
use dunlin_common::{Kind, Result};
use futures::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::servers::*;

fn refusal_kind(reply: Result<Vec<u8>>) -> Kind {
    codec::decode::<Result<()>>(&reply.unwrap()).unwrap().unwrap_err().kind()
}

#[tokio::test]
async fn thousands_of_calls_at_once_in_both_directions_get_their_own_replies() {
    let [a, b] = group(["a", "b"]).await;
    let mut random = fastrand::Rng::with_seed(1);
    let calls = (0..4000).map(|index| {
        let mut request = vec![WAIT; if index % 199 == 0 { random.usize(60_000..200_000) } else { 9 }];
        random.fill(&mut request[1..]);
        let (from, to) = if index % 2 == 0 { (&a, &b) } else { (&b, &a) };
        async move { assert!(from.call(to, &request).await.unwrap() == request) }
    });
    let release = async {
        until("all are under way", || [&a, &b].iter().all(|to| to.probe.begun.load(Ordering::Relaxed) == 2000)).await;
        a.probe.gate.add_permits(1);
        b.probe.gate.add_permits(1);
    };
    tokio::join!(join_all(calls), release);
}

#[tokio::test]
async fn calls_nest_and_may_be_empty() {
    let [a, b] = group(["a", "b"]).await;
    assert_eq!(a.call(&b, &[CALL_BACK, CALL_BACK, CALL_BACK, NAME_CALLER]).await.unwrap(), b"b");
    assert_eq!(a.call(&a, &[CALL_BACK, NAME_CALLER]).await.unwrap(), b"a");
    assert_eq!(a.call(&b, &[]).await.unwrap(), b"");
}

#[tokio::test]
async fn a_dropped_call_is_handled_to_its_end_and_disturbs_no_other() {
    let [a, b] = group(["a", "b"]).await;
    for to in [&a, &b] {
        tokio::select! {
            _ = a.call(to, &[WAIT]) => panic!("the gate is shut"),
            () = until("it is begun", || to.probe.begun.load(Ordering::Relaxed) == 1) => {}
        }
        to.probe.gate.add_permits(1);
        until("it is ended", || to.probe.ended.load(Ordering::Relaxed) == 1).await;
        assert_eq!(a.call(to, &[ECHO]).await.unwrap(), [ECHO]);
    }
}

#[tokio::test]
async fn a_small_call_overtakes_a_large_one() {
    let [a, b] = group(["a", "b"]).await;
    let large = vec![ECHO; 64 << 20];
    tokio::select! {
        biased;
        _ = a.call(&b, &large) => panic!("the large call ended first"),
        small = a.call(&b, &[ECHO]) => assert_eq!(small.unwrap(), [ECHO]),
    }
    assert_eq!(b.probe.begun.load(Ordering::Relaxed), 1);
}

#[tokio::test]
async fn a_panic_or_too_large_a_message_costs_one_call() {
    let [a, b] = group(["a", "b"]).await;
    for to in [&a, &b] {
        assert_eq!(refusal_kind(a.call(to, &[PANIC]).await), Kind::Internal);
        assert_eq!(refusal_kind(a.call(to, &[REPLY_TOO_MUCH]).await), Kind::Invalid);
        assert_eq!(a.network.call(to.id, vec![0; MESSAGE_BYTES_MAX + 1]).await.unwrap_err().kind(), Kind::Invalid);
        assert_eq!(a.call(to, &[ECHO]).await.unwrap(), [ECHO]);
    }
}

#[tokio::test]
async fn a_server_can_be_known_by_a_dns_name() {
    let home = Home::new("a");
    let url = format!("http://localhost:{}", home.address().port());
    let (a, [b]) = (home.start_here(url), start(["b"]));
    b.join(&a).await;
    assert_eq!(b.call(&a, &[ECHO]).await.unwrap(), [ECHO]);
}

#[tokio::test]
async fn http_passes_untouched_while_silent_and_garbled_connections_are_dropped() {
    let home = Home::new("a");
    let address = home.address();
    let mut a = home.start_here(format!("http://{address}"));
    let request = b"GET / HTTP/1.1\r\n";
    let mut clients = Vec::new();
    for opening in [&b""[..], b"\x13not libp2p at all, though it starts alike", request] {
        let mut client = TcpStream::connect(address).await.unwrap();
        client.write_all(opening).await.unwrap();
        clients.push(client);
    }
    let (mut http, from) = a.others.recv().await.unwrap();
    let mut seen = [0; 16];
    http.read_exact(&mut seen).await.unwrap();
    assert_eq!((&seen, from, http.nodelay().unwrap()), (request, clients[2].local_addr().unwrap(), true));

    tokio::time::pause();
    for client in &mut clients[..2] {
        let closed = tokio::time::timeout(std::time::Duration::from_secs(30), client.read_u8()).await;
        assert!(closed.unwrap().is_err());
    }
}
