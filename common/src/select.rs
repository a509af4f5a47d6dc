//! `NAME=VALUE`, `NAME=A,B`, `NAME=FROM..TO`, and `NAME=@...` for positions: the conditions of `--select` and `--where`.

use std::cmp::Ordering;
use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::calendar::{Calendar, DAY_SECONDS, Date};
use crate::date_parts::{Part, season_of};
use crate::{Coord, Error, Grid, Labels, Result, table, text};

const CIRCLE_DEGREES: f64 = 360.0;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Condition {
    pub name: String,
    pub wanted: String,
}

/// Numbers or times from `low` to `high`, both included.
#[derive(Clone, Copy)]
struct Interval {
    low: f64,
    high: f64,
}

impl Condition {
    /// Whether each label meets it. A missing one never does. A time with bounds counts by their middle.
    pub fn mask(&self, coord: &Coord) -> Result<Vec<bool>> {
        if let Some(positions) = self.wanted.strip_prefix('@') {
            let numbered = Coord::along(&self.name, Labels::Positions(0..coord.labels.len()));
            return Self { wanted: positions.into(), ..self.clone() }.mask(&numbered);
        }
        if let Some((part, calendar)) = Part::named(&self.name).zip(coord.calendar)
            && !table::same_name(&coord.name, &self.name)
        {
            let keys = part.keys(coord, calendar);
            let mask = self.mask(&part.coords(&self.name, &keys, coord, calendar)[0])?;
            return Ok(mask.into_iter().zip(keys).map(|(is_met, key)| is_met && !key.is_nan()).collect());
        }
        if let Labels::Texts(texts) = &coord.labels {
            return Ok(texts.iter().map(|text| self.admits_text(text)).collect());
        }
        let intervals: Vec<Interval> = self.ends().map(|ends| self.interval(ends, coord)).collect::<Result<_>>()?;
        let is_longitude = coord.is_longitude();
        let admits = |label: f64, Interval { low, high }: Interval| {
            let is_end = |end: f64, label: f64| coord.calendar.is_none() && coord.same_label(label, end, 0.0);
            let label = if is_longitude { east_of(low, label, is_end) } else { label };
            (low..=high).contains(&label) || is_end(low, label) || is_end(high, label)
        };
        let labels = coord.middles().unwrap_or_default();
        Ok(labels.iter().map(|&label| intervals.iter().any(|&interval| admits(label, interval))).collect())
    }

    /// The stretches of a coordinate that meet it. Longitudes start from the range's western end.
    pub fn stretches(&self, coord: &Coord) -> Result<Vec<Range<usize>>> {
        Some(self.stretches_if_any(coord)?).filter(|stretches| !stretches.is_empty()).ok_or_else(|| {
            let remedy = format!("`{}` covers {}, {}", coord.name, coord.extent(), coord.scale());
            Error::invalid(format!("nothing meets `{self}`")).remedy(remedy)
        })
    }

    pub fn stretches_if_any(&self, coord: &Coord) -> Result<Vec<Range<usize>>> {
        let (mask, mut start, mut stretches) = (self.mask(coord)?, 0, Vec::new());
        for run in mask.chunk_by(|a, b| a == b) {
            stretches.extend(run[0].then_some(start..start + run.len()));
            start += run.len();
        }
        if self.wraps(coord, &stretches) {
            stretches.reverse();
        }
        Ok(stretches)
    }

    fn wraps(&self, coord: &Coord, stretches: &[Range<usize>]) -> bool {
        let reaches_both_ends = matches!(stretches, [a, b] if a.start == 0 && b.end == coord.labels.len());
        reaches_both_ends && coord.is_longitude() && self.ends().count() == 1 && !self.wanted.starts_with('@')
    }

    /// What is left of a grid with only these stretches of its coordinate `coord`.
    pub fn apply(&self, grid: &Grid, coord: &Coord, stretches: &[Range<usize>]) -> Grid {
        let mut grid = grid.clone();
        if let Some(axis) = coord.dims.first().and_then(|dim| grid.axis(dim)) {
            grid.pick(axis, stretches);
        }
        for own in
            grid.coords.iter_mut().filter(|own| own.name == coord.name && !stretches.is_sorted_by_key(|at| at.start))
        {
            *own = self.unwrapped(Coord::clone(own)).into();
        }
        grid
    }

    /// Longitudes that were taken from both ends of their axis, renumbered to run on from the first.
    fn unwrapped(&self, taken: Coord) -> Coord {
        let west = self.ends().next().and_then(|(from, _)| from.parse::<f64>().ok());
        let (Some(west), Some(labels), true) = (west, taken.labels.numbers(), taken.is_longitude()) else {
            return taken;
        };
        if labels.is_sorted() || labels.is_sorted_by(|a, b| a >= b) {
            return taken;
        }
        let labels = labels.iter().map(|&label| east_of(west, label, |end, label| taken.same_label(label, end, 0.0)));
        taken.relabelled(taken.dims.clone(), taken.shape.clone(), Labels::Numbers(labels.collect()))
    }

    pub fn admits_text(&self, label: &str) -> bool {
        let within = |(from, to): (&str, &str)| {
            label_order(label, from).is_ge() && (to.is_empty() || label_order(label, to).is_le())
        };
        // The whole of it first, as a label may have commas or dots of its own.
        !label.is_empty() && (label == self.wanted || self.ends().any(within))
    }

    /// Each alternative's two ends, which are the same for a single value and empty if open.
    fn ends(&self) -> impl Iterator<Item = (&str, &str)> {
        let alternatives = self.wanted.split(',').map(str::trim).filter(|alternative| !alternative.is_empty());
        alternatives.map(|text| text.split_once("..").map_or((text, text), |(from, to)| (from.trim(), to.trim())))
    }

    fn interval(&self, (from, to): (&str, &str), coord: &Coord) -> Result<Interval> {
        let end = |text: &str, open: f64| match coord.calendar {
            _ if text.is_empty() => Ok(Interval { low: open, high: open }),
            Some(calendar) => period(text, calendar).ok_or_else(|| {
                Error::invalid(format!("in `{self}`, `{text}` is no date in the {} calendar", calendar.name()))
                    .remedy("write a year, a month, a day or a time: 1981, 1981-03, 1981-03-05 or 1981-03-05T12:00")
            }),
            None => text.parse().ok().filter(|x: &f64| x.is_finite()).map(|x| Interval { low: x, high: x }).ok_or_else(
                || {
                    Error::invalid(format!("in `{self}`, `{text}` is not a number")).remedy(format!(
                        "`{}` covers {}, {}",
                        coord.name,
                        coord.extent(),
                        coord.scale()
                    ))
                },
            ),
        };
        if let Some(units) = coord.attr("units").filter(|units| coord.calendar.is_none() && units.contains(" since ")) {
            return Err(Error::invalid(format!("`{self}` cannot be applied: `{units}` gives no sure dates"))
                .remedy("give the file's times in days, hours or seconds since a date"));
        }
        let (from, to) = (end(from, f64::NEG_INFINITY)?, end(to, f64::INFINITY)?);
        Ok(match (from.low <= to.high, coord.is_longitude()) {
            (true, _) => Interval { low: from.low, high: to.high },
            (false, true) => Interval { low: from.low, high: east_of(from.low, to.high, |_, _| false) },
            (false, false) if Part::named(&self.name).is_some_and(Part::recurs) => {
                return Err(Error::invalid(format!("`{self}` runs backwards"))
                    .remedy("give both stretches, as in `month=11..12,1..3`"));
            }
            (false, false) => Interval { low: to.low, high: from.high },
        })
    }
}

/// By numbers within the texts, except that seasons go by time, and a year stands for all of its seasons.
fn label_order(label: &str, end: &str) -> Ordering {
    match (season_of(label), season_of(end), end.parse::<i64>()) {
        (Some(ours), Some(theirs), _) => ours.cmp(&theirs),
        (Some((Some(year), _)), None, Ok(end)) => year.cmp(&end),
        _ => text::natural_order(label, end),
    }
}

/// Whether a condition of this name applies to the data's dates, where nothing else has the name.
pub fn is_about_time(name: &str) -> bool {
    name == "time" || Part::named(name).is_some()
}

/// What is kept of one axis of a data set, for finding each piece's share of it.
pub struct Stretches {
    pub all: Vec<Range<usize>>,
    /// Each with where it begins once they are put end to end, in the order of the axis.
    placed: Vec<(Range<usize>, usize)>,
}

impl Stretches {
    pub fn new(all: Vec<Range<usize>>) -> Self {
        let starts = all.iter().scan(0, |next, stretch| Some(std::mem::replace(next, *next + stretch.len())));
        let mut placed: Vec<_> = all.iter().cloned().zip(starts).collect();
        placed.sort_by_key(|(stretch, _)| stretch.start);
        Self { all, placed }
    }

    /// What becomes of a piece that covers `own`: where each new piece begins, and what it keeps,
    /// counted within the old one. One that has both ends of a range of longitudes becomes two.
    pub fn within(&self, own: &Range<usize>) -> Vec<(usize, Vec<Range<usize>>)> {
        let first = self.placed.partition_point(|(stretch, _)| stretch.end <= own.start);
        let met = self.placed[first..].iter().take_while(|(stretch, _)| stretch.start < own.end && !own.is_empty());
        let share = |(at, start): &(Range<usize>, usize)| {
            let shared = at.start.max(own.start)..at.end.min(own.end);
            (start + shared.start - at.start, shared.start - own.start..shared.end - own.start)
        };
        let mut shares: Vec<_> = met.map(share).collect();
        shares.sort_by_key(|(start, _)| *start);
        let pieces = shares.chunk_by(|(start, kept), (next, _)| start + kept.len() == *next);
        pieces.map(|shares| (shares[0].0, shares.iter().map(|(_, kept)| kept.clone()).collect())).collect()
    }
}

/// The same longitude, numbered to lie in the circle that starts at `west`.
fn east_of(west: f64, longitude: f64, is_same: impl Fn(f64, f64) -> bool) -> f64 {
    if west.is_infinite() {
        return longitude;
    }
    let nearest = longitude - CIRCLE_DEGREES * ((longitude - west) / CIRCLE_DEGREES).round();
    let is_west_itself = is_same(west + (longitude - nearest), longitude);
    if nearest >= west {
        nearest
    } else if is_west_itself {
        west
    } else {
        nearest + CIRCLE_DEGREES
    }
}

/// The whole of the year, month, day, hour, minute or second that a text names.
fn period(text: &str, calendar: Calendar) -> Option<Interval> {
    let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let fields = text.trim_end_matches('Z').split(['-', 'T', ' ', ':']).map(|field| field.parse::<u32>().ok());
    let fields: Vec<u32> = fields.collect::<Option<_>>().filter(|fields: &Vec<u32>| fields.len() <= 6)?;
    let field = |at: usize, default: u32| u8::try_from(fields.get(at).copied().unwrap_or(default)).ok();
    // Eight digits would be a day without its dashes, not a year.
    let year = sign * i64::from(Some(fields[0]).filter(|year| *year < 100_000)?);
    let (date, clock) =
        (Date { year, month: field(1, 1)?, day: field(2, 1)? }, [field(3, 0)?, field(4, 0)?, field(5, 0)?]);
    if clock[0] > 23 || clock[1] > 59 || clock[2] > 59 {
        return None;
    }
    let first = calendar.days(date)?;
    let is_within = |days: &i64| {
        let other = calendar.date(first + days);
        other.year == year && (fields.len() == 1 || other.month == date.month)
    };
    let seconds = match fields.len() {
        1 | 2 => DAY_SECONDS * (0..).take_while(is_within).count() as i64,
        given => [DAY_SECONDS, 3600, 60, 1][given - 3],
    };
    let start = first * DAY_SECONDS + clock.into_iter().fold(0, |total, field| total * 60 + i64::from(field));
    Some(Interval { low: start as f64, high: ((start + seconds) as f64).next_down() })
}

impl FromStr for Condition {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once('=').map(|(name, wanted)| (name.trim(), wanted.trim())) {
            Some((name, wanted)) if !name.is_empty() && !wanted.is_empty() => {
                Ok(Self { name: name.into(), wanted: wanted.into() })
            }
            _ => Err(Error::invalid(format!("`{text}` is not a condition"))
                .remedy("write NAME=VALUE, NAME=A,B or NAME=FROM..TO")),
        }
    }
}

impl TryFrom<String> for Condition {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Condition> for String {
    fn from(condition: Condition) -> Self {
        condition.to_string()
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.name, self.wanted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn taken(condition: &str, coord: &Coord) -> Result<Vec<String>> {
        let condition: Condition = condition.parse()?;
        let picked = condition.unwrapped(coord.pick(0, &condition.stretches(coord)?));
        Ok((0..picked.labels.len()).map(|at| picked.label(at)).collect())
    }

    fn numbers(units: &str, labels: impl IntoIterator<Item = f64>) -> Coord {
        let labels = Labels::Numbers(labels.into_iter().collect());
        Coord { attrs: vec![("units".into(), units.into())], ..Coord::along("x", labels) }
    }

    #[test]
    fn a_date_stands_for_its_whole_period() {
        let days = [-0.5, 0.0, 29.5, 30.0, 359.5, 360.0].map(|day| day * 86_400.0);
        let time = Coord { calendar: Some(Calendar::Days360), ..numbers("days", days) };
        assert_eq!(taken("x=1970", &time).unwrap().len(), 4);
        assert_eq!(taken("x=..1970-01", &time).unwrap().len(), 3);
        assert_eq!(taken("x=1970-01-30..1970-2-1", &time).unwrap(), ["1970-01-30T12:00:00", "1970-02-01"]);
        assert_eq!(taken("x=1969,1970-12-30T12", &time).unwrap().len(), 2);
        assert_eq!(taken("month=2,12", &time).unwrap().len(), 3);
        assert_eq!(taken("season=DJF", &time).unwrap().len(), 6);
        assert_eq!(taken("yearseason=1970", &time).unwrap().len(), 4);
        assert_eq!(taken("yearseason=1970-MAM..1971", &time).unwrap().len(), 2);
        for wrong in ["month=11..2", "x=1970-01-31", "x=19700101", "x=1970-13", "x=soon", "x=1980"] {
            assert!(taken(wrong, &time).is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_time_with_bounds_is_dated_by_their_middle() {
        let (year, calendar) = (365.0 * 86_400.0, Some(Calendar::NoLeap));
        let time = Coord { calendar, bounds: vec![0.0, year, year, 2.0 * year], ..numbers("days", [year, 2.0 * year]) };
        assert_eq!(taken("x=1971", &time).unwrap(), ["1972-01-01"]);
    }

    #[test]
    fn ends_are_included_in_either_order_and_despite_float32() {
        let lat = numbers("degrees_north", [60.1f32, 45.1, 30.1, 15.1].map(f64::from));
        assert_eq!(taken("x=30.1..60.1", &lat).unwrap().len(), 3);
        assert_eq!(taken("x=60.1..30.1", &lat).unwrap().len(), 3);
    }

    #[test]
    fn longitudes_go_round() {
        let lon = numbers("degrees_east", (0..12).map(|step| f64::from(step) * 30.0));
        assert_eq!(taken("x=-60..30", &lon).unwrap(), ["-60", "-30", "0", "30"]);
        assert_eq!(taken("x=330..30", &lon).unwrap(), ["330", "360", "390"]);
        assert_eq!(taken("x=-90..-60", &lon).unwrap(), ["270", "300"]);
        assert_eq!(taken("x=-180..180", &lon).unwrap().len(), 12);
        let centred = numbers("degrees_east", (-6..6).map(|step| f64::from(step) * 30.0));
        assert_eq!(taken("x=150..-150", &centred).unwrap(), ["150", "180", "210"]);
    }

    #[test]
    fn texts_match_whole_or_by_alternatives() {
        let names = Coord::along("x", Labels::Texts(["r2", "r10", "Paris, TX", "", "r1"].map(String::from).into()));
        assert_eq!(taken("x=r2..r10", &names).unwrap(), ["r2", "r10"]);
        assert_eq!(taken("x=@1,4..", &names).unwrap(), ["r10", "r1"]);
        assert_eq!(taken("x=r1,r2", &names).unwrap(), ["r2", "r1"]);
        assert_eq!(taken("x=Paris, TX", &names).unwrap(), ["Paris, TX"]);
    }
}
