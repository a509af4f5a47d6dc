//! Tells rows of data from comments, repeated headers, totals and footers.

use dunlin_common::text::count;

use super::Problem;
use super::cell::{self, Look};
use super::layout::Layout;
use super::sample::is_commented;
use super::settings::Settings;
use super::split::{COLUMNS_MAX, Flaw, Rows};
use super::text::{Chunk, TAIL_BYTES};

const SUMS: [&str; 13] = [
    "total",
    "totals",
    "subtotal",
    "sub total",
    "sub-total",
    "grand total",
    "sum",
    "gesamt",
    "summe",
    "insgesamt",
    "totaal",
    "totale",
    "somme",
];
const MEANS: [&str; 4] = ["mean", "average", "avg", "mittelwert"];
const STATISTICS: [&str; 9] = ["min", "max", "minimum", "maximum", "median", "count", "std", "stdev", "overall"];
const NOTES: [&str; 6] = ["source", "note", "generated", "copyright", "©", "*"];

/// A label of a total is looked for in this many columns.
const LABEL_COLUMNS: usize = 3;

/// What a row is, by itself.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Data,
    Comment,
    Header,
    /// A total or the like in the place of a number or a date, or data that are commented out.
    Aside,
    /// The rest are data unless they end the table. This is `Total` in the first column of texts.
    Sum,
    /// `Total` in a later one, as it may be one of the values of `sex`.
    Category,
    Mean,
    /// `Total rainfall` or `Max`.
    Statistic,
    Note,
}

pub struct Sorter<'a> {
    pub layout: &'a Layout,
    pub settings: &'a Settings,
    /// Columns that `--where` names, in which `Total` is a value like any other.
    pub filtered: Vec<usize>,
}

/// What a chunk holds. Rows are known by where they start in the text.
#[derive(Default)]
pub struct Sorted {
    pub rows: usize,
    /// Those that are neither data nor blank.
    pub skipped: Vec<u64>,
    /// Of those, how many someone might take for data, and the first.
    pub left_out: (usize, Option<String>),
    /// The first that was kept though it might be a total.
    pub doubtful: Option<String>,
}

/// One pass over a chunk.
struct Pass<'a, F> {
    sorter: &'a Sorter<'a>,
    chunk: &'a Chunk,
    sorted: Sorted,
    /// Rows that are a footer unless data follow them.
    pending: Vec<(Kind, usize)>,
    has_statistics: bool,
    take: F,
}

impl Sorter<'_> {
    /// Hands each row of data to `take`, with its offset.
    pub fn sort<'a>(&'a self, chunk: &'a Chunk, take: impl FnMut(&Rows<'a>, u64)) -> Result<Sorted, Problem> {
        let mut pass =
            Pass { sorter: self, chunk, sorted: Sorted::default(), pending: Vec::new(), has_statistics: false, take };
        let footer_start = self.footer_start(chunk);
        let tail_start = if chunk.is_last { chunk.text.len().saturating_sub(TAIL_BYTES) } else { usize::MAX };
        let mut row = Rows::new(&chunk.text, self.layout.dialect);
        while row.advance().map_err(|flaw| problem(flaw, chunk.offset))? {
            let start = row.line.start;
            match self.kind(&row, start >= tail_start) {
                None => {}
                Some(_) if start >= footer_start => pass.skip(start),
                Some(Kind::Data) => {
                    if !pass.pending.is_empty() {
                        pass.keep_pending(pass.pending.len())?;
                    }
                    pass.keep(&row, start)?;
                }
                Some(Kind::Comment) => pass.skip(start),
                Some(Kind::Header) => {
                    pass.end_table()?;
                    pass.skip(start);
                }
                Some(Kind::Aside) => pass.leave_out(&row, start),
                Some(kind) => pass.pending.push((kind, start)),
            }
        }
        if chunk.is_last && self.settings.footer_rows.is_none() {
            pass.end_table()
        } else {
            pass.keep_pending(pass.pending.len())
        }?;
        pass.sorted.skipped.sort_unstable();
        Ok(pass.sorted)
    }

    fn footer_start(&self, chunk: &Chunk) -> usize {
        let Some(footer_rows @ 1..) = self.settings.footer_rows.filter(|_| chunk.is_last) else { return usize::MAX };
        let (mut row, mut starts) = (Rows::new(&chunk.text, self.layout.dialect), Vec::new());
        while row.advance().unwrap_or(false) {
            starts.extend((!row.is_blank()).then_some(row.line.start));
        }
        starts.get(starts.len().saturating_sub(footer_rows)).copied().unwrap_or(0)
    }

    /// `None` if it is blank.
    #[inline(always)]
    fn kind(&self, row: &Rows, is_near_end: bool) -> Option<Kind> {
        let Layout { looks, headers, .. } = self.layout;
        let starts_with_digit = matches!(row.cell(0), [b'0'..=b'9', ..] | [b'-', b'0'..=b'9', ..]);
        let is_plain = starts_with_digit && row.cells().len() == looks.len() && later_total(row).is_none();
        if is_plain && (row.cells()[0].first() != headers[0].first() || row.cells()[0] != headers[0]) {
            return Some(Kind::Data);
        }
        self.kind_by_words(row, is_near_end)
    }

    fn kind_by_words(&self, row: &Rows, is_near_end: bool) -> Option<Kind> {
        let Layout { looks, headers, .. } = self.layout;
        if row.is_blank() {
            return None;
        }
        let is_header = |(at, header): (usize, &Vec<u8>)| {
            row.cell(at).eq_ignore_ascii_case(cell::bare(header, self.layout.dialect.quote))
        };
        let line = cell::trim(row.written());
        if self.layout.has_header && headers.iter().enumerate().all(is_header) {
            return Some(Kind::Header);
        }
        // Above a header that was found by its name, a line may look just like data.
        if self.layout.preamble.iter().any(|above| above == line) {
            return Some(Kind::Comment);
        }
        if is_commented(row.cell(0), self.settings) {
            let is_remark = self.settings.comment.is_some()
                || !self.fits(row)
                || self.values(row) == 0 && (looks[0].is_value() || matches!(row.cell(0), [_] | [_, b' ' | b'#', ..]));
            match row.cell(0) {
                _ if is_remark => return Some(Kind::Comment),
                [_, b' ', ..] => return Some(Kind::Aside),
                _ if looks[0].is_value() => return Some(Kind::Aside),
                _ => {}
            }
        }
        let first = (0..row.cells().len()).find(|&at| !row.cell(at).is_empty()).unwrap_or(0);
        let labelled =
            label(row.cell(first)).map(|kind| (first, kind)).or_else(|| Some((later_total(row)?, Kind::Category)));
        Some(
            match labelled.filter(|(at, _)| {
                self.settings.keeps_totals != Some(true) && !self.filtered.contains(at) || self.holds_values(*at)
            }) {
                Some((at, _)) if self.holds_values(at) => Kind::Aside,
                Some((_, Kind::Sum | Kind::Category)) if self.settings.keeps_totals == Some(false) => Kind::Aside,
                Some((_, kind)) => kind,
                None if (is_near_end || row.cell(looks.len() - 1).is_empty() || !self.fits(row))
                    && self.is_note(row) =>
                {
                    Kind::Note
                }
                None => Kind::Data,
            },
        )
    }

    fn holds_values(&self, at: usize) -> bool {
        self.layout.looks.get(at).is_some_and(|look| look.is_value())
    }

    /// Cells beyond the header's may only be empty.
    #[inline(always)]
    fn fits(&self, row: &Rows) -> bool {
        let (len, width) = (row.cells().len(), self.layout.looks.len());
        (len >= width || self.settings.pads_short_rows) && (width..len).all(|at| row.cell(at).is_empty())
    }

    /// How many of its cells are the numbers or dates that their columns hold.
    fn values(&self, row: &Rows) -> usize {
        let holds =
            |(at, look): &(usize, &Look)| look.is_value() && Look::of(row.cell(*at), &self.settings.missing) == **look;
        self.layout.looks.iter().enumerate().filter(holds).count()
    }

    fn is_note(&self, row: &Rows) -> bool {
        let first = row.cell(0);
        let is_rule = first.len() > 2 && first.iter().all(|byte| b"-=_*#`".contains(byte));
        let has_word = first.windows(3).any(|letters| letters.iter().all(u8::is_ascii_alphabetic));
        if !(is_rule || has_word) || Look::of(first, &self.settings.missing) != Look::Word {
            return false;
        }
        let is_alone = (1..row.cells().len()).all(|at| row.cell(at).is_empty());
        let words = first.split(|&byte| byte == b' ').count();
        let is_prose = (words > 1 || first.ends_with(b":")) && !first[0].is_ascii_digit();
        let starts =
            |word: &&str| first.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()));
        let is_announced = NOTES.iter().any(starts) && (first.contains(&b':') || (is_alone && words > 1));
        let width = self.layout.looks.len();
        match (self.holds_values(0), self.fits(row)) {
            _ if is_rule => is_alone,
            (true, fits) => is_prose || (self.values(row) == 0 && (width > 1 || !fits)),
            (false, false) => is_announced || is_alone || (is_prose && self.values(row) == 0),
            (false, true) => {
                width > 1
                    && (is_announced
                        || (is_alone && (words > 3 || first.contains(&b':') || first.starts_with(b"End "))))
            }
        }
    }
}

/// A column after the first that has `Total`.
#[inline(always)]
fn later_total(row: &Rows) -> Option<usize> {
    let is_total = |cell: &[u8]| cell.eq_ignore_ascii_case(b"total") || cell.eq_ignore_ascii_case(b"subtotal");
    // A number ends in a digit or has one before its quote, which spares it the comparison.
    let may_be = |at: usize| !matches!(row.written_cell(at), [] | [.., b'0'..=b'9'] | [.., b'0'..=b'9', _]);
    if !(1..LABEL_COLUMNS).fold(false, |any, at| any | may_be(at)) {
        return None;
    }
    (1..LABEL_COLUMNS).find(|&at| is_total(row.cell(at)))
}

/// What a cell such as `Total:` or `Mean (1991-2020)` makes of its row.
fn label(cell: &[u8]) -> Option<Kind> {
    let is_total = |word: Option<&[u8]>| word.is_some_and(|word| word.eq_ignore_ascii_case(b"total"));
    let len = cell.iter().take_while(|&&byte| byte.is_ascii_alphabetic() || byte == b' ' || byte == b'-').count();
    let (words, rest) = (cell[..len].trim_ascii_end(), &cell[len..]);
    // `SUM01` and `max_temp` are names.
    let stands_alone = matches!(rest, [] | [b':', ..]) || words.len() < len;
    if !stands_alone && !cell.contains(&b' ') {
        return None;
    }
    let is_among =
        |labels: &[&str]| stands_alone && labels.iter().any(|label| words.eq_ignore_ascii_case(label.as_bytes()));
    let mut split = cell.split(|&byte| byte == b' ');
    if is_among(&SUMS) {
        Some(Kind::Sum)
    } else if is_among(&MEANS) {
        Some(Kind::Mean)
    } else {
        (is_among(&STATISTICS) || is_total(split.next()) || is_total(split.next_back())).then_some(Kind::Statistic)
    }
}

impl<'a, F: FnMut(&Rows<'a>, u64)> Pass<'a, F> {
    fn again(&self, start: usize) -> Rows<'a> {
        let mut row = Rows::new(&self.chunk.text[start..], self.sorter.layout.dialect);
        let _ = row.advance();
        row
    }

    #[inline(always)]
    fn keep(&mut self, row: &Rows<'a>, start: usize) -> Result<(), Problem> {
        let offset = self.chunk.offset + start as u64;
        if !self.sorter.fits(row) {
            return Err(self.ragged(row, offset));
        }
        self.sorted.rows += 1;
        (self.take)(row, offset);
        Ok(())
    }

    #[cold]
    fn ragged(&self, row: &Rows, offset: u64) -> Problem {
        let (len, width) = (row.cells().len(), self.sorter.layout.looks.len());
        let remedy = if len < width {
            "mend the row, or add `--csv short=pad` if the cells that it lacks are its last"
        } else {
            "mend the row: a cell with the delimiter in it needs quotes"
        };
        Problem {
            offset,
            message: format!(
                "`{}` has {}, and the table has {}",
                cell::excerpt(row.written()),
                count(len, "cell"),
                count(width, "column")
            ),
            remedy: format!(
                "{remedy}. If the table was misjudged, `--csv` takes `delimiter=`, `header=LINE` and `footer=ROWS`"
            ),
        }
    }

    fn skip(&mut self, start: usize) {
        self.sorted.skipped.push(self.chunk.offset + start as u64);
    }

    fn leave_out(&mut self, row: &Rows, start: usize) {
        self.skip(start);
        self.sorted.left_out.0 += 1;
        self.sorted.left_out.1.get_or_insert_with(|| cell::excerpt(row.written()));
    }

    /// The first `len` pending rows are data after all.
    fn keep_pending(&mut self, len: usize) -> Result<(), Problem> {
        for (kind, start) in self.pending.drain(..len).collect::<Vec<_>>() {
            let row = self.again(start);
            let excerpt = || cell::excerpt(row.written());
            if kind == Kind::Sum {
                return Err(Problem {
                    offset: self.chunk.offset + start as u64,
                    message: format!("`{}` may be a total of other rows", excerpt()),
                    remedy: "add `--csv totals=drop` to leave such rows out, or `--csv totals=keep` if they are data"
                        .into(),
                });
            }
            if kind == Kind::Category {
                self.sorted.doubtful.get_or_insert_with(excerpt);
            }
            self.has_statistics |= kind != Kind::Note;
            self.keep(&row, start)?;
        }
        Ok(())
    }

    /// The footer starts at the first pending row that can only be a part of one.
    fn end_table(&mut self) -> Result<(), Problem> {
        let is_unusual = self.sorted.rows > 0 && !self.has_statistics;
        let opens = |(at, (kind, _)): (usize, &(Kind, usize))| match kind {
            Kind::Sum | Kind::Note => true,
            Kind::Mean | Kind::Category => is_unusual && at == 0,
            _ => false,
        };
        let data = self.pending.iter().enumerate().position(opens).unwrap_or(self.pending.len());
        if let Some(&(_, start)) = self.pending[..data].first().filter(|_| is_unusual) {
            self.sorted.doubtful = Some(cell::excerpt(self.again(start).written()));
        }
        self.keep_pending(data)?;
        for (_, start) in std::mem::take(&mut self.pending) {
            self.leave_out(&self.again(start), start);
        }
        Ok(())
    }
}

pub fn problem(flaw: Flaw, base: u64) -> Problem {
    let (at, message, remedy) = match flaw {
        Flaw::OpenQuote(at) => (
            at,
            "a quote opens a cell, and none closes it".into(),
            "close it, or add `--csv quote=none` if the file quotes nothing",
        ),
        Flaw::TooWide(at) => {
            (at, format!("the row is over the limit of {COLUMNS_MAX} cells"), "turn the table, or save it as an array")
        }
    };
    Problem { offset: base + at as u64, message, remedy: remedy.into() }
}
