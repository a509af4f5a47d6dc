//! Who is in the federation.

use serde::{Deserialize, Serialize};

use crate::naming;
use crate::transport::{Member, Role};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Peer {
    pub name: String,
    pub site: String,
    pub url: String,
    pub roles: Vec<Role>,
    pub alive: bool,
    pub key: String,
    /// The name, with as much of the key as tells it from any namesake.
    pub label: String,
    pub site_label: String,
    /// The SHA-256 of the certificate to expect at `url`, unless an authority vouches for that.
    pub certificate: Option<String>,
}

impl Peer {
    pub fn list(members: &[Member]) -> Vec<Self> {
        let peer = |Member { id, name, site, site_name, url, certificate, roles, alive, stamp: _ }| Self {
            name,
            site: site_name,
            url,
            roles,
            alive,
            key: id.to_string(),
            label: naming::server_label(members, id),
            site_label: naming::site_label(members, site),
            certificate: certificate.map(hex::encode),
        };
        members.iter().cloned().map(peer).collect()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AddPeer {
    pub url: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Invite {
    /// Whoever joins becomes a server of this site.
    #[serde(default)]
    pub same_site: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Invitation {
    pub ticket: String,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Join {
    pub ticket: String,
    /// Go ahead even if that merges two groups.
    #[serde(default)]
    pub merge: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum Joined {
    Joined {
        peers: Vec<Peer>,
    },
    /// Nothing was changed, and the ticket is unused.
    WouldMerge {
        ours: Vec<String>,
        theirs: Vec<String>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Left {
    pub warnings: Vec<String>,
}

/// A server that need not be a member.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Named {
    pub name: String,
    pub key: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Block {
    /// A name or a whole key.
    pub server: String,
    /// False lifts the block.
    pub blocked: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ruled {
    pub server: Named,
    /// Those who went or came back with it, as they are members only through it.
    pub others: Vec<Named>,
}

/// How another member fares, as seen from this server.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkup {
    pub name: String,
    pub url: String,
    pub route: Route,
    /// The relay in between, or else the one through which that member is dialled.
    pub relay: Option<String>,
    pub round_trip_seconds: Option<f64>,
    /// By how much its clock is ahead.
    pub clock_skew_seconds: Option<f64>,
    pub version: Option<String>,
    pub problems: Vec<Problem>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Route {
    Direct,
    Relayed,
    Unreachable,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Problem {
    pub problem: String,
    pub remedy: String,
}
