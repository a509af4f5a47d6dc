//! The one error type. It crosses the network with its fields apart, so that each server on the
//! way can add what it knows, and code can tell "try again" from "give up".

use std::fmt;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A workflow, argument, file or message is wrong. Repeating the request cannot help.
    Invalid,
    NotFound,
    Forbidden,
    /// A server did not answer. Repeating the request may help.
    Unreachable,
    /// A piece cannot be read from this copy of its file. Another copy may do.
    Unreadable,
    /// No server that holds some of the pieces has answered in time.
    Missing,
    /// The plan no longer fits what the servers have. A new one may.
    Outdated,
    Cancelled,
    /// The machine or Dunlin itself failed.
    Internal,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Error(Box<Detail>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Detail {
    kind: Kind,
    message: String,
    remedy: Option<String>,
    site: Option<String>,
    file: Option<String>,
    /// The workflow's file, line and column.
    place: Option<String>,
    /// The function that was being called there.
    step: Option<String>,
}

impl Error {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Box::new(Detail { kind, message, remedy: None, site: None, file: None, place: None, step: None }))
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Kind::Invalid, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(Kind::NotFound, message)
    }

    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::new(Kind::Forbidden, message)
    }

    pub fn unreachable(message: impl Into<String>) -> Self {
        Self::new(Kind::Unreachable, message)
    }

    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(Kind::Internal, message)
    }

    pub fn cancelled() -> Self {
        Self::new(Kind::Cancelled, "the run was cancelled")
    }

    pub fn kind(&self) -> Kind {
        self.0.kind
    }

    pub fn of_kind(mut self, kind: Kind) -> Self {
        self.0.kind = kind;
        self
    }

    pub fn site(&self) -> Option<&str> {
        self.0.site.as_deref()
    }

    /// Adds to the message what only someone further from the cause knows.
    pub fn adding(mut self, more: impl fmt::Display) -> Self {
        self.0.message = format!("{}: {more}", self.0.message);
        self
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// What `remedy` set.
    pub fn hint(&self) -> Option<&str> {
        self.0.remedy.as_deref()
    }

    /// Says what to do next. Like the other setters, it keeps what was set nearer the cause.
    pub fn remedy(mut self, remedy: impl Into<String>) -> Self {
        self.0.remedy.get_or_insert_with(|| remedy.into());
        self
    }

    pub fn at_site(mut self, site: impl Into<String>) -> Self {
        self.0.site.get_or_insert_with(|| site.into());
        self
    }

    pub fn in_file(mut self, file: impl fmt::Display) -> Self {
        self.0.file.get_or_insert_with(|| file.to_string());
        self
    }

    pub fn in_step(mut self, step: impl Into<String>) -> Self {
        if self.0.place.is_none() {
            self.0.step.get_or_insert_with(|| step.into());
        }
        self
    }

    pub fn at_place(mut self, place: impl Into<String>) -> Self {
        self.0.place.get_or_insert_with(|| place.into());
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Detail { message, remedy, site, file, place, step, kind: _ } = &*self.0;
        if let Some(site) = site {
            write!(f, "site {site}: ")?;
        }
        if let Some(file) = file {
            write!(f, "{file}: ")?;
        }
        f.write_str(message)?;
        if let Some(place) = place {
            write!(f, "\n  at {place}")?;
            step.iter().try_for_each(|step| write!(f, ", in `{step}`"))?;
        }
        if let Some(remedy) = remedy {
            write!(f, "\n  hint: {remedy}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::internal(error.to_string())
    }
}
