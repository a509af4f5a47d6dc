//! A result as CSV: a row for each cell, with its coordinates and then its value.

use dunlin_common::{Coord, Error, Labels, Result};

use super::Cells;
use crate::stored::flat_index;

/// A coordinate's labels as fields, and the grid's axes along which they lie.
struct Column {
    name: String,
    axes: Vec<usize>,
    fields: Vec<String>,
}

pub fn write(name: &str, cells: &Cells) -> Result<Vec<u8>> {
    let grid = cells.grid();
    let column = |coord: &Coord| Column {
        name: inert(&coord.name),
        axes: coord.dims.iter().filter_map(|dim| grid.axis(dim)).collect(),
        fields: (0..coord.labels.len()).map(|index| label(coord, index)).collect(),
    };
    let of_dimension = |(dim, &len): (&String, &usize)| match grid.own_coord(dim) {
        Some(coord) => column(coord),
        None => column(&Coord::along(dim, Labels::Positions(0..len))),
    };
    let others = grid.coords.iter().filter(|coord| !coord.is_own()).map(|coord| column(coord));
    let columns: Vec<Column> = grid.dims.iter().zip(&grid.shape).map(of_dimension).chain(others).collect();

    let failed = |error: csv::Error| Error::internal(format!("`{name}` cannot be written as CSV: {error}"));
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(columns.iter().map(|column| &column.name).chain([&inert(name)])).map_err(failed)?;
    for (cell, position) in ndarray::indices(&grid.shape[..]).into_iter().enumerate() {
        for Column { axes, fields, .. } in &columns {
            let index = flat_index(axes.iter().map(|&axis| (position[axis], grid.shape[axis])));
            writer.write_field(&fields[index]).map_err(failed)?;
        }
        let value = match cells {
            Cells::Numbers(array) => number(array.values()[cell]),
            Cells::Texts(_, texts) => inert(&texts[cell]),
        };
        writer.write_record([value]).map_err(failed)?;
    }
    writer.into_inner().map_err(|error| error.into_error().into())
}

fn label(coord: &Coord, index: usize) -> String {
    match &coord.labels {
        Labels::Texts(texts) => inert(&texts[index]),
        Labels::Numbers(numbers) if coord.calendar.is_none() || numbers[index].is_nan() => number(numbers[index]),
        _ => coord.label(index),
    }
}

/// The shortest digits that read back exactly.
fn number(number: f64) -> String {
    match number.abs() {
        size if size.is_nan() => String::new(),
        0.0 | 1e-5..1e16 => number.to_string(),
        _ => format!("{number:e}"),
    }
}

/// Text from someone else's file must not run as a formula in a spreadsheet.
fn inert(text: &str) -> String {
    let runs = text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    if runs { format!("'{text}") } else { text.into() }
}
