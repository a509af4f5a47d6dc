//! Runs blocks that involve no distributed value, on the calling thread.

use dunlin_common::outcome::Tally;
use dunlin_common::pieces::PieceReader;
use dunlin_common::program::{BlockId, Closure, Op, OpKind, Place, Slot};
use dunlin_common::{Error, Layout, Result, Value};

use crate::code::Fusion;
use crate::run::Run;

/// Far more than any method needs to converge. A loop that does little reaches it long before the time limit.
const ROUNDS_MAX: usize = 100_000_000;

/// A block together with the values that it captured.
#[derive(Clone)]
pub struct Body {
    pub block: BlockId,
    pub captures: Vec<Value>,
    /// That of the construct whose body it is.
    pub place: Place,
}

impl Body {
    pub fn new(closure: &Closure, place: Place, slots: &[Value]) -> Self {
        Self { block: closure.block, captures: pick(&closure.captures, slots), place }
    }

    /// For the body of a map, tree or fold, which has one result.
    pub fn call(&self, run: &Run, args: impl IntoIterator<Item = Value>) -> Result<Value> {
        run.check()?;
        Ok(self.results(run, args)?.swap_remove(0))
    }

    fn results(&self, run: &Run, args: impl IntoIterator<Item = Value>) -> Result<Vec<Value>> {
        let block = &run.plan.program.blocks[self.block];
        let mut slots = self.slots(run, args);
        self.execute(run, 0..block.ops.len(), &mut slots)?;
        Ok(pick(&block.results, &slots))
    }

    /// As `call`, on a piece that is read block by block and never whole in memory.
    /// `partners` are the values that it is paired with. Gives nothing if a reduction needs it whole.
    pub fn stream(
        &self,
        run: &Run,
        fusion: &Fusion,
        piece: &dyn PieceReader,
        outline: Layout,
        partners: Vec<Value>,
    ) -> Result<Option<Value>> {
        let (block, layout) = (&run.plan.program.blocks[self.block], &run.code.blocks[self.block]);
        let mut slots = self.slots(run, [Value::Layout(outline.clone())].into_iter().chain(partners));
        self.execute(run, fusion.before.iter().copied(), &mut slots)?;
        let further_args = |&(index, _): &(usize, _)| match &block.ops[index].kind {
            OpKind::Call { args, .. } => arguments(&args[1..], &slots),
            _ => Vec::new(),
        };
        let args: Vec<Vec<Option<Value>>> = fusion.reductions.iter().map(further_args).collect();
        let wanted: Vec<_> =
            fusion.reductions.iter().zip(&args).map(|((_, reduction), args)| (*reduction, &args[..])).collect();
        if !wanted.iter().all(|(reduction, args)| dunlin_kernels::streams(&outline.grid, *reduction, args)) {
            return Ok(None);
        }
        let values = dunlin_kernels::reduce_blocks(piece, &outline, &wanted).map_err(|(culprit, error)| {
            // All share one reading, so an error of that goes to the first.
            let op = &block.ops[fusion.reductions[culprit.unwrap_or(0)].0];
            let OpKind::Call { function, .. } = op.kind else { return error };
            run.blame(op.place)(error.in_step(&run.code.kernels[function].description.name))
        })?;
        run.count(Tally { steps: values.len() as u64, ..Tally::default() });
        for ((index, _), value) in fusion.reductions.iter().zip(values) {
            slots[layout.first_slots[*index]] = run.charge(value)?;
        }
        self.execute(run, fusion.after.iter().copied(), &mut slots)?;
        Ok(Some(slots.swap_remove(block.results[0])))
    }

    /// The block's slots, with its parameters and captures filled.
    pub fn slots(&self, run: &Run, args: impl IntoIterator<Item = Value>) -> Vec<Value> {
        let count = run.code.blocks[self.block].slots;
        let mut slots = Vec::with_capacity(count);
        slots.extend(args.into_iter().chain(self.captures.iter().cloned()));
        slots.resize(count, UNFILLED);
        slots
    }

    fn execute(&self, run: &Run, ops: impl Iterator<Item = usize>, slots: &mut [Value]) -> Result<()> {
        let (block, layout) = (&run.plan.program.blocks[self.block], &run.code.blocks[self.block]);
        for index in ops {
            let (op, first) = (&block.ops[index], layout.first_slots[index]);
            let results = match &op.kind {
                OpKind::If { condition, then, otherwise } => {
                    let branch = if holds(run, op, &slots[*condition])? { then } else { otherwise };
                    Self::new(branch, op.place, slots).results(run, [])?
                }
                OpKind::While { state, condition, body } => {
                    let (condition, body) = (Self::new(condition, op.place, slots), Self::new(body, op.place, slots));
                    let mut state = pick(state, slots);
                    let mut rounds = 0;
                    while holds(run, op, &condition.call(run, state.iter().cloned())?)? {
                        rounds += 1;
                        check_rounds(rounds).map_err(run.blame(op.place))?;
                        state = body.results(run, state)?;
                    }
                    state
                }
                _ => {
                    slots[first] = apply(run, op, slots)?;
                    continue;
                }
            };
            slots[first..].iter_mut().zip(results).for_each(|(slot, result)| *slot = result);
        }
        Ok(())
    }
}

/// A well-formed program never reads a slot before it is filled.
pub const UNFILLED: Value = Value::Bool(false);

pub fn pick(wanted: &[Slot], slots: &[Value]) -> Vec<Value> {
    wanted.iter().map(|&slot| slots[slot].clone()).collect()
}

pub fn arguments(args: &[Option<Slot>], slots: &[Value]) -> Vec<Option<Value>> {
    args.iter().map(|arg| arg.map(|slot| slots[slot].clone())).collect()
}

pub fn call(run: &Run, function: usize, args: &[Option<Value>]) -> Result<Value> {
    run.count(Tally { steps: 1, ..Tally::default() });
    let kernel = run.code.kernels[function];
    let value = kernel.call(args).and_then(|value| run.charge(value));
    value
        .inspect(|value| run.salvage.warn(kernel.warning(value)))
        .map_err(|error| error.in_step(&kernel.description.name))
}

/// An operation with one result and no block.
pub fn apply(run: &Run, op: &Op, slots: &[Value]) -> Result<Value> {
    let value = match &op.kind {
        OpKind::Literal(literal) => Ok(literal.into()),
        OpKind::Call { function, args } => call(run, *function, &arguments(args, slots)),
        OpKind::List(items) => Value::List(pick(items, slots).into()).within_depth(),
        OpKind::Record(fields) => {
            Value::Record(fields.iter().map(|(name, slot)| (name.clone(), slots[*slot].clone())).collect())
                .within_depth()
        }
        OpKind::Field { record, name } => slots[*record].record().and_then(|record| record.field(name)).cloned(),
        OpKind::Layout(value) => slots[*value].without_numbers(),
        OpKind::Expect { value, wanted } => match &slots[*value] {
            value if wanted.admits(value) => Ok(value.clone()),
            value => Err(value.unexpected(&format!("a value of type {wanted}"))),
        },
        _ => Err(Error::invalid("a distributed value cannot be used within a piece's body")),
    };
    value.map_err(run.blame(op.place))
}

pub fn check_rounds(rounds: usize) -> Result<()> {
    if rounds <= ROUNDS_MAX {
        return Ok(());
    }
    Err(Error::invalid(format!("this loop has not ended after {ROUNDS_MAX} rounds, which is the limit"))
        .remedy("check that its condition can become false"))
}

/// The verdict of an `if` or a `while`.
pub fn holds(run: &Run, op: &Op, condition: &Value) -> Result<bool> {
    let verdict = match condition.number() {
        Ok(truth) if truth == 0.0 || truth == 1.0 => Ok(truth == 1.0),
        Ok(truth) if truth.is_nan() => {
            Err(Error::invalid("this condition is missing, so it is neither true nor false")
                .remedy("it depends on a missing value; test for that first with `missing(x)`"))
        }
        Ok(number) => Err(Error::invalid(format!("this condition is {number}, not true or false"))
            .remedy("compare it with something")),
        Err(_) => Err(condition
            .unexpected("true or false")
            .remedy("reduce it to one value: `max(x > 0)` for any, `min(x > 0)` for all")),
    };
    verdict.map_err(run.blame(op.place))
}
