//! Keeps slow work off the threads that answer the network.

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
