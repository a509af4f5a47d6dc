//! A result as a NetCDF-4 file that follows the CF conventions.

use dunlin_common::calendar::Calendar;
use dunlin_common::{Coord, Error, Labels, Result};
use netcdf_writer::{DimensionId, NcAttrValue, NcFileBuilder, NcWriteFormat, NcWriteOptions, VariableId};

use super::Cells;
use crate::netcdf::time::Clock;

type Written<T> = std::result::Result<T, netcdf_writer::Error>;

/// What times are in memory, so it loses nothing.
const DEFAULT_TIME_UNITS: &str = "seconds since 1970-01-01 00:00:00";

pub fn write(name: &str, cells: &Cells, history: &str) -> Result<Vec<u8>> {
    build(name, cells, history).map_err(|error| {
        Error::invalid(format!("`{name}` cannot be written as NetCDF: {error}")).remedy("use npy or csv")
    })
}

fn build(name: &str, cells: &Cells, history: &str) -> Written<Vec<u8>> {
    let grid = cells.grid();
    let mut file = NcFileBuilder::new();
    file.add_attribute("Conventions", NcAttrValue::Chars("CF-1.11".into()))?;
    file.add_attribute("history", NcAttrValue::Chars(history.into()))?;
    let mut dims = Vec::new();
    for (dim, &len) in grid.dims.iter().zip(&grid.shape) {
        // Only an unlimited dimension can be empty.
        dims.push(if len == 0 { file.add_unlimited_dimension(dim)? } else { file.add_dimension(dim, len as u64)? });
    }
    for coord in &grid.coords {
        let along: Vec<DimensionId> = coord.dims.iter().filter_map(|dim| Some(dims[grid.axis(dim)?])).collect();
        add_coord(&mut file, coord, &along)?;
    }
    let variable = match cells {
        Cells::Texts(_, texts) => add_texts(&mut file, name, &dims, texts)?,
        Cells::Numbers(array) => {
            let variable = file.add_variable::<f64>(name, &dims)?;
            file.set_variable_fill_value(variable, f64::NAN)?;
            file.write_variable(variable, array.values())?;
            if let Some(units) = &array.units {
                file.add_variable_attribute(variable, "units", NcAttrValue::Chars(units.to_string()))?;
            }
            variable
        }
    };
    let auxiliary: Vec<&str> = grid.coords.iter().filter(|coord| !coord.is_own()).map(|coord| &*coord.name).collect();
    if !auxiliary.is_empty() {
        file.add_variable_attribute(variable, "coordinates", NcAttrValue::Chars(auxiliary.join(" ")))?;
    }
    Ok(file.to_vec(NcWriteOptions { format: NcWriteFormat::Nc4 })?.1)
}

fn add_coord(file: &mut NcFileBuilder, coord: &Coord, dims: &[DimensionId]) -> Written<()> {
    let mut attrs: Vec<(&str, &str)> = coord.attrs.iter().map(|(key, text)| (&**key, &**text)).collect();
    let variable = match &coord.labels {
        Labels::Texts(texts) => add_texts(file, &coord.name, dims, texts)?,
        Labels::Positions(range) => {
            let variable = file.add_variable::<i64>(&coord.name, dims)?;
            file.write_variable(variable, &range.clone().map(|position| position as i64).collect::<Vec<_>>())?;
            variable
        }
        Labels::Numbers(numbers) => {
            let variable = file.add_variable::<f64>(&coord.name, dims)?;
            let counted = coord.calendar.and_then(|calendar| count_in(coord.attr("units")?, calendar, numbers));
            file.write_variable(variable, counted.as_ref().map_or(numbers, |(_, counts)| counts))?;
            if let Some(calendar) = coord.calendar {
                attrs.retain(|(key, _)| !["units", "calendar"].contains(key));
                attrs.push(("units", counted.map_or(DEFAULT_TIME_UNITS, |(units, _)| units)));
                attrs.push(("calendar", calendar.name()));
            }
            variable
        }
    };
    attrs
        .into_iter()
        .try_for_each(|(key, text)| file.add_variable_attribute(variable, key, NcAttrValue::Chars(text.into())))
}

/// Times in `units`, if those can hold every one of them exactly.
fn count_in<'a>(units: &'a str, calendar: Calendar, times: &[f64]) -> Option<(&'a str, Vec<f64>)> {
    let clock = Clock::parse(units, Some(calendar.name())).ok()??;
    Some((units, times.iter().map(|&seconds| clock.number(seconds)).collect::<Option<_>>()?))
}

fn add_texts(file: &mut NcFileBuilder, name: &str, dims: &[DimensionId], texts: &[String]) -> Written<VariableId> {
    let variable = file.add_string_variable(name, dims)?;
    file.write_string_variable(variable, texts)?;
    Ok(variable)
}
