//! Where a role keeps what must outlive its process.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result, codec};

/// Named records. A key is a plain file name.
pub trait Shelf: Send + Sync {
    /// Replaces a record, whole or not at all. It is durable once this returns.
    fn put(&self, key: &str, bytes: &[u8]) -> Result<()>;
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>>;
    /// Removing what is not there is no error.
    fn remove(&self, key: &str) -> Result<()>;
    fn keys(&self) -> Result<Vec<String>>;
}

/// The version of everything that is stored, which each record starts with.
const FORMAT: u8 = 1;

impl dyn Shelf + '_ {
    pub fn save(&self, key: &str, record: &impl Serialize) -> Result<()> {
        self.put(key, &codec::encode(&(FORMAT, record)))
    }

    pub fn load<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let Some(bytes) = self.get(key)? else { return Ok(None) };
        let record = match bytes.split_first() {
            Some((&FORMAT, rest)) => codec::decode(rest).map_err(|_| Error::invalid("this stored record is damaged")),
            Some((other, _)) => {
                Err(Error::invalid(format!("this record has format {other}, and this Dunlin reads format {FORMAT}"))
                    .remedy("use the Dunlin that wrote it, or a later one"))
            }
            None => Err(Error::invalid("this stored record is empty")),
        };
        record.map(Some).map_err(|error| error.in_file(key).remedy("restore it from a backup"))
    }
}

/// A shelf that lasts as long as the process: for runs on local files, and the simulator.
#[derive(Default)]
pub struct MemoryShelf(Mutex<BTreeMap<String, Vec<u8>>>);

impl Shelf for MemoryShelf {
    fn put(&self, key: &str, bytes: &[u8]) -> Result<()> {
        self.0.lock().insert(key.into(), bytes.to_vec());
        Ok(())
    }

    fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.0.lock().get(key).cloned())
    }

    fn remove(&self, key: &str) -> Result<()> {
        self.0.lock().remove(key);
        Ok(())
    }

    fn keys(&self) -> Result<Vec<String>> {
        Ok(self.0.lock().keys().cloned().collect())
    }
}
