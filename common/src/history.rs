//! What an output carries with it: how it was asked for, and which pieces it was made without.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct History {
    /// In the form that CF asks for: the time, then the command.
    pub line: String,
    pub missing: Vec<Missing>,
}

/// One server's pieces of a data set, which a run did not or cannot have.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Missing {
    pub data: String,
    pub site: String,
    /// Unknown if that server has left no list with the others.
    pub pieces: Option<usize>,
    /// Of the first of them.
    pub files: Vec<String>,
    pub reason: String,
}

/// So many files are named, and the rest are counted.
pub const FILES_NAMED_MAX: usize = 20;

/// `3 pieces of oxford/tas (a.nc, b.nc and 1 more)`
pub fn pieces_of(data: &str, pieces: usize, files: &[String]) -> String {
    let more = Some(pieces.saturating_sub(files.len())).filter(|more| *more > 0);
    let more = more.map(|more| format!(" and {more} more")).unwrap_or_default();
    let named = if files.is_empty() { String::new() } else { format!(" ({}{more})", files.join(", ")) };
    format!("{} of {data}{named}", text::count(pieces, "piece"))
}

impl From<&str> for History {
    fn from(line: &str) -> Self {
        Self { line: line.into(), missing: Vec::new() }
    }
}

impl Missing {
    pub fn what(&self) -> String {
        let unlisted = || format!("all its pieces of {}", self.data);
        self.pieces.map_or_else(unlisted, |pieces| pieces_of(&self.data, pieces, &self.files))
    }
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "missing from site {}: {}, because {}", self.site, self.what(), self.reason)
    }
}
