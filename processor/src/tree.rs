//! Combines the members of a tree's pieces. The order of combination comes from the plan and never
//! from timing, so a run repeats to the bit.

use std::ops::Range;
use std::sync::Arc;

use dunlin_common::plan::Holder;
use dunlin_common::recipe::Selection;
use dunlin_common::{Result, Value};
use futures::FutureExt;

use crate::batches::Batches;
use crate::evaluate::Job;
use crate::exchange::all;
use crate::halving::Members;
use crate::recipe::{Recipe, malformed};
use crate::supply::by_holder;

/// The most processors that one asks for partial results, at its own site and again at others. Each of those asks its own share.
const FAN_IN_MAX: usize = 8;

impl Job {
    /// Makes pieces of a tree that this processor is the holder of.
    pub async fn combine(&self, recipe: &Arc<Recipe>, pieces: Vec<usize>) -> Result<Vec<Value>> {
        let (tree, gate) = (recipe.as_tree()?, self.run.gate(&recipe.stage));
        let _alone = gate.lock().await;
        let cached: Vec<Option<Value>> = pieces.iter().map(|&piece| self.cached(recipe, piece)).collect();
        let lacking: Vec<usize> =
            pieces.iter().zip(&cached).filter(|(_, value)| value.is_none()).map(|(&piece, _)| piece).collect();
        let made = if self.run.plan.commutative.contains(&tree.body.block) {
            let members = lacking.iter().flat_map(|&piece| tree.grouping.members[piece].iter().copied());
            let helpers: Vec<Holder> =
                tree.input.cut.shares(members).into_keys().filter(|&holder| holder != self.me).collect();
            self.partials(recipe, &lacking, &helpers).await
        } else {
            self.in_order(recipe, &lacking).await
        };
        let made = made.map_err(recipe.blame(&self.run))?;
        lacking.iter().zip(&made).for_each(|(&piece, value)| self.run.cache.lock().insert(&recipe.stage, piece, value));
        let mut made = made.into_iter();
        cached.into_iter().map(|value| value.or_else(|| made.next()).ok_or_else(malformed)).collect()
    }

    /// What this processor and its helpers have for each piece, leaving out those they add nothing to.
    pub async fn partials(&self, recipe: &Arc<Recipe>, pieces: &[usize], helpers: &[Holder]) -> Result<Vec<Value>> {
        let tree = recipe.as_tree()?;
        let teams = self.teams(helpers);
        let mut team_of = vec![None; self.run.plan.holders.len()];
        teams.iter().enumerate().for_each(|(nth, team)| team.iter().for_each(|&holder| team_of[holder] = Some(nth)));
        let mut shares: Vec<Vec<(usize, Members)>> = vec![Vec::new(); teams.len()];
        for (index, &piece) in pieces.iter().enumerate() {
            for &member in &tree.grouping.members[piece] {
                let Some(team) = team_of[tree.input.cut.holder(member)] else { continue };
                match shares[team].last_mut().filter(|(last, _)| *last == index) {
                    Some((_, (_, members))) => members.push(member),
                    None => shares[team].push((index, (piece, vec![member]))),
                }
            }
        }
        // In the order of the data, so that the bits do not depend on which site leads.
        let mut teams: Vec<_> = teams.into_iter().zip(shares).collect();
        teams.sort_by_key(|(_, shares)| shares.first().map(|(index, (_, members))| (*index, members[0])));
        let contribution = |(team, shares): (Vec<Holder>, Vec<(usize, Members)>)| {
            let (indexes, shares): (Vec<usize>, Vec<Members>) = shares.into_iter().unzip();
            let (asked, helpers) = (team[0], team[1..].to_vec());
            async move {
                let values = if asked == self.me {
                    self.reduce(recipe, shares).await?
                } else {
                    let pieces = shares.iter().map(|(piece, _)| *piece).collect();
                    self.ask_values(asked, recipe, shares.len(), Selection::Partials { pieces, helpers }).await?
                };
                Ok(indexes.into_iter().zip(values))
            }
        };
        let contributions: Vec<_> = teams.into_iter().map(contribution).collect();
        let parts: Vec<(usize, Value)> = all(contributions).await?.into_iter().flatten().collect();
        let piles = self.pile_up(recipe, vec![Pile::default(); pieces.len()], parts).await?;
        self.settle(recipe, piles).await
    }

    /// This processor, then the teams whose first members it asks. Another site's processors stay
    /// together, so that one partial result leaves that site.
    fn teams(&self, helpers: &[Holder]) -> Vec<Vec<Holder>> {
        let (sites, mut groups) = (&self.run.sites, Vec::<Vec<Holder>>::new());
        let (own, foreign): (Vec<Holder>, Vec<Holder>) =
            helpers.iter().partition(|&&helper| sites[helper] == sites[self.me]);
        for helper in foreign {
            match groups.iter_mut().find(|group| sites[group[0]] == sites[helper]) {
                Some(group) => group.push(helper),
                None => groups.push(vec![helper]),
            }
        }
        let share = |count: usize| count.div_ceil(FAN_IN_MAX).max(1);
        let own = own.chunks(share(own.len())).map(<[_]>::to_vec);
        [vec![self.me]].into_iter().chain(own).chain(groups.chunks(share(groups.len())).map(<[_]>::concat)).collect()
    }

    /// Has each holder combine its stretches of neighbouring members, and joins those in order.
    async fn in_order(&self, recipe: &Arc<Recipe>, pieces: &[usize]) -> Result<Vec<Value>> {
        let tree = recipe.as_tree()?;
        let holder = |member: usize| tree.input.cut.holder(member);
        let (mut indexes, mut stretches) = (Vec::new(), Vec::new());
        for (index, &piece) in pieces.iter().enumerate() {
            let mut start = 0;
            for stretch in tree.grouping.members[piece].chunk_by(|&a, &b| holder(a) == holder(b)) {
                indexes.push(index);
                stretches.push((piece, start..start + stretch.len()));
                start += stretch.len();
            }
        }
        let ask = |holder: Holder, stretches: Vec<(usize, Range<usize>)>| async move {
            if holder == self.me {
                return self.stretches(recipe, &stretches).await;
            }
            self.ask_values(holder, recipe, stretches.len(), Selection::Stretches(stretches)).await
        };
        let mut piles = vec![Pile::default(); pieces.len()];
        let mut batches = Batches::new(&self.run, recipe, stretches.len());
        while let Some(batch) = batches.next() {
            let first_holder =
                |(piece, members): &(usize, Range<usize>)| holder(tree.grouping.members[*piece][members.start]);
            let values = by_holder(stretches[batch.clone()].to_vec(), first_holder, ask).await?;
            batches.observe(&values);
            piles = self.pile_up(recipe, piles, indexes[batch].iter().copied().zip(values).collect()).await?;
        }
        self.settle(recipe, piles).await
    }

    pub async fn stretches(&self, recipe: &Arc<Recipe>, stretches: &[(usize, Range<usize>)]) -> Result<Vec<Value>> {
        let tree = recipe.as_tree()?;
        let is_own = |members: &&[usize]| {
            !members.is_empty() && members.iter().all(|&member| tree.input.cut.holder(member) == self.me)
        };
        let members = |(piece, range): &(usize, Range<usize>)| {
            Some((*piece, tree.grouping.members.get(*piece)?.get(range.clone()).filter(is_own)?.to_vec()))
        };
        self.reduce(recipe, stretches.iter().map(members).collect::<Option<_>>().ok_or_else(malformed)?).await
    }

    /// Combines each list of this processor's own members into one value.
    async fn reduce(&self, recipe: &Arc<Recipe>, lists: Vec<Members>) -> Result<Vec<Value>> {
        let tree = recipe.as_tree()?;
        let work = self.work(recipe, &lists).await?;
        if tree.input.self_contained {
            return self.reduce_by_halves(recipe, lists, work).await;
        }
        let spans = || lists.iter().enumerate().map(|(list, (_, members))| [list, 0, members.len()]);
        let values = match spans().map(|span| work.take(span)).collect() {
            Some(values) => values,
            None => self.reduce_in_batches(recipe, &lists).await?,
        };
        spans().zip(&values).for_each(|(span, value)| work.put(span, value.clone()));
        Ok(values)
    }

    async fn reduce_in_batches(&self, recipe: &Arc<Recipe>, lists: &[Members]) -> Result<Vec<Value>> {
        let tree = recipe.as_tree()?;
        let members = lists.iter().enumerate().flat_map(|(index, (piece, members))| {
            members.iter().map(move |&member| (index, tree.portion(*piece, member)))
        });
        let (indexes, portions): (Vec<usize>, Vec<_>) = members.unzip();
        let pile_up = |piles, batch: Range<usize>, values: Vec<Value>| {
            self.pile_up(recipe, piles, indexes[batch].iter().copied().zip(values).collect()).boxed()
        };
        let piles = self.each_batch(&tree.input, &portions, vec![Pile::default(); lists.len()], pile_up).await?;
        self.settle(recipe, piles).await
    }

    async fn pile_up(
        &self,
        recipe: &Arc<Recipe>,
        mut piles: Vec<Pile>,
        values: Vec<(usize, Value)>,
    ) -> Result<Vec<Pile>> {
        let (body, bytes) = (recipe.as_tree()?.body.clone(), values.iter().map(|(_, value)| value.bytes()).sum());
        let work = move |job: &Self| {
            for (index, value) in values {
                piles[index].push(value, |a, b| body.call(&job.run, [a, b]))?;
            }
            Ok(piles)
        };
        self.merge(recipe, bytes, work).await
    }

    async fn settle(&self, recipe: &Arc<Recipe>, piles: Vec<Pile>) -> Result<Vec<Value>> {
        let (body, bytes) = (
            recipe.as_tree()?.body.clone(),
            piles.iter().flat_map(|pile| &pile.0).map(|(_, value)| value.bytes()).sum(),
        );
        let work = move |job: &Self| {
            piles.into_iter().filter_map(|pile| pile.settle(|a, b| body.call(&job.run, [a, b]))).collect()
        };
        self.merge(recipe, bytes, work).await
    }

    /// Waking a compute thread takes longer than adding up a few small values. Other bodies may loop.
    async fn merge<T: Send + 'static>(
        &self,
        recipe: &Recipe,
        bytes: usize,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if bytes <= crate::lead::INLINE_BYTES_MAX && self.run.plan.commutative.contains(&recipe.as_tree()?.body.block) {
            return work(self);
        }
        self.compute(work).await
    }
}

/// Combines values that come one by one as a balanced tree would: like a binary counter, it
/// holds at most one value of each height.
#[derive(Clone, Default)]
struct Pile(Vec<(u32, Value)>);

impl Pile {
    fn push(&mut self, mut value: Value, combine: impl Fn(Value, Value) -> Result<Value>) -> Result<()> {
        let mut height = 0;
        while let Some((_, earlier)) = self.0.pop_if(|(top, _)| *top == height) {
            value = combine(earlier, value)?;
            height += 1;
        }
        self.0.push((height, value));
        Ok(())
    }

    fn settle(mut self, combine: impl Fn(Value, Value) -> Result<Value>) -> Option<Result<Value>> {
        let (_, last) = self.0.pop()?;
        Some(self.0.into_iter().try_rfold(last, |later, (_, earlier)| combine(earlier, later)))
    }
}
