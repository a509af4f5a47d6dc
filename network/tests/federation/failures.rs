//! Servers that die, restart, freeze or are merely slow. Long waits pass on tokio's paused clock.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use dunlin_common::Kind;
use dunlin_common::transport::Transport;
use futures::future::join_all;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, pause, resume, sleep};

use crate::servers::*;

fn here(name: &str) -> Server {
    let home = Home::new(name);
    let url = format!("http://{}", home.address());
    home.start_here(url)
}

#[tokio::test]
async fn a_death_is_noticed_unasked_and_a_restart_serves_the_very_next_call() {
    let [a, mut b] = group(["a", "b"]).await;
    for _ in 0..3 {
        let (id, stamp) = (b.id, a.sees(b.id).stamp);
        let home = b.kill();
        until("b is not alive", || !a.sees(id).alive).await;
        let error = a.network.call(id, vec![ECHO]).await.unwrap_err();
        assert_eq!((error.kind(), error.message()), (Kind::Unreachable, "it does not answer (connection refused)"));
        b = home.start();
        assert_eq!(a.call(&b, &[ECHO]).await.unwrap(), [ECHO]);
        assert_eq!((a.sees(id).alive, a.sees(id).stamp), (true, stamp + 1));
    }
}

#[tokio::test]
async fn a_call_on_a_stale_link_is_repeated_when_the_server_returns_elsewhere() {
    let [a, b] = group(["a", "b"]).await;
    let _frozen = b.freeze();
    let (reply, _moved) = tokio::join!(a.call(&b, &[ECHO]), async { b.home.backup().start() });
    assert_eq!(reply.unwrap(), [ECHO]);
}

#[tokio::test]
async fn a_server_restored_from_an_old_backup_announces_its_new_address() {
    let [a, b, c] = group(["a", "b", "c"]).await;
    let backup = b.home.backup();
    let b = b.kill().start().kill().start();
    until("a has b's third stamp", || a.sees(b.id).stamp == 3).await;
    let _port = b.kill();
    let b = backup.start();
    until("all have the new record", || [&a, &c].iter().all(|other| other.sees(b.id) == b.network.me())).await;
    assert!(b.network.me().stamp > 3);
}

#[tokio::test]
async fn another_server_at_a_members_address_is_not_taken_for_it() {
    let [a, b] = group(["a", "b"]).await;
    let id = b.id;
    let (mut home, other) = (b.kill(), Home::new("other"));
    (home.identity, home.disk) = (other.identity, other.disk);
    let _other = home.start();
    let error = a.network.call(id, vec![ECHO]).await.unwrap_err();
    assert!(error.message().contains("another key"), "{error}");
}

#[tokio::test]
async fn a_frozen_server_fails_calls_in_bounded_time_and_is_used_again_once_thawed() {
    let (a, [b]) = (here("a"), start(["b"]));
    b.join(&a).await;
    let frozen = b.freeze();
    pause();
    // First over the link that has gone silent, then through a handshake that hangs.
    for seconds_max in [16, 5] {
        let began = Instant::now();
        assert_eq!(a.call(&b, &[ECHO]).await.unwrap_err().message(), "it does not answer (timed out)");
        assert!(began.elapsed() <= Duration::from_secs(seconds_max), "{:?}", began.elapsed());
        assert!(!a.sees(b.id).alive);
    }
    resume();
    drop(frozen);
    assert_eq!(b.call(&a, &[ECHO]).await.unwrap(), [ECHO]);
    assert_eq!(a.call(&b, &[ECHO]).await.unwrap(), [ECHO]);
    assert!(a.sees(b.id).alive);
}

#[tokio::test]
async fn concurrent_calls_share_a_dial() {
    let (a, [b]) = (here("a"), start(["b"]));
    b.join(&a).await;
    let (id, home) = (b.id, b.kill());
    let mute = home.listen();
    pause();
    let outcomes = join_all((0..100).map(|_| a.network.call(id, vec![ECHO]))).await;
    assert!(outcomes.iter().all(Result::is_err));
    let mute = mute.into_std().unwrap();
    let dials = mute.incoming().map_while(Result::ok).count();
    assert!((1..=3).contains(&dials), "{dials}");
}

/// Carries connections to `target` at up to 20 kB/s each way, and counts their bytes.
async fn slow_road(listener: TcpListener, target: SocketAddr, carried: Arc<AtomicUsize>) {
    async fn carry(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin, carried: Arc<AtomicUsize>) {
        let mut buffer = [0; 2000];
        while let Ok(count @ 1..) = from.read(&mut buffer).await
            && to.write_all(&buffer[..count]).await.is_ok()
        {
            carried.fetch_add(count, Ordering::Relaxed);
            sleep(Duration::from_micros(50 * count as u64)).await;
        }
    }
    while let Ok((near, _)) = listener.accept().await {
        let far = TcpStream::connect(target).await.unwrap();
        [&near, &far].iter().for_each(|socket| socket.set_nodelay(true).unwrap());
        let ((near_in, near_out), (far_in, far_out)) = (near.into_split(), far.into_split());
        tokio::spawn(carry(near_in, far_out, carried.clone()));
        tokio::spawn(carry(far_in, near_out, carried.clone()));
    }
}

#[tokio::test]
async fn neither_a_slow_link_nor_a_slow_handler_is_taken_for_death_and_waiting_is_cheap() {
    let carried = Arc::new(AtomicUsize::new(0));
    let [a, b] = ["a", "b"].map(|name| {
        let (home, road) = (Home::new(name), Home::new("road"));
        tokio::spawn(slow_road(road.listen(), home.address(), carried.clone()));
        home.start_here(format!("http://{}", road.address()))
    });
    b.join(&a).await;
    pause();
    let request = vec![WAIT; 600_000];
    let release = async {
        sleep(Duration::from_secs(100)).await;
        let before = carried.load(Ordering::Relaxed);
        sleep(Duration::from_secs(300)).await;
        let idle_bytes = carried.load(Ordering::Relaxed) - before;
        assert!(idle_bytes < 300 * 300, "{idle_bytes}");
        b.probe.gate.add_permits(1);
    };
    let (reply, ()) = tokio::join!(a.call(&b, &request), release);
    assert!(reply.unwrap() == request);
    assert_eq!(b.probe.begun.load(Ordering::Relaxed), 1);
}

#[tokio::test]
async fn a_call_made_while_the_server_starts_does_not_keep_it_from_dialling() {
    let [a, b] = group(["a", "b"]).await;
    let (id, home, _down) = (b.id, a.kill(), b.kill());
    let network = home.open(format!("http://{}", home.address())).unwrap();
    assert_eq!(network.call(id, vec![ECHO]).await.unwrap_err().kind(), Kind::Unreachable);
    let error = home.serve(network).network.call(id, vec![ECHO]).await.unwrap_err();
    assert_eq!(error.message(), "it does not answer (connection refused)");
}
