//! CF times: `UNIT since DATE` in a calendar, to and from seconds since 1970.

use std::sync::LazyLock;

use dunlin_common::calendar::{Calendar, DAY_SECONDS, Date, SECONDS_MAX};
use dunlin_common::{Error, Result};
use regex_lite::Regex;

const SECOND_NANOS: i128 = 1_000_000_000;

/// A date as UDUNITS and ISO 8601 write it, in lower case. Each field may come with separators
/// (and then without leading zeros) or packed, so each has two groups.
static MOMENT: LazyLock<Regex> = LazyLock::new(|| {
    let date = r"(?:([+-]?\d{1,7})(?:-(\d\d?)(?:-(\d\d?))?)?|(\d{4})(\d\d)(\d\d))";
    let time = r"(?:[t _] ?(?:(\d\d?)(?::(\d\d?)(?::(\d\d?(?:\.\d*)?))?)?|(\d\d)(\d\d)(\d\d(?:\.\d*)?)?))?";
    let zone = r" ?(?:z|utc|gmt)?(?: ?([+-])(\d\d?)(?::?(\d\d))?| 00?(?::?00)?)?";
    Regex::new(&format!("^{date}{time}{zone}$")).expect("a valid expression")
});

/// What a time coordinate's numbers count.
pub struct Clock {
    pub calendar: Calendar,
    unit_nanos: i128,
    epoch_nanos: i128,
}

impl Clock {
    /// `None` where the numbers are not dates, or cannot be turned into dates without a guess.
    pub fn parse(units: &str, calendar: Option<&str>) -> Result<Option<Self>> {
        let lower = units.to_lowercase();
        let words: Vec<&str> = lower.split_whitespace().collect();
        let [unit, "since" | "after" | "from" | "ref", ref moment @ ..] = words[..] else { return Ok(None) };
        let name = calendar.unwrap_or("standard");
        // Counting in `utc` needs a table of leap seconds.
        if ["none", "utc"].contains(&name.to_lowercase().as_str()) {
            return Ok(None);
        }
        let calendar =
            Calendar::named(name).ok_or_else(|| Error::invalid(format!("its calendar {name:?} is not one of CF's")))?;
        let Some(unit_nanos) = unit_nanos(unit, calendar) else { return Ok(None) };
        let malformed = || Error::invalid(format!("its units {units:?} name no date in the {name} calendar"));
        let (date, clock_nanos) = parse_moment(&moment.join(" ")).ok_or_else(malformed)?;
        let days = match calendar.days(date) {
            Some(days) => days,
            // A year 0 where there is none marks a climatology.
            None if date.year == 0 => return Ok(None),
            None => return Err(malformed()),
        };
        let epoch_nanos = i128::from(days * DAY_SECONDS) * SECOND_NANOS + clock_nanos;
        Ok(Some(Self { calendar, unit_nanos, epoch_nanos }))
    }

    /// Seconds since 1970, to the microsecond. The sum is made in integers, so a far epoch costs no digits.
    pub fn seconds(&self, number: f64) -> Result<f64> {
        // The least int64 is how NumPy and xarray write "not a time".
        if number.is_nan() || number == i64::MIN as f64 {
            return Ok(f64::NAN);
        }
        if (number * self.unit_nanos as f64).abs() > SECONDS_MAX * SECOND_NANOS as f64 / 2.0 {
            return Err(Error::invalid(format!("its value {number:e} is millions of years away")));
        }
        let fraction = (number.fract() * self.unit_nanos as f64).round() as i128;
        let micros = (self.epoch_nanos + number as i128 * self.unit_nanos + fraction + 500).div_euclid(1000);
        Ok((micros / 1_000_000) as f64 + (micros % 1_000_000) as f64 / 1e6)
    }

    /// The number that stands for a time, if there is one that gives it back exactly.
    pub fn number(&self, seconds: f64) -> Option<f64> {
        if seconds.is_nan() || seconds.abs() > SECONDS_MAX {
            return seconds.is_nan().then_some(seconds);
        }
        let nanos = seconds as i128 * SECOND_NANOS + (seconds.fract() * 1e6).round() as i128 * 1000 - self.epoch_nanos;
        let number = (nanos / self.unit_nanos) as f64 + (nanos % self.unit_nanos) as f64 / self.unit_nanos as f64;
        (self.seconds(number) == Ok(seconds)).then_some(number)
    }
}

fn unit_nanos(unit: &str, calendar: Calendar) -> Option<i128> {
    let day = i128::from(DAY_SECONDS) * SECOND_NANOS;
    let singular = if unit.len() > 2 { unit.strip_suffix('s').unwrap_or(unit) } else { unit };
    Some(match singular {
        "nanosecond" | "nanosec" | "nsec" | "ns" => 1,
        "microsecond" | "microsec" | "usec" | "us" => 1000,
        "millisecond" | "millisec" | "msec" | "ms" => 1_000_000,
        "second" | "sec" | "s" => SECOND_NANOS,
        "minute" | "min" => 60 * SECOND_NANOS,
        "hour" | "hr" | "h" => 3600 * SECOND_NANOS,
        "day" | "d" => day,
        "week" => 7 * day,
        "common_year" => 365 * day,
        "month" if calendar == Calendar::Days360 => 30 * day,
        "year" | "yr" if calendar == Calendar::Days360 => 360 * day,
        _ => return None,
    })
}

/// The date, and the nanoseconds from its midnight in UTC.
fn parse_moment(text: &str) -> Option<(Date, i128)> {
    let groups = MOMENT.captures(text)?;
    let number = |group: usize| groups.get(group).and_then(|digits| digits.as_str().parse::<f64>().ok());
    let field = |group: usize, default: f64| number(group).or(number(group + 3)).unwrap_or(default);
    let date = Date { year: field(1, 0.0) as i64, month: field(2, 1.0) as u8, day: field(3, 1.0) as u8 };
    let (hour, minute, second) = (field(7, 0.0), field(8, 0.0), field(9, 0.0));
    let (zone_hours, zone_minutes) = (number(14).unwrap_or(0.0), number(15).unwrap_or(0.0));
    if hour > 24.0 || minute >= 60.0 || second >= 61.0 || zone_hours > 14.0 || zone_minutes >= 60.0 {
        return None;
    }
    let east = if groups.get(13).is_some_and(|sign| sign.as_str() == "-") { -1.0 } else { 1.0 };
    let minutes = hour * 60.0 + minute - east * (zone_hours * 60.0 + zone_minutes);
    Some((date, minutes as i128 * 60 * SECOND_NANOS + (second * 1e9).round() as i128))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_one(units: &str, calendar: &str) -> Result<Option<String>> {
        let clock = Clock::parse(units, Some(calendar))?;
        Ok(clock.map(|clock| clock.calendar.format(clock.seconds(1.0).unwrap())))
    }

    #[test]
    fn the_usual_spellings_are_understood() {
        for (units, expected) in [
            ("days since 2001-1-5", "2001-01-06"),
            ("Days  Since 2001", "2001-01-02"),
            ("d since 2001-02", "2001-02-02"),
            ("hours since 1-1-1 00:00:0.0", "0001-01-01T01:00:00"),
            ("hr since 2001-01-12T06:30Z", "2001-01-12T07:30:00"),
            ("hours since 2001-01-12 12", "2001-01-12T13:00:00"),
            ("hours since 20010112T1230", "2001-01-12T13:30:00"),
            ("minutes since 2001-01-01 00:00:00 UTC", "2001-01-01T00:01:00"),
            ("s since 1992-10-8 15:15:42.5 -6:00", "1992-10-08T21:15:43.5"),
            ("seconds since 2001-01-01T00:00:00+0530", "2000-12-31T18:30:01"),
            ("seconds since 1970-01-01 00:00:00 0:00", "1970-01-01T00:00:01"),
            ("ms since 1970-01-01", "1970-01-01T00:00:00.001"),
            ("days since 1582-10-04", "1582-10-15"),
            ("days since -1-12-31", "0001-01-01"),
        ] {
            assert_eq!(after_one(units, "Gregorian").unwrap().as_deref(), Some(expected), "{units}");
        }
        assert_eq!(after_one("months since 2000-01-30", "360_day").unwrap().unwrap(), "2000-02-30");
    }

    #[test]
    fn nothing_is_guessed() {
        for (units, calendar) in
            [("months since 2000-01-01", "noleap"), ("days since 1-1-1", "none"), ("days since 0-1-1", "standard")]
        {
            assert_eq!(after_one(units, calendar), Ok(None), "{units}");
        }
        for units in ["days since 2001-02-29", "days since launch", "days since 2001-01-01 00:00 EST", "days since"] {
            assert!(after_one(units, "standard").unwrap_err().message().contains(units));
        }
        assert!(after_one("days since 2001-01-01", "lunar").unwrap_err().message().contains("lunar"));
    }
}
