//! Tries every member, and says what is wrong and what to do about it.

use std::time::{Instant, SystemTime, UNIX_EPOCH};

use dunlin_common::api::{Checkup, Problem, Route};
use dunlin_common::transport::{Member, Transport};
use dunlin_common::{Error, Result, ServerId, naming};
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::Network;
use crate::gossip::{Gossip, MEMBERS_AT_ONCE};
use crate::peer::{DIAL_TIMEOUT, within};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Far more than a clock that is kept in time ever drifts, and far less than a grant's life.
const SKEW_SECONDS_MAX: f64 = 30.0;

#[derive(Serialize, Deserialize)]
pub struct Pulse {
    unix_seconds: f64,
    version: String,
}

impl Pulse {
    pub fn now() -> Self {
        let unix_seconds = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
        Self { unix_seconds, version: VERSION.into() }
    }
}

struct Reading {
    relay: Option<ServerId>,
    round_trip_seconds: f64,
    skew_seconds: f64,
    version: String,
}

impl Network {
    /// One for each other member, in order of name.
    pub async fn examine(&self) -> Vec<Checkup> {
        let members = self.members();
        let others: Vec<_> = members.iter().filter(|member| member.id != self.identity.id()).cloned().collect();
        stream::iter(others).map(|member| self.check_up(member, &members)).buffered(MEMBERS_AT_ONCE).collect().await
    }

    async fn check_up(&self, member: Member, all: &[Member]) -> Checkup {
        let reading = self.take_reading(member.id).await;
        let problems = reading.as_ref().map_or_else(|error| vec![unreached(error, &member.url)], Reading::problems);
        let (route, relay) = match &reading {
            Ok(Reading { relay: Some(relay), .. }) => (Route::Relayed, Some(*relay)),
            Ok(_) => (Route::Direct, None),
            Err(_) => (Route::Unreachable, None),
        };
        let relay = relay.or_else(|| self.record(member.id).ok()?.relay);
        let reading = reading.ok();
        Checkup {
            name: naming::server_label(all, member.id),
            url: member.url,
            route,
            relay: relay.map(|relay| naming::server_label(all, relay)),
            round_trip_seconds: reading.as_ref().map(|reading| reading.round_trip_seconds),
            clock_skew_seconds: reading.as_ref().map(|reading| reading.skew_seconds),
            version: reading.map(|reading| reading.version),
            problems,
        }
    }

    async fn take_reading(&self, member: ServerId) -> Result<Reading> {
        // First, so that dialling is not counted in the round trip.
        let relay = self.peer(member)?.link().await?.relay;
        let (sent, clock) = (Instant::now(), Pulse::now().unix_seconds);
        let pulse: Pulse = within(DIAL_TIMEOUT, self.ask(member, Gossip::Pulse)).await?;
        let round_trip_seconds = sent.elapsed().as_secs_f64();
        let skew_seconds = pulse.unix_seconds - (clock + round_trip_seconds / 2.0);
        let version = pulse.version.chars().filter(char::is_ascii_graphic).take(40).collect();
        Ok(Reading { relay, round_trip_seconds, skew_seconds, version })
    }
}

impl Reading {
    fn problems(&self) -> Vec<Problem> {
        let direction = if self.skew_seconds > 0.0 { "ahead of" } else { "behind" };
        let clock = (self.skew_seconds.abs() > SKEW_SECONDS_MAX).then(|| Problem {
            problem: format!("its clock is {:.0} s {direction} this server's", self.skew_seconds.abs()),
            remedy: "keep both machines' clocks in time with NTP, as grants expire by the clock".into(),
        });
        let version = (self.version != VERSION).then(|| Problem {
            problem: format!("it runs Dunlin {}, and this server runs {VERSION}", self.version),
            remedy: "upgrade the older of the two".into(),
        });
        clock.into_iter().chain(version).collect()
    }
}

fn unreached(error: &Error, url: &str) -> Problem {
    let usual = || {
        format!(
            "check that `dunlin serve` is running at {url} and that no firewall is in between; if it has moved, run \
             `dunlin peers add` with its new URL; if it is gone for good, `dunlin block` it"
        )
    };
    Problem { problem: error.message().into(), remedy: error.hint().map_or_else(usual, String::from) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_clock_and_another_version_are_problems() {
        let problems = |skew_seconds, version: &str| {
            let reading = Reading { relay: None, round_trip_seconds: 0.1, skew_seconds, version: version.into() };
            reading.problems().into_iter().map(|found| found.problem).collect::<Vec<_>>()
        };
        assert!(problems(-29.0, VERSION).is_empty());
        assert_eq!(problems(-90.2, VERSION), ["its clock is 90 s behind this server's"]);
        assert_eq!(problems(0.0, "9.0.0"), [format!("it runs Dunlin 9.0.0, and this server runs {VERSION}")]);
    }
}
