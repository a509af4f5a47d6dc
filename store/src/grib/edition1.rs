//! A message of edition 1, which holds one field.

use std::borrow::Cow;
use std::ops::Range;
use std::rc::Rc;

use dunlin_common::Result;

use super::field::{Field, Labelling, Level, Timing, experiment, later, moment};
use super::grid::{Geometry, Grid, Layout, Scanning};
use super::names::{self, ECMWF};
use super::octets::Octets;
use super::packing::{Method, Packed, Scale};
use super::projection::{Earth, Point, Projection};
use super::scan::{Scanner, malformed};
use super::unsupported;
use crate::file::damaged;

/// ECMWF gives the length of a message over 8 MB in units of this, and pads others to a multiple of it.
const RECORD_BYTES: u64 = 120;
const LARGE: u64 = 1 << 23;

/// Returns where the message ends.
pub fn read(scanner: &mut Scanner<'_>, start: u64, visit: &mut impl FnMut(Field) -> Result<()>) -> Result<u64> {
    let mut len = scanner.octets(start, 8)?.unsigned(5, 3)? as u64;
    let mut at = start + 8;
    let mut next = |scanner: &mut Scanner<'_>| -> Result<Range<u64>> {
        let section = at..at + scanner.octets(at, 3)?.unsigned(1, 3)? as u64;
        at = section.end;
        Ok(section)
    };
    let product = next(scanner)?;
    let product = scanner.section(&product)?.0.to_vec();
    let product = Octets(&product);
    let grid = match product.byte(8)? & 0x80 {
        0 => Rc::new(Grid::unsupported("predefined")),
        _ => next(scanner).and_then(|section| scanner.grid(&section, grid))?,
    };
    let bitmap = (product.byte(8)? & 0x40 != 0).then(|| next(scanner)).transpose()?;
    let is_predefined = match &bitmap {
        Some(bitmap) => scanner.octets(bitmap.start, 6)?.unsigned(5, 2)? != 0,
        None => false,
    };
    let mut data = next(scanner)?;
    // In a large message, what should be the last section's length says how much to take off the whole.
    if len >= LARGE && data.end - data.start < RECORD_BYTES {
        len = ((len - LARGE) * RECORD_BYTES + 4).saturating_sub(data.end - data.start);
        data.end = start + len - 4.min(len);
    }
    if data.end < data.start + 11 || data.end + 4 > start + len || data.end + 4 + RECORD_BYTES < start + len {
        return Err(malformed(start));
    }

    let header = scanner.octets(data.start, 11)?;
    let packing_type = match header.byte(4)? >> 4 {
        0 | 2 => "grid_simple",
        1 => "grid_simple_matrix",
        3 => "grid_ieee",
        4..8 => "grid_second_order",
        _ => "spectral",
    };
    let scale = Scale::new(header.ibm(7)?, header.signed(5, 2)?, product.signed(27, 2)?);
    let bits = header.byte(11)?;
    let packed = match packing_type {
        _ if is_predefined => Err(unsupported("a predefined bitmap")),
        "grid_simple" => scale.and_then(|scale| {
            let bitmap = bitmap.map(|section| section.start + 6..section.end);
            Packed::new(Method::Simple { bits }, scale, None, bitmap, data.start + 11..data.end)
        }),
        other => Err(unsupported(format!("the packing `{other}` in edition 1"))),
    };

    let (centre, table) = (product.unsigned(5, 1)?, product.byte(4)?);
    let tables = if product.unsigned(26, 1)? == ECMWF { ECMWF } else { centre };
    let surface = product.byte(10)?;
    let (top, bottom) = match surface {
        101 | 104 | 106 | 108 | 110 | 112 | 114 | 116 | 120 | 121 | 128 | 141 => {
            (product.unsigned(11, 1)?, product.unsigned(12, 1)?)
        }
        _ => (product.unsigned(11, 2)?, product.unsigned(11, 2)?),
    };
    let facts = vec![("s1", Some(surface.into())), ("v1", Some(top))];
    let kind =
        scanner.names.level(1, surface, tables, &facts).map_or_else(|| format!("level{surface}").into(), Cow::from);
    visit(Field {
        count: 0,
        centre,
        parameter: scanner.names.parameter(&format!("{table}.{}", product.byte(9)?), tables, &facts),
        labels: labels(product, tables)?,
        level: Some(Level { kind, value: top as f64, top: top as f64, bottom: bottom as f64 }),
        timing: timing(product, tables),
        grid,
        packing_type: packing_type.into(),
        packed,
    })?;
    scanner.close(start, start + len - 4)
}

fn timing(product: Octets<'_>, tables: i64) -> Result<Timing> {
    let year = (product.unsigned(25, 1)? - 1) * 100 + product.unsigned(13, 1)?;
    let reference = moment(year, [product.byte(14)?, product.byte(15)?, product.byte(16)?, product.byte(17)?, 0])?;
    let (first, second, both) = (product.unsigned(19, 1)?, product.unsigned(20, 1)?, product.unsigned(19, 2)?);
    let (step_type, start, end) = match (product.byte(21)?, tables) {
        (0 | 1, _) => ("instant", first, first),
        (10, _) => ("instant", both, both),
        (2, ECMWF) | (118, _) => ("max", first, second),
        (2 | 4, _) => ("accum", first, second),
        (3, _) => ("avg", first, second),
        (5, _) => ("diff", first, second),
        (119, _) => ("min", first, second),
        // Here the second number is the time between the forecasts that were averaged.
        (113, _) => ("avgfc", first, first),
        (123, _) => ("avgua", first, first),
        (124, _) => ("avgia", first, first),
        (128, ECMWF) => ("avgas", first, second),
        (130, ECMWF) => ("avgad", first, second),
        (133, ECMWF) => ("avgid", first, second),
        (other, _) => return Err(unsupported(format!("the time range indicator {other}"))),
    };
    let step = |amount: i64| later(reference, amount, product.byte(18)?, 1).map(|time| time - reference);
    Ok(Timing { reference, start: step(start)?, end: step(end)?, step_type })
}

fn labels(product: Octets<'_>, tables: i64) -> Result<Labelling> {
    let entry = |key, at, width| product.unsigned(at, width).map(|number| (key, number as f64));
    let notes = vec![("edition", 1.0), entry("subCentre", 26, 1)?, entry("generatingProcessIdentifier", 6, 1)?];
    let mut labels = Labelling { notes, ..Labelling::default() };
    if tables != ECMWF || product.0.len() < 52 {
        return Ok(labels);
    }
    // ECMWF's local definitions.
    labels.data_type = names::mars_type(product.unsigned(43, 1)?);
    labels.notes.extend(experiment(product.bytes(46, 4)?));
    let definition = product.byte(41)?;
    labels.number = match definition {
        1 | 2 | 7 | 13 | 14 | 17..=19 | 26..=32 | 36 | 37 | 40 | 50 => Some(product.unsigned(50, 1)?),
        12 | 15 | 16 | 23 => Some(product.unsigned(50, 2)?),
        _ => None,
    };
    match definition {
        5 => labels.qualifiers.push(entry("forecastProbabilityNumber", 50, 1)?),
        13 => labels.qualifiers.extend([entry("directionNumber", 52, 1)?, entry("frequencyNumber", 53, 1)?]),
        12 | 15 | 16 | 23 => labels.notes.push(entry("systemNumber", 52, 2)?),
        26 => labels.notes.push(entry("referenceDate", 52, 4)?),
        30 => labels.notes.push(entry("referenceDate", 63, 4)?),
        _ => {}
    }
    Ok(labels)
}

fn grid(section: Octets<'_>) -> Result<Grid> {
    let is_reduced = section.given(7, 2, Octets::unsigned)?.is_none();
    let kind = match (section.byte(6)?, is_reduced) {
        (0, false) => "regular_ll",
        (0, true) => "reduced_ll",
        (1, _) => "mercator",
        (3, _) => "lambert",
        (4, false) => "regular_gg",
        (4, true) => "reduced_gg",
        (5, _) => "polar_stereographic",
        (10, false) => "rotated_ll",
        (14, false) => "rotated_gg",
        (50 | 60 | 70 | 80, _) => return Ok(Grid::unsupported("sh")),
        (other, _) => return Ok(Grid::unsupported(format!("type{other}"))),
    };
    Ok(Grid { kind: kind.into(), geometry: geometry(section, is_reduced) })
}

fn geometry(section: Octets<'_>, is_reduced: bool) -> Result<Geometry> {
    let degrees = |at: usize| section.signed(at, 3).map(|thousandths| thousandths as f64 / 1e3);
    let point = |at: usize| degrees(at).and_then(|lat| Ok(Point { lat, lon: degrees(at + 3)? }));
    let (code, rows) = (section.byte(6)?, section.size(9, 2)?);
    let layout = if let 1 | 3 | 5 = code {
        let earth = if section.byte(17)? & 0x40 == 0 { Earth::sphere(6_367_470.0) } else { Earth::IAU_1965 };
        let projection = match code {
            1 => Projection::mercator(earth, degrees(24)?),
            3 => Projection::lambert(earth, degrees(18)?, [degrees(29)?, degrees(32)?]),
            _ => Projection::stereographic(earth, degrees(18)?, 60.0, section.byte(27)? & 0x80 != 0),
        };
        let at = if code == 1 { 29 } else { 21 };
        Layout::Projected { projection, metres: [section.unsigned(at, 3)? as f64, section.unsigned(at + 3, 3)? as f64] }
    } else {
        let (last, gaussian) = (point(18)?, matches!(code, 4 | 14).then(|| section.size(26, 2)).transpose()?);
        if is_reduced {
            let list = section.size(5, 1)? + 4 * section.size(4, 1)?;
            if list == 0 {
                return Err(damaged("a reduced grid lacks its rows' lengths"));
            }
            let row_points = (0..rows).map(|row| section.size(list + 2 * row, 2)).collect::<Result<_>>()?;
            Layout::Reduced { last, gaussian, row_points }
        } else {
            let pole = matches!(code, 10 | 14).then(|| Layout::pole(point(33)?, section.ibm(39)?)).transpose()?;
            let increment = section.given(24, 2, Octets::unsigned)?.map(|thousandths| thousandths as f64 / 1e3);
            Layout::Regular { last, increment, gaussian, pole }
        }
    };
    Geometry::new([rows, section.size(7, 2)?], point(11)?, Scanning(section.byte(28)? & 0xe0), layout)
}
