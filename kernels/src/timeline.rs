//! A grid's times as arrays: the parts of their dates, the time that has passed, and periods.

use std::sync::Arc;

use dunlin_common::calendar::{Calendar, DAY_SECONDS};
use dunlin_common::date_parts::{PARTS, Part};
use dunlin_common::select::Condition;
use dunlin_common::table::{self, ROW};
use dunlin_common::{Array, Coord, Error, Grid, Labels, Result, Value, grid, text};

use crate::{Args, inspect};

const YEAR: &str = "year";
/// Spans of time, in years and seconds.
const SPANS: [(&str, f64, f64); 6] = [
    ("second", 0.0, 1.0),
    ("hour", 0.0, 3600.0),
    ("day", 0.0, DAY_SECONDS as f64),
    (YEAR, 1.0, 0.0),
    ("decade", 10.0, 0.0),
    ("century", 100.0, 0.0),
];

/// The coordinate that dates a grid's cells, for finding their `part`.
pub fn dates<'a>(grid: &'a Grid, part: &str) -> Result<(&'a Arc<Coord>, Calendar)> {
    let forecast = grid.coord("valid_time").filter(|valid| valid.axis("step").is_some());
    let dated: Vec<&Arc<Coord>> = grid.dims.iter().filter_map(|dim| grid.dates_along(dim)).collect();
    let found =
        forecast.or_else(|| grid.dates_along("time")).or(if let [only] = dated[..] { Some(only) } else { None });
    found.and_then(|dates| Some((dates, dates.calendar?))).ok_or_else(|| {
        let is_dates = |coord: &&Arc<Coord>| coord.calendar.is_some() && !coord.dims.is_empty();
        match &grid.coords.iter().filter(is_dates).map(|coord| &coord.name).collect::<Vec<_>>()[..] {
            [] => Error::invalid(format!("the data has no dates to take the `{part}` from"))
                .remedy("it needs a coordinate in units such as `days since 1850-01-01`, or a column of dates; `by=none` makes no groups"),
            several => Error::invalid(format!("it is unclear which dates give the `{part}`: {}", text::list(several)))
                .remedy("keep one of them, or call one `time`"),
        }
    })
}

fn along(coord: &Coord, grid: &Grid, values: Vec<f64>, units: Option<&str>) -> Result<Value> {
    Array::new(inspect::grid_of(coord, grid), values, units.map(Arc::from)).map(Value::Array)
}

pub fn date_part(args: Args) -> Result<Value> {
    let (grid, name) = (args.get(0).layout()?.grid, args.get(1).text()?);
    let part = Part::named(name).filter(|part| part.is_number()).ok_or_else(|| {
        let names: Vec<&str> = PARTS.iter().filter(|(_, part)| part.is_number()).map(|(name, _)| *name).collect();
        Error::invalid(format!("`{name}` is not a number in a date")).remedy(text::choose_from(name, "parts", &names))
    })?;
    let (dates, calendar) = dates(&grid, name)?;
    along(dates, &grid, part.keys(dates, calendar), None)
}

/// The dates along a dimension, or else the coordinate of that name.
fn scale(grid: &Grid, name: &str) -> Result<Arc<Coord>> {
    let named = table::position(name, grid.coords.iter().map(|coord| &*coord.name)).map(|at| &grid.coords[at]);
    let coord = match grid.dates_along(name).or(named) {
        // Row numbers would pass for the dates that were meant.
        Some(coord) if coord.name == ROW => {
            return Err(Error::invalid("the table has no single column of dates to place its rows by")
                .remedy("choose one with the numbers, as in `GLOB#date,temp`"));
        }
        Some(coord) => coord.clone(),
        None => Coord::along(name, Labels::Positions(0..grid.shape[grid.require_axis(name)?])).into(),
    };
    grid::allocatable(&coord.shape).map(|_| coord)
}

pub fn elapsed(args: Args) -> Result<Value> {
    let (grid, name) = (args.get(0).layout()?.grid, args.get(1).text()?);
    let per = args.optional(2).map(Value::text).transpose()?.filter(|per| !per.is_empty());
    let coord = scale(&grid, name)?;
    let numbers = coord.middles().ok_or_else(|| {
        Error::invalid(format!("`{name}` holds texts, which have no distances")).remedy("name times or numbers")
    })?;
    let unit = per.unwrap_or(YEAR);
    let &(_, years, seconds) = SPANS.iter().find(|(span, ..)| *span == unit).ok_or_else(|| {
        let remedy = text::choose_from(unit, "spans", &SPANS.map(|(span, ..)| span));
        Error::invalid(format!("`{unit}` is not a span of time")).remedy(remedy)
    })?;
    let (length, units) = match (coord.calendar, per) {
        (Some(calendar), _) => (years * year_days(calendar) * DAY_SECONDS as f64 + seconds, Some(unit)),
        (None, _) if table::same_name(name, YEAR) && years > 0.0 => (years, Some(unit)),
        (None, None) => (1.0, coord.attr("units")),
        (None, Some(per)) => {
            return Err(Error::invalid(format!("`{name}` holds no dates, so it cannot be counted by the {per}"))
                .remedy("leave `per` out"));
        }
    };
    along(&coord, &grid, numbers.iter().map(|number| number / length).collect(), units)
}

fn year_days(calendar: Calendar) -> f64 {
    match calendar {
        Calendar::Standard | Calendar::ProlepticGregorian => 365.2425,
        Calendar::Julian => 365.25,
        Calendar::NoLeap => 365.0,
        Calendar::AllLeap => 366.0,
        Calendar::Days360 => 360.0,
    }
}

/// The arguments `(x, name, range)`, unless the range is empty and so means everything.
fn period(args: Args) -> Result<Option<(Arc<Coord>, Condition)>> {
    let (grid, name, wanted) = (args.get(0).layout()?.grid, args.get(1).text()?, args.get(2).text()?.trim());
    if wanted.is_empty() {
        return Ok(None);
    }
    let coord = scale(&grid, name)?;
    Ok(Some((coord, Condition { name: name.into(), wanted: wanted.into() })))
}

pub fn within(args: Args) -> Result<Value> {
    let Some((coord, condition)) = period(args)? else { return Ok(Value::Bool(true)) };
    along(&coord, &args.get(0).layout()?.grid, condition.mask(&coord)?.into_iter().map(f64::from).collect(), None)
}

pub fn check_within(args: Args) -> Result<Value> {
    // Only a table's pieces have its dates.
    let is_table = args.get(1).text()? == ROW;
    let Some((coord, condition)) = (if is_table { None } else { period(args)? }) else {
        return Ok(Value::Text("".into()));
    };
    condition.stretches(&coord)?;
    let mut labels = coord.middles().unwrap_or_default().into_owned();
    labels.retain(|label| label.is_finite());
    labels.sort_by(f64::total_cmp);
    let beyond = |end: f64, inner: f64| {
        // The next month or year may be longer than the last.
        let is_uneven = coord.calendar.is_some() && (end - inner).abs() > 27.0 * DAY_SECONDS as f64;
        end + (end - inner) * if is_uneven { 1.1 } else { 1.0 }
    };
    let mut next = Vec::new();
    if let ([first, second, ..], [.., previous, last]) = (&labels[..], &labels[..]) {
        next.extend((!condition.wanted.starts_with("..")).then(|| beyond(*first, *second)));
        next.extend((!condition.wanted.ends_with("..")).then(|| beyond(*last, *previous)));
    }
    let next = coord.relabelled(vec![coord.name.clone()], vec![next.len()], Labels::Numbers(next));
    let is_short = !labels.is_empty() && condition.mask(&next)?.contains(&true);
    let warning = || format!("the data covers only part of `{condition}`: it runs from {}", coord.extent());
    Ok(Value::Text(is_short.then(warning).unwrap_or_default().into()))
}
