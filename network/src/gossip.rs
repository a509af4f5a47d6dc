//! Carries out what `rounds` and `reconcile` decide, and answers what members ask of the network.

use std::sync::Arc;
use std::time::Duration;

use dunlin_common::transport::reply;
use dunlin_common::{Result, ServerId, codec};
use futures::{StreamExt, stream};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use crate::Network;
use crate::doctor::Pulse;
use crate::fact::Bundle;
use crate::join::Claim;
use crate::lane::Kind;
use crate::peer::{DIAL_TIMEOUT, within};
use crate::reconcile::{Answer, QUESTIONS_MAX, Question};
use crate::rounds::Rounds;

pub const ROUND: Duration = Duration::from_secs(1);
/// Lets a burst of news share an exchange.
const NEWS_PAUSE: Duration = Duration::from_millis(100);
/// Ends the wait for a member that keeps its link alive but does not answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
/// When there is something to ask of every member.
pub const MEMBERS_AT_ONCE: usize = 64;

#[derive(Serialize, Deserialize)]
pub enum Gossip {
    Reconcile(Question),
    /// Try the asker's own address, and say whether it answers there.
    DialBack,
    Pulse,
    /// From a relay, which was shown this ticket by `bearer`.
    Claim {
        bearer: ServerId,
        claim: Box<Claim>,
    },
}

impl Network {
    /// Announces this server to all, as its address may be new, and then gossips for ever.
    pub(crate) async fn gossip(self: Arc<Self>) {
        let network = self.clone();
        tokio::spawn(async move { network.spread().await });
        let mut rounds = Rounds::new(fastrand::Rng::new());
        let mut clock = interval(ROUND);
        clock.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let partners = tokio::select! {
                _ = clock.tick() => {
                    let plan = rounds.next(&self.ledger.read().members, &self.opinion());
                    self.hold(plan.hold);
                    plan.synchronise
                }
                () = self.news.notified() => rounds.on_news(&self.ledger.read().members, &self.opinion()),
            };
            for member in partners {
                tokio::spawn(self.clone().synchronise(member));
            }
            sleep(NEWS_PAUSE).await;
        }
    }

    /// Leaves both servers knowing all that either knew.
    pub(crate) async fn synchronise(self: Arc<Self>, member: ServerId) -> Result<()> {
        let mut next = Some(Question::first(&self.ledger.read().members));
        for _ in 0..QUESTIONS_MAX {
            let Some(question) = next else { break };
            let answer: Answer = self.ask(member, Gossip::Reconcile(question)).await?;
            if let Some(news) = answer.news() {
                self.learn(news).await;
            }
            next = answer.follow_up(&self.ledger.read().members);
        }
        Ok(())
    }

    /// Synchronises with every member. Any that does not answer catches up when it returns.
    pub(crate) async fn spread(self: &Arc<Self>) {
        let members: Vec<_> = self.ledger.read().members.others().collect();
        self.spread_to(members).await;
    }

    pub(crate) async fn spread_to(self: &Arc<Self>, members: Vec<ServerId>) {
        let tell = |member| async move {
            // In a task, which goes on if the member is merely slow.
            let _ = timeout(DIAL_TIMEOUT, tokio::spawn(self.clone().synchronise(member))).await;
        };
        stream::iter(members).for_each_concurrent(MEMBERS_AT_ONCE, tell).await;
    }

    pub(crate) async fn answer_gossip(self: &Arc<Self>, from: ServerId, request: &[u8]) -> Result<Vec<u8>> {
        Ok(match codec::decode(request)? {
            Gossip::Reconcile(question) => {
                if let Some(news) = question.news() {
                    self.learn(news).await;
                }
                reply(Ok(question.answer(&self.ledger.read().members)))
            }
            Gossip::DialBack => reply(self.dial_back(from).await),
            Gossip::Pulse => reply(Ok(Pulse::now())),
            Gossip::Claim { bearer, claim } => reply(self.judge(bearer, *claim).await),
        })
    }

    pub(crate) async fn learn(self: &Arc<Self>, bundle: &Bundle) {
        if self.ledger.read().members.may_learn_from(bundle) {
            let bundle = bundle.clone();
            // This fails only while the runtime shuts down.
            let _ = self.change(move |ledger| Ok(ledger.learn(&bundle))).await;
        }
    }

    pub(crate) async fn ask<A: DeserializeOwned>(&self, member: ServerId, gossip: Gossip) -> Result<A> {
        let peer = self.peer(member)?;
        codec::decode(&within(ANSWER_TIMEOUT, peer.call(Kind::Gossip, codec::encode(&gossip))).await?)?
    }
}
