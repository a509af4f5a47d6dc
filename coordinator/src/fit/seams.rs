//! Looks along the time axis for gaps, and for periods that two files hold in part.

use std::sync::Arc;

use dunlin_common::{Coord, Error, Result, text};

use super::Layout;
use super::periods::{self, MEETING_CELLS};

/// A step is a gap if it is this many times the usual one. Months vary by less.
const GAP_STEPS: f64 = 1.5;

pub struct Seams<'a> {
    layout: &'a Layout<'a>,
    axis: usize,
    coord: &'a Arc<Coord>,
    /// From each time to the next.
    steps: Vec<f64>,
    /// By the step that leads from one to the other: the file before, and the file after.
    files: Vec<Option<[usize; 2]>>,
}

impl<'a> Seams<'a> {
    /// `None` unless there is an axis of times that rise.
    pub fn find(layout: &'a Layout<'a>) -> Option<Self> {
        let is_time = |axis: &usize| layout.dimensions[*axis].is_time();
        let axis = layout.along.iter().copied().chain(0..layout.dimensions.len()).find(is_time)?;
        let coord = layout.dimensions[axis].coord.as_ref()?;
        let steps: Vec<f64> = coord.middles()?.windows(2).map(|pair| pair[1] - pair[0]).collect();
        let mut files = vec![None; steps.len()];
        if let Some(at) = layout.along.iter().position(|&along| along == axis) {
            let mut ends = vec![None; layout.dimensions[axis].len + 1];
            layout.shares.iter().for_each(|share| ends[share.window[at].end] = Some(share.file));
            for share in layout.shares.iter().filter(|share| (1..=steps.len()).contains(&share.window[at].start)) {
                let start = share.window[at].start;
                files[start - 1] = ends[start].map(|before| [before, share.file]);
            }
        }
        coord.labels.numbers()?.is_sorted().then_some(Self { layout, axis, coord, steps, files })
    }

    /// By how many cells the bounds on either side of a step miss one another; below 0 they overlap.
    fn clearance(&self, step: usize) -> Option<f64> {
        let [a, b] = *self.coord.bounds.as_chunks::<2>().0.get(step..step + 2)?.first_chunk::<2>()?;
        periods::clearance(a, b)
    }

    fn inner(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.steps.len()).filter(|step| self.files[*step].is_none())
    }

    /// Refuses neighbouring files whose times are not the same, yet lie too close to be two periods.
    pub fn check(&self) -> Result<()> {
        let overlaps = |step: usize| self.clearance(step).map(|cells| cells < -MEETING_CELLS);
        // Running means and accumulations overlap by design, also within a file.
        let cells_are_apart = self.inner().filter_map(overlaps).min_by_key(|overlaps| !overlaps) == Some(false);
        let inner = || self.inner().map(|step| self.steps[step]);
        let (shortest, longest) = (inner().reduce(f64::min), inner().reduce(f64::max));
        let regular = shortest.filter(|&step| inner().count() > 1 && longest <= Some(GAP_STEPS * step));
        let is_doubled = |step: usize| match overlaps(step) {
            Some(overlaps) => overlaps && (cells_are_apart || self.steps[step] == 0.0),
            None => regular.is_some_and(|usual| {
                self.steps[step] < usual / 4.0 && self.is_alone(step, usual) && !self.crosses_periods(step, usual)
            }),
        };
        let mut seams = self.files.iter().enumerate().filter_map(|(step, files)| Some((step, (*files)?)));
        let Some((step, files)) = seams.find(|(step, _)| is_doubled(*step)) else { return Ok(()) };
        let [before, after] = files.map(|file| self.layout.files[file]);
        Err(Error::invalid(format!(
            "{before} overlaps {after}: {} in one and {} in the other stand for the same period, or share part of it",
            self.coord.label(step),
            self.coord.label(step + 1)
        ))
        .remedy("leave one out of the glob, or trim it"))
    }

    fn crosses_periods(&self, step: usize, usual: f64) -> bool {
        let (Some(times), Some(calendar)) = (self.coord.labels.numbers(), self.coord.calendar) else { return false };
        periods::are_in_two([times[step], times[step + 1]], usual, calendar)
    }

    /// A run of short steps is a change of frequency.
    fn is_alone(&self, step: usize, usual: f64) -> bool {
        [step.wrapping_sub(1), step + 1]
            .iter()
            .all(|&next| self.steps.get(next).is_none_or(|step| *step >= usual / 4.0))
    }

    pub fn gaps(&self) -> Option<String> {
        let mut sorted: Vec<f64> = self.steps.iter().copied().filter(|step| *step > 0.0).collect();
        let middle = sorted.len().checked_sub(1)? / 2;
        let usual = *sorted.select_nth_unstable_by(middle, f64::total_cmp).1;
        let meets = |step: usize| self.clearance(step).map(|cells| cells < MEETING_CELLS);
        let should_meet = self.steps.len() == 1 || (0..self.steps.len()).any(|step| meets(step) == Some(true));
        let is_gap = |step: &usize| match meets(*step) {
            Some(meets) if should_meet => !meets,
            _ => self.steps[*step] > GAP_STEPS * usual,
        };
        let gaps: Vec<usize> = (0..self.steps.len()).filter(is_gap).collect();
        let &first = gaps.first()?;
        let holds_it = |file: &usize| self.layout.dimensions[self.axis].range(*file).contains(&(first + 1));
        let file = self.layout.files[(0..self.layout.files.len()).find(holds_it)?];
        Some(format!(
            "`{}` has {}, the first from {} to {}, {} {file}",
            self.coord.name,
            text::count(gaps.len(), "gap"),
            self.coord.label(first),
            self.coord.label(first + 1),
            if self.files[first].is_some() { "before" } else { "in" },
        ))
    }
}
