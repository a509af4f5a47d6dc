//! Judges from a file's first lines what its delimiter is, which row is its header and where its data start.

use dunlin_common::{Error, Result};

use super::cell::{self, BOM, Look};
use super::number::{self, Shows};
use super::sample::{DELIMITERS, Row, Sample, looks};
use super::settings::Settings;
use super::split::Dialect;
use super::text::ends_line;

/// Loggers write a row of units and one of statistics.
const UNITS_ROWS_MAX: usize = 2;

pub struct Layout {
    pub dialect: Dialect,
    /// As they are written, or all empty if there is no header.
    pub headers: Vec<Vec<u8>>,
    pub has_header: bool,
    /// What each column mostly holds.
    pub looks: Vec<Look>,
    /// Titles and units, which joining files repeats.
    pub preamble: Vec<Vec<u8>>,
    /// From the row under the header, if that has them.
    pub units: Vec<String>,
    pub data_start: usize,
    /// Whether some number is sure to have a decimal point, and some a decimal comma.
    pub shows_point: bool,
    pub shows_comma: bool,
    pub warnings: Vec<String>,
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
        let mut layout = Self::of_sample(&samples[headed.unwrap_or(0)], from)?;
        // What is left of a file of any format may be a few letters.
        if layout.headers.len() == 1
            && layout.data_start == head.len()
            && !head.ends_with(b"\n")
            && !head.ends_with(b"\r")
        {
            return Err(crate::file::damaged("it ends before a table's first row"));
        }
        layout.data_start = data_start.map_or(layout.data_start, |start| start.max(from));
        Ok(layout)
    }

    fn of_sample(sample: &Sample, from: usize) -> Result<Self> {
        let (rows, settings, quote) = (&sample.rows, sample.settings, sample.dialect.quote);
        let is_guess = settings.header_line.is_none();
        let commented = sample.comment.as_ref().filter(|row| is_guess && row.cells.len() == sample.width);
        let is_better = |row, at: usize| !sample.has_values() && sample.is_named(row) && !sample.is_named(&rows[at]);
        let (header, mut first) = match (sample.header(), commented) {
            (None, Some(row)) => (Some(row), 0),
            (Some(at), Some(row)) if is_better(row, at) => (Some(row), 0),
            (Some(at), _) => (Some(&rows[at]), at + 1),
            (None, None) => (None, rows.iter().take_while(|row| sample.is_title(row)).count()),
        };
        let is_commented = header.is_some() && first == 0;
        let is_named = header.is_some_and(|row| sample.is_named(row));
        let may_err = is_guess && !is_commented && sample.has_values();
        let warnings = may_err.then(|| doubt(sample, header, first, is_named)).flatten().into_iter().collect();
        let units = rows.get(first).filter(|row| header.is_some() && sample.is_units(row));
        if units.is_some() {
            let is_extra = |row: &&Row| matches!(sample.fit(row), (0, 2..));
            first += 1 + rows[first + 1..].iter().take(UNITS_ROWS_MAX - 1).take_while(is_extra).count();
        }
        let (above, data) = rows.split_at(first);
        let is_told = is_named || !is_guess || settings.delimiter.is_some();
        if (header.is_none() && data.is_empty()) || (!is_told && is_prose(sample, data)) {
            return Err(Error::invalid("the file is text, but no table was found in it")
                .remedy("add `--csv delimiter=space` if spaces part its columns, or leave it out of the pattern"));
        }

        let reach = data.iter().map(Row::reach).max().unwrap_or(0);
        let mut headers: Vec<Vec<u8>> = match header {
            Some(row) => row.written.iter().take(row.reach().max(reach)).map(|&cell| cell.into()).collect(),
            None => vec![Vec::new(); reach.clamp(1, sample.width)],
        };
        if let Some(name) = headers.first_mut().filter(|name| is_commented && cell::trim(name).len() > 1) {
            *name = cell::bare(name, quote).get(1..).unwrap_or_default().into();
        }
        // `""` alone is a header too.
        headers.resize(headers.len().max(1), Vec::new());
        let body: Vec<&Row> = data.iter().filter(|row| row.cells.len() >= headers.len()).collect();
        let looks = looks(&body, headers.len(), 0, settings);
        let shown = |mark: u8, shows: Shows| {
            let columns = || (0..looks.len()).filter(|&at| looks[at] == Look::Number);
            let mut cells = body.iter().flat_map(|row| columns().map(|at| row.cells[at]));
            cells.any(|cell| cell.contains(&mark) && number::examine(cell).is_some_and(|(_, found)| found == shows))
        };
        Ok(Self {
            dialect: sample.dialect,
            headers,
            has_header: header.is_some(),
            preamble: above.iter().map(|row| cell::trim(row.line).into()).collect(),
            units: units.iter().flat_map(|row| &row.cells).map(|cell| cell::excerpt(cell)).collect(),
            data_start: above.last().or(header).map_or(from, Row::end),
            shows_point: shown(b'.', Shows::Point),
            shows_comma: shown(b',', Shows::Comma),
            looks,
            warnings,
        })
    }
}

/// It has no numbers or dates, and its lines are sentences or have no common number of cells.
fn is_prose(sample: &Sample, data: &[Row]) -> bool {
    let has_words = |row: &&Row| {
        let spaces = row.cells[0].iter().filter(|&&byte| byte == b' ').count();
        spaces + usize::from(row.cells[0].iter().any(u8::is_ascii_digit)) >= 2
    };
    let are_sentences = sample.width == 1 && sample.rows.iter().filter(has_words).count() * 2 > sample.rows.len();
    !sample.has_values() && (sample.support * 2 <= data.len() || are_sentences)
}

/// A warning, if data might have been taken for the header or for titles, or the header for data.
fn doubt(sample: &Sample, header: Option<&Row>, first: usize, is_named: bool) -> Option<String> {
    let remedy = "`--csv header=LINE` or `--csv header=none` says which line it is";
    let Some(header) = header else {
        let has_fraction = |cell: &&[u8]| number::examine(cell).is_some_and(|(number, _)| number.fract() != 0.0);
        let row = sample.rows.get(first).filter(|row| !row.cells.iter().any(has_fraction))?;
        return Some(format!("no header was found, so `{}` was taken as data: {remedy}", cell::excerpt(row.line)));
    };
    let is_rival = |row: &Row| match sample.fit(row) {
        (2.., 0) => true,
        (_, bad) => row.filled() >= header.filled() && (bad == 0 || (!is_named && sample.width > 1)),
    };
    ((!is_named && sample.fit(header).0 > 0) || sample.rows[..first - 1].iter().any(is_rival))
        .then(|| format!("`{}` was taken as the header: {remedy}", cell::excerpt(header.line)))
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
