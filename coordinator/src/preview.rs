//! Follows a plan through without running it, as far as its cuts are known beforehand. That shows
//! where steps will run and what will move, and finds pieces that cannot be paired or combined.

use std::sync::Arc;

use dunlin_common::api::{DataPreview, Ordered, Preview, StagePreview};
use dunlin_common::cut::{Cut, Grouping};
use dunlin_common::plan::{Argument, LEAD};
use dunlin_common::program::{BlockId, Closure, Op, OpKind, Type};
use dunlin_common::{Result, Value, text};

use crate::planner::Planned;

#[derive(Clone)]
enum Known {
    Value(Value),
    Spread(Arc<Cut>),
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
    stages: Vec<StagePreview>,
}

pub fn preview(planned: &Planned) -> Result<Preview> {
    let plan = &planned.plan;
    let mut walk = Walk { planned, stages: Vec::new() };
    let (mut data, mut arguments) = (Vec::new(), Vec::new());
    for ((name, kind), argument) in plan.program.inputs.iter().zip(&plan.arguments) {
        arguments.push(match argument {
            Argument::Value(value) => Known::Value(value.clone().unpack(&[])?),
            Argument::Source(index) => {
                let cut = Arc::new(Cut::of(&plan.sources[*index], &plan.processors));
                let dims = cut.grid.dims.iter().cloned().zip(cut.grid.shape.iter().copied()).collect();
                data.push(DataPreview {
                    argument: name.clone(),
                    dims,
                    cut: cut.dims().map(str::to_owned).collect(),
                    pieces: walk.by_site(&cut),
                });
                if *kind == Type::Distributed {
                    Known::Spread(cut)
                } else {
                    let (place, pieces, moves) = (format!("argument {name}"), walk.by_site(&cut), walk.gathering(&cut));
                    walk.stages.push(StagePreview { place, construct: "gather".into(), repeats: false, pieces, moves });
                    Known::Nothing
                }
            }
        });
    }
    walk.block(plan.program.entry(), arguments, Setting { certain: true, repeats: false })?;
    Ok(Preview {
        workflow: plan.program.name.clone(),
        lead: planned.processors[LEAD].site_name.clone(),
        sites: planned.sites(),
        pieces: planned.pieces(),
        data,
        stages: walk.stages,
        warnings: planned.warnings.clone(),
    })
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
        let either = |(a, b): (Known, Known)| match (&a, b) {
            (Known::Spread(ours), Known::Spread(theirs)) if *ours == theirs => a,
            _ => Known::Nothing,
        };
        let value = |slot: &usize| if let Known::Value(value) = &slots[*slot] { Some(value.clone()) } else { None };
        let result = match &op.kind {
            OpKind::Literal(literal) => Known::Value(literal.into()),
            OpKind::List(items) => items
                .iter()
                .map(value)
                .collect::<Option<_>>()
                .map_or(Ok(Known::Nothing), |items| Value::List(items).within_depth().map(Known::Value))?,
            OpKind::Record(fields) => {
                Known::Record(fields.iter().map(|(name, slot)| (name.clone(), slots[*slot].clone())).collect())
            }
            OpKind::Field { record, name } => match &slots[*record] {
                Known::Record(fields) => {
                    fields.iter().find(|(field, _)| field == name).map_or(Known::Nothing, |(_, known)| known.clone())
                }
                _ => Known::Nothing,
            },
            OpKind::Expect { value, .. } => slots[*value].clone(),
            OpKind::Call { .. } => Known::Nothing,
            OpKind::DefaultDim(input) => match &slots[*input] {
                Known::Spread(cut) => Known::Value(Value::Text(cut.default_dim()?.into())),
                _ => Known::Nothing,
            },
            OpKind::If { then, otherwise, .. } => {
                let setting = Setting { certain: false, ..setting };
                let (then, otherwise) =
                    (self.closure(then, &[], slots, setting)?, self.closure(otherwise, &[], slots, setting)?);
                return Ok(then.into_iter().zip(otherwise).map(either).collect());
            }
            OpKind::While { state, condition, body } => {
                let setting = Setting { certain: false, repeats: true };
                let state: Vec<Known> =
                    state.iter().map(|&slot| either((slots[slot].clone(), slots[slot].clone()))).collect();
                self.closure(condition, &state, slots, setting)?;
                let next = self.closure(body, &state, slots, setting)?;
                return Ok(state.into_iter().zip(next).map(either).collect());
            }
            OpKind::Map { .. } | OpKind::Tree { .. } | OpKind::Fold { .. } | OpKind::Gather(_) => {
                self.stage(op, slots, setting)?
            }
        };
        Ok(vec![result])
    }

    fn stage(&mut self, op: &Op, slots: &[Known], setting: Setting) -> Result<Known> {
        let cut = |slot: &usize| if let Known::Spread(cut) = &slots[*slot] { Some(cut.clone()) } else { None };
        let (construct, outcome) = match &op.kind {
            OpKind::Map { inputs, .. } => (
                "map".into(),
                inputs.iter().map(cut).collect::<Option<Vec<_>>>().map(|cuts| self.map(&cuts)).transpose()?,
            ),
            OpKind::Tree { input, across, body } => {
                let dims: Option<Option<Vec<String>>> = match across.map(|slot| &slots[slot]) {
                    None => Some(None),
                    Some(Known::Value(dims)) => Some(Some(dims.dims()?.into_iter().map(str::to_owned).collect())),
                    Some(_) => None,
                };
                let construct = dims
                    .iter()
                    .flatten()
                    .fold("tree".to_owned(), |tree, dims| format!("{tree} across {}", dims.join(",")));
                let outcome = cut(input).zip(dims).map(|(cut, dims)| {
                    let grouping = cut.across(dims.as_deref())?;
                    let moves = self.tree(&cut, &grouping, self.planned.plan.commutative.contains(&body.block));
                    Result::<_>::Ok((
                        cut,
                        moves,
                        if dims.is_some() { Known::Spread(grouping.cut) } else { Known::Nothing },
                    ))
                });
                (construct, outcome.transpose()?)
            }
            OpKind::Fold { input, backwards, .. } => (
                if *backwards { "foldr" } else { "foldl" }.into(),
                cut(input).map(|cut| (cut.clone(), self.fold(&cut), Known::Nothing)),
            ),
            _ => (
                "gather".into(),
                cut(&op.kind.operands()[0]).map(|cut| (cut.clone(), self.gathering(&cut), Known::Nothing)),
            ),
        };
        let (pieces, moves, result) = match outcome {
            Some((cut, moves, result)) => (self.by_site(&cut), moves, result),
            None => (Ordered::new(), "depends on what the run computes".into(), Known::Nothing),
        };
        let place = self.planned.plan.program.locate(op.place);
        self.stages.push(StagePreview { place, construct, repeats: setting.repeats, pieces, moves });
        Ok(result)
    }

    fn map(&self, cuts: &[Arc<Cut>]) -> Result<(Arc<Cut>, String, Known)> {
        if cuts.iter().all(|cut| *cut == cuts[0]) {
            return Ok((cuts[0].clone(), NOTHING.into(), Known::Spread(cuts[0].clone())));
        }
        let pairing = Cut::pair(&cuts.iter().map(|cut| &**cut).collect::<Vec<_>>())?;
        let paired = pairing.cut.clone();
        let mut moving = std::collections::BTreeMap::new();
        for (piece, members) in pairing.members.iter().enumerate() {
            for (input, (cut, &member)) in cuts
                .iter()
                .zip(members)
                .enumerate()
                .filter(|(_, (cut, member))| cut.holder(**member) != paired.holder(piece))
            {
                let portion = pairing.portion(piece, (input, cut), member);
                let bytes = portion
                    .slices
                    .iter()
                    .fold(cut.piece_bytes(member), |bytes, slice| bytes / slice.of * (slice.end - slice.start));
                moving.insert((input, portion, paired.holder(piece)), bytes as u64);
            }
        }
        let moves = match moving.len() {
            0 => NOTHING.into(),
            count => format!(
                "{} to their partners ({} if not reduced first)",
                text::count(count, "slice"),
                text::bytes(moving.values().sum())
            ),
        };
        Ok((paired.clone(), moves, Known::Spread(paired)))
    }

    fn tree(&self, cut: &Cut, grouping: &Grouping, commutes: bool) -> String {
        let moving = |(piece, members): (usize, &Vec<usize>)| {
            let mut senders: Vec<_> = members
                .iter()
                .map(|&member| cut.holder(member))
                .filter(|&holder| commutes && holder != grouping.cut.holder(piece))
                .collect();
            senders.sort_unstable();
            senders.dedup();
            let stretches = members
                .chunk_by(|&a, &b| cut.holder(a) == cut.holder(b))
                .filter(|stretch| cut.holder(stretch[0]) != grouping.cut.holder(piece));
            if commutes { senders.len() } else { stretches.count() }
        };
        match grouping.members.iter().enumerate().map(moving).sum() {
            0 => NOTHING.into(),
            count if commutes => {
                format!("{}; each site combines its own pieces first", text::count(count, "partial result"))
            }
            count => format!(
                "{}, one for each stretch of neighbouring pieces, as order is kept",
                text::count(count, "partial result")
            ),
        }
    }

    fn fold(&self, cut: &Cut) -> String {
        let holders: Vec<_> = (0..cut.pieces()).map(|piece| cut.holder(piece)).collect();
        let stretches: Vec<_> = holders.chunk_by(|a, b| a == b).collect();
        match stretches.iter().filter(|stretch| stretch[0] != LEAD).count() {
            0 => NOTHING.into(),
            trips if stretches.len() <= self.planned.processors.len() => {
                format!("the accumulator, in {}", text::count(trips, "trip"))
            }
            trips => {
                format!("the accumulator, in {}; or the mapped values, if they are small", text::count(trips, "trip"))
            }
        }
    }

    fn gathering(&self, cut: &Cut) -> String {
        match cut.pieces() - cut.held_by(LEAD).count() {
            0 => NOTHING.into(),
            count => format!("{} to {}", text::count(count, "whole piece"), self.planned.processors[LEAD].site_name),
        }
    }

    fn by_site(&self, cut: &Cut) -> Ordered<usize> {
        let mut sites = Ordered::new();
        for (holder, share) in cut.shares(0..cut.pieces()) {
            *sites.entry(self.planned.processors[holder].site_name.clone()).or_default() += share;
        }
        sites.sort_keys();
        sites
    }
}

const NOTHING: &str = "nothing";
