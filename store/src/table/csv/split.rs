//! Splits text into rows and cells, in place and 64 bytes at a time.
//!
//! The `csv` crate copies every cell, and lets a quote that is never closed swallow the rows after it.

use std::ops::Range;

use multiversion::multiversion;
use serde::{Deserialize, Serialize};
use wide::u8x16;

use super::cell;

pub const COLUMNS_MAX: usize = 1 << 17;

const LANES: usize = 64;
/// Marks are listed for this much text at once. The loop over a row's is then the same from row to row.
const WINDOW_BYTES: usize = 1024;
/// So many are listed without asking whether there are any left, which could not be predicted.
const MARKS_AT_ONCE: usize = 12;

type Marks = [u16; WINDOW_BYTES + MARKS_AT_ONCE];

/// A line end stands for a delimiter or a quote that the file does not have.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Dialect {
    pub delimiter: u8,
    pub quote: u8,
}

/// Why a text cannot be split beyond some position.
#[derive(Clone, Copy)]
pub enum Flaw {
    OpenQuote(usize),
    TooWide(usize),
}

/// Empty lines are passed over.
pub struct Rows<'a> {
    text: &'a [u8],
    dialect: Dialect,
    /// The delimiter, unless only the ends of rows are wanted.
    splits_at: u8,
    /// Where the window's delimiters, quotes and line ends are, counted from `base`.
    marks: Marks,
    /// Those that have not been looked at.
    unseen: Range<usize>,
    base: usize,
    /// The current row, without its line end.
    pub line: Range<usize>,
    next_start: usize,
    cells: Vec<&'a [u8]>,
}

impl<'a> Rows<'a> {
    pub fn new(text: &'a [u8], dialect: Dialect) -> Self {
        Self::splitting(text, dialect, dialect.delimiter)
    }

    /// Each row comes as one cell.
    pub fn whole(text: &'a [u8], dialect: Dialect) -> Self {
        Self::splitting(text, dialect, b'\n')
    }

    fn splitting(text: &'a [u8], dialect: Dialect, splits_at: u8) -> Self {
        let (marks, cells) = ([0; _], Vec::new());
        let mut rows =
            Self { text, dialect, splits_at, marks, unseen: 0..0, base: 0, line: 0..0, next_start: 0, cells };
        rows.load();
        rows
    }

    /// The current row's cells as they are written, with their spaces and quotes.
    pub fn cells(&self) -> &[&'a [u8]] {
        &self.cells
    }

    pub fn written(&self) -> &'a [u8] {
        &self.text[self.line.clone()]
    }

    /// Empty if the row is too short.
    #[inline(always)]
    pub fn written_cell(&self, at: usize) -> &'a [u8] {
        self.cells.get(at).copied().unwrap_or_default()
    }

    /// Without spaces and quotes around it.
    #[inline(always)]
    pub fn cell(&self, at: usize) -> &'a [u8] {
        cell::bare(self.written_cell(at), self.dialect.quote)
    }

    /// In a table of one column, `""` is how a missing value is written.
    #[inline(always)]
    pub fn is_blank(&self) -> bool {
        !self.written_cell(0).first().is_some_and(u8::is_ascii_alphanumeric) && self.has_only_blanks()
    }

    fn has_only_blanks(&self) -> bool {
        match self.cells[..] {
            [only] => cell::trim(only).is_empty(),
            _ => (0..self.cells.len()).all(|at| self.cell(at).is_empty()),
        }
    }

    /// Moves to the next row, if there is one.
    #[inline(always)]
    pub fn advance(&mut self) -> Result<bool, Flaw> {
        self.cells.clear();
        let (text, delimiter, mut start) = (self.text, self.splits_at, self.next_start);
        let splits_plainly = delimiter != b' ' && delimiter != b'\n';
        self.line.start = start;
        while start <= text.len() {
            // Most marks are delimiters, and this loop keeps what they need in registers.
            let (mut marks, base) = (&self.marks[self.unseen.clone()], self.base);
            while splits_plainly && let [mark, rest @ ..] = marks {
                let at = base + usize::from(*mark);
                if text[at] != delimiter {
                    if text[at] == b'\n' && (1..COLUMNS_MAX).contains(&self.cells.len()) {
                        self.cells.push(&text[start..at]);
                        (self.unseen.start, self.line.end, self.next_start) =
                            (self.unseen.end - rest.len(), at, at + 1);
                        return Ok(true);
                    }
                    // So too a cell in quotes that has no mark between them.
                    let [close, rest @ ..] = rest else { break };
                    let (close, quote) = (base + usize::from(*close), self.dialect.quote);
                    let is_pair = text[at] == quote && quote != b'\n' && at == start && text[close] == quote;
                    if !is_pair || text.get(close + 1) == Some(&quote) {
                        break;
                    }
                    marks = rest;
                    continue;
                }
                self.cells.push(&text[start..at]);
                (start, marks) = (at + 1, rest);
            }
            self.unseen.start = self.unseen.end - marks.len();
            let at = self.next_mark();
            let byte = text.get(at).copied().unwrap_or(b'\n');
            let ends_row = byte == b'\n' || byte == b'\r';
            if !ends_row && byte != self.splits_at {
                self.pass_quoted(at)?;
                continue;
            }
            if ends_row && at == self.line.start {
                self.line.start += 1;
            } else if at > start || self.splits_at != b' ' {
                self.cells.push(&text[start..at]);
            }
            start = at + 1;
            if self.cells.len() > COLUMNS_MAX {
                return Err(Flaw::TooWide(self.line.start));
            }
            if ends_row && !self.cells.is_empty() {
                (self.line.end, self.next_start) = (at, start);
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A quote opens only at the start of a cell: elsewhere it stands for inches or seconds.
    fn pass_quoted(&mut self, open: usize) -> Result<(), Flaw> {
        let Dialect { delimiter, quote } = self.dialect;
        let is_space = |byte: &&u8| **byte == b' ' && delimiter != b' ';
        let is_edge = |byte: Option<&u8>| byte.is_none_or(|&byte| [delimiter, b'\n', b'\r'].contains(&byte));
        if !is_edge(self.text[..open].iter().rev().find(|byte| !is_space(byte))) {
            return Ok(());
        }
        let mut spans_lines = false;
        loop {
            let at = self.next_mark();
            match self.text.get(at) {
                None => return Err(Flaw::OpenQuote(open)),
                Some(b'\n' | b'\r') => spans_lines = true,
                Some(&byte) if byte != quote => {}
                Some(_) if self.text.get(at + 1) == Some(&quote) => _ = self.next_mark(),
                // A stray quote that the next quoted cell seems to close would hide the rows between.
                Some(_) if spans_lines && !is_edge(self.text[at + 1..].iter().find(|byte| !is_space(byte))) => {
                    return Err(Flaw::OpenQuote(open));
                }
                Some(_) => return Ok(()),
            }
        }
    }

    /// The position of the next delimiter, quote or line end, or else the text's length.
    #[inline(always)]
    fn next_mark(&mut self) -> usize {
        loop {
            if let Some(mark) = self.unseen.next() {
                return self.base + usize::from(self.marks[mark]);
            }
            if self.base + WINDOW_BYTES >= self.text.len() {
                return self.text.len();
            }
            self.base += WINDOW_BYTES;
            self.load();
        }
    }

    fn load(&mut self) {
        let window = &self.text[self.base..self.text.len().min(self.base + WINDOW_BYTES)];
        self.unseen = 0..list_marks(window, [self.splits_at, self.dialect.quote, b'\n', b'\r'], &mut self.marks);
    }
}

/// Gives their count.
#[multiversion(targets("x86_64+avx2+bmi1+popcnt"))]
fn list_marks(window: &[u8], wanted: [u8; 4], marks: &mut Marks) -> usize {
    let ((whole, rest), mut padded) = (window.as_chunks::<LANES>(), [0; LANES]);
    padded[..rest.len()].copy_from_slice(rest);
    let (wanted, mut count) = (wanted.map(u8x16::splat), 0);
    for nth in 0..window.len().div_ceil(LANES) {
        let (bytes, valid) = whole.get(nth).map_or((&padded, (1 << rest.len()) - 1), |bytes| (bytes, u64::MAX));
        let mut mask = 0;
        for (at, &sixteen) in bytes.as_chunks::<16>().0.iter().enumerate() {
            let [a, b, c, d] = wanted.map(|mark| mark.simd_eq(u8x16::from_array(sixteen)));
            mask |= u64::from((a | b | c | d).to_bitmask()) << (16 * at);
        }
        mask &= valid;
        let end = count + mask.count_ones() as usize;
        while count < end {
            for mark in &mut marks[count..count + MARKS_AT_ONCE] {
                *mark = (nth * LANES) as u16 + mask.trailing_zeros() as u16;
                mask &= mask.wrapping_sub(1);
            }
            count += MARKS_AT_ONCE;
        }
        count = end;
    }
    count
}

/// Where the last whole row ends, after its line end.
pub fn last_row_end(text: &[u8], dialect: Dialect) -> Option<usize> {
    if dialect.quote == b'\n' || memchr::memchr(dialect.quote, text).is_none() {
        return memchr::memrchr2(b'\n', b'\r', text).map(|at| at + 1);
    }
    let from = |start: usize| {
        let (mut rows, mut end) = (Rows::whole(&text[start..], dialect), None);
        while rows.advance().unwrap_or(false) && start + rows.line.end < text.len() {
            end = Some(start + rows.line.end + 1);
        }
        end
    };
    late_row_start(text, dialect).and_then(from).or_else(|| from(0))
}

/// The start of the last whole line with a quote, if its first quote could not close a cell from the line before.
fn late_row_start(text: &[u8], Dialect { delimiter, quote }: Dialect) -> Option<usize> {
    let line_start = |at: usize| memchr::memrchr2(b'\n', b'\r', &text[..at]).map(|end| end + 1);
    let start = line_start(memchr::memrchr(quote, &text[..line_start(text.len())?])?)?;
    let next = text.get(start + memchr::memchr(quote, &text[start..])? + 1)?;
    (![delimiter, quote, b' ', b'\n', b'\r'].contains(next)).then_some(start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_what_the_csv_crate_writes() {
        let (mut rng, dialect) = (fastrand::Rng::with_seed(1), Dialect { delimiter: b',', quote: b'"' });
        for _ in 0..300 {
            let (height, width) = (rng.usize(1..60), rng.usize(1..6));
            let mut text = || {
                let inner: String = (0..rng.usize(..30))
                    .map(|_| rng.choice("ab, \"\r\né".chars().collect::<Vec<_>>()).unwrap())
                    .collect();
                format!("<{inner}>")
            };
            let table: Vec<Vec<String>> = (0..height).map(|_| (0..width).map(|_| text()).collect()).collect();
            let mut writer = csv::Writer::from_writer(Vec::new());
            table.iter().for_each(|row| writer.write_record(row).unwrap());
            let bytes = writer.into_inner().unwrap();
            let cut = last_row_end(&bytes[..rng.usize(..bytes.len())], dialect).unwrap_or(0);
            let mut read: Vec<Vec<String>> = Vec::new();
            for half in [&bytes[..cut], &bytes[cut..]] {
                let mut rows = Rows::new(half, dialect);
                while rows.advance().ok().unwrap() {
                    read.push(rows.cells().iter().map(|written| cell::text(written, b'"')).collect());
                }
            }
            assert_eq!(read, table);
        }
    }
}
