//! Monthly air temperature on a made-up planet.

use std::f64::consts::TAU;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use dunlin_common::calendar::Calendar;
use dunlin_common::{Array, Coord, Grid, Labels, Result, Value};
use dunlin_store::Format;

pub const YEARS: Range<i32> = 1971..2031;
const LATITUDES: usize = 36;
pub const LONGITUDES: usize = 72;

/// In kelvin, from radians and years.
fn temperature(latitude: f64, longitude: f64, time: f64) -> f64 {
    let relief = (2.0 * longitude + 1.0).sin() * (3.0 * latitude).cos()
        + 0.6 * (3.0 * longitude - 2.0 * latitude).cos()
        + 0.3 * (7.0 * longitude + 5.0 * latitude).sin();
    let height = (relief * latitude.cos()).max(0.0);
    let season = -(TAU * time).cos() * latitude.sin() * (8.0 + 10.0 * height);
    248.0 + 54.0 * latitude.cos().powf(1.5) - 16.0 * height + season + 0.02 * (time - f64::from(YEARS.start))
}

/// Writes each year's file into the folder for its number, and returns the mean over all of them.
pub fn write(folder: impl Fn(usize) -> PathBuf) -> Result<Vec<f64>> {
    let axis = |name: &str, units: &str, labels: &[f64], calendar| {
        Arc::new(Coord {
            attrs: vec![("units".into(), units.into())],
            calendar,
            ..Coord::along(name, Labels::Numbers(labels.into()))
        })
    };
    let latitudes: Vec<f64> = (0..LATITUDES).map(|row| 90.0 - (row as f64 + 0.5) * 180.0 / LATITUDES as f64).collect();
    let longitudes: Vec<f64> = (0..LONGITUDES).map(|column| column as f64 * 360.0 / LONGITUDES as f64).collect();
    let mut mean = vec![0.0; LATITUDES * LONGITUDES];
    for (index, year) in YEARS.enumerate() {
        let months: Vec<f64> = (0..12).map(|month| f64::from(year) + (f64::from(month) + 0.5) / 12.0).collect();
        let mut values = Vec::new();
        for &time in &months {
            for latitude in &latitudes {
                values.extend(
                    longitudes.iter().map(|longitude| temperature(latitude.to_radians(), longitude.to_radians(), time)),
                );
            }
        }
        for (cell, value) in values.iter().enumerate() {
            mean[cell % (LATITUDES * LONGITUDES)] += value / (months.len() * YEARS.len()) as f64;
        }
        let seconds: Vec<f64> = months.iter().map(|time| ((time - 1970.0) * 360.0).round() * 86_400.0).collect();
        let coords = vec![
            axis("time", "days since 1970-01-01", &seconds, Some(Calendar::Days360)),
            axis("lat", "degrees_north", &latitudes, None),
            axis("lon", "degrees_east", &longitudes, None),
        ];
        let grid = Grid {
            dims: coords.iter().map(|coord| coord.name.clone()).collect(),
            shape: vec![months.len(), LATITUDES, LONGITUDES],
            coords,
        };
        let tas = Value::Array(Array::new(grid, values, Some("K".into()))?);
        std::fs::write(
            folder(index).join(format!("tas_{year}.nc")),
            dunlin_store::write("tas", &tas, Format::NetCdf, &"dunlin demo".into())?,
        )?;
    }
    Ok(mean)
}
