//! The parts of a date that times are grouped and selected by.

use std::ops::Range;
use std::sync::Arc;

use crate::calendar::{Calendar, DAY_SECONDS, Date, SECONDS_MAX};
use crate::{Coord, Labels};

pub const SEASONS: [&str; 4] = ["DJF", "MAM", "JJA", "SON"];
const HOUR_SECONDS: i64 = 3600;

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Year,
    Month,
    Season,
    YearSeason,
    YearMonth,
    Day,
    DayOfMonth,
    DayOfYear,
    Hour,
}

pub const PARTS: [(&str, Part); 9] = [
    ("year", Part::Year),
    ("month", Part::Month),
    ("season", Part::Season),
    ("yearseason", Part::YearSeason),
    ("yearmonth", Part::YearMonth),
    ("day", Part::Day),
    ("dayofmonth", Part::DayOfMonth),
    ("dayofyear", Part::DayOfYear),
    ("hour", Part::Hour),
];

/// One year, month, season, day or hour.
#[derive(Clone)]
pub struct Period {
    pub seconds: Range<i64>,
    /// The same for all periods of one group, and rising with the groups' order.
    pub key: i64,
}

/// Whole seconds, if it is a time. What rounding left a hair before midnight counts as midnight.
pub fn instant(seconds: f64) -> Option<i64> {
    (seconds.abs() <= SECONDS_MAX).then(|| (seconds + 5e-4).floor() as i64)
}

impl Part {
    pub fn named(name: &str) -> Option<Self> {
        PARTS.iter().find(|(known, _)| *known == name).map(|(_, part)| *part)
    }

    /// Whether a group has a period in every year, month or day.
    pub fn recurs(self) -> bool {
        !matches!(self, Self::Year | Self::YearSeason | Self::YearMonth | Self::Day)
    }

    /// Whether its keys are its labels.
    pub fn is_number(self) -> bool {
        !matches!(self, Self::Season | Self::YearSeason | Self::YearMonth | Self::Day)
    }

    pub fn period(self, calendar: Calendar, seconds: i64) -> Period {
        let days = seconds.div_euclid(DAY_SECONDS);
        let date = calendar.date(days);
        let month =
            (date.year + i64::from(skips_year_zero(calendar) && date.year < 0)) * 12 + i64::from(date.month) - 1;
        let (new_year, season) = (month - month.rem_euclid(12), (month + 1).div_euclid(3));
        let months = |first: i64, count: i64| month_start(calendar, first)..month_start(calendar, first + count);
        let day = days * DAY_SECONDS..(days + 1) * DAY_SECONDS;
        let (seconds, key) = match self {
            Self::Year => (months(new_year, 12), date.year),
            Self::Month => (months(month, 1), date.month.into()),
            Self::YearMonth => (months(month, 1), month),
            Self::Season => (months(season * 3 - 1, 3), season.rem_euclid(4)),
            Self::YearSeason => (months(season * 3 - 1, 3), season),
            Self::Day => (day, days),
            Self::DayOfMonth => (day, date.day.into()),
            Self::DayOfYear => (day, days - month_start(calendar, new_year) / DAY_SECONDS + 1),
            Self::Hour => {
                let start = seconds - seconds.rem_euclid(HOUR_SECONDS);
                (start..start + HOUR_SECONDS, (start - day.start) / HOUR_SECONDS)
            }
        };
        Period { seconds, key }
    }

    /// The key of each cell of a time coordinate, or NaN where it has no date.
    pub fn keys(self, dates: &Coord, calendar: Calendar) -> Vec<f64> {
        let mut last = Period { seconds: 0..0, key: 0 };
        let key = |seconds: &f64| {
            let Some(seconds) = instant(*seconds) else { return f64::NAN };
            if !last.seconds.contains(&seconds) {
                last = self.period(calendar, seconds);
            }
            last.key as f64
        };
        dates.middles().unwrap_or_default().iter().map(key).collect()
    }

    /// The coordinates along `name` of the groups with these keys, its own first.
    pub fn coords(self, name: &str, keys: &[f64], dates: &Coord, calendar: Calendar) -> Vec<Arc<Coord>> {
        let each = || keys.iter().map(|&key| key as i64);
        let coord = |own: &str, labels| Coord { name: own.into(), ..Coord::along(name, labels) };
        let times = |own: &str, time: &dyn Fn(i64) -> i64| Coord {
            calendar: Some(calendar),
            attrs: dates.attrs.iter().filter(|(key, _)| key == "units").cloned().collect(),
            ..coord(own, Labels::Numbers(each().map(|key| time(key) as f64).collect()))
        };
        let season = |key: i64| SEASONS[key.rem_euclid(4) as usize];
        let seasons = || Labels::Texts(each().map(|key| season(key).into()).collect());
        let year = |key: i64| year_as_written(calendar, key.div_euclid(4));
        let coords = match self {
            Self::Season => vec![coord(name, seasons())],
            Self::Day => vec![times(name, &|days| days * DAY_SECONDS)],
            Self::YearMonth => vec![times(name, &|month| month_start(calendar, month))],
            Self::YearSeason => vec![
                coord(name, Labels::Texts(each().map(|key| format!("{:04}-{}", year(key), season(key))).collect())),
                coord("year", Labels::Numbers(each().map(|key| year(key) as f64).collect())),
                coord("season", seasons()),
                times("time", &|key| (month_start(calendar, key * 3 - 1) + month_start(calendar, key * 3 + 2)) / 2),
            ],
            _ => vec![coord(name, Labels::Numbers(keys.to_vec()))],
        };
        coords.into_iter().map(Arc::new).collect()
    }
}

/// The year, if any, and the number of a season that is written `DJF` or `1981-DJF`.
pub fn season_of(label: &str) -> Option<(Option<i64>, usize)> {
    let (season, rest) = SEASONS.iter().enumerate().find_map(|(at, name)| Some((at, label.strip_suffix(name)?)))?;
    Some((if rest.is_empty() { None } else { Some(rest.strip_suffix('-')?.parse().ok()?) }, season))
}

fn skips_year_zero(calendar: Calendar) -> bool {
    matches!(calendar, Calendar::Standard | Calendar::Julian)
}

fn year_as_written(calendar: Calendar, year: i64) -> i64 {
    year - i64::from(skips_year_zero(calendar) && year <= 0)
}

/// In seconds. Months are counted from January of a year 0, which is the one before year 1.
fn month_start(calendar: Calendar, month: i64) -> i64 {
    let date =
        Date { year: year_as_written(calendar, month.div_euclid(12)), month: month.rem_euclid(12) as u8 + 1, day: 1 };
    calendar.days(date).expect("every month has a first day") * DAY_SECONDS
}
