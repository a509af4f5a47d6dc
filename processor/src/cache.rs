//! Pieces that a run will want again. Any of them may be dropped, as its recipe remakes it.

use std::collections::{BTreeMap, HashMap};

use std::sync::Arc;

use dunlin_common::Value;
use dunlin_common::memory::Budget;
use dunlin_common::recipe::Stage;

/// Every round of a loop brings new stages, most of which are never looked at again.
const STAGES_MAX: usize = 32;

pub struct Cache {
    /// The server's. Its values count towards that, and are kept only while there is room to spare.
    memory: Arc<Budget>,
    stages: BTreeMap<Stage, Kept>,
    clock: u64,
}

#[derive(Default)]
struct Kept {
    pieces: HashMap<usize, Value>,
    last_used: u64,
}

impl Cache {
    pub fn new(memory: Arc<Budget>) -> Self {
        Self { memory, stages: BTreeMap::new(), clock: 0 }
    }

    pub fn clear(&mut self) {
        self.stages.clear();
    }

    pub fn get(&mut self, stage: &Stage, piece: usize) -> Option<Value> {
        if self.memory.is_pressed() {
            self.clear();
        }
        let kept = self.stages.get_mut(stage)?;
        self.clock += 1;
        kept.last_used = self.clock;
        kept.pieces.get(&piece).cloned()
    }

    /// Makes room at the cost of other stages only: a loop visits pieces in a circle, so dropping
    /// a stage's own oldest piece would always drop the one that is wanted next.
    pub fn insert(&mut self, stage: &Stage, piece: usize, value: &Value) {
        self.clock += 1;
        self.stages.entry(stage.clone()).or_default().last_used = self.clock;
        while !self.memory.has_room_to_spare() || self.stages.len() > STAGES_MAX {
            let others = self.stages.iter().filter(|(other, _)| *other != stage);
            let Some(oldest) = others.min_by_key(|(_, kept)| kept.last_used).map(|(other, _)| other.clone()) else {
                return;
            };
            self.stages.remove(&oldest);
        }
        self.stages.entry(stage.clone()).or_default().pieces.insert(piece, value.clone());
    }
}
