//! The numbers and times that indexing parsed, kept for a run on local files, which reads them next.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use dunlin_common::table::Cells;

use crate::table::Field;

/// For all the files of a process. Blocks beyond it are parsed again.
const KEPT_BYTES_MAX: usize = 128 << 20;
/// Smaller files cost little to parse again, and may be too many to keep.
pub const FILE_BYTES_MIN: u64 = 16 << 10;

static KEPT_BYTES: AtomicUsize = AtomicUsize::new(0);

#[derive(Default)]
pub struct Parsed {
    /// For each column that was surveyed: its place and kind, if it was parsed as it should be read.
    pub columns: Vec<Option<(u32, Cells)>>,
    pub blocks: Vec<Option<Block>>,
}

/// For each column that was surveyed, a value for every row, or none at all.
pub struct Block(Vec<Vec<f64>>);

pub fn has_room() -> bool {
    KEPT_BYTES.load(Relaxed) < KEPT_BYTES_MAX
}

impl Block {
    pub fn new(columns: Vec<Vec<f64>>) -> Self {
        let block = Self(columns);
        KEPT_BYTES.fetch_add(block.bytes(), Relaxed);
        block
    }

    fn bytes(&self) -> usize {
        self.0.iter().map(|column| size_of_val(column) + column.capacity() * size_of::<f64>()).sum()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        KEPT_BYTES.fetch_sub(self.bytes(), Relaxed);
    }
}

impl Parsed {
    pub fn get(&self, block: usize, field: &Field) -> Option<&[f64]> {
        let Block(columns) = self.blocks.get(block)?.as_ref()?;
        let at = self.columns.iter().position(|column| *column == Some((field.at, field.cells)))?;
        Some(&columns[at][..]).filter(|values| !values.is_empty())
    }
}
