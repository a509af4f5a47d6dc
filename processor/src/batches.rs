//! Walks through many pieces a batch at a time, so that memory does not grow with the data.

use std::ops::Range;

use dunlin_common::Value;

use crate::recipe::Recipe;
use crate::run::Run;

const BATCH_BYTES_MAX: usize = 32 << 20;

/// How much larger a batch may be than the last, whose values are all that is known of sizes.
const GROWTH_MAX: usize = 32;

pub struct Batches {
    rest: Range<usize>,
    size: usize,
    size_min: usize,
    /// Memory that each piece needs besides its own value.
    operand_bytes: usize,
    bytes: usize,
}

impl Batches {
    pub fn new(run: &Run, recipe: &Recipe, count: usize) -> Self {
        let piece_bytes = (0..recipe.cut.pieces()).map(|piece| recipe.cut.piece_bytes(piece));
        let operand_bytes = if recipe.gathers_operands { piece_bytes.max().unwrap_or(0) } else { 0 };
        // Enough to keep the cores busy, and to reach every processor in the first round trip.
        let size_min = run.host.compute.threads().max(run.plan.holders.len());
        Self {
            rest: 0..count,
            size: size_min,
            size_min,
            operand_bytes,
            bytes: BATCH_BYTES_MAX.min(run.host.memory.spare_bytes_max() / 16),
        }
    }

    pub fn next(&mut self) -> Option<Range<usize>> {
        let batch = self.rest.start..self.rest.end.min(self.rest.start + self.size);
        self.rest.start = batch.end;
        Some(batch).filter(|batch| !batch.is_empty())
    }

    /// Sizes the next batch by the values of the last.
    pub fn observe(&mut self, values: &[Value]) {
        let largest = values.iter().map(Value::bytes).max().unwrap_or(0).saturating_add(self.operand_bytes);
        self.size = (self.bytes / largest.max(1)).clamp(self.size_min, self.size * GROWTH_MAX);
    }
}
