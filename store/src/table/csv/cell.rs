//! One cell: its spaces and quotes, its text, and whether it is missing.

use std::borrow::Cow;

use encoding_rs::WINDOWS_1252;
use serde::{Deserialize, Serialize};

use super::{date, number};

pub const BOM: &[u8] = "\u{feff}".as_bytes();

/// No-break, narrow, thin and zero-width spaces, and the mark that joining files leaves inside one.
const WIDE_SPACES: [&str; 5] = ["\u{a0}", "\u{202f}", "\u{2009}", "\u{200b}", "\u{feff}"];

/// Missing among numbers and dates, in any letter case.
const GAPS: [&str; 28] = [
    "na", "n/a", "n.a.", "n.a", "nan", "nat", "null", "none", "nil", "missing", "-", "--", "---", "–", "—", "−", "?",
    ".", "..", "...", "#n/a", "#na", "#nv", "<na>", "\\n", "1.#qnan", "-1.#ind", "(null)",
];

/// Missing among texts too. `NA` may be Namibia, `None` a category and `Nan` a province.
const TEXT_GAPS: [&str; 9] = ["N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N"];

/// What `--csv missing=` adds.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Missing {
    texts: Vec<String>,
    numbers: Vec<f64>,
}

impl Missing {
    pub fn add(&mut self, spelling: &str) {
        self.texts.push(spelling.into());
        self.numbers.extend(number::parse(spelling.as_bytes(), false));
    }

    pub fn is_empty(&self) -> bool {
        self.texts.is_empty()
    }

    #[inline]
    pub fn has_number(&self, number: f64) -> bool {
        number.is_nan() || self.numbers.contains(&number)
    }

    #[inline]
    pub fn has_spelling(&self, cell: &[u8]) -> bool {
        cell.is_empty() || self.texts.iter().any(|text| text.as_bytes() == cell)
    }

    pub fn has_text(&self, cell: &[u8]) -> bool {
        self.has_spelling(cell) || TEXT_GAPS.iter().any(|gap| gap.as_bytes() == cell)
    }
}

/// What a cell seems to be, taken alone.
#[derive(Clone, Copy, PartialEq)]
pub enum Look {
    Gap,
    Number,
    Date,
    Word,
}

impl Look {
    pub fn of(cell: &[u8], missing: &Missing) -> Self {
        match number::examine(cell) {
            _ if missing.has_spelling(cell) => Self::Gap,
            Some((number, _)) if !number.is_nan() => Self::Number,
            _ if is_gap(cell) => Self::Gap,
            _ if date::parse(cell).is_some() => Self::Date,
            _ => Self::Word,
        }
    }

    pub fn is_value(self) -> bool {
        matches!(self, Self::Number | Self::Date)
    }
}

pub fn is_gap(cell: &[u8]) -> bool {
    if cell.len() > 7 || cell.first().is_some_and(|first| first.is_ascii_alphabetic() && !b"nNmM".contains(first)) {
        return false;
    }
    // The last two are dashes in Windows-1252.
    GAPS.iter().any(|gap| gap.as_bytes().eq_ignore_ascii_case(cell)) || matches!(cell, [0x96 | 0x97])
}

/// Without the spaces and quotes around it.
#[inline(always)]
pub fn bare(written: &[u8], quote: u8) -> &[u8] {
    let is_plain = |byte: &u8| byte.is_ascii_graphic() && *byte != quote;
    let has_plain_ends = |cell: &[u8]| cell.first().is_none_or(is_plain) && cell.last().is_none_or(is_plain);
    match written {
        _ if has_plain_ends(written) => written,
        [open, inner @ .., close] if [*open, *close] == [quote; 2] && has_plain_ends(inner) => inner,
        _ => unwrapped(written, quote),
    }
}

fn unwrapped(written: &[u8], quote: u8) -> &[u8] {
    let trimmed = trim(written);
    unquoted(trimmed, quote).map_or(trimmed, trim)
}

/// `="007"` is how programs keep a spreadsheet from dropping zeros.
fn unquoted(cell: &[u8], quote: u8) -> Option<&[u8]> {
    cell.strip_prefix(b"=").unwrap_or(cell).strip_prefix(&[quote])?.strip_suffix(&[quote])
}

pub fn trim(mut cell: &[u8]) -> &[u8] {
    loop {
        cell = cell.trim_ascii();
        if cell.first().is_none_or(u8::is_ascii_graphic) && cell.last().is_none_or(u8::is_ascii_graphic) {
            return cell;
        }
        let spaces = || WIDE_SPACES.iter().map(|space| space.as_bytes());
        cell = match (spaces().find_map(|space| cell.strip_prefix(space).or(cell.strip_suffix(space))), cell) {
            (Some(rest), _) => rest,
            // DOS's end of file, and Windows-1252's no-break space where it cannot be a part of UTF-8.
            (None, [0x1a | 0xa0, rest @ ..]) => rest,
            (None, [.., before, 0xa0]) if before.is_ascii() => &cell[..cell.len() - 1],
            (None, _) => return cell,
        };
    }
}

/// The text of a cell as it is written in the file.
pub fn text(written: &[u8], quote: u8) -> String {
    borrowed_text(written, quote).into()
}

pub fn borrowed_text(written: &[u8], quote: u8) -> Cow<'_, str> {
    let cell = bare(written, quote);
    // An apostrophe keeps a spreadsheet from running what follows it.
    let cell = if let [b'\'', b'=' | b'+' | b'-' | b'@', ..] = cell { &cell[1..] } else { cell };
    let text = decode(cell);
    if cell.contains(&quote) && unquoted(trim(written), quote).is_some() {
        let quote = char::from(quote).to_string();
        return text.replace(&quote.repeat(2), &quote).into();
    }
    text
}

/// What is not UTF-8 is taken as Windows-1252, which keeps different texts apart.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| WINDOWS_1252.decode_without_bom_handling(bytes).0, Cow::Borrowed)
}

/// The start of a cell or a row, for a message.
pub fn excerpt(bytes: &[u8]) -> String {
    const SHOWN_MAX: usize = 60;
    let text = decode(bytes);
    let shown = text.chars().take(SHOWN_MAX).map(|letter| if letter.is_control() { ' ' } else { letter });
    shown.chain(text.chars().nth(SHOWN_MAX).map(|_| '…')).collect()
}
