//! What a field's headers say, in the same terms for both editions, and under ecCodes' keys.

use std::borrow::Cow;
use std::fmt;
use std::rc::Rc;

use dunlin_common::calendar::{Calendar, DAY_SECONDS, Date};
use dunlin_common::select::Condition;
use dunlin_common::{Coord, Error, Labels, Result};

use super::grid::Grid;
use super::names::{self, Parameter};
use super::packing::Packed;
use super::{about, unsupported};

pub const CALENDAR: Calendar = Calendar::ProlepticGregorian;

/// Those that `--where` takes. Of two fields for one place, the first that differs is blamed.
#[rustfmt::skip]
pub const KEYS: [&str; 50] = [
    "shortName", "paramId", "typeOfLevel", "stepType", "gridType", "numberOfPoints",
    "latitudeOfFirstGridPointInDegrees", "longitudeOfFirstGridPointInDegrees",
    "number", "dataDate", "dataTime", "step", "endStep", "validityDate", "validityTime", "level", "topLevel",
    "bottomLevel", "startStep", "lengthOfTimeRange", "stepRange", "dataType", "derivedForecast", "percentileValue",
    "probabilityType", "lowerLimit", "upperLimit", "forecastProbabilityNumber", "statisticalProcess",
    "typeOfStatisticalProcessing", "constituentType", "aerosolType", "firstSize", "secondSize", "firstWavelength",
    "directionNumber", "frequencyNumber", "referenceDate", "systemNumber", "experimentVersionNumber",
    "typeOfEnsembleForecast", "typeOfGeneratingProcess", "centre", "subCentre", "generatingProcessIdentifier",
    "productDefinitionTemplateNumber", "edition", "packingType", "perturbationNumber", "count",
];

/// Keys and their numbers.
pub type Numbers = Vec<(&'static str, f64)>;

/// What cannot be read is an error only if the field is wanted, so its parts keep theirs.
pub struct Field {
    /// Its position in the file, from 1.
    pub count: usize,
    pub centre: i64,
    pub parameter: Parameter,
    pub labels: Labelling,
    pub level: Option<Level>,
    pub timing: Result<Timing>,
    pub grid: Rc<Grid>,
    pub packing_type: Cow<'static, str>,
    pub packed: Result<Packed>,
}

#[derive(Default)]
pub struct Labelling {
    /// The ensemble's member.
    pub number: Option<i64>,
    pub data_type: Option<&'static str>,
    /// What makes it another quantity than its name says, such as a percentile of that.
    pub qualifiers: Numbers,
    /// What may differ within one variable.
    pub notes: Numbers,
}

pub struct Level {
    pub kind: Cow<'static, str>,
    pub value: f64,
    pub top: f64,
    pub bottom: f64,
}

/// In seconds: the reference time since 1970, and the others since that.
#[derive(Clone, Copy)]
pub struct Timing {
    pub reference: i64,
    pub start: i64,
    pub end: i64,
    pub step_type: &'static str,
}

#[derive(Clone, PartialEq)]
pub enum Value {
    Number(f64),
    Text(String),
    Absent,
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
            Self::Absent => f.write_str("none"),
        }
    }
}

impl Field {
    pub fn get(&self, key: &str) -> Value {
        match (self.number(key), self.text(key)) {
            (Some(number), _) => Value::Number(number),
            (_, text) => text.map_or(Value::Absent, Value::Text),
        }
    }

    fn number(&self, key: &str) -> Option<f64> {
        let (level, timing, grid) = (self.level.as_ref(), self.timing.as_ref().ok(), self.grid.geometry.as_ref().ok());
        Some(match key {
            "count" => self.count as f64,
            "paramId" => self.parameter.id?,
            "number" | "perturbationNumber" => self.labels.number? as f64,
            "level" => level?.value,
            "topLevel" => level?.top,
            "bottomLevel" => level?.bottom,
            "dataDate" => date_digits(timing?.reference),
            "dataTime" => clock_digits(timing?.reference),
            "validityDate" => date_digits(timing?.reference + timing?.end),
            "validityTime" => clock_digits(timing?.reference + timing?.end),
            "step" | "endStep" => hours(timing?.end),
            "startStep" => hours(timing?.start),
            "lengthOfTimeRange" => hours(timing?.end - timing?.start),
            "numberOfPoints" => grid?.points as f64,
            "latitudeOfFirstGridPointInDegrees" => grid?.first.lat,
            "longitudeOfFirstGridPointInDegrees" => grid?.first.lon,
            _ => self.labels.qualifiers.iter().chain(&self.labels.notes).find(|(name, _)| *name == key)?.1,
        })
    }

    fn text(&self, key: &str) -> Option<String> {
        Some(match (key, &self.timing) {
            ("shortName", _) => self.parameter.name.clone(),
            ("typeOfLevel", _) => self.level.as_ref()?.kind.to_string(),
            ("gridType", _) => self.grid.kind.to_string(),
            ("packingType", _) => self.packing_type.to_string(),
            ("dataType", _) => self.labels.data_type?.into(),
            ("centre", _) => names::centre(self.centre),
            ("stepType", Ok(timing)) => timing.step_type.into(),
            ("stepRange", Ok(timing)) if timing.start == timing.end => hours(timing.end).to_string(),
            ("stepRange", Ok(timing)) => format!("{}-{}", hours(timing.start), hours(timing.end)),
            _ => return None,
        })
    }

    pub fn meets(&self, condition: &Condition) -> Result<bool> {
        Ok(match self.get(&condition.name) {
            // Its headers were not understood, and it must be refused rather than passed over.
            Value::Absent if self.timing.is_err() => true,
            Value::Number(number) if condition.wanted != "none" => {
                condition.mask(&Coord::along(&condition.name, Labels::Numbers(vec![number])))?[0]
            }
            _ if condition.name == "centre" && condition.admits_text(&self.centre.to_string()) => true,
            value => condition.admits_text(&value.to_string()),
        })
    }

    /// Says which field an error is about.
    pub fn blame(&self, error: &Error) -> Error {
        about(format!("field {} (`{}`)", self.count, self.parameter.name), error)
    }
}

pub fn hours(seconds: i64) -> f64 {
    seconds as f64 / 3600.0
}

fn date_digits(time: i64) -> f64 {
    let Date { year, month, day } = CALENDAR.date(time.div_euclid(DAY_SECONDS));
    (year * 10_000 + i64::from(month) * 100 + i64::from(day)) as f64
}

fn clock_digits(time: i64) -> f64 {
    let minutes = time.rem_euclid(DAY_SECONDS) / 60;
    (minutes / 60 * 100 + minutes % 60) as f64
}

/// Seconds since 1970.
pub fn moment(year: i64, [month, day, hour, minute, second]: [u8; 5]) -> Result<i64> {
    let is_valid = (1..=12).contains(&month) && hour <= 24 && minute < 60 && second <= 60;
    let days = is_valid.then(|| CALENDAR.days(Date { year, month, day })).flatten().ok_or_else(|| {
        unsupported(format!("the reference time {year}-{month:02}-{day:02}T{hour:02}:{minute:02}, which is no date,"))
    })?;
    Ok(days * DAY_SECONDS + (i64::from(hour) * 60 + i64::from(minute)) * 60 + i64::from(second))
}

/// The time that lies `amount` of a unit after another. Months and years go by the calendar.
pub fn later(time: i64, amount: i64, unit: u8, edition: u8) -> Result<i64> {
    let months = match (unit, edition) {
        _ if amount == 0 => return Ok(time),
        (0, _) => return Ok(time + amount * 60),
        (1, _) => return Ok(time + amount * 3600),
        (2, _) => return Ok(time + amount * DAY_SECONDS),
        (10..=12, _) => return Ok(time + amount * (10_800 << (unit - 10))),
        (13 | 14, 1) => return Ok(time + amount * 900 * i64::from(unit - 12)),
        (13, 2) | (254, 1) => return Ok(time + amount),
        (3, _) => amount,
        (4, _) => amount * 12,
        _ => return Err(unsupported(format!("the unit of time {unit}"))),
    };
    let date = CALENDAR.date(time.div_euclid(DAY_SECONDS));
    let month = date.year * 12 + i64::from(date.month) - 1 + months;
    let date = Date { year: month.div_euclid(12), month: month.rem_euclid(12) as u8 + 1, ..date };
    let days = CALENDAR.days(date).ok_or_else(|| unsupported("a step in months that ends on no date"))?;
    Ok(days * DAY_SECONDS + time.rem_euclid(DAY_SECONDS))
}

/// ECMWF's label for a run of its model, such as `0005` for preliminary ERA5, if it is a number.
pub fn experiment(label: &[u8]) -> Option<(&'static str, f64)> {
    Some(("experimentVersionNumber", str::from_utf8(label).ok()?.parse::<u16>().ok()?.into()))
}
