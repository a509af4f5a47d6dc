//! A variable's coordinates: their labels, and for times their dates and bounds.

use std::sync::Arc;

use dunlin_common::calendar::DAY_SECONDS;
use dunlin_common::{Coord, Error, Grid, Labels, Result};

use super::time::Clock;
use super::{Member, Survey, grid_of, name_of};
use crate::decode::Scalar;
use crate::source::{Source, check_exact};
use crate::stored::Stored;

/// The attributes of a coordinate that still hold in a result.
const DESCRIPTIVE: [&str; 5] = ["units", "standard_name", "long_name", "axis", "positive"];

const YEAR_SECONDS_MAX: f64 = 366.0 * DAY_SECONDS as f64;

impl Survey<'_> {
    /// Its dimensions' own, then those that it names.
    pub(super) fn coords(&mut self, data: &Member, grid: &Grid) -> Result<Vec<Arc<Coord>>> {
        let auxiliary = data.text("coordinates").unwrap_or_default();
        // A climatology's cells span many years, so their middles date nothing.
        let methods = data.text("cell_methods").unwrap_or_default();
        let is_climatology = ["within years", "within days"].iter().any(|method| methods.contains(method))
            && ["over years", "over days"].iter().any(|method| methods.contains(method));
        let own = grid.dims.iter().map(|dim| (dim.as_str(), true));
        let mut coords: Vec<Arc<Coord>> = Vec::new();
        for (reference, must_be_own) in own.chain(auxiliary.split_whitespace().map(|name| (name, false))) {
            let Some(member) = self.find(&data.scope, reference)? else { continue };
            let name = name_of(&member.variable);
            let Grid { dims, shape, .. } = grid_of(&member.variable, &grid.dims);
            let fits =
                dims.iter().zip(&shape).all(|(dim, &len)| grid.axis(dim).is_some_and(|at| grid.shape[at] == len));
            let is_alongside = member.scope.path == data.scope.path && dims.iter().all(|dim| grid.axis(dim).is_some());
            if !fits && is_alongside {
                return Err(Error::invalid(format!("the coordinate `{name}` and the variable differ in length"))
                    .remedy("if it is still being appended to, wait until that is done"));
            }
            if fits && (!must_be_own || dims == [name]) && coords.iter().all(|coord| coord.name != name) {
                let coord = Coord { dims, shape, ..Coord::along(name, Labels::Positions(0..0)) };
                coords.push(Arc::new(self.label(&member, coord, is_climatology)?));
            }
        }
        Ok(coords)
    }

    /// Gives `coord` its labels, calendar, bounds and attributes.
    fn label(&mut self, member: &Member, mut coord: Coord, is_climatology: bool) -> Result<Coord> {
        let attribute = |key: &str| Some((key.to_owned(), member.text(key)?));
        coord.attrs = DESCRIPTIVE.into_iter().filter_map(attribute).collect();
        let source = self.source(member)?;
        let Source::Numbers(stored) = &source else {
            coord.labels = Labels::Texts(source.read_texts(self.file)?);
            // Where characters run along one of the data's dimensions, each is a label.
            if let (Source::Characters(stored), false) = (&source, coord.is_well_formed()) {
                let codes = stored.read_whole(self.file)?;
                coord.labels = Labels::Texts(codes.iter().map(|&code| char::from(code as u8).into()).collect());
            }
            return Ok(coord);
        };
        let name = &coord.name;
        let warnings = self.container.warnings(&member.path(), &source)?;
        self.warnings.extend(warnings.iter().map(|warning| format!("the coordinate `{name}`: {warning}")));
        let bounds = match member.text("bounds") {
            Some(reference) => self.find(&member.scope, &reference)?,
            None => None,
        };
        let either = |key: &str| member.text(key).or_else(|| bounds.as_ref()?.text(key));
        let (units, calendar) = (member.text("units").unwrap_or_default(), either("calendar"));
        let looks_like_time = units.to_lowercase().contains(" since ");
        if looks_like_time && member.variable.attribute("month_lengths").is_some() {
            return Err(unusable(name, "a calendar that `month_lengths` defines is not supported"));
        }
        let Some(clock) = clock(name, &units, calendar.as_deref())? else {
            let numbers = stored.read_whole(self.file)?;
            check_exact(stored, &numbers).map_err(|error| unusable(name, error.message()))?;
            if looks_like_time {
                self.warnings
                    .push(format!("`{name}` is in {units:?}, which gives no dates, so it stays plain numbers"));
            }
            // Without it, a result's reader might take these numbers for dates after all.
            coord.attrs.extend(attribute("calendar"));
            return Ok(Coord { labels: Labels::Numbers(numbers), ..coord });
        };
        if clock.counts_months() {
            self.warnings.push(format!("`{name}` is read as whole months and years of the calendar, as CDO reads it"));
        }
        let times = self.times(name, stored, &clock)?;
        if let Some(bounds) = bounds.filter(|_| !is_climatology && coord.dims.len() <= 1) {
            match self.bounds(&bounds, &coord, &clock)?.and_then(|pairs| credible(pairs, &times)) {
                Ok(pairs) => coord.bounds = pairs.into_flattened(),
                Err(flaw) => self.warnings.push(format!("the bounds of `{name}` {flaw}, so its own values date it")),
            }
        }
        Ok(Coord { labels: Labels::Numbers(times), calendar: Some(clock.calendar), ..coord })
    }

    fn times(&self, name: &str, stored: &Stored, clock: &Clock) -> Result<Vec<f64>> {
        let error = |number: f64| match (stored.encoding.scalar, stored.encoding.packing) {
            (Scalar::F32, None) => f64::from((number as f32).next_up() - number as f32) / 2.0,
            (Scalar::F64, None) => (number.next_up() - number) / 2.0,
            _ => 0.0,
        };
        let times = stored.read_whole(self.file)?.into_iter().map(|number| clock.seconds(number, error(number.abs())));
        times.collect::<Result<_>>().map_err(|error| unusable(name, error.message()))
    }

    /// Each cell's ends, or why they cannot be used.
    fn bounds(&self, bounds: &Member, coord: &Coord, inherited: &Clock) -> Result<Result<Vec<[f64; 2]>, &'static str>> {
        let Grid { dims, shape, .. } = grid_of(&bounds.variable, &[]);
        let cells_come_first = match (&coord.shape[..], &shape[..]) {
            ([], [2] | [1, 2]) => true,
            ([len], [cells, 2]) if len == cells && dims[0] == coord.dims[0] => true,
            ([len], [2, cells]) if len == cells && dims[1] == coord.dims[0] => false,
            ([1], [2]) => true,
            _ => return Ok(Err("are not two for each time")),
        };
        let Source::Numbers(stored) = self.source(bounds)? else { return Ok(Err("are not numbers")) };
        // CF wants them in their coordinate's units, but xarray may give them others.
        let (name, calendar) = (name_of(&bounds.variable), bounds.text("calendar"));
        let calendar = calendar.as_deref().unwrap_or(inherited.calendar.name());
        let units = bounds.text("units").filter(|units| Some(&**units) != coord.attr("units"));
        let own = clock(name, &units.unwrap_or_default(), Some(calendar))?;
        let ends = self.times(name, &stored, own.as_ref().unwrap_or(inherited))?;
        let (starts, finishes) = ends.split_at(ends.len() / 2);
        Ok(Ok(match cells_come_first {
            true => ends.as_chunks().0.to_vec(),
            false => starts.iter().zip(finishes).map(|(&start, &finish)| [start, finish]).collect(),
        }))
    }
}

/// The cells, each with its earlier end first, unless they cannot be those of these times.
fn credible(mut cells: Vec<[f64; 2]>, times: &[f64]) -> Result<Vec<[f64; 2]>, &'static str> {
    if cells.iter().all(|cell| cell.iter().any(|end| end.is_nan())) {
        return Ok(Vec::new());
    }
    cells.iter_mut().filter(|[start, end]| start > end).for_each(|cell| cell.reverse());
    // Tools that move a time axis often leave its bounds behind, or at zero.
    let is_far = |(&[start, end], &time): (&[f64; 2], &f64)| (start - time).max(time - end) > (end - start) / 2.0 + 1.0;
    if cells.iter().zip(times).any(is_far) {
        return Err("lie far from its times");
    }
    let share_years =
        |pair: &[[f64; 2]]| pair[0][1].min(pair[1][1]) - pair[0][0].max(pair[1][0]) > YEAR_SECONDS_MAX / 2.0;
    let is_whole = |pair: &&[[f64; 2]]| pair.as_flattened().iter().all(|end| !end.is_nan());
    if cells.windows(2).filter(is_whole).any(share_years) {
        return Err("overlap as a climatology's do");
    }
    Ok(cells)
}

fn clock(name: &str, units: &str, calendar: Option<&str>) -> Result<Option<Clock>> {
    Clock::parse(units, calendar).map_err(|error| unusable(name, error.message()))
}

fn unusable(name: &str, cause: &str) -> Error {
    Error::invalid(format!("the coordinate `{name}` cannot be used: {cause}"))
        .remedy("correct it in the file, for example with `ncatted` or `ncap2`")
}
