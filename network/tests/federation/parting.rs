//! Servers that leave, move, or lose track of one another.

use dunlin_common::Kind;
use dunlin_common::transport::Transport;

use crate::servers::*;

#[tokio::test]
async fn a_member_that_missed_a_farewell_hears_it_when_it_dials() {
    let [a, b] = group(["a", "b"]).await;
    let away = a.kill();
    b.network.leave().await.unwrap();
    let a = away.start();
    until("a is alone", || a.names() == ["a"]).await;
    assert_eq!(b.names(), ["b"]);
}

#[tokio::test]
async fn a_block_ends_calls_under_way_and_spoils_tickets() {
    let [a, b] = group(["a", "b"]).await;
    let block = async {
        until("it is begun", || a.probe.begun.load(std::sync::atomic::Ordering::Relaxed) == 1).await;
        a.network.rule("b", true).await.unwrap();
    };
    let (reply, ()) = tokio::join!(b.call(&a, &[WAIT]), block);
    assert!(reply.unwrap_err().message().contains("does not accept this server"));
    for (joiner, inviter) in [(&a, &b), (&b, &a)] {
        assert_eq!(joiner.network.join(&inviter.invite(), true).await.unwrap_err().kind(), Kind::Forbidden);
    }
}

#[tokio::test]
async fn a_member_is_discovered_by_its_url_when_only_it_can_prove_the_chain() {
    let [a, b] = group(["a", "b"]).await;
    let away = a.kill();
    let [c, d] = start(["c", "d"]);
    c.join(&b).await;
    d.join(&c).await;
    let _ports = (b.kill(), d.kill());
    // Nobody knows its new address, and all whom it knows are down.
    let a = away.backup().start();
    assert_eq!(a.names(), ["a", "b"]);
    assert_eq!(a.network.discover(&c.network.me().url).await.unwrap().id, c.id);
    assert_eq!(a.names(), ["a", "b", "c", "d"]);
    assert_eq!(c.sees(a.id).url, a.network.me().url);
}

#[tokio::test]
async fn a_stranger_is_not_adopted_and_learns_nothing() {
    let ([a, _b], [stranger]) = (group(["a", "b"]).await, start(["stranger"]));
    for (from, to) in [(&a, &stranger), (&stranger, &a)] {
        let error = from.network.discover(&to.network.me().url).await.unwrap_err().to_string();
        assert!(error.contains("not a member") && error.contains("dunlin join"), "{error}");
    }
    assert_eq!((a.names().concat(), stranger.names().concat()), ("ab".into(), "stranger".into()));
}

#[tokio::test]
async fn servers_that_move_at_once_find_each_other_through_one_that_stayed() {
    let [stayed, movers @ ..] = group(["a", "b", "c", "d"]).await;
    let old = movers.map(Server::kill);
    let moved = old.each_ref().map(|home| home.backup().start());
    let follows = |server: &Server| moved.iter().all(|mover| server.sees(mover.id) == mover.network.me());
    until("all have followed", || moved.iter().chain([&stayed]).all(follows)).await;
}
