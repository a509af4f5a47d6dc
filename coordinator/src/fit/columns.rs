//! Matches the columns of tables' files by name, whatever their order and letter case.

use std::collections::HashSet;

use dunlin_common::plan::Columns;
use dunlin_common::table::{self, Cells, Column};
use dunlin_common::{Error, Result};

use super::files::File;

/// `None` unless the files are tables.
pub fn unify(files: &[File<'_>]) -> Result<Option<Columns>> {
    let (first, mut seen) = (&files[0], HashSet::new());
    // Each with the file that settled what it holds.
    let mut columns: Vec<(Column, &File<'_>)> =
        first.form().columns.iter().map(|column| (column.clone(), first)).collect();
    for file in files.iter().filter(|file| seen.insert(std::ptr::from_ref(file.form()))) {
        if file.form().columns.is_empty() != first.form().columns.is_empty() {
            return Err(Error::invalid(format!("only one of {first} and {file} is a table"))
                .remedy("narrow the glob to files of one kind"));
        }
        for (has, lacks) in [(first, file), (file, first)] {
            let chosen = has.form().columns.iter().filter(|column| !column.is_key);
            if let Some(column) = chosen.into_iter().find(|column| find(lacks, &column.name).is_none()) {
                return Err(Error::invalid(format!("{has} has the column `{}`, but {lacks} does not", column.name))
                    .remedy("name the columns that all the files have, as in `GLOB#a,b`"));
            }
        }
        columns.retain(|(column, _)| find(file, &column.name).is_some());
        for (column, witness) in &mut columns {
            column.cells = match (column.cells, find(file, &column.name).map_or(Cells::Blank, |own| own.cells)) {
                (ours, theirs) if ours == theirs || theirs == Cells::Blank => ours,
                (Cells::Blank, theirs) => {
                    *witness = file;
                    theirs
                }
                (ours, theirs) if column.is_key || ![ours, theirs].contains(&Cells::Numbers) => Cells::Texts,
                (ours, theirs) => {
                    let [ours, theirs] = [ours, theirs].map(|cells| format!("{cells:?}").to_lowercase());
                    return Err(Error::invalid(format!(
                        "the column `{}` holds {ours} in {witness}, but {theirs} in {file}",
                        column.name
                    ))
                    .remedy("correct the odd file, or name the other columns, as in `GLOB#a,b`"));
                }
            };
        }
    }
    let is_numbers = |column: &Column| !column.is_key && matches!(column.cells, Cells::Numbers | Cells::Blank);
    let (numbers, keys): (Vec<Column>, Vec<Column>) =
        columns.into_iter().map(|(column, _)| column).partition(is_numbers);
    let numbers = numbers.into_iter().map(|column| column.name).collect();
    Ok((!first.form().columns.is_empty()).then_some(Columns { numbers, keys, conditions: Vec::new() }))
}

fn find<'a>(file: &File<'a>, name: &str) -> Option<&'a Column> {
    let columns = &file.form().columns;
    table::position(name, columns.iter().map(|column| &*column.name)).map(|at| &columns[at])
}
