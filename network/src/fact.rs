//! The signed statements that membership is made of. Anyone may pass one on, and none is trusted
//! before its signatures are checked.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dunlin_common::transport::Role;
use dunlin_common::{Digest, Error, Result, ServerId, codec, ids};
use serde::{Deserialize, Serialize};

use crate::address;
use crate::identity::{Identity, Signature};

/// Keeps a record small enough to be part of a greeting.
pub const RULINGS_MAX: usize = 1000;

/// A server's place in a group. By leaving it moves to its next term, which no admission names yet.
/// The old seat stays, empty, and still joins those who were admitted through it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Seat {
    pub id: ServerId,
    pub term: u32,
}

/// A site's decision about a key. Of two the greater holds, so a block wins a tie.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ruling {
    pub number: u64,
    pub blocked: bool,
}

/// What a server says about itself. Of two records the greater holds, so field order matters.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Record {
    pub seat: Seat,
    pub stamp: u64,
    /// Drawn at each start. It tells two lives apart even when a backup gives them the same stamp.
    pub boot: u64,
    pub name: String,
    pub url: String,
    pub certificate: Option<[u8; 32]>,
    pub roles: Vec<Role>,
    /// Believed only as far as admissions prove it.
    pub site: ServerId,
    /// The member through which it is dialled, if it cannot be at `url`.
    pub relay: Option<ServerId>,
    /// Each server of a site repeats the others', so that they outlast whoever made them.
    pub rulings: BTreeMap<ServerId, Ruling>,
}

impl Record {
    pub fn id(&self) -> ServerId {
        self.seat.id
    }

    pub fn blocks(&self, server: ServerId) -> bool {
        self.rulings.get(&server).is_some_and(|ruling| ruling.blocked)
    }

    pub fn check(&self) -> Result<()> {
        ids::check_name("server", &self.name)?;
        address::parse(&self.url)?;
        if self.roles.iter().collect::<BTreeSet<_>>().len() < self.roles.len() {
            return Err(Error::invalid("a role is listed twice").remedy("list each role once"));
        }
        if self.rulings.len() > RULINGS_MAX {
            return Err(Error::invalid(format!("a site can block at most {RULINGS_MAX} different keys"))
                .remedy("block the server that admitted them instead"));
        }
        Ok(())
    }

    fn claim(&self) -> impl Serialize {
        ("dunlin record", self)
    }

    pub fn signed(self, identity: &Identity) -> Arc<SignedRecord> {
        let signature = identity.sign(&self.claim());
        Arc::new(SignedRecord { record: self, signature })
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct SignedRecord {
    pub record: Record,
    signature: Signature,
}

impl SignedRecord {
    pub fn is_sound(&self) -> bool {
        self.record.check().is_ok() && self.signature.is_by(self.record.id(), &self.record.claim())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Terms {
    pub inviter: Seat,
    pub joiner: Seat,
    /// The inviter's site, if the joiner is taken into it.
    pub site: Option<ServerId>,
}

impl Terms {
    pub fn claim(self) -> impl Serialize {
        ("dunlin admission", self)
    }
}

/// Both sign, so nobody can attach themselves to a group or a site, or either to themselves.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Admission {
    pub terms: Terms,
    pub by_inviter: Signature,
    pub by_joiner: Signature,
}

impl Admission {
    pub fn is_genuine(&self) -> bool {
        let Terms { inviter, joiner, .. } = self.terms;
        self.by_inviter.is_by(inviter.id, &self.terms.claim()) && self.by_joiner.is_by(joiner.id, &self.terms.claim())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fact {
    Record(Arc<SignedRecord>),
    Admission(Arc<Admission>),
}

/// A short hash, by which two servers find the facts that only one of them has.
pub type Print = [u8; 8];

pub fn print_of(value: &impl Serialize) -> Print {
    let digest = Digest::of(&codec::encode(value));
    std::array::from_fn(|index| digest.0[index])
}

impl Fact {
    /// Signatures are left out, as one claim can have many valid ones.
    pub fn print(&self) -> Print {
        match self {
            Self::Record(signed) => print_of(&signed.record.claim()),
            Self::Admission(admission) => print_of(&admission.terms.claim()),
        }
    }
}

/// Facts as they are sent and stored: unchecked until merged.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bundle(pub Vec<Fact>);

impl Bundle {
    pub fn records(&self) -> impl Iterator<Item = &Arc<SignedRecord>> {
        self.0.iter().filter_map(|fact| if let Fact::Record(signed) = fact { Some(signed) } else { None })
    }

    pub fn admissions(&self) -> impl Iterator<Item = &Arc<Admission>> {
        self.0.iter().filter_map(|fact| if let Fact::Admission(admission) = fact { Some(admission) } else { None })
    }

    /// What it says about a server, true or not.
    pub fn record(&self, id: ServerId) -> Option<&Record> {
        self.records().map(|signed| &signed.record).find(|record| record.id() == id)
    }
}
