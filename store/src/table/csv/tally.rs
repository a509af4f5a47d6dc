//! What the cells of a column show, gathered block by block, and what that makes of the column.

use dunlin_common::table::{Cells, same_name};
use dunlin_common::text::count;

use super::cell::{self, Missing};
use super::date::{self, FIRST_YEAR, Order};
use super::layout::Layout;
use super::number::{self, Shows};
use super::{Problem, Settings};
use crate::table::choose::{Role, Use};
use crate::table::{EXACT_END, Field, Spelling};

/// Nines, the limits of 16 and 32 bits, and the fill values of CMIP and NetCDF.
const SENTINELS: [f64; 12] =
    [99.9, 99.99, 999.0, 999.9, 999.99, 9999.0, 9999.9, 9999.99, 99_999.0, 99_999.9, 999_999.0, 9_999_999.0];
/// Beside the nines, some networks write these for a trace, or for a value that was not taken.
const OTHER_SENTINELS: [f64; 15] = [
    -99.0,
    -888.0,
    -777.0,
    8888.0,
    -8888.0,
    7777.0,
    -7777.0,
    -6999.0,
    -32_767.0,
    -32_768.0,
    -2_147_483_647.0,
    -2_147_483_648.0,
    1e20,
    1e30,
    -1e30,
];
const NETCDF_FILL: std::ops::Range<f64> = 9.96e36..9.97e36;

/// Of each of these, the first cell is remembered.
#[derive(Clone, Copy)]
enum Sign {
    Word,
    Number,
    Date,
    /// An integer with leading zeros, or too long for float64.
    Identifier,
    /// A number that is more than digits.
    Amount,
    ShortYear,
    /// A date whose order the column must show.
    OpenOrder,
    /// `NA`, which is missing among numbers but not among texts.
    Namibia,
    // From here on, they tell how the file spells things.
    Point,
    Comma,
    PointOrThousands,
    CommaOrThousands,
    /// A date that changes with the order, unless dots part it: those have the day first.
    Unordered,
    NotDmy,
    NotMdy,
    NotYmd,
}

const SIGNS: usize = Sign::NotYmd as usize + 1;
const AGAINST: [Sign; 3] = [Sign::NotDmy, Sign::NotMdy, Sign::NotYmd];

/// A cell, and the offset of its row.
#[derive(Clone, PartialEq, PartialOrd, Eq, Ord)]
struct Spot(u64, String);

#[derive(Clone)]
pub struct Tally {
    numbers: usize,
    dates: usize,
    words: usize,
    /// Of the numbers that are no sentinels.
    low: f64,
    high: f64,
    sentinels: Vec<(f64, Spot)>,
    first: [Option<Spot>; SIGNS],
}

impl Default for Tally {
    fn default() -> Self {
        let (low, high) = (f64::INFINITY, f64::NEG_INFINITY);
        Self { numbers: 0, dates: 0, words: 0, low, high, sentinels: Vec::new(), first: Default::default() }
    }
}

impl Tally {
    /// As `add` for each. A number that shows nothing new touches no memory, so that many are worked on at once.
    pub fn add_all(&mut self, cells: &[&[u8]], offsets: &[u64], missing: &Missing, values: &mut [f64]) {
        let (offsets, values, mut at) = (&offsets[..cells.len()], &mut values[..cells.len()], 0);
        while at < cells.len() {
            let is_known = |sign| missing.is_empty() && self.get(sign).is_some();
            let [whole, point, unsure] = [Sign::Number, Sign::Point, Sign::PointOrThousands].map(is_known);
            let (range, start) = (self.low..=self.high, at);
            while at < cells.len()
                && let Some((number, mark)) = number::short(cells[at])
                && range.contains(&number)
                && (point & unsure & mark.is_some()
                    || match number::shown(cells[at], mark) {
                        Shows::Nothing => whole && !matches!(cells[at], [b'0', _, ..]),
                        Shows::Point => point,
                        _ => unsure,
                    })
            {
                values[at] = number;
                at += 1;
            }
            self.numbers += at - start;
            if at < cells.len() {
                values[at] = self.add(cells[at], offsets[at], missing);
                at += 1;
            }
        }
    }

    /// Returns the number or time that the cell most likely is, or NaN.
    pub fn add(&mut self, cell: &[u8], offset: u64, missing: &Missing) -> f64 {
        if missing.has_spelling(cell) {
            return f64::NAN;
        }
        let Some((number, shows)) = number::examine(cell) else { return self.add_other(cell, offset) };
        if missing.has_number(number) {
            return f64::NAN;
        }
        self.numbers += 1;
        self.note(Sign::Number, cell, offset);
        let sign = match shows {
            Shows::Point => Sign::Point,
            Shows::Comma => Sign::Comma,
            Shows::PointOrThousands => Sign::PointOrThousands,
            Shows::CommaOrThousands => Sign::CommaOrThousands,
            Shows::Nothing => Sign::Number,
        };
        self.note(sign, cell, offset);
        if self.get(Sign::Amount).is_none() {
            let is_long = number.abs() >= EXACT_END as f64;
            if !cell[usize::from(is_long && cell[0] == b'-')..].iter().all(u8::is_ascii_digit) {
                // A negative integer says nothing against long ones beside it.
                if shows != Shows::Nothing || is_long {
                    self.note(Sign::Amount, cell, offset);
                }
            } else if is_long || matches!(cell, [b'0', _, ..]) {
                self.note(Sign::Identifier, cell, offset);
            }
        }
        if number < self.low || number > self.high {
            self.stretch(number, cell, offset);
        }
        number
    }

    /// Whether what `add` returned is what the cells are, now that the whole column is known.
    pub fn gave(&self, field: &Field) -> bool {
        let thousands = if field.spelling.decimal_comma { Sign::PointOrThousands } else { Sign::CommaOrThousands };
        match field.cells {
            Cells::Numbers => self.get(thousands).is_none(),
            Cells::Times => self.get(Sign::OpenOrder).or(self.get(Sign::ShortYear)).is_none(),
            Cells::Blank | Cells::Texts => false,
        }
    }

    fn stretch(&mut self, number: f64, cell: &[u8], offset: u64) {
        if !(SENTINELS.contains(&number.abs()) || OTHER_SENTINELS.contains(&number) || NETCDF_FILL.contains(&number)) {
            (self.low, self.high) = (self.low.min(number), self.high.max(number));
        } else if !self.sentinels.iter().any(|(known, _)| *known == number || (*known).min(number) >= NETCDF_FILL.start)
        {
            self.sentinels.push((number, Spot(offset, cell::excerpt(cell))));
        }
    }

    fn add_other(&mut self, cell: &[u8], offset: u64) -> f64 {
        if let Some(date) = date::parse(cell) {
            let read = |order| date.seconds(order, FIRST_YEAR);
            let [dmy, mdy, ymd] = if date.open.is_some() { Order::ALL.map(read) } else { [read(Order::Ymd); 3] };
            if dmy.or(mdy).or(ymd).is_some() {
                self.dates += 1;
                self.note(Sign::Date, cell, offset);
                if date.open.is_some() {
                    self.note(Sign::OpenOrder, cell, offset);
                }
                let against = AGAINST.into_iter().zip([dmy, mdy, ymd]).filter(|(_, time)| time.is_none());
                against.for_each(|(sign, _)| self.note(sign, cell, offset));
                if date.has_short_year {
                    self.note(Sign::ShortYear, cell, offset);
                }
                let rival = match date.open {
                    Some(b'-') => [mdy, ymd].into_iter().flatten().find(|&time| Some(time) != dmy),
                    Some(b'/') => mdy,
                    _ => None,
                };
                if rival.is_some() && rival != dmy {
                    self.note(Sign::Unordered, cell, offset);
                }
                return ymd.unwrap_or(f64::NAN);
            }
        }
        if cell == b"NA" {
            self.note(Sign::Namibia, cell, offset);
        } else if !cell::is_gap(cell) {
            self.words += 1;
            self.note(Sign::Word, cell, offset);
        }
        f64::NAN
    }

    #[inline(always)]
    fn note(&mut self, sign: Sign, cell: &[u8], offset: u64) {
        if self.get(sign).is_none() {
            self.remember(sign, cell, offset);
        }
    }

    #[cold]
    fn remember(&mut self, sign: Sign, cell: &[u8], offset: u64) {
        self.first[sign as usize] = Some(Spot(offset, cell::excerpt(cell)));
    }

    #[inline]
    fn get(&self, sign: Sign) -> Option<&Spot> {
        self.first[sign as usize].as_ref()
    }

    /// The order of merging makes no difference.
    pub fn merge(&mut self, other: Self) {
        (self.numbers, self.dates, self.words) =
            (self.numbers + other.numbers, self.dates + other.dates, self.words + other.words);
        (self.low, self.high) = (self.low.min(other.low), self.high.max(other.high));
        self.sentinels.extend(other.sentinels);
        self.sentinels.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        self.sentinels.dedup_by_key(|(number, _)| *number);
        for (ours, theirs) in self.first.iter_mut().zip(other.first) {
            *ours = ours.take().into_iter().chain(theirs).min();
        }
    }

    /// Whether leaving rows out could make another kind of column of it.
    pub fn is_mixed(&self) -> bool {
        [self.numbers, self.dates, self.words].iter().filter(|&&cells| cells > 0).count() > 1
            || !self.sentinels.is_empty()
    }

    /// An empty one that knows how this one's cells are spelled.
    pub fn spelling(&self) -> Self {
        let mut first = self.first.clone();
        first[..Sign::Point as usize].fill(None);
        Self { first, ..Self::default() }
    }
}

/// Decides what one column holds.
pub struct Judge<'a> {
    pub tally: &'a Tally,
    pub column: Use,
    pub name: &'a str,
    pub layout: &'a Layout,
    pub settings: &'a Settings,
    pub warnings: &'a mut Vec<String>,
}

impl Judge<'_> {
    pub fn field(mut self) -> Result<Field, Problem> {
        let (cells, spelling) = self.cells()?;
        if cells == Cells::Texts && self.tally.get(Sign::Namibia).is_some() {
            self.warn("has `NA`, which was kept as a text: add `--csv missing=NA` if it is missing".into());
        }
        Ok(Field { at: self.column.at as u32, cells, spelling })
    }

    fn warn(&mut self, warning: String) {
        if !matches!(self.column.role, Role::Clock | Role::Filter) {
            self.warnings.push(format!("the column `{}` {warning}", self.name));
        }
    }

    fn problem(&self, Spot(offset, cell): &Spot, cause: &str, remedy: &str) -> Problem {
        Problem {
            offset: *offset,
            message: format!("the column `{}` has `{cell}`, {cause}", self.name),
            remedy: remedy.into(),
        }
    }

    fn cells(&mut self) -> Result<(Cells, Spelling), Problem> {
        let (&Tally { numbers, dates, words, .. }, Use { role, needs_dates, .. }) = (self.tally, self.column);
        let (plain, texts) = (Spelling::default(), Ok((Cells::Texts, Spelling::default())));
        if self.settings.text_columns.iter().any(|name| same_name(name, self.name)) {
            return texts;
        }
        let values = numbers.max(dates);
        if values == 0 {
            return Ok((if words == 0 { Cells::Blank } else { Cells::Texts }, plain));
        }
        let is_dates = dates >= numbers;
        let strays = numbers + dates + words - values;
        let is_minority = strays > values && role != Role::Only;
        if !is_dates && matches!(role, Role::Clock) || is_minority && (role != Role::Named || strays > 10 * values) {
            return texts;
        }
        let other = if is_dates { Sign::Number } else { Sign::Date };
        let outcome = match self.tally.get(Sign::Word).into_iter().chain(self.tally.get(other)).min() {
            Some(stray) => {
                let kind = if is_dates { "date" } else { "number" };
                let remedy = format!(
                    "mend the cell, or add `--csv missing={}` if it stands for a missing value, or `--csv text={}` if the column holds texts",
                    stray.1, self.name
                );
                Err(self.problem(stray, &format!("which is no {kind}, beside {}", count(values, kind)), &remedy))
            }
            None if is_dates => self.order().map(|order| (Cells::Times, Spelling { order, ..plain })),
            None if role == Role::Index => Ok((Cells::Numbers, plain)),
            None if self.holds_identifiers() => return texts,
            None => {
                self.check_sentinels()?;
                return Ok((Cells::Numbers, Spelling { decimal_comma: self.decimal_comma()?, ..plain }));
            }
        };
        // Where nobody asked for its values, its texts lose nothing.
        let is_needed = match role {
            Role::Only | Role::Filter | Role::Named => !is_minority,
            Role::Member => strays == 0,
            Role::Unnamed | Role::Index | Role::Key | Role::Clock => is_dates && needs_dates,
        };
        outcome.or_else(|problem| {
            if is_needed {
                return Err(problem);
            }
            self.warnings.push(format!("{}, so it was read as texts: {}", problem.message, problem.remedy));
            texts
        })
    }

    fn holds_identifiers(&mut self) -> bool {
        let (None, Some(Spot(_, cell))) = (self.tally.get(Sign::Amount), self.tally.get(Sign::Identifier)) else {
            return false;
        };
        match self.column.role {
            Role::Named => self.warn(format!("has `{cell}`, which a number would not keep, so it was read as texts")),
            // Two digits are an hour or a month.
            Role::Only if cell.len() > 2 => {
                self.warn(format!("has `{cell}`, which a number does not keep: `--as set` reads identifiers as texts"));
            }
            _ => {}
        }
        self.column.role != Role::Only
    }

    fn decimal_comma(&self) -> Result<bool, Problem> {
        let get = |sign| self.tally.get(sign);
        let Layout { shows_point, shows_comma, dialect, .. } = *self.layout;
        let mend = "mend the cells, so that all have one decimal mark";
        let unsure = match (self.settings.decimal_comma, get(Sign::Point), get(Sign::Comma)) {
            (Some(true), Some(other), _) | (Some(false), _, Some(other)) => {
                return Err(self.problem(other, "which goes against `--csv decimal=`", mend));
            }
            (Some(given), ..) => return Ok(given),
            (None, Some(point), Some(comma)) => {
                let cause = format!("and `{}` with the other decimal mark", point.min(comma).1);
                return Err(self.problem(point.max(comma), &cause, mend));
            }
            (None, None, None) => (get(Sign::PointOrThousands), get(Sign::CommaOrThousands)),
            (None, _, comma) => return Ok(comma.is_some()),
        };
        // Semicolons part cells where commas are decimal.
        let has_semicolons = dialect.delimiter == b';';
        let spot = match (unsure, shows_point, shows_comma) {
            ((None, None), ..) => return Ok(false),
            ((Some(_), None), _, false) if shows_point || !has_semicolons => return Ok(false),
            ((None, Some(_)), true, false) if !has_semicolons => return Ok(false),
            ((None, Some(_)), false, _) if shows_comma || has_semicolons => return Ok(true),
            ((Some(_), _), false, true) if has_semicolons => return Ok(true),
            ((_, Some(spot)) | (Some(spot), None), ..) => spot,
        };
        let remedy = "add `--csv decimal=comma` or `--csv decimal=point`";
        Err(self.problem(spot, "whose mark may be decimal or may part thousands", remedy))
    }

    /// A sentinel is taken for one if it lies far outside the other values.
    fn check_sentinels(&mut self) -> Result<(), Problem> {
        let Tally { low, high, sentinels, .. } = self.tally;
        if self.settings.keeps_sentinels || !matches!(self.column.role, Role::Only | Role::Named | Role::Unnamed) {
            return Ok(());
        }
        for (number, spot) in sentinels.iter().filter(|(x, _)| *x < 2.0 * low.min(0.0) || *x > 2.0 * high.max(0.0)) {
            let spelling = if number.abs() < 1e16 { number.to_string() } else { format!("{number:e}") };
            let remedy = format!("add `--csv missing={spelling}` if so, or `--csv sentinels=keep` if it is a value");
            let cause = "far from its other values, which may stand for a missing one";
            // 999 and -99 are true values often enough.
            if !(-99.0..1e20).contains(number) {
                return Err(self.problem(spot, cause, &remedy));
            }
            self.warn(format!("has `{}`, {cause}: {remedy}", spot.1));
        }
        Ok(())
    }

    fn order(&mut self) -> Result<Order, Problem> {
        let tally = self.tally;
        let against = |order: Order| tally.get(AGAINST[order as usize]);
        let mut possible = Order::ALL.into_iter().filter(|&order| against(order).is_none());
        let order = match (self.settings.order, possible.next(), possible.next(), tally.get(Sign::Unordered)) {
            (Some(given), ..) => against(given).map_or(Ok(given), |spot| {
                Err(self.problem(
                    spot,
                    &format!("which is no date in the order {}", given.name()),
                    "check `--csv dates=`",
                ))
            })?,
            (None, Some(first), Some(second), Some(spot)) => {
                let remedy = format!("add `--csv dates={}` or `--csv dates={}`", first.name(), second.name());
                return Err(self.problem(spot, "and no date that shows the order of day and month", &remedy));
            }
            (None, Some(first), ..) => first,
            (None, None, ..) => {
                let [a, b] = [Order::Dmy, Order::Mdy].map(|order| against(order).expect("no order is possible"));
                let cause = format!("and `{}` with day and month the other way round", a.min(b).1);
                return Err(self.problem(a.max(b), &cause, "mend the cells, so that all have one order"));
            }
        };
        if let (Some(Spot(_, cell)), None) = (tally.get(Sign::ShortYear), self.settings.first_year) {
            self.warnings.push(format!(
                "the column `{}` has `{cell}`, whose year was taken to be from {FIRST_YEAR} to {}: `--csv century=YEAR` gives another first year",
                self.name,
                FIRST_YEAR + 99
            ));
        }
        Ok(order)
    }
}
