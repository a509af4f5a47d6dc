//! Judges from a file's first lines what its delimiter is, which row is its header and where its data start.

use std::collections::BTreeMap;

use dunlin_common::table::same_name;
use dunlin_common::{Error, Result};

use super::cell::{self, BOM, Look};
use super::number::{self, Shows};
use super::settings::Settings;
use super::split::{Dialect, Rows};
use super::text::ends_line;
use crate::table::choose::without_units;

/// Titles may take up to half of these. Comments do not count.
const SAMPLE_ROWS: usize = 200;
/// The last of them tell what each column holds.
const JUDGED_ROWS: usize = 32;
/// Loggers write a row of units and one of statistics.
const UNITS_ROWS_MAX: usize = 2;

/// In order of preference, since a comma is the likeliest to be a part of a cell. The last stands for none.
const DELIMITERS: [u8; 5] = *b"\t;|,\n";

const UNITS: [&str; 40] = [
    "c", "f", "k", "m", "mm", "cm", "km", "in", "ft", "s", "ms", "min", "h", "d", "g", "mg", "kg", "l", "ml", "pa",
    "hpa", "kpa", "mb", "mbar", "dbar", "ppm", "ppb", "psu", "w", "kw", "kwh", "mph", "knots", "kelvin", "celsius",
    "percent", "unit", "units", "utc", "inches",
];

pub struct Layout {
    pub dialect: Dialect,
    /// As they are written, or all empty if there is no header.
    pub headers: Vec<Vec<u8>>,
    pub has_header: bool,
    /// What each column mostly holds.
    pub looks: Vec<Look>,
    /// Titles and units, which joining files repeats.
    pub preamble: Vec<Vec<u8>>,
    pub data_start: usize,
    /// Whether some number is sure to have a decimal point, and some a decimal comma.
    pub shows_point: bool,
    pub shows_comma: bool,
    pub warnings: Vec<String>,
}

struct Row<'a> {
    start: usize,
    line: &'a [u8],
    written: Vec<&'a [u8]>,
    cells: Vec<&'a [u8]>,
}

impl Row<'_> {
    fn end(&self) -> usize {
        self.start + self.line.len()
    }

    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// Without the empty cells at its end.
    fn reach(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }
}

/// The first rows, as one delimiter splits them.
struct Sample<'a> {
    dialect: Dialect,
    settings: &'a Settings,
    /// What follows `#`.
    named: Option<&'a str>,
    rows: Vec<Row<'a>>,
    /// The last comment before them, which may be the header.
    comment: Option<Row<'a>>,
    /// The commonest number of cells, and how many rows have it.
    width: usize,
    support: usize,
    /// How many columns those rows fill.
    filled: usize,
    looks: Vec<Look>,
}

impl Layout {
    pub fn of(head: &[u8], settings: &Settings, named: Option<&str>) -> Result<Self> {
        let mut from = if head.starts_with(BOM) { BOM.len() } else { 0 };
        refuse_other_text(head[from..].trim_ascii_start())?;
        let mut delimiter = settings.delimiter.map(|given| given.unwrap_or(b'\n'));
        if let [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', declared, ..]
        | [b'"', b's', b'e', b'p', b'=', declared, ..] = head[from..]
            && !declared.is_ascii_alphanumeric()
        {
            delimiter = delimiter.or(Some(declared));
            from = line_start(head, 2).unwrap_or(head.len());
        }
        let beyond = |line| {
            Error::invalid(format!("line {line} is not among the file's first lines"))
                .remedy("check `--csv header=` and `--csv start=`")
        };
        let start_of =
            |line: Option<usize>| line.map(|line| line_start(head, line).ok_or_else(|| beyond(line))).transpose();
        let (header_start, data_start) = (start_of(settings.header_line.flatten())?, start_of(settings.start_line)?);
        from = from.max(header_start.or(data_start.filter(|_| settings.header_line.is_some())).unwrap_or(0));

        let is_candidate = |&byte: &u8| byte == b'\n' || memchr::memchr(byte, head).is_some();
        let candidates: Vec<u8> =
            delimiter.map_or_else(|| DELIMITERS.into_iter().filter(is_candidate).collect(), |d| vec![d]);
        let mut samples: Vec<Sample> =
            candidates.iter().map(|&d| Sample::new(head, from, d, settings, named)).collect();
        if delimiter.is_none() {
            samples.retain(|sample| sample.width > 1 || sample.dialect.delimiter == b'\n');
        }
        let best = samples.iter().map(Sample::plausibility).max().unwrap_or(0);
        samples.retain(|sample| sample.plausibility() * 2 > best || best == 0);
        let headed = (samples.len() > 1).then(|| samples.iter().position(Sample::has_fitting_header)).flatten();
        let mut layout = samples.swap_remove(headed.unwrap_or(0)).layout(from)?;
        layout.data_start = data_start.map_or(layout.data_start, |start| start.max(from));
        Ok(layout)
    }
}

fn line_start(text: &[u8], line: usize) -> Option<usize> {
    let mut ends =
        (0..text.len()).filter(|&at| ends_line(at.checked_sub(1).map_or(0, |before| text[before]), text[at]));
    line.checked_sub(2).map_or(Some(0), |before| ends.nth(before).map(|end| end + 1))
}

fn refuse_other_text(text: &[u8]) -> Result<()> {
    let after_bracket = text.get(1..).unwrap_or_default().trim_ascii_start();
    let format = match (text, after_bracket) {
        ([], _) => return Err(crate::file::damaged("it is empty")),
        ([b'{', ..], [b'"' | b'}', ..]) | ([b'[', ..], [b'{' | b'[' | b'"', ..]) => "JSON",
        ([b'<', ..], [b'?' | b'!', ..] | [b'h' | b'H', b't' | b'T', b'm' | b'M', ..]) => "XML or HTML",
        _ if text.starts_with(b"%PDF") => "PDF",
        _ if text.starts_with(b"netcdf ") => "CDL, the text form of NetCDF",
        _ if text.starts_with(b"version https://git-lfs") => "a Git LFS pointer to the real file",
        _ => return Ok(()),
    };
    Err(Error::invalid(format!("the file is {format}, and no table"))
        .remedy("fetch it again or convert it to CSV, or leave it out of the pattern"))
}

impl<'a> Sample<'a> {
    fn new(head: &'a [u8], from: usize, delimiter: u8, settings: &'a Settings, named: Option<&'a str>) -> Self {
        let dialect = Dialect { delimiter, quote: settings.quote.unwrap_or(Some(b'"')).unwrap_or(b'\n') };
        let (mut split, mut rows, mut comment) = (Rows::new(&head[from..], dialect), Vec::new(), None);
        while rows.len() < SAMPLE_ROWS && split.advance().unwrap_or(false) {
            let cells = (0..split.cells().len()).map(|at| split.cell(at)).collect();
            let row =
                Row { start: from + split.line.start, line: split.written(), written: split.cells().into(), cells };
            let is_given = rows.is_empty() && matches!(settings.header_line, Some(Some(_)));
            if !is_given && is_commented(row.cells[0], settings) {
                comment = if rows.is_empty() && row.filled() > usize::from(row.cells.len() > 1) {
                    Some(row)
                } else {
                    comment
                };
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
        let judged = &body[body.len().saturating_sub(JUDGED_ROWS)..];
        let look = |at: usize| {
            let mut counts = [0; 4];
            judged.iter().for_each(|row| counts[Look::of(row.cells[at], &settings.missing) as usize] += 1);
            let [_, numbers, dates, words] = counts;
            match numbers.max(dates) {
                0 if words == 0 => Look::Gap,
                // A small table's title, header, units and footer may outnumber its data.
                values if values == 0 || values + 3 * usize::from(body.len() <= JUDGED_ROWS) < words => Look::Word,
                _ if numbers > dates => Look::Number,
                _ => Look::Date,
            }
        };
        let looks = (0..width).map(look).collect();
        let filled = (0..width).filter(|&at| judged.iter().any(|row| !row.cells[at].is_empty())).count();
        Self { dialect, settings, named, rows, comment, width, support, filled, looks }
    }

    /// How many rows speak for this delimiter. Any text is one column, so then only values count.
    fn plausibility(&self) -> usize {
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

    fn has_fitting_header(&self) -> bool {
        let is_whole = |row: &Row| self.width > 1 || row.line.starts_with(b"\"") || !row.line.contains(&b',');
        let fits = |row: &Row| row.cells.len().abs_diff(self.width) <= usize::from(self.width > 2) && is_whole(row);
        self.header().is_some_and(|at| fits(&self.rows[at]) && (self.has_values() || self.is_named(&self.rows[at])))
    }

    fn has_values(&self) -> bool {
        self.looks.iter().any(|look| look.is_value())
    }

    /// How many of a row's cells are the numbers or dates that their columns hold, and how many are not.
    fn fit(&self, row: &Row) -> (usize, usize) {
        let pairs = self.looks.iter().zip(&row.cells).filter(|(look, _)| look.is_value());
        pairs.fold((0, 0), |(good, bad), (&look, cell)| match Look::of(cell, &self.settings.missing) {
            Look::Gap => (good, bad),
            found if found == look => (good + 1, bad),
            _ => (good, bad + 1),
        })
    }

    fn is_title(&self, row: &Row) -> bool {
        self.filled > 1 && row.reach() == 1 && Look::of(row.cells[0], &self.settings.missing) == Look::Word
    }

    /// Whether it has a name that follows `#`, other than what may be a column's index.
    fn is_named(&self, row: &Row) -> bool {
        let names = self.named.into_iter().flat_map(|list| list.split(',').chain([list]));
        let mut names = names.filter(|name| !name.trim().parse().is_ok_and(|index: usize| index < self.width));
        let has = |name: &str| {
            row.cells.iter().any(|cell| same_name(without_units(&cell::decode(cell)), without_units(name)))
        };
        row.filled() * 2 >= self.filled && !self.is_title(row) && names.any(has)
    }

    fn is_units(&self, row: &Row) -> bool {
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

    fn header(&self) -> Option<usize> {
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
            (self.is_named(&rows[at]), !self.is_units(&rows[at]), rows[at].filled(), self.fit(&rows[at]).1)
        };
        let above = (0..first_data).filter(may_head).max_by_key(rank);
        if above.is_some_and(|at| self.is_named(&rows[at])) {
            return above;
        }
        // Lines such as `latitude,51.7` before the header pass for data.
        let named = (0..rows.len()).find(|at| self.is_named(&rows[*at]) && (*at <= first_data || may_head(at)));
        let counts_up = |at: usize| rows.get(at).is_some_and(|row| self.counts_up(row));
        let is_narrow = above.is_none_or(|at| rows[at].filled() * 2 <= self.filled);
        named.or((is_narrow && counts_up(first_data) && !counts_up(first_data + 1)).then_some(first_data)).or(above)
    }

    fn layout(self, from: usize) -> Result<Layout> {
        let (rows, mut warnings) = (&self.rows, Vec::new());
        let is_guess = self.settings.header_line.is_none();
        let commented = self.comment.as_ref().filter(|row| is_guess && row.cells.len() == self.width);
        let (header, mut first) = match (self.header(), commented) {
            (None, Some(row)) => (Some(row), 0),
            (Some(at), Some(row)) if !self.has_values() && self.is_named(row) && !self.is_named(&rows[at]) => {
                (Some(row), 0)
            }
            (Some(at), _) => (Some(&rows[at]), at + 1),
            (None, None) => (None, rows.iter().take_while(|row| self.is_title(row)).count()),
        };
        let is_commented = header.is_some() && first == 0;
        let is_named = header.is_some_and(|row| self.is_named(row));
        if is_guess && !is_commented && self.has_values() {
            warnings.extend(self.doubt(header, first, is_named));
        }
        if header.is_some() && rows.get(first).is_some_and(|row| self.is_units(row)) {
            let is_extra = |row: &&Row| matches!(self.fit(row), (0, 2..));
            first += 1 + rows[first + 1..].iter().take(UNITS_ROWS_MAX - 1).take_while(is_extra).count();
        }
        let (above, data) = rows.split_at(first);
        let is_prose = |row: &&Row| {
            row.line.trim_ascii().iter().filter(|&&byte| byte == b' ').count() >= 2
                || row.cells[0].iter().any(u8::is_ascii_digit) && row.cells[0].contains(&b' ')
        };
        if (header.is_none() && data.is_empty())
            || (!self.has_values()
                && !is_named
                && is_guess
                && self.settings.delimiter.is_none()
                && (self.support * 2 <= data.len()
                    || (self.width == 1 && rows.iter().filter(is_prose).count() * 2 > rows.len())))
        {
            return Err(Error::invalid("the file is text, but no table was found in it").remedy(
                "if spaces part its columns, add `--csv delimiter=space`; if it is no table, leave it out of the pattern",
            ));
        }

        let reach = data.iter().map(Row::reach).max().unwrap_or(0);
        let mut headers: Vec<Vec<u8>> = match header {
            Some(row) => {
                row.written[..row.reach().max(reach.min(row.cells.len()))].iter().map(|&cell| cell.into()).collect()
            }
            None => vec![Vec::new(); reach.clamp(1, self.width)],
        };
        if let Some(name) = headers.first_mut().filter(|name| is_commented && cell::trim(name).len() > 1) {
            *name = cell::bare(name, self.dialect.quote).get(1..).unwrap_or_default().into();
        }
        let shown = |shows: Shows| {
            let columns = || self.looks.iter().enumerate().filter(|(_, look)| **look == Look::Number);
            let mut cells = data.iter().flat_map(|row| columns().filter_map(|(at, _)| row.cells.get(at)));
            let mark = if shows == Shows::Point { b'.' } else { b',' };
            cells.any(|cell| cell.contains(&mark) && number::examine(cell).is_some_and(|(_, found)| found == shows))
        };
        let mut looks = self.looks.clone();
        looks.resize(headers.len(), Look::Gap);
        Ok(Layout {
            dialect: self.dialect,
            headers,
            has_header: header.is_some(),
            looks,
            preamble: above.iter().map(|row| cell::trim(row.line).into()).collect(),
            data_start: above.last().or(header).map_or(from, Row::end),
            shows_point: shown(Shows::Point),
            shows_comma: shown(Shows::Comma),
            warnings,
        })
    }

    /// A warning, if data might have been taken for the header or the reverse.
    fn doubt(&self, header: Option<&Row>, first: usize, is_named: bool) -> Option<String> {
        let remedy = "`--csv header=LINE` or `--csv header=none` says which line it is";
        let Some(header) = header else {
            let has_fraction = |cell: &&[u8]| number::examine(cell).is_some_and(|(number, _)| number.fract() != 0.0);
            let row = self.rows.get(first).filter(|row| !row.cells.iter().any(has_fraction))?;
            return Some(format!("no header was found, so `{}` was taken as data: {remedy}", cell::excerpt(row.line)));
        };
        let is_rival =
            |row: &Row| row.filled() >= header.filled() && self.width > 1 && (!is_named || self.fit(row).1 == 0);
        ((!is_named && self.fit(header).0 > 0) || self.rows[..first - 1].iter().any(is_rival))
            .then(|| format!("`{}` was taken as the header: {remedy}", cell::excerpt(header.line)))
    }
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
