//! Who is a member and of which site, and how two views of that merge. No I/O.
//!
//! A server keeps the facts about every seat that a chain of admissions, followed in either
//! direction, joins to its own, and nothing about anyone else. The members are those who still sit
//! there, and are joined to it without crossing a key that its site has blocked. Blocked servers'
//! facts are kept, so that sites which block differently still agree on what there is to gossip.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use dunlin_common::{Error, Result, ServerId};
use serde::{Deserialize, Serialize};

use crate::fact::{Admission, Bundle, Fact, Print, RULINGS_MAX, Record, Ruling, Seat, SignedRecord, Terms};
use crate::identity::{Identity, Signature};

/// The joiner's half of an admission.
#[derive(Clone, Serialize, Deserialize)]
pub struct Application {
    record: Arc<SignedRecord>,
    consent: Signature,
}

#[derive(Clone)]
pub struct Membership {
    identity: Identity,
    records: BTreeMap<ServerId, Arc<SignedRecord>>,
    admissions: BTreeMap<Terms, Arc<Admission>>,
    /// The two above, by print.
    facts: BTreeMap<Print, Fact>,
    /// Each member's proven site.
    sites: BTreeMap<ServerId, ServerId>,
}

impl Membership {
    /// A group of one. `own` must be about `identity`.
    pub fn new(identity: Identity, own: Record) -> Result<Self> {
        own.check()?;
        let (sites, own) = (BTreeMap::from([(own.id(), own.site)]), own.signed(&identity));
        let mut new =
            Self { identity, records: BTreeMap::new(), admissions: BTreeMap::new(), facts: BTreeMap::new(), sites };
        new.keep(own);
        Ok(new)
    }

    pub fn own(&self) -> &Record {
        &self.records[&self.identity.id()].record
    }

    /// Also of a server that has left or is blocked.
    pub fn heard_of(&self, id: ServerId) -> Option<&Record> {
        self.records.get(&id).map(|signed| &signed.record)
    }

    pub fn all_heard_of(&self) -> impl Iterator<Item = &Record> {
        self.records.values().map(|signed| &signed.record)
    }

    pub fn record(&self, member: ServerId) -> Option<&Record> {
        self.heard_of(member).filter(|_| self.sites.contains_key(&member))
    }

    /// Every member, this server included, in order of key.
    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.sites.keys().filter_map(|member| self.heard_of(*member))
    }

    pub fn others(&self) -> impl Iterator<Item = ServerId> {
        self.sites.keys().copied().filter(|id| *id != self.identity.id())
    }

    pub fn site_of(&self, server: ServerId) -> ServerId {
        self.sites.get(&server).copied().unwrap_or(server)
    }

    pub fn name_of(&self, server: ServerId) -> String {
        self.heard_of(server).map_or_else(|| "unknown".into(), |record| record.name.clone())
    }

    pub fn site_names(&self) -> Vec<String> {
        let sites: BTreeSet<_> = self.sites.values().collect();
        let mut names: Vec<_> = sites.into_iter().map(|site| self.name_of(*site)).collect();
        names.sort();
        names
    }

    pub fn facts(&self) -> &BTreeMap<Print, Fact> {
        &self.facts
    }

    pub fn bundle(&self) -> Bundle {
        Bundle(self.facts.values().cloned().collect())
    }

    /// This server's record and nothing else.
    pub fn card(&self) -> Bundle {
        Bundle(vec![Fact::Record(self.records[&self.identity.id()].clone())])
    }

    /// The least that tells a member which has not heard of this server who it is: its record, a
    /// shortest chain of admissions between the two, and one to the first server of its site.
    pub fn proof_for(&self, member: ServerId) -> Bundle {
        let (own, mut proof) = (self.own(), self.card());
        let steps = walk(own.seat, self.admissions.values(), |admission| !self.crosses_block(admission.terms));
        let first = self.heard_of(member).and_then(|record| steps.get(&record.seat));
        let chain = std::iter::successors(first, |(nearer, _)| steps.get(nearer));
        proof.0.extend(chain.map(|(_, admission)| Fact::Admission(Arc::clone(admission))));
        if own.site != own.id() {
            let of_site = self.admissions.values().filter(|admission| admission.terms.site == Some(own.site));
            let steps = walk(own.seat, of_site, |_| true);
            let first = steps.iter().find(|(seat, _)| seat.id == own.site).map(|(_, step)| step);
            let chain = std::iter::successors(first, |(nearer, _)| steps.get(nearer));
            proof.0.extend(chain.map(|(_, admission)| Fact::Admission(Arc::clone(admission))));
            proof.0.extend(self.records.get(&own.site).cloned().map(Fact::Record));
        }
        proof
    }

    /// Whether a proof comes from a group that this server has left.
    pub fn has_left(&self, proof: &Bundle) -> bool {
        let is_vacated = |seat: Seat| seat.id == self.identity.id() && seat < self.own().seat;
        let mut admissions = proof.admissions();
        admissions
            .find(|admission| is_vacated(admission.terms.inviter) || is_vacated(admission.terms.joiner))
            .is_some_and(|admission| admission.is_genuine())
    }

    pub fn apply(&self, terms: Terms) -> Application {
        Application { record: self.records[&self.identity.id()].clone(), consent: self.identity.sign(&terms.claim()) }
    }

    /// Countersigns an application. False, with nothing changed, unless `joiner` really made it.
    pub fn admit(&mut self, joiner: ServerId, same_site: bool, Application { record, consent }: Application) -> bool {
        let terms =
            Terms { inviter: self.own().seat, joiner: record.record.seat, site: same_site.then_some(self.own().site) };
        let admission = Admission { terms, by_inviter: self.identity.sign(&terms.claim()), by_joiner: consent };
        let sound = terms.joiner.id == joiner && record.is_sound() && admission.is_genuine();
        if sound {
            self.merge(&Bundle(vec![Fact::Record(record), Fact::Admission(Arc::new(admission))]));
        }
        sound
    }

    /// Takes the inviter's answer to an application. False unless it has the admission asked for.
    pub fn enter(&mut self, terms: Terms, group: &Bundle) -> bool {
        self.merge(group);
        let admitted = self.admissions.contains_key(&terms) && self.record(terms.inviter.id).is_some();
        if let Some(site) = terms.site.filter(|_| admitted) {
            self.amend(|own| own.site = site);
        }
        admitted
    }

    /// A server that shares its site would leave the others behind, with what they trusted it with.
    pub fn check_can_move(&self, server: ServerId, to: ServerId) -> Result<()> {
        let site = self.site_of(server);
        if site == to || !self.sites.iter().any(|(other, its)| *its == site && *other != server) {
            return Ok(());
        }
        let (server, site) = (self.name_of(server), self.name_of(site));
        Err(Error::invalid(format!(
            "{server} cannot be taken into another site, as it is not alone in the site {site}"
        ))
        .remedy("ask for a ticket made without `--same-site`, or run `dunlin leave` first"))
    }

    /// Changes this server's own record.
    pub fn amend(&mut self, edit: impl FnOnce(&mut Record)) {
        let mut own = self.own().clone();
        edit(&mut own);
        own.stamp = own.stamp.saturating_add(1);
        self.keep(own.signed(&self.identity));
        self.derive();
    }

    pub fn rule(&mut self, server: ServerId, blocked: bool) -> Result<()> {
        self.amend(|own| {
            let ruling = own.rulings.entry(server).or_default();
            *ruling = Ruling { number: ruling.number.saturating_add(1), blocked };
        });
        self.own().check()
    }

    pub fn leave(&mut self) {
        self.amend(|own| (own.seat.term, own.site, own.relay) = (own.seat.term.saturating_add(1), own.id(), None));
        self.forget_strangers();
    }

    /// False if merging it could change nothing.
    pub fn may_learn_from(&self, bundle: &Bundle) -> bool {
        bundle.admissions().any(|admission| !self.admissions.contains_key(&admission.terms))
            || bundle.records().any(|signed| Some(&signed.record) > self.heard_of(signed.record.id()))
    }

    /// Takes what is genuine, newer and about this group. True if anything changed.
    pub fn merge(&mut self, bundle: &Bundle) -> bool {
        let me = self.identity.id();
        let mut changed = false;
        for signed in bundle.records().filter(|signed| signed.record.id() == me) {
            if signed.record > *self.own() && signed.is_sound() {
                self.overtake(&signed.record);
                changed = true;
            }
        }

        let offered = bundle.admissions().filter(|offer| !self.admissions.contains_key(&offer.terms));
        // Signatures are checked only as the walk meets them, so a stranger's cost nothing.
        let mut learnt = BTreeMap::new();
        let reached = walk(self.own().seat, self.admissions.values().chain(offered), |admission| {
            if self.admissions.contains_key(&admission.terms) || learnt.contains_key(&admission.terms) {
                return true;
            }
            admission.is_genuine() && learnt.insert(admission.terms, admission.clone()).is_none()
        });
        let reached: BTreeSet<_> = reached.into_keys().map(|seat| seat.id).filter(|id| *id != me).collect();
        changed |= !learnt.is_empty();
        self.facts.extend(learnt.values().cloned().map(Fact::Admission).map(|fact| (fact.print(), fact)));
        self.admissions.extend(learnt);

        for signed in bundle.records() {
            let id = signed.record.id();
            if reached.contains(&id) && Some(&signed.record) > self.heard_of(id) && signed.is_sound() {
                self.keep(signed.clone());
                changed = true;
            }
        }
        if changed {
            self.derive();
        }
        changed
    }

    /// For a server that was restored from a backup, and meets what it signed after that was made.
    fn overtake(&mut self, later: &Record) {
        self.amend(|own| {
            (own.seat, own.stamp, own.site) = (later.seat, own.stamp.max(later.stamp), later.site);
            adopt_rulings(own, later);
        });
        self.forget_strangers();
    }

    fn keep(&mut self, signed: Arc<SignedRecord>) {
        if let Some(older) = self.records.insert(signed.record.id(), signed.clone()) {
            self.facts.remove(&Fact::Record(older).print());
        }
        let fact = Fact::Record(signed);
        self.facts.insert(fact.print(), fact);
    }

    fn forget_strangers(&mut self) {
        let own = self.own().seat;
        let seats: BTreeSet<_> = walk(own, self.admissions.values(), |_| true).into_keys().chain([own]).collect();
        let keys: BTreeSet<_> = seats.iter().map(|seat| seat.id).collect();
        self.admissions.retain(|terms, _| seats.contains(&terms.inviter));
        self.records.retain(|id, _| keys.contains(id));
        self.facts.retain(|_, fact| match fact {
            Fact::Record(signed) => keys.contains(&signed.record.id()),
            Fact::Admission(admission) => seats.contains(&admission.terms.inviter),
        });
    }

    fn crosses_block(&self, terms: Terms) -> bool {
        self.own().blocks(terms.inviter.id) || self.own().blocks(terms.joiner.id)
    }

    /// Works out the members and their sites, and takes up the rulings of this server's own.
    fn derive(&mut self) {
        let own = self.own();
        let seats = walk(own.seat, self.admissions.values(), |admission| !self.crosses_block(admission.terms));
        let proven = self.proven_sites();
        let seated = self.all_heard_of().filter(|record| seats.contains_key(&record.seat) || record.seat == own.seat);
        let site =
            |record: &Record| if proven.contains(&(record.seat, record.site)) { record.site } else { record.id() };
        self.sites = seated.map(|record| (record.id(), site(record))).collect();

        let mut own = self.own().clone();
        let site = own.site;
        for mate in self.records().filter(|record| self.site_of(record.id()) == site) {
            adopt_rulings(&mut own, mate);
        }
        if own.rulings != self.own().rulings {
            self.amend(|amended| amended.rulings = own.rulings);
        }
    }

    /// Each seat that a site's first server has taken in, or one that was itself so taken in.
    fn proven_sites(&self) -> BTreeSet<(Seat, ServerId)> {
        let mut offers: Vec<_> = self
            .admissions
            .keys()
            .filter(|terms| !self.crosses_block(**terms))
            .filter_map(|terms| Some((terms, terms.site?)))
            .collect();
        let mut proven = BTreeSet::from([(self.own().seat, self.own().site)]);
        loop {
            let before = offers.len();
            offers.retain(|&(terms, site)| {
                let vouched = terms.inviter.id == site || proven.contains(&(terms.inviter, site));
                proven.extend(vouched.then_some((terms.joiner, site)));
                !vouched
            });
            if offers.len() == before {
                return proven;
            }
        }
    }
}

fn adopt_rulings(own: &mut Record, from: &Record) {
    for (&server, &ruling) in &from.rulings {
        let has_room = own.rulings.len() < RULINGS_MAX || own.rulings.contains_key(&server);
        if has_room && server != own.id() && server != from.id() {
            let held = own.rulings.entry(server).or_default();
            *held = ruling.max(*held);
        }
    }
}

/// Every other seat that admissions which `hold` lead to, each with its step back towards `start`.
fn walk<'a>(
    start: Seat,
    admissions: impl Iterator<Item = &'a Arc<Admission>>,
    mut hold: impl FnMut(&Arc<Admission>) -> bool,
) -> BTreeMap<Seat, (Seat, &'a Arc<Admission>)> {
    let mut neighbours = BTreeMap::<_, Vec<_>>::new();
    for admission in admissions {
        let Terms { inviter, joiner, .. } = admission.terms;
        neighbours.entry(inviter).or_default().push((joiner, admission));
        neighbours.entry(joiner).or_default().push((inviter, admission));
    }
    let mut steps = BTreeMap::new();
    let mut queue = VecDeque::from([start]);
    while let Some(near) = queue.pop_front() {
        for (far, admission) in neighbours.remove(&near).unwrap_or_default() {
            if hold(admission) && far != start && !steps.contains_key(&far) {
                steps.insert(far, (near, admission));
                queue.push_back(far);
            }
        }
    }
    steps
}

#[cfg(test)]
pub mod tests;
