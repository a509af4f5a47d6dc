//! Servers whose advertised port refuses every connection.

use dunlin_common::api::Route;
use dunlin_common::transport::Transport;

use crate::servers::*;

/// With the port that it advertises, at which nothing listens.
fn hidden(name: &str) -> (Server, Home) {
    let closed = Home::new("closed");
    (Home::new(name).start_as(format!("http://{}", closed.address())), closed)
}

fn is_relayed_by(server: &Server, relay: &Server) -> bool {
    server.network.me().url == format!("{}/via/{}", relay.network.me().url, server.id)
}

#[tokio::test]
async fn two_hidden_servers_trade_bulk_as_soon_as_they_have_joined() {
    let ([relay], (a, _port), (b, _other_port)) = (start(["relay"]), hidden("a"), hidden("b"));
    for joiner in [&a, &b] {
        joiner.join(&relay).await;
        assert!(is_relayed_by(joiner, &relay));
        assert_eq!(relay.sees(joiner.id), joiner.network.me());
    }
    // Far beyond the 128 KiB at which libp2p would end a circuit.
    let mut bulk = vec![ECHO; 4 << 20];
    fastrand::Rng::with_seed(1).fill(&mut bulk[1..]);
    assert!(a.call(&b, &bulk).await.unwrap() == bulk);
    assert_eq!(relay.call(&a, &[NAME_CALLER]).await.unwrap(), b"relay");
    let routes: Vec<_> = a.network.examine().await.into_iter().map(|peer| (peer.route, peer.relay)).collect();
    assert_eq!(routes, [(Route::Relayed, Some("relay".into())), (Route::Direct, None)]);
    assert_eq!(a.network.discover(&b.network.me().url).await.unwrap().id, b.id);
}

#[tokio::test]
async fn a_hidden_server_moves_to_another_relay_and_can_invite() {
    let (mut relays, (a, _port)) = (Vec::from(group(["one", "two"]).await), hidden("a"));
    a.join(&relays[0]).await;
    let first = relays.iter().position(|relay| is_relayed_by(&a, relay)).unwrap();
    let _dead = relays.remove(first).kill();
    until("it has moved", || is_relayed_by(&a, &relays[0]) && relays[0].sees(a.id) == a.network.me()).await;
    let [late] = start(["late"]);
    late.join(&a).await;
    assert_eq!(late.call(&a, &[NAME_CALLER]).await.unwrap(), b"late");
}

#[tokio::test]
async fn a_server_whose_port_opens_gives_up_its_relay() {
    let ([relay], (a, _port)) = (start(["relay"]), hidden("a"));
    a.join(&relay).await;
    let a = a.kill().start();
    until("it has its own URL", || relay.sees(a.id).url == format!("http://{}", a.home.address())).await;
}

#[tokio::test]
async fn a_relay_ends_the_circuits_of_a_server_that_it_blocks() {
    let ([relay], (a, _port), (b, _other_port)) = (start(["relay"]), hidden("a"), hidden("b"));
    a.join(&relay).await;
    b.join(&relay).await;
    a.call(&b, &[ECHO]).await.unwrap();
    relay.network.rule("a", true).await.unwrap();
    until("a has lost b", || !a.sees(b.id).alive).await;
    let error = a.call(&b, &[ECHO]).await.unwrap_err();
    assert!(error.message().contains("its relay relay cannot be used"), "{error}");
}
