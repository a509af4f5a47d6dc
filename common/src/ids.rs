//! What things are known by, whatever their labels say.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

pub type RunId = uuid::Uuid;

/// A server's Ed25519 public key. A site is known by the key of its first server.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ServerId(pub [u8; 32]);

impl fmt::Display for ServerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for ServerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(&self.0[..4]))
    }
}

/// A BLAKE3 hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes).into())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DatasetId {
    pub owner: ServerId,
    pub name: String,
}

/// The longest name of a server or data set.
pub const NAME_CHARS_MAX: usize = 64;

/// Names go into URIs, file names and terminals unescaped, so they are kept plain.
pub fn check_name(what: &str, name: &str) -> Result<()> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
    if starts_well && name.len() <= NAME_CHARS_MAX && name.chars().all(plain) {
        return Ok(());
    }
    Err(Error::invalid(format!("{name:?} cannot be the name of a {what}")).remedy(format!(
        "use up to {NAME_CHARS_MAX} letters, digits, `_`, `-` and `.`, starting with a letter or digit"
    )))
}

/// `URL/data/ID`: a value, named by the server that holds it.
#[derive(Clone, Debug, PartialEq)]
pub struct DataUri {
    pub url: String,
    pub id: DataId,
}

#[derive(Clone, Debug, PartialEq)]
pub enum DataId {
    Dataset(String),
    Output { run: RunId, name: String },
}

impl DataId {
    pub fn name(&self) -> &str {
        let (Self::Dataset(name) | Self::Output { name, .. }) = self;
        name
    }
}

impl fmt::Display for DataUri {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.id {
            DataId::Dataset(name) => write!(f, "{}/data/{name}", self.url),
            DataId::Output { run, name } => write!(f, "{}/data/{run}:{name}", self.url),
        }
    }
}

impl FromStr for DataUri {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let malformed = || {
            Error::invalid(format!("`{text}` is not the URI of a value"))
                .remedy("copy one from `dunlin status RUN` or `dunlin datasets`")
        };
        let (url, id) = text.split_once("/data/").ok_or_else(malformed)?;
        let id = match id.split_once(':') {
            Some((run, name)) => DataId::Output { run: run.parse().map_err(|_| malformed())?, name: name.into() },
            None => DataId::Dataset(id.into()),
        };
        Ok(Self { url: url.into(), id })
    }
}
