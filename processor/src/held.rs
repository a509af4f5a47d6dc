//! Values that have taken the place of their recipes. They go to disk when memory is short, and a
//! processor that lacks some makes them again from the lead's note of how they were made.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use dunlin_common::cut::Cut;
use dunlin_common::message::ProcessorRequest;
use dunlin_common::packed::Packed;
use dunlin_common::plan::Holder;
use dunlin_common::recipe::{Stage, Steps};
use dunlin_common::shelf::Shelf;
use dunlin_common::{Error, Kind, Result, Value};
use futures::FutureExt;
use parking_lot::Mutex;

use crate::evaluate::Job;
use crate::recipe::Recipe;
use crate::run::Run;

/// A smaller piece saves too little to be worth a file.
const SPILLED_BYTES_MIN: usize = 16 << 10;

#[derive(Default)]
pub struct Holds(Mutex<BTreeMap<Stage, Held>>);

struct Held {
    cut: Arc<Cut>,
    shares: BTreeMap<Holder, BTreeMap<usize, Piece>>,
}

#[derive(Clone)]
enum Piece {
    InMemory(Value),
    Spilled(Arc<Spill>),
}

struct Spill {
    scratch: Arc<dyn Shelf>,
    key: String,
}

impl Drop for Spill {
    fn drop(&mut self) {
        // What stays behind goes when the server next starts.
        _ = self.scratch.discard(&self.key);
    }
}

impl Piece {
    fn new(run: &Run, value: Value) -> Result<Self> {
        static SPILLS: AtomicU64 = AtomicU64::new(0);
        if run.host.memory.has_room_to_spare() || value.bytes() < SPILLED_BYTES_MIN {
            return Ok(Self::InMemory(value));
        }
        let spill = Spill { scratch: run.host.scratch.clone(), key: format!("spill-{}", SPILLS.fetch_add(1, Relaxed)) };
        spill.scratch.save(&spill.key, &Packed::new(&value, &run.known)?)?;
        Ok(Self::Spilled(Arc::new(spill)))
    }
}

/// A late request may find a value gone, and asking again then makes it anew.
fn let_go() -> Error {
    Error::unreachable("it has let go of a value that was still wanted")
}

impl Holds {
    pub fn piece(&self, run: &Run, recipe: &Recipe, piece: usize) -> Result<Value> {
        let find = |held: &Held| held.shares.get(&recipe.cut.holder(piece))?.get(&piece).cloned();
        let found = self.0.lock().get(&recipe.stage).and_then(find);
        match found.ok_or_else(let_go)? {
            Piece::InMemory(value) => Ok(value),
            Piece::Spilled(spill) => {
                run.charge(spill.scratch.load::<Packed>(&spill.key)?.ok_or_else(let_go)?.unpack(&run.known)?)
            }
        }
    }

    pub fn release(&self, stages: &[Stage]) {
        let released: Vec<Held> = stages.iter().filter_map(|stage| self.0.lock().remove(stage)).collect();
        drop(released);
    }

    fn cut(&self, stage: &Stage) -> Option<Arc<Cut>> {
        self.0.lock().get(stage).map(|held| held.cut.clone())
    }

    fn has(&self, stage: &Stage, holder: Holder) -> bool {
        let has_share = |held: &Held| held.shares.contains_key(&holder) || held.cut.held_by(holder).next().is_none();
        self.0.lock().get(stage).is_some_and(has_share)
    }
}

impl Job {
    /// Puts this holder's pieces in the place of their recipe.
    pub async fn hold(&self, recipe: &Arc<Recipe>) -> Result<()> {
        if self.run.held.has(&recipe.stage, self.me) {
            return Ok(());
        }
        let own = self.own_portions(recipe);
        let keep = |mut pieces: BTreeMap<usize, Piece>, batch: Range<usize>, values: Vec<Value>| {
            let numbers: Vec<usize> = own[batch].iter().map(|portion| portion.piece).collect();
            let work = move |job: &Self| {
                for (number, value) in numbers.into_iter().zip(values) {
                    pieces.insert(number, Piece::new(&job.run, value)?);
                }
                Ok(pieces)
            };
            self.compute(work).boxed()
        };
        let pieces = self.each_batch(recipe, &own, BTreeMap::new(), keep).await?;
        let mut all = self.run.held.0.lock();
        let new = || Held { cut: recipe.cut.clone(), shares: BTreeMap::new() };
        all.entry(recipe.stage.clone()).or_insert_with(new).shares.insert(self.me, pieces);
        Ok(())
    }

    pub async fn unpack(&self, steps: Steps) -> Result<Arc<Recipe>> {
        self.restore(steps.held().cloned().collect()).await?;
        Recipe::unpack(&self.run, steps, |stage| self.run.held.cut(stage).ok_or_else(let_go))
    }

    /// Makes sure of this holder's pieces of these stages.
    pub async fn restore(&self, mut wanted: BTreeSet<Stage>) -> Result<()> {
        let holds = &self.run.held;
        wanted.retain(|stage| !holds.has(stage, self.me));
        if wanted.is_empty() {
            return Ok(());
        }
        // From the newest back, so each link is met first where it is last used.
        let (mut lacking, mut links) = (wanted.clone(), Vec::new());
        for (stage, steps) in self.lineage().await?.into_iter().rev() {
            if lacking.remove(&stage) {
                let is_new = |input: &&Stage| !holds.has(input, self.me) && lacking.insert(Stage::clone(input));
                let last_used: Vec<Stage> = steps.held().filter(is_new).cloned().collect();
                links.push((steps, last_used));
            }
        }
        if !lacking.is_empty() {
            return Err(Error::new(Kind::Outdated, "values of a very long loop were lost with a processor"));
        }
        for (steps, last_used) in links.into_iter().rev() {
            let recipe = Recipe::unpack(&self.run, steps, |stage| holds.cut(stage).ok_or_else(let_go))?;
            self.hold(&recipe).await?;
            // Other holders may be on their way to wanting them, unless each piece needs only itself.
            let mut all = holds.0.lock();
            for stage in last_used.iter().filter(|_| recipe.self_contained) {
                if all
                    .get_mut(stage)
                    .is_some_and(|held| held.shares.remove(&self.me).is_some() && held.shares.is_empty())
                {
                    all.remove(stage);
                }
            }
        }
        Ok(())
    }

    async fn lineage(&self) -> Result<Vec<(Stage, Steps)>> {
        let run = &self.run;
        if run.lead() == run.me.id {
            return Ok(run.journal.lock().lineage());
        }
        run.host.transport.ask(run.lead(), &ProcessorRequest::Lineage { run: run.plan.run, attempt: run.attempt }).await
    }
}
