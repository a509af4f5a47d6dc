//! An earlier run's output as the data of a later one, and who may use it so.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::access::User;
use crate::transport::{Signature, Transport};
use crate::{Coord, Digest, Error, Result, RunId, ServerId, codec, grant};

/// It has only to last until a run is dispatched, but two sites' clocks may differ.
const PASS_LIFETIME: Duration = Duration::from_secs(3600);

/// A run's outputs, and the right to compute on them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub author: User,
    pub run: RunId,
    /// Anyone but the author needs one.
    pass: Option<Pass>,
}

/// The word of the coordinator that has published them, where the rule on who may read them is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Pass {
    issuer: ServerId,
    expires: SystemTime,
    signature: Signature,
}

impl Claim {
    pub fn own(author: User, run: RunId) -> Self {
        Self { author, run, pass: None }
    }

    pub fn passed_to(mut self, reader: &User, transport: &dyn Transport) -> Self {
        let expires = SystemTime::now() + PASS_LIFETIME;
        self.pass =
            Some(Pass { issuer: transport.me().id, expires, signature: transport.sign(self.terms(reader, expires)) });
        self
    }

    fn terms(&self, reader: &User, expires: SystemTime) -> Digest {
        Digest::of(&codec::encode(&("pass", &self.author, self.run, reader, expires)))
    }

    pub fn check(&self, reader: &User, transport: &dyn Transport) -> Result<()> {
        let is_valid = |Pass { issuer, expires, signature }: &Pass| {
            grant::may_vouch(transport, *issuer, &self.author)
                && transport.is_signed(self.terms(reader, *expires), *issuer, signature)
                && SystemTime::now() < *expires
        };
        if *reader == self.author || self.pass.as_ref().is_some_and(is_valid) {
            return Ok(());
        }
        Err(Error::forbidden("a run's outputs are its own user's, unless they were published with `run --publish`"))
    }
}

/// Where a source's pieces are, if they are not in files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kept {
    pub claim: Claim,
    pub place: Place,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Place {
    /// The output of this name, in one part at its lead.
    Whole(String),
    /// Each of the source's parts is a bundle of pieces.
    Bundled {
        /// Picks the output from each piece, as `Value::leaves` names it.
        field: String,
        /// The coordinates that the pieces were stored without.
        known: Vec<Arc<Coord>>,
        /// The pieces are the entries of a new first dimension.
        is_stacked: bool,
    },
}

/// An output that a coordinator has published under a name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Named {
    pub name: String,
    pub lead: ServerId,
    pub output: String,
    pub claim: Claim,
}
