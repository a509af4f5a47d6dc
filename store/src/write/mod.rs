//! Results as files.

mod csv;
mod netcdf;

use std::str::FromStr;

use dunlin_common::history::History;
use dunlin_common::{Array, Error, Grid, Result, Set, Value};

use crate::npy;

/// The dimension along which a set or a list is written.
const MEMBER: &str = "member";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    NetCdf,
    Npy,
    Csv,
}

impl Format {
    pub fn extension(self) -> &'static str {
        match self {
            Self::NetCdf => "nc",
            Self::Npy => "npy",
            Self::Csv => "csv",
        }
    }

    pub fn media_type(self) -> &'static str {
        match self {
            Self::NetCdf => "application/x-netcdf",
            Self::Npy => "application/octet-stream",
            Self::Csv => "text/csv; charset=utf-8",
        }
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let format = [Self::NetCdf, Self::Npy, Self::Csv].into_iter().find(|format| format.extension() == text);
        format.ok_or_else(|| Error::invalid(format!("there is no format `{text}`")).remedy("use nc, npy or csv"))
    }
}

/// The bytes of a file that holds `value` under `name`. Each format lists the missing pieces, if
/// there are any, and NetCDF has the whole `history`.
pub fn write(name: &str, value: &Value, format: Format, history: &History) -> Result<Vec<u8>> {
    if let Value::File(file) = value {
        return Ok(file.bytes()?.to_vec());
    }
    let cells = Cells::of(value)?;
    let grid = cells.grid();
    grid.check()?;
    if format != Format::Npy && (grid.axis(name).is_some() || grid.coord(name).is_some()) {
        return Err(Error::invalid(format!("the output `{name}` has a dimension or coordinate of the same name"))
            .remedy("give the output another name in the workflow"));
    }
    let missing = || history.missing.iter().map(|missing| missing.to_string().replace(char::is_control, " "));
    match (format, &cells) {
        (Format::NetCdf, _) => netcdf::write(name, &cells, history),
        (Format::Csv, _) => {
            // A comma would start a cell, which a spreadsheet might run.
            let comments: String = missing().map(|line| format!("# {}\n", line.replace([',', ';', '"'], ""))).collect();
            Ok([comments.into_bytes(), csv::write(name, &cells)?].concat())
        }
        (Format::Npy, Cells::Numbers(array)) => Ok(npy::write(array, &missing().collect::<Vec<_>>().join("; "))),
        (Format::Npy, Cells::Texts(..)) => {
            Err(Error::invalid(format!("`{name}` is text, and .npy is written only for numbers"))
                .remedy("use nc or csv"))
        }
    }
}

/// A value, laid out on a grid.
enum Cells {
    Numbers(Array),
    Texts(Grid, Vec<String>),
}

impl Cells {
    fn of(value: &Value) -> Result<Self> {
        let members = |len| Grid { dims: vec![MEMBER.into()], shape: vec![len], coords: Vec::new() };
        let numbers = |numbers: Vec<f64>| Array::new(members(numbers.len()), numbers, None).map(Self::Numbers);
        let texts = |texts: Vec<String>| Ok(Self::Texts(members(texts.len()), texts));
        let unwritable = |_| {
            value
                .unexpected("an array, a number, a text, a set, or a list of only numbers or only texts")
                .remedy("return each of its parts as an output of its own")
        };
        match value {
            Value::Text(text) => Ok(Self::Texts(Grid::default(), vec![text.to_string()])),
            Value::Set(Set::Numbers(members)) => numbers(members.to_vec()),
            Value::Set(Set::Texts(members)) => texts(members.iter().map(String::from).collect()),
            Value::List(items) => {
                let text = |item: &Value| if let Value::Text(text) = item { Some(text.to_string()) } else { None };
                match items.iter().map(text).collect::<Option<Vec<_>>>() {
                    Some(all) if !all.is_empty() => texts(all),
                    _ => numbers(items.iter().map(Value::number).collect::<Result<_>>().map_err(unwritable)?),
                }
            }
            other => other.array().map(Self::Numbers).map_err(unwritable),
        }
    }

    fn grid(&self) -> &Grid {
        match self {
            Self::Numbers(array) => array.grid(),
            Self::Texts(grid, _) => grid,
        }
    }
}
