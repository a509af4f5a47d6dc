//! Values as they travel and are stored: flat, in postfix order.
//!
//! Coordinates that both ends know from the plan go by number, so a partial result on a
//! curvilinear grid does not drag the grid along with it.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::file::File;
use crate::{Array, Coord, Error, Grid, Labels, Layout, Result, Set, Value, codec};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Packed(Vec<Node>);

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Node {
    Bool(bool),
    Int(i64),
    Number(f64),
    Text(Arc<str>),
    Set(Set),
    File(Arc<str>, Arc<[u8]>),
    Array { dims: Vec<String>, shape: Vec<usize>, coords: Vec<CoordRef>, units: Option<Arc<str>>, values: Numbers },
    Layout { dims: Vec<String>, shape: Vec<usize>, coords: Vec<CoordRef>, units: Option<Arc<str>> },
    List(usize),
    Record(Vec<Arc<str>>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum CoordRef {
    Known(usize),
    Inline(Arc<Coord>),
}

/// Borrowed from an array on the way out and owned on the way in, so neither end copies twice.
#[derive(Clone, Debug)]
enum Numbers {
    Of(Array),
    Decoded(Vec<f64>),
}

impl Numbers {
    fn as_slice(&self) -> &[f64] {
        match self {
            Self::Of(array) => array.values(),
            Self::Decoded(values) => values,
        }
    }
}

impl Serialize for Numbers {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        codec::floats::serialize(self.as_slice(), serializer)
    }
}

impl<'de> Deserialize<'de> for Numbers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        codec::floats::deserialize(deserializer).map(Self::Decoded)
    }
}

impl Packed {
    pub fn new(value: &Value, known: &[Arc<Coord>]) -> Result<Self> {
        let mut packed = Self(Vec::new());
        packed.push(value, known)?;
        Ok(packed)
    }

    fn push(&mut self, value: &Value, known: &[Arc<Coord>]) -> Result<()> {
        let refer = |coord: &Arc<Coord>| match known.iter().position(|other| Arc::ptr_eq(coord, other)) {
            Some(index) => CoordRef::Known(index),
            None => CoordRef::Inline(coord.clone()),
        };
        let node = match value {
            Value::Bool(truth) => Node::Bool(*truth),
            Value::Int(int) => Node::Int(*int),
            Value::Number(number) => Node::Number(*number),
            Value::Text(text) => Node::Text(text.clone()),
            Value::File(file) => Node::File(file.name.clone(), file.bytes()?),
            Value::Set(set) => Node::Set(set.clone()),
            Value::Array(array) => Node::Array {
                dims: array.grid().dims.clone(),
                shape: array.grid().shape.clone(),
                coords: array.grid().coords.iter().map(refer).collect(),
                units: array.units.clone(),
                values: Numbers::Of(array.clone()),
            },
            Value::Layout(Layout { grid, units }) => Node::Layout {
                dims: grid.dims.clone(),
                shape: grid.shape.clone(),
                coords: grid.coords.iter().map(refer).collect(),
                units: units.clone(),
            },
            Value::List(items) => {
                items.iter().try_for_each(|item| self.push(item, known))?;
                Node::List(items.len())
            }
            Value::Record(record) => {
                record.0.iter().try_for_each(|(_, field)| self.push(field, known))?;
                Node::Record(record.0.iter().map(|(name, _)| name.clone()).collect())
            }
            Value::Distributed(_) => return Err(value.unexpected("a value in one part")),
        };
        self.0.push(node);
        Ok(())
    }

    /// The bytes of its numbers and texts, with those of the coordinates that travel with it.
    pub fn value_bytes(&self) -> u64 {
        let texts = |texts: &[String]| texts.iter().map(String::len).sum::<usize>();
        let labels = |coord: &CoordRef| match coord {
            CoordRef::Known(_) => 0,
            CoordRef::Inline(coord) => match &coord.labels {
                Labels::Numbers(numbers) => size_of_val(&numbers[..]) + size_of_val(&coord.bounds[..]),
                Labels::Texts(labels) => texts(labels),
                Labels::Positions(range) => size_of_val(range),
            },
        };
        let bytes = self.0.iter().map(|node| match node {
            Node::Bool(_) | Node::Int(_) | Node::Number(_) => size_of::<f64>(),
            Node::Text(text) => text.len(),
            Node::File(_, bytes) => bytes.len(),
            Node::Set(Set::Numbers(members)) => size_of_val(&**members),
            Node::Set(Set::Texts(members)) => texts(members),
            Node::Array { values, coords, .. } => {
                size_of_val(values.as_slice()) + coords.iter().map(labels).sum::<usize>()
            }
            Node::Layout { coords, .. } => coords.iter().map(labels).sum(),
            Node::List(_) | Node::Record(_) => 0,
        });
        bytes.sum::<usize>() as u64
    }

    pub fn unpack(self, known: &[Arc<Coord>]) -> Result<Value> {
        let malformed = || Error::invalid("a packed value is malformed");
        let grid = |dims, shape, coords: Vec<CoordRef>| {
            let resolve = |coord| match coord {
                CoordRef::Known(index) => known.get(index).cloned().ok_or_else(malformed),
                CoordRef::Inline(coord) => Ok(coord),
            };
            let grid = Grid { dims, shape, coords: coords.into_iter().map(resolve).collect::<Result<_>>()? };
            grid.check().map(|()| grid)
        };
        let mut stack: Vec<Value> = Vec::new();
        for node in self.0 {
            let value = match node {
                Node::Bool(truth) => Value::Bool(truth),
                Node::Int(int) => Value::Int(int),
                Node::Number(number) => Value::Number(number),
                Node::Text(text) => Value::Text(text),
                Node::File(name, bytes) => Value::File(File::new(name, bytes)),
                Node::Set(set) => Value::Set(set),
                Node::Array { dims, shape, coords, units, values } => {
                    let grid = grid(dims, shape, coords)?;
                    Value::Array(match values {
                        Numbers::Of(array) => array,
                        Numbers::Decoded(values) => Array::new(grid, values, units)?,
                    })
                }
                Node::Layout { dims, shape, coords, units } => {
                    Value::Layout(Layout { grid: grid(dims, shape, coords)?.into(), units })
                }
                Node::List(len) => {
                    let first = stack.len().checked_sub(len).ok_or_else(malformed)?;
                    Value::List(stack.drain(first..).collect()).within_depth()?
                }
                Node::Record(names) => {
                    let first = stack.len().checked_sub(names.len()).ok_or_else(malformed)?;
                    Value::Record(names.into_iter().zip(stack.drain(first..)).collect()).within_depth()?
                }
            };
            stack.push(value);
        }
        stack.pop().filter(|_| stack.is_empty()).ok_or_else(malformed)
    }
}
