//! Readers that only go forwards, kept so that the next block need not start from the beginning.

use parking_lot::Mutex;

/// Each with the position that it has reached.
pub struct Cursors<T>(Mutex<Vec<(u64, T)>>);

impl<T> Cursors<T> {
    pub fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// The one that is nearest before `target`, if it has passed `restart`, where a new one would begin.
    pub fn take(&self, restart: u64, target: u64) -> Option<(u64, T)> {
        let mut idle = self.0.lock();
        let usable = (0..idle.len()).filter(|&at| (restart..=target).contains(&idle[at].0));
        usable.max_by_key(|&at| idle[at].0).map(|at| idle.remove(at))
    }

    pub fn put(&self, position: u64, cursor: T) {
        let mut idle = self.0.lock();
        // More than one a thread means that the oldest was left behind.
        if idle.len() > rayon::current_num_threads() {
            idle.remove(0);
        }
        idle.push((position, cursor));
    }
}
