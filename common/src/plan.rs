//! The one message that a processor gets from the coordinator for a run: a template with ranges.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::history::History;
use crate::kept::Kept;
use crate::options::Holds;
use crate::outcome::Edition;
use crate::packed::Packed;
use crate::program::{BlockId, Program};
use crate::select::Condition;
use crate::table::Column;
use crate::{DatasetId, Digest, Grid, RunId, ServerId, codec};

/// A share of the pieces, by its position in `Plan::holders`. Work is divided among holders and not
/// servers, so the answer is the same whichever server stands for one.
pub type Holder = usize;

/// The holder that the first lead usually stands for.
pub const LEAD: Holder = 0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub run: RunId,
    pub edition: Edition,
    pub history: History,
    /// In the order in which they lead.
    pub processors: Vec<ServerId>,
    /// For each holder, the processors that can read all its pieces, the usual one first.
    pub holders: Vec<Vec<ServerId>>,
    /// Those of the user's site, in the order in which the lead tries to report to them.
    pub coordinators: Vec<ServerId>,
    /// How long to wait for a holder that no processor stands for.
    pub patience: Duration,
    pub time_limit: Duration,
    /// Its outputs are to have a name, and are kept for as long as they do.
    pub is_published: bool,
    pub program: Program,
    /// The bodies of the trees whose pieces may meet in any order.
    pub commutative: Vec<BlockId>,
    /// One for each of the program's inputs.
    pub arguments: Vec<Argument>,
    pub sources: Vec<Arc<Source>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Argument {
    Value(Packed),
    /// One of `Plan::sources`. It is gathered first unless the input is `distributed`.
    Source(usize),
}

/// A data set, fitted together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub dataset: DatasetId,
    /// The whole array's. Pieces take their coordinates from here, so all sites agree to the bit.
    pub grid: Arc<Grid>,
    pub units: Option<Arc<str>>,
    /// Unless the pieces are arrays, the grid only numbers them.
    pub holds: Holds,
    /// For an earlier run's output.
    pub kept: Option<Kept>,
    /// For a table.
    pub columns: Option<Columns>,
    /// The grid's axes along which it is cut.
    pub along: Vec<usize>,
    pub parts: Vec<PartRef>,
    pub orientations: Vec<Orientation>,
    /// Every piece, in order.
    pub ranges: Vec<PieceRange>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Columns {
    /// Those that make the matrix.
    pub numbers: Vec<String>,
    /// Each piece has them as coordinates along `row`. The plan's grid does not.
    pub keys: Vec<Column>,
    /// A row that fails one of these is read as missing.
    pub conditions: Vec<(Column, Condition)>,
}

/// One server's part, in the version that was planned for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartRef {
    pub server: ServerId,
    pub digest: Digest,
}

/// How a file's dimensions lie against the grid's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Orientation {
    /// For each of the grid's axes, the file's, or none where the file is one entry of it.
    pub file_axes: Vec<Option<usize>>,
    /// The grid's axes along which the file runs the other way.
    pub reversed: Vec<usize>,
    /// The grid's axes along which the piece is not simply the file, each at most once.
    pub crops: Vec<Crop>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Crop {
    pub axis: usize,
    /// The file's own length.
    pub of: usize,
    /// Counted in the grid's direction, and put end to end. What lies beyond the file is missing.
    pub stretches: Vec<Range<usize>>,
}

impl Crop {
    pub fn kept(&self) -> usize {
        self.stretches.iter().map(Range::len).fold(0, usize::saturating_add)
    }

    /// The stretches of the file that make this stretch of the piece.
    pub fn within(&self, wanted: &Range<usize>) -> Vec<Range<usize>> {
        let mut placed = 0;
        let part = |stretch: &Range<usize>| {
            let first = placed;
            placed += stretch.len();
            let place = |at: usize| stretch.start + at.clamp(first, placed) - first;
            place(wanted.start)..place(wanted.end)
        };
        self.stretches.iter().map(part).filter(|part| !part.is_empty()).collect()
    }
}

/// Pieces of one size that follow one another both in a part's listing and along the last axis
/// of the cut.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PieceRange {
    pub part: usize,
    pub pieces: Range<usize>,
    pub orientation: usize,
    /// Where the first piece lies along each axis of the cut.
    pub window: Vec<Range<usize>>,
    /// Other parts that have the same pieces in a row, each with the number of the first.
    pub copies: Vec<(usize, usize)>,
    pub holder: Holder,
}

impl PieceRange {
    /// With no copies, and yet to be given its holder.
    pub fn new(part: usize, pieces: Range<usize>, orientation: usize, window: Vec<Range<usize>>) -> Self {
        Self { part, pieces, orientation, window, copies: Vec::new(), holder: LEAD }
    }

    /// Each part that has its pieces, with the number of the first.
    pub fn places(&self) -> impl Iterator<Item = (usize, usize)> {
        [(self.part, self.pieces.start)].into_iter().chain(self.copies.iter().copied())
    }

    /// Where its `nth` piece lies.
    pub fn window_of(&self, nth: usize) -> impl Iterator<Item = Range<usize>> {
        self.window.iter().enumerate().map(move |(axis, range)| {
            let shift = if axis + 1 == self.window.len() { nth.saturating_mul(range.len()) } else { 0 };
            range.start.saturating_add(shift)..range.end.saturating_add(shift)
        })
    }
}

/// The most pieces in one run.
pub const PIECES_MAX: usize = 20_000_000;

impl Source {
    /// To be given its grid and pieces.
    pub fn empty(dataset: DatasetId) -> Self {
        let (grid, units, holds, kept, columns, along, parts, orientations, ranges) = Default::default();
        Self { dataset, grid, units, holds, kept, columns, along, parts, orientations, ranges }
    }

    pub fn pieces(&self) -> usize {
        self.ranges.iter().map(|range| range.pieces.len()).fold(0, usize::saturating_add)
    }

    pub fn is_well_formed(&self, holders: usize) -> bool {
        let rank = self.grid.dims.len();
        let lies_inside = |range: &PieceRange| {
            let last = range.window_of(range.pieces.len().saturating_sub(1));
            range.places().all(|(part, _)| part < self.parts.len())
                && range.holder < holders
                && range.orientation < self.orientations.len()
                && range.window.len() == self.along.len()
                && last
                    .zip(&self.along)
                    .all(|(range, &axis)| range.start <= range.end && range.end <= self.grid.shape[axis])
        };
        self.grid.check().is_ok()
            && (1..=PIECES_MAX).contains(&self.pieces())
            && self.along.is_sorted_by(|a, b| a < b)
            && self.along.iter().all(|&axis| axis < rank)
            && self.orientations.iter().all(|way| {
                let cropped = || way.crops.iter().map(|crop| &crop.axis);
                way.file_axes.len() == rank
                    && way.reversed.iter().chain(cropped()).all(|&axis| axis < rank)
                    && cropped().collect::<BTreeSet<_>>().len() == way.crops.len()
            })
            && self.ranges.iter().all(lies_inside)
    }
}

impl Plan {
    /// Whether every number in it refers to something.
    pub fn is_well_formed(&self) -> bool {
        let is_staffed =
            |servers: &Vec<ServerId>| !servers.is_empty() && servers.iter().all(|id| self.processors.contains(id));
        let known = |argument: &Argument| !matches!(argument, Argument::Source(index) if *index >= self.sources.len());
        !self.holders.is_empty()
            && self.holders.iter().all(is_staffed)
            && self.program.is_well_formed()
            && self.arguments.len() == self.program.inputs.len()
            && self.arguments.iter().all(known)
            && self.sources.iter().map(|source| source.pieces()).fold(0, usize::saturating_add) <= PIECES_MAX
            && self.sources.iter().all(|source| source.is_well_formed(self.holders.len()))
    }

    pub fn lead(&self, term: u32) -> ServerId {
        self.processors[term as usize % self.processors.len()]
    }

    /// Whether what was computed for one is right for the other.
    pub fn has_work_of(&self, other: &Self) -> bool {
        let work = |plan: &Self| codec::encode(&(&plan.program, &plan.commutative, &plan.arguments, &plan.sources));
        work(self) == work(other)
    }
}
