//! Units of measure, as the text of a CF `units` attribute: comparing and composing them.
//!
//! A unit is read as powers of symbols. Nothing is converted unasked, so `hPa` and `Pa` are simply
//! two symbols, and text that cannot be read is one symbol of its own.

mod convert;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use self::convert::conversion;
use crate::{Error, Result};

pub type Units = Option<Arc<str>>;

/// Longer text is neither read nor composed, which bounds recursion and growth in a loop.
const TEXT_BYTES_MAX: usize = 200;

/// Each row spells one unit in several ways.
const ALIASES: &[&[&str]] = &[
    &["K", "kelvin", "Kelvin", "kelvins", "degK", "deg_K", "degreeK", "degree_K", "degrees_K", "degrees K"],
    &["degC", "celsius", "Celsius", "deg_C", "degreeC", "degree_C", "degrees_C", "deg C", "degrees C", "°C"],
    &["degC", "degree_Celsius", "degrees_Celsius", "degrees_celsius", "degrees Celsius"],
    &["degF", "fahrenheit", "Fahrenheit", "deg_F", "degree_F", "degrees_F", "degrees F", "°F"],
    &["degrees_north", "degree_north", "degrees_N", "degree_N", "degreesN", "degreeN"],
    &["degrees_east", "degree_east", "degrees_E", "degree_E", "degreesE", "degreeE"],
    &["degree", "degrees"],
    &["m", "metre", "metres", "meter", "meters"],
    &["km", "kilometre", "kilometres", "kilometer", "kilometers"],
    &["mm", "millimetre", "millimetres", "millimeter", "millimeters"],
    &["s", "sec", "second", "seconds"],
    &["h", "hr", "hour", "hours"],
    &["d", "day", "days"],
    &["kg", "kilogram", "kilograms"],
    &["Pa", "pascal", "pascals"],
    &["hPa", "hectopascal", "hectopascals", "mbar", "millibar", "millibars"],
    &["W", "watt", "watts"],
    &["J", "joule", "joules"],
    &["%", "percent"],
];

/// Operators of udunits, which must not pass for symbols whose order does not matter.
const KEYWORDS: [&str; 5] = ["per", "since", "after", "from", "ref"];

/// Whether two spellings mean the same unit, such as `m/s` and `m s-1`.
pub fn same(a: &str, b: &str) -> bool {
    a == b || Powers::read(a).same(&Powers::read(b))
}

/// The units of a sum, difference or comparison. A side without any takes the other's.
pub fn shared(a: &Units, b: &Units) -> Result<Units> {
    let (Some(left), Some(right)) = (a, b) else { return Ok(a.as_ref().or(b.as_ref()).cloned()) };
    if left == right {
        return Ok(a.clone());
    }
    let (ours, theirs) = (Powers::read(left), Powers::read(right));
    if ours.same(&theirs) {
        return Ok(a.clone());
    }
    // `kg kg-1` has no dimension, yet it must not pass for `g kg-1`.
    let unrelated = ours.totals().keys().all(|symbol| !theirs.totals().contains_key(symbol));
    match (ours.symbols(), theirs.symbols()) {
        (ours, theirs) if unrelated && ours.is_empty() != theirs.is_empty() => {
            Ok(if ours.is_empty() { b } else { a }.clone())
        }
        (ours, theirs) if ours == theirs && !ours.is_empty() => Ok(None),
        _ => Err(Error::invalid(format!("the units `{left}` and `{right}` differ"))
            .remedy("bring both sides to the same units first")),
    }
}

pub fn product(a: &Units, b: &Units) -> Units {
    if a.is_none() { b.clone() } else { compose(a, b, 1) }
}

pub fn quotient(a: &Units, b: &Units) -> Units {
    compose(a, b, -1)
}

pub fn power(units: &Units, exponent: i32) -> Units {
    if exponent == 1 {
        return units.clone();
    }
    Powers::read(units.as_deref()?).scaled(|power| power.checked_mul(exponent))?.write()
}

/// None if a symbol would be left with half a power.
pub fn sqrt(units: &Units) -> Units {
    Powers::read(units.as_deref()?).scaled(|power| (power % 2 == 0).then_some(power / 2))?.write()
}

fn compose(a: &Units, b: &Units, sign: i32) -> Units {
    let Some(right) = b else { return a.clone() };
    let mut powers = Powers::read(a.as_deref().unwrap_or_default());
    let factor = Powers::read(right).scaled(|power| power.checked_mul(sign))?;
    if factor.0.is_empty() && a.is_some() {
        return a.clone();
    }
    if powers.0.is_empty() && sign == 1 {
        return b.clone();
    }
    powers.0.extend(factor.0);
    powers.cancelled()?.write()
}

fn canonical(symbol: &str) -> Option<&'static str> {
    ALIASES.iter().find(|row| row.contains(&symbol)).map(|row| row[0])
}

fn identity(symbol: &str) -> &str {
    canonical(symbol).unwrap_or(symbol)
}

fn in_symbol(letter: char) -> bool {
    letter.is_alphabetic() || matches!(letter, '_' | '%' | '°')
}

/// Symbols as they were spelt, in their order, each with its power.
struct Powers<'a>(Vec<(&'a str, i32)>);

impl<'a> Powers<'a> {
    fn read(text: &'a str) -> Self {
        let text = text.trim();
        let readable = text.len() <= TEXT_BYTES_MAX && canonical(text).is_none();
        readable.then(|| Self::parse(text)).flatten().unwrap_or_else(|| Self(vec![(text, 1)]))
    }

    fn parse(mut rest: &'a str) -> Option<Self> {
        let mut powers = Vec::new();
        let mut sign = 1;
        while !rest.is_empty() {
            let (base, after) = Self::base(rest)?;
            let (exponent, after) = exponent(after)?;
            powers.extend(base.scaled(|power| power.checked_mul(exponent)?.checked_mul(sign))?.0);
            if after.is_empty() {
                return Some(Self(powers));
            }
            let spaced = after.trim_start();
            rest = match spaced.strip_prefix('/') {
                Some(divisor) => {
                    sign = -1;
                    divisor
                }
                // To udunits `kg/m2 s` is `kg m-2 s`, but its author may well mean `kg m-2 s-1`.
                None if sign < 0 => return None,
                None => spaced.strip_prefix(['*', '.', '·']).or((spaced != after).then_some(spaced))?,
            };
            rest = Some(rest.trim_start()).filter(|next| !next.is_empty() && !next.starts_with('1'))?;
        }
        Some(Self(powers))
    }

    /// A symbol, a group in brackets or a leading 1, and the text after it.
    fn base(text: &'a str) -> Option<(Self, &'a str)> {
        if let Some(inside) = text.strip_prefix('(') {
            let mut depth = 1;
            let end = inside.find(|letter| {
                depth += i32::from(letter == '(') - i32::from(letter == ')');
                depth == 0
            })?;
            return Some((Self::read(&inside[..end]), &inside[end + 1..]));
        }
        if let Some(after) = text.strip_prefix('1') {
            return (after.is_empty() || after.starts_with([' ', '/'])).then_some((Self(Vec::new()), after));
        }
        let (symbol, after) = text.split_at(text.find(|letter| !in_symbol(letter)).unwrap_or(text.len()));
        let is_keyword = KEYWORDS.iter().any(|word| word.eq_ignore_ascii_case(symbol));
        (!symbol.is_empty() && !is_keyword).then(|| (Self(vec![(symbol, 1)]), after))
    }

    fn scaled(mut self, scale: impl Fn(i32) -> Option<i32>) -> Option<Self> {
        for (_, power) in &mut self.0 {
            *power = scale(*power)?;
        }
        self.0.retain(|&(_, power)| power != 0);
        Some(self)
    }

    /// With each symbol at most once.
    fn cancelled(&self) -> Option<Self> {
        let mut net: Vec<(&str, i32)> = Vec::new();
        for &(symbol, power) in &self.0 {
            match net.iter_mut().find(|(known, _)| identity(known) == identity(symbol)) {
                Some((_, sum)) => *sum = sum.checked_add(power)?,
                None => net.push((symbol, power)),
            }
        }
        net.retain(|&(_, power)| power != 0);
        Some(Self(net))
    }

    /// Every symbol that is named, sorted, with its net power, which may be zero.
    fn totals(&self) -> BTreeMap<&'a str, i64> {
        let mut totals = BTreeMap::new();
        for &(symbol, power) in &self.0 {
            *totals.entry(identity(symbol)).or_default() += i64::from(power);
        }
        totals
    }

    /// The symbols that do not cancel, sorted.
    fn symbols(&self) -> Vec<&'a str> {
        self.totals().into_iter().filter(|&(_, power)| power != 0).map(|(symbol, _)| symbol).collect()
    }

    /// A ratio by mass is not one by volume, though both `kg kg-1` and `m3 m-3` may be spelt `1`.
    fn same(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(Self::totals);
        let agree = |a: &BTreeMap<&str, i64>, b: &BTreeMap<&str, i64>| {
            a.iter().all(|(symbol, power)| b.get(symbol).unwrap_or(&0) == power)
        };
        let has_ratio = |totals: &BTreeMap<&str, i64>| totals.values().any(|&power| power == 0);
        ours == theirs || (agree(&ours, &theirs) && agree(&theirs, &ours) && !(has_ratio(&ours) && has_ratio(&theirs)))
    }

    fn write(&self) -> Units {
        let term = |&(symbol, power): &(&str, i32)| {
            let bare = symbol.chars().all(in_symbol) || (power == 1 && self.0.len() == 1);
            let symbol = if bare { symbol.into() } else { format!("({symbol})") };
            if power == 1 { symbol } else { format!("{symbol}{power}") }
        };
        let text = if self.0.is_empty() { "1".into() } else { self.0.iter().map(term).collect::<Vec<_>>().join(" ") };
        (text.len() <= TEXT_BYTES_MAX).then(|| text.into())
    }
}

/// The `2`, `-1`, `^-1` or `**-1` that `text` starts with (1 if none), and the text after it.
fn exponent(text: &str) -> Option<(i32, &str)> {
    let number = text.strip_prefix("**").or(text.strip_prefix('^')).unwrap_or(text);
    let after = number.strip_prefix(['-', '+']).unwrap_or(number).trim_start_matches(|c: char| c.is_ascii_digit());
    if after.len() == text.len() {
        return Some((1, text));
    }
    Some((number[..number.len() - after.len()].parse().ok()?, after))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(text: &str) -> Units {
        Some(text.into())
    }

    #[test]
    fn spellings_are_the_same_only_within_a_row() {
        let rows: &[&[&str]] = &[
            &["m/s", "m s-1", "m s**-1", "m.s^-1", "s-1 m", "metres / second", " m*s-1 "],
            &["kg m-2 s-1", "kg/m2/s", "kg/(m^2 s)", "kg (m2 s)-1"],
            &["K", "kelvin", "degK"],
            &["degC", "Celsius", "degrees_C", "degrees C", "degree_Celsius"],
            &["1/s", "s-1"],
            &["1", ""],
            &["%", "percent"],
        ];
        let lone = ["ms-1", "m s", "kg/m2 s", "kg m-2 s", "Pa", "hPa", "C", "k", "K2", "10", "1e-3", "0.001", "m2"];
        let odd = ["m per s", "s per m", "m2.1", "m/", "m", "days since 1970", "days since 1980", "degrees_north"];
        let rows = rows.iter().copied().chain(lone.chunks(1)).chain(odd.chunks(1));
        let all: Vec<_> = rows.enumerate().flat_map(|(row, texts)| texts.iter().map(move |text| (row, text))).collect();
        for (row, a) in &all {
            for (other, b) in &all {
                assert_eq!(same(a, b), row == other, "`{a}` and `{b}`");
            }
        }
    }

    #[test]
    fn ratios_of_different_things_differ() {
        assert!(same("kg kg-1", "kg/kg") && same("kg kg-1", "1"));
        assert!(!same("kg kg-1", "mol mol-1"));
        assert!(shared(&of("kg kg-1"), &of("mol mol-1")).is_err());
        assert!(shared(&of("kg kg-1"), &of("g/kg")).is_err());
    }

    #[test]
    fn units_compose() {
        assert_eq!(product(&of("m/s"), &of("seconds")), of("m"));
        assert_eq!(product(&of("1"), &of("m/s")), of("m/s"));
        assert_eq!(product(&of("1e-3"), &of("m")), of("(1e-3) m"));
        assert_eq!(quotient(&of("m/s"), &None), of("m/s"));
        assert_eq!(quotient(&None, &of("m/s")), of("m-1 s"));
        assert_eq!(quotient(&of("K"), &of("kelvin")), of("1"));
        assert_eq!(sqrt(&of("K")), None);
        assert_eq!(power(&of("m2"), i32::MAX), None);
        for text in ["K", "degree_C", "degrees C", "1", "%", "kg kg-1", "W m-2", "1e-3", "days since 1970-01-01"] {
            assert_eq!(sqrt(&power(&of(text), 2)), of(text));
        }
    }

    #[test]
    fn sums_need_the_same_symbols() {
        assert_eq!(shared(&None, &of("K")), Ok(of("K")));
        assert_eq!(shared(&of("1"), &of("K")), Ok(of("K")));
        assert_eq!(shared(&of("kelvin"), &of("K")), Ok(of("kelvin")));
        assert_eq!(shared(&of("K"), &of("K2")), Ok(None));
        assert_eq!(shared(&of("K"), &of("degC")).unwrap_err().message(), "the units `K` and `degC` differ");
    }

    #[test]
    fn any_text_survives_brackets_and_squaring() {
        let parts = ["m", "K", "°", "é", "1", "2", "99999999999", "-", "^", "*", "/", ".", " ", "(", ")"];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let text: String = (0..rng.usize(1..7)).map(|_| parts[rng.usize(..parts.len())]).collect();
            let again = sqrt(&power(&of(&text), 2));
            if !text.contains(['(', ')']) {
                assert!(same(&text, &format!("({text})")) && same(&text, &again.unwrap()), "`{text}`");
            }
        }
    }
}
