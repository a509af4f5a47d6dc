//! Where kernels run: on threads that never wait for the network.

use std::panic::{AssertUnwindSafe, catch_unwind};

use dunlin_common::{Error, Result};

/// Recipes and blocks are walked recursively, within limits that need more than the usual 2 MiB.
const STACK_BYTES: usize = 32 << 20;

pub struct Compute(Option<rayon::ThreadPool>);

impl Compute {
    /// One thread for each core.
    pub fn pool() -> Result<Self> {
        let builder =
            rayon::ThreadPoolBuilder::new().stack_size(STACK_BYTES).thread_name(|index| format!("compute-{index}"));
        let pool =
            builder.build().map_err(|error| Error::internal(format!("cannot start the compute threads: {error}")))?;
        Ok(Self(Some(pool)))
    }

    /// Work is done at once by whoever asks, so that a simulation's order depends on its seed alone.
    pub fn inline() -> Self {
        Self(None)
    }

    pub(crate) fn threads(&self) -> usize {
        self.0.as_ref().map_or(1, rayon::ThreadPool::current_num_threads)
    }

    pub(crate) async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        let Some(pool) = &self.0 else { return work() };
        let (sender, receiver) = tokio::sync::oneshot::channel();
        pool.spawn(move || {
            if let Ok(result) = catch_unwind(AssertUnwindSafe(work)) {
                // Nobody is waiting if the run has ended meanwhile.
                let _ = sender.send(result);
            }
        });
        receiver.await.unwrap_or_else(|_| {
            Err(Error::internal("a computation crashed").remedy("the server's log says where; please report it"))
        })
    }
}
