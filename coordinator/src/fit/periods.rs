//! Which period a time stands for. Models stamp one month at its start, its middle or its end, so
//! equal dates neither show every overlap nor prove one.

use std::borrow::Cow;
use std::sync::Arc;

use dunlin_common::calendar::{Calendar, DAY_SECONDS};
use dunlin_common::date_parts::{Part, instant};
use dunlin_common::{Coord, Labels};

/// Bounds that miss one another by less than this part of a cell are taken to meet.
pub const MEETING_CELLS: f64 = 0.05;

/// The shortest and longest step, in days, of data that has one value in each such period.
const CADENCES: [(Part, f64, f64); 3] = [(Part::Year, 360.0, 366.0), (Part::Month, 28.0, 31.0), (Part::Day, 1.0, 1.0)];

/// The coordinates with labels that are equal where their periods are; `None` unless they are times.
/// `is_series` says that no other dimension tells the files apart.
pub fn identities(coords: &[Arc<Coord>], is_series: bool) -> Option<Vec<Arc<Coord>>> {
    let calendar = coords[0].calendar?;
    let middles: Vec<Cow<'_, [f64]>> = coords.iter().map(|coord| coord.middles()).collect::<Option<_>>()?;
    let all_bounded = coords.iter().all(|coord| !coord.bounds.is_empty());
    // Members that were sampled at other hours of the day do not have the same times.
    let part = cadence(&middles, calendar).filter(|part| !all_bounded && (is_series || *part != Part::Day));
    if part.is_none() && coords.iter().all(|coord| coord.bounds.is_empty()) {
        return None;
    }
    let identity = |&time: &f64| match part.zip(instant(time)) {
        Some((part, seconds)) => part.period(calendar, seconds).seconds.start as f64,
        None => time,
    };
    let identify = |(coord, middles): (&Arc<Coord>, &Cow<'_, [f64]>)| {
        let times: Vec<f64> = middles.iter().map(identity).collect();
        is_monotonic(&times)
            .then(|| Arc::new(coord.relabelled(coord.dims.clone(), coord.shape.clone(), Labels::Numbers(times))))
    };
    coords.iter().zip(&middles).map(identify).collect()
}

pub fn is_monotonic(x: &[f64]) -> bool {
    x.iter().all(|x| !x.is_nan()) && (x.is_sorted_by(|a, b| a < b) || x.is_sorted_by(|a, b| a > b))
}

/// The period of which the data has one value each, if it is a year, a month or a day.
fn cadence(times: &[Cow<'_, [f64]>], calendar: Calendar) -> Option<Part> {
    let days = |times: &[f64]| Vec::from_iter(times.windows(2).map(|at| (at[1] - at[0]).abs() / DAY_SECONDS as f64));
    let mut steps: Vec<f64> = times.iter().flat_map(|times| days(times)).collect();
    let within_files = !steps.is_empty();
    if !within_files {
        let mut all: Vec<f64> = times.iter().flat_map(|times| times.iter().copied()).collect();
        all.sort_unstable_by(f64::total_cmp);
        all.dedup();
        steps = days(&all);
    }
    // Months vary in length, unlike a step of four weeks or thirty days.
    let is_even =
        steps.len() > 2 && calendar != Calendar::Days360 && steps.iter().all(|step| *step == steps[0].round());
    let fits = |&(part, shortest, longest): &(Part, f64, f64)| {
        let fitting = steps.iter().filter(|step| (shortest - 1e-6..=longest + 1e-6).contains(*step)).count();
        let is_all =
            if within_files { fitting == steps.len() } else { part != Part::Day && 3 * fitting > 2 * steps.len() };
        is_all && !(part == Part::Month && is_even)
    };
    CADENCES.into_iter().find(fits).map(|(part, ..)| part)
}

/// Whether two times lie in different years, months or days, where that is what the usual step is.
pub fn are_in_two(times: [f64; 2], usual_step: f64, calendar: Calendar) -> bool {
    let days = usual_step / DAY_SECONDS as f64;
    let cadence = CADENCES.iter().find(|(_, shortest, longest)| (*shortest..=*longest).contains(&days));
    let [a, b] = times.map(|time| Some(cadence?.0.period(calendar, instant(time)?).seconds));
    a != b
}

/// By how many cells the second bounds start after the first end; below 0 they overlap.
pub fn clearance(a: [f64; 2], b: [f64; 2]) -> Option<f64> {
    let cell = (a[1] - a[0]).abs().min((b[1] - b[0]).abs());
    (cell > 0.0).then(|| (b[0].min(b[1]) - a[0].max(a[1])).max(a[0].min(a[1]) - b[0].max(b[1])) / cell)
}

pub fn are_apart(a: [f64; 2], b: [f64; 2]) -> bool {
    clearance(a, b).is_some_and(|cells| cells > -MEETING_CELLS)
}

/// Whether the bounds show that some date of two equal coordinates stands for other periods.
pub fn differ(a: &Coord, b: &Coord) -> bool {
    a.bounds.as_chunks().0.iter().zip(b.bounds.as_chunks().0).any(|(a, b)| are_apart(*a, *b))
}
