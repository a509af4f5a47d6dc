//! Values as they travel and are stored: flat, in postfix order.
//!
//! Coordinates that both ends know from the plan go by number, so a partial result on a
//! curvilinear grid does not drag the grid along with it. Numbers that repeat go once, as the counts
//! beside a partial sum mostly do.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::file::File;
use crate::{Array, Coord, Error, Grid, Labels, Layout, Result, Set, Value, codec, grid};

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
    Array { dims: Vec<String>, shape: Vec<usize>, coords: Vec<CoordRef>, units: Option<Arc<str>>, values: Cells },
    Layout { dims: Vec<String>, shape: Vec<usize>, coords: Vec<CoordRef>, units: Option<Arc<str>> },
    List(usize),
    Record(Vec<Arc<str>>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum CoordRef {
    Known(usize),
    Inline(Arc<Coord>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Cells {
    Each(Numbers),
    /// A number, and how many cells in a row have it.
    Runs(Vec<(f64, usize)>),
}

/// On average. Shorter ones save too little.
const RUN_CELLS_MIN: usize = 8;
/// Looking for runs is given up once there are this many too many.
const RUNS_SPARE: usize = 256;

impl Cells {
    fn of(array: &Array) -> Self {
        let (mut runs, mut cells) = (Vec::new(), 0);
        for run in array.values().chunk_by(|a, b| a.to_bits() == b.to_bits()) {
            cells += run.len();
            runs.push((run[0], run.len()));
            if runs.len() > cells / RUN_CELLS_MIN + RUNS_SPARE {
                break;
            }
        }
        if runs.len() < cells / RUN_CELLS_MIN { Self::Runs(runs) } else { Self::Each(Numbers::Of(array.clone())) }
    }

    fn len(&self) -> usize {
        match self {
            Self::Each(numbers) => numbers.as_slice().len(),
            Self::Runs(runs) => runs.iter().map(|(_, cells)| *cells).fold(0, usize::saturating_add),
        }
    }

    fn sent_bytes(&self) -> usize {
        match self {
            Self::Each(numbers) => size_of_val(numbers.as_slice()),
            Self::Runs(runs) => size_of_val(&runs[..]),
        }
    }

    fn array(self, grid: Grid, units: Option<Arc<str>>) -> Result<Array> {
        let len = self.len();
        match self {
            Self::Each(Numbers::Of(array)) => Ok(array),
            Self::Each(Numbers::Decoded(values)) => Array::new(grid, values, units),
            Self::Runs(runs) => {
                let mut values = Vec::with_capacity(grid::allocatable(&[len])?);
                runs.into_iter().for_each(|(number, cells)| values.resize(values.len() + cells, number));
                Array::new(grid, values, units)
            }
        }
    }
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
                values: Cells::of(array),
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
        self.bytes(|cells| cells.len().saturating_mul(size_of::<f64>()))
    }

    /// The same, less what repeats.
    pub fn sent_bytes(&self) -> u64 {
        self.bytes(Cells::sent_bytes)
    }

    fn bytes(&self, of_cells: fn(&Cells) -> usize) -> u64 {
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
            Node::Set(Set::Texts(members)) => members.bytes(),
            Node::Array { values, coords, .. } => of_cells(values).saturating_add(coords.iter().map(labels).sum()),
            Node::Layout { coords, .. } => coords.iter().map(labels).sum(),
            Node::List(_) | Node::Record(_) => 0,
        });
        bytes.fold(0, usize::saturating_add) as u64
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
                    Value::Array(values.array(grid(dims, shape, coords)?, units)?)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_that_repeat_go_once_and_all_keep_their_bits() {
        let mut rng = fastrand::Rng::with_seed(1);
        for run_max in [1, 4, 30, 1000] {
            let mut run = || vec![rng.choice([0.0, -0.0, f64::NAN, 365.0]).unwrap(); rng.usize(1..=run_max)];
            let values: Vec<f64> = (0..600).flat_map(|_| run()).collect();
            let grid = Grid { dims: vec!["cell".into()], shape: vec![values.len()], coords: Vec::new() };
            let packed = Packed::new(&Value::Array(Array::new(grid, values.clone(), None).unwrap()), &[]).unwrap();
            let encoded = codec::encode(&packed);
            assert!(encoded.len() < 600 * 8 * 8 && packed.value_bytes() == 8 * values.len() as u64);
            let array = codec::decode::<Packed>(&encoded).unwrap().unpack(&[]).unwrap().array().unwrap();
            assert!(array.values().iter().map(|x| x.to_bits()).eq(values.iter().map(|x| x.to_bits())));
        }
    }
}
