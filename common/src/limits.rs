//! What a server's admin can bound, under `[limits]` in its configuration.

use std::time::Duration;

use serde::{Deserialize, Serialize};

const DAY_SECONDS: f64 = 86_400.0;

/// Longer than anything lasts, and short enough to add to a clock.
const SECONDS_MAX: f64 = 1e10;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// For the values of all runs together. Without it, a share of the machine's memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_bytes_max: Option<usize>,
    /// The most that one run may take out of the site.
    pub export_bytes_max: u64,
    pub run_seconds_max: f64,
    /// How long a run that was submitted here waits for pieces that have no live holder.
    pub holder_wait_seconds: f64,
    /// How long runs may go on after SIGTERM.
    pub drain_seconds: f64,
    pub output_days: f64,
    pub record_days: f64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory_bytes_max: None,
            // Thousands of times what a reduction moves, and far less than a copy of a site's data.
            export_bytes_max: 1_000_000_000,
            run_seconds_max: DAY_SECONDS,
            holder_wait_seconds: 30.0,
            drain_seconds: 30.0,
            output_days: 30.0,
            record_days: 3650.0,
        }
    }
}

impl Limits {
    /// The name of one that is not above zero, or for a wait, is below it.
    pub fn senseless(&self) -> Option<&'static str> {
        let sound = [
            ("memory_bytes_max", self.memory_bytes_max != Some(0)),
            ("run_seconds_max", self.run_seconds_max > 0.0),
            ("holder_wait_seconds", self.holder_wait_seconds >= 0.0),
            ("drain_seconds", self.drain_seconds >= 0.0),
            ("output_days", self.output_days > 0.0),
            ("record_days", self.record_days > 0.0),
        ];
        sound.into_iter().find(|(_, is_sound)| !is_sound).map(|(name, _)| name)
    }

    pub fn output_lifetime(&self) -> Duration {
        seconds(self.output_days * DAY_SECONDS)
    }

    pub fn record_lifetime(&self) -> Duration {
        seconds(self.record_days * DAY_SECONDS)
    }

    /// Often enough that nothing outstays its time by more than a quarter.
    pub fn housekeeping_interval(&self) -> Duration {
        (self.output_lifetime().min(self.record_lifetime()) / 4).clamp(seconds(0.1), seconds(3600.0))
    }
}

pub fn seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.min(SECONDS_MAX)).unwrap_or_default()
}
