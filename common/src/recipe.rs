//! What processors ask of one another. A request names an intermediate value and carries its
//! recipe, so it can be repeated, and the answer is only ever a cache.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::cut::{Across, Portion, Rework};
use crate::outcome::{Attempt, Outline, Tally};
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
    /// Nothing: the receiver keeps its pieces from now on, and lets go of `release`.
    Hold { release: Vec<Stage> },
    /// The layout of all the groups that the receiver's pieces have along this dimension.
    Groups(String),
    /// Only outlines: the receiver stores its pieces as an output of the run.
    Store,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fetch {
    pub uri: StageUri,
    pub attempt: Attempt,
    /// Whom the receiver is to stand for.
    pub holder: Holder,
    pub recipe: Steps,
    /// The round of the innermost loop under way. What was made outside it will be wanted again.
    pub round: Stage,
}

/// How a value is made. A step refers to earlier ones, and the last is the value's own.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Steps(pub Vec<(Stage, Step)>);

impl Steps {
    /// The stages in it whose values have taken the place of their recipes.
    pub fn held(&self) -> impl Iterator<Item = &Stage> {
        self.0.iter().filter(|(_, step)| matches!(step, Step::Held)).map(|(stage, _)| stage)
    }

    pub fn value_bytes(&self) -> u64 {
        let bytes = |(_, step): &(Stage, Step)| match step {
            Step::Map { body, .. } | Step::Tree { body, .. } => body.captures.iter().map(Packed::value_bytes).sum(),
            Step::Source(_) | Step::Rework { .. } | Step::Held => 0,
        };
        self.0.iter().map(bytes).sum()
    }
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
    /// Unless an error here is `Unreachable` or `Unreadable`, no other server would do better.
    pub content: Result<Content<Packed>>,
    /// The work done since the last answer, which so finds its way to the lead.
    pub tally: Tally,
    /// These travel as the tally does.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Content<V> {
    pub values: Vec<V>,
    /// After `Store`: the bundles that were written, with their pieces' numbers, and each piece's
    /// fields. `values` then has the first piece without its numbers.
    pub bundles: Vec<(Digest, Vec<usize>)>,
    pub outlines: Vec<Vec<(String, Outline)>>,
}

impl<V> Content<V> {
    pub fn of(values: Vec<V>) -> Self {
        Self { values, bundles: Vec::new(), outlines: Vec::new() }
    }

    pub fn convert<W>(self, convert: impl Fn(V) -> Result<W>) -> Result<Content<W>> {
        let values = self.values.into_iter().map(convert).collect::<Result<_>>()?;
        Ok(Content { values, bundles: self.bundles, outlines: self.outlines })
    }
}

impl Fetch {
    /// The bytes of the values that travel with it.
    pub fn value_bytes(&self) -> u64 {
        let Selection::Fold { body, accumulator, .. } = &self.uri.selection else { return self.recipe.value_bytes() };
        self.recipe.value_bytes() + body.captures.iter().chain([accumulator]).map(Packed::value_bytes).sum::<u64>()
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
