//! Where a role keeps what must outlive its process.

use std::collections::BTreeMap;

use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use crate::{Error, Result, codec};

/// Named records. A key is a plain file name.
pub trait Shelf: Send + Sync {
    /// Replaces a record, whole or not at all. It is durable once this returns.
    fn put(&self, key: &str, bytes: &[u8]) -> Result<()>;
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>>;
    /// Removing what is not there is no error.
    fn remove(&self, key: &str) -> Result<()>;
    /// As `remove`, but a crash may bring it back.
    fn discard(&self, key: &str) -> Result<()> {
        self.remove(key)
    }
    fn keys(&self) -> Result<Vec<String>>;
    /// Since it was last put.
    fn age(&self, key: &str) -> Result<Duration>;
}

/// The version of everything that is stored, which each record starts with.
pub const FORMAT: u8 = 1;

/// Refuses what another version wrote.
pub fn check_format(format: u8) -> Result<()> {
    if format == FORMAT {
        return Ok(());
    }
    Err(Error::invalid(format!("this is stored in format {format}, and this Dunlin reads format {FORMAT}"))
        .remedy("use the Dunlin that wrote it, or a later one; nothing has been changed"))
}

impl dyn Shelf + '_ {
    pub fn save(&self, key: &str, record: &impl Serialize) -> Result<()> {
        self.put(key, &codec::encode(&(FORMAT, record)))
    }

    pub fn load<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let Some(bytes) = self.get(key)? else { return Ok(None) };
        let record = match bytes.split_first() {
            Some((&format, rest)) => check_format(format)
                .and_then(|()| codec::decode(rest).map_err(|_| Error::invalid("this stored record is damaged"))),
            None => Err(Error::invalid("this stored record is empty")),
        };
        record.map(Some).map_err(|error| error.in_file(key).remedy("restore it from a backup"))
    }

    /// The keys that start so, and were put longer ago than `lifetime`.
    pub fn expired(&self, prefix: &str, lifetime: Duration) -> Result<Vec<String>> {
        let is_expired = |key: &String| key.starts_with(prefix) && self.age(key).is_ok_and(|age| age > lifetime);
        Ok(self.keys()?.into_iter().filter(is_expired).collect())
    }
}

/// A shelf that lasts as long as the process: for runs on local files, and the simulator.
#[derive(Default)]
pub struct MemoryShelf(Mutex<BTreeMap<String, (Vec<u8>, Instant)>>);

impl Shelf for MemoryShelf {
    fn put(&self, key: &str, bytes: &[u8]) -> Result<()> {
        self.0.lock().insert(key.into(), (bytes.to_vec(), Instant::now()));
        Ok(())
    }

    fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.0.lock().get(key).map(|(bytes, _)| bytes.clone()))
    }

    fn remove(&self, key: &str) -> Result<()> {
        self.0.lock().remove(key);
        Ok(())
    }

    fn keys(&self) -> Result<Vec<String>> {
        Ok(self.0.lock().keys().cloned().collect())
    }

    fn age(&self, key: &str) -> Result<Duration> {
        Ok(self.0.lock().get(key).map(|(_, put)| put.elapsed()).unwrap_or_default())
    }
}
