//! Many servers on one thread, gossiping by the real logic over a network that loses messages.

use std::collections::{BTreeMap, BTreeSet};

use dunlin_common::{ServerId, codec};
use fastrand::Rng;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::fact::Bundle;
use crate::membership::Membership;
use crate::membership::tests::{admit, server};
use crate::reconcile::{QUESTIONS_MAX, Question};
use crate::rounds::{Opinion, Rounds};

const LOSS: f64 = 0.1;
const ROUNDS_MAX: usize = 100;

struct Server {
    view: Membership,
    rounds: Rounds,
    down: BTreeSet<ServerId>,
    held: Vec<ServerId>,
    has_news: bool,
}

struct World {
    servers: BTreeMap<ServerId, Server>,
    random: Rng,
    bytes: usize,
    /// Those on the far side of a partition.
    cut_off: BTreeSet<ServerId>,
}

impl World {
    /// Each has joined through a random earlier one, and nobody else has been told.
    fn new(seed: u64, size: usize) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut views = vec![server(&mut random)];
        for _ in 1..size {
            let (mut joiner, inviter) = (server(&mut random), random.usize(..views.len()));
            admit(&mut joiner, &mut views[inviter], false);
            views.push(joiner);
        }
        let start = |view: Membership| {
            let rounds = Rounds::new(random.fork());
            (view.own().id(), Server { view, rounds, down: BTreeSet::new(), held: Vec::new(), has_news: true })
        };
        Self { servers: views.into_iter().map(start).collect(), random, bytes: 0, cut_off: BTreeSet::new() }
    }

    fn at(&mut self, id: ServerId) -> &mut Server {
        self.servers.get_mut(&id).unwrap()
    }

    fn carry<T: Serialize + DeserializeOwned>(&mut self, message: &T) -> Option<T> {
        let bytes = codec::encode(message);
        self.bytes += bytes.len();
        (self.random.f64() >= LOSS).then(|| codec::decode(&bytes).unwrap())
    }

    fn learn(&mut self, id: ServerId, news: Option<&Bundle>) {
        let server = self.at(id);
        server.has_news |= news.is_some_and(|news| server.view.may_learn_from(news) && server.view.merge(news));
    }

    /// `None` if a message was lost, which ends the exchange and makes the other seem dead.
    fn synchronise(&mut self, from: ServerId, to: ServerId, linked: bool) -> Option<()> {
        (self.cut_off.contains(&from) == self.cut_off.contains(&to)).then_some(())?;
        if !linked {
            for (speaker, listener) in [(from, to), (to, from)] {
                let proof = self.carry(&self.servers[&speaker].view.proof_for(listener))?;
                self.learn(listener, Some(&proof));
                self.at(listener).down.remove(&speaker);
            }
        }
        let mut next = Some(Question::first(&self.at(from).view));
        for _ in 0..QUESTIONS_MAX {
            let Some(question) = next else { break };
            let question = self.carry(&question)?;
            self.learn(to, question.news());
            let answer = self.carry(&question.answer(&self.servers[&to].view))?;
            self.learn(from, answer.news());
            next = answer.follow_up(&self.at(from).view);
        }
        Some(())
    }

    /// All choose their partners first. The exchanges then take no time, and come in random order.
    fn round(&mut self) {
        let mut links = BTreeMap::<_, BTreeSet<_>>::new();
        for (id, server) in &self.servers {
            for other in server.held.iter().filter(|other| !server.down.contains(other)) {
                links.entry(*id).or_default().insert(*other);
                links.entry(*other).or_default().insert(*id);
            }
        }
        let mut exchanges = Vec::new();
        for (id, server) in &mut self.servers {
            let linked = &links.remove(id).unwrap_or_default() - &server.down;
            let opinion = Opinion { linked, down: server.down.clone() };
            let mut plan = server.rounds.next(&server.view, &opinion);
            if std::mem::take(&mut server.has_news) {
                plan.synchronise.extend(server.rounds.on_news(&server.view, &opinion));
            }
            exchanges.extend(plan.synchronise.into_iter().map(|to| (*id, to, opinion.linked.contains(&to))));
            server.held = plan.hold;
        }
        self.random.shuffle(&mut exchanges);
        for (from, to, linked) in exchanges {
            if self.synchronise(from, to, linked).is_none() {
                self.at(from).down.insert(to);
            }
        }
    }

    /// Until all have the same facts and list everyone. Gives the rounds and the bytes a server sent.
    fn converge(&mut self) -> (usize, usize) {
        self.bytes = 0;
        for rounds in 1..=ROUNDS_MAX {
            self.round();
            let views = || self.servers.values().map(|server| &server.view);
            if views().zip(views().skip(1)).all(|(one, next)| one.facts().keys().eq(next.facts().keys())) {
                assert!(views().all(|view| view.records().count() == self.servers.len()));
                return (rounds, self.bytes / self.servers.len());
            }
        }
        panic!("the views still differ after {ROUNDS_MAX} rounds");
    }

    fn moves(&mut self, id: ServerId) {
        self.at(id).view.amend(|own| own.url = "https://moved.example.org:7465".into());
        self.at(id).has_news = true;
    }
}

fn converges(seed: u64, size: usize) {
    println!("seed {seed}, {size} servers, {LOSS} of messages lost");
    let mut world = World::new(seed, size);
    let (rounds, bytes) = world.converge();
    println!("from the joins: {rounds} rounds, {bytes} bytes a server");
    assert!(world.servers.values().all(|server| server.held.len() <= 15));

    (0..3).for_each(|_| world.round());
    let first = *world.servers.keys().next().unwrap();
    world.moves(first);
    let (rounds, bytes) = world.converge();
    let whole = codec::encode(&world.at(first).view.bundle()).len();
    println!("one change: {rounds} rounds, {bytes} bytes a server, where a whole view has {whole}");
    assert!(bytes < whole, "only differences should travel");
}

#[test]
fn sixty_servers_converge_despite_loss() {
    converges(1, 60);
}

#[test]
#[ignore = "takes minutes, and a release build"]
fn a_thousand_servers_converge_despite_loss() {
    converges(1, 1000);
}

#[test]
fn a_long_partition_heals_unaided() {
    for seed in 0..2 {
        println!("seed {seed}");
        let mut world = World::new(seed, 18);
        world.converge();
        let ids: Vec<_> = world.servers.keys().copied().collect();
        world.cut_off = ids[..9].iter().copied().collect();
        world.moves(ids[0]);
        world.moves(ids[17]);
        (0..40).for_each(|_| world.round());
        assert_ne!(world.servers[&ids[0]].view.record(ids[17]), Some(world.servers[&ids[17]].view.own()));
        world.cut_off.clear();
        assert!(world.converge().0 <= 15);
    }
}
