//! The lead walks the program and decides its conditions, so no two machines can disagree about
//! when a loop ends. Each operation starts as soon as the values it needs are there.

use std::sync::{Arc, Weak};

use dunlin_common::cut::{Across, Portion, Rework};
use dunlin_common::outcome::{Copies, Outline};
use dunlin_common::plan::Argument;
use dunlin_common::program::{Op, OpKind, Place};
use dunlin_common::recipe::{Selection, Stage};
use dunlin_common::{Error, Result, Value, grid};
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, TryFutureExt, TryStreamExt};
use parking_lot::Mutex;

use crate::evaluate::{Job, NO_HOLDER};
use crate::exchange::all;
use crate::interpret::{self, Body, holds, pick};
use crate::recipe::{Recipe, WEIGHT_MAX};
use crate::run::Run;
use crate::trace::Probe;
use crate::{join, journal, outputs};

/// A call on values up to this size is quicker made on the spot than handed to the compute pool.
pub const INLINE_BYTES_MAX: usize = 4096;

/// A reduced value that is used several times is held in memory up to this size: 128 MB for each field.
const SHARED_CELLS_MAX: usize = 1 << 24;

pub async fn perform(run: &Arc<Run>) -> Result<(Vec<(String, Outline)>, Copies)> {
    journal::resume(run).await;
    let (lead, job) = (Lead::default(), Job { run: run.clone(), round: Stage::default(), me: NO_HOLDER });
    let (plan, root) = (&run.plan, Stage::default());
    let argument = |(slot, argument): (usize, &Argument)| {
        let (job, stage, argument) = (&job, root.then(slot), argument.clone());
        async move {
            let kind = plan.program.inputs[slot].1;
            match argument {
                Argument::Value(value) => value.unpack(&[]),
                Argument::Source(index) if kind.stays_distributed() => {
                    Ok(Value::Distributed(Recipe::source(run, stage, index)))
                }
                Argument::Source(index) => gather(job, &Recipe::source(run, stage, index)).await,
            }
        }
    };
    let arguments: Vec<_> = plan.arguments.iter().enumerate().map(argument).collect();
    let entry = Body { block: plan.program.entry(), captures: Vec::new(), place: Place::default() };
    let outcome = async {
        let results = lead.walk(&job, &root, &entry, all(arguments).await?).await?;
        if let Some((name, _)) = results[0].leaves("").iter().find(|(_, value)| matches!(value, Value::Layout(_))) {
            return Err(Error::invalid(format!("the output `{name}` is a layout, which has no numbers to keep"))
                .remedy("return a part of it, with `size` or `coord`"));
        }
        outputs::keep(&job, &results[0]).await
    };
    outcome.await.map_err(|error| error.at_site(&run.me.site_name))
}

#[derive(Default)]
struct Lead {
    /// The values that processors hold in place of recipes, while the program can still use them.
    held: Mutex<Vec<(Stage, Weak<Recipe>)>>,
}

type Results<'a> = BoxFuture<'a, Result<Vec<Value>>>;

enum Started<'a> {
    Done(Value),
    Pending(Results<'a>),
}

impl<'a> Started<'a> {
    fn traced(self, job: &'a Job, probe: Probe) -> Self {
        Self::Pending(Box::pin(async move {
            let results = match self {
                Self::Done(value) => vec![value],
                Self::Pending(results) => results.await?,
            };
            probe.record(job, &results[0]).await;
            Ok(results)
        }))
    }
}

impl Lead {
    fn walk<'a>(&'a self, job: &'a Job, path: &'a Stage, body: &'a Body, args: Vec<Value>) -> Results<'a> {
        Box::pin(async move {
            let (block, layout) = (&job.run.plan.program.blocks[body.block], &job.run.code.blocks[body.block]);
            let mut slots = body.slots(&job.run, args);
            let mut filled: Vec<bool> = (0..slots.len()).map(|slot| slot < block.params + block.captures).collect();
            let mut waiting: Vec<usize> = (0..block.ops.len()).collect();
            let mut pending = FuturesUnordered::new();
            loop {
                for index in std::mem::take(&mut waiting) {
                    let first = layout.first_slots[index];
                    if !layout.needs[index].iter().all(|&slot| filled[slot]) {
                        waiting.push(index);
                        continue;
                    }
                    let op = &block.ops[index];
                    let mut started = self
                        .start(job, path, first, op, &slots, layout.is_shared[index])
                        .map_err(job.run.blame(op.place))?;
                    if let Some(probe) = Probe::new(job, || path.then(first), op, &slots) {
                        started = started.traced(job, probe);
                    }
                    match started {
                        Started::Done(value) => (slots[first], filled[first]) = (value, true),
                        Started::Pending(results) => pending
                            .push(results.map_ok(move |results| (first, results)).map_err(job.run.blame(op.place))),
                    }
                }
                let Some((first, results)) = pending.try_next().await? else { return Ok(pick(&block.results, &slots)) };
                for (slot, value) in (first..).zip(results) {
                    (slots[slot], filled[slot]) = (value, true);
                }
            }
        })
    }

    fn start<'a>(
        &'a self,
        job: &'a Job,
        path: &Stage,
        slot: usize,
        op: &'a Op,
        slots: &[Value],
        is_shared: bool,
    ) -> Result<Started<'a>> {
        let close = |closure| Body::new(closure, op.place, slots);
        let one = |value: BoxFuture<'a, Result<Value>>| value.map_ok(|value| vec![value]).boxed();
        let results = match &op.kind {
            OpKind::Call { function, args }
                if args.iter().flatten().map(|&slot| slots[slot].bytes()).sum::<usize>() > INLINE_BYTES_MAX =>
            {
                let (function, args) = (*function, interpret::arguments(args, slots));
                one(job.compute(move |job| interpret::call(&job.run, function, &args)).boxed())
            }
            OpKind::If { condition, then, otherwise } => {
                let verdict = holds(&job.run, op, &slots[*condition])?;
                let (stage, branch) =
                    (path.then(slot).then(verdict.into()), close(if verdict { then } else { otherwise }));
                async move { self.walk(job, &stage, &branch, Vec::new()).await }.boxed()
            }
            OpKind::While { state, condition, body } => {
                self.repeat(job, path.then(slot), op, close(condition), close(body), pick(state, slots)).boxed()
            }
            OpKind::Map { inputs, body } => {
                let (mut inputs, mut body) = (pick(inputs, slots), close(body));
                if inputs.len() > 1 {
                    // The last parameter's slot lies just before those of the captured values.
                    body.captures.splice(..0, inputs.pop_if(|weights| !matches!(weights, Value::Distributed(_))));
                }
                let inputs = inputs.iter().map(Recipe::of).collect::<Result<_>>()?;
                return Ok(self.distributed(job, Recipe::map(path.then(slot), inputs, body)?, false));
            }
            OpKind::Tree { input, across: Some(across), into, body } => {
                let across = Across::new(&slots[*across], into.map(|into| &slots[into]))?;
                let open_dim = across.open_dim().map(str::to_owned);
                let tree = Recipe::tree(path.then(slot), Recipe::of(&slots[*input])?, Some(across), close(body))?;
                if let Some(dim) = open_dim {
                    return Ok(Started::Pending(one(self.label_groups(job, tree, dim).boxed())));
                }
                // What a tree combines is cached, but one with nothing to combine is made anew for each use.
                let is_small = grid::volume(&tree.cut.grid.shape).is_some_and(|cells| cells <= SHARED_CELLS_MAX);
                let reduces = job.run.plan.commutative.contains(&body.block);
                let is_worth_holding = is_shared && is_small && reduces && tree.self_contained;
                return Ok(self.distributed(job, tree, is_worth_holding));
            }
            OpKind::Tree { input, across: None, body, .. } => {
                let tree = Recipe::tree(path.then(slot), Recipe::of(&slots[*input])?, None, close(body))?;
                Box::pin(async move {
                    if let Some((_, values)) = job.recall(&tree.stage, 1).await? {
                        return Ok(values);
                    }
                    let values = job.values(&tree, vec![Portion::whole(0)], false).await?;
                    job.run.mark(&tree.stage, 0, &values);
                    Ok(values)
                })
            }
            OpKind::Fold { start, input, backwards, body } => {
                let (input, body, start) = (Recipe::of(&slots[*input])?, close(body), slots[*start].clone());
                let stage = path.then(slot);
                one(async move { job.fold(&stage, &input, *backwards, &body, start).await }.boxed())
            }
            OpKind::Rework { input, args } => {
                let (input, rework) = (Recipe::of(&slots[*input])?, Rework::new(&pick(args, slots))?);
                return Ok(self.distributed(job, Recipe::rework(path.then(slot), input, rework)?, false));
            }
            OpKind::Gather(input) => {
                let input = Recipe::of(&slots[*input])?;
                one(async move { gather(job, &input).await }.boxed())
            }
            OpKind::DefaultDim(input) => {
                return Ok(Started::Done(Value::Text(Recipe::of(&slots[*input])?.cut.default_dim()?.into())));
            }
            OpKind::Layout(input) if matches!(slots[*input], Value::Distributed(_)) => {
                return Ok(Started::Done(Recipe::of(&slots[*input])?.cut.layout()));
            }
            OpKind::Literal(_)
            | OpKind::Layout(_)
            | OpKind::Call { .. }
            | OpKind::List(_)
            | OpKind::Record(_)
            | OpKind::Field { .. }
            | OpKind::Expect { .. } => {
                return interpret::apply(&job.run, op, slots).map(Started::Done);
            }
        };
        Ok(Started::Pending(results))
    }

    async fn repeat(
        &self,
        job: &Job,
        stage: Stage,
        op: &Op,
        condition: Body,
        body: Body,
        mut state: Vec<Value>,
    ) -> Result<Vec<Value>> {
        let mut first = 0;
        if let Some(reached) = job.recall(&stage, state.len()).await? {
            (first, state) = reached;
        }
        for round in first.. {
            interpret::check_rounds(round)?;
            job.run.mark(&stage, round, &state);
            // A loop that never waits must still let the run be cancelled.
            tokio::task::consume_budget().await;
            let job = Job { round: stage.then(round), ..job.clone() };
            let verdict = self.walk(&job, &job.round.then(0), &condition, state.clone()).await?;
            if !holds(&job.run, op, &verdict[0])? {
                break;
            }
            state = self.walk(&job, &job.round.then(1), &body, state).await?;
        }
        Ok(state)
    }

    fn distributed<'a>(&'a self, job: &'a Job, recipe: Arc<Recipe>, is_worth_holding: bool) -> Started<'a> {
        if recipe.weight <= WEIGHT_MAX && !is_worth_holding {
            return Started::Done(Value::Distributed(recipe));
        }
        Started::Pending(self.hold(job, recipe).map_ok(|held| vec![Value::Distributed(held)]).boxed())
    }

    async fn hold(&self, job: &Job, recipe: Arc<Recipe>) -> Result<Arc<Recipe>> {
        let release: Vec<Stage> =
            self.held.lock().extract_if(.., |(_, held)| held.strong_count() == 0).map(|(stage, _)| stage).collect();
        job.run.journal.lock().note_held(recipe.stage.clone(), recipe.pack(&job.run)?);
        let hold = |holder| job.ask(holder, &recipe, Selection::Hold { release: release.clone() });
        all((0..job.run.plan.holders.len()).map(hold).collect::<Vec<_>>()).await?;
        // The program gets a handle of its own, so that it shows when the program is done with it.
        let held = Recipe::held(recipe.stage.clone(), recipe.cut.clone());
        self.held.lock().push((recipe.stage.clone(), Arc::downgrade(&held)));
        Ok(held)
    }

    /// Learns a tree's groups from its pieces, and gives each piece all of them.
    async fn label_groups(&self, job: &Job, tree: Arc<Recipe>, dim: String) -> Result<Value> {
        let held = self.hold(job, tree).await?;
        let ask = |holder| job.ask_values(holder, &held, 1, Selection::Groups(dim.clone()));
        let asked: Vec<_> = held.cut.shares(0..held.cut.pieces()).into_keys().map(ask).collect();
        let groups = dunlin_kernels::all_groups(&all(asked).await?.concat(), &dim)?.layout()?.grid;
        Ok(Value::Distributed(Recipe::rework(held.stage.then(0), held.clone(), Rework::Groups(groups))?))
    }
}

pub async fn gather(job: &Job, recipe: &Arc<Recipe>) -> Result<Value> {
    let portions: Vec<Portion> = (0..recipe.cut.pieces()).map(Portion::whole).collect();
    let collect = |(mut pieces, mut bytes): (Vec<Value>, usize), _, values: Vec<Value>| {
        bytes += values.iter().map(Value::bytes).sum::<usize>();
        pieces.extend(values);
        std::future::ready(join::check_size(bytes).map(|()| (pieces, bytes)))
    };
    let (pieces, _) = job.each_batch(recipe, &portions, (Vec::new(), 0), collect).await?;
    let cut = recipe.cut.clone();
    job.compute(move |job| job.run.charge(join::join(&cut, &pieces)?)).await
}
