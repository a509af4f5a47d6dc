//! A result as a NetCDF file that follows the CF conventions.
//!
//! It is NetCDF-3, where texts are characters: CDO cannot open what NetCDF-4's strings label. Only
//! an empty result needs NetCDF-4, which lets any dimension be empty.

use std::sync::Arc;

use dunlin_common::history::History;
use dunlin_common::{Coord, Error, Grid, Labels, Result};
use netcdf_writer::{DimensionId, NcAttrValue, NcFileBuilder, NcWriteFormat, NcWriteOptions, VariableId};

use super::Cells;
use crate::cf::time;

type Written<T> = std::result::Result<T, netcdf_writer::Error>;

/// The dimension along which a cell's start and end lie.
const ENDS: &str = "bnds";

pub fn write(name: &str, cells: &Cells, history: &History) -> Result<Vec<u8>> {
    build(name, cells, history).map_err(|error| {
        Error::invalid(format!("`{name}` cannot be written as NetCDF: {error}")).remedy("use npy or csv")
    })
}

fn build(name: &str, cells: &Cells, history: &History) -> Written<Vec<u8>> {
    let grid = cells.grid();
    let mut file = NcFileBuilder::new();
    file.add_attribute("Conventions", NcAttrValue::Chars("CF-1.11".into()))?;
    file.add_attribute("history", NcAttrValue::Chars(history.line.clone()))?;
    if !history.missing.is_empty() {
        let lines: Vec<String> = history.missing.iter().map(ToString::to_string).collect();
        file.add_attribute("missing_pieces", NcAttrValue::Chars(lines.join("\n")))?;
    }
    let (mut dims, is_empty) = (Vec::new(), grid.shape.contains(&0));
    let format = if is_empty { NcWriteFormat::Nc4 } else { NcWriteFormat::AutoClassic };
    for (dim, &len) in grid.dims.iter().zip(&grid.shape) {
        // Only an unlimited dimension can be empty.
        let is_unlimited = len == 0 || (dims.is_empty() && !is_empty && needs_records(grid));
        dims.push(if is_unlimited { file.add_unlimited_dimension(dim)? } else { file.add_dimension(dim, len as u64)? });
    }
    let has_bounds = grid.coords.iter().any(|coord| !coord.bounds.is_empty());
    let ends = has_bounds.then(|| file.add_dimension(ENDS, 2)).transpose()?;
    for coord in &grid.coords {
        let along: Vec<DimensionId> = coord.dims.iter().filter_map(|dim| Some(dims[grid.axis(dim)?])).collect();
        add_coord(&mut file, coord, &along, ends, format)?;
    }
    let variable = match cells {
        Cells::Texts(_, texts) => add_texts(&mut file, name, &dims, texts, format)?,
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
    Ok(file.to_vec(NcWriteOptions { format })?.1)
}

fn add_coord(
    file: &mut NcFileBuilder,
    coord: &Coord,
    dims: &[DimensionId],
    ends: Option<DimensionId>,
    format: NcWriteFormat,
) -> Written<()> {
    let mut attrs = coord.attrs.clone();
    let variable = match (&coord.labels, coord.calendar) {
        (Labels::Texts(texts), _) => add_texts(file, &coord.name, dims, texts, format)?,
        (Labels::Positions(range), _) if i32::try_from(range.end).is_ok() => {
            let variable = file.add_variable::<i32>(&coord.name, dims)?;
            file.write_variable(variable, &range.clone().map(|position| position as i32).collect::<Vec<_>>())?;
            variable
        }
        (Labels::Numbers(times), Some(calendar)) => {
            let (units, counts) = time::counted(coord.attr("units"), calendar, &[&times[..], &coord.bounds].concat());
            let (labels, bounds) = counts.split_at(times.len());
            attrs.retain(|(key, _)| !["units", "calendar"].contains(&&**key));
            attrs.extend([("units".into(), units), ("calendar".into(), calendar.name().into())]);
            if let Some(ends) = ends.filter(|_| !bounds.is_empty()) {
                let name = format!("{}_{ENDS}", coord.name);
                add_numbers(file, &name, &[dims, &[ends]].concat(), bounds)?;
                attrs.push(("bounds".into(), name));
            }
            add_numbers(file, &coord.name, dims, labels)?
        }
        (labels, _) => add_numbers(file, &coord.name, dims, &labels.numbers().unwrap_or_default())?,
    };
    attrs.into_iter().try_for_each(|(key, text)| file.add_variable_attribute(variable, key, NcAttrValue::Chars(text)))
}

fn add_numbers(file: &mut NcFileBuilder, name: &str, dims: &[DimensionId], numbers: &[f64]) -> Written<VariableId> {
    let variable = file.add_variable::<f64>(name, dims)?;
    file.write_variable(variable, numbers)?;
    Ok(variable)
}

fn add_texts(
    file: &mut NcFileBuilder,
    name: &str,
    dims: &[DimensionId],
    texts: &[String],
    format: NcWriteFormat,
) -> Written<VariableId> {
    if format == NcWriteFormat::Nc4 {
        let variable = file.add_string_variable(name, dims)?;
        return file.write_string_variable(variable, texts).map(|()| variable);
    }
    let width = texts.iter().map(String::len).max().unwrap_or(0).max(1);
    let characters = file.add_dimension(format!("{name}_strlen"), width as u64)?;
    let variable = file.add_char_variable(name, &[dims, &[characters]].concat())?;
    let padded = texts.iter().flat_map(|text| text.bytes().chain(std::iter::repeat(0)).take(width));
    file.write_char_variable(variable, &padded.collect::<Vec<u8>>())?;
    file.add_variable_attribute(variable, "_Encoding", NcAttrValue::Chars("utf-8".into()))?;
    Ok(variable)
}

/// CDO takes one dimension for time, wants it first, and allows three more. It can open other
/// arrays only if their first dimension is marked as the one to step through.
fn needs_records(grid: &Grid) -> bool {
    let is_temporal = |coord: &Arc<Coord>| {
        let is_duration = |units: &str| {
            ["second", "minute", "hour", "day", "month", "year"].iter().any(|unit| units.starts_with(unit))
        };
        coord.calendar.is_some() || coord.attr("units").is_some_and(is_duration)
    };
    let is_time = |dim: &String| grid.coords.iter().any(|coord| coord.dims == [dim.as_str()] && is_temporal(coord));
    grid.dims
        .split_first()
        .is_some_and(|(first, rest)| !is_time(first) && (rest.len() >= 3 || rest.iter().any(is_time)))
}
