//! A result as a NetCDF-4 file that follows the CF conventions.

use dunlin_common::{Coord, Error, Labels, Result};
use netcdf_writer::{DimensionId, NcAttrValue, NcFileBuilder, NcWriteFormat, NcWriteOptions, VariableId};

use super::Cells;
use crate::cf::time;

type Written<T> = std::result::Result<T, netcdf_writer::Error>;

/// The dimension along which a cell's start and end lie.
const ENDS: &str = "bnds";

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
    let has_bounds = grid.coords.iter().any(|coord| !coord.bounds.is_empty());
    let ends = has_bounds.then(|| file.add_dimension(ENDS, 2)).transpose()?;
    for coord in &grid.coords {
        let along: Vec<DimensionId> = coord.dims.iter().filter_map(|dim| Some(dims[grid.axis(dim)?])).collect();
        add_coord(&mut file, coord, &along, ends)?;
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

fn add_coord(file: &mut NcFileBuilder, coord: &Coord, dims: &[DimensionId], ends: Option<DimensionId>) -> Written<()> {
    let mut attrs = coord.attrs.clone();
    let variable = match (&coord.labels, coord.calendar) {
        (Labels::Texts(texts), _) => add_texts(file, &coord.name, dims, texts)?,
        (Labels::Positions(range), _) => {
            let variable = file.add_variable::<i64>(&coord.name, dims)?;
            file.write_variable(variable, &range.clone().map(|position| position as i64).collect::<Vec<_>>())?;
            variable
        }
        (Labels::Numbers(numbers), None) => add_numbers(file, &coord.name, dims, numbers)?,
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
    };
    attrs.into_iter().try_for_each(|(key, text)| file.add_variable_attribute(variable, key, NcAttrValue::Chars(text)))
}

fn add_numbers(file: &mut NcFileBuilder, name: &str, dims: &[DimensionId], numbers: &[f64]) -> Written<VariableId> {
    let variable = file.add_variable::<f64>(name, dims)?;
    file.write_variable(variable, numbers)?;
    Ok(variable)
}

fn add_texts(file: &mut NcFileBuilder, name: &str, dims: &[DimensionId], texts: &[String]) -> Written<VariableId> {
    let variable = file.add_string_variable(name, dims)?;
    file.write_string_variable(variable, texts)?;
    Ok(variable)
}
