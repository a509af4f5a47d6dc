//! Gets pieces of a distributed value, wherever they lie. The waiting is done here; the work is
//! then handed to the compute pool with everything it needs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dunlin_common::cut::Portion;
use dunlin_common::plan::Holder;
use dunlin_common::recipe::{Selection, Stage};
use dunlin_common::{Result, Value};
use futures::future::BoxFuture;
use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt};
use rayon::prelude::*;

use crate::batches::Batches;
use crate::evaluate::{Job, Supplies};
use crate::exchange::all;
use crate::recipe::{Method, Recipe};

const BATCHES_AT_ONCE: usize = 2;

/// What must be at hand before some pieces can be evaluated, by stage.
#[derive(Default)]
struct Wants {
    /// Pieces of trees that this processor has to combine.
    combined: BTreeMap<Stage, (Arc<Recipe>, BTreeSet<usize>)>,
    /// Operands that lie elsewhere, or that several pieces share.
    operands: BTreeMap<Stage, (Arc<Recipe>, BTreeSet<Portion>)>,
}

impl Job {
    /// Runs `work` on the compute pool.
    pub async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let job = self.clone();
        self.run.host.compute.run(&self.run.claimant, move || work(&job)).await
    }

    /// The values, in the order asked for, from whichever processors hold them.
    pub fn values<'a>(
        &'a self,
        recipe: &'a Arc<Recipe>,
        portions: Vec<Portion>,
        keep: bool,
    ) -> BoxFuture<'a, Result<Vec<Value>>> {
        let holder = |portion: &Portion| recipe.cut.holder(portion.piece);
        let ask = move |holder, portions: Vec<Portion>| async move {
            if holder == self.me {
                return self.own_values(recipe, portions, keep).await;
            }
            self.ask_values(holder, recipe, portions.len(), Selection::Portions(portions)).await
        };
        by_holder(portions, holder, ask).boxed()
    }

    /// Hands every one of these pieces to `consume`, in order, a batch at a time.
    pub async fn each_batch<S, F: Future<Output = Result<S>>>(
        &self,
        recipe: &Arc<Recipe>,
        portions: &[Portion],
        mut state: S,
        consume: impl Fn(S, std::ops::Range<usize>, Vec<Value>) -> F,
    ) -> Result<S> {
        let mut batches = Batches::new(&self.run, recipe, portions.len());
        // While one batch is on its way from elsewhere, the cores work on another.
        let is_remote = |portion: &Portion| recipe.cut.holder(portion.piece) != self.me;
        let overlaps = recipe.gathers_operands || portions.iter().any(is_remote);
        // The first goes alone, as it fetches what all of them share.
        let (mut coming, mut at_once) = (FuturesOrdered::new(), 1);
        loop {
            for batch in std::iter::from_fn(|| batches.next()).take(at_once - coming.len()) {
                let values = self.values(recipe, portions[batch.clone()].to_vec(), self.outlives_round(recipe));
                coming.push_back(values.map(move |values| (batch, values)));
            }
            let Some((batch, values)) = coming.next().await else { break };
            let values = values?;
            batches.observe(&values);
            at_once = if overlaps { BATCHES_AT_ONCE } else { 1 };
            state = consume(state, batch, values).await?;
        }
        Ok(state)
    }

    pub async fn own_values(&self, recipe: &Arc<Recipe>, portions: Vec<Portion>, keep: bool) -> Result<Vec<Value>> {
        let (mut wants, mut supplies) = (Wants::default(), Supplies::default());
        portions.iter().for_each(|portion| self.survey(recipe, portion.piece, &mut wants, &mut supplies));

        let combined = wants.combined.into_values().map(|(tree, pieces)| {
            async move {
                let values = self.combine(&tree, pieces.iter().copied().collect()).await?;
                Ok((tree, pieces.into_iter().map(Portion::whole).collect(), values))
            }
            .boxed()
        });
        let operands = wants.operands.into_values().map(|(input, portions)| {
            async move {
                let portions: Vec<Portion> = portions.into_iter().collect();
                let values = self.values(&input, portions.clone(), self.outlives_round(&input)).await?;
                Ok((input, portions, values))
            }
            .boxed()
        });
        for (input, portions, values) in all(combined.chain(operands)).await.map_err(recipe.blame(&self.run))? {
            for (portion, value) in portions.into_iter().zip(values) {
                // Every later batch wants a value that is broadcast over the pieces.
                if portion.slices.is_empty() && input.cut.pieces() < recipe.cut.pieces() {
                    self.run.cache.lock().insert(&input.stage, portion.piece, &value);
                }
                supplies.insert(&input.stage, portion, value);
            }
        }

        if portions.iter().all(|portion| portion.slices.is_empty() && recipe.combines(portion.piece)) {
            return portions.iter().map(|portion| self.evaluate(recipe, portion, false, &supplies)).collect();
        }
        let recipe = recipe.clone();
        self.compute(move |job| {
            portions.par_iter().map(|portion| job.evaluate(&recipe, portion, keep, &supplies)).collect()
        })
        .await
    }

    /// Notes what evaluating one of this processor's pieces would otherwise have to wait for.
    fn survey(&self, recipe: &Arc<Recipe>, piece: usize, wants: &mut Wants, supplies: &mut Supplies) {
        if recipe.self_contained {
            return;
        }
        if let Some(value) = self.cached(recipe, piece) {
            return supplies.insert(&recipe.stage, Portion::whole(piece), value);
        }
        if recipe.combines(piece) {
            return want(&mut wants.combined, recipe, piece);
        }
        for (input, portion) in recipe.operands(piece) {
            // A file is read in slices, but anything else would be made once for each piece that uses it.
            let is_shared = match portion.slices[..] {
                [] => input.cut.pieces() < recipe.cut.pieces(),
                _ => !matches!(input.method, Method::Source(_)),
            };
            if !is_shared && input.cut.holder(portion.piece) == self.me {
                self.survey(input, portion.piece, wants, supplies);
            } else if let Some(value) = self.cached(input, portion.piece).filter(|_| portion.slices.is_empty()) {
                supplies.insert(&input.stage, portion, value);
            } else {
                want(&mut wants.operands, input, portion);
            }
        }
    }
}

fn want<T: Ord>(wants: &mut BTreeMap<Stage, (Arc<Recipe>, BTreeSet<T>)>, recipe: &Arc<Recipe>, item: T) {
    wants.entry(recipe.stage.clone()).or_insert_with(|| (recipe.clone(), BTreeSet::new())).1.insert(item);
}

/// Asks each holder once for all its items, and puts the values back in the items' order.
pub async fn by_holder<T, F: Future<Output = Result<Vec<Value>>>>(
    items: Vec<T>,
    holder: impl Fn(&T) -> Holder,
    ask: impl Fn(Holder, Vec<T>) -> F,
) -> Result<Vec<Value>> {
    let holders: Vec<Holder> = items.iter().map(holder).collect();
    let mut shares: BTreeMap<Holder, Vec<T>> = BTreeMap::new();
    items.into_iter().zip(&holders).for_each(|(item, &holder)| shares.entry(holder).or_default().push(item));
    let asked: Vec<Holder> = shares.keys().copied().collect();
    let answers = all(shares.into_iter().map(|(holder, items)| ask(holder, items))).await?;
    let mut answers: BTreeMap<Holder, _> = asked.into_iter().zip(answers.into_iter().map(Vec::into_iter)).collect();
    Ok(holders.iter().filter_map(|holder| answers.get_mut(holder)?.next()).collect())
}
