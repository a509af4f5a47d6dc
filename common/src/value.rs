//! What a workflow's variables hold. Every value is cheap to clone.

use std::any::Any;
use std::sync::Arc;

use crate::file::File;
use crate::grid::ARRAY_VALUES_MAX;
use crate::units::Units;
use crate::{Array, Error, Grid, Result, Set, text};

#[derive(Clone, Debug)]
pub enum Value {
    Bool(bool),
    Int(i64),
    /// NaN means missing. A comparison with something missing gives this NaN too.
    Number(f64),
    Text(Arc<str>),
    List(Arc<[Value]>),
    Array(Array),
    Set(Set),
    File(File),
    Record(Record),
    Layout(Layout),
    /// The lead processor's handle on a distributed value. It never leaves that process.
    Distributed(Arc<dyn Any + Send + Sync>),
}

/// An array without its numbers.
#[derive(Clone, Debug)]
pub struct Layout {
    pub grid: Arc<Grid>,
    pub units: Units,
}

#[derive(Clone, Debug)]
pub struct Record(pub Arc<[(Arc<str>, Value)]>);

impl Record {
    pub fn field(&self, name: &str) -> Result<&Value> {
        self.0.iter().find(|(field, _)| **field == *name).map(|(_, value)| value).ok_or_else(|| {
            let names: Vec<&str> = self.0.iter().map(|(field, _)| &**field).collect();
            Error::invalid(format!("this record has no field `{name}`"))
                .remedy(text::choose_from(name, "fields", &names))
        })
    }
}

impl<Name: Into<Arc<str>>> FromIterator<(Name, Value)> for Record {
    fn from_iter<I: IntoIterator<Item = (Name, Value)>>(fields: I) -> Self {
        Self(fields.into_iter().map(|(name, value)| (name.into(), value)).collect())
    }
}

impl Value {
    /// With its article, for messages.
    pub fn describe(&self) -> String {
        match self {
            Self::Bool(_) => "true or false".into(),
            Self::Int(_) | Self::Number(_) => "a number".into(),
            Self::Text(_) => "text".into(),
            Self::List(_) => "a list".into(),
            Self::Array(array) if array.grid().dims.is_empty() => "a number".into(),
            Self::Array(array) => format!("an array ({})", array.grid().describe()),
            Self::Set(_) => "a set".into(),
            Self::File(_) => "a file".into(),
            Self::Record(_) => "a record".into(),
            Self::Layout(layout) => format!("a layout ({})", layout.grid.describe()),
            Self::Distributed(_) => "a distributed value".into(),
        }
    }

    pub fn unexpected(&self, wanted: &str) -> Error {
        Error::invalid(format!("expected {wanted}, but this is {}", self.describe()))
    }

    /// A number, a truth value as 0 or 1, or an array without dimensions.
    pub fn number(&self) -> Result<f64> {
        match self {
            Self::Bool(truth) => Ok(f64::from(*truth)),
            Self::Int(int) => Ok(*int as f64),
            Self::Number(number) => Ok(*number),
            Self::Array(array) if array.grid().dims.is_empty() => Ok(array.values()[0]),
            other => Err(other.unexpected("a number")),
        }
    }

    /// An array, or a number as an array without dimensions.
    pub fn array(&self) -> Result<Array> {
        match self {
            Self::Array(array) => Ok(array.clone()),
            other => other.number().map(Array::scalar).map_err(|_| other.unexpected("an array or a number")),
        }
    }

    /// A layout, or that of an array or a number.
    pub fn layout(&self) -> Result<Layout> {
        match self {
            Self::Layout(layout) => Ok(layout.clone()),
            other => other.array().map(|array| Layout { grid: array.grid().clone(), units: array.units }),
        }
    }

    /// What `layout(x)` gives for a value in one part. Text stays, as weights may be named by it.
    pub fn without_numbers(&self) -> Result<Self> {
        if let Self::Text(_) = self { Ok(self.clone()) } else { self.layout().map(Self::Layout) }
    }

    /// A length or a count.
    pub fn amount(&self) -> Result<usize> {
        let is_amount = |number: &f64| number.fract() == 0.0 && (0.0..=ARRAY_VALUES_MAX as f64).contains(number);
        let number = self.number()?;
        Some(number).filter(is_amount).map(|number| number as usize).ok_or_else(|| {
            Error::invalid(format!("expected a whole number from 0 to {ARRAY_VALUES_MAX}, but this is {number}"))
        })
    }

    pub fn text(&self) -> Result<&str> {
        match self {
            Self::Text(text) => Ok(text),
            other => Err(other.unexpected("text")),
        }
    }

    pub fn record(&self) -> Result<&Record> {
        match self {
            Self::Record(record) => Ok(record),
            other => Err(other.unexpected("a record")),
        }
    }

    /// Dimension names from a list of texts, or from one text with commas. None repeats.
    pub fn dims(&self) -> Result<Vec<&str>> {
        let wanted = "a dimension's name or a list of names";
        let names: Vec<&str> = match self {
            Self::Text(text) => text.split(',').map(str::trim).collect(),
            Self::List(items) => items
                .iter()
                .map(|item| match item {
                    Self::Text(text) => Ok(&**text),
                    other => Err(other.unexpected(wanted)),
                })
                .collect::<Result<_>>()?,
            other => return Err(other.unexpected(wanted)),
        };
        match (1..names.len()).find(|&i| names[..i].contains(&names[i])) {
            Some(i) => Err(Error::invalid(format!("the dimension `{}` is named twice", names[i]))),
            None => Ok(names),
        }
    }

    /// The value itself under `name`, or a record's fields, however deep, under `name.field`.
    pub fn leaves(&self, name: &str) -> Vec<(String, &Self)> {
        let Self::Record(record) = self else { return vec![(name.into(), self)] };
        let dot = if name.is_empty() { "" } else { "." };
        record.0.iter().flat_map(|(field, value)| value.leaves(&format!("{name}{dot}{field}"))).collect()
    }

    /// Roughly the memory that the value holds, coordinates aside.
    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Bool(_) | Self::Int(_) | Self::Number(_) | Self::Layout(_) | Self::Distributed(_) => 0,
                Self::Text(text) => text.len(),
                Self::File(file) => file.len as usize,
                Self::List(items) => items.iter().map(Self::bytes).sum(),
                Self::Array(array) => size_of_val(array.values()),
                Self::Set(Set::Numbers(members)) => size_of_val(&**members),
                Self::Set(Set::Texts(members)) => members.bytes() + members.iter().len() * size_of::<u32>(),
                Self::Record(record) => record.0.iter().map(|(_, value)| value.bytes()).sum(),
            }
    }

    /// How many lists and records lie inside one another.
    pub fn depth(&self) -> usize {
        match self {
            Self::List(items) => 1 + items.iter().map(Self::depth).max().unwrap_or(0),
            Self::Record(record) => 1 + record.0.iter().map(|(_, value)| value.depth()).max().unwrap_or(0),
            _ => 0,
        }
    }

    /// Refuses a list or record that is nested too deeply to be walked safely.
    pub fn within_depth(self) -> Result<Self> {
        if self.depth() > DEPTH_MAX {
            return Err(Error::invalid(format!("records and lists are nested more than {DEPTH_MAX} deep")));
        }
        Ok(self)
    }
}

pub const DEPTH_MAX: usize = 16;
