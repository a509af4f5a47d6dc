//! Where kernels run: on threads that never wait for the network, shared fairly between users.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use dunlin_common::memory::Budget;
use dunlin_common::{Error, Result};
use parking_lot::Mutex;
use rayon::ThreadPool;
use rustix::time::{ClockId, clock_gettime};

pub use crate::shares::Claimant;
use crate::shares::{OVERDUE_SMALL, Shares};

/// Recipes and blocks are walked recursively, within limits that need more than the usual 2 MiB.
const STACK_BYTES: usize = 32 << 20;

pub struct Compute(Option<Arc<Pools>>);

type Task = Box<dyn FnOnce() + Send>;

struct Pools {
    threads: usize,
    memory: Arc<Budget>,
    /// With a pool for each of its lanes.
    shares: Mutex<(Shares<Task>, Vec<ThreadPool>)>,
    has_queue: AtomicBool,
}

impl Compute {
    /// Each pool has one thread for each core.
    pub fn pool(memory: Arc<Budget>) -> Result<Self> {
        let first = start_pool()?;
        let threads = first.current_num_threads();
        let shares = Mutex::new((Shares::new(threads), vec![first]));
        Ok(Self(Some(Arc::new(Pools { threads, memory, shares, has_queue: AtomicBool::new(false) }))))
    }

    /// Work is done at once by whoever asks, so that a simulation's order depends on its seed alone.
    pub fn inline() -> Self {
        Self(None)
    }

    pub(crate) fn threads(&self) -> usize {
        self.0.as_ref().map_or(1, |pools| pools.threads)
    }

    /// Whether work is waiting for its turn.
    pub(crate) fn is_wanted(&self) -> bool {
        self.0.as_ref().is_some_and(|pools| pools.has_queue.load(Relaxed))
    }

    /// By the whole process. Work that is done inline takes no time.
    pub(crate) fn time_used(&self) -> Duration {
        self.0.as_ref().and_then(|_| clock_gettime(ClockId::ProcessCPUTime).try_into().ok()).unwrap_or_default()
    }

    pub(crate) async fn run<T: Send + 'static>(
        &self,
        claimant: &Arc<Claimant>,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let Some(pools) = &self.0 else { return work() };
        let (sender, mut receiver) = tokio::sync::oneshot::channel();
        let task = move || {
            // Nobody is waiting if the run has ended meanwhile.
            if !sender.is_closed()
                && let Ok(result) = catch_unwind(AssertUnwindSafe(work))
            {
                _ = sender.send(result);
            }
        };
        pools.shares.lock().0.submit(claimant.clone(), Box::new(task));
        loop {
            pools.start_what_is_due();
            // Only time passing makes a lane overdue, which opens another.
            if let Ok(result) = tokio::time::timeout(OVERDUE_SMALL, &mut receiver).await {
                let crashed =
                    || Error::internal("a computation crashed").remedy("the server's log says where; please report it");
                return result.unwrap_or_else(|_| Err(crashed()));
            }
        }
    }
}

impl Pools {
    fn start_what_is_due(self: &Arc<Self>) {
        let (shares, pools) = &mut *self.shares.lock();
        while let Some((seat, task)) = shares.next(Instant::now(), self.memory.is_pressed()) {
            if seat.lane >= pools.len() {
                // If there are no threads to be had, it shares the last pool.
                pools.extend(start_pool());
            }
            let this = self.clone();
            pools[seat.lane.min(pools.len() - 1)].spawn(move || {
                task();
                this.shares.lock().0.finish(seat, Instant::now());
                this.start_what_is_due();
            });
        }
        self.has_queue.store(shares.has_queue(), Relaxed);
    }
}

fn start_pool() -> Result<ThreadPool> {
    let builder =
        rayon::ThreadPoolBuilder::new().stack_size(STACK_BYTES).thread_name(|index| format!("compute-{index}"));
    builder.build().map_err(|error| Error::internal(format!("cannot start the compute threads: {error}")))
}
