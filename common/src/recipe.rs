//! What processors ask of one another. A request names an intermediate value and carries its
//! recipe, so it can be repeated, and the answer is only ever a cache.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::cut::{Across, Portion, Rework};
use crate::outcome::{Outline, Tally};
use crate::packed::Packed;
use crate::plan::Holder;
use crate::program::{BlockId, Place};
use crate::{Digest, Result, RunId};

/// One evaluation of one operation: its slot, after those of the branches and loops around it,
/// each loop's followed by a count of its rounds.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stage(pub Vec<usize>);

impl Stage {
    pub fn then(&self, next: usize) -> Self {
        Self(self.0.iter().copied().chain([next]).collect())
    }

    pub fn is_within(&self, outer: &Self) -> bool {
        self.0.starts_with(&outer.0)
    }
}

/// Names an intermediate value below the URL of the processor that is asked for it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StageUri {
    pub run: RunId,
    pub stage: Stage,
    pub selection: Selection,
}

/// Which of a distributed value's pieces are wanted, and in what form.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Selection {
    /// The values themselves.
    Portions(Vec<Portion>),
    /// For each of these pieces of a commutative tree, what the receiver and the `helpers`, whom
    /// it asks in turn, have to add to it. Pieces to which they add nothing are left out.
    Partials { pieces: Vec<usize>, helpers: Vec<Holder> },
    /// For a tree that keeps order: stretches of a piece's members, each combined.
    Stretches(Vec<(usize, Range<usize>)>),
    /// The accumulator after these pieces.
    Fold { pieces: Range<usize>, backwards: bool, body: Body, accumulator: Packed },
    /// The size of a piece in bytes.
    Size(usize),
    /// Nothing: the receiver keeps its pieces in memory from now on, and lets go of `release`.
    Hold { release: Vec<Stage> },
    /// The layout of all the groups that the receiver's pieces have along this dimension.
    Groups(String),
    /// Only outlines: the receiver stores its pieces as an output of the run.
    Store,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fetch {
    pub uri: StageUri,
    /// How the value is made. A step refers to earlier ones, and the last is the URI's stage.
    pub recipe: Vec<(Stage, Step)>,
    /// The round of the innermost loop under way. What was made outside it will be wanted again.
    pub round: Stage,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    Source(usize),
    Map { inputs: Vec<usize>, body: Body },
    Tree { input: usize, across: Option<Across>, body: Body },
    Rework { input: usize, rework: Rework },
    Held,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Body {
    pub block: BlockId,
    pub captures: Vec<Packed>,
    pub place: Place,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answer {
    /// An error here is final: whoever met it has already tried what they could.
    pub content: Result<Content>,
    /// The work done since the last answer, which so finds its way to the lead.
    pub tally: Tally,
    /// These travel as the tally does.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Content {
    pub values: Vec<Packed>,
    /// After `Store`: the bundles that were written, with their pieces' numbers, and each piece's
    /// fields. `values` then has the first piece without its numbers.
    pub bundles: Vec<(Digest, Vec<usize>)>,
    pub outlines: Vec<Vec<(String, Outline)>>,
}

impl Fetch {
    /// The bytes of the values that travel with it.
    pub fn value_bytes(&self) -> u64 {
        let mut values: Vec<&Packed> = Vec::new();
        for (_, step) in &self.recipe {
            if let Step::Map { body, .. } | Step::Tree { body, .. } = step {
                values.extend(&body.captures);
            }
        }
        if let Selection::Fold { body, accumulator, .. } = &self.uri.selection {
            values.extend(body.captures.iter().chain([accumulator]));
        }
        values.into_iter().map(Packed::value_bytes).sum()
    }
}

impl fmt::Display for StageUri {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stage: Vec<String> = self.stage.0.iter().map(usize::to_string).collect();
        write!(f, "/data/{}:{}?", self.run, stage.join("."))?;
        let list = |items: Vec<String>| items.join(",");
        match &self.selection {
            Selection::Portions(portions) => {
                write!(f, "pieces={}", list(portions.iter().map(|portion| portion.piece.to_string()).collect()))
            }
            Selection::Partials { pieces, .. } => {
                write!(f, "partials={}", list(pieces.iter().map(usize::to_string).collect()))
            }
            Selection::Stretches(stretches) => write!(
                f,
                "stretches={}",
                list(stretches.iter().map(|(piece, members)| format!("{piece}:{members:?}")).collect())
            ),
            Selection::Fold { pieces, .. } => write!(f, "fold={pieces:?}"),
            Selection::Size(piece) => write!(f, "size={piece}"),
            Selection::Groups(dim) => write!(f, "groups={dim}"),
            Selection::Hold { .. } => f.write_str("hold"),
            Selection::Store => f.write_str("store"),
        }
    }
}
