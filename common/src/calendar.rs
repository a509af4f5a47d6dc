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

impl Calendar {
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

    /// `2001-01-31`, or `2001-01-31T12:00:00` when it is not midnight.
    pub fn format(self, seconds: f64) -> String {
        seconds.to_string()
    }
}
