//! A site's users, their logins, and the record of what they did.

use serde::{Deserialize, Serialize};

use crate::access::Rank;
use crate::audit::Event;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewUser {
    pub name: String,
    pub role: Rank,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewRole {
    pub role: Rank,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Account {
    pub name: String,
    pub role: Rank,
    /// How many of their tokens are in force.
    pub logins: usize,
}

/// A change to the site's users is in force, but for the servers that could not be told yet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spread {
    pub untold: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewLink {
    /// For how long it can be used.
    pub seconds: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoginLink {
    pub link: String,
}

impl LoginLink {
    const PATH: &str = "/login#";

    /// `URL/login#SECRET.PIN`. What follows `#` is never sent by a browser that is handed the link.
    pub fn new(server: &Endpoint, secret: &str) -> Self {
        let pin = server.certificate.as_ref().map(|pin| format!(".{pin}")).unwrap_or_default();
        Self { link: format!("{}{}{secret}{pin}", server.url, Self::PATH) }
    }

    pub fn parse(link: &str) -> Option<(Endpoint, Redemption)> {
        let (url, rest) = link.trim().split_once(Self::PATH)?;
        let (secret, pin) = rest.split_once('.').map_or((rest, None), |(secret, pin)| (secret, Some(pin)));
        let is_whole = |part: &str| part.len() == 64 && part.bytes().all(|digit| digit.is_ascii_hexdigit());
        let server = Endpoint { name: String::new(), url: url.into(), certificate: pin.map(Into::into) };
        (url.starts_with("http") && is_whole(secret) && pin.is_none_or(is_whole))
            .then(|| (server, Redemption { secret: secret.into() }))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Redemption {
    pub secret: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Login {
    pub token: String,
    #[serde(flatten)]
    pub session: Session,
}

/// Whom a token stands for, and where it can be used.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Session {
    pub user: String,
    pub role: Rank,
    pub site: String,
    /// The site's coordinators, and the server that answered.
    pub servers: Vec<Endpoint>,
}

/// All that a client needs to reach a server safely.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub name: String,
    pub url: String,
    /// The SHA-256 of its certificate, in hexadecimal. Without one, the system's roots decide.
    pub certificate: Option<String>,
}

/// A line of the audit log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AuditEntry {
    /// RFC 3339, by the server's clock.
    pub time: String,
    #[serde(flatten)]
    pub event: Event,
}
