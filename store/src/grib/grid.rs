//! A field's horizontal grid: its dimensions, the order of its points, and their coordinates.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, Weak};

use dunlin_common::{Coord, Error, Labels, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::projection::{Point, Projection, gaussian_latitudes, gaussian_row, unrotated};
use super::{attributes, unsupported};
use crate::file::damaged;

/// A field is decoded whole. The largest in use, radar mosaics, have 98 million points.
const POINTS_MAX: usize = 1 << 27;

/// Rows between a pole and the equator. The finest grid in use has 8,000.
const GAUSSIAN_ROWS_MAX: usize = 10_000;

/// That of edition 1, from which many grids of edition 2 were converted.
const PRECISION_DEGREES: f64 = 1e-3;

/// The coordinates that are still in use, since a series of files asks for the same ones, which can take seconds.
static KNOWN: Mutex<Vec<(Geometry, [Weak<Coord>; 2])>> = Mutex::new(Vec::new());

pub struct Grid {
    /// ecCodes' `gridType`.
    pub kind: Cow<'static, str>,
    pub geometry: Result<Geometry>,
}

#[derive(Clone, PartialEq)]
pub struct Geometry {
    pub points: usize,
    pub first: Point,
    /// Rows and columns. A reduced grid has no columns.
    shape: [usize; 2],
    scanning: Scanning,
    layout: Layout,
}

#[derive(Clone, PartialEq)]
pub enum Layout {
    /// `gaussian` counts the rows between a pole and the equator; without it they are evenly spaced.
    Regular {
        last: Point,
        increment: Option<f64>,
        gaussian: Option<usize>,
        pole: Option<Point>,
    },
    /// With the number of points in the whole circle of each row.
    Reduced {
        last: Point,
        gaussian: Option<usize>,
        row_points: Vec<usize>,
    },
    Projected {
        projection: Projection,
        metres: [f64; 2],
    },
}

/// The flags that give the order of the points.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Scanning(pub u8);

impl Scanning {
    fn east(self) -> f64 {
        if self.0 & 0x80 == 0 { 1.0 } else { -1.0 }
    }

    fn north(self) -> f64 {
        if self.0 & 0x40 == 0 { -1.0 } else { 1.0 }
    }

    fn is_by_columns(self) -> bool {
        self.0 & 0x20 != 0
    }

    fn alternates(self) -> bool {
        self.0 & 0x10 != 0
    }

    /// Puts stored values in rows that all run as the first does.
    pub fn straighten(self, values: &mut [f64], columns: usize) {
        let rows = values.len() / columns;
        if self.alternates() {
            values
                .chunks_mut(if self.is_by_columns() { rows } else { columns })
                .skip(1)
                .step_by(2)
                .for_each(<[_]>::reverse);
        }
        if self.is_by_columns() {
            let stored = values.to_vec();
            for (row, values) in values.chunks_mut(columns).enumerate() {
                values.iter_mut().zip(stored[row..].iter().step_by(rows)).for_each(|(value, stored)| *value = *stored);
            }
        }
    }

    /// The row and column of the point that is stored at `index`.
    fn place(self, index: usize, [rows, columns]: [usize; 2]) -> (usize, usize) {
        let len = if self.is_by_columns() { rows } else { columns };
        let (line, at) = (index / len, index % len);
        let at = if self.alternates() && line % 2 == 1 { len - 1 - at } else { at };
        if self.is_by_columns() { (at, line) } else { (line, at) }
    }
}

impl Grid {
    pub fn unsupported(kind: impl Into<Cow<'static, str>>) -> Self {
        let kind = kind.into();
        let what =
            if kind == "sh" { "a spectral field (`gridType=sh`)".into() } else { format!("the grid type `{kind}`") };
        Self { kind, geometry: Err(unsupported(what)) }
    }
}

impl Layout {
    pub fn pole(pole: Point, angle: f64) -> Result<Point> {
        if angle == 0.0 { Ok(pole) } else { Err(unsupported("a grid that is turned about its rotated pole")) }
    }
}

impl Geometry {
    pub fn new(shape: [usize; 2], first: Point, scanning: Scanning, layout: Layout) -> Result<Self> {
        let is_reduced = matches!(layout, Layout::Reduced { .. });
        if scanning.0 & if is_reduced { 0xbf } else { 0x0f } != 0 {
            return Err(unsupported(format!("the scanning mode {} on such a grid", scanning.0)));
        }
        let shape = [shape[0], if is_reduced { 0 } else { shape[1] }];
        let mut geometry = Self { points: shape[0].saturating_mul(shape[1]), first, shape, scanning, layout };
        if is_reduced {
            geometry.points = geometry.reduced_rows()?.iter().fold(0, |sum, (row, ..)| sum.saturating_add(row.len()));
        }
        match geometry.points {
            0 => Err(damaged("its grid has no points")),
            1..=POINTS_MAX => Ok(geometry),
            points => Err(Error::invalid(format!("a grid of {points} points is over the limit of {POINTS_MAX}"))
                .remedy("split it into areas")),
        }
    }

    /// As cfgrib has them, which gives Mercator grids no rows.
    pub fn dims(&self) -> Vec<(&'static str, usize)> {
        match &self.layout {
            Layout::Regular { pole: None, .. } => vec![("latitude", self.shape[0]), ("longitude", self.shape[1])],
            Layout::Reduced { .. } => vec![("values", self.points)],
            Layout::Projected { projection, .. } if projection.is_cylinder() => vec![("values", self.points)],
            _ => vec![("y", self.shape[0]), ("x", self.shape[1])],
        }
    }

    /// How the values have to be straightened. Along a single dimension they stay as they are stored.
    pub fn scanning(&self) -> Scanning {
        if self.dims().len() == 1 { Scanning(0) } else { self.scanning }
    }

    /// Latitude and longitude.
    pub fn coords(&self) -> Result<[Arc<Coord>; 2]> {
        let mut known = KNOWN.lock();
        known.retain(|(_, coords)| coords.iter().all(|coord| coord.strong_count() > 0));
        if let Some((_, coords)) = known.iter().find(|(geometry, _)| geometry == self)
            && let [Some(lat), Some(lon)] = coords.each_ref().map(Weak::upgrade)
        {
            return Ok([lat, lon]);
        }
        let (lats, lons) = self.degrees()?;
        if !lats.iter().all(|lat| lat.abs() <= 90.0 + PRECISION_DEGREES) || !lons.iter().all(|lon| lon.is_finite()) {
            return Err(damaged("its grid does not lie on the Earth"));
        }
        let coords =
            [("latitude", "degrees_north", lats), ("longitude", "degrees_east", lons)].map(|(name, units, labels)| {
                let mut dims = self.dims();
                if dims[0].0 == "latitude" {
                    dims.retain(|(dim, _)| *dim == name);
                }
                let (dims, shape) = dims.into_iter().map(|(dim, len)| (dim.to_owned(), len)).unzip();
                let attrs = attributes(&[("units", units), ("standard_name", name)]);
                Arc::new(Coord { dims, shape, attrs, ..Coord::along(name, Labels::Numbers(labels)) })
            });
        known.push((self.clone(), coords.each_ref().map(Arc::downgrade)));
        Ok(coords)
    }

    fn degrees(&self) -> Result<(Vec<f64>, Vec<f64>)> {
        let apart = |point: Point| (point.lat, point.lon);
        Ok(match self.layout {
            Layout::Regular { last, increment, gaussian, pole } => {
                let (lats, lons) = (self.latitudes(last.lat, gaussian)?, self.longitudes(last.lon, increment)?);
                let Some(pole) = pole else { return Ok((lats, lons)) };
                let points = lats.iter().flat_map(|&lat| lons.iter().map(move |&lon| Point { lat, lon }));
                points.map(|point| apart(unrotated(point, pole))).unzip()
            }
            Layout::Reduced { last, gaussian, .. } => {
                let rows = self.latitudes(last.lat, gaussian)?.into_iter().zip(self.reduced_rows()?);
                rows.flat_map(|(lat, (row, west, step))| row.map(move |at| (lat, (west + at as f64 * step) % 360.0)))
                    .unzip()
            }
            Layout::Projected { projection, metres: [dx, dy] } => {
                let (locate, east, north) =
                    (projection.around(self.first), self.scanning.east(), self.scanning.north());
                let order = if projection.is_cylinder() { self.scanning } else { Scanning(0) };
                let places = (0..self.points).map(|index| order.place(index, self.shape));
                places.map(|(row, column)| apart(locate(column as f64 * dx * east, row as f64 * dy * north))).unzip()
            }
        })
    }

    fn latitudes(&self, last: f64, gaussian: Option<usize>) -> Result<Vec<f64>> {
        let (first, rows) = (self.first.lat, self.shape[0]);
        if rows > 1 && (last - first) * self.scanning.north() <= 0.0 {
            return Err(damaged(format!(
                "its rows go from {first} to {last} degrees north, against its scanning mode"
            )));
        }
        let Some(half) = gaussian else { return Ok(evenly(first, last - first, rows)) };
        let [from, to] =
            [first, last].map(|lat| gaussian_row(half, lat).clamp(0.0, (2.0 * half as f64 - 1.0).max(0.0)) as usize);
        if !(1..=GAUSSIAN_ROWS_MAX).contains(&half) || from.abs_diff(to) + 1 != rows {
            return Err(damaged(format!(
                "a Gaussian grid N{half} cannot have {rows} rows from {first} to {last} degrees north"
            )));
        }
        Ok(gaussian_latitudes(half, (0..rows).map(|row| if from < to { from + row } else { from - row })))
    }

    /// From the ends where they tell, as an increment's rounding would add up.
    fn longitudes(&self, last: f64, increment: Option<f64>) -> Result<Vec<f64>> {
        let (first, [rows, columns], east) = (self.first.lon, self.shape, self.scanning.east());
        let ends_where_it_began =
            self.scanning.alternates() && !self.scanning.is_by_columns() && rows % 2 == 0 && last == first;
        let span = match (last - first) * east {
            _ if columns == 1 => 0.0,
            _ if ends_where_it_began => {
                increment.ok_or_else(|| damaged("its grid has no width"))? * (columns - 1) as f64
            }
            span if span > 0.0 => span,
            span => 360.0 + span % 360.0,
        };
        // ecCodes numbers a grid that crosses Greenwich from the west, as in -180 to 179.
        let crosses = east > 0.0 && columns > 1 && first + span - span / (columns - 1) as f64 > 360.0;
        Ok(evenly(if crosses { first - 360.0 } else { first }, span * east, columns))
    }

    /// For each row: which points of its circle it has, the longitude of point 0, and the step between them.
    fn reduced_rows(&self) -> Result<Vec<(Range<usize>, f64, f64)>> {
        let Layout::Reduced { last, gaussian, row_points } = &self.layout else { return Ok(Vec::new()) };
        let west = if self.first.lon > last.lon { self.first.lon - 360.0 } else { self.first.lon };
        // Some writers end an octahedral grid where a regular one would end.
        let longest = row_points.iter().copied().max().unwrap_or(0).min(gaussian.map_or(usize::MAX, |half| 4 * half));
        let is_global = last.lon - west + 360.0 / longest as f64 + 2.0 * PRECISION_DEGREES >= 360.0;
        if !is_global && gaussian.is_none() {
            return Err(unsupported("a part of the globe on the grid `reduced_ll`"));
        }
        let row = |&points: &usize| {
            let step = 360.0 / points as f64;
            if is_global || points == 0 {
                return (0..points, west, step);
            }
            let (from, to) =
                (((west - PRECISION_DEGREES) / step).ceil(), ((last.lon + PRECISION_DEGREES) / step).floor());
            (0..points.min((to - from + 1.0) as usize), from * step + (self.first.lon - west), step)
        };
        Ok(row_points.iter().map(row).collect())
    }
}

fn evenly(first: f64, span: f64, len: usize) -> Vec<f64> {
    let at = |index: usize| first + span * index as f64 / (len - 1).max(1) as f64;
    // Rounded so that 0.3 is what a user would type, and not 0.30000000000001137.
    (0..len).map(|index| (at(index) * 1e9).round() / 1e9 + 0.0).collect()
}
