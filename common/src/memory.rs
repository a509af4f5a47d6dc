//! Counts the memory that arrays hold, for each run and for the whole server. An array is charged
//! to the first run that has it, until its last user lets go.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::{Error, Result, Value, text};

/// Kernels ask before they allocate, and know nothing of servers.
static ARRAY_BYTES_MAX: AtomicUsize = AtomicUsize::new(usize::MAX);

pub struct Budget {
    bytes_max: usize,
    used: AtomicUsize,
}

pub struct Account {
    budget: Arc<Budget>,
    used: AtomicUsize,
}

pub struct Charge {
    account: Arc<Account>,
    bytes: usize,
}

impl Budget {
    pub fn new(bytes_max: usize) -> Arc<Self> {
        Arc::new(Self { bytes_max, used: AtomicUsize::new(0) })
    }

    /// Makes it the whole process's. A run at its own limit then has room for one more array.
    pub fn enforce(&self) {
        ARRAY_BYTES_MAX.store(self.bytes_max / 3, Relaxed);
    }

    pub fn used_bytes(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// What may be kept only to save time.
    pub fn spare_bytes_max(&self) -> usize {
        self.bytes_max / 2
    }

    pub fn has_room_to_spare(&self) -> bool {
        self.used_bytes() <= self.spare_bytes_max()
    }

    /// Whether new work should wait for what is under way.
    pub fn is_pressed(&self) -> bool {
        self.used_bytes() > self.bytes_max / 3 * 2
    }

    pub fn account(self: &Arc<Self>) -> Arc<Account> {
        Arc::new(Account { budget: self.clone(), used: AtomicUsize::new(0) })
    }
}

impl Account {
    pub fn charge(self: &Arc<Self>, value: &Value) -> Result<()> {
        match value {
            Value::Array(array) => array.charge(self),
            Value::Record(record) => record.0.iter().try_for_each(|(_, field)| self.charge(field))?,
            Value::List(items) => {
                check_bytes(value.bytes(), || "a list".into())?;
                items.iter().try_for_each(|item| self.charge(item))?;
            }
            Value::Set(_) | Value::Text(_) => check_bytes(value.bytes(), || value.describe())?,
            _ => {}
        }
        Ok(())
    }

    /// Fails if the run alone takes more than its part of the budget.
    pub fn check(&self) -> Result<()> {
        let bytes_max = self.budget.bytes_max / 3 * 2;
        if self.used.load(Relaxed) <= bytes_max {
            return Ok(());
        }
        Err(over_budget(format!("the run holds over {} in memory", text::bytes(bytes_max as u64)), "one run"))
    }

    pub(crate) fn open(self: &Arc<Self>, bytes: usize) -> Charge {
        self.used.fetch_add(bytes, Relaxed);
        self.budget.used.fetch_add(bytes, Relaxed);
        Charge { account: self.clone(), bytes }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.account.used.fetch_sub(self.bytes, Relaxed);
        self.account.budget.used.fetch_sub(self.bytes, Relaxed);
    }
}

/// For one value that is about to be made.
pub fn check_bytes(bytes: usize, what: impl FnOnce() -> String) -> Result<()> {
    let bytes_max = ARRAY_BYTES_MAX.load(Relaxed);
    if bytes <= bytes_max {
        return Ok(());
    }
    let [bytes, bytes_max] = [bytes, bytes_max].map(|bytes| text::bytes(bytes as u64));
    Err(over_budget(format!("{} would take {bytes} of memory, over {bytes_max}", what()), "one value"))
}

fn over_budget(what: String, whom: &str) -> Error {
    Error::invalid(format!("{what}, which is all that the memory budget allows {whom}"))
        .remedy("reduce each piece first, or ask the site's admin to raise `memory_bytes_max` in config.toml")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Array, Grid};

    #[test]
    fn an_array_is_charged_once_and_until_its_last_user_lets_go() {
        let budget = Budget::new(30_000);
        let (ours, theirs) = (budget.account(), budget.account());
        let grid = Grid { dims: vec!["x".into()], shape: vec![3000], coords: Vec::new() };
        let array = Value::Array(Array::new(grid, vec![0.0; 3000], None).unwrap());
        let list = Value::List([array.clone(), array.clone()].into());
        [&ours, &theirs].iter().for_each(|account| account.charge(&list).unwrap());
        drop(list);
        assert!(ours.check().is_err() && theirs.check().is_ok() && budget.is_pressed());
        drop(array);
        assert!(ours.check().is_ok() && budget.has_room_to_spare());
    }
}
