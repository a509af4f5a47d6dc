//! Keeps slow work off the threads that answer the network.

use crate::{Error, Result};

/// For work that reads or writes whole files.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::internal(error.to_string()))?
}
