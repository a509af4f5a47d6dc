//! Keeping every member's view of the membership the same.

use std::sync::Arc;
use std::time::Duration;

use dunlin_common::transport::{self, Transport};
use dunlin_common::{Digest, Result, ServerId, codec};
use futures::future::{join, join_all};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::Network;
use crate::lane::Kind;
use crate::membership::Bundle;
use crate::peer::DIAL_TIMEOUT;

const ROUND_PAUSE_MAX: Duration = Duration::from_secs(15);
/// Lets a burst of news share a round.
const ROUND_PAUSE_MIN: Duration = Duration::from_millis(100);
const PEERS_PER_ROUND: usize = 3;
/// How long a join waits for members that do not answer. They catch up when they return.
const SPREAD_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
enum Gossip {
    /// The answer is the other's whole view, or `None` if it has this digest.
    Compare(Digest),
    Learn(Bundle),
    /// Learn this, and pass it to every member before answering.
    Spread(Bundle),
}

impl Network {
    /// Announces this server to all, then synchronises with a few now and then, and on any news.
    pub(crate) async fn gossip(self: Arc<Self>) {
        for member in self.ledger.read().members.others() {
            self.start_synchronising(member);
        }
        loop {
            let _ = timeout(ROUND_PAUSE_MAX, self.news.notified()).await;
            let me = self.identity.id();
            let live = self.members().into_iter().filter(|member| member.alive && member.id != me);
            for member in fastrand::choose_multiple(live, PEERS_PER_ROUND) {
                self.start_synchronising(member.id);
            }
            sleep(ROUND_PAUSE_MIN).await;
        }
    }

    pub(crate) fn start_synchronising(self: &Arc<Self>, member: ServerId) -> JoinHandle<Result<()>> {
        tokio::spawn(self.clone().synchronise(member))
    }

    /// Leaves both servers knowing all that either knew.
    async fn synchronise(self: Arc<Self>, member: ServerId) -> Result<()> {
        let compare = Gossip::Compare(self.view().digest());
        let Some(theirs) = self.tell::<Option<Bundle>>(member, compare).await? else { return Ok(()) };
        let their_digest = theirs.digest();
        self.learn(theirs).await;
        let ours = self.view();
        if ours.digest() == their_digest { Ok(()) } else { self.tell(member, Gossip::Learn(ours)).await }
    }

    /// Tells both groups of a join. The inviter helps, as it already has links to its own group.
    pub(crate) async fn announce_join(self: &Arc<Self>, inviter: ServerId) {
        let helped = self.tell::<()>(inviter, Gossip::Spread(self.view()));
        // The join stands whoever misses the news.
        let _ = join(self.spread(), timeout(DIAL_TIMEOUT + SPREAD_TIMEOUT, helped)).await;
    }

    pub(crate) async fn answer_gossip(self: &Arc<Self>, request: &[u8]) -> Result<Vec<u8>> {
        match codec::decode(request)? {
            Gossip::Compare(digest) => {
                return Ok(transport::reply(Ok(Some(self.view()).filter(|ours| ours.digest() != digest))));
            }
            Gossip::Learn(bundle) => self.learn(bundle).await,
            Gossip::Spread(bundle) => {
                self.learn(bundle).await;
                self.spread().await;
            }
        }
        Ok(transport::reply(Ok(())))
    }

    pub(crate) async fn learn(self: &Arc<Self>, bundle: Bundle) {
        // This fails only while the runtime shuts down.
        let _ = self.change(move |ledger| Ok(ledger.learn(&bundle))).await;
    }

    async fn spread(self: &Arc<Self>) {
        let state = self.ledger.read();
        let tasks: Vec<_> = state.members.others().map(|member| self.start_synchronising(member)).collect();
        let _ = timeout(SPREAD_TIMEOUT, join_all(tasks)).await;
    }

    async fn tell<A: DeserializeOwned>(&self, member: ServerId, gossip: Gossip) -> Result<A> {
        codec::decode(&self.peer(member)?.call(Kind::Gossip, codec::encode(&gossip)).await?)?
    }

    fn view(&self) -> Bundle {
        self.ledger.read().members.bundle()
    }
}
