//! What a watcher knows of each file that matches its pattern, or once did.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::examine::{Reason, Refused};
use super::inbox::{Heard, Sign, Verdict};
use super::notes::Note;
use super::writers::Writers;
use crate::entry::Entry;
use crate::file::Stamp;
use crate::index::{Changes, Indexed, Origin};
use crate::walk::{self, Found, Identity};

/// A file must have been left alone for this long, since some writers open it anew for each record.
const QUIET: Duration = Duration::from_millis(750);

/// The same for a file that came without an event, whose writer may be on another machine.
const QUIET_UNHEARD: Duration = Duration::from_secs(5);

/// How long a file that was written to but never closed is waited for, if no writer is to be seen.
/// One of this user's has probably gone, whereas another user's is never seen.
const UNCLOSED_OWN_PATIENCE: Duration = Duration::from_secs(30);
const UNCLOSED_PATIENCE: Duration = Duration::from_secs(3600);

/// How often a writer is looked for again. Its closing the file is usually heard sooner.
const WRITER_INTERVAL: Duration = Duration::from_secs(1);

/// How often a file is tried again if the machine was at fault.
const RETRY_INTERVAL: Duration = Duration::from_secs(60);

/// Runs do not wait for a file that has been unsettled for longer than this.
const FRESH: Duration = Duration::from_secs(2);

pub struct Ledger {
    origin: Arc<Origin>,
    listed: BTreeMap<String, Arc<Entry>>,
    by_identity: HashMap<Identity, Arc<Entry>>,
    /// Listed, but not there.
    vanished: BTreeSet<String>,
    /// There, but not listed as they are.
    waiting: BTreeMap<String, Waiting>,
    /// What might match, but cannot be looked at.
    obstacles: BTreeMap<String, Reason>,
    /// What the journal has yet to record.
    pub changes: Changes,
    last_arrival: u64,
}

struct Waiting {
    found: Found,
    stamp: Stamp,
    first_heard: Instant,
    /// It is not examined before this.
    due: Instant,
    /// A write was heard, and no close since.
    is_unclosed: bool,
    state: State,
}

enum State {
    Settling,
    /// A writer had it open, and is looked for again at this time.
    Open(Instant),
    Examining,
    Refused(Reason),
    /// Another name for a file that is listed.
    Link,
}

/// What one look at a file found.
pub struct Sighting {
    pub found: Found,
    pub stamp: Stamp,
    /// None if it was found by the periodic rescan.
    pub heard: Option<Heard>,
}

impl Ledger {
    pub fn new(indexed: &Indexed) -> Self {
        let (entries, now) = (&indexed.entries, Instant::now());
        let refused = |Refused { found, stamp, reason }: &Refused| {
            let (found, state) = (found.clone(), State::Refused(reason.clone()));
            (
                found.file.clone(),
                Waiting { found, stamp: *stamp, first_heard: now, due: now, is_unclosed: false, state },
            )
        };
        Self {
            origin: indexed.origin.clone(),
            listed: entries.iter().map(|entry| (entry.name().into(), entry.clone())).collect(),
            by_identity: entries.iter().map(|entry| (entry.found.identity, entry.clone())).collect(),
            vanished: BTreeSet::new(),
            waiting: indexed.refused.iter().map(refused).collect(),
            obstacles: BTreeMap::new(),
            changes: Changes::new(),
            last_arrival: entries.iter().map(|entry| entry.arrived).max().unwrap_or(0),
        }
    }

    pub fn knows(&self, file: &str) -> bool {
        self.listed.contains_key(file) || self.waiting.contains_key(file)
    }

    /// Takes in all that there is at or below `scope`.
    pub fn survey(&mut self, scope: &str, mut sightings: Vec<Sighting>, obstacles: Vec<(String, Reason)>) {
        sightings.sort_unstable_by(|a, b| a.found.file.cmp(&b.found.file));
        let is_gone = |name: &&String| sightings.binary_search_by(|seen| seen.found.file.cmp(name)).is_err();
        let gone: Vec<String> =
            within(&self.listed, scope).chain(within(&self.waiting, scope)).filter(is_gone).cloned().collect();
        for name in gone {
            self.waiting.remove(&name);
            if self.listed.contains_key(&name) {
                self.vanished.insert(name);
            }
        }
        let cleared: Vec<String> = within(&self.obstacles, scope).cloned().collect();
        cleared.iter().for_each(|name| _ = self.obstacles.remove(name));
        self.obstacles.extend(obstacles);
        sightings.into_iter().for_each(|sighting| self.see(sighting));
    }

    fn see(&mut self, Sighting { found, stamp, heard }: Sighting) {
        self.vanished.remove(&found.file);
        self.obstacles.remove(&found.file);
        if self.listed.get(&found.file).is_some_and(|entry| entry.stamp == stamp) {
            self.waiting.remove(&found.file);
            return;
        }
        let (now, sign) = (Instant::now(), heard.and_then(|heard| heard.sign));
        let is_same = self.waiting.get(&found.file).is_some_and(|waiting| waiting.stamp == stamp);
        // Only its name, links or owner are new.
        let is_known = !heard.is_some_and(|heard| heard.is_written)
            && self.by_identity.get(&found.identity).is_some_and(|twin| twin.stamp.could_be(stamp));
        let first_heard = heard.map_or(now, |heard| heard.first);
        let waiting = self.waiting.entry(found.file.clone()).or_insert_with(|| Waiting {
            found: found.clone(),
            stamp,
            first_heard,
            due: now,
            is_unclosed: false,
            state: State::Settling,
        });
        waiting.is_unclosed = match sign {
            Some(Sign::Written) => true,
            Some(Sign::Created) => stamp.bytes == 0,
            Some(Sign::Closed | Sign::MovedIn) => false,
            None => waiting.is_unclosed,
        };
        let was_held_up = !matches!(waiting.state, State::Settling | State::Examining);
        let due = match (heard, sign) {
            _ if is_known => now,
            (None, _) => now + QUIET_UNHEARD,
            (_, Some(Sign::MovedIn)) => now,
            _ => now + QUIET,
        };
        if !is_same || heard.is_some_and(|heard| heard.is_written) {
            (waiting.found, waiting.stamp, waiting.due, waiting.state) = (found, stamp, due, State::Settling);
        } else if sign.is_some() && matches!(waiting.state, State::Settling | State::Open(_)) {
            (waiting.due, waiting.state) = (waiting.due.min(due), State::Settling);
        }
        if (was_held_up || sign == Some(Sign::Closed)) && !waiting.is_unclosed && heard.is_some() {
            waiting.first_heard = first_heard;
        }
    }

    /// The files that are complete, and now count as being examined.
    pub fn take_ready(&mut self) -> Vec<(Found, Stamp)> {
        let (now, writers, mut ready) = (Instant::now(), std::cell::LazyCell::new(Writers::now), Vec::new());
        for waiting in self.waiting.values_mut().filter(|waiting| waiting.next_look().is_some_and(|at| at <= now)) {
            let path = self.origin.path(&waiting.found.file);
            let patience = || if is_own(&path) { UNCLOSED_OWN_PATIENCE } else { UNCLOSED_PATIENCE };
            if (waiting.is_unclosed && now < waiting.due + patience()) || writers.have_open(&path) {
                waiting.state = State::Open(now + WRITER_INTERVAL);
            } else {
                waiting.state = State::Examining;
                ready.push((waiting.found.clone(), waiting.stamp));
            }
        }
        ready
    }

    pub fn conclude(&mut self, Verdict { file, stamp, outcome }: Verdict) {
        let is_awaited = |waiting: &&mut Waiting| matches!(waiting.state, State::Examining) && waiting.stamp == stamp;
        let Some(waiting) = self.waiting.get_mut(&file).filter(is_awaited) else { return };
        match outcome {
            Ok(entry) if entry.stamp == stamp => self.admit(entry),
            Ok(entry) => {
                (waiting.stamp, waiting.due, waiting.state) = (entry.stamp, Instant::now() + QUIET, State::Settling)
            }
            Err(reason) => (waiting.due, waiting.state) = (Instant::now() + RETRY_INTERVAL, State::Refused(reason)),
        }
    }

    fn admit(&mut self, mut entry: Entry) {
        let name = entry.name().to_owned();
        let mut arrived = self.listed.get(&name).map(|old| old.arrived);
        if let Some(twin) = self.by_identity.get(&entry.found.identity).filter(|twin| twin.name() != name).cloned() {
            if walk::identify(&self.origin.path(twin.name())) == Some(entry.found.identity) {
                self.unlist(&name);
                self.waiting.entry(name).and_modify(|waiting| waiting.state = State::Link);
                return;
            }
            // Renamed, unless the inode has passed to another file.
            if twin.stamp.could_be(entry.stamp) {
                self.unlist(twin.name());
                (arrived, entry.hash) = (Some(twin.arrived), twin.hash.clone());
            }
        }
        entry.arrived = arrived.unwrap_or_else(|| {
            let now = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as u64);
            self.last_arrival = now.max(self.last_arrival + 1);
            self.last_arrival
        });
        self.unlist(&name);
        self.waiting.remove(&name);
        let entry = Arc::new(entry);
        self.by_identity.insert(entry.found.identity, entry.clone());
        self.listed.insert(name.clone(), entry.clone());
        self.changes.insert(name, Some(entry));
    }

    fn unlist(&mut self, name: &str) {
        let Some(entry) = self.listed.remove(name) else { return };
        if self.by_identity.get(&entry.found.identity).is_some_and(|known| Arc::ptr_eq(known, &entry)) {
            self.by_identity.remove(&entry.found.identity);
        }
        self.vanished.remove(name);
        self.changes.insert(name.into(), None);
    }

    /// A file whose listed name has gone, or leads elsewhere, joins under its other one.
    pub fn promote_links(&mut self) {
        for waiting in self.waiting.values_mut().filter(|waiting| matches!(waiting.state, State::Link)) {
            if self.by_identity.get(&waiting.found.identity).is_none_or(|twin| self.vanished.contains(twin.name())) {
                (waiting.first_heard, waiting.state) = (Instant::now(), State::Settling);
            }
        }
    }

    /// Stops listing the files that have vanished or become unreadable.
    pub fn withdraw_lost(&mut self) -> Vec<String> {
        let refused = self.waiting.iter().filter(|(_, waiting)| matches!(waiting.state, State::Refused(_)));
        let unreadable = refused.map(|(name, _)| name).filter(|name| self.listed.contains_key(*name));
        let lost: Vec<String> = self.vanished.iter().chain(unreadable).cloned().collect();
        lost.iter().for_each(|name| self.unlist(name));
        lost
    }

    pub fn next_look(&self) -> Option<Instant> {
        let stale = self.unsettled_since().map(|since| since + FRESH);
        self.waiting.values().filter_map(Waiting::next_look).chain(stale).min()
    }

    /// When the oldest change was heard of that is worth a run's waiting for.
    pub fn unsettled_since(&self) -> Option<Instant> {
        let is_near = |waiting: &&Waiting| match waiting.state {
            State::Settling => !waiting.is_unclosed && waiting.due <= Instant::now() + QUIET,
            State::Examining => true,
            State::Open(_) | State::Refused(_) | State::Link => false,
        };
        let heard = self.waiting.values().filter(is_near).map(|waiting| waiting.first_heard);
        heard.filter(|heard| heard.elapsed() < FRESH).min()
    }

    pub fn notes(&self) -> impl Iterator<Item = (String, Note)> {
        let waiting = self.waiting.iter().filter_map(|(name, waiting)| {
            let reason = match &waiting.state {
                State::Settling | State::Open(_) => Reason::new("it is still being written"),
                State::Examining if self.origin.check.is_some() => Reason::new("it has yet to pass its site's check"),
                State::Examining => Reason::new("it is being indexed"),
                State::Refused(reason) => reason.clone(),
                State::Link => return None,
            };
            Some((name.clone(), Note::Unlisted(reason)))
        });
        let obstacles = self.obstacles.iter().map(|(name, reason)| (name.clone(), Note::Unlisted(reason.clone())));
        let vanished = self.vanished.iter().map(|name| (name.clone(), Note::Vanished));
        obstacles.chain(waiting).chain(vanished)
    }
}

impl Waiting {
    fn next_look(&self) -> Option<Instant> {
        match &self.state {
            State::Settling => Some(self.due),
            State::Open(at) => Some(*at),
            State::Refused(reason) => reason.may_pass.then_some(self.due),
            State::Examining | State::Link => None,
        }
    }
}

fn is_own(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.uid() == rustix::process::geteuid().as_raw())
}

/// The names that are `scope` or lie below it.
fn within<'a, T>(files: &'a BTreeMap<String, T>, scope: &'a str) -> impl Iterator<Item = &'a String> {
    let folder = if scope.is_empty() { String::new() } else { format!("{scope}/") };
    let below = files.range::<str, _>((Bound::Excluded(&*folder), Bound::Unbounded)).map(|(name, _)| name);
    let itself = files.get_key_value(scope).map(|(name, _)| name);
    itself.into_iter().chain(below.take_while(move |name| name.starts_with(&folder)))
}
