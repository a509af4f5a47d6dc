//! A checked workflow: flat blocks of operations, in which every value is assigned once.
//!
//! Calls to other workflows are already inlined, so maps fuse across them and the executor has
//! no call stack. Each block has its own slots, numbered in the order they are filled: the
//! parameters, then the captured values, then the results of each operation in turn.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Value;

pub type Slot = usize;
pub type BlockId = usize;

/// How deep blocks may lie inside one another. It bounds the executor's recursion.
pub const NESTING_MAX: usize = 64;

/// Parameters and captures of one block: more than a workflow can have operations to make.
const INPUTS_MAX: usize = 1 << 17;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Program {
    pub name: String,
    /// The arguments that the caller gives: the parameters of the entry block.
    pub inputs: Vec<(String, Type)>,
    /// The functions that it calls, each as `namespace.name`.
    pub functions: Vec<String>,
    /// The names of the texts that its places refer to.
    pub files: Vec<String>,
    /// A block refers only to earlier ones. The last is the entry, and gives one record.
    pub blocks: Vec<Block>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Block {
    pub params: usize,
    pub captures: usize,
    pub ops: Vec<Op>,
    pub results: Vec<Slot>,
}

/// A block, with the slots of the enclosing block whose values it captures.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Closure {
    pub block: BlockId,
    pub captures: Vec<Slot>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Op {
    pub kind: OpKind,
    /// Values to wait for, though they are not used.
    pub after: Vec<Slot>,
    pub place: Place,
}

/// The bodies of `Map`, `Tree` and `Fold` neither capture nor make distributed values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum OpKind {
    Literal(Literal),
    /// `args` follows the function's description; an optional argument may be absent.
    Call {
        function: usize,
        args: Vec<Option<Slot>>,
    },
    List(Vec<Slot>),
    Record(Vec<(Arc<str>, Slot)>),
    Field {
        record: Slot,
        name: Arc<str>,
    },
    /// Passes a value on if it has a type that the checker could not see.
    Expect {
        value: Slot,
        wanted: Type,
    },
    /// Gives the results of one branch. Neither has parameters, and both have as many results.
    If {
        condition: Slot,
        then: Closure,
        otherwise: Closure,
    },
    /// Both blocks take the state. `condition` gives one value, and `body` the next state.
    /// The results are the last state.
    While {
        state: Vec<Slot>,
        condition: Closure,
        body: Closure,
    },
    /// The body takes one piece of each input. The last of several may be a value in one part.
    Map {
        inputs: Vec<Slot>,
        body: Closure,
    },
    /// The body takes `a` and `b`. `into` is the layout of the dimensions that the values have gained.
    Tree {
        input: Slot,
        across: Option<Slot>,
        into: Option<Slot>,
        body: Closure,
    },
    /// The body takes the accumulator and a piece.
    Fold {
        start: Slot,
        input: Slot,
        backwards: bool,
        body: Closure,
    },
    /// `select` or `neighbours` of a distributed value, with the arguments of `Rework::new`.
    Rework {
        input: Slot,
        args: Vec<Slot>,
    },
    /// Joins the pieces of a distributed value into one.
    Gather(Slot),
    /// The name of a distributed value's time dimension, else `row` or `dim_0`.
    DefaultDim(Slot),
    /// The dimensions and coordinates of a value, distributed or not.
    Layout(Slot),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Literal {
    Bool(bool),
    Int(i64),
    Number(f64),
    Text(Arc<str>),
}

/// Counted from 1, as editors do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub file: usize,
    pub line: usize,
    pub column: usize,
}

/// The types that parameters are declared with, in workflows and service descriptions alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Type {
    /// Any value in one part.
    Any,
    Bool,
    Int,
    Number,
    Text,
    /// One dimension's name, several with commas, or a list of names.
    Dims,
    List,
    /// An array, or a number as an array without dimensions.
    Array,
    Set,
    Record,
    Distributed,
    /// Text, an array or a distributed value: only the run knows which.
    Weights,
}

impl Type {
    pub const ALL: [Self; 12] = [
        Self::Any,
        Self::Bool,
        Self::Int,
        Self::Number,
        Self::Text,
        Self::Dims,
        Self::List,
        Self::Array,
        Self::Set,
        Self::Record,
        Self::Distributed,
        Self::Weights,
    ];

    /// Whether a run's argument of this type names data, rather than being a literal.
    pub fn is_data(self) -> bool {
        matches!(self, Self::Array | Self::Set | Self::Distributed | Self::Weights)
    }

    /// Whether a data set that is given for it stays where it lies.
    pub fn stays_distributed(self) -> bool {
        matches!(self, Self::Distributed | Self::Weights)
    }

    pub fn admits(self, value: &Value) -> bool {
        match self {
            Self::Any => !matches!(value, Value::Distributed(_)),
            Self::Bool => value.number().is_ok_and(|x| x == 0.0 || x == 1.0 || x.is_nan()),
            Self::Int => value.number().is_ok_and(|x| x.fract() == 0.0),
            Self::Number => value.number().is_ok(),
            Self::Text => matches!(value, Value::Text(_)),
            Self::Dims => value.dims().is_ok(),
            Self::List => matches!(value, Value::List(_)),
            Self::Array => value.array().is_ok(),
            Self::Set => matches!(value, Value::Set(_)),
            Self::Record => matches!(value, Value::Record(_)),
            Self::Distributed => matches!(value, Value::Distributed(_)),
            Self::Weights => matches!(value, Value::Text(_) | Value::Distributed(_)) || value.array().is_ok(),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl From<&Literal> for Value {
    fn from(literal: &Literal) -> Self {
        match literal {
            Literal::Bool(truth) => Self::Bool(*truth),
            Literal::Int(int) => Self::Int(*int),
            Literal::Number(number) => Self::Number(*number),
            Literal::Text(text) => Self::Text(text.clone()),
        }
    }
}

impl OpKind {
    /// The slots that it uses directly, without those that its closures capture.
    pub fn operands(&self) -> Vec<Slot> {
        match self {
            Self::Literal(_) => Vec::new(),
            Self::Call { args, .. } => args.iter().flatten().copied().collect(),
            Self::List(slots) | Self::While { state: slots, .. } | Self::Map { inputs: slots, .. } => slots.clone(),
            Self::Record(fields) => fields.iter().map(|(_, slot)| *slot).collect(),
            Self::Field { record: slot, .. }
            | Self::Expect { value: slot, .. }
            | Self::If { condition: slot, .. }
            | Self::Gather(slot)
            | Self::Layout(slot)
            | Self::DefaultDim(slot) => vec![*slot],
            Self::Tree { input, across, into, .. } => [*input].into_iter().chain(*across).chain(*into).collect(),
            Self::Rework { input, args } => [&[*input], &args[..]].concat(),
            Self::Fold { start, input, .. } => vec![*start, *input],
        }
    }

    pub fn closures(&self) -> Vec<&Closure> {
        match self {
            Self::If { then, otherwise, .. } => vec![then, otherwise],
            Self::While { condition, body, .. } => vec![condition, body],
            Self::Map { body, .. } | Self::Tree { body, .. } | Self::Fold { body, .. } => vec![body],
            _ => Vec::new(),
        }
    }
}

impl Op {
    /// Every slot that must be filled before it runs.
    pub fn needs(&self) -> Vec<Slot> {
        let mut slots = self.kind.operands();
        slots.extend(self.kind.closures().into_iter().flat_map(|closure| &closure.captures));
        slots.extend(&self.after);
        slots
    }
}

impl Program {
    /// Whether it may bring whole pieces to the lead.
    pub fn gathers(&self) -> bool {
        self.inputs.iter().any(|(_, kind)| matches!(kind, Type::Array | Type::Set))
            || self.blocks.iter().flat_map(|block| &block.ops).any(|op| matches!(op.kind, OpKind::Gather(_)))
    }

    pub fn entry(&self) -> BlockId {
        self.blocks.len() - 1
    }

    /// How many slots an operation fills.
    pub fn width(&self, op: &Op) -> usize {
        match &op.kind {
            OpKind::If { then, .. } => self.blocks[then.block].results.len(),
            OpKind::While { state, .. } => state.len(),
            _ => 1,
        }
    }

    /// `average.flow:4:17`
    pub fn locate(&self, place: Place) -> String {
        format!("{}:{}:{}", self.files[place.file], place.line, place.column)
    }

    /// Whether it keeps the rules above. A processor trusts no coordinator to have kept them.
    pub fn is_well_formed(&self) -> bool {
        let mut depths: Vec<usize> = Vec::new();
        for block in &self.blocks {
            let mut filled = block.params.saturating_add(block.captures);
            if filled > INPUTS_MAX {
                return false;
            }
            let mut depth = 0;
            for op in &block.ops {
                for closure in op.kind.closures() {
                    match depths.get(closure.block) {
                        Some(inner) if self.blocks[closure.block].captures == closure.captures.len() => {
                            depth = depth.max(inner + 1)
                        }
                        _ => return false,
                    }
                }
                if !self.fits(&op.kind)
                    || op.place.file >= self.files.len()
                    || op.needs().iter().any(|&slot| slot >= filled)
                {
                    return false;
                }
                filled = filled.saturating_add(self.width(op));
            }
            if depth > NESTING_MAX || block.results.iter().any(|&slot| slot >= filled) {
                return false;
            }
            depths.push(depth);
        }
        self.blocks
            .last()
            .is_some_and(|entry| (entry.params, entry.captures, entry.results.len()) == (self.inputs.len(), 0, 1))
    }

    fn fits(&self, kind: &OpKind) -> bool {
        let arity = |closure: &Closure| (self.blocks[closure.block].params, self.blocks[closure.block].results.len());
        match kind {
            OpKind::Call { function, .. } => *function < self.functions.len(),
            OpKind::If { then, otherwise, .. } => arity(then).0 == 0 && arity(then) == arity(otherwise),
            OpKind::While { state, condition, body } => {
                arity(condition) == (state.len(), 1) && arity(body) == (state.len(), state.len())
            }
            OpKind::Map { inputs, body } => !inputs.is_empty() && arity(body) == (inputs.len(), 1),
            OpKind::Tree { body, .. } | OpKind::Fold { body, .. } => arity(body) == (2, 1),
            _ => true,
        }
    }
}
