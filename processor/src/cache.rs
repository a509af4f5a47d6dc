//! Pieces that a run will want again. Any of them may be dropped, as its recipe remakes it.

use std::collections::{BTreeMap, HashMap};

use dunlin_common::Value;
use dunlin_common::recipe::Stage;

/// What one run may keep at one processor.
pub const CACHE_BYTES_MAX: usize = 2 << 30;

/// Every round of a loop brings new stages, most of which are never looked at again.
const STAGES_MAX: usize = 32;

#[derive(Default)]
pub struct Cache {
    stages: BTreeMap<Stage, Kept>,
    bytes: usize,
    clock: u64,
}

#[derive(Default)]
struct Kept {
    pieces: HashMap<usize, Value>,
    bytes: usize,
    last_used: u64,
}

impl Cache {
    pub fn get(&mut self, stage: &Stage, piece: usize) -> Option<Value> {
        let kept = self.stages.get_mut(stage)?;
        self.clock += 1;
        kept.last_used = self.clock;
        kept.pieces.get(&piece).cloned()
    }

    /// Makes room at the cost of other stages only: a loop visits pieces in a circle, so dropping
    /// a stage's own oldest piece would always drop the one that is wanted next.
    pub fn insert(&mut self, stage: &Stage, piece: usize, value: &Value) {
        let bytes = value.bytes();
        self.clock += 1;
        self.stages.entry(stage.clone()).or_default().last_used = self.clock;
        while self.bytes + bytes > CACHE_BYTES_MAX || self.stages.len() > STAGES_MAX {
            let others = self.stages.iter().filter(|(other, _)| *other != stage);
            let Some(oldest) = others.min_by_key(|(_, kept)| kept.last_used).map(|(other, _)| other.clone()) else {
                return;
            };
            self.bytes -= self.stages.remove(&oldest).map_or(0, |kept| kept.bytes);
        }
        if let Some(kept) = self.stages.get_mut(stage)
            && kept.pieces.insert(piece, value.clone()).is_none()
        {
            kept.bytes += bytes;
            self.bytes += bytes;
        }
    }
}
