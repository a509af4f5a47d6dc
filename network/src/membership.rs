//! Who is a member: signed records and admissions, and how two views of them merge. No I/O.
//!
//! The members are the servers that a chain of admissions, followed in either direction, joins to
//! this one. Nothing about anyone else is kept.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use dunlin_common::transport::Role;
use dunlin_common::{Digest, Error, Result, ServerId, codec, ids};
use serde::{Deserialize, Deserializer, Serialize};

use crate::address;
use crate::identity::{Identity, Signature};

/// What a server says about itself. Of two records the greater holds, so `stamp` comes first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Record {
    pub stamp: u64,
    /// Drawn at each start. It tells two lives apart even when a backup gives them the same stamp.
    pub boot: u64,
    pub id: ServerId,
    #[serde(deserialize_with = "present_text")]
    pub name: String,
    #[serde(deserialize_with = "present_text")]
    pub url: String,
    pub roles: Vec<Role>,
}

/// Borrows before it copies, so that a stranger's forged length allocates nothing.
fn present_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    <&str>::deserialize(deserializer).map(String::from)
}

impl Record {
    fn check(&self) -> Result<()> {
        ids::check_name("server", &self.name)?;
        address::parse(&self.url)?;
        if self.roles.iter().collect::<BTreeSet<_>>().len() < self.roles.len() {
            return Err(Error::invalid("a role is listed twice").remedy("list each role once"));
        }
        Ok(())
    }

    fn claim(&self) -> impl Serialize {
        ("dunlin record", self)
    }

    fn signed(self, identity: &Identity) -> SignedRecord {
        let signature = identity.sign(&self.claim());
        SignedRecord { record: self, signature }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct SignedRecord {
    record: Record,
    signature: Signature,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Parties {
    inviter: ServerId,
    joiner: ServerId,
}

impl Parties {
    fn claim(self) -> impl Serialize {
        ("dunlin admission", self)
    }
}

/// Both sign, so nobody can attach themselves to a group, or a group to themselves.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Admission {
    parties: Parties,
    by_inviter: Signature,
    by_joiner: Signature,
}

impl Admission {
    fn is_genuine(&self) -> bool {
        let Parties { inviter, joiner } = self.parties;
        self.by_inviter.is_by(inviter, &self.parties.claim()) && self.by_joiner.is_by(joiner, &self.parties.claim())
    }
}

/// The joiner's half of an admission.
#[derive(Clone, Serialize, Deserialize)]
pub struct Application {
    record: SignedRecord,
    consent: Signature,
}

/// Records and admissions as they are sent and stored: unchecked until merged.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bundle {
    records: Vec<SignedRecord>,
    admissions: Vec<Admission>,
}

impl Bundle {
    /// What it says about a server, true or not.
    pub fn record(&self, id: ServerId) -> Option<&Record> {
        self.records.iter().map(|signed| &signed.record).find(|record| record.id == id)
    }

    /// Equal for two servers whose views are equal.
    pub fn digest(&self) -> Digest {
        // Signatures are left out, as one claim can have many valid ones.
        let records: Vec<_> = self.records.iter().map(|signed| &signed.record).collect();
        let admissions: Vec<_> = self.admissions.iter().map(|admission| admission.parties).collect();
        Digest::of(&codec::encode(&(records, admissions)))
    }
}

#[derive(Clone)]
pub struct Membership {
    identity: Identity,
    records: BTreeMap<ServerId, SignedRecord>,
    admissions: BTreeMap<Parties, Admission>,
}

impl Membership {
    /// A group of one. `own` must be about `identity`.
    pub fn new(identity: Identity, own: Record) -> Result<Self> {
        own.check()?;
        let records = BTreeMap::from([(own.id, own.signed(&identity))]);
        Ok(Self { identity, records, admissions: BTreeMap::new() })
    }

    pub fn own(&self) -> &Record {
        &self.records[&self.identity.id()].record
    }

    pub fn record(&self, id: ServerId) -> Option<&Record> {
        self.records.get(&id).map(|signed| &signed.record)
    }

    /// Every member, this server included, in order of key.
    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.records.values().map(|signed| &signed.record)
    }

    pub fn others(&self) -> impl Iterator<Item = ServerId> {
        self.records.keys().copied().filter(|id| *id != self.identity.id())
    }

    pub fn site_names(&self) -> Vec<String> {
        let mut names: Vec<_> = self.records().map(|record| record.name.clone()).collect();
        names.sort();
        names
    }

    pub fn bundle(&self) -> Bundle {
        Bundle {
            records: self.records.values().cloned().collect(),
            admissions: self.admissions.values().copied().collect(),
        }
    }

    /// The least that convinces a member which has not heard of this server: its record, and a
    /// shortest chain of admissions between the two.
    pub fn proof_for(&self, member: ServerId) -> Bundle {
        let me = self.identity.id();
        let steps = walk(me, self.admissions.values(), |_| true);
        let chain = std::iter::successors(steps.get(&member), |(nearer, _)| steps.get(nearer));
        Bundle { records: vec![self.records[&me].clone()], admissions: chain.map(|(_, by)| **by).collect() }
    }

    pub fn apply_to(&self, inviter: ServerId) -> Application {
        let joiner = self.identity.id();
        let consent = self.identity.sign(&Parties { inviter, joiner }.claim());
        Application { record: self.records[&joiner].clone(), consent }
    }

    /// Countersigns an application. False, with nothing changed, unless `joiner` really made it.
    pub fn admit(&mut self, joiner: ServerId, application: Application) -> bool {
        let parties = Parties { inviter: self.identity.id(), joiner };
        let by_inviter = self.identity.sign(&parties.claim());
        let admission = Admission { parties, by_inviter, by_joiner: application.consent };
        let sound = application.record.record.id == joiner && is_sound(&application.record) && admission.is_genuine();
        if sound {
            self.merge(&Bundle { records: vec![application.record], admissions: vec![admission] });
        }
        sound
    }

    /// Takes what is genuine, newer and about members. True if anything changed.
    pub fn merge(&mut self, bundle: &Bundle) -> bool {
        let me = self.identity.id();
        let offered = || bundle.admissions.iter().filter(|offer| !self.admissions.contains_key(&offer.parties));
        // Signatures are checked only as the walk meets them, so a stranger's cost nothing.
        let mut learnt = BTreeMap::new();
        let reached = walk(me, self.admissions.values().chain(offered()), |admission| {
            if self.admissions.contains_key(&admission.parties) || learnt.contains_key(&admission.parties) {
                return true;
            }
            admission.is_genuine() && learnt.insert(admission.parties, *admission).is_none()
        });
        let reached: BTreeSet<_> = reached.into_keys().collect();
        let mut changed = !learnt.is_empty();
        self.admissions.append(&mut learnt);

        for signed in &bundle.records {
            let Record { id, stamp, .. } = signed.record;
            if id == me {
                let own = self.own();
                if stamp >= own.stamp && signed.record != *own && is_sound(signed) {
                    let raised = Record { stamp: stamp.saturating_add(1), ..own.clone() };
                    self.records.insert(me, raised.signed(&self.identity));
                    changed = true;
                }
            } else if reached.contains(&id) && Some(&signed.record) > self.record(id) && is_sound(signed) {
                self.records.insert(id, signed.clone());
                changed = true;
            }
        }
        changed
    }
}

fn is_sound(SignedRecord { record, signature }: &SignedRecord) -> bool {
    record.check().is_ok() && signature.is_by(record.id, &record.claim())
}

/// Every other server that admissions which `hold` lead to, each with its step back towards `start`.
fn walk<'a>(
    start: ServerId,
    admissions: impl Iterator<Item = &'a Admission>,
    mut hold: impl FnMut(&Admission) -> bool,
) -> BTreeMap<ServerId, (ServerId, &'a Admission)> {
    let mut neighbours = BTreeMap::<_, Vec<_>>::new();
    for admission in admissions {
        let Parties { inviter, joiner } = admission.parties;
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
mod tests;
