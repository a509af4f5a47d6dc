//! Keeps slow work off the threads that answer the network, and starts work before it is needed.

use futures::FutureExt;
use tokio::runtime::{Handle, RuntimeFlavor};

use crate::{Error, Result};

/// For work that reads or writes whole files.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::internal(error.to_string()))?
}

/// For a short wait on the disk, in code that cannot await. Other tasks move to another thread.
pub fn in_place<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}

/// Awaits `needed`, and meanwhile gets on with what is likely to be needed next, without waiting for that.
pub async fn with_head_start<T>(needed: impl Future<Output = T>, likely: impl Future) -> T {
    tokio::select! {
        biased;
        value = needed => value,
        value = likely.then(|_| std::future::pending()) => value,
    }
}
