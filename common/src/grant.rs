//! A site's signed word that one of its users asked for one run of one plan. It opens nothing by
//! itself: it says who is asking, and each owner then applies its own rules.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::access::User;
use crate::plan::Plan;
use crate::transport::{Role, Signature, Transport};
use crate::{DatasetId, Digest, Error, Result, RunId, ServerId, codec};

/// A store-only server sees the grant at every read, so it has to outlast the longest run.
const LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grant {
    pub terms: Terms,
    signature: Signature,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Terms {
    pub user: User,
    /// A coordinator of the user's site.
    pub issuer: ServerId,
    pub run: RunId,
    /// Of the whole plan, with its program and arguments.
    pub plan: Digest,
    pub datasets: Vec<DatasetId>,
    pub expires: SystemTime,
}

impl Terms {
    pub fn new(transport: &dyn Transport, user: &str, plan: &Plan) -> Self {
        let me = transport.me();
        let datasets = plan.sources.iter().map(|source| source.dataset.clone()).collect();
        Self {
            user: me.user(user),
            issuer: me.id,
            run: plan.run,
            plan: digest(plan),
            datasets,
            expires: SystemTime::now() + LIFETIME,
        }
    }

    pub fn sign(self, transport: &dyn Transport) -> Grant {
        Grant { signature: transport.sign(digest(&("grant", &self))), terms: self }
    }
}

impl Grant {
    /// The terms, if they are as a member with the right to speak for that user signed them.
    pub fn verify(&self, transport: &dyn Transport) -> Result<&Terms> {
        let Self { terms, signature } = self;
        if !may_vouch(transport, terms.issuer, &terms.user)
            || !transport.is_signed(digest(&("grant", terms)), terms.issuer, signature)
        {
            return Err(Error::forbidden("the run's grant is not signed by a coordinator of its user's site"));
        }
        if terms.expires < SystemTime::now() {
            return Err(Error::forbidden("the run's grant has expired")
                .remedy("run the workflow again; `dunlin doctor` shows clocks that are wrong"));
        }
        Ok(terms)
    }

    pub fn covers(&self, plan: &Plan) -> bool {
        self.terms.run == plan.run && self.terms.issuer == plan.edition.issuer && self.terms.plan == digest(plan)
    }
}

/// Only a coordinator of a user's own site speaks for them.
pub fn may_vouch(transport: &dyn Transport, issuer: ServerId, user: &User) -> bool {
    transport.member(issuer).is_some_and(|issuer| issuer.site == user.site && issuer.plays(Role::Coordinator))
}

fn digest(value: &impl Serialize) -> Digest {
    Digest::of(&codec::encode(value))
}
