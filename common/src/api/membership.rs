//! Who is in the federation.

use serde::{Deserialize, Serialize};

use crate::transport::{Member, Role};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Peer {
    pub name: String,
    pub site: String,
    pub url: String,
    pub roles: Vec<Role>,
    pub alive: bool,
    pub key: String,
}

impl From<Member> for Peer {
    fn from(member: Member) -> Self {
        let Member { id, name, site_name, url, roles, alive, .. } = member;
        Self { name, site: site_name, url, roles, alive, key: id.to_string() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ticket {
    pub ticket: String,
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
