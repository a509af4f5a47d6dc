//! Collects operations into blocks.
//!
//! While a block is open, its operations refer to values by ids that are unique in the program.
//! Sealing it shows which of those it captures, and turns the ids into its own slots.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use dunlin_common::program::{Block, Closure, Op, OpKind, Place, Program, Slot, Type};

use crate::syntax::Span;

pub type Id = usize;

/// A block that is not yet sealed.
pub struct Draft {
    params: Range<Id>,
    /// Each with the values that it makes.
    ops: Vec<(Op, Range<Id>)>,
}

/// A point to which the builder can go back.
#[derive(Clone, Copy)]
pub struct Mark {
    blocks: usize,
    operations: usize,
    open_ops: usize,
}

#[derive(Default)]
pub struct Builder {
    blocks: Vec<Block>,
    open: Vec<Draft>,
    functions: Vec<String>,
    files: Vec<String>,
    ids: usize,
    operations: usize,
}

fn intern(names: &mut Vec<String>, name: &str) -> usize {
    names.iter().position(|known| known == name).unwrap_or_else(|| {
        names.push(name.into());
        names.len() - 1
    })
}

impl Builder {
    pub fn operations(&self) -> usize {
        self.operations
    }

    /// How many blocks are open.
    pub fn nesting(&self) -> usize {
        self.open.len()
    }

    pub fn function(&mut self, full_name: &str) -> usize {
        intern(&mut self.functions, full_name)
    }

    fn fresh(&mut self, count: usize) -> Range<Id> {
        self.ids += count;
        self.ids - count..self.ids
    }

    fn ops(&mut self) -> &mut Vec<(Op, Range<Id>)> {
        &mut self.open.last_mut().expect("a block is open").ops
    }

    /// Starts a block inside the current one, and gives its parameters.
    pub fn open(&mut self, params: usize) -> Range<Id> {
        let params = self.fresh(params);
        self.open.push(Draft { params: params.clone(), ops: Vec::new() });
        params
    }

    pub fn close(&mut self) -> Draft {
        self.open.pop().expect("a block is open")
    }

    /// Adds an operation that makes `width` values.
    pub fn emit(&mut self, kind: OpKind, width: usize, file: &str, span: Span) -> Range<Id> {
        let place =
            Place { file: intern(&mut self.files, file), line: span.line as usize, column: span.column as usize };
        let made = self.fresh(width);
        self.ops().push((Op { kind, after: Vec::new(), place }, made.clone()));
        self.operations += 1;
        made
    }

    pub fn mark(&mut self) -> Mark {
        Mark { blocks: self.blocks.len(), operations: self.operations, open_ops: self.ops().len() }
    }

    pub fn rewind(&mut self, mark: Mark) {
        self.blocks.truncate(mark.blocks);
        self.operations = mark.operations;
        self.ops().truncate(mark.open_ops);
    }

    /// Makes the current block's operations since `mark` wait for a value.
    pub fn delay(&mut self, mark: Mark, after: Id) {
        for (op, _) in &mut self.ops()[mark.open_ops..] {
            op.after.push(after);
        }
    }

    /// The closure's captures are ids until the block that holds it is sealed in turn.
    pub fn seal(&mut self, draft: Draft, mut results: Vec<Id>) -> Closure {
        let ops = without_unused_constructions(draft.ops, &results);
        let made = ops.iter().flat_map(|(_, made)| made.clone());
        let mut known: HashSet<Id> = draft.params.clone().chain(made.clone()).collect();
        let used = ops.iter().flat_map(|(op, _)| op.needs()).chain(results.iter().copied());
        let captures: Vec<Id> = used.filter(|&id| known.insert(id)).collect();

        let slots: HashMap<Id, Slot> =
            draft.params.clone().chain(captures.iter().copied()).chain(made).zip(0..).collect();
        let mut ops: Vec<Op> = ops.into_iter().map(|(op, _)| op).collect();
        for id in ops.iter_mut().flat_map(references).chain(&mut results) {
            *id = slots[id];
        }
        self.blocks.push(Block { params: draft.params.len(), captures: captures.len(), ops, results });
        Closure { block: self.blocks.len() - 1, captures }
    }

    /// Seals the last open block as the entry.
    pub fn finish(mut self, name: &str, inputs: Vec<(String, Type)>, result: Id) -> Program {
        let entry = self.close();
        self.seal(entry, vec![result]);
        Program { name: name.into(), inputs, functions: self.functions, files: self.files, blocks: self.blocks }
    }
}

/// A record whose fields were all resolved by the checker would only hide patterns from the planner.
fn without_unused_constructions(mut ops: Vec<(Op, Range<Id>)>, results: &[Id]) -> Vec<(Op, Range<Id>)> {
    let mut used: HashSet<Id> = results.iter().copied().collect();
    ops.reverse();
    ops.retain(|(op, made)| {
        let constructs = matches!(op.kind, OpKind::Literal(_) | OpKind::List(_) | OpKind::Record(_));
        let kept = !constructs || used.contains(&made.start);
        if kept {
            used.extend(op.needs());
        }
        kept
    });
    ops.reverse();
    ops
}

/// What `Op::needs` lists, to be changed.
fn references(op: &mut Op) -> Vec<&mut Id> {
    let mut ids: Vec<&mut Id> = op.after.iter_mut().collect();
    match &mut op.kind {
        OpKind::Literal(_) => {}
        OpKind::Call { args, .. } => ids.extend(args.iter_mut().flatten()),
        OpKind::List(items) => ids.extend(items),
        OpKind::Record(fields) => ids.extend(fields.iter_mut().map(|(_, id)| id)),
        OpKind::Field { record: id, .. }
        | OpKind::Expect { value: id, .. }
        | OpKind::Gather(id)
        | OpKind::Layout(id)
        | OpKind::DefaultDim(id) => ids.push(id),
        OpKind::If { condition, then, otherwise } => {
            ids.extend(then.captures.iter_mut().chain(&mut otherwise.captures).chain([condition]))
        }
        OpKind::While { state, condition, body } => {
            ids.extend(state.iter_mut().chain(&mut condition.captures).chain(&mut body.captures))
        }
        OpKind::Map { inputs, body } => ids.extend(inputs.iter_mut().chain(&mut body.captures)),
        OpKind::Tree { input, across, into, body } => {
            ids.extend(body.captures.iter_mut().chain(across).chain(into).chain([input]))
        }
        OpKind::Rework { input, args } => ids.extend(args.iter_mut().chain([input])),
        OpKind::Fold { start, input, body, .. } => ids.extend(body.captures.iter_mut().chain([start, input])),
    }
    ids
}
