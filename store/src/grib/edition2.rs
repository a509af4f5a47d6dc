//! A message of edition 2: its sections, which may repeat for several fields, and its grids and packings.

use std::borrow::Cow;
use std::ops::Range;

use dunlin_common::Result;

use super::complex::Groups;
use super::field::Field;
use super::grid::{Geometry, Grid, Layout, Scanning};
use super::octets::Octets;
use super::packing::{Method, Packed, Scale};
use super::product::{self, Product};
use super::projection::{Earth, Point, Projection};
use super::scan::{Scanner, malformed};
use super::unsupported;
use crate::file::damaged;

/// As much of a centre's own section as is understood.
const LOCAL_BYTES: u64 = 17;

/// Returns where the message ends.
pub fn read(scanner: &mut Scanner<'_>, start: u64, visit: &mut impl FnMut(Field) -> Result<()>) -> Result<u64> {
    let indicator = scanner.octets(start, 16)?;
    let (discipline, len) = (indicator.byte(7)?, indicator.unsigned(9, 8)? as u64);
    let mark = start.saturating_add(len).saturating_sub(4);
    // The latest of each of sections 1, 2, 4 and 5.
    let mut kept: [Vec<u8>; 6] = Default::default();
    let (mut grid, mut defined_bitmap, mut bitmap) = (None, None, Ok(None));
    let (mut at, mut previous) = (start + 16, 0);
    while at < mark {
        let header = scanner.octets(at, 5)?;
        let (section, number) = (at..at + header.unsigned(1, 4)? as u64, header.byte(5)?);
        let is_in_order = matches!((previous, number), (1, 3) | (7, 2..=4)) || (number == previous + 1 && number <= 7);
        if !is_in_order || section.end < at + 5 + u64::from(number == 6) || section.end > mark {
            return Err(malformed(start));
        }
        match (number, &grid) {
            (2, _) => kept[2] = scanner.section(&(at..section.end.min(at + LOCAL_BYTES)))?.0.to_vec(),
            (3, _) => grid = Some(scanner.grid(&section, self::grid)?),
            (6, _) => {
                bitmap = match scanner.octets(at, 6)?.byte(6)? {
                    0 => Ok(Some(defined_bitmap.insert(at + 6..section.end).clone())),
                    254 => defined_bitmap.clone().map(Some).ok_or_else(|| damaged("it reuses a bitmap that it lacks")),
                    255 => Ok(None),
                    _ => Err(unsupported("a predefined bitmap")),
                }
            }
            (7, Some(grid)) => {
                let [_, identification, local, _, product, packing] = kept.each_ref().map(|bytes| Octets(bytes));
                let Product { centre, parameter, labels, level, timing } =
                    product::read(&mut scanner.names, discipline, identification, local, product)?;
                let packing_type = packing_type(packing.unsigned(10, 2)?);
                let packed = bitmap.clone().and_then(|bitmap| packed(packing, bitmap, at + 5..section.end));
                let grid = grid.clone();
                visit(Field { count: 0, centre, parameter, labels, level, timing, grid, packing_type, packed })?;
            }
            _ => kept[usize::from(number)] = scanner.section(&section)?.0.to_vec(),
        }
        (at, previous) = (section.end, number);
    }
    if previous == 7 { scanner.close(start, mark) } else { Err(malformed(start)) }
}

fn packing_type(template: i64) -> Cow<'static, str> {
    Cow::Borrowed(match template {
        0 => "grid_simple",
        1 => "grid_simple_matrix",
        2 => "grid_complex",
        3 => "grid_complex_spatial_differencing",
        4 => "grid_ieee",
        40 | 40_000 => "grid_jpeg",
        41 | 40_010 => "grid_png",
        42 => "grid_ccsds",
        50 => "spectral_simple",
        51 => "spectral_complex",
        61 => "grid_simple_log_preprocessing",
        200 => "grid_run_length",
        50_001 | 50_002 => "grid_second_order",
        other => return format!("template{other}").into(),
    })
}

fn packed(section: Octets<'_>, bitmap: Option<Range<u64>>, data: Range<u64>) -> Result<Packed> {
    let template = section.unsigned(10, 2)?;
    let method = match template {
        0 => Method::Simple { bits: section.byte(20)? },
        2 | 3 => Method::Complex(Groups::parse(section, template == 3)?),
        4 => match section.byte(12)? {
            precision @ (1 | 2) => Method::Ieee { is_double: precision == 2 },
            _ => return Err(unsupported("IEEE packing in more than 64 bits")),
        },
        40..=42 | 40_000 | 40_010 if section.byte(20)? == 0 => Method::Simple { bits: 0 },
        40 | 40_000 => Method::Jpeg2000,
        41 | 40_010 => Method::Png,
        42 => Method::Ccsds {
            bits: section.byte(20)?,
            flags: section.byte(22)?,
            block: section.byte(23)?,
            interval: section.unsigned(24, 2)? as u16,
        },
        _ => return Err(unsupported(format!("the packing `{}`", packing_type(template)))),
    };
    let scale = match method {
        Method::Ieee { .. } => Scale::new(0.0, 0, 0)?,
        _ => Scale::new(section.ieee(12)?, section.signed(16, 2)?, section.signed(18, 2)?)?,
    };
    Packed::new(method, scale, Some(section.size(6, 4)?), bitmap, data)
}

fn grid(section: Octets<'_>) -> Result<Grid> {
    let kind = match (section.unsigned(13, 2)?, section.byte(11)? != 0) {
        _ if section.byte(6)? != 0 => return Ok(Grid::unsupported("predefined")),
        (0, false) => "regular_ll",
        (0, true) => "reduced_ll",
        (1, false) => "rotated_ll",
        (10, false) => "mercator",
        (20, false) => "polar_stereographic",
        (30, false) => "lambert",
        (40, false) => "regular_gg",
        (40, true) => "reduced_gg",
        (41, false) => "rotated_gg",
        (50..=53, _) => return Ok(Grid::unsupported("sh")),
        (90, _) => return Ok(Grid::unsupported("space_view")),
        (101, _) => return Ok(Grid::unsupported("unstructured_grid")),
        (140, _) => return Ok(Grid::unsupported("lambert_azimuthal_equal_area")),
        (150, _) => return Ok(Grid::unsupported("healpix")),
        (other, _) => return Ok(Grid::unsupported(format!("template{other}"))),
    };
    let points = section.size(7, 4)?;
    let geometry = geometry(section).and_then(|geometry| match geometry.points {
        found if found == points => Ok(geometry),
        found => Err(damaged(format!("its grid has {found} points, but is said to have {points}"))),
    });
    Ok(Grid { kind: kind.into(), geometry })
}

fn geometry(section: Octets<'_>) -> Result<Geometry> {
    let (template, shape) = (section.unsigned(13, 2)?, [section.size(35, 4)?, section.size(31, 4)?]);
    let is_projected = matches!(template, 10 | 20 | 30);
    let given = |at: usize| section.given(at, 4, Octets::unsigned).map(|number| number.filter(|&number| number != 0));
    let (basic, parts) = match (given(39)?, given(43)?) {
        (Some(basic), Some(parts)) if !is_projected => (basic as f64, parts as f64),
        _ => (1.0, 1e6),
    };
    let degrees = |at: usize| section.signed(at, 4).map(|number| number as f64 * basic / parts);
    let point = |at: usize| degrees(at).and_then(|lat| Ok(Point { lat, lon: degrees(at + 4)? }));
    if is_projected {
        let (projection, scanning, at) = match template {
            10 if given(61)?.is_some() => return Err(unsupported("a Mercator grid at an angle to the equator")),
            10 => (Projection::mercator(earth(section)?, degrees(48)?), 60, 65),
            20 => {
                let is_south = section.byte(64)? & 0x80 != 0;
                (Projection::stereographic(earth(section)?, degrees(52)?, degrees(48)?, is_south), 65, 56)
            }
            _ => (Projection::lambert(earth(section)?, degrees(52)?, [degrees(66)?, degrees(70)?]), 65, 56),
        };
        let metres = [section.unsigned(at, 4)? as f64 / 1e3, section.unsigned(at + 4, 4)? as f64 / 1e3];
        return Geometry::new(
            shape,
            point(39)?,
            Scanning(section.byte(scanning)?),
            Layout::Projected { projection, metres },
        );
    }
    let (last, gaussian) = (point(56)?, (template >= 40).then(|| section.size(68, 4)).transpose()?);
    let layout = match section.size(11, 1)? {
        0 => {
            let pole = matches!(template, 1 | 41).then(|| Layout::pole(point(73)?, section.ieee(81)?)).transpose()?;
            Layout::Regular { last, increment: given(64)?.map(|number| number as f64 * basic / parts), gaussian, pole }
        }
        width => {
            let row_points = (0..shape[0]).map(|row| section.size(73 + width * row, width)).collect::<Result<_>>()?;
            Layout::Reduced { last, gaussian, row_points }
        }
    };
    Geometry::new(shape, point(47)?, Scanning(section.byte(72)?), layout)
}

fn earth(section: Octets<'_>) -> Result<Earth> {
    let length = |at: usize, power: i32| {
        section
            .scaled(at, Octets::unsigned)?
            .times_ten_to(power)
            .ok_or_else(|| damaged("it lacks the size of the Earth"))
    };
    Ok(match section.byte(15)? {
        0 => Earth::sphere(6_367_470.0),
        1 => Earth::sphere(length(16, 0)?),
        2 => Earth::IAU_1965,
        3 => Earth { major: length(21, 3)?, minor: length(26, 3)? },
        4 | 5 => Earth { major: 6_378_137.0, minor: 6_356_752.314 },
        6 => Earth::sphere(6_371_229.0),
        7 => Earth { major: length(21, 0)?, minor: length(26, 0)? },
        8 => Earth::sphere(6_371_200.0),
        9 => Earth { major: 6_377_563.396, minor: 6_356_256.909 },
        other => return Err(unsupported(format!("the shape of the Earth {other}"))),
    })
}
