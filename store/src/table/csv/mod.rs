//! CSV and TSV as people save them.
//!
//! Indexing looks at every cell of the columns that are used, since any one may show how all are
//! spelled, and leaves blocks of whole rows that can be read in any order.

mod cell;
mod date;
mod gzip;
mod layout;
mod number;
mod parsed;
mod rows;
mod sample;
mod settings;
mod split;
mod tally;
mod text;

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use dunlin_common::pieces::Trait;
use dunlin_common::table::Cells;
use dunlin_common::text::count;
use dunlin_common::{Error, Labels, Result};
use parking_lot::Mutex;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::choose::{Header, Role, Use};
use super::filter::Filter;
use super::{At, Field, Found, Reader, Storage};
use crate::file::{DataFile, damaged};
use crate::formats::Wanted;
use cell::{Look, Missing};
pub use date::Order;
use layout::Layout;
use parsed::Parsed;
use rows::{Sorted, Sorter};
pub use settings::Settings;
use split::{Dialect, Rows};
use tally::{Judge, Tally};
use text::{Chunk, Chunks, Coding, Text};

/// So many rows are gone through column by column.
const BATCH_ROWS: usize = 32;

#[derive(Clone, Serialize, Deserialize)]
pub struct Csv {
    coding: Coding,
    dialect: Dialect,
    /// Offsets in the text: where each block starts, and where the last ends.
    bounds: Vec<u64>,
    /// Where those rows start that are neither data nor blank, in order.
    skipped: Vec<u64>,
    missing: Missing,
    first_year: i16,
    #[serde(skip)]
    parsed: Arc<Parsed>,
}

/// An error whose line is still to be counted.
struct Problem {
    offset: u64,
    message: String,
    remedy: String,
}

impl Problem {
    fn located(self, text: &Text) -> Error {
        let error = |line| Error::invalid(format!("line {line}: {}", self.message)).remedy(self.remedy);
        text.line_of(self.offset).map_or_else(|failure| failure, error)
    }
}

pub fn format_name(head: &[u8]) -> Option<&'static str> {
    if head.starts_with(gzip::MAGIC) {
        return Some("CSV, gzipped");
    }
    (text::is_text(head) || text::is_bare_utf16(head)).then_some("CSV")
}

pub(super) fn index(file: &DataFile, head: &[u8], wanted: Wanted<'_>, settings: Settings) -> Result<Found> {
    let start = At::start(file)?;
    let mut coding = Coding::of(&start, head, settings.encoding)?;
    let mut chunks = coding.chunks(start, file.stamp.bytes);
    let mut layout = Layout::of(chunks.head()?, &settings, wanted.variable)?;
    chunks.skip(layout.data_start);
    let (dialect, mut warnings) = (layout.dialect, std::mem::take(&mut layout.warnings));
    let header = Header::new(layout.headers.iter().map(|written| cell::text(written, dialect.quote)));
    let uses = header.choose(wanted, |at| layout.looks[at] != Look::Number)?;

    let filtered = uses.iter().filter(|column| column.role == Role::Filter).map(|column| column.at).collect();
    // Only a run on local files has words that it may group by.
    let is_read_next = !wanted.options.wanted_keys.is_empty() && file.stamp.bytes >= parsed::FILE_BYTES_MIN;
    let (blocks, mut tallies) =
        survey(chunks, &Sorter { layout: &layout, settings: &settings, filtered }, &uses, is_read_next)?;
    let (missing, first_year) = (settings.missing.clone(), settings.first_year.unwrap_or(date::FIRST_YEAR));
    let mut csv = Csv {
        coding,
        dialect,
        bounds: vec![layout.data_start as u64],
        skipped: Vec::new(),
        missing,
        first_year,
        parsed: Arc::default(),
    };
    let located = |problem: Problem, csv: &Csv| {
        Text::new(&csv.coding, file).map_or_else(|error| error, |text| problem.located(&text))
    };
    let (mut sorted, mut parsed) = (Vec::new(), Parsed::default());
    for (end, block, values) in blocks {
        parsed.blocks.extend(is_read_next.then_some(values));
        let mut block = block.map_err(|problem| located(problem, &csv))?;
        csv.bounds.push(end);
        csv.skipped.append(&mut block.skipped);
        sorted.push(block);
    }
    warnings.extend(row_warnings(&sorted));

    let mut judge = |(&column, tally): (&Use, &Tally)| {
        let (name, layout, settings) = (&header.names[column.at], &layout, &settings);
        let field = Judge { tally, column, name, layout, settings, warnings: &mut warnings }.field();
        Ok((column, field.map_err(|problem| located(problem, &csv))?))
    };
    let conditions = &wanted.options.conditions;
    let (chosen, filters) = uses.split_at(uses.len() - conditions.len());
    let filters: Vec<(Use, Field)> =
        filters.iter().zip(&tallies[chosen.len()..]).map(&mut judge).collect::<Result<_>>()?;
    let rows = match Filter::new(conditions, &filters) {
        filter if filter.is_empty() => sorted.iter().map(|block| block.rows).collect(),
        filter => csv.open(file)?.survey_kept(&filter, chosen, &mut tallies)?,
    };
    let used: Vec<_> =
        chosen.iter().zip(&tallies).map(&mut judge).chain(filters.into_iter().map(Ok)).collect::<Result<_>>()?;
    if is_read_next {
        let kept = |((_, field), tally): (&(Use, Field), &Tally)| tally.gave(field).then_some((field.at, field.cells));
        parsed.columns = used.iter().zip(&tallies).map(kept).collect();
        csv.parsed = Arc::new(parsed);
    }
    let traits = units(&layout, &header.names, &used);
    Ok(Found { names: header.names, used, rows, storage: Storage::Csv(csv), traits, warnings })
}

/// Where a block ends, and what it holds.
type Surveyed = (u64, Result<Sorted, Problem>, Option<parsed::Block>);

/// One thread at a time cuts off a chunk, and goes through it while the next does.
fn survey(mut chunks: Chunks, sorter: &Sorter, uses: &[Use], keeps: bool) -> Result<(Vec<Surveyed>, Vec<Tally>)> {
    let (totals, has_failed) = (Mutex::new(Vec::new()), AtomicBool::new(false));
    let survey = |chunk: Chunk| {
        let mut tallies = vec![Tally::default(); uses.len()];
        let keeps = keeps && parsed::has_room();
        let lines = if keeps { memchr::memchr_iter(b'\n', &chunk.text).count() + 1 } else { 0 };
        let room = |column: &Use| if sorter.layout.looks[column.at] == Look::Word { 0 } else { lines };
        let mut values: Vec<Vec<f64>> = uses.iter().map(|column| Vec::with_capacity(room(column))).collect();
        let mut judge = |cells: &[[&[u8]; BATCH_ROWS]], offsets: &[u64]| {
            let batch = &mut [0.0; BATCH_ROWS][..offsets.len()];
            for ((cells, tally), values) in cells.iter().zip(&mut tallies).zip(&mut values) {
                tally.add_all(&cells[..offsets.len()], offsets, &sorter.settings.missing, batch);
                if values.capacity() > 0 {
                    values.extend_from_slice(batch);
                }
            }
        };
        let (mut cells, mut offsets, mut rows) = (vec![[&[][..]; BATCH_ROWS]; uses.len()], [0; BATCH_ROWS], 0);
        let sorted = sorter.sort(
            &chunk,
            #[inline(always)]
            |row, offset| {
                for (cells, column) in cells.iter_mut().zip(uses) {
                    cells[rows % BATCH_ROWS] = row.cell(column.at);
                }
                offsets[rows] = offset;
                rows = (rows + 1) % BATCH_ROWS;
                if rows == 0 {
                    judge(&cells, &offsets);
                }
            },
        );
        judge(&cells, &offsets[..rows]);
        merge(&mut totals.lock(), tallies);
        has_failed.fetch_or(sorted.is_err(), Relaxed);
        (chunk.offset + chunk.text.len() as u64, sorted, keeps.then(|| parsed::Block::new(values)))
    };
    let first = chunks.next(sorter.layout.dialect)?;
    if first.is_last {
        return Ok((vec![survey(first)], totals.into_inner()));
    }
    let (mut is_over, mut failure) = (false, None);
    let rest = std::iter::from_fn(|| {
        (!is_over && !has_failed.load(Relaxed)).then_some(())?;
        let chunk = chunks.next(sorter.layout.dialect).map_err(|error| failure = Some(error)).ok();
        is_over = chunk.as_ref().is_none_or(|chunk| chunk.is_last);
        chunk
    });
    let mut blocks: Vec<Surveyed> = std::iter::once(first).chain(rest).par_bridge().map(survey).collect();
    blocks.sort_by_key(|(end, ..)| *end);
    // How far the cutting got after a bad row depends on the threads, so that row comes first.
    failure.filter(|_| !has_failed.into_inner()).map_or(Ok((blocks, totals.into_inner())), Err)
}

fn merge(totals: &mut Vec<Tally>, tallies: Vec<Tally>) {
    if totals.is_empty() {
        *totals = tallies;
    } else {
        totals.iter_mut().zip(tallies).for_each(|(total, tally)| total.merge(tally));
    }
}

fn row_warnings(blocks: &[Sorted]) -> impl Iterator<Item = String> {
    let left_out = blocks.iter().find_map(|block| block.left_out.1.as_ref()).map(|first| {
        let rows = count(blocks.iter().map(|block| block.left_out.0).sum(), "row");
        format!("{rows} of totals or notes left out, starting with `{first}`")
    });
    let doubtful = blocks.iter().find_map(|block| block.doubtful.as_ref()).map(|first| {
        format!("`{first}` was taken as data, though it may be a total: `--csv` takes `totals=keep`, `totals=drop` and `footer=ROWS`")
    });
    left_out.into_iter().chain(doubtful)
}

/// What a row of units says of the columns of numbers.
fn units(layout: &Layout, names: &[String], used: &[(Use, Field)]) -> Vec<Trait> {
    let numbers = used.iter().filter(|(_, field)| field.cells == Cells::Numbers);
    let stated = |(Use { at, .. }, _): &(Use, Field)| {
        let units = layout.units.get(*at).filter(|units| !units.is_empty())?;
        Some(Trait::units_of(&names[*at], units.trim_matches(['(', ')', '[', ']'])))
    };
    numbers.filter_map(stated).collect()
}

impl Csv {
    pub(super) fn open(&self, file: &DataFile) -> Result<Open<'_>> {
        Ok(Open { csv: self, text: Text::new(&self.coding, file)? })
    }

    /// Of a cell as it is written. Empty if it is missing.
    pub(super) fn text<'a>(&self, written: &'a [u8]) -> Cow<'a, str> {
        let quote = self.dialect.quote;
        if self.missing.has_text(cell::bare(written, quote)) { "".into() } else { cell::borrowed_text(written, quote) }
    }
}

pub(super) struct Open<'a> {
    csv: &'a Csv,
    text: Text<'a>,
}

impl Open<'_> {
    /// Hands each of a block's rows of data to `take`, with its offset.
    fn rows(&self, block: usize, mut take: impl FnMut(&Rows, u64)) -> Result<()> {
        let Csv { bounds, skipped, dialect, .. } = self.csv;
        let text = self.text.read(bounds[block]..bounds[block + 1])?;
        let mut skipped = skipped[skipped.partition_point(|&offset| offset < bounds[block])..].iter().peekable();
        let mut row = Rows::new(&text, *dialect);
        while row.advance().map_err(|_| damaged("its rows are not those that were indexed"))? {
            let offset = bounds[block] + row.line.start as u64;
            if skipped.next_if_eq(&&offset).is_none() && !row.is_blank() {
                take(&row, offset);
            }
        }
        Ok(())
    }

    /// Hands a block's cells of these fields to `take`, as they are written, and counts its rows.
    pub(super) fn written_cells(&self, block: usize, fields: &[Field], mut take: impl FnMut(&[u8])) -> Result<usize> {
        let mut rows = 0;
        self.rows(block, |row, _| {
            rows += 1;
            fields.iter().for_each(|field| take(row.written_cell(field.at as usize)));
        })?;
        Ok(rows)
    }

    /// Counts the rows that each block keeps. An odd cell in another row does not count against its column.
    fn survey_kept(&self, filter: &Filter, chosen: &[Use], tallies: &mut [Tally]) -> Result<Vec<usize>> {
        let mixed: Vec<usize> = (0..chosen.len()).filter(|&at| tallies[at].is_mixed()).collect();
        let totals = Mutex::new(mixed.iter().map(|&at| tallies[at].spelling()).collect());
        let survey = |block: usize| {
            let (kept, _) = filter.mask(self, block, &[])?;
            if !mixed.is_empty() {
                let (mut tallies, mut kept) = (vec![Tally::default(); mixed.len()], kept.iter());
                self.rows(block, |row, offset| {
                    if kept.next() == Some(&true) {
                        for (&at, tally) in mixed.iter().zip(&mut tallies) {
                            tally.add(row.cell(chosen[at].at), offset, &self.csv.missing);
                        }
                    }
                })?;
                merge(&mut totals.lock(), tallies);
            }
            Ok(kept.iter().filter(|&&kept| kept).count())
        };
        let rows = (0..self.csv.bounds.len() - 1).into_par_iter().map(survey).collect();
        mixed.iter().zip(totals.into_inner()).for_each(|(&at, tally)| tallies[at] = tally);
        rows
    }

    fn parse(&self, block: usize, fields: &[Field]) -> Result<(usize, Vec<Labels>)> {
        let Csv { missing, first_year, .. } = self.csv;
        let (mut rows, mut columns) = (0, fields.iter().map(Field::no_cells).collect::<Vec<_>>());
        self.rows(block, |row, _| {
            rows += 1;
            for (&Field { at, cells, spelling }, column) in fields.iter().zip(&mut columns) {
                let cell = row.cell(at as usize);
                // Indexing found that whatever does not parse is missing, or in a row that is not kept.
                match column {
                    Labels::Texts(texts) => texts.push(self.csv.text(row.written_cell(at as usize)).into()),
                    Labels::Numbers(numbers) if missing.has_spelling(cell) => numbers.push(f64::NAN),
                    Labels::Numbers(times) if cells == Cells::Times => {
                        let time = date::parse(cell).and_then(|date| date.seconds(spelling.order, *first_year));
                        times.push(time.unwrap_or(f64::NAN));
                    }
                    Labels::Numbers(numbers) => {
                        let number = number::parse(cell, spelling.decimal_comma).filter(|&x| !missing.has_number(x));
                        numbers.push(number.unwrap_or(f64::NAN));
                    }
                    Labels::Positions(_) => unreachable!("cells are numbers or texts"),
                }
            }
        })?;
        Ok((rows, columns))
    }
}

impl Reader for Open<'_> {
    fn read(&self, block: usize, fields: &[Field]) -> Result<(usize, Vec<Labels>)> {
        let known: Vec<Option<&[f64]>> = fields.iter().map(|field| self.csv.parsed.get(block, field)).collect();
        let rest: Vec<Field> =
            fields.iter().zip(&known).filter(|(_, known)| known.is_none()).map(|(field, _)| *field).collect();
        let (rows, parsed) = match known.first() {
            Some(Some(values)) if rest.is_empty() => (values.len(), Vec::new()),
            _ => self.parse(block, &rest)?,
        };
        let mut parsed = parsed.into_iter();
        let column =
            |known: Option<&[f64]>| known.map(|values| Labels::Numbers(values.into())).or_else(|| parsed.next());
        Ok((rows, known.into_iter().filter_map(column).collect()))
    }
}
