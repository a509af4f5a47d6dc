//! What the checker knows about a value. Weights aside, it knows whether it is distributed.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use dunlin_common::program::{Literal, Type};
use dunlin_common::text;

#[derive(Clone, Debug, PartialEq)]
pub enum Ty {
    /// The result of a mistake. It fits everywhere, so that one mistake is reported once.
    Error,
    /// Any value in one part.
    Unknown,
    Bool,
    Int,
    /// A number that is known not to be whole.
    Fraction,
    Number,
    /// An array, or any of the four above.
    Array,
    Text,
    /// Text, or a list of texts.
    Dims,
    Set,
    /// With the type of its items.
    List(Rc<Ty>),
    /// A record whose fields are not known. None of them is distributed.
    AnyRecord,
    Record(Rc<BTreeMap<Arc<str>, Ty>>),
    /// With the type of its pieces.
    Distributed(Rc<Ty>),
    /// Text, an array or a distributed value. Only `layout` and a `map` can look into it.
    Weights,
}

/// Whether a value has a wanted type.
#[derive(Clone, Copy, PartialEq)]
pub enum Fit {
    Sure,
    Maybe,
    Never,
}

/// Where two types differ beyond repair.
pub struct Clash {
    /// The fields that lead there, outermost first.
    path: Vec<Arc<str>>,
    sides: [Ty; 2],
}

impl Clash {
    /// Each side in words: "text in the field `name`".
    pub fn sides(&self) -> [String; 2] {
        let place =
            if self.path.is_empty() { String::new() } else { format!(" in the field `{}`", self.path.join(".")) };
        self.sides.each_ref().map(|side| side.describe() + &place)
    }

    pub fn help(&self) -> &'static str {
        match &self.sides {
            [Ty::Record(_), Ty::Record(_)] => "give both records the same fields",
            sides if sides.iter().any(Ty::holds_distributed) => {
                "both must be distributed, or neither; `tree` and `gather` make one value of a distributed one"
            }
            _ => "give both the same kind of value",
        }
    }
}

impl From<Type> for Ty {
    fn from(declared: Type) -> Self {
        match declared {
            Type::Any => Self::Unknown,
            Type::Bool => Self::Bool,
            Type::Int => Self::Int,
            Type::Number => Self::Number,
            Type::Text => Self::Text,
            Type::Dims => Self::Dims,
            Type::List => Self::List(Rc::new(Self::Unknown)),
            Type::Array => Self::Array,
            Type::Set => Self::Set,
            Type::Record => Self::AnyRecord,
            Type::Distributed => Self::Distributed(Rc::new(Self::Unknown)),
            Type::Weights => Self::Weights,
        }
    }
}

impl From<&Literal> for Ty {
    fn from(literal: &Literal) -> Self {
        match literal {
            Literal::Bool(_) => Self::Bool,
            Literal::Int(_) => Self::Int,
            Literal::Number(number) if number.fract().abs() > 0.0 => Self::Fraction,
            Literal::Number(_) => Self::Number,
            Literal::Text(_) => Self::Text,
        }
    }
}

impl Ty {
    fn is_numeric(&self) -> bool {
        matches!(self, Self::Bool | Self::Int | Self::Fraction | Self::Number | Self::Array)
    }

    pub fn holds_distributed(&self) -> bool {
        match self {
            Self::Distributed(_) | Self::Weights => true,
            Self::Record(fields) => fields.values().any(Self::holds_distributed),
            _ => false,
        }
    }

    /// How many fields it has at all levels, and how many records and lists lie inside one another.
    pub fn extent(&self) -> (usize, usize) {
        match self {
            Self::Distributed(piece) => piece.extent(),
            Self::List(item) => {
                let (fields, depth) = item.extent();
                (fields, depth + 1)
            }
            Self::Record(fields) => fields
                .values()
                .map(Self::extent)
                .fold((0, 1), |(count, deepest), (fields, depth)| (count + fields + 1, deepest.max(depth + 1))),
            _ => (0, 0),
        }
    }

    pub fn fit(&self, wanted: Type) -> Fit {
        match (self, wanted) {
            (Self::Error, _) | (Self::Distributed(_), Type::Distributed) => Fit::Sure,
            (_, Type::Distributed) => Fit::Never,
            (Self::Distributed(_) | Self::Weights | Self::Text, Type::Weights) => Fit::Sure,
            _ if self.holds_distributed() => Fit::Never,
            (_, Type::Any)
            | (Self::Bool, Type::Bool)
            | (Self::Int, Type::Int)
            | (Self::Bool | Self::Int | Self::Fraction | Self::Number, Type::Number)
            | (Self::Text, Type::Text | Type::Dims)
            | (Self::Dims, Type::Dims)
            | (Self::Set, Type::Set)
            | (Self::List(_), Type::List)
            | (Self::AnyRecord | Self::Record(_), Type::Record) => Fit::Sure,
            (_, Type::Array | Type::Weights) if self.is_numeric() => Fit::Sure,
            (Self::List(item), Type::Dims) => item.fit(Type::Text),
            (Self::Unknown, _)
            | (Self::Array, Type::Bool | Type::Int | Type::Number)
            | (Self::Bool | Self::Number, Type::Int)
            | (Self::Dims, Type::Text | Type::List) => Fit::Maybe,
            _ => Fit::Never,
        }
    }

    /// The narrowest type that covers both. It is never narrower than `self`, so repeating it ends.
    pub fn join(&self, other: &Self) -> Result<Self, Clash> {
        let plain = || !self.holds_distributed() && !other.holds_distributed();
        Ok(match (self, other) {
            (Self::Error, _) | (_, Self::Error) => self.clone(),
            (Self::Distributed(a), Self::Distributed(b)) => Self::Distributed(Rc::new(a.join(b)?)),
            (Self::List(a), Self::List(b)) => Self::List(Rc::new(a.join(b).unwrap_or(Self::Unknown))),
            (Self::Record(a), Self::Record(b)) if a.keys().eq(b.keys()) => {
                let fields = a.iter().zip(b.values()).map(|((name, a), b)| match a.join(b) {
                    Ok(joined) => Ok((name.clone(), joined)),
                    Err(Clash { path, sides }) => Err(Clash { path: [vec![name.clone()], path].concat(), sides }),
                });
                Self::Record(Rc::new(fields.collect::<Result<_, _>>()?))
            }
            _ if self == other => self.clone(),
            (Self::Unknown, _) | (_, Self::Unknown) if plain() => Self::Unknown,
            (Self::AnyRecord, Self::Record(_)) | (Self::Record(_), Self::AnyRecord) if plain() => Self::AnyRecord,
            (Self::Int | Self::Fraction | Self::Number, Self::Int | Self::Fraction | Self::Number) => Self::Number,
            _ if self.is_numeric() && other.is_numeric() => Self::Array,
            _ if self.fit(Type::Dims) == Fit::Sure && other.fit(Type::Dims) == Fit::Sure => Self::Dims,
            _ if self.fit(Type::Dims) != Fit::Never && other.fit(Type::Dims) != Fit::Never => Self::Unknown,
            _ => return Err(Clash { path: Vec::new(), sides: [self.clone(), other.clone()] }),
        })
    }

    /// With its article, for messages.
    pub fn describe(&self) -> String {
        match self {
            Self::Error | Self::Unknown => "a value in one part",
            Self::Bool => "true or false",
            Self::Int => "a whole number",
            Self::Fraction => "a decimal number",
            Self::Number => "a number",
            Self::Array => "an array or a number",
            Self::Text => "text",
            Self::Dims => "one or more dimension names",
            Self::Set => "a set",
            Self::List(item) if item.is_numeric() => "a list of numbers",
            Self::List(_) => "a list",
            Self::AnyRecord => "a record",
            Self::Record(fields) => return format!("a record ({})", text::list(&fields.keys().collect::<Vec<_>>())),
            Self::Distributed(_) => "a distributed value",
            Self::Weights => "weights that may be distributed",
        }
        .into()
    }
}
