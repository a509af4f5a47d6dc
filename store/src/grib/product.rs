//! What a field of edition 2 is a field of: its parameter, level, time and place in an ensemble.
//!
//! The templates of section 4 are put together from the same few parts, so one reader serves them all.

use std::borrow::Cow;

use dunlin_common::Result;

use super::field::{Labelling, Level, Timing, experiment, later, moment};
use super::names::{self, ECMWF, ERA, Facts, Names, Parameter};
use super::octets::{Octets, Scaled};
use super::unsupported;

const NO_SURFACE: u8 = 255;
const PRESSURE: u8 = 100;

pub struct Product {
    pub centre: i64,
    pub parameter: Parameter,
    pub labels: Labelling,
    pub level: Option<Level>,
    pub timing: Result<Timing>,
}

/// A part of a template that says which of several like fields this is.
#[derive(Clone, Copy)]
enum Part {
    Chemical,
    Aerosol,
    Optical,
    Member,
    Derived,
    Probability,
    Percentile,
    Spatial,
    Hindcast,
}

/// The parts that follow the parameter, those that follow the level, and whether a range of time follows them.
fn parts(template: i64) -> Option<(&'static [Part], &'static [Part], bool)> {
    use Part::*;
    let (before, after): (&[Part], &[Part]) = match template {
        0 | 7 | 8 => (&[], &[]),
        1 | 11 => (&[], &[Member]),
        2 | 12 => (&[], &[Derived]),
        5 | 9 => (&[], &[Probability]),
        6 | 10 => (&[], &[Percentile]),
        15 => (&[], &[Spatial]),
        40 | 42 => (&[Chemical], &[]),
        41 | 43 => (&[Chemical], &[Member]),
        45 => (&[Aerosol], &[Member]),
        46 => (&[Aerosol], &[]),
        48 => (&[Aerosol, Optical], &[]),
        49 => (&[Aerosol, Optical], &[Member]),
        60 | 61 => (&[], &[Member, Hindcast]),
        _ => return None,
    };
    Some((before, after, matches!(template, 8..=12 | 42 | 43 | 46 | 61)))
}

/// From sections 1, 2 (which may be empty) and 4.
pub fn read(
    names: &mut Names,
    discipline: u8,
    origin: Octets<'_>,
    local: Octets<'_>,
    section: Octets<'_>,
) -> Result<Product> {
    let (centre, sub_centre, template) = (origin.unsigned(6, 2)?, origin.unsigned(8, 2)?, section.unsigned(8, 2)?);
    let tables = if sub_centre == ECMWF { ECMWF } else { centre };
    let data_type = ["an", "fc", "af", "cf", "pf", "cp", "sa", "ra", "ep"].get(origin.size(21, 1)?).copied();
    let notes =
        vec![("edition", 2.0), ("subCentre", sub_centre as f64), ("productDefinitionTemplateNumber", template as f64)];
    let mut labels = Labelling { data_type, notes, ..Labelling::default() };
    // Projects such as TIGGE, which have a production status of their own, lay the section out otherwise.
    if let (ECMWF, 0..=3 | 255, Ok(label)) = (tables, origin.byte(20)?, local.bytes(14, 4)) {
        labels.data_type = names::mars_type(local.unsigned(10, 2)?).or(data_type);
        labels.notes.extend(experiment(label));
    }
    let mut facts = vec![("local", Some(origin.unsigned(11, 1)?))];
    let (level, timing) = match parts(template) {
        Some((before, after, is_range)) => {
            let common = read_parts(before, section.after(11), &mut labels, &mut facts)?;
            let process = common.unsigned(1, 1)?;
            // Errors, climatologies and differences go by the name of what they are of.
            let list = if matches!(process, 6 | 7 | 9 | 20) { &mut labels.qualifiers } else { &mut labels.notes };
            list.push(("typeOfGeneratingProcess", process as f64));
            labels.notes.push(("generatingProcessIdentifier", common.unsigned(3, 1)? as f64));
            facts.push(("gen", Some(process)));
            let level = level(names, tables, common.after(11), &mut facts)?;
            let range = read_parts(after, common.after(23), &mut labels, &mut facts)?;
            (Some(level), timing(origin, common, is_range.then_some(range), &mut labels, &mut facts))
        }
        None => (None, Err(unsupported(format!("the product definition template 4.{template}")))),
    };
    let code = format!("{}.{}", section.byte(10)?, section.byte(11)?);
    let parameter = match (discipline, tables) {
        // A table and a parameter of edition 1.
        (192, ECMWF) => names.parameter(&code, ECMWF, &Facts::new()),
        _ => {
            let mut of_era = |era| {
                names.parameter(&format!("{discipline}.{code}"), tables, &[&facts[..], &[(ERA, Some(era))]].concat())
            };
            let old = of_era(0);
            // Two cycles of ECMWF's model have the new tables and the old names.
            let is_between = matches!(section.byte(14), Ok(109 | 111 | 161 | 163 | 209 | 211));
            if tables == ECMWF && origin.byte(10)? <= if is_between { 36 } else { 33 } {
                old
            } else {
                let mut new = of_era(1);
                new.aliases.extend(old.aliases.into_iter().chain([old.name]));
                new
            }
        }
    };
    Ok(Product { centre, parameter, labels, level, timing })
}

/// Returns what follows them.
fn read_parts<'a>(
    parts: &[Part],
    mut rest: Octets<'a>,
    labels: &mut Labelling,
    facts: &mut Facts,
) -> Result<Octets<'a>> {
    for part in parts {
        let code = |key, at, width| rest.unsigned(at, width).map(|code| (key, code as f64));
        let amount = |key, at| rest.scaled(at, Octets::signed).map(|scaled| Some(key).zip(scaled.number()));
        let (qualifiers, len) = match part {
            Part::Chemical => (vec![Some(code("constituentType", 1, 2)?)], 2),
            Part::Aerosol => {
                (vec![Some(code("aerosolType", 1, 2)?), amount("firstSize", 4)?, amount("secondSize", 9)?], 13)
            }
            Part::Optical => (vec![amount("firstWavelength", 2)?], 11),
            Part::Derived => (vec![Some(code("derivedForecast", 1, 1)?)], 2),
            Part::Percentile => (vec![Some(code("percentileValue", 1, 1)?)], 1),
            Part::Spatial => (vec![Some(code("statisticalProcess", 1, 1)?)], 3),
            Part::Probability => {
                let lower = rest.scaled(4, Octets::signed)?;
                facts.extend([("prob", Some(rest.unsigned(3, 1)?)), ("fl", lower.factor), ("vl", lower.value)]);
                (vec![Some(code("probabilityType", 3, 1)?), amount("lowerLimit", 4)?, amount("upperLimit", 9)?], 13)
            }
            Part::Member => {
                labels.number = Some(rest.unsigned(2, 1)?);
                labels.notes.push(code("typeOfEnsembleForecast", 1, 1)?);
                (Vec::new(), 3)
            }
            Part::Hindcast => {
                let date = rest.unsigned(1, 2)? * 10_000 + rest.unsigned(3, 1)? * 100 + rest.unsigned(4, 1)?;
                labels.notes.push(("referenceDate", date as f64));
                (Vec::new(), 7)
            }
        };
        labels.qualifiers.extend(qualifiers.into_iter().flatten());
        rest = rest.after(len);
    }
    Ok(rest)
}

fn level(names: &mut Names, tables: i64, surfaces: Octets<'_>, facts: &mut Facts) -> Result<Level> {
    let (first, second) = (surfaces.byte(1)?, surfaces.byte(7)?);
    let (upper, lower) = (surfaces.scaled(2, Octets::unsigned)?, surfaces.scaled(8, Octets::unsigned)?);
    facts.extend([("s1", Some(first.into())), ("f1", upper.factor), ("v1", upper.value)]);
    facts.extend([("s2", Some(second.into())), ("f2", lower.factor), ("v2", lower.value)]);
    let is_in_pascals =
        (first, second) == (PRESSURE, NO_SURFACE) && upper.number().is_some_and(|pascals| pascals < 100.0);
    let value = |surface: u8, scaled: Scaled| {
        let power = match surface {
            PRESSURE if !is_in_pascals => -2,
            // Potential vorticity.
            109 => 9,
            _ => 0,
        };
        scaled.times_ten_to(power).unwrap_or(0.0)
    };
    let top = value(first, upper);
    let bottom = if second == NO_SURFACE { top } else { value(second, lower) };
    let kind = match names.level(2, first, tables, facts) {
        _ if is_in_pascals => "isobaricInPa".into(),
        Some(name) => Cow::from(name),
        None if second == NO_SURFACE => format!("level{first}").into(),
        None => format!("level{first}_{second}").into(),
    };
    // Layers of snow, soil, ice and ocean are numbered by their bottoms.
    let is_by_bottom = first == second && matches!(first, 114 | 151 | 152 | 168);
    Ok(Level { kind, value: if is_by_bottom { bottom } else { top }, top, bottom })
}

fn timing(
    origin: Octets<'_>,
    common: Octets<'_>,
    range: Option<Octets<'_>>,
    labels: &mut Labelling,
    facts: &mut Facts,
) -> Result<Timing> {
    // Ranges of time are listed from the outermost, as in the mean of daily maxima.
    let ranges: Vec<Octets<'_>> = match range {
        Some(range) => (1..=range.size(8, 1)?).map(|number| range.after(12 * number)).collect(),
        None => Vec::new(),
    };
    let mut step_type = "instant";
    if let Some(outer) = ranges.first() {
        let process = outer.unsigned(1, 1)?;
        facts.extend([
            ("stat", Some(process)),
            ("unit", Some(outer.unsigned(3, 1)?)),
            ("span", Some(outer.unsigned(4, 4)?)),
        ]);
        let known = ["avg", "accum", "max", "min", "diff", "rms", "sd", "cov", "sdiff", "ratio", "stdanom", "sum"];
        step_type = match (process, outer.byte(2)?) {
            (0, 1) => "avgd",
            (100, _) => "severity",
            (101, _) => "mode",
            (102, _) => "index",
            (255, _) => "instant",
            _ => known.get(process as usize).unwrap_or(&"other"),
        };
        match &ranges[1..] {
            [] if step_type != "other" => labels.notes.push(("typeOfStatisticalProcessing", process as f64)),
            [] => labels.qualifiers.push(("typeOfStatisticalProcessing", process as f64)),
            [inner] => labels.qualifiers.push(("typeOfStatisticalProcessing", inner.unsigned(1, 1)? as f64)),
            _ => return Err(unsupported("a statistic over more than two ranges of time")),
        }
    }
    if !matches!(origin.after(21).0, [] | [_] | [_, _] | [0, 0, 0 | 3, ..]) {
        return Err(unsupported("a calendar other than the Gregorian"));
    }
    let clock = origin.bytes(15, 5)?.try_into().expect("five octets");
    let reference = moment(origin.unsigned(13, 2)?, clock)?;
    let start = later(reference, common.signed(8, 4)?, common.byte(7)?, 2)?;
    // A range over which the reference time advances does not lengthen the forecast.
    let end = match ranges.iter().find(|range| range.byte(2) != Ok(1)) {
        Some(range) => later(start, range.unsigned(4, 4)?, range.byte(3)?, 2)?,
        None => start,
    };
    Ok(Timing { reference, start: start - reference, end: end - reference, step_type })
}
