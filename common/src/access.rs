//! Who may use what. Rules name sites by key, so nobody gains a right by taking a name.

use serde::{Deserialize, Serialize};

use crate::ServerId;

/// The user that a server's own token stands for.
pub const ADMIN: &str = "admin";

/// What a user may do at their own site. Each may do all that the ones before may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Rank {
    /// Lists and looks.
    Viewer,
    /// Runs workflows, and fetches their own outputs.
    Researcher,
    /// Sees and cancels everyone's runs.
    Operator,
    /// Publishes, and decides on users, access and membership.
    Admin,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub name: String,
    /// The site that vouches for the user: that of the server which the request came from.
    pub site: ServerId,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Grantee {
    Federation,
    Site(ServerId),
    User(User),
}

/// Whom a site lets in besides its own users. By default, nobody.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rule(pub Vec<Grantee>);

impl Rule {
    pub fn admits(&self, user: &User, own_site: ServerId) -> bool {
        user.site == own_site
            || self.0.iter().any(|grantee| match grantee {
                Grantee::Federation => true,
                Grantee::Site(site) => *site == user.site,
                Grantee::User(named) => named == user,
            })
    }
}
