//! Decides whose work gets the cores next. The user who has had least goes first.
//!
//! A lane is a pool of threads, lent to one run at a time: a pool's threads take up one another's work,
//! so a run that shared one with an endless task would never end either. Small runs are counted apart
//! from large ones, so they never queue behind them. A task that will not stop is no longer counted,
//! which leaves the sharing to the operating system.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use dunlin_common::access::User;

/// A run is small while it has no more data here, and has had no more time, than this.
const SMALL_BYTES_MAX: usize = 32 << 20;
const SMALL_TIME_MAX: Duration = Duration::from_millis(250);

/// After this long a task no longer holds up others. When memory is short, that comes later.
pub const OVERDUE_SMALL: Duration = Duration::from_millis(250);
const OVERDUE: Duration = Duration::from_secs(1);
const OVERDUE_WHEN_PRESSED: Duration = Duration::from_secs(10);

/// In all, and for one user's overdue tasks. Small runs may use twice as many.
const LANES_MAX: usize = 8;
const USERS_LANES_MAX: usize = 2;

/// One run, or one request for an output.
pub struct Claimant {
    user: User,
    data_bytes: usize,
    since: Instant,
    used_microseconds: AtomicU64,
}

impl Claimant {
    pub fn new(user: User, data_bytes: usize) -> Arc<Self> {
        Arc::new(Self { user, data_bytes, since: Instant::now(), used_microseconds: AtomicU64::new(0) })
    }

    fn is_small(&self) -> bool {
        let used = Duration::from_micros(self.used_microseconds.load(Relaxed));
        self.data_bytes <= SMALL_BYTES_MAX && used <= SMALL_TIME_MAX
    }
}

/// A task's place while it runs.
#[derive(Clone)]
pub struct Seat {
    pub lane: usize,
    number: u64,
    claimant: Arc<Claimant>,
    is_small: bool,
    since: Instant,
}

pub struct Shares<T> {
    threads: usize,
    queue: Vec<(Arc<Claimant>, T)>,
    running: Vec<Seat>,
    /// The time that each has had beyond the user who was last served.
    leads: Vec<(User, Duration)>,
    started: u64,
}

impl<T> Shares<T> {
    pub fn new(threads: usize) -> Self {
        Self { threads, queue: Vec::new(), running: Vec::new(), leads: Vec::new(), started: 0 }
    }

    pub fn submit(&mut self, claimant: Arc<Claimant>, task: T) {
        self.queue.push((claimant, task));
    }

    pub fn has_queue(&self) -> bool {
        !self.queue.is_empty()
    }

    fn lead(&self, user: &User) -> Duration {
        self.leads.iter().find(|(known, _)| known == user).map(|(_, lead)| *lead).unwrap_or_default()
    }

    /// A task that may start now. With memory `is_pressed`, large runs go one at a time, oldest first.
    pub fn next(&mut self, now: Instant, is_pressed: bool) -> Option<(Seat, T)> {
        let limit = if is_pressed { OVERDUE_WHEN_PRESSED } else { OVERDUE };
        let (overdue, timely): (Vec<&Seat>, Vec<&Seat>) =
            self.running.iter().partition(|seat| now - seat.since > if seat.is_small { OVERDUE_SMALL } else { limit });
        let (at, lane, is_small) = [true, false].into_iter().find_map(|is_small| {
            let (factor, is_alone) = (if is_small { 2 } else { 1 }, is_pressed && !is_small);
            let room = if is_alone { 1 } else { self.threads };
            if timely.iter().filter(|seat| seat.is_small == is_small).count() >= room {
                return None;
            }
            let free = (0..LANES_MAX * factor).find(|&lane| self.running.iter().all(|seat| seat.lane != lane));
            let lane_for = |claimant: &Arc<Claimant>| {
                let mut own = self.running.iter().filter(|seat| Arc::ptr_eq(&seat.claimant, claimant));
                if let Some(first) = own.next() {
                    return (own.count() + 1 < self.threads).then_some(first.lane);
                }
                let clogged = overdue.iter().filter(|seat| seat.claimant.user == claimant.user);
                let clogged: BTreeSet<usize> = clogged.map(|seat| seat.lane).collect();
                free.filter(|_| clogged.len() < USERS_LANES_MAX * factor)
            };
            let waiting = self.queue.iter().map(|(claimant, _)| claimant).enumerate();
            let waiting = waiting.filter(|(_, claimant)| claimant.is_small() == is_small);
            let eligible = waiting.filter_map(|(at, claimant)| Some((at, lane_for(claimant)?, claimant)));
            let first =
                eligible.min_by_key(|(.., claimant)| (is_alone.then_some(claimant.since), self.lead(&claimant.user)));
            first.map(|(at, lane, _)| (at, lane, is_small))
        })?;
        let (claimant, task) = self.queue.remove(at);
        // Whoever was away meanwhile has saved up nothing.
        let least =
            self.queue.iter().map(|(other, _)| self.lead(&other.user)).fold(self.lead(&claimant.user), Duration::min);
        self.leads.retain_mut(|(_, lead)| {
            *lead = lead.saturating_sub(least);
            !lead.is_zero()
        });
        self.started += 1;
        let seat = Seat { lane, number: self.started, claimant, is_small, since: now };
        self.running.push(seat.clone());
        Some((seat, task))
    }

    pub fn finish(&mut self, Seat { number, claimant, since, .. }: Seat, now: Instant) {
        self.running.retain(|seat| seat.number != number);
        let used = now - since;
        claimant.used_microseconds.fetch_add(used.as_micros() as u64, Relaxed);
        match self.leads.iter_mut().find(|(user, _)| *user == claimant.user) {
            Some((_, lead)) => *lead += used,
            None => self.leads.push((claimant.user.clone(), used)),
        }
    }
}

#[cfg(test)]
mod tests {
    use dunlin_common::ServerId;

    use super::*;

    const LARGE: usize = 1 << 30;
    const TURN: Duration = Duration::from_millis(50);

    fn claimant(name: &str, data_bytes: usize) -> Arc<Claimant> {
        Claimant::new(User { name: name.into(), site: ServerId([0; 32]) }, data_bytes)
    }

    #[test]
    fn users_get_equal_time_however_many_runs_each_has() {
        let (mut shares, mut now, mut turns) = (Shares::new(1), Instant::now(), [0, 0]);
        (0..20).for_each(|_| shares.submit(claimant("many", LARGE), 0));
        shares.submit(claimant("one", LARGE), 1);
        for _ in 0..100 {
            let (seat, user) = shares.next(now, false).unwrap();
            assert!(shares.next(now, false).is_none());
            (now, turns[user]) = (now + TURN, turns[user] + 1);
            shares.submit(seat.claimant.clone(), user);
            shares.finish(seat, now);
        }
        assert_eq!(turns, [50, 50]);
    }

    #[test]
    fn neither_a_queue_nor_endless_tasks_hold_up_another_user() {
        let (mut shares, mut now) = (Shares::new(2), Instant::now());
        (0..50).for_each(|_| shares.submit(claimant("hog", LARGE), "endless"));
        let mut started = 0;
        for _ in 0..10 {
            started += std::iter::from_fn(|| shares.next(now, false)).count();
            now += 2 * OVERDUE;
        }
        assert_eq!(started, USERS_LANES_MAX);
        shares.submit(claimant("other", LARGE), "large");
        shares.submit(claimant("hog", 1000), "small");
        let next: Vec<_> =
            std::iter::from_fn(|| shares.next(now, false)).map(|(seat, task)| (seat.lane, task)).collect();
        assert_eq!(next, [(2, "small"), (3, "large")]);
    }

    #[test]
    fn a_lane_serves_one_run_at_a_time() {
        let (mut shares, now, first) = (Shares::new(4), Instant::now(), claimant("a", 1000));
        [first.clone(), claimant("a", 1000), first].into_iter().for_each(|run| shares.submit(run, ()));
        let lanes: Vec<_> = std::iter::from_fn(|| shares.next(now, false)).map(|(seat, ())| seat.lane).collect();
        assert_eq!(lanes, [0, 1, 0]);
    }

    #[test]
    fn when_memory_is_short_the_oldest_run_goes_alone() {
        let (mut shares, now, oldest) = (Shares::new(4), Instant::now(), claimant("a", LARGE));
        std::thread::sleep(Duration::from_millis(1));
        shares.submit(claimant("b", LARGE), "new");
        shares.submit(oldest, "old");
        assert_eq!(std::iter::from_fn(|| shares.next(now, true)).map(|(_, task)| task).collect::<Vec<_>>(), ["old"]);
    }
}
