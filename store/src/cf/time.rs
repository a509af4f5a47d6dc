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

/// The units that every reader knows, and their seconds.
const COMMON_UNITS: [(&str, i64); 4] = [("days", DAY_SECONDS), ("hours", 3600), ("minutes", 60), ("seconds", 1)];

/// The steps, in seconds, on which a time is likely to lie.
const ROUND_SECONDS: [f64; 6] = [DAY_SECONDS as f64, 3600.0, 1800.0, 600.0, 60.0, 1.0];

/// The months that began just after a leap second.
const AFTER_LEAP_SECONDS: [(u8, &[i64]); 2] = [
    (1, &[1973, 1974, 1975, 1976, 1977, 1978, 1979, 1980, 1988, 1990, 1991, 1996, 1999, 2006, 2009, 2017]),
    (7, &[1972, 1981, 1982, 1983, 1985, 1992, 1993, 1994, 1997, 2012, 2015]),
];

/// Those moments, in seconds since 1970.
static LEAPS: LazyLock<Vec<f64>> = LazyLock::new(|| {
    let dates = AFTER_LEAP_SECONDS.iter().flat_map(|&(month, years)| years.iter().map(move |&year| (year, month)));
    let days = dates.filter_map(|(year, month)| Calendar::Standard.days(Date { year, month, day: 1 }));
    let mut leaps: Vec<f64> = days.map(|days| (days * DAY_SECONDS) as f64).collect();
    leaps.sort_by(f64::total_cmp);
    leaps
});

/// What a time coordinate's numbers count.
pub struct Clock {
    pub calendar: Calendar,
    count: Count,
}

#[derive(Clone, Copy)]
enum Count {
    /// Equal steps. In the `utc` calendar some of them are leap seconds.
    Steps { unit_nanos: i128, epoch_nanos: i128, with_leaps: bool },
    /// Each is so many months of the calendar.
    Months { each: f64, epoch: Date, clock_nanos: i128 },
    /// CDO's `day as %Y%m%d.%f`, or the same without the day, or without the month too.
    Digits { fields: u8 },
}

impl Clock {
    /// `None` where the numbers are not dates, or cannot be turned into dates without a guess.
    pub fn parse(units: &str, calendar: Option<&str>) -> Result<Option<Self>> {
        let lower = units.to_lowercase();
        let words: Vec<&str> = lower.split_whitespace().collect();
        let name = calendar.unwrap_or("standard").to_lowercase();
        let calendar = match &*name {
            "none" => return Ok(None),
            "utc" => Some(Calendar::Standard),
            "360" | "365" | "366" => Calendar::named(&format!("{name}_day")),
            _ => Calendar::named(&name),
        };
        let calendar = || calendar.ok_or_else(|| Error::invalid(format!("its calendar {name:?} is not one of CF's")));
        let digits = |fields| Ok(Some(Self { calendar: calendar()?, count: Count::Digits { fields } }));
        let (unit, moment) = match words[..] {
            [unit, "since" | "after" | "from" | "ref", ref moment @ ..] => (unit, moment),
            ["day", "as", "%y%m%d.%f" | "%y%m%d"] => return digits(3),
            ["month", "as", "%y%m.%f" | "%y%m"] => return digits(2),
            ["year", "as", "%y.%f" | "%y"] => return digits(1),
            _ => return Ok(None),
        };
        let calendar = calendar()?;
        let unit = if unit.len() > 2 { unit.strip_suffix('s').unwrap_or(unit) } else { unit };
        let (unit_nanos, months) = (unit_nanos(unit, calendar), unit_months(unit));
        if unit_nanos.is_none() && months.is_none() {
            return Ok(None);
        }
        let malformed = || Error::invalid(format!("its units {units:?} name no date in the {name} calendar"));
        let (epoch, clock_nanos) = parse_moment(&moment.join(" ")).ok_or_else(malformed)?;
        let days = match calendar.days(epoch) {
            Some(days) => days,
            // A year 0 where there is none marks a climatology.
            None if epoch.year == 0 => return Ok(None),
            None => return Err(malformed()),
        };
        let epoch_nanos = i128::from(days * DAY_SECONDS) * SECOND_NANOS + clock_nanos;
        let steps = unit_nanos.map(|unit_nanos| Count::Steps { unit_nanos, epoch_nanos, with_leaps: name == "utc" });
        let count = steps.or(months.map(|each| Count::Months { each, epoch, clock_nanos }));
        Ok(count.map(|count| Self { calendar, count }))
    }

    /// Whether its units are of uneven length, where UDUNITS would give them all the same.
    pub fn counts_months(&self) -> bool {
        matches!(self.count, Count::Months { .. })
    }

    /// Seconds since 1970, to the microsecond. Storing the number may have moved it by up to `error`:
    /// of the times that it can stand for, this is the roundest.
    pub fn seconds(&self, number: f64, error: f64) -> Result<f64> {
        // The least int64 is how NumPy and xarray write "not a time".
        if number.is_nan() || number == i64::MIN as f64 {
            return Ok(f64::NAN);
        }
        let day = DAY_SECONDS as f64;
        let unit_seconds = match self.count {
            Count::Steps { unit_nanos, .. } => unit_nanos as f64 / SECOND_NANOS as f64,
            Count::Months { each, .. } => each * 31.0 * day,
            Count::Digits { fields } => [372.0, 31.0, 1.0][usize::from(fields) - 1] * day,
        };
        if (number * unit_seconds).abs() > SECONDS_MAX / 2.0 {
            return Err(Error::invalid(format!("its value {number:e} is millions of years away")));
        }
        let seconds = match self.count {
            Count::Steps { unit_nanos, epoch_nanos, with_leaps } => {
                // The sum is made in integers, so a far epoch costs no digits.
                let fraction = (number.fract() * unit_nanos as f64).round() as i128;
                let micros = (epoch_nanos + number as i128 * unit_nanos + fraction + 500).div_euclid(1000);
                let seconds = (micros / 1_000_000) as f64 + (micros % 1_000_000) as f64 / 1e6;
                Some(if with_leaps { without_leaps(seconds, (epoch_nanos / SECOND_NANOS) as f64) } else { seconds })
            }
            Count::Months { each, epoch, clock_nanos } => {
                self.after_months(epoch, number * each).map(|seconds| seconds + clock_nanos as f64 / 1e9)
            }
            Count::Digits { .. } if error > 0.5 => {
                return Err(Error::invalid("its dates have more digits than float32 can hold"));
            }
            Count::Digits { fields } => self.spelt(number, fields),
        };
        let seconds = seconds.ok_or_else(|| {
            Error::invalid(format!("its value {number} is no date in the {} calendar", self.calendar.name()))
        })?;
        let mut round = ROUND_SECONDS.iter().map(|step| (seconds / step).round() * step);
        Ok(round.find(|round| (round - seconds).abs() <= error * unit_seconds).unwrap_or(seconds))
    }

    /// A fraction is one of the month that it falls in. A day that a month lacks becomes its last.
    fn after_months(&self, epoch: Date, months: f64) -> Option<f64> {
        // Twelfths of a year are often written with few digits.
        let months = if (months - months.round()).abs() < 0.01 { months.round() } else { months };
        let lacks_year_0 = matches!(self.calendar, Calendar::Standard | Calendar::Julian);
        let first = (epoch.year + i64::from(lacks_year_0 && epoch.year < 0)) * 12 + i64::from(epoch.month) - 1;
        let start = |month: i64| {
            let (year, month) = (month.div_euclid(12), month.rem_euclid(12) as u8 + 1);
            let year = year - i64::from(lacks_year_0 && year <= 0);
            let days = (1..=epoch.day).rev().find_map(|day| self.calendar.days(Date { year, month, day }));
            days.map(|days| (days * DAY_SECONDS) as f64)
        };
        let month = first + months.floor() as i64;
        let (from, to) = (start(month)?, start(month + 1)?);
        Some((from + (months - months.floor()) * (to - from)).round())
    }

    /// The time whose first `fields` of year, month and day are the number's digits.
    fn spelt(&self, number: f64, fields: u8) -> Option<f64> {
        let (whole, fraction) = (number.abs() as i64, number.abs().fract());
        let digits = [whole * 10_000 + 101, whole * 100 + 1, whole][usize::from(fields) - 1];
        let year = digits / 10_000 * number.signum() as i64;
        let date = Date { year, month: (digits / 100 % 100) as u8, day: (digits % 100) as u8 };
        let days = self.calendar.days(date)?;
        match fields {
            1 => self.after_months(date, 12.0 * fraction),
            2 => self.after_months(date, fraction),
            _ => Some(((days as f64 + fraction) * DAY_SECONDS as f64).round()),
        }
    }
}

/// A time that was counted from `epoch` as if there were no leap seconds, corrected for those between.
fn without_leaps(counted: f64, epoch: f64) -> f64 {
    let atomic = counted + LEAPS.partition_point(|&leap| leap <= epoch) as f64;
    atomic - LEAPS.iter().zip(1u8..).filter(|&(leap, nth)| leap + f64::from(nth) <= atomic).count() as f64
}

/// Units for writing `times`, and the times in them. They are as near the `original` ones as is
/// possible while every reader understands them and none has to round.
pub fn counted(original: Option<&str>, calendar: Calendar, times: &[f64]) -> (String, Vec<f64>) {
    let clock = original.and_then(|units| Clock::parse(units, Some(calendar.name())).ok()?);
    let (unit_nanos, epoch) = match clock.map(|clock| clock.count) {
        Some(Count::Steps { unit_nanos, epoch_nanos, .. }) => (unit_nanos, (epoch_nanos / SECOND_NANOS) as i64),
        _ => (i128::MAX, 0),
    };
    let first_year = if calendar == Calendar::Standard { 1583 } else { 1 };
    let is_plain = (first_year..10_000).contains(&calendar.date(epoch.div_euclid(DAY_SECONDS)).year);
    let epoch = if is_plain { epoch as f64 } else { 0.0 };
    let is_exact = |&(_, seconds): &(&str, i64)| {
        let fits = |time: &f64| time.is_nan() || (time.fract() == 0.0 && (time - epoch) * 8.0 % seconds as f64 == 0.0);
        i128::from(seconds) * SECOND_NANOS <= unit_nanos && times.iter().all(fits)
    };
    // What times are in memory loses nothing.
    let ((unit, seconds), epoch) =
        COMMON_UNITS.into_iter().find(is_exact).map_or((("seconds", 1), 0.0), |unit| (unit, epoch));
    let units = format!("{unit} since {}", calendar.format(epoch).replace('T', " "));
    (units, times.iter().map(|time| (time - epoch) / seconds as f64).collect())
}

fn unit_months(unit: &str) -> Option<f64> {
    match unit {
        "month" | "mon" | "calendar_month" => Some(1.0),
        "year" | "yr" | "calendar_year" => Some(12.0),
        _ => None,
    }
}

fn unit_nanos(unit: &str, calendar: Calendar) -> Option<i128> {
    let day = i128::from(DAY_SECONDS) * SECOND_NANOS;
    Some(match unit {
        "nanosecond" | "nanosec" | "nsec" | "ns" => 1,
        "microsecond" | "microsec" | "usec" | "us" => 1000,
        "millisecond" | "millisec" | "msec" | "ms" => 1_000_000,
        "second" | "sec" | "s" => SECOND_NANOS,
        "minute" | "min" => 60 * SECOND_NANOS,
        "hour" | "hr" | "h" => 3600 * SECOND_NANOS,
        "day" | "d" => day,
        "week" => 7 * day,
        "common_year" => 365 * day,
        _ if calendar == Calendar::Days360 => unit_months(unit)? as i128 * 30 * day,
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
        Ok(clock.map(|clock| clock.calendar.format(clock.seconds(1.0, 0.0).unwrap())))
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
            [("moons since 2000-01-01", "noleap"), ("days since 1-1-1", "none"), ("days since 0-1-1", "standard")]
        {
            assert_eq!(after_one(units, calendar), Ok(None), "{units}");
        }
        for units in ["days since 2001-02-29", "days since launch", "days since 2001-01-01 00:00 EST", "days since"] {
            assert!(after_one(units, "standard").unwrap_err().message().contains(units));
        }
        assert!(after_one("days since 2001-01-01", "lunar").unwrap_err().message().contains("lunar"));
    }
}
