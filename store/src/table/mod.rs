//! Tables, in CSV or Parquet: what is known of a file once it is indexed, and reading its rows.
//!
//! Each format cuts its rows into blocks and gives a block's columns. The rest is the same for both.

mod choose;
mod csv;
mod cursors;
mod filter;
mod parquet;
mod set;

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use dunlin_common::calendar::Calendar;
use dunlin_common::pieces::{Form, Trait};
use dunlin_common::table::{Cells, Column, ROW, position};
use dunlin_common::{Coord, Error, Labels, Result};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::file::{DataFile, damaged};
use crate::formats::Wanted;
use crate::source::{Blocks, Source, Variable};
use choose::{Role, Use};
use filter::Filter;

/// From here on, neighbouring integers share a float64.
const EXACT_END: u64 = 1 << 53;

#[derive(Clone, Serialize, Deserialize)]
pub struct Table {
    /// A line for each field. One text takes a fraction of the memory, and there may be 100,000 files.
    names: String,
    fields: Vec<Field>,
    filter: Filter,
    /// For each block, the rows that are kept up to its end.
    row_ends: Vec<usize>,
    storage: Storage,
}

/// A column of the file, and how to read it.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Field {
    at: u32,
    cells: Cells,
    spelling: Spelling,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Spelling {
    decimal_comma: bool,
    order: csv::Order,
    /// Its integers are amounts, so they may be rounded. Otherwise they may be identifiers.
    may_round: bool,
}

#[derive(Clone, Serialize, Deserialize)]
enum Storage {
    Csv(csv::Csv),
    Parquet(parquet::Parquet),
}

/// An open file. Several threads may read at once.
trait Reader: Send + Sync {
    /// The number of rows in a block, and their cells: texts for `Cells::Texts`, and otherwise numbers.
    fn read(&self, block: usize, fields: &[Field]) -> Result<(usize, Vec<Labels>)>;
}

/// What a format found in a file.
struct Found {
    /// Of all its columns.
    names: Vec<String>,
    used: Vec<(Use, Field)>,
    /// For each block, the rows that are kept.
    rows: Vec<usize>,
    storage: Storage,
    traits: Vec<Trait>,
    warnings: Vec<String>,
}

/// The format's name, if a file that starts so is to be read as a table.
pub fn format_name(head: &[u8]) -> Option<&'static str> {
    if parquet::recognises(head) { Some("Parquet") } else { csv::format_name(head) }
}

pub fn describe(file: &DataFile, head: &[u8], wanted: Wanted<'_>) -> Result<Variable> {
    let settings = csv::Settings::parse(&wanted.options.csv)?;
    let Found { names, used, rows, storage, traits, warnings } = if parquet::recognises(head) {
        parquet::index(file, wanted)?
    } else {
        csv::index(file, head, wanted, settings)?
    };
    let filter = Filter::new(&wanted.options.conditions, &used);
    let (columns, fields): (Vec<Column>, Vec<Field>) = (used.iter())
        .filter(|(column, field)| column.role.lists(field.cells))
        .map(|&(Use { at, role, .. }, field)| {
            let is_key = matches!(role, Role::Key | Role::Clock);
            (Column { name: names[at].clone(), cells: field.cells, is_key }, field)
        })
        .unzip();
    let row_ends: Vec<usize> = (rows.iter())
        .scan(0, |end, rows| {
            *end += rows;
            Some(*end)
        })
        .collect();
    let names = columns.iter().map(|column| &*column.name).collect::<Vec<_>>().join("\n");
    let table = Table { names, fields, filter, row_ends, storage };
    Ok(Variable {
        form: Form {
            variable: wanted.variable.unwrap_or("").into(),
            dims: vec![ROW.into()],
            units: None,
            columns,
            traits,
        },
        shape: vec![table.rows()],
        coords: Vec::new(),
        source: Source::Table(Box::new(table)),
        warnings,
    })
}

impl Table {
    fn rows(&self) -> usize {
        self.row_ends.last().copied().unwrap_or(0)
    }

    fn span(&self, block: usize) -> Range<usize> {
        block.checked_sub(1).map_or(0, |before| self.row_ends[before])..self.row_ends[block]
    }

    fn check_rows(&self, block: usize, found: usize) -> Result<()> {
        if found == self.span(block).len() { Ok(()) } else { Err(damaged("its rows are not those that were indexed")) }
    }

    /// The fields of these names, to be read as these kinds.
    fn find<'a>(&self, columns: impl Iterator<Item = (&'a str, Cells)>) -> Result<Vec<Field>> {
        let exact: HashMap<&str, usize> = self.names.lines().zip(0..).collect();
        let find = |(name, cells): (&str, Cells)| {
            let at = exact.get(name).copied().or_else(|| position(name, self.names.lines()));
            let field = self.fields[at.ok_or_else(|| Error::invalid(format!("there is no column `{name}`")))?];
            if cells != field.cells && cells != Cells::Texts && field.cells != Cells::Blank {
                return Err(Error::invalid(format!("the column `{name}` does not hold what it does in other files"))
                    .remedy("leave the file out of the pattern, or name only the columns that you need after `#`"));
            }
            Ok(Field { cells, ..field })
        };
        columns.map(find).collect()
    }

    fn open(&self, file: &DataFile, fields: Vec<Field>) -> Result<Open<'_>> {
        let reader: Box<dyn Reader> = match &self.storage {
            Storage::Csv(csv) => Box::new(csv.open(file)?),
            Storage::Parquet(parquet) => Box::new(parquet.open(file)?),
        };
        Ok(Open { table: self, shape: [self.rows(), fields.len()], fields, reader })
    }

    /// The matrix of these columns of numbers.
    pub fn blocks(&self, file: &DataFile, columns: &[String]) -> Result<Box<dyn Blocks + '_>> {
        Ok(Box::new(self.open(file, self.find(columns.iter().map(|name| (&**name, Cells::Numbers)))?)?))
    }

    pub fn read_keys(&self, file: &DataFile, keys: &[Column]) -> Result<Vec<Coord>> {
        let open = self.open(file, self.find(keys.iter().map(|key| (&*key.name, key.cells)))?)?;
        let mut whole: Vec<Labels> = open.fields.iter().map(Field::no_cells).collect();
        let blocks = (0..self.row_ends.len()).into_par_iter().map(|block| open.columns(block));
        for columns in blocks.collect::<Result<Vec<_>>>()? {
            for pair in whole.iter_mut().zip(columns) {
                match pair {
                    (Labels::Texts(all), Labels::Texts(more)) => all.extend(more),
                    (Labels::Numbers(all), Labels::Numbers(more)) => all.extend(more),
                    _ => unreachable!("a field is read in one way"),
                }
            }
        }
        Ok(keys.iter().zip(whole).map(|(key, labels)| coord(&key.name, key.cells, labels)).collect())
    }
}

impl Field {
    fn no_cells(&self) -> Labels {
        if self.cells == Cells::Texts { Labels::Texts(Vec::new()) } else { Labels::Numbers(Vec::new()) }
    }
}

fn coord(name: &str, cells: Cells, labels: Labels) -> Coord {
    let calendar = (cells == Cells::Times).then_some(Calendar::ProlepticGregorian);
    Coord { name: name.into(), calendar, ..Coord::along(ROW, labels) }
}

/// Some columns of a table that is being read.
struct Open<'a> {
    table: &'a Table,
    fields: Vec<Field>,
    shape: [usize; 2],
    reader: Box<dyn Reader + 'a>,
}

impl Open<'_> {
    fn columns(&self, block: usize) -> Result<Vec<Labels>> {
        if self.table.span(block).is_empty() || self.fields.is_empty() {
            return Ok(self.fields.iter().map(Field::no_cells).collect());
        }
        let columns = self.table.filter.read(&*self.reader, block, &self.fields)?;
        columns.iter().try_for_each(|column| self.table.check_rows(block, column.len()))?;
        Ok(columns)
    }
}

impl Blocks for Open<'_> {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn count(&self) -> usize {
        self.table.row_ends.len()
    }

    fn region(&self, block: usize) -> Vec<Range<usize>> {
        vec![self.table.span(block), 0..self.fields.len()]
    }

    fn read(&self, _: &DataFile, block: usize, values: &mut [f64]) -> Result<()> {
        let width = self.fields.len();
        for (at, column) in self.columns(block)?.iter().enumerate() {
            let numbers = column.numbers().expect("read as numbers");
            if width == 1 {
                values.copy_from_slice(&numbers);
            } else {
                values.chunks_exact_mut(width).zip(&*numbers).for_each(|(row, number)| row[at] = *number);
            }
        }
        Ok(())
    }
}

/// A position in a file that other threads read too.
#[derive(Clone)]
struct At {
    file: Arc<File>,
    offset: u64,
}

impl At {
    fn start(file: &DataFile) -> Result<Self> {
        Ok(Self { file: Arc::new(file.handle.try_clone()?), offset: 0 })
    }
}

impl Read for At {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(bytes, self.offset).inspect(|&read| self.offset += read as u64)
    }
}
