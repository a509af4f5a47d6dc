//! Dates and times as people write them.

use jiff::civil::Date;
use serde::{Deserialize, Serialize};

/// Years of two digits count from here unless `--csv century=` says otherwise, as in POSIX.
pub const FIRST_YEAR: i16 = 1969;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// Of the day, the month and the year, where a date itself does not show it.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Order {
    #[default]
    Dmy,
    Mdy,
    Ymd,
}

impl Order {
    pub const ALL: [Self; 3] = [Self::Dmy, Self::Mdy, Self::Ymd];

    pub fn name(self) -> &'static str {
        ["dmy", "mdy", "ymd"][self as usize]
    }
}

pub struct Written {
    /// The year, month and day, unless the order is open: then as they come.
    parts: [u32; 3],
    /// What parts them, if their order is open.
    pub open: Option<u8>,
    pub has_short_year: bool,
    /// From the day's start in UTC.
    clock_seconds: f64,
}

impl Written {
    /// Since 1970, if there is such a day.
    pub fn seconds(&self, order: Order, first_year: i16) -> Option<f64> {
        let [a, b, c] = self.parts;
        let [year, month, day] = match (self.open, order) {
            (None, _) | (_, Order::Ymd) => [a, b, c],
            (_, Order::Dmy) => [c, b, a],
            (_, Order::Mdy) => [c, a, b],
        };
        let year = i16::try_from(year).ok()?;
        let year = if self.has_short_year { first_year + (year - first_year).rem_euclid(100) } else { year };
        let date = Date::new(year, month.try_into().ok()?, day.try_into().ok()?).ok()?;
        Some(date.duration_since(Date::constant(1970, 1, 1)).as_secs() as f64 + self.clock_seconds)
    }
}

#[derive(Clone, Copy)]
enum Part {
    /// With its number of digits.
    Number(u32, usize),
    Month(u32),
}

struct Scanner<'a>(&'a [u8]);

pub fn parse(cell: &[u8]) -> Option<Written> {
    use Part::{Month, Number};
    if !(6..=48).contains(&cell.len()) || !cell[cell.len() - 1].is_ascii_alphanumeric() {
        return None;
    }
    if let Some((&[a, b, c, d, b'-', e, f, b'-', g, h], rest @ ([] | [b'T' | b' ', ..]))) = cell.split_first_chunk()
        && [a, b, c, d, e, f, g, h].iter().all(u8::is_ascii_digit)
    {
        // The commonest form needs no search.
        return Scanner(rest).finish([value(&[a, b, c, d]), value(&[e, f]), value(&[g, h])], None, 4);
    }
    let mut text = Scanner(cell);
    if text.name(&WEEKDAYS).is_some() {
        text.marks();
    }
    let first = text.part()?;
    let (parts, open, year_digits) = if let (Number(all, 8), [b'T' | b' ', ..]) = (first, text.0) {
        ([all / 10_000, all / 100 % 100, all % 100], None, 4)
    } else {
        let (mark, second) = (text.marks(), text.part()?);
        let (next_mark, third) = if text.0.is_empty() { (mark, None) } else { (text.marks(), Some(text.part()?)) };
        let mark =
            if let [mark @ (b'-' | b'/' | b'.')] = mark { (next_mark == [*mark]).then_some(*mark) } else { None };
        match (first, second, third, mark) {
            (Number(year, 4), Number(month, 1..=2), Some(Number(day, 1..=2)), Some(_))
            | (Number(year, 4), Month(month), Some(Number(day, 1..=2)), _) => ([year, month, day], None, 4),
            (Number(day, 1..=2), Month(month), Some(Number(year, digits @ (2 | 4))), _)
            | (Month(month), Number(day, 1..=2), Some(Number(year, digits @ (2 | 4))), _) => {
                ([year, month, day], None, digits)
            }
            (Number(year, 4), Number(month, 1..=2), None, Some(b'-' | b'/'))
            | (Number(month, 1..=2), Number(year, 4), None, Some(b'/'))
            | (Number(year, 4), Month(month), None, _)
            | (Month(month), Number(year, 4), None, _) => ([year, month, 1], None, 4),
            // More likely a version, such as 1.2.10.
            (Number(_, 1), _, Some(Number(_, 2)), Some(b'.')) => return None,
            (Number(a, 1..=2), Number(b, 1..=2), Some(Number(c, digits @ (2 | 4))), Some(_)) => {
                ([a, b, c], mark, digits)
            }
            _ => return None,
        }
    };
    text.finish(parts, open, year_digits)
}

fn value(digits: &[u8]) -> u32 {
    digits.iter().fold(0, |value, digit| value * 10 + u32::from(digit - b'0'))
}

impl<'a> Scanner<'a> {
    /// What follows a date can only be its time.
    #[inline]
    fn finish(mut self, parts: [u32; 3], open: Option<u8>, year_digits: usize) -> Option<Written> {
        let clock_seconds = if self.0.is_empty() { 0.0 } else { self.clock()? };
        self.0.is_empty().then_some(Written { parts, open, has_short_year: year_digits == 2, clock_seconds })
    }

    fn take(&mut self, most: usize, belongs: impl Fn(&u8) -> bool) -> &'a [u8] {
        let taken;
        (taken, self.0) = self.0.split_at(self.0.iter().take(most).take_while(|byte| belongs(byte)).count());
        taken
    }

    fn eat(&mut self, word: &str) -> bool {
        let rest = self.0.split_at_checked(word.len()).filter(|(start, _)| start.eq_ignore_ascii_case(word.as_bytes()));
        rest.inspect(|(_, rest)| self.0 = rest).is_some()
    }

    fn marks(&mut self) -> &'a [u8] {
        self.take(2, |byte| matches!(byte, b'-' | b'/' | b'.' | b',' | b' '))
    }

    fn digits(&mut self, most: usize) -> Option<(u32, usize)> {
        let digits = self.take(most, u8::is_ascii_digit);
        (!digits.is_empty()).then_some((value(digits), digits.len()))
    }

    /// The number from 1 of the name that comes next, which may be cut to three letters or more.
    fn name(&mut self, names: &[&str]) -> Option<u32> {
        let word = Some(Scanner(self.0).take(9, u8::is_ascii_alphabetic)).filter(|word| word.len() >= 3)?;
        let starts =
            |name: &&str| name.as_bytes().get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
        let at = names.iter().position(starts)?;
        self.0 = &self.0[word.len()..];
        Some(at as u32 + 1)
    }

    fn part(&mut self) -> Option<Part> {
        let Some((value, digits)) = self.digits(9) else { return self.name(&MONTHS).map(Part::Month) };
        if self.0.first().is_some_and(u8::is_ascii_lowercase) {
            ["st", "nd", "rd", "th"].iter().any(|ending| self.eat(ending));
        }
        Some(Part::Number(value, digits))
    }

    fn sixtieths(&mut self) -> Option<u32> {
        self.eat(":");
        self.digits(2).filter(|&(_, digits)| digits == 2).map(|(value, _)| value)
    }

    fn spaces(&mut self) {
        while self.eat(" ") || self.eat("\u{202f}") {}
    }

    fn clock(&mut self) -> Option<f64> {
        self.take(2, |byte| matches!(byte, b'T' | b't' | b' ' | b',' | b'_' | b':')).first()?;
        let (mut hour, _) = self.digits(2)?;
        let goes_on = |text: &Self| matches!(text.0, [b':' | b'0'..=b'9', ..]);
        let minute = if goes_on(self) { self.sixtieths()? } else { 0 };
        let mut fraction = 0.0;
        let mut second = 0;
        if goes_on(self) {
            second = self.sixtieths()?;
            if self.eat(".") || self.eat(",") {
                let (value, digits) = self.digits(9)?;
                fraction = f64::from(value) / 10f64.powi(digits as i32);
            }
        }
        self.spaces();
        let is_afternoon = self.eat("pm");
        if is_afternoon || self.eat("am") {
            hour = (hour <= 12).then_some(hour % 12 + 12 * u32::from(is_afternoon))?;
            self.spaces();
        }
        let seconds = hour * 3600 + minute * 60 + second;
        (minute < 60 && second <= 60 && seconds <= 86_400).then_some(())?;
        ["z", "utc", "gmt"].iter().any(|zone| self.eat(zone));
        let is_west = self.eat("-");
        let mut ahead = 0.0;
        if is_west || self.eat("+") {
            let (hours, minutes) = (self.digits(2)?.0, if goes_on(self) { self.sixtieths()? } else { 0 });
            ahead = f64::from((hours <= 14 && minutes < 60).then_some(hours * 3600 + minutes * 60)?);
        }
        Some(f64::from(seconds) + fraction + if is_west { ahead } else { -ahead })
    }
}
