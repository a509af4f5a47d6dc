//! Whom a server keeps in touch with, and whom it gossips with when. No I/O; a round is a second.

use std::collections::{BTreeMap, BTreeSet};

use dunlin_common::ServerId;
use dunlin_common::transport::Role;
use fastrand::Rng;

use crate::fact::Record;
use crate::membership::Membership;

/// Up to this size all keep in touch with all, so that everyone sees a death at once.
const SMALL_FEDERATION_SERVERS: usize = 16;
const CONTACTS: usize = 3;
/// News is passed on at once. This makes up for any that was lost.
const CONTACT_ROUNDS: u64 = 5;
/// Any member now and then, in case the contacts have fallen into islands.
const ANYONE_ROUNDS: u64 = 30;
/// The pause between redials is a tenth of the time that a member has been down, up to this.
const REDIAL_ROUNDS_MAX: u64 = 10;
/// On average. The pause grows beyond its usual limit when very many are down.
const REDIALS_PER_ROUND_MAX: u64 = 4;

/// What a server has found by itself. It is never gossiped.
#[derive(Default)]
pub struct Opinion {
    pub linked: BTreeSet<ServerId>,
    pub down: BTreeSet<ServerId>,
}

pub struct Plan {
    /// Links to these stay open though nothing uses them.
    pub hold: Vec<ServerId>,
    /// Dialled if need be.
    pub synchronise: BTreeSet<ServerId>,
}

struct Outage {
    since: u64,
    tried: u64,
    stamp: u64,
}

pub struct Rounds {
    number: u64,
    random: Rng,
    outages: BTreeMap<ServerId, Outage>,
}

/// The other members that seem alive, best first: coordinators that need no relay, and among those
/// an order of this server's own, which spreads the load and hardly changes as members come and go.
pub fn preferred<'a>(view: &'a Membership, opinion: &Opinion) -> Vec<&'a Record> {
    let me = view.own().id();
    let seed = |id: ServerId| u64::from_le_bytes(std::array::from_fn(|index| id.0[index]));
    let mut others: Vec<_> =
        view.records().filter(|other| other.id() != me && !opinion.down.contains(&other.id())).collect();
    others.sort_by_cached_key(|other| {
        let lot = Rng::with_seed(seed(me).rotate_left(32) ^ seed(other.id())).u64(..);
        (other.relay.is_some(), !other.roles.contains(&Role::Coordinator), lot)
    });
    others
}

impl Rounds {
    pub fn new(mut random: Rng) -> Self {
        // Servers that start together should not all gossip in the same second.
        Self { number: random.u64(..ANYONE_ROUNDS), random, outages: BTreeMap::new() }
    }

    pub fn next(&mut self, view: &Membership, opinion: &Opinion) -> Plan {
        self.number += 1;
        let live: Vec<_> = preferred(view, opinion).into_iter().map(Record::id).collect();
        let wanted = if view.others().count() < SMALL_FEDERATION_SERVERS { live.len() } else { CONTACTS };
        let relay = view.own().relay.filter(|relay| live.contains(relay));
        let hold: Vec<_> = live.iter().copied().take(wanted).chain(relay).collect();

        let mut synchronise: BTreeSet<_> = hold.iter().copied().filter(|id| !opinion.linked.contains(id)).collect();
        for (period, among) in [(CONTACT_ROUNDS, &hold), (ANYONE_ROUNDS, &live)] {
            if self.number.is_multiple_of(period) {
                synchronise.extend(self.random.choice(among));
            }
        }
        synchronise.extend(self.redials(view, opinion));
        Plan { hold, synchronise }
    }

    /// Whom to synchronise with when the view has changed.
    pub fn on_news(&mut self, view: &Membership, opinion: &Opinion) -> BTreeSet<ServerId> {
        opinion.linked.iter().copied().chain(self.redials(view, opinion)).collect()
    }

    /// Those whose pause is over, or whose record has changed, as it does when they move.
    fn redials(&mut self, view: &Membership, opinion: &Opinion) -> Vec<ServerId> {
        self.outages.retain(|id, _| opinion.down.contains(id));
        let (now, least) = (self.number, opinion.down.len() as u64 / REDIALS_PER_ROUND_MAX);
        let due = opinion.down.iter().filter_map(|id| view.record(*id)).filter(|record| {
            // No record has stamp 0, so a new outage is due at once.
            let outage = self.outages.entry(record.id()).or_insert(Outage { since: now, tried: now, stamp: 0 });
            let pause = ((now - outage.since) / 10).clamp(1, REDIAL_ROUNDS_MAX).max(least);
            let due = now >= outage.tried + pause || outage.stamp != record.stamp;
            if due {
                (outage.tried, outage.stamp) = (now, record.stamp);
            }
            due
        });
        due.map(Record::id).collect()
    }
}
