//! Lets the HTTP API, which knows nothing of libp2p, act on the network.

use std::sync::Arc;

use dunlin_common::Result;
use dunlin_common::api::{Block, Checkup, Invitation, Join, Joined, Named, Peer, Ruled};
use dunlin_common::transport::Transport;
use dunlin_network::Network;
use dunlin_web::Admissions;
use futures::future::BoxFuture;

pub struct Door(pub Arc<Network>);

impl Admissions for Door {
    fn invite(&self, same_site: bool) -> Result<Invitation> {
        self.0.invite(same_site)
    }

    fn join<'a>(&'a self, join: &'a Join) -> BoxFuture<'a, Result<Joined>> {
        Box::pin(async move {
            Ok(match self.0.join(&join.ticket, join.merge).await? {
                dunlin_network::Joined::Done => Joined::Joined { peers: Peer::list(&self.0.members()) },
                dunlin_network::Joined::WouldMerge { ours, theirs } => Joined::WouldMerge { ours, theirs },
            })
        })
    }

    fn meet<'a>(&'a self, url: &'a str) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move { self.0.meet(url).await.map(drop) })
    }

    fn leave(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(self.0.leave())
    }

    fn blocked(&self) -> Vec<Named> {
        self.0.blocked()
    }

    fn block<'a>(&'a self, block: &'a Block) -> BoxFuture<'a, Result<Ruled>> {
        Box::pin(self.0.rule(&block.server, block.blocked))
    }

    fn examine(&self) -> BoxFuture<'_, Vec<Checkup>> {
        Box::pin(self.0.examine())
    }
}
