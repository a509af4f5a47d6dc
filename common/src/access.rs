//! Who may use what. Rules name sites by key, so nobody gains a right by taking a name.

use serde::{Deserialize, Serialize};

use crate::transport::Member;
use crate::{Error, Result, ServerId, naming, text};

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

impl std::fmt::Display for Rank {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl std::str::FromStr for Rank {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let all = [Self::Viewer, Self::Researcher, Self::Operator, Self::Admin];
        let rank = all.into_iter().find(|rank| rank.to_string() == text);
        rank.ok_or_else(|| Error::invalid("the roles are viewer, researcher, operator and admin"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub name: String,
    /// The site that vouches for the user: that of the server which the request came from.
    pub site: ServerId,
}

impl User {
    /// `alice@leeds`
    pub fn label(&self, members: &[Member]) -> String {
        format!("{}@{}", self.name, naming::site_label(members, self.site))
    }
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
    /// Binds `federation`, `SITE` and `USER@SITE` to the keys that those names have now.
    pub fn parse(grantees: &[String], members: &[Member]) -> Result<Self> {
        let grantee = |text: &String| match text.split_once('@') {
            _ if text == "federation" => Ok(Grantee::Federation),
            Some((name, site)) => {
                Ok(Grantee::User(User { name: name.into(), site: naming::find_site(members, site)? }))
            }
            None => naming::find_site(members, text).map(Grantee::Site),
        };
        grantees.iter().filter(|text| *text != "none").map(grantee).collect::<Result<_>>().map(Self)
    }

    /// As `parse` takes it.
    pub fn words(&self, members: &[Member]) -> Vec<String> {
        let word = |grantee: &Grantee| match grantee {
            Grantee::Federation => "federation".into(),
            Grantee::Site(site) => naming::site_label(members, *site),
            Grantee::User(user) => user.label(members),
        };
        self.0.iter().map(word).collect()
    }

    pub fn admits(&self, user: &User, own_site: ServerId) -> bool {
        user.site == own_site
            || self.0.iter().any(|grantee| match grantee {
                Grantee::Federation => true,
                Grantee::Site(site) => *site == user.site,
                Grantee::User(named) => named == user,
            })
    }
}

/// Why a run may not go on, as both its plan and its processors can find.
pub fn over_export_cap(bytes_max: u64) -> Error {
    Error::forbidden(format!(
        "the run would take more than {} out of this site, which is its cap for one run",
        text::bytes(bytes_max)
    ))
    .remedy("reduce the data further where it lies, or ask the site's admin to raise `export_bytes_max` in config.toml")
}
