//! Distributed values whose pieces are made of parts of another's: `select` and `neighbours`.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Cut, Portion, Slice};
use crate::select::{Condition, Stretches};
use crate::{Error, Grid, Result, Value};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Rework {
    Select(Condition),
    /// For each piece, so many entries on either side of it.
    Neighbours {
        dim: String,
        before: usize,
        after: usize,
    },
    /// Gives every piece these groups, which only the pieces themselves knew.
    Groups(Arc<Grid>),
}

impl Rework {
    /// From the arguments that follow the data.
    pub fn new(args: &[Value]) -> Result<Self> {
        match args {
            [condition] => condition.text()?.parse().map(Self::Select),
            [dim, before, after] => {
                Ok(Self::Neighbours { dim: dim.text()?.into(), before: before.amount()?, after: after.amount()? })
            }
            _ => Err(Error::invalid("the arguments fit neither `select` nor `neighbours`")),
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Select(_) => "select",
            Self::Neighbours { .. } => "neighbours",
            Self::Groups(_) => "groups",
        }
    }
}

pub struct Reworked {
    pub rework: Rework,
    pub cut: Arc<Cut>,
    pub dim: String,
    pub pieces: Vec<Making>,
}

pub enum Making {
    /// These stretches of the portion, put end to end.
    Selected(Portion, Vec<Range<usize>>),
    /// What lies before the piece, and after it.
    Sides([Side; 2]),
    /// The piece of this number, with all the groups.
    Padded(usize),
}

pub struct Side {
    /// Along each of the grid's axes.
    pub window: Vec<Range<usize>>,
    /// The portions that tile it, each with its own window.
    pub patches: Vec<(Portion, Vec<Range<usize>>)>,
}

impl Making {
    pub fn portions(&self) -> Vec<Portion> {
        match self {
            Self::Selected(portion, _) => vec![portion.clone()],
            Self::Padded(piece) => vec![Portion::whole(*piece)],
            Self::Sides(sides) => {
                sides.iter().flat_map(|side| &side.patches).map(|(portion, _)| portion.clone()).collect()
            }
        }
    }
}

impl Cut {
    pub fn rework(self: &Arc<Self>, rework: Rework) -> Result<Reworked> {
        let (axis, (cut, pieces)) = match &rework {
            Rework::Select(condition) => {
                let (coord, axis) = self.grid.require_selectable(&condition.name)?;
                let stretches = Stretches::new(condition.stretches(&coord)?);
                let grid = Arc::new(condition.apply(&self.grid, &coord, &stretches.all));
                (axis, self.selected(axis, &stretches, Self { grid, ..Self::clone(self) }))
            }
            Rework::Neighbours { dim, before, after } => {
                let axis = self.grid.require_axis(dim)?;
                (axis, (self.clone(), self.neighbours(axis, *before, *after)))
            }
            Rework::Groups(groups) => {
                if groups.dims.len() != 1 || self.grid.dims.first() != groups.dims.first() || self.along.contains(&0) {
                    return Err(Error::invalid("the groups are not those of these pieces"));
                }
                let cut = Self { grid: Arc::new(self.grid.without(&[0]).behind(groups)?), ..Self::clone(self) };
                (0, (Arc::new(cut), (0..self.pieces()).map(Making::Padded).collect()))
            }
        };
        Ok(Reworked { rework, cut, dim: self.grid.dims[axis].clone(), pieces })
    }

    fn selected(&self, axis: usize, stretches: &Stretches, mut cut: Self) -> (Arc<Self>, Vec<Making>) {
        let (mut pieces, mut shares) = (Vec::new(), Vec::new());
        for piece in 0..self.pieces() {
            for (start, kept) in stretches.within(&self.range(piece, axis)) {
                let kept_window = start..start + kept.iter().map(Range::len).sum::<usize>();
                let range = |&along: &usize| if along == axis { kept_window.clone() } else { self.range(piece, along) };
                shares.push((self.along.iter().map(range).collect::<Vec<_>>(), piece, kept));
            }
        }
        shares.sort_by(|a, b| a.0.iter().map(|at| at.start).cmp(b.0.iter().map(|at| at.start)));
        (cut.windows, cut.holders) = Default::default();
        for (window, piece, kept) in shares {
            let own = self.range(piece, axis);
            let (first, last) =
                kept.iter().fold((usize::MAX, 0), |(first, last), at| (first.min(at.start), last.max(at.end)));
            cut.windows.extend(window);
            cut.holders.push(self.holder(piece));
            let slices = vec![self.slice(piece, axis, own.start + first..own.start + last)];
            pieces.push(Making::Selected(
                Portion { piece, slices },
                kept.iter().map(|at| at.start - first..at.end - first).collect(),
            ));
        }
        (Arc::new(cut), pieces)
    }

    fn neighbours(&self, axis: usize, before: usize, after: usize) -> Vec<Making> {
        let mut by_start: Vec<usize> = (0..self.pieces()).collect();
        by_start.sort_by_key(|&piece| self.range(piece, axis).start);
        let longest = by_start.iter().map(|&piece| self.range(piece, axis).len()).max().unwrap_or(0);
        let first_from = |start: usize| by_start.partition_point(|&piece| self.range(piece, axis).start < start);
        let side = |piece: usize, wanted: Range<usize>| {
            let candidates = &by_start[first_from(wanted.start.saturating_sub(longest))..first_from(wanted.end)];
            let mut window: Vec<_> = (0..self.grid.dims.len()).map(|axis| self.range(piece, axis)).collect();
            window[axis] = wanted;
            let patch = |&other: &usize| {
                let own = (0..window.len()).map(|axis| self.range(other, axis));
                let shared: Vec<_> = own.zip(&window).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end)).collect();
                let slices = self.along.iter().map(|&along| self.slice(other, along, shared[along].clone()));
                shared
                    .iter()
                    .all(|range| !range.is_empty())
                    .then(|| (Portion { piece: other, slices: slices.collect() }, shared.clone()))
            };
            Side { patches: candidates.iter().filter_map(patch).collect(), window }
        };
        let sides = |piece: usize| {
            let Range { start, end } = self.range(piece, axis);
            let reach = end.saturating_add(after).min(self.grid.shape[axis]);
            Making::Sides([side(piece, start.saturating_sub(before)..start), side(piece, end..reach)])
        };
        (0..self.pieces()).map(sides).collect()
    }

    fn slice(&self, piece: usize, axis: usize, wanted: Range<usize>) -> Slice {
        let (own, dim) = (self.range(piece, axis), self.grid.dims[axis].clone());
        Slice { dim, start: wanted.start - own.start, end: wanted.end - own.start, of: own.len(), reverse: false }
    }
}
