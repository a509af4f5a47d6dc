//! Tickets, joins and merges.

use std::sync::atomic::Ordering;

use dunlin_common::Kind;
use dunlin_common::transport::Transport;
use dunlin_network::{Identity, Joined};

use crate::servers::*;

async fn refused(joiner: &Server, ticket: &str, confirmed: bool, words: &str) {
    let before = joiner.names();
    let error = joiner.network.join(ticket, confirmed).await.unwrap_err().to_string();
    assert!(error.contains(words) && error.contains("hint: "), "{error}");
    assert_eq!(joiner.names(), before);
}

#[tokio::test]
async fn groups_merge_only_when_confirmed_and_then_all_know_all_on_disk() {
    let (ours, theirs) = (group(["a", "c", "e"]).await, group(["b", "d"]).await);
    let ticket = format!("  {}\r\n", theirs[0].invite());
    let preview = Joined::WouldMerge { ours: ours[0].names(), theirs: theirs[0].names() };
    assert_eq!(ours[1].network.join(&ticket, false).await, Ok(preview));
    assert_eq!((ours[1].names().concat(), theirs[0].names().concat()), ("ace".into(), "bd".into()));

    assert_eq!(ours[1].network.join(&ticket, true).await, Ok(Joined::Done));
    for server in ours.iter().chain(&theirs) {
        assert_eq!(server.names().concat(), "abcde");
        assert_eq!(server.home.backup().open(server.network.me().url).unwrap().members().len(), 5);
    }
    assert_eq!(ours[2].call(&theirs[1], &[NAME_CALLER]).await.unwrap(), b"e");
}

#[tokio::test]
async fn a_call_under_way_is_neither_broken_nor_repeated_by_a_merge() {
    let ([a, b], [c, _d]) = (group(["a", "b"]).await, group(["c", "d"]).await);
    let merge = async {
        until("it is begun", || b.probe.begun.load(Ordering::Relaxed) == 1).await;
        a.join(&c).await;
        b.probe.gate.add_permits(1);
    };
    let (reply, ()) = tokio::join!(a.call(&b, &[WAIT]), merge);
    assert_eq!((reply, b.probe.begun.load(Ordering::Relaxed)), (Ok(vec![WAIT]), 1));
}

#[tokio::test]
async fn each_kind_of_bad_ticket_has_its_own_error() {
    let [a, b, c] = start(["a", "b", "c"]);
    let ticket = a.invite();
    refused(&a, &ticket, false, "made by this same server").await;
    refused(&b, &ticket[..ticket.len() - 2], false, "damaged").await;
    assert_eq!(b.network.join(&ticket, false).await, Ok(Joined::Done));
    for (joiner, confirmed) in [(&b, false), (&b, true), (&c, false)] {
        refused(joiner, &ticket, confirmed, "already been used").await;
    }
    assert_eq!(a.names(), ["a", "b"]);
}

#[tokio::test]
async fn a_ticket_outlasts_its_inviter_being_down_and_stays_used_after_a_restart() {
    let [a, b, c] = start(["a", "b", "c"]);
    let ticket = a.invite();
    let home = a.kill();
    let down = format!("http://{} cannot be reached: it does not answer (connection refused)", home.address());
    refused(&b, &ticket, false, &down).await;
    let a = home.start();
    assert_eq!(b.network.join(&ticket, false).await, Ok(Joined::Done));
    let _a = a.kill().start();
    refused(&c, &ticket, false, "already been used").await;
}

#[tokio::test]
async fn simultaneous_redemptions_admit_exactly_one() {
    let [a, joiners @ ..] = start(["a", "b", "c", "d"]);
    let ticket = a.invite();
    let attempts = joiners.iter().chain(&joiners).map(|joiner| joiner.network.join(&ticket, true));
    let outcomes = futures::future::join_all(attempts).await;
    assert_eq!(outcomes.iter().filter(|outcome| outcome.is_ok()).count(), 1);
    assert!(outcomes.into_iter().filter_map(Result::err).all(|error| error.kind() == Kind::Forbidden));
    assert_eq!(a.names().len(), 2);
}

#[tokio::test]
async fn simultaneous_joins_with_their_own_tickets_all_meet() {
    let [a, joiners @ ..] = start(["a", "b", "c", "d", "e"]);
    futures::future::join_all(joiners.iter().map(|joiner| joiner.join(&a))).await;
    assert!(joiners.iter().all(|joiner| joiner.names().concat() == "abcde"));
}

#[tokio::test]
async fn a_joiner_that_never_kept_the_answer_can_use_its_ticket_again() {
    let [a, b] = start(["a", "b"]);
    let (ticket, unaware) = (a.invite(), b.home.backup());
    b.network.join(&ticket, false).await.unwrap();
    let _port = b.kill();
    let b = unaware.start();
    assert_eq!(b.network.join(&ticket, false).await, Ok(Joined::Done));
    assert_eq!(a.sees(b.id), b.network.me());
}

#[tokio::test]
async fn a_full_disk_on_either_side_changes_neither() {
    let [a, b] = start(["a", "b"]);
    let ticket = a.invite();
    for server in [&a, &b] {
        server.home.disk.full.store(true, Ordering::Relaxed);
        assert_eq!(b.network.join(&ticket, false).await.unwrap_err().message(), "no space");
        assert_eq!((a.names().len(), b.names().len()), (1, 1));
        server.home.disk.full.store(false, Ordering::Relaxed);
    }
    assert_eq!(b.network.join(&ticket, false).await, Ok(Joined::Done));
}

#[tokio::test]
async fn a_member_that_missed_a_join_accepts_the_newcomer_on_its_proof_alone() {
    let [a, b] = group(["a", "b"]).await;
    let away = a.kill();
    let [c] = start(["c"]);
    c.join(&b).await;
    let _port = b.kill();
    let a = away.start();
    assert_eq!(c.call(&a, &[NAME_CALLER]).await.unwrap(), b"c");
    assert_eq!(a.names(), ["a", "b", "c"]);
}

#[tokio::test]
async fn a_frozen_member_does_not_hold_up_a_join_and_catches_up() {
    let [a, b] = group(["a", "b"]).await;
    let [c] = start(["c"]);
    let frozen = a.freeze();
    c.join(&b).await;
    assert_eq!(a.names(), ["a", "b"]);
    drop(frozen);
    until("a lists c", || a.names() == ["a", "b", "c"]).await;
}

#[test]
fn bad_settings_and_another_servers_shelf_are_refused() {
    let url = || "http://localhost:1".to_string();
    let mut home = Home::new("a");
    assert!(Home::new("a b").open(url()).is_err());
    assert!(home.open("localhost:1".into()).is_err());
    assert_eq!([1, 2].map(|_| home.open(url()).unwrap().me().stamp), [1, 2]);
    home.identity = Identity::generate();
    assert!(home.open(url()).err().unwrap().message().contains("another key"));
}
