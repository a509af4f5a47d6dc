//! Lets the HTTP API, which knows nothing of libp2p, act on the network.

use std::sync::Arc;

use dunlin_common::Result;
use dunlin_common::api::{Joined, Peer};
use dunlin_common::transport::Transport;
use dunlin_network::Network;
use dunlin_web::Admissions;
use futures::future::BoxFuture;

pub struct Door(pub Arc<Network>);

impl Admissions for Door {
    fn invite(&self) -> Result<String> {
        self.0.invite()
    }

    fn join<'a>(&'a self, ticket: &'a str, merge: bool) -> BoxFuture<'a, Result<Joined>> {
        Box::pin(async move {
            Ok(match self.0.join(ticket, merge).await? {
                dunlin_network::Joined::Done => {
                    Joined::Joined { peers: self.0.members().into_iter().map(Peer::from).collect() }
                }
                dunlin_network::Joined::WouldMerge { ours, theirs } => Joined::WouldMerge { ours, theirs },
            })
        })
    }
}
