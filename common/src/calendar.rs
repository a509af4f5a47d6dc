//! The CF calendars. A time is a number of seconds since 1970-01-01 00:00 in its own calendar.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Calendar {
    /// Julian until 1582-10-04, Gregorian from the next day, 1582-10-15.
    Standard,
    ProlepticGregorian,
    Julian,
    NoLeap,
    AllLeap,
    Days360,
}

/// A day in some calendar. The standard and Julian ones have no year 0: year -1 precedes year 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Date {
    pub year: i64,
    pub month: u8,
    pub day: u8,
}

pub const DAY_SECONDS: i64 = 86_400;

/// Times lie within this many seconds of 1970, which is about 30 million years.
pub const SECONDS_MAX: f64 = 1e15;

const FIRST_GREGORIAN: Date = Date { year: 1582, month: 10, day: 15 };

/// The start of that day.
pub const GREGORIAN_START_SECONDS: f64 = -141_427.0 * DAY_SECONDS as f64;

/// The Julian 1970-01-01 was this many days after the Gregorian one.
const JULIAN_LAG_DAYS: i64 = 13;

impl Calendar {
    /// The calendar that a CF `calendar` attribute names, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        match name.trim().to_lowercase().as_str() {
            "standard" | "gregorian" => Some(Self::Standard),
            "proleptic_gregorian" | "tai" => Some(Self::ProlepticGregorian),
            "julian" => Some(Self::Julian),
            "noleap" | "no_leap" | "365_day" => Some(Self::NoLeap),
            "all_leap" | "366_day" => Some(Self::AllLeap),
            "360_day" => Some(Self::Days360),
            _ => None,
        }
    }

    /// The name in a CF `calendar` attribute.
    pub fn name(self) -> &'static str {
        match self {
            Self::Standard => "standard",
            Self::ProlepticGregorian => "proleptic_gregorian",
            Self::Julian => "julian",
            Self::NoLeap => "noleap",
            Self::AllLeap => "all_leap",
            Self::Days360 => "360_day",
        }
    }

    /// `2001-01-31`, or `2001-01-31T12:00:00` when it is not midnight. What is no time stays a number.
    pub fn format(self, seconds: f64) -> String {
        if seconds.is_nan() || seconds.abs() > SECONDS_MAX {
            return seconds.to_string();
        }
        let micros = ((seconds - seconds.floor()) * 1e6).round() as i64;
        let (whole, micros) = (seconds.floor() as i64 + micros / 1_000_000, micros % 1_000_000);
        let Date { year, month, day } = self.date(whole.div_euclid(DAY_SECONDS));
        let clock = whole.rem_euclid(DAY_SECONDS);
        let mut text = format!("{}{:04}-{month:02}-{day:02}", if year < 0 { "-" } else { "" }, year.abs());
        if clock != 0 || micros != 0 {
            text += &format!("T{:02}:{:02}:{:02}", clock / 3600, clock / 60 % 60, clock % 60);
        }
        if micros != 0 {
            text += format!(".{micros:06}").trim_end_matches('0');
        }
        text
    }

    /// The days from 1970-01-01 to a date, if this calendar has it.
    pub fn days(self, date: Date) -> Option<i64> {
        let days = match self {
            Self::Standard if date >= FIRST_GREGORIAN => Self::ProlepticGregorian.days(date)?,
            Self::Standard => Self::Julian.days(date)? + JULIAN_LAG_DAYS,
            _ => {
                let year = date.year + i64::from(self == Self::Julian && date.year < 0);
                let months: i64 = (1..date.month).map(|month| self.month_days(year, month)).sum();
                self.new_year(year) + months + i64::from(date.day) - 1
            }
        };
        // A date that does not exist has spilled over into another.
        (self.date(days) == date).then_some(days)
    }

    /// The date that lies `days` after 1970-01-01.
    pub fn date(self, days: i64) -> Date {
        if self == Self::Standard {
            let gregorian = Self::ProlepticGregorian.date(days);
            return if gregorian >= FIRST_GREGORIAN { gregorian } else { Self::Julian.date(days - JULIAN_LAG_DAYS) };
        }
        // Every calendar repeats after 400 years, so this guess is within a year.
        let guess = 1970 + (days * 400).div_euclid(self.new_year(1970 + 400));
        let year = guess - 1 + i64::from(self.new_year(guess) <= days) + i64::from(self.new_year(guess + 1) <= days);
        let (mut month, mut rest) = (1, days - self.new_year(year));
        while rest >= self.month_days(year, month) {
            rest -= self.month_days(year, month);
            month += 1;
        }
        Date { year: year - i64::from(self == Self::Julian && year <= 0), month, day: rest as u8 + 1 }
    }

    /// The days from 1970 to the start of a year, where years are counted through 0.
    fn new_year(self, year: i64) -> i64 {
        let multiples = |of: i64| (year - 1).div_euclid(of) - 1969 / of;
        let years = year - 1970;
        match self {
            Self::Standard | Self::ProlepticGregorian => 365 * years + multiples(4) - multiples(100) + multiples(400),
            Self::Julian => 365 * years + multiples(4),
            Self::NoLeap => 365 * years,
            Self::AllLeap => 366 * years,
            Self::Days360 => 360 * years,
        }
    }

    fn month_days(self, year: i64, month: u8) -> i64 {
        match (self, month) {
            (Self::Days360, _) | (_, 4 | 6 | 9 | 11) => 30,
            (_, 2) => 28 + (self.new_year(year + 1) - self.new_year(year) - 365),
            _ => 31,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Calendar::*;
    use super::*;

    #[test]
    fn dates_and_days_are_inverses() {
        let mut rng = fastrand::Rng::with_seed(1);
        for calendar in [Standard, ProlepticGregorian, Julian, NoLeap, AllLeap, Days360] {
            assert_eq!(Calendar::named(calendar.name()), Some(calendar));
            assert_eq!(calendar.format(0.0), "1970-01-01");
            for days in (0..3000).map(|_| rng.i64(-1_000_000..1_000_000)) {
                assert_eq!(calendar.days(calendar.date(days)), Some(days), "{calendar:?}");
                assert!(calendar.date(days) < calendar.date(days + 1));
            }
        }
    }

    #[test]
    fn each_calendar_has_its_own_days() {
        let days = |calendar: Calendar, year, month, day| calendar.days(Date { year, month, day });
        assert_eq!(days(Standard, 2000, 3, 1), Some(11_017));
        assert_eq!(days(Standard, 1582, 10, 15), Some(-141_427));
        assert_eq!(days(Standard, 1582, 10, 4), Some(-141_428));
        assert_eq!(days(Standard, 1582, 10, 10), None);
        assert_eq!(days(Standard, 0, 1, 1), None);
        assert_eq!(days(Standard, 1900, 2, 29), None);
        assert_eq!(days(NoLeap, 2000, 2, 29), None);
        assert_eq!(days(NoLeap, 2000, 13, 1), None);
        assert_eq!(days(Days360, 1970, 2, 30), Some(59));
        assert!(days(Julian, 1900, 2, 29).and(days(Standard, 1500, 2, 29)).and(days(AllLeap, 1, 2, 29)).is_some());
    }

    #[test]
    fn a_time_shows_only_the_digits_it_needs() {
        assert_eq!(Standard.format(-43_200.0), "1969-12-31T12:00:00");
        assert_eq!(Standard.format(0.25), "1970-01-01T00:00:00.25");
        assert_eq!(Standard.format(86_399.999_999_9), "1970-01-02");
        assert_eq!(Standard.format(f64::NAN), "NaN");
    }
}
