//! A result as CSV: a row for each cell, with its coordinates and then its value. A table keeps
//! its own rows, with its keys and then its columns.

use dunlin_common::table::{COLUMN, ROW};
use dunlin_common::{Array, Coord, Error, Labels, Result};

use super::Cells;
use crate::stored::flat_index;

/// A coordinate's labels as fields, and the grid's axes along which they lie.
struct Column {
    name: String,
    axes: Vec<usize>,
    fields: Vec<String>,
}

type Writer = csv::Writer<Vec<u8>>;

pub fn write(name: &str, cells: &Cells) -> Result<Vec<u8>> {
    let mut writer = Writer::from_writer(Vec::new());
    let written = match cells {
        Cells::Numbers(array) if is_table(array) => write_table(&mut writer, array),
        _ => write_cells(&mut writer, name, cells),
    };
    written.map_err(|error| Error::internal(format!("`{name}` cannot be written as CSV: {error}")))?;
    writer.into_inner().map_err(|error| error.into_error().into())
}

/// Its second dimension gives the headers, and nothing else lies along it.
fn is_table(array: &Array) -> bool {
    let grid = array.grid();
    grid.dims == [ROW, COLUMN] && grid.coords.iter().all(|coord| coord.is_own() || coord.axis(COLUMN).is_none())
}

fn write_table(writer: &mut Writer, table: &Array) -> csv::Result<()> {
    let (grid, width) = (table.grid(), table.grid().shape[1]);
    let is_key = |coord: &&Coord| coord.axis(COLUMN).is_none() && !matches!(coord.labels, Labels::Positions(_));
    let keys: Vec<&Coord> = grid.coords.iter().map(|coord| &**coord).filter(is_key).collect();
    let header = |at: usize| grid.own_coord(COLUMN).map_or_else(|| format!("{COLUMN}_{at}"), |names| label(names, at));
    writer.write_record(keys.iter().map(|key| inert(&key.name)).chain((0..width).map(header)))?;
    for row in 0..grid.shape[0] {
        let labels = keys.iter().map(|key| label(key, if key.dims.is_empty() { 0 } else { row }));
        let mut fields: Vec<String> =
            labels.chain(table.values()[row * width..][..width].iter().map(|&x| number(x))).collect();
        // A row of only delimiters would be read as no row.
        if fields.iter().all(String::is_empty) {
            fields.fill("NaN".into());
        }
        writer.write_record(fields)?;
    }
    Ok(())
}

fn write_cells(writer: &mut Writer, name: &str, cells: &Cells) -> csv::Result<()> {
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

    writer.write_record(columns.iter().map(|column| &column.name).chain([&inert(name)]))?;
    for (cell, position) in ndarray::indices(&grid.shape[..]).into_iter().enumerate() {
        for Column { axes, fields, .. } in &columns {
            let index = flat_index(axes.iter().map(|&axis| (position[axis], grid.shape[axis])));
            writer.write_field(&fields[index])?;
        }
        let value = match cells {
            Cells::Numbers(array) => number(array.values()[cell]),
            Cells::Texts(_, texts) => inert(&texts[cell]),
        };
        writer.write_record([value])?;
    }
    Ok(())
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
