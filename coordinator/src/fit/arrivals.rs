//! Leaves out the files that arrived after a data set was published and do not fit it, so that they
//! cannot take it down. Of two that conflict, the one that came first stays.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use dunlin_common::options::Holds;
use dunlin_common::{DatasetId, Error, Result};

use super::files::{File, in_name_order};
use super::{Extent, Fitted, Layout, Part, PieceId, columns, dimensions, fit_files};

/// The search for misfits lays out at most this many files in all, which takes some seconds.
/// Arrivals that it has not cleared by then are held back too.
const TRIAL_FILES_MAX: usize = 10_000_000;

/// A conflict may show only once holes have been dealt with, and the other way round.
const ROUNDS_MAX: usize = 4;

#[derive(Default)]
pub struct Arrivals {
    /// Oldest first.
    pub order: Vec<PieceId>,
    /// Those that an earlier fit of the same files found no conflict in.
    pub cleared: BTreeSet<PieceId>,
    /// Those that conflict with others. More arrivals cannot change that.
    pub misfits: BTreeMap<PieceId, Error>,
    /// Those that would leave holes in the grid, until more arrive.
    pub early: BTreeMap<PieceId, Error>,
}

/// `replicas`, in order, are left out, and so are the arrivals that it adds to `misfits` and `early`.
pub fn fit(dataset: DatasetId, parts: &[Part], replicas: &[PieceId], arrivals: &mut Arrivals) -> Result<Fitted> {
    let all = in_name_order(parts, replicas);
    let mut first_error = None;
    for _ in 0..ROUNDS_MAX {
        let is_left_out = |id| arrivals.misfits.contains_key(id) || arrivals.early.contains_key(id);
        let files: Vec<File<'_>> = all.iter().filter(|file| !is_left_out(&file.id)).copied().collect();
        let error = match fit_files(dataset.clone(), parts, files.clone(), replicas) {
            Err(error) if !arrivals.order.is_empty() => error,
            outcome => return outcome,
        };
        let order: Vec<PieceId> = arrivals.order.iter().filter(|id| !is_left_out(id)).copied().collect();
        let found = match Layout::new(files.clone(), Extent::Part) {
            Ok(layout) => {
                let early = beside_holes(&layout, &order);
                arrivals.early.extend(early.iter().map(|&id| (id, error.clone())));
                early.len()
            }
            Err(_) => {
                let suspects: Vec<PieceId> = order.into_iter().filter(|id| !arrivals.cleared.contains(id)).collect();
                let misfits = Trials::new(files, &suspects).misfits(&suspects, &error);
                let found = misfits.len();
                arrivals.misfits.extend(misfits);
                found
            }
        };
        first_error.get_or_insert(error);
        if found == 0 {
            break;
        }
    }
    let error = first_error.expect("a round has failed");
    for &id in arrivals.order.iter().filter(|id| !arrivals.misfits.contains_key(id)) {
        arrivals.early.entry(id).or_insert_with(|| error.clone());
    }
    let published = all.into_iter().filter(|file| !arrivals.early.contains_key(&file.id));
    let published = published.filter(|file| !arrivals.misfits.contains_key(&file.id)).collect();
    fit_files(dataset, parts, published, replicas).map_err(|_| error)
}

/// Tries sets of files together.
struct Trials<'a> {
    files: Vec<File<'a>>,
    /// The suspects that have not been let in.
    out: BTreeSet<PieceId>,
    misfits: Vec<(PieceId, Error)>,
    files_left: usize,
}

impl<'a> Trials<'a> {
    fn new(files: Vec<File<'a>>, suspects: &[PieceId]) -> Self {
        Self { files, out: suspects.iter().copied().collect(), misfits: Vec::new(), files_left: TRIAL_FILES_MAX }
    }

    /// None if the fault lies with the others.
    fn misfits(mut self, suspects: &[PieceId], error: &Error) -> Vec<(PieceId, Error)> {
        let by_id: HashMap<PieceId, File<'a>> = self.files.iter().map(|file| (file.id, *file)).collect();
        let mut likely = Vec::new();
        match self.files.iter().find(|file| !self.out.contains(&file.id)).copied() {
            Some(_) if self.attempt(&[]).is_err() => return Vec::new(),
            // Most misfits are of another kind altogether, which any one file shows.
            Some(model) => suspects.iter().for_each(|&id| match compare(model, by_id[&id]) {
                Ok(()) => likely.push(id),
                Err(error) => self.misfits.push((id, error)),
            }),
            None => likely.extend(suspects),
        }
        self.sift(&likely, error);
        self.misfits
    }

    /// Lets in those that fit, by halves.
    fn sift(&mut self, suspects: &[PieceId], last_error: &Error) {
        if suspects.is_empty() || self.files_left == 0 {
            return self.misfits.extend(suspects.iter().map(|&id| (id, last_error.clone())));
        }
        match (self.attempt(suspects), suspects) {
            (Ok(()), _) => {}
            (Err(error), &[only]) => self.misfits.push((only, error)),
            (Err(error), _) => {
                let (older, newer) = suspects.split_at(suspects.len() / 2);
                self.sift(older, &error);
                self.sift(newer, &error);
            }
        }
    }

    /// Lets them in if all fit.
    fn attempt(&mut self, suspects: &[PieceId]) -> Result<()> {
        suspects.iter().for_each(|id| _ = self.out.remove(id));
        let files = self.files.iter().filter(|file| !self.out.contains(&file.id)).copied().collect();
        self.files_left = self.files_left.saturating_sub(self.files.len());
        Layout::new(files, Extent::Part).map(drop).inspect_err(|_| self.out.extend(suspects))
    }
}

fn compare(model: File<'_>, file: File<'_>) -> Result<()> {
    file.check()?;
    let is_array = |file: &File<'_>| file.listing().holds == Holds::Array && !file.piece().shape.contains(&0);
    let pair = [model, file];
    if pair.iter().all(is_array) {
        columns::unify(&pair).and_then(|_| dimensions::find(&pair)).map(drop)
    } else {
        Ok(())
    }
}

/// A share of a file, with its place among the arrivals if it is one.
type Patch<'a> = (Option<usize>, &'a [Range<usize>]);

/// The arrivals without which the grid is full. There is a choice, such as between a new member and
/// the times that it lacks: the one that keeps the oldest files is taken.
fn beside_holes(layout: &Layout<'_>, order: &[PieceId]) -> Vec<PieceId> {
    let ranks: HashMap<PieceId, usize> = order.iter().enumerate().map(|(rank, &id)| (id, rank)).collect();
    let patches: Vec<Patch<'_>> = layout
        .shares
        .iter()
        .map(|share| (ranks.get(&layout.files[share.file].id).copied(), &share.window[..]))
        .collect();
    let lens: Vec<usize> = layout.along.iter().map(|&axis| layout.grid.shape[axis]).collect();
    let starting_with = |first: usize| {
        let (mut patches, mut dropped) = (patches.clone(), BTreeSet::new());
        for axis in (first..lens.len()).chain(0..first) {
            dropped.extend(in_partial_layers(&patches, &lens, axis));
            patches.retain(|(rank, _)| rank.is_none_or(|rank| !dropped.contains(&rank)));
        }
        let whole = (0..lens.len()).map(|axis| extent(&patches, &lens, axis)).fold(1, u128::saturating_mul);
        let is_full = patches.iter().map(|(_, window)| cells(window)).fold(0, u128::saturating_add) == whole;
        is_full.then(|| dropped.into_iter().chain([usize::MAX]).collect::<Vec<_>>())
    };
    let best = (0..lens.len()).filter_map(starting_with).max().unwrap_or_default();
    best.into_iter().filter_map(|rank| order.get(rank).copied()).collect()
}

fn cells(window: &[Range<usize>]) -> u128 {
    window.iter().map(|range| range.len() as u128).fold(1, u128::saturating_mul)
}

/// At each position along an axis, how many cells these patches cover.
fn coverage<'a>(patches: impl Iterator<Item = &'a Patch<'a>>, len: usize, axis: usize) -> Vec<u128> {
    let mut covered = vec![0u128; len + 1];
    for (_, window) in patches {
        let (Range { start, end }, layer) = (window[axis].clone(), cells(window) / window[axis].len().max(1) as u128);
        covered[start] = covered[start].wrapping_add(layer);
        covered[end] = covered[end].wrapping_sub(layer);
    }
    (1..len).for_each(|at| covered[at] = covered[at].wrapping_add(covered[at - 1]));
    covered.truncate(len);
    covered
}

/// How many positions along an axis are used at all.
fn extent(patches: &[Patch<'_>], lens: &[usize], axis: usize) -> u128 {
    coverage(patches.iter(), lens[axis], axis).into_iter().filter(|&cells| cells > 0).count() as u128
}

/// The arrivals that reach positions along an axis which have holes, and only arrivals.
fn in_partial_layers(patches: &[Patch<'_>], lens: &[usize], axis: usize) -> Vec<usize> {
    let others = (0..lens.len()).filter(|&other| other != axis);
    let layer = others.map(|other| extent(patches, lens, other)).fold(1, u128::saturating_mul);
    let all = coverage(patches.iter(), lens[axis], axis);
    let published = coverage(patches.iter().filter(|(rank, _)| rank.is_none()), lens[axis], axis);
    let partial: Vec<usize> = (0..lens[axis]).filter(|&at| all[at] < layer && published[at] == 0).collect();
    let reaches = |range: &Range<usize>| {
        partial.get(partial.partition_point(|&at| at < range.start)).is_some_and(|at| range.contains(at))
    };
    patches.iter().filter(|(_, window)| reaches(&window[axis])).filter_map(|(rank, _)| *rank).collect()
}
