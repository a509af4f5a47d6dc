//! Finding the groups of times that lack some of their time steps.

use std::collections::{BTreeMap, BTreeSet};

use dunlin_common::calendar::{Calendar, DAY_SECONDS};
use dunlin_common::date_parts::{Part, Period, instant};
use dunlin_common::{Coord, text};

const DAY: f64 = DAY_SECONDS as f64;
const MONTH: f64 = 30.44 * DAY;
/// Steps from this length on are counted in whole months, as those differ in their days.
const MONTHLY_STEP_MIN: f64 = 27.0 * DAY;
/// After this many absent periods in a row, every group that recurs has had its turn.
const CYCLE_PERIODS_MAX: usize = 366;
const NAMED_GROUPS_MAX: usize = 12;

/// Names the incomplete groups, or is empty. The data's own usual step says how many times are due.
pub fn warning(dates: &Coord, calendar: Calendar, part: Part, by: &str) -> String {
    let mut times: Vec<i64> = dates.middles().unwrap_or_default().iter().filter_map(|time| instant(*time)).collect();
    times.sort_unstable();
    times.dedup();
    let Some(step) = usual_step(&times, &dates.bounds) else { return String::new() };
    let due = |period: &Period| {
        let length = (period.seconds.end - period.seconds.start) as f64;
        let steps =
            if step < MONTHLY_STEP_MIN { length / step } else { (length / MONTH).round() / (step / MONTH).round() };
        (steps + 0.05) as usize
    };
    let mut periods = periods(&times, calendar, part);
    if let [(first, early), .., (last, late)] = &mut periods[..]
        && first.key == last.key
        && *early + *late >= due(first).min(due(last))
        && *early < due(first)
        && *late < due(last)
    {
        // Whole years start and end within a winter, and the two ends make one up.
        (*early, *late) = (due(first), due(last));
    }
    let mut short: BTreeMap<i64, String> = BTreeMap::new();
    for (period, count) in periods.iter().filter(|(period, count)| *count < due(period)) {
        short.entry(period.key).or_insert_with(|| {
            let label = part.coords(by, &[period.key as f64], dates, calendar)[0].label(0);
            let start = calendar.format(period.seconds.start as f64);
            let when = if part.recurs() { format!(" from {start}") } else { String::new() };
            format!("{label} ({count} of {}{when})", text::count(due(period), "time step"))
        });
    }
    let mut named: Vec<String> = short.values().take(NAMED_GROUPS_MAX).cloned().collect();
    named.extend((short.len() > named.len()).then(|| format!("and {} more", short.len() - named.len())));
    if short.is_empty() {
        return String::new();
    }
    format!("`by={by}` has {}: {}", text::count(short.len(), "incomplete group"), named.join(", "))
}

/// The periods of the groups that occur, from the first time to the last, with how many times each has.
fn periods(mut times: &[i64], calendar: Calendar, part: Part) -> Vec<(Period, usize)> {
    let mut present: Vec<(Period, usize)> = Vec::new();
    while let Some(&first) = times.first() {
        let period = part.period(calendar, first);
        let count = times.iter().take_while(|time| **time < period.seconds.end).count();
        present.push((period, count));
        times = &times[count..];
    }
    if !part.recurs() {
        return present;
    }
    let mut unscathed: BTreeSet<i64> = present.iter().map(|(period, _)| period.key).collect();
    let mut all: Vec<(Period, usize)> = Vec::new();
    for (period, count) in present {
        let mut from = all.last().map_or(period.seconds.start, |(last, _)| last.seconds.end);
        for _ in 0..CYCLE_PERIODS_MAX {
            if from >= period.seconds.start || unscathed.is_empty() {
                break;
            }
            let absent = part.period(calendar, from);
            from = absent.seconds.end;
            all.extend(unscathed.remove(&absent.key).then_some((absent, 0)));
        }
        all.push((period, count));
    }
    all
}

/// In seconds. Bounds of a day or more tell it better than the gaps do, unless there is one value a year.
fn usual_step(times: &[i64], bounds: &[f64]) -> Option<f64> {
    let gap = typical(times.windows(2).map(|pair| (pair[1] - pair[0]) as f64).collect());
    let width = typical(bounds.as_chunks().0.iter().map(|[start, end]: &[f64; 2]| (end - start).abs()).collect());
    match (gap, width) {
        (Some(gap), Some(width)) if width >= 0.99 * DAY && gap < 350.0 * DAY => Some(gap.min(width)),
        _ => gap.or(width),
    }
}

/// The mean of the lengths near the median, which evens out times that were stored with few digits.
fn typical(mut lengths: Vec<f64>) -> Option<f64> {
    lengths.retain(|length| *length > 0.0 && length.is_finite());
    let middle = lengths.len().checked_sub(1)? / 2;
    let median = *lengths.select_nth_unstable_by(middle, f64::total_cmp).1;
    lengths.retain(|length| (length - median).abs() <= 0.3 * median);
    Some(lengths.iter().sum::<f64>() / lengths.len() as f64)
}
