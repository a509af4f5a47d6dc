//! The JSON objects of the HTTP API, which `--json` prints as they are.

mod description;
mod membership;
mod people;
mod sharing;

use serde::{Deserialize, Serialize};

pub use self::description::*;
pub use self::membership::*;
pub use self::people::*;
pub use self::sharing::*;
use crate::history::Missing;
use crate::outcome::Outline;
use crate::program::{Literal, Type};
use crate::select::Condition;
use crate::{Error, RunId};

/// A map that keeps the order it was written in.
pub type Ordered<T> = indexmap::IndexMap<String, T>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Submission {
    /// A standard workflow's name; or, with `text`, the name that messages give that text.
    pub workflow: String,
    #[serde(default)]
    pub text: Option<String>,
    /// As they are typed on the command line.
    #[serde(default)]
    pub arguments: Ordered<String>,
    /// Each narrows all the data that has a coordinate or column of its name.
    #[serde(default)]
    pub select: Vec<Condition>,
    /// The name under which later runs find its outputs.
    #[serde(default)]
    pub publish: Option<String>,
    /// Who may then use them besides this site's users.
    #[serde(default)]
    pub allow: Vec<String>,
    /// It is to do without the pieces that cannot be had, and list them.
    #[serde(default)]
    pub partial: bool,
    /// If there are any, it is to do without the other sites' pieces, and list them.
    #[serde(default)]
    pub sites: Vec<String>,
    /// Each site's own limit holds too.
    #[serde(default)]
    pub timeout_seconds: Option<u64>,
}

/// What `dunlin retry` may change.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retry {
    pub partial: bool,
    pub timeout_seconds: Option<u64>,
}

impl Submission {
    /// In the form that CF asks for: the time, then the command.
    pub fn history(&self, time: impl std::fmt::Display, run: RunId) -> String {
        format!("{time}: dunlin run {self} (run {run})")
    }
}

/// As it follows `dunlin run`.
impl std::fmt::Display for Submission {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.workflow)?;
        self.arguments.iter().try_for_each(|(name, text)| write!(f, " {name}={text}"))?;
        self.select.iter().try_for_each(|condition| write!(f, " --select {condition}"))?;
        if !self.sites.is_empty() {
            write!(f, " --sites {}", self.sites.join(","))?;
        }
        f.write_str(if self.partial { " --partial" } else { "" })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// Being planned and dispatched, or waiting for a site.
    Queued,
    Running,
    Complete,
    Failed,
    Cancelled,
}

impl State {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub run: RunId,
    pub state: State,
    pub user: String,
    pub workflow: String,
    pub arguments: Ordered<String>,
    pub select: Vec<Condition>,
    /// RFC 3339, by the coordinator's clock.
    pub submitted: String,
    pub outputs: Ordered<Output>,
    pub stats: Stats,
    pub warnings: Vec<String>,
    /// The pieces that its outputs were made without.
    pub missing: Vec<Missing>,
    /// Why it cannot start yet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting: Option<String>,
    pub error: Option<String>,
}

impl Run {
    pub fn new(id: RunId, user: &str, submission: &Submission, submitted: String) -> Self {
        Self {
            run: id,
            state: State::Queued,
            user: user.into(),
            workflow: submission.workflow.clone(),
            arguments: submission.arguments.clone(),
            select: submission.select.clone(),
            submitted,
            outputs: Ordered::new(),
            stats: Stats::default(),
            warnings: Vec::new(),
            missing: Vec::new(),
            waiting: None,
            error: None,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stats {
    pub seconds: f64,
    pub pieces: usize,
    pub sites: Vec<String>,
    pub steps: u64,
    pub coordinator_messages: u64,
    pub bytes_between_sites: u64,
    /// The size of the files that the run read where they lie.
    pub bytes_at_sites: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Output {
    pub uri: String,
    #[serde(flatten)]
    pub content: Content,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub units: Option<String>,
    /// Its name as a data set, after `--publish`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub published: Option<String>,
    /// Where `--out` wrote it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Content {
    /// Null is missing. JSON has no infinities, so they are the texts `inf` and `-inf`.
    Scalar {
        value: serde_json::Value,
    },
    /// `pieces` is above one while it is distributed over the sites.
    Array {
        dims: Vec<String>,
        shape: Vec<usize>,
        pieces: usize,
    },
    Set {
        size: Option<usize>,
    },
    List {
        size: usize,
    },
    File {
        bytes: u64,
    },
}

impl Output {
    pub fn new(uri: String, outline: Outline) -> Self {
        let number = |number: f64| Content::Scalar {
            value: if number.is_infinite() { number.to_string().into() } else { number.into() },
        };
        let (content, units) = match outline {
            Outline::Scalar(Literal::Bool(truth)) => (Content::Scalar { value: truth.into() }, None),
            Outline::Scalar(Literal::Int(int)) => (Content::Scalar { value: int.into() }, None),
            Outline::Scalar(Literal::Text(text)) => (Content::Scalar { value: (*text).into() }, None),
            Outline::Scalar(Literal::Number(value)) => (number(value), None),
            Outline::Measure { value, units } => (number(value), units),
            Outline::Array { dims, shape, units, pieces } => (Content::Array { dims, shape, pieces }, units),
            Outline::Set { size } => (Content::Set { size }, None),
            Outline::File { bytes } => (Content::File { bytes }, None),
            Outline::List { len } => (Content::List { size: len }, None),
        };
        Self { uri, content, units, published: None, file: None }
    }
}

/// What `dunlin plan` shows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Preview {
    pub workflow: String,
    pub lead: String,
    pub sites: Vec<String>,
    pub pieces: usize,
    pub data: Vec<DataPreview>,
    pub stages: Vec<StagePreview>,
    /// By site.
    pub exports: Ordered<Export>,
    pub warnings: Vec<String>,
}

/// What a run takes out of one site.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Export {
    /// Data that leaves unreduced. The size of partial results shows only as the run goes.
    pub bytes_at_least: u64,
    pub bytes_max: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DataPreview {
    pub argument: String,
    pub dims: Ordered<usize>,
    pub cut: Vec<String>,
    /// By site.
    pub pieces: Ordered<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StagePreview {
    pub place: String,
    pub construct: String,
    /// In a loop, so once a round.
    pub repeats: bool,
    /// By site; empty where that depends on what the run computes.
    pub pieces: Ordered<usize>,
    pub moves: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Workflow {
    pub name: String,
    pub summary: String,
    pub parameters: Vec<Parameter>,
    pub text: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parameter {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: Type,
    pub default: Option<String>,
}

/// The body of every response with an error status.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub error: String,
    pub detail: Error,
}
