//! Parquet. The footer says all that indexing needs, unless `--where` has rows to count.

mod column;
mod pages;

use ::parquet::errors::ParquetError;
use ::parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use ::parquet::file::statistics::Statistics;
use dunlin_common::table::Cells;
use dunlin_common::{Error, Labels, Result};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::choose::{Header, Role, Use};
use super::cursors::Cursors;
use super::filter::Filter;
use super::{At, EXACT_END, Field, Found, Reader, Spelling, Storage};
use crate::file::{DataFile, damaged};
use crate::formats::Wanted;
use column::{Column, Meaning};
use pages::Bytes;

/// A block has about this many cells, which stay in a core's cache...
const BLOCK_CELLS: usize = 1 << 16;
/// ...but never fewer rows than this.
const BLOCK_ROWS_MIN: usize = 1 << 11;
/// Runs of one value take next to no room, so a file's size does not bound its rows.
const ROWS_MAX: u64 = 1 << 34;

#[derive(Clone, Serialize, Deserialize)]
pub struct Parquet {
    block_rows: usize,
}

pub fn recognises(head: &[u8]) -> bool {
    // No text has the control character with which a page or a footer starts.
    matches!(head, [b'P', b'A', b'R', b'1' | b'E', rest @ ..] if rest.is_empty() || rest.iter().any(|&byte| byte < b'\t' || byte == 0x15))
}

pub(super) fn index(file: &DataFile, wanted: Wanted<'_>) -> Result<Found> {
    let footer = footer(file)?;
    let schema = footer.file_metadata().schema_descr();
    let roots = schema.root_schema().get_fields();
    let mut leaves = vec![None; roots.len()];
    for (leaf, column) in schema.columns().iter().enumerate() {
        let is_flat = column.path().parts().len() == 1 && column.max_rep_level() == 0;
        leaves[schema.get_column_root_idx(leaf)] = is_flat.then(|| (leaf, Meaning::of(column)));
    }
    let header = Header::new(roots.iter().map(|root| root.name().into()));
    let holds_times = |at: usize| matches!(leaves[at], Some((_, Ok(meaning))) if Role::Clock.lists(meaning.cells()));
    let mut warnings = Vec::new();
    let field = |column: Use| {
        let refused = |kind: &str| {
            Error::invalid(format!("the column `{}` holds {kind}, which are not supported", header.names[column.at]))
                .remedy("name the columns that you need after `#`")
        };
        let (leaf, meaning) = leaves[column.at].ok_or_else(|| refused("lists, maps or structures"))?;
        let (meaning, may_round) = (meaning.map_err(refused)?, column.role == Role::Only);
        let is_long = column.role != Role::Index && has_long_integers(&footer, leaf, meaning);
        if is_long && matches!(column.role, Role::Only | Role::Named) {
            let fate = if may_round { "were rounded: `--as set` reads them as texts" } else { "were read as texts" };
            let name = &header.names[column.at];
            warnings.push(format!("the column `{name}` has integers of 2^53 or more, which {fate}"));
        }
        let cells = if is_long && !may_round { Cells::Texts } else { meaning.cells() };
        Ok((column, Field { at: leaf as u32, cells, spelling: Spelling { may_round, ..Spelling::default() } }))
    };
    let used: Vec<(Use, Field)> = header.choose(wanted, holds_times)?.into_iter().map(field).collect::<Result<_>>()?;

    let parquet = Parquet { block_rows: (BLOCK_CELLS / used.len().max(1)).max(BLOCK_ROWS_MIN) };
    let (open, filter) = (parquet.with_footer(file, footer)?, Filter::new(&wanted.options.conditions, &used));
    let rows = if filter.is_empty() {
        open.blocks.iter().map(|block| block.rows).collect()
    } else {
        let kept = |block| Ok(filter.mask(&open, block, &[])?.0.iter().filter(|&&kept| kept).count());
        (0..open.blocks.len()).into_par_iter().map(kept).collect::<Result<_>>()?
    };
    Ok(Found { names: header.names, used, rows, storage: Storage::Parquet(parquet), traits: Vec::new(), warnings })
}

fn footer(file: &DataFile) -> Result<ParquetMetaData> {
    let mut ending = [0; 4];
    file.read_at(file.stamp.bytes.saturating_sub(4), &mut ending)?;
    match &ending {
        b"PAR1" => {}
        b"PARE" => {
            return Err(Error::invalid("the file is encrypted Parquet, which is not supported").remedy("decrypt it"));
        }
        _ => return Err(damaged("it is truncated: it does not end in a Parquet footer")),
    }
    let bytes = Bytes::whole(At::start(file)?, file.stamp.bytes);
    let footer = ParquetMetaDataReader::new().parse_and_finish(&bytes).map_err(failed)?;
    let mut rows = 0u64;
    for group in footer.row_groups() {
        let is_flat =
            |column: &&::parquet::file::metadata::ColumnChunkMetaData| column.column_descr().max_rep_level() == 0;
        if group.num_rows() < 0
            || group.columns().iter().filter(is_flat).any(|column| column.num_values() != group.num_rows())
        {
            return Err(damaged("its columns differ in length"));
        }
        rows = rows.saturating_add(group.num_rows() as u64);
    }
    if rows != footer.file_metadata().num_rows() as u64 {
        return Err(damaged("its row groups do not add up to its number of rows"));
    }
    if rows > ROWS_MAX {
        return Err(Error::invalid(format!("the file is over the limit of {ROWS_MAX} rows")).remedy("split it"));
    }
    Ok(footer)
}

fn has_long_integers(footer: &ParquetMetaData, leaf: usize, meaning: Meaning) -> bool {
    let Meaning::Integer { is_signed } = meaning else { return false };
    let is_long = |&end: &i64| if is_signed { end.unsigned_abs() } else { end as u64 } >= EXACT_END;
    footer.row_groups().iter().any(|group| match group.column(leaf).statistics() {
        Some(Statistics::Int64(range)) => range.min_opt().into_iter().chain(range.max_opt()).any(is_long),
        _ => false,
    })
}

fn failed(error: ParquetError) -> Error {
    match error {
        ParquetError::NYI(what) => {
            Error::invalid(format!("the file uses a part of Parquet that is not supported: {what}"))
                .remedy("write it again with the usual encodings, and snappy, gzip, zstd, lz4 or brotli")
        }
        other => damaged(other),
    }
}

impl Parquet {
    pub(super) fn open(&self, file: &DataFile) -> Result<Open> {
        self.with_footer(file, footer(file)?)
    }

    fn with_footer(&self, file: &DataFile, footer: ParquetMetaData) -> Result<Open> {
        let (mut blocks, mut group_start) = (Vec::new(), 0);
        for (group, metadata) in footer.row_groups().iter().enumerate() {
            let len = metadata.num_rows() as usize;
            let block = |first| Block { group, group_start, first, rows: self.block_rows.min(len - first) };
            blocks.extend((0..len).step_by(self.block_rows).map(block));
            group_start += len as u64;
        }
        Ok(Open { bytes: Bytes::whole(At::start(file)?, file.stamp.bytes), footer, blocks, cursors: Cursors::new() })
    }
}

/// Rows of one row group.
struct Block {
    group: usize,
    /// The rows in the groups before.
    group_start: u64,
    first: usize,
    rows: usize,
}

/// It is always asked for the same fields.
pub(super) struct Open {
    bytes: Bytes,
    footer: ParquetMetaData,
    blocks: Vec<Block>,
    cursors: Cursors<Vec<Column>>,
}

impl Reader for Open {
    fn read(&self, block: usize, fields: &[Field]) -> Result<(usize, Vec<Labels>)> {
        let &Block { group, group_start, first, rows } =
            self.blocks.get(block).ok_or_else(|| damaged("its rows are not those that were indexed"))?;
        let (group, start) = (self.footer.row_group(group), group_start + first as u64);
        let open = |field: &Field| Column::open(&self.bytes, group.column(field.at as usize));
        let (position, mut columns) = match self.cursors.take(group_start, start) {
            Some(cursor) => cursor,
            None => (group_start, fields.iter().map(open).collect::<Result<_>>()?),
        };
        let read = |(column, field): (&mut Column, &Field)| column.read((start - position) as usize, rows, field);
        let labels = columns.iter_mut().zip(fields).map(read).collect::<Result<_>>()?;
        if first + rows < group.num_rows() as usize {
            self.cursors.put(start + rows as u64, columns);
        }
        Ok((rows, labels))
    }
}
