//! Follows a plan through without running it, as far as its cuts are known beforehand. That shows
//! where steps will run and what will move, and finds pieces that cannot be paired or combined.

mod moves;

use std::sync::Arc;

use dunlin_common::api::{DataPreview, Ordered, Preview, StagePreview};
use dunlin_common::cut::{Across, Cut, Rework};
use dunlin_common::options::Holds;
use dunlin_common::plan::{Argument, LEAD};
use dunlin_common::program::{BlockId, Closure, Op, OpKind, Slot};
use dunlin_common::{Result, Value};
use dunlin_kernels::Kernel;

use self::moves::{Moves, Spread};
use crate::planner::Planned;

#[derive(Clone)]
enum Known {
    Value(Value),
    Spread(Spread),
    /// A value at the lead with at least this many bytes.
    Bulk(u64),
    Record(Arc<[(Arc<str>, Known)]>),
    Nothing,
}

#[derive(Clone, Copy)]
struct Setting {
    /// The block is sure to run, so a mistake in it is sure to end the run.
    certain: bool,
    repeats: bool,
}

struct Walk<'a> {
    planned: &'a Planned,
    moves: Moves<'a>,
    stages: Vec<StagePreview>,
    warnings: Vec<String>,
}

/// The pieces that a stage works on, what it moves, and its value.
type Staged = (Arc<Cut>, String, Known);

pub fn preview(planned: &Planned) -> Result<Preview> {
    let plan = &planned.plan;
    let warnings = plan.history.missing.iter().map(ToString::to_string).chain(planned.warnings.clone()).collect();
    let mut walk = Walk { planned, moves: Moves::new(planned), stages: Vec::new(), warnings };
    let (mut data, mut arguments) = (Vec::new(), Vec::new());
    for ((name, kind), argument) in plan.program.inputs.iter().zip(&plan.arguments) {
        let source = match argument {
            Argument::Source(index) => &plan.sources[*index],
            Argument::Value(value) => {
                arguments.push(Known::Value(value.clone().unpack(&[])?));
                continue;
            }
        };
        let spread = Spread { cut: Arc::new(Cut::of(source)), is_unreduced: source.holds == Holds::Array };
        let (grid, pieces) = (&source.grid, walk.moves.by_site(&spread.cut));
        let dims = grid.dims.iter().cloned().zip(grid.shape.iter().copied()).collect();
        data.push(DataPreview {
            argument: name.clone(),
            dims,
            cut: spread.cut.dims().map(str::to_owned).collect(),
            pieces: pieces.clone(),
        });
        arguments.push(if kind.stays_distributed() {
            Known::Spread(spread)
        } else {
            let (place, moves) = (format!("argument {name}"), walk.moves.gather(&spread, true));
            walk.stages.push(StagePreview { place, construct: "gather".into(), repeats: false, pieces, moves });
            Known::Bulk(spread.bytes())
        });
    }
    let returned = walk.block(plan.program.entry(), arguments, Setting { certain: true, repeats: false })?;
    walk.deliver(&returned[0]);
    Ok(Preview {
        workflow: plan.program.name.clone(),
        lead: planned.site_labels[LEAD].clone(),
        sites: planned.sites(),
        pieces: planned.pieces(),
        data,
        stages: walk.stages,
        exports: walk.moves.exports()?,
        warnings: walk.warnings,
    })
}

impl Known {
    /// What is known of a value that is one of the two.
    fn either((ours, theirs): (Self, Self)) -> Self {
        match (ours, theirs) {
            (Self::Spread(ours), Self::Spread(theirs)) if ours.cut == theirs.cut => {
                Self::Spread(Spread { is_unreduced: ours.is_unreduced && theirs.is_unreduced, ..ours })
            }
            _ => Self::Nothing,
        }
    }

    fn value(&self) -> Option<Value> {
        if let Self::Value(value) = self { Some(value.clone()) } else { None }
    }

    fn spread(&self) -> Option<Spread> {
        if let Self::Spread(spread) = self { Some(spread.clone()) } else { None }
    }

    fn bulk(&self) -> u64 {
        match self {
            Self::Bulk(bytes) => *bytes,
            Self::Record(fields) => fields.iter().map(|(_, field)| field.bulk()).max().unwrap_or(0),
            _ => 0,
        }
    }
}

impl Walk<'_> {
    fn block(&mut self, block: BlockId, mut slots: Vec<Known>, setting: Setting) -> Result<Vec<Known>> {
        let program = &self.planned.plan.program;
        for op in &program.blocks[block].ops {
            match self.op(op, &slots, setting) {
                Ok(results) => slots.extend(results),
                Err(error) if setting.certain => return Err(error.at_place(program.locate(op.place))),
                Err(_) => slots.extend(vec![Known::Nothing; program.width(op)]),
            }
        }
        Ok(program.blocks[block].results.iter().map(|&slot| slots[slot].clone()).collect())
    }

    fn closure(&mut self, closure: &Closure, args: &[Known], slots: &[Known], setting: Setting) -> Result<Vec<Known>> {
        let slots = args.iter().chain(closure.captures.iter().map(|&slot| &slots[slot])).cloned().collect();
        self.block(closure.block, slots, setting)
    }

    fn op(&mut self, op: &Op, slots: &[Known], setting: Setting) -> Result<Vec<Known>> {
        let result = match &op.kind {
            OpKind::Literal(literal) => Known::Value(literal.into()),
            OpKind::List(items) => match items.iter().map(|&slot| slots[slot].value()).collect() {
                Some(items) => Known::Value(Value::List(items).within_depth()?),
                None => Known::Nothing,
            },
            OpKind::Record(fields) => {
                Known::Record(fields.iter().map(|(name, slot)| (name.clone(), slots[*slot].clone())).collect())
            }
            OpKind::Field { record, name } => match &slots[*record] {
                Known::Record(fields) => {
                    fields.iter().find(|(field, _)| field == name).map_or(Known::Nothing, |(_, known)| known.clone())
                }
                Known::Value(Value::Record(record)) => Known::Value(record.field(name)?.clone()),
                _ => Known::Nothing,
            },
            OpKind::Expect { value, .. } => slots[*value].clone(),
            OpKind::Call { function, args } => match self.foresee(*function, args, slots, setting)? {
                Some(value) => Known::Value(value),
                None if self.planned.cellwise[*function] => {
                    Known::Bulk(args.iter().flatten().map(|&slot| slots[slot].bulk()).max().unwrap_or(0))
                }
                None => Known::Nothing,
            },
            OpKind::Layout(input) => match &slots[*input] {
                Known::Spread(spread) => Known::Value(spread.cut.layout()),
                Known::Value(value) => Known::Value(value.without_numbers()?),
                _ => Known::Nothing,
            },
            OpKind::DefaultDim(input) => match slots[*input].spread() {
                Some(spread) => Known::Value(Value::Text(spread.cut.default_dim()?.into())),
                None => Known::Nothing,
            },
            OpKind::If { condition, then, otherwise } => {
                if let Known::Value(Value::Bool(holds)) = slots[*condition] {
                    return self.closure(if holds { then } else { otherwise }, &[], slots, setting);
                }
                let setting = Setting { certain: false, ..setting };
                let (then, otherwise) =
                    (self.closure(then, &[], slots, setting)?, self.closure(otherwise, &[], slots, setting)?);
                return Ok(then.into_iter().zip(otherwise).map(Known::either).collect());
            }
            OpKind::While { state, condition, body } => {
                let setting = Setting { certain: false, repeats: true };
                let state: Vec<Known> =
                    state.iter().map(|&slot| slots[slot].spread().map_or(Known::Nothing, Known::Spread)).collect();
                self.closure(condition, &state, slots, setting)?;
                let next = self.closure(body, &state, slots, setting)?;
                return Ok(state.into_iter().zip(next).map(Known::either).collect());
            }
            OpKind::Map { inputs, body } => {
                let is_paired =
                    |slot: &&Slot| **slot == inputs[0] || !matches!(slots[**slot], Known::Value(_) | Known::Bulk(_));
                let inputs: Option<Vec<Spread>> =
                    inputs.iter().filter(is_paired).map(|&slot| slots[slot].spread()).collect();
                let staged = inputs.map(|inputs| self.map(&inputs, body, slots, setting)).transpose()?;
                self.stage(op, "map".into(), staged, setting)
            }
            OpKind::Tree { input, across, into, body } => {
                let known = |slot: &Option<Slot>| slot.map_or(Some(None), |slot| slots[slot].value().map(Some));
                match (slots[*input].spread(), known(across), known(into)) {
                    (Some(Spread { cut, .. }), Some(dims), Some(into)) => {
                        let across = dims.map(|dims| Across::new(&dims, into.as_ref())).transpose()?;
                        self.tree(op, cut, across, body, setting)?
                    }
                    _ => self.stage(op, "tree".into(), None, setting),
                }
            }
            OpKind::Fold { input, backwards, .. } => {
                let staged = slots[*input]
                    .spread()
                    .map(|Spread { cut, .. }| (cut.clone(), self.moves.fold(&cut), Known::Nothing));
                self.stage(op, if *backwards { "foldr" } else { "foldl" }.into(), staged, setting)
            }
            OpKind::Rework { input, args } => {
                let args: Option<Vec<Value>> = args.iter().map(|&slot| slots[slot].value()).collect();
                let Some((spread, args)) = slots[*input].spread().zip(args) else { return Ok(vec![Known::Nothing]) };
                let reworked = spread.cut.rework(Rework::new(&args)?)?;
                let (cut, is_select) = (reworked.cut.clone(), matches!(reworked.rework, Rework::Select(_)));
                let value = Known::Spread(Spread { cut: cut.clone(), is_unreduced: spread.is_unreduced && is_select });
                let staged = (cut, self.moves.rework(&spread, &reworked, setting.certain), value);
                self.stage(op, reworked.rework.name().into(), Some(staged), setting)
            }
            OpKind::Gather(input) => {
                let staged = slots[*input].spread().map(|spread| {
                    (spread.cut.clone(), self.moves.gather(&spread, setting.certain), Known::Bulk(spread.bytes()))
                });
                self.stage(op, "gather".into(), staged, setting)
            }
        };
        Ok(vec![result])
    }

    /// Makes a call now if it is sure to be cheap: it works on layouts or on single values.
    fn foresee(
        &mut self,
        function: usize,
        args: &[Option<Slot>],
        slots: &[Known],
        setting: Setting,
    ) -> Result<Option<Value>> {
        let args = args.iter().map(|arg| arg.map_or(Some(None), |slot| slots[slot].value().map(Some)));
        let (Some(kernel), Some(args)) =
            (Kernel::named(&self.planned.plan.program.functions[function]), args.collect::<Option<Vec<_>>>())
        else {
            return Ok(None);
        };
        let is_single = |arg: &Value| arg.number().is_ok() || arg.text().is_ok();
        if !(kernel.reads_layout || (kernel.is_elementary() && args.iter().flatten().all(is_single))) {
            return Ok(None);
        }
        let value = kernel.call(&args)?;
        let warning = kernel.warning(&value).filter(|warning| setting.certain && !self.warnings.contains(warning));
        self.warnings.extend(warning);
        Ok(Some(value))
    }

    fn map(&mut self, inputs: &[Spread], body: &Closure, slots: &[Known], setting: Setting) -> Result<Staged> {
        let (cut, moves) = self.moves.pair(inputs, setting.certain)?;
        // The body is followed with a token size for each piece that is as large as the data.
        let fills_the_pair = |input: &Spread| input.is_unreduced && input.cut.grid.dims.len() == cut.grid.dims.len();
        let params = 0..self.planned.plan.program.blocks[body.block].params;
        let pieces = params.map(|nth| Known::Bulk(inputs.get(nth).is_some_and(fills_the_pair).into()));
        let captures =
            body.captures.iter().map(|&slot: &Slot| slots[slot].value().map_or(Known::Nothing, Known::Value));
        let is_unreduced =
            self.block(body.block, pieces.chain(captures).collect(), Setting { certain: false, ..setting })?[0].bulk()
                > 0;
        Ok((cut.clone(), moves, Known::Spread(Spread { cut, is_unreduced })))
    }

    fn tree(
        &mut self,
        op: &Op,
        cut: Arc<Cut>,
        across: Option<Across>,
        body: &Closure,
        setting: Setting,
    ) -> Result<Known> {
        let grouping = cut.across(across.as_ref())?;
        let moves = self.moves.tree(&cut, &grouping, self.planned.plan.commutative.contains(&body.block));
        let (construct, value) = match across {
            Some(across) if across.open_dim().is_some() => {
                (format!("tree across {}", across.dims.join(",")), Known::Nothing)
            }
            Some(Across { dims, .. }) => (
                format!("tree across {}", dims.join(",")),
                Known::Spread(Spread { cut: grouping.cut, is_unreduced: false }),
            ),
            None => ("tree".into(), Known::Nothing),
        };
        Ok(self.stage(op, construct, Some((cut, moves, value)), setting))
    }

    fn stage(&mut self, op: &Op, construct: String, staged: Option<Staged>, setting: Setting) -> Known {
        let (pieces, moves, value) = match staged {
            Some((cut, moves, value)) => (self.moves.by_site(&cut), moves, value),
            None => (Ordered::new(), "depends on what the run computes".into(), Known::Nothing),
        };
        let place = self.planned.plan.program.locate(op.place);
        self.stages.push(StagePreview { place, construct, repeats: setting.repeats, pieces, moves });
        value
    }

    /// Outputs in one part go to the user's site. The others stay where they are.
    fn deliver(&mut self, output: &Known) {
        match output {
            Known::Record(fields) => fields.iter().for_each(|(_, field)| self.deliver(field)),
            Known::Spread(spread) if spread.cut.pieces() == 1 => self.moves.deliver_piece(spread),
            Known::Bulk(bytes) => self.moves.deliver_from_lead(*bytes),
            Known::Spread(_) | Known::Value(_) | Known::Nothing => {}
        }
    }
}
