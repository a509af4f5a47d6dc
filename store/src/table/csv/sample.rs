//! A file's first rows as one delimiter splits them: how well that fits, and which row is the header.

use std::collections::BTreeMap;

use dunlin_common::table::same_name;

use super::cell::{self, Look};
use super::settings::Settings;
use super::split::{Dialect, Rows};
use crate::table::choose::without_units;

/// Titles may take up to half of these. Comments do not count.
const SAMPLE_ROWS: usize = 200;
/// The last of them tell what each column holds.
const JUDGED_ROWS: usize = 32;
/// A small table's title, header, units and footer may outnumber its data by this much.
const LABEL_ROWS: usize = 3;

/// In order of preference, since a comma is the likeliest to be a part of a cell. The last stands for none.
pub const DELIMITERS: [u8; 5] = *b"\t;|,\n";

const UNITS: [&str; 40] = [
    "c", "f", "k", "m", "mm", "cm", "km", "in", "ft", "s", "ms", "min", "h", "d", "g", "mg", "kg", "l", "ml", "pa",
    "hpa", "kpa", "mb", "mbar", "dbar", "ppm", "ppb", "psu", "w", "kw", "kwh", "mph", "knots", "kelvin", "celsius",
    "percent", "unit", "units", "utc", "inches",
];

pub struct Row<'a> {
    start: usize,
    /// No empty line or comment lies between it and the row before.
    follows: bool,
    pub line: &'a [u8],
    pub written: Vec<&'a [u8]>,
    pub cells: Vec<&'a [u8]>,
}

impl Row<'_> {
    pub fn end(&self) -> usize {
        self.start + self.line.len()
    }

    pub fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// Without the empty cells at its end.
    pub fn reach(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }
}

/// The first rows, as one delimiter splits them.
pub struct Sample<'a> {
    pub dialect: Dialect,
    pub settings: &'a Settings,
    /// What follows `#`.
    named: Option<&'a str>,
    pub rows: Vec<Row<'a>>,
    /// The last comment before them, which may be the header.
    pub comment: Option<Row<'a>>,
    /// The commonest number of cells, and how many rows have it.
    pub width: usize,
    pub support: usize,
    /// How many columns those rows fill.
    filled: usize,
    looks: Vec<Look>,
}

impl<'a> Sample<'a> {
    pub fn new(head: &'a [u8], from: usize, delimiter: u8, settings: &'a Settings, named: Option<&'a str>) -> Self {
        let dialect = Dialect { delimiter, quote: settings.quote.unwrap_or(Some(b'"')).unwrap_or(b'\n') };
        let (mut split, mut rows, mut comment) = (Rows::new(&head[from..], dialect), Vec::<Row>::new(), None);
        while rows.len() < SAMPLE_ROWS && split.advance().unwrap_or(false) {
            let cells = (0..split.cells().len()).map(|at| split.cell(at)).collect();
            let start = from + split.line.start;
            let follows = rows.last().is_some_and(|row| matches!(head[row.end()..start], [_] | [b'\r', b'\n']));
            let row = Row { start, follows, line: split.written(), written: split.cells().into(), cells };
            let is_given = rows.is_empty() && matches!(settings.header_line, Some(Some(_)));
            if !is_given && is_commented(row.cells[0], settings) {
                if rows.is_empty() && row.filled() > usize::from(row.cells.len() > 1) {
                    comment = Some(row);
                }
            } else if !split.is_blank() {
                rows.push(row);
            }
        }

        // For each width, how many rows have it and the last that does. Titles and notes have one cell.
        let mut widths = BTreeMap::<usize, (usize, usize)>::new();
        for (at, row) in rows.iter().enumerate() {
            let entry = widths.entry(row.cells.len()).or_default();
            *entry = (entry.0 + 1, at);
        }
        let commonest = widths.into_iter().max_by_key(|&(width, count)| (width > 1, count));
        let (width, (support, _)) = commonest.unwrap_or((comment.as_ref().map_or(1, |row| row.cells.len()), (0, 0)));
        let body: Vec<&Row> = rows.iter().filter(|row| row.cells.len() == width).collect();
        let looks = looks(&body, width, LABEL_ROWS, settings);
        let is_filled = |&at: &usize| body.iter().rev().take(JUDGED_ROWS).any(|row| !row.cells[at].is_empty());
        let filled = (0..width).filter(is_filled).count();
        Self { dialect, settings, named, rows, comment, width, support, filled, looks }
    }

    /// How many rows speak for this delimiter. Any text is one column, so then only values count.
    pub fn plausibility(&self) -> usize {
        if self.dialect.delimiter != b'\n' {
            return self.support;
        }
        let is_value = |row: &&Row| Look::of(row.cells[0], &self.settings.missing).is_value();
        let is_plain = |row: &&Row| !row.line.iter().any(|byte| DELIMITERS.contains(byte));
        match self.rows.iter().filter(is_value).count() {
            0 if self.rows.first().is_some_and(|row| self.is_named(row)) => self.rows.iter().filter(is_plain).count(),
            0 => 0,
            values => values + 1,
        }
    }

    pub fn has_fitting_header(&self) -> bool {
        let is_whole = |row: &Row| self.width > 1 || row.line.starts_with(b"\"") || !row.line.contains(&b',');
        let fits = |row: &Row| row.cells.len().abs_diff(self.width) <= usize::from(self.width > 2) && is_whole(row);
        self.header().is_some_and(|at| fits(&self.rows[at]) && (self.has_values() || self.is_named(&self.rows[at])))
    }

    pub fn has_values(&self) -> bool {
        self.looks.iter().any(|look| look.is_value())
    }

    /// How many of a row's cells are the numbers or dates that their columns hold, and how many are not.
    pub fn fit(&self, row: &Row) -> (usize, usize) {
        let pairs = self.looks.iter().zip(&row.cells).filter(|(look, _)| look.is_value());
        pairs.fold((0, 0), |(good, bad), (&look, cell)| match Look::of(cell, &self.settings.missing) {
            Look::Gap => (good, bad),
            found if found == look => (good + 1, bad),
            _ => (good, bad + 1),
        })
    }

    pub fn is_title(&self, row: &Row) -> bool {
        self.filled > 1 && row.reach() == 1 && Look::of(row.cells[0], &self.settings.missing) == Look::Word
    }

    /// Whether it has a name that follows `#`, other than what may be a column's index.
    pub fn is_named(&self, row: &Row) -> bool {
        let names = self.named.into_iter().flat_map(|list| list.split(',').chain([list]));
        let mut names = names.filter(|name| !name.trim().parse().is_ok_and(|index: usize| index < self.width));
        let has = |name: &str| {
            let mut headers = row.cells.iter().filter(|cell| !cell.is_empty()).map(|cell| cell::decode(cell));
            headers.any(|header| same_name(&header, name) || same_name(without_units(&header), name))
        };
        row.filled() * 2 >= self.filled && !self.is_title(row) && names.any(has)
    }

    pub fn is_units(&self, row: &Row) -> bool {
        let is_unit = |cell: &&[u8]| {
            let text = cell::decode(cell).to_lowercase();
            let has_sign = !text.contains(['(', '[']) && text.contains(['°', '%', 'µ', '²', '³', '/', '^']);
            let is_symbol =
                has_sign && text.len() <= 12 && !text.starts_with(|c: char| c.is_ascii_digit() || c == '#' || c == '<');
            let is_spelled =
                ["(", "[", "deg", "yyyy", "dd", "meter", "metre", "---"].iter().any(|start| text.starts_with(start));
            !cell::is_gap(cell) && (is_symbol || is_spelled || UNITS.contains(&&*text))
        };
        let (good, bad) = self.fit(row);
        // `M` and `K` alone may as well be a flag in the place of a first value.
        let is_labelled = || {
            self.looks
                .iter()
                .zip(&row.cells)
                .any(|(look, cell)| *look == Look::Word && !cell.is_empty() && !cell::is_gap(cell) && !is_unit(cell))
        };
        let ones = row.cells.iter().filter(|cell| **cell == b"1").count();
        let units = row.cells.iter().filter(|cell| is_unit(cell));
        let least_bytes = if is_labelled() { 2 } else { 1 };
        good <= ones && bad > 0 && units.into_iter().any(|unit| unit.len() >= least_bytes)
    }

    /// Numbers as headers: years, or the 0, 1, 2 of a frame without names.
    fn counts_up(&self, row: &Row) -> bool {
        let whole = |cell: &&[u8]| str::from_utf8(cell).ok()?.parse::<u32>().ok();
        let numbers: Option<Vec<u32>> =
            row.cells[..row.reach()].iter().skip_while(|cell| whole(cell).is_none()).map(whole).collect();
        let numbers =
            numbers.filter(|numbers| numbers.len() > 1 && numbers.is_sorted_by(|a, b| a < b)).unwrap_or_default();
        let step = |pair: &[u32]| pair[1] - pair[0];
        let are_years = numbers.iter().all(|year| (1700..=2300).contains(year))
            && numbers.windows(2).all(|pair| step(pair) == step(&numbers) && step(pair) <= 10);
        !numbers.is_empty()
            && (are_years || (row.cells[0].is_empty() && numbers.iter().copied().eq(0..numbers.len() as u32)))
    }

    pub fn header(&self) -> Option<usize> {
        let rows = &self.rows;
        if let Some(line) = self.settings.header_line {
            return line.and(rows.first()).map(|_| 0);
        }
        if !self.has_values() {
            let is_full = |row: &Row| row.reach() >= self.filled;
            let named = rows.iter().position(|row| self.is_named(row));
            return named.or(rows.iter().position(is_full)).or(rows.first().map(|_| 0));
        }
        let columns = self.looks.iter().filter(|look| look.is_value()).count();
        let is_data =
            |row: &Row| matches!(self.fit(row), (good, 0) if good * 2 >= columns && row.cells.len() * 2 > self.width);
        let first_data = rows.iter().position(is_data).unwrap_or(rows.len());
        let may_head = |&at: &usize| match self.fit(&rows[at]) {
            (_, 0) => false,
            (good, _) => {
                !self.is_title(&rows[at])
                    && (good == 0 || !Look::of(rows[at].cells[0], &self.settings.missing).is_value())
            }
        };
        let rank = |&at: &usize| {
            let row = &rows[at];
            let is_units = row.follows && may_head(&(at - 1)) && self.is_units(row);
            (self.is_named(row), !is_units, row.filled(), self.fit(row).1)
        };
        // If it is repeated, the rows between are data, however few values they have.
        let first_like = |best: usize| rows.iter().position(|row| row.cells == rows[best].cells);
        let above = (0..first_data).filter(may_head).max_by_key(rank).and_then(first_like);
        if above.is_some_and(|at| self.is_named(&rows[at])) {
            return above;
        }
        // Lines such as `latitude,51.7` before the header pass for data.
        let named = (0..rows.len()).find(|at| self.is_named(&rows[*at]) && (*at <= first_data || may_head(at)));
        let counts_up = |at: usize| rows.get(at).is_some_and(|row| self.counts_up(row));
        let is_narrow = above.is_none_or(|at| rows[at].filled() * 2 <= self.filled);
        named.or((is_narrow && counts_up(first_data) && !counts_up(first_data + 1)).then_some(first_data)).or(above)
    }
}

/// What each column mostly holds. Values win even where words are up to `leeway` more.
pub fn looks(body: &[&Row], width: usize, leeway: usize, settings: &Settings) -> Vec<Look> {
    let look = |at: usize| {
        let mut counts = [0; 4];
        let judged = body.iter().rev().take(JUDGED_ROWS);
        judged.for_each(|row| counts[Look::of(row.cells[at], &settings.missing) as usize] += 1);
        let [_, numbers, dates, words] = counts;
        match numbers.max(dates) {
            0 if words == 0 => Look::Gap,
            values if values == 0 || values + leeway < words => Look::Word,
            _ if numbers > dates => Look::Number,
            _ => Look::Date,
        }
    };
    (0..width).map(look).collect()
}

/// `#N/A`, `#DIV/0!` and `#####` are what a spreadsheet leaves in a cell.
pub fn is_commented(first_cell: &[u8], settings: &Settings) -> bool {
    let is_spreadsheet_error = || {
        let is_overflow = first_cell.len() > 2 && first_cell.len() < 20 && first_cell.iter().all(|&byte| byte == b'#');
        let is_loud = matches!(first_cell, [_, b'A'..=b'Z', b'A'..=b'Z', .., b'!' | b'?']) && first_cell.len() <= 7;
        is_overflow || is_loud || cell::is_gap(first_cell)
    };
    match settings.comment {
        Some(mark) => mark.is_some() && first_cell.first() == mark.as_ref(),
        None => first_cell.starts_with(b"#") && !is_spreadsheet_error(),
    }
}
