//! `--overlap`: which of two files gives the values that both have.

use std::collections::BTreeMap;
use std::ops::Range;

use dunlin_common::options::Winner;
use dunlin_common::{Error, Result, text};

use super::files::{File, by_name};
use super::{Layout, Share};

pub const REMEDY: &str =
    "say which file wins with `--overlap earlier` or `--overlap later`, or leave one out of the glob";

pub fn winner(files: &[File<'_>]) -> Result<Option<Winner>> {
    let mut choices = files.iter().filter_map(|file| Some((file, file.listing().overlap?)));
    let Some((first, winner)) = choices.next() else { return Ok(None) };
    match choices.find(|(_, other)| *other != winner) {
        Some((other, _)) => {
            Err(Error::invalid(format!("{first} and {other} were published with opposite `--overlap`"))
                .remedy("publish every part of a data set in the same way"))
        }
        None => Ok(Some(winner)),
    }
}

/// What is left of each file, along time or else the last axis of the cut. A file gives way only
/// if its own site said so.
pub fn shares(layout: &Layout<'_>, winner: Winner, warnings: &mut Vec<String>) -> Vec<Share> {
    let is_time = |axis: &usize| layout.dimensions[*axis].is_time();
    let contested = layout.along.iter().position(is_time).or(layout.along.len().checked_sub(1));
    let mut whole: Vec<Share> = layout.shares.clone();
    let start = |share: &Share| contested.map(|at| share.window[at].start);
    whole.sort_by(|a, b| start(a).cmp(&start(b)).then_with(|| by_name(&layout.files[a.file], &layout.files[b.file])));
    if winner == Winner::Later {
        whole.reverse();
    }
    // For each row of files that lie alike on the other axes, the ends of what is taken, by their starts.
    let mut rows: BTreeMap<Vec<(usize, usize)>, BTreeMap<usize, usize>> = BTreeMap::new();
    let (mut shares, mut beaten) = (Vec::new(), Vec::new());
    for Share { file, window } in whole {
        let others = window.iter().enumerate().filter(|(at, _)| Some(*at) != contested);
        let taken = rows.entry(others.map(|(_, range)| (range.start, range.end)).collect()).or_default();
        let own = contested.map_or(0..1, |at| window[at].clone());
        let free = free_within(taken, own.clone());
        taken.extend(free.iter().map(|range| (range.start, range.end)));
        let kept = if layout.files[file].listing().overlap.is_some() && !own.is_empty() { free } else { vec![own] };
        beaten.extend(kept.is_empty().then(|| layout.files[file].to_string()));
        for range in kept {
            let mut window = window.clone();
            contested.into_iter().for_each(|at| window[at] = range.clone());
            shares.push(Share { file, window });
        }
    }
    if !beaten.is_empty() {
        warnings.push(format!("left out by `--overlap`, as other files cover all of them: {}", text::list(&beaten)));
    }
    shares
}

fn free_within(taken: &BTreeMap<usize, usize>, wanted: Range<usize>) -> Vec<Range<usize>> {
    let mut from = taken.range(..wanted.start).next_back().map_or(0, |(_, end)| *end).max(wanted.start);
    let mut free = Vec::new();
    for (&start, &end) in taken.range(wanted.clone()).chain([(&wanted.end, &wanted.end)]) {
        free.extend((from < start).then_some(from..start));
        from = from.max(end);
    }
    free
}
