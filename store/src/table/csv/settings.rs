//! `--csv KEY=VALUE`: what a file leaves ambiguous.

use dunlin_common::{Error, Result, text};
use encoding_rs::Encoding;

use super::cell::Missing;
use super::date::Order;

const KEYS: [(&str, &str); 15] = [
    ("delimiter", "one character, `tab`, `space` or `none`"),
    ("quote", "one character, or `none`"),
    ("comment", "one character, or `none`"),
    ("encoding", "a name such as utf-8, windows-1250, shift_jis or utf-16le"),
    ("header", "the number of its line, from 1, or `none`"),
    ("start", "the number of the line, from 1, where the data start"),
    ("footer", "the number of rows to leave out at the end"),
    ("short", "`pad`, to take the cells that a row lacks as missing"),
    ("totals", "`keep` or `drop`"),
    ("decimal", "`point` or `comma`"),
    ("missing", "texts or numbers, with commas between them"),
    ("sentinels", "`keep`, to take numbers such as -9999 as they are"),
    ("dates", "`dmy`, `mdy` or `ymd`"),
    ("century", "the first of the 100 years that years of two digits stand for, such as 1950"),
    ("text", "names of columns, with commas between them"),
];

/// What is `None` is found from the file. An inner `None` says that the file has no such thing.
#[derive(Default)]
pub struct Settings {
    pub delimiter: Option<Option<u8>>,
    pub quote: Option<Option<u8>>,
    pub comment: Option<Option<u8>>,
    pub encoding: Option<&'static Encoding>,
    pub header_line: Option<Option<usize>>,
    pub start_line: Option<usize>,
    pub footer_rows: Option<usize>,
    pub pads_short_rows: bool,
    pub keeps_totals: Option<bool>,
    pub decimal_comma: Option<bool>,
    pub missing: Missing,
    pub keeps_sentinels: bool,
    pub order: Option<Order>,
    pub first_year: Option<i16>,
    pub text_columns: Vec<String>,
}

impl Settings {
    pub fn parse(given: &[String]) -> Result<Self> {
        let mut settings = Self::default();
        for setting in given {
            let (key, value) = setting.split_once('=').unwrap_or((setting, ""));
            let Some((key, takes)) = KEYS.iter().find(|(known, _)| *known == key.trim()) else {
                return Err(Error::invalid(format!("there is no `--csv` setting `{key}`")).remedy(text::choose_from(
                    key,
                    "settings",
                    &KEYS.map(|(key, _)| key),
                )));
            };
            settings.set(key, value).ok_or_else(|| {
                Error::invalid(format!("`--csv {setting}` is not understood")).remedy(format!("`{key}` takes {takes}"))
            })?;
        }
        Ok(settings)
    }

    fn set(&mut self, key: &str, value: &str) -> Option<()> {
        let line = || value.parse().ok().filter(|&line: &usize| line > 0);
        match (key, value) {
            (_, "") => return None,
            ("delimiter", _) => self.delimiter = Some(character(value)?),
            ("quote", _) => self.quote = Some(character(value)?),
            ("comment", _) => self.comment = Some(character(value)?),
            ("encoding", _) => self.encoding = Some(Encoding::for_label_no_replacement(value.as_bytes())?),
            ("header", "none") => self.header_line = Some(None),
            ("header", _) => self.header_line = Some(Some(line()?)),
            ("start", _) => self.start_line = Some(line()?),
            ("footer", _) => self.footer_rows = Some(value.parse().ok()?),
            ("short", "pad") => self.pads_short_rows = true,
            ("totals", "keep" | "drop") => self.keeps_totals = Some(value == "keep"),
            ("decimal", "point" | "." | "comma" | ",") => self.decimal_comma = Some(matches!(value, "comma" | ",")),
            ("missing", _) => value.split(',').for_each(|spelling| self.missing.add(spelling.trim())),
            ("sentinels", "keep") => self.keeps_sentinels = true,
            ("dates", _) => self.order = Some(Order::ALL.into_iter().find(|order| order.name() == value)?),
            ("century", _) => self.first_year = Some(value.parse().ok().filter(|year| (0..=9900).contains(year))?),
            ("text", _) => self.text_columns.extend(value.split(',').chain([value]).map(String::from)),
            _ => return None,
        }
        Some(())
    }
}

fn character(value: &str) -> Option<Option<u8>> {
    Some(match value.as_bytes() {
        b"none" => None,
        b"tab" | b"\\t" => Some(b'\t'),
        b"space" => Some(b' '),
        b"comma" => Some(b','),
        b"semicolon" => Some(b';'),
        &[byte] if !byte.is_ascii_alphanumeric() && byte != b'\n' && byte != b'\r' => Some(byte),
        _ => return None,
    })
}
