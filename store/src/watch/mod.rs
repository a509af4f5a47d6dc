//! Keeps a published part in step with its files. Events only say where to look; what is there is
//! always found by walking the pattern, which is also done in full now and then, since network file
//! systems send no events.

mod check;
mod events;
mod examine;
mod inbox;
mod ledger;
mod notes;
mod writers;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use dunlin_common::Result;
use parking_lot::Mutex;

use self::events::Events;
use self::examine::{EXAMINERS, Reason, examine};
pub use self::examine::{Refused, index_for_watching};
pub use self::inbox::Inbox;
use self::inbox::{Heard, Post, Verdict};
use self::ledger::{Ledger, Sighting};
use self::notes::Note;
pub use self::notes::Notes;
use crate::file::Stamp;
use crate::index::{Changes, Origin};
use crate::store::Holding;
use crate::walk::{self, Found};

/// The pause after a round of work, in which events gather. One that took longer is followed by as long.
const PAUSE: Duration = Duration::from_millis(10);
const PAUSE_MAX: Duration = Duration::from_millis(200);

/// Rescans are this many times as far apart as they take, and at least the interval.
const RESCAN_SPACING: u32 = 100;
const RESCAN_INTERVAL_MIN: Duration = Duration::from_secs(2);

struct Watcher {
    holding: Arc<Holding>,
    origin: Arc<Origin>,
    ledger: Ledger,
    events: Events,
    queue: Arc<Mutex<Queue>>,
    next_rescan: Instant,
}

/// The files to be examined, and how many threads are at it.
#[derive(Default)]
struct Queue {
    files: VecDeque<(Found, Stamp)>,
    examiners: usize,
}

/// Watches on a thread of its own, until the part is retired.
pub fn start(holding: Arc<Holding>) {
    holding.inbox.look_at("", None);
    thread::spawn(move || {
        let indexed = holding.current();
        let (origin, ledger) = (indexed.origin.clone(), Ledger::new(&indexed));
        drop(indexed);
        let events = Events::new(&origin.pattern.root, holding.inbox.clone());
        Watcher { holding, origin, ledger, events, queue: Arc::default(), next_rescan: Instant::now() }.run();
    });
}

impl Watcher {
    fn run(mut self) {
        loop {
            let deadline = self.ledger.next_look().map_or(self.next_rescan, |look| look.min(self.next_rescan));
            let post = self.holding.inbox.collect(deadline);
            if post.is_closed {
                return self.queue.lock().files.clear();
            }
            let began = Instant::now();
            self.round(post);
            thread::sleep(began.elapsed().clamp(PAUSE, PAUSE_MAX));
        }
    }

    fn round(&mut self, Post { heard, verdicts, withdrawals, .. }: Post) {
        self.by_file(heard).into_iter().for_each(|(scope, heard)| self.look(&scope, Some(heard)));
        if self.next_rescan <= Instant::now() || !withdrawals.is_empty() {
            self.look("", None);
        }
        verdicts.into_iter().for_each(|verdict| self.ledger.conclude(verdict));
        let withdrawn = if withdrawals.is_empty() { Vec::new() } else { self.ledger.withdraw_lost() };
        self.ledger.promote_links();
        self.dispatch();
        let saved = self.save();
        self.holding.inbox.settle(self.ledger.unsettled_since());
        withdrawals.into_iter().for_each(|asker| _ = asker.send(saved.clone().map(|()| withdrawn.clone())));
    }

    /// Events inside a Zarr store become one about the store, since a look at it costs as much as it has chunks.
    fn by_file(&mut self, heard: BTreeMap<String, Heard>) -> BTreeMap<String, Heard> {
        let mut by_file = BTreeMap::<String, Heard>::new();
        for (scope, heard) in heard {
            let Some(store) =
                scope.match_indices('/').map(|(at, _)| &scope[..at]).find(|above| self.ledger.knows(above))
            else {
                self.events.renew(&self.origin.path(&scope));
                by_file.insert(scope, heard);
                continue;
            };
            let first = by_file.get(store).map_or(heard.first, |other| other.first.min(heard.first));
            by_file.insert(store.into(), Heard { first, is_written: true, sign: None });
        }
        by_file
    }

    fn look(&mut self, scope: &str, heard: Option<Heard>) {
        let began = Instant::now();
        if scope.is_empty() {
            self.events.await_return(&self.origin.pattern.root);
        }
        // A folder is watched before it is read, so that nothing slips in between.
        let scan = walk::scan(&self.origin.pattern, scope, &mut |folder, mode| self.events.watch(folder, mode));
        let mut obstacles: Vec<_> = scan.obstacles.into_iter().map(|(name, why)| (name, Reason::of(&why))).collect();
        let mut sightings = Vec::with_capacity(scan.found.len());
        for found in scan.found {
            // What was heard of a folder says nothing of the writers of the files in it.
            let is_about_it = scope == found.file;
            let heard =
                heard.map(|heard| if is_about_it { heard } else { Heard { is_written: false, sign: None, ..heard } });
            match Stamp::at(&self.origin.path(&found.file)) {
                Ok(stamp) => sightings.push(Sighting { found, stamp, heard }),
                Err(error) => obstacles.push((found.file, Reason::of(&error))),
            }
        }
        self.ledger.survey(scope, sightings, obstacles);
        if scope.is_empty() {
            self.origin.pool.drop_unused();
            self.next_rescan = Instant::now() + RESCAN_INTERVAL_MIN.max(began.elapsed() * RESCAN_SPACING);
        }
    }

    /// On other threads, so that a slow check holds up nothing else.
    fn dispatch(&mut self) {
        let ready = self.ledger.take_ready();
        let mut queue = self.queue.lock();
        queue.files.extend(ready);
        for _ in 0..queue.files.len().min(EXAMINERS - queue.examiners) {
            queue.examiners += 1;
            let (queue, origin, inbox) = (self.queue.clone(), self.origin.clone(), self.holding.inbox.clone());
            let next = move || {
                let mut queue = queue.lock();
                let next = queue.files.pop_front();
                queue.examiners -= usize::from(next.is_none());
                next
            };
            thread::spawn(move || {
                while let Some((found, stamp)) = next() {
                    let outcome = examine(&origin, &found);
                    inbox.send(|post| post.verdicts.push(Verdict { file: found.file, stamp, outcome }));
                }
            });
        }
    }

    /// What cannot be stored is held back, and tried again in the next round.
    fn save(&mut self) -> Result<()> {
        if let Err(error) = self.holding.update(&self.ledger.changes, self.ledger.notes().collect()) {
            let unsaved = self.ledger.changes.iter().map(|(name, entry)| {
                (name.clone(), if entry.is_some() { Note::Unlisted(Reason::of(&error)) } else { Note::Vanished })
            });
            self.holding.update(&Changes::new(), unsaved.chain(self.ledger.notes()).collect())?;
            return Err(error);
        }
        self.ledger.changes.clear();
        Ok(())
    }
}
