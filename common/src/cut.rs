//! How a distributed value is divided, and what `tree … across` and a paired `map` make of that.
//!
//! Coordinator and processors all derive the same cuts from the plan, so a request between them
//! needs only to number the pieces that it is about.

mod rework;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::rework::{Making, Rework, Reworked, Side};
use crate::plan::{Holder, LEAD, Source};
use crate::{Error, Grid, Layout, Result, Value, text};

/// Pieces that tile a grid exactly once. There is at least one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cut {
    /// The data's dimensions, less those that a tree has combined.
    pub grid: Arc<Grid>,
    pub along: Vec<usize>,
    /// For each piece in turn, its range on each axis of `along`.
    windows: Vec<Range<usize>>,
    holders: Vec<Holder>,
    /// Dimensions that an earlier tree combined, which a later one may name again.
    combined: Vec<String>,
}

/// What a `tree … across … into …` does to its input's dimensions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Across {
    pub dims: Vec<String>,
    /// The dimensions that the values have gained, such as their groups.
    pub gained: Arc<Grid>,
}

impl Across {
    pub fn new(dims: &Value, into: Option<&Value>) -> Result<Self> {
        let gained = into.map(Value::layout).transpose()?.map(|layout| layout.grid).unwrap_or_default();
        Ok(Self { dims: dims.dims()?.into_iter().map(str::to_owned).collect(), gained })
    }

    /// The groups' dimension, if only the pieces know its labels, as with a table's keys.
    pub fn open_dim(&self) -> Option<&str> {
        (self.gained.shape == [0] && self.gained.coords.is_empty()).then(|| self.gained.dims[0].as_str())
    }
}

/// A new cut, and for each of its pieces the old ones that it is made from.
#[derive(Debug)]
pub struct Grouping {
    pub cut: Arc<Cut>,
    pub members: Vec<Vec<usize>>,
    /// For each old cut, the dimensions of the new one along which it runs the other way.
    reversed: Vec<Vec<String>>,
}

/// A piece, or the part of it that lies in a piece of another cut.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Portion {
    pub piece: usize,
    pub slices: Vec<Slice>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Slice {
    pub dim: String,
    /// Counted within the piece, whose own length is `of`.
    pub start: usize,
    pub end: usize,
    pub of: usize,
    /// It is then turned round.
    pub reverse: bool,
}

impl Portion {
    pub fn whole(piece: usize) -> Self {
        Self { piece, slices: Vec::new() }
    }
}

impl Cut {
    pub fn of(source: &Source) -> Self {
        let (mut windows, mut holders) = (Vec::new(), Vec::new());
        for range in &source.ranges {
            holders.extend(std::iter::repeat_n(range.holder, range.pieces.len()));
            windows.extend((0..range.pieces.len()).flat_map(|nth| range.window_of(nth)));
        }
        Self { grid: source.grid.clone(), along: source.along.clone(), windows, holders, combined: Vec::new() }
    }

    pub fn pieces(&self) -> usize {
        self.holders.len()
    }

    pub fn holder(&self, piece: usize) -> Holder {
        self.holders[piece]
    }

    pub fn held_by(&self, holder: Holder) -> impl Iterator<Item = usize> {
        (0..self.pieces()).filter(move |&piece| self.holders[piece] == holder)
    }

    /// Those who hold any of these pieces, each with how many.
    pub fn shares(&self, pieces: impl IntoIterator<Item = usize>) -> BTreeMap<Holder, usize> {
        let mut shares = BTreeMap::new();
        pieces.into_iter().for_each(|piece| *shares.entry(self.holders[piece]).or_default() += 1);
        shares
    }

    /// The piece's range on each axis of `along`.
    pub fn window(&self, piece: usize) -> &[Range<usize>] {
        &self.windows[piece * self.along.len()..][..self.along.len()]
    }

    pub fn dims(&self) -> impl Iterator<Item = &str> {
        self.along.iter().map(|&axis| self.grid.dims[axis].as_str())
    }

    fn range(&self, piece: usize, axis: usize) -> Range<usize> {
        let cut = self.along.iter().position(|&along| along == axis);
        cut.map_or(0..self.grid.shape[axis], |index| self.window(piece)[index].clone())
    }

    pub fn piece_grid(&self, piece: usize) -> Grid {
        let mut grid = Grid::clone(&self.grid);
        self.along.iter().zip(self.window(piece)).for_each(|(&axis, range)| grid.narrow(axis, range.clone()));
        grid
    }

    /// The bytes of the data that the piece covers, as float64.
    pub fn piece_bytes(&self, piece: usize) -> usize {
        (0..self.grid.dims.len())
            .map(|axis| self.range(piece, axis).len())
            .fold(size_of::<f64>(), usize::saturating_mul)
    }

    /// What a map does to units is not known here, so it has none.
    pub fn layout(&self) -> Value {
        Value::Layout(Layout { grid: self.grid.clone(), units: None })
    }

    /// What `over` means when it is left out.
    pub fn default_dim(&self) -> Result<&str> {
        let dims = || self.grid.dims.iter().map(String::as_str);
        let is_time = |dim: &&str| {
            self.grid.own_coord(dim).is_some_and(|coord| coord.calendar.is_some() || coord.attr("axis") == Some("T"))
        };
        let named = |name: &str| dims().find(|dim| *dim == name);
        let times: Vec<&str> = dims().filter(is_time).collect();
        let found = named("time").or(match times[..] {
            [] => {
                let dated: Vec<&str> = dims().filter(|dim| self.grid.dates_along(dim).is_some()).collect();
                let dated = dated.first().copied().filter(|_| dated.len() == 1);
                named("row")
                    .or(dated)
                    .or_else(|| ["dim_0", "year", "yearseason", "yearmonth", "day"].into_iter().find_map(named))
            }
            [only] => Some(only),
            _ => None,
        });
        found.ok_or_else(|| {
            Error::invalid("the data has no single time dimension to work over")
                .remedy(format!("name one with `over=`: the dimensions are {}", text::list(&self.grid.dims)))
        })
    }

    /// Groups the pieces that differ only along `dims`; with none given, all of them.
    pub fn across(&self, across: Option<&Across>) -> Result<Grouping> {
        let dims = across.map_or(&self.grid.dims, |across| &across.dims);
        let fresh: Vec<&String> = dims.iter().filter(|dim| !self.combined.contains(dim)).collect();
        let gone: Vec<usize> = fresh.iter().map(|dim| self.grid.require_axis(dim)).collect::<Result<_>>()?;
        let mut grid = self.grid.without(&gone);
        if let Some(Across { gained, .. }) = across {
            grid = grid.behind(gained)?;
        }
        let kept: Vec<usize> = self.along.iter().copied().filter(|axis| !gone.contains(axis)).collect();
        let boxes: Vec<_> =
            (0..self.pieces()).flat_map(|piece| kept.iter().map(move |&axis| self.range(piece, axis))).collect();
        let (windows, members) = overlay(&boxes, self.pieces());
        let holder = |group: &Vec<usize>| {
            let shares = self.shares(group.iter().copied());
            // A single result is wanted at the lead next, so it is made there if that costs no more.
            if members.len() == 1 && shares.contains_key(&LEAD) {
                return LEAD;
            }
            shares.into_iter().rev().max_by_key(|(_, share)| *share).map_or(LEAD, |(holder, _)| holder)
        };
        let cut = Self {
            along: kept.iter().filter_map(|&axis| grid.axis(&self.grid.dims[axis])).collect(),
            combined: self.combined.iter().chain(fresh).filter(|dim| grid.axis(dim).is_none()).cloned().collect(),
            grid: Arc::new(grid),
            windows,
            holders: members.iter().map(holder).collect(),
        };
        Grouping::checked(cut, members, vec![Vec::new()])
    }

    /// Pairs several cuts by coordinates. Each new piece has one member of each, in their order,
    /// and lies where the largest operand does, so that the smaller ones move.
    pub fn pair(cuts: &[&Self]) -> Result<Grouping> {
        let mut grid = Grid::default();
        for (index, cut) in cuts.iter().enumerate() {
            cuts[..index].iter().try_for_each(|earlier| earlier.check_pairs_with(cut))?;
            for (dim, &len) in cut.grid.dims.iter().zip(&cut.grid.shape) {
                if grid.axis(dim).is_none() {
                    grid.dims.push(dim.clone());
                    grid.shape.push(len);
                }
            }
            for coord in &cut.grid.coords {
                let fits = coord
                    .dims
                    .iter()
                    .zip(&coord.shape)
                    .all(|(dim, &len)| grid.axis(dim).is_some_and(|axis| grid.shape[axis] == len));
                if fits && grid.coord(&coord.name).is_none() {
                    grid.coords.push(coord.clone());
                }
            }
        }
        let is_cut = |dim: &str| cuts.iter().any(|cut| cut.dims().any(|along| along == dim));
        let along: Vec<usize> = (0..grid.dims.len()).filter(|&axis| is_cut(&grid.dims[axis])).collect();
        let (mut boxes, mut reversed) = (Vec::new(), Vec::new());
        for cut in cuts {
            let runs_back = |dim: &String| {
                grid.own_coord(dim).zip(cut.grid.own_coord(dim)).is_some_and(|(paired, own)| !paired.matches(own))
            };
            let own: Vec<_> = along
                .iter()
                .map(|&axis| (&grid.dims[axis], grid.shape[axis]))
                .map(|(dim, len)| (dim, cut.grid.axis(dim), len, runs_back(dim)))
                .collect();
            for piece in 0..cut.pieces() {
                boxes.extend(own.iter().map(|&(_, axis, len, back)| {
                    axis.map_or(0..len, |axis| mirrored(cut.range(piece, axis), len, back))
                }));
            }
            reversed.push(own.iter().filter(|(.., back)| *back).map(|(dim, ..)| String::clone(dim)).collect());
        }
        let (windows, mut members) = overlay(&boxes, cuts.iter().map(|cut| cut.pieces()).sum());
        for group in &mut members {
            if group.len() != cuts.len() {
                return Err(Error::invalid("a cut does not tile its data"));
            }
            let mut first = 0;
            for (member, cut) in group.iter_mut().zip(cuts) {
                *member -= first;
                first += cut.pieces();
            }
        }
        let largest =
            (0..cuts.len()).rev().max_by_key(|&index| crate::grid::volume(&cuts[index].grid.shape)).unwrap_or(0);
        let holders = members.iter().map(|group| cuts[largest].holder(group[largest])).collect();
        let combined =
            cuts.iter().flat_map(|cut| &cut.combined).filter(|dim| grid.axis(dim).is_none()).cloned().collect();
        Grouping::checked(Self { grid: Arc::new(grid), along, windows, holders, combined }, members, reversed)
    }

    fn check_pairs_with(&self, other: &Self) -> Result<()> {
        let alone = |cut: &Self, other: &Self| cut.dims().find(|dim| other.grid.axis(dim).is_none()).map(str::to_owned);
        if let (Some(ours), Some(theirs)) = (alone(self, other), alone(other, self)) {
            return Err(Error::invalid(format!(
                "these cannot be paired: only one has `{ours}`, and only the other `{theirs}`"
            ))
            .remedy("pieces are paired along dimensions of the same name; combine one side with `tree` first"));
        }
        for dim in self.dims().chain(other.dims()).chain(self.default_dim().ok()) {
            let (Some(ours), Some(theirs)) = (self.grid.axis(dim), other.grid.axis(dim)) else { continue };
            let agree = match (self.grid.own_coord(dim), other.grid.own_coord(dim)) {
                (Some(ours), Some(theirs)) => ours.matches(theirs) || ours.matches(&theirs.reversed(0)),
                _ => self.grid.shape[ours] == other.grid.shape[theirs],
            };
            if !agree {
                let extent = |grid: &Grid, axis: usize| match grid.own_coord(dim) {
                    Some(coord) => format!("{} {}", coord.extent(), coord.scale()),
                    None => text::count(grid.shape[axis], "value"),
                };
                let (ours, theirs) = (extent(&self.grid, ours), extent(&other.grid, theirs));
                return Err(Error::invalid(format!(
                    "these cannot be paired: along `{dim}` one covers {ours}, and the other {theirs}"
                ))
                .remedy("both must have the same coordinates: publish or name the files that cover the same range"));
            }
        }
        Ok(())
    }
}

impl Grouping {
    fn checked(cut: Cut, members: Vec<Vec<usize>>, reversed: Vec<Vec<String>>) -> Result<Self> {
        if members.is_empty() {
            return Err(Error::invalid("every piece is empty"));
        }
        Ok(Self { cut: Arc::new(cut), members, reversed })
    }

    /// What a `member` of the `nth` old cut brings to one of the new pieces.
    pub fn portion(&self, piece: usize, (nth, old): (usize, &Cut), member: usize) -> Portion {
        let slice = |(dim, wanted): (&str, &Range<usize>)| {
            let (axis, reverse) = (old.grid.axis(dim)?, self.reversed[nth].iter().any(|reversed| reversed == dim));
            let (own, wanted) = (old.range(member, axis), mirrored(wanted.clone(), old.grid.shape[axis], reverse));
            let (start, end) = (wanted.start - own.start, wanted.end - own.start);
            (own != wanted || (reverse && own.len() > 1)).then(|| Slice {
                dim: dim.into(),
                start,
                end,
                of: own.len(),
                reverse,
            })
        };
        Portion { piece: member, slices: self.cut.dims().zip(self.cut.window(piece)).filter_map(slice).collect() }
    }
}

/// The same range, counted from the other end of an axis if `reverse` says so.
pub fn mirrored(range: Range<usize>, len: usize, reverse: bool) -> Range<usize> {
    if reverse { len - range.end..len - range.start } else { range }
}

/// Lays `count` boxes over one another. Gives, in row-major order, each largest region that is
/// covered by one set of boxes, with that set. Unless the boxes are whole tilings of one space, only
/// the sets can be relied on: any two boxes that overlap are together in one.
pub fn overlay(boxes: &[Range<usize>], count: usize) -> (Vec<Range<usize>>, Vec<Vec<usize>>) {
    struct Overlay<'a> {
        boxes: &'a [Range<usize>],
        rank: usize,
        corner: Vec<usize>,
        windows: Vec<Range<usize>>,
        groups: Vec<Vec<usize>>,
    }

    impl Overlay<'_> {
        fn split(&mut self, members: Vec<usize>) {
            let (boxes, rank, axis) = (self.boxes, self.rank, self.corner.len());
            if axis == rank {
                let shared = |axis: usize| {
                    members
                        .iter()
                        .map(|member| boxes[member * rank + axis].clone())
                        .reduce(|a, b| a.start.max(b.start)..a.end.min(b.end))
                };
                let window: Vec<Range<usize>> = (0..rank).filter_map(shared).collect();
                // Other boxes' edges may divide this region needlessly; it counts at its own corner.
                if !members.is_empty() && window.iter().map(|range| &range.start).eq(&self.corner) {
                    self.windows.extend(window);
                    self.groups.push(members);
                }
                return;
            }
            let range = |member: usize| &boxes[member * rank + axis];
            let mut starts: Vec<usize> = members.iter().map(|&member| range(member).start).collect();
            starts.sort_unstable();
            starts.dedup();
            let mut layers = vec![Vec::new(); starts.len()];
            for member in members {
                let layer = |edge: usize| starts.partition_point(|&start| start < edge);
                layers[layer(range(member).start)..layer(range(member).end)]
                    .iter_mut()
                    .for_each(|layer| layer.push(member));
            }
            for (start, layer) in starts.into_iter().zip(layers) {
                self.corner.push(start);
                self.split(layer);
                self.corner.pop();
            }
        }
    }

    let mut overlay =
        Overlay { boxes, rank: boxes.len() / count, corner: Vec::new(), windows: Vec::new(), groups: Vec::new() };
    overlay.split((0..count).collect());
    (overlay.windows, overlay.groups)
}
