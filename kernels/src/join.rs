//! Joining two tables by key.

use std::collections::HashMap;
use std::sync::Arc;

use dunlin_common::table::{self, COLUMN};
use dunlin_common::{Array, Coord, Error, Grid, Labels, Result, Value, grid, text};

use crate::Args;

/// A table's rows are all its dimensions but the last, if that is `column`.
struct Table {
    array: Array,
    rows: Grid,
    names: Vec<String>,
}

#[derive(PartialEq, Eq, Hash)]
enum Key<'a> {
    Bits(u64),
    Text(&'a str),
}

impl Table {
    /// `unnamed` is what a table of a single column calls it.
    fn new(value: &Value, unnamed: &str) -> Result<Self> {
        let array = value.array()?;
        let (grid, last) = (array.grid(), array.grid().dims.len().wrapping_sub(1));
        let (rows, names) = match (grid.axis(COLUMN), grid.own_coord(COLUMN)) {
            (None, _) => (Grid::clone(grid), vec![unnamed.into()]),
            (Some(axis), Some(names)) if axis == last => {
                (grid.without(&[axis]), (0..names.labels.len()).map(|at| names.label(at)).collect())
            }
            _ => return Err(value.unexpected("a table, with its named columns last")),
        };
        Ok(Self { array, rows, names })
    }

    fn len(&self) -> usize {
        self.rows.shape.iter().product()
    }

    /// A coordinate, with a label for each row.
    fn spread(&self, coord: &Coord) -> Coord {
        let position = |row: usize| {
            let index = |dim: &String| {
                let axis = self.rows.axis(dim).unwrap_or(0);
                row / self.rows.shape[axis + 1..].iter().product::<usize>() % self.rows.shape[axis]
            };
            Some(coord.dims.iter().zip(&coord.shape).fold(0, |flat, (dim, len)| flat * len + index(dim)))
        };
        taken(coord, (0..self.len()).map(position), &self.rows)
    }

    fn key(&self, name: &str) -> Result<Coord> {
        let coords = self.rows.coords.iter().map(|coord| &*coord.name);
        if let Some(at) = table::position(name, coords.clone()) {
            return Ok(self.spread(&self.rows.coords[at]));
        }
        let all = self.names.iter().map(String::as_str);
        let at = table::position(name, all.clone()).ok_or_else(|| {
            Error::invalid(format!("one of the tables has no column `{name}`")).remedy(text::choose_from(
                name,
                "columns",
                &coords.chain(all).collect::<Vec<_>>(),
            ))
        })?;
        Ok(Coord::along(
            name,
            Labels::Numbers(self.array.values().iter().skip(at).step_by(self.names.len()).copied().collect()),
        ))
    }
}

/// These of a coordinate's labels, along `rows`. `None` is a missing one.
fn taken(coord: &Coord, positions: impl Iterator<Item = Option<usize>>, rows: &Grid) -> Coord {
    let labels = match &coord.labels {
        Labels::Texts(texts) => {
            Labels::Texts(positions.map(|at| at.map(|at| texts[at].clone()).unwrap_or_default()).collect())
        }
        numeric => {
            let numbers = numeric.numbers().unwrap_or_default();
            Labels::Numbers(positions.map(|at| at.map_or(f64::NAN, |at| numbers[at])).collect())
        }
    };
    coord.relabelled(rows.dims.clone(), rows.shape.clone(), labels)
}

/// `None` if any part of it is missing.
fn key_at(keys: &[Coord], row: usize) -> Option<Vec<Key<'_>>> {
    keys.iter()
        .map(|key| match &key.labels {
            Labels::Texts(texts) => (!texts[row].is_empty()).then(|| Key::Text(&texts[row])),
            Labels::Numbers(numbers) => (!numbers[row].is_nan()).then(|| Key::Bits((numbers[row] + 0.0).to_bits())),
            Labels::Positions(_) => None,
        })
        .collect()
}

/// For each of the left rows, the right one with its key.
fn matches(ours: &[Coord], theirs: &[Coord]) -> Result<Vec<Option<usize>>> {
    if let Some((a, b)) = ours.iter().zip(theirs).find(|(a, b)| !a.is_comparable(b)) {
        return Err(Error::invalid(format!("one table has `{}` {}, and the other {}", a.name, a.scale(), b.scale()))
            .remedy("write the key in the same way in both"));
    }
    let mut rows = HashMap::new();
    for (row, key) in (0..theirs[0].labels.len()).filter_map(|row| Some((row, key_at(theirs, row)?))) {
        if rows.insert(key, row).is_some() {
            let labels: Vec<String> = theirs.iter().map(|key| format!("{}={}", key.name, key.label(row))).collect();
            return Err(Error::invalid(format!("the second table has several rows with {}", labels.join(", ")))
                .remedy("put the table whose keys repeat first, or join on more columns"));
        }
    }
    Ok((0..ours[0].labels.len()).map(|row| rows.get(&key_at(ours, row)?).copied()).collect())
}

pub fn join(args: Args) -> Result<Value> {
    let (left, right, on) = (Table::new(args.get(0), "value")?, Table::new(args.get(1), "other")?, args.get(2).dims()?);
    if on.is_empty() {
        return Err(Error::invalid("there is no key to join on").remedy("name a column that both tables have"));
    }
    let keys = |table: &Table| on.iter().map(|name| table.key(name)).collect::<Result<Vec<_>>>();
    let partners = matches(&keys(&left)?, &keys(&right)?)?;
    let is_key = |name: &str| on.iter().any(|key| table::same_name(key, name));
    let fresh = |name: &String| {
        let is_taken = left.names.contains(name) || left.rows.coord(name).is_some() || left.rows.axis(name).is_some();
        if is_taken { format!("{name}_other") } else { name.clone() }
    };
    let added: Vec<usize> = (0..right.names.len()).filter(|&at| !is_key(&right.names[at])).collect();
    let names: Vec<String> =
        left.names.iter().cloned().chain(added.iter().map(|&at| fresh(&right.names[at]))).collect();

    let mut grid = left.rows.clone();
    let is_data = |coord: &&Arc<Coord>| !is_key(&coord.name) && !matches!(coord.labels, Labels::Positions(_));
    for coord in right.rows.coords.iter().filter(is_data) {
        let key = taken(&right.spread(coord), partners.iter().copied(), &left.rows);
        grid.coords.push(Arc::new(Coord { name: fresh(&coord.name), ..key }));
    }
    grid.dims.push(COLUMN.into());
    grid.shape.push(names.len());
    grid.coords.push(Arc::new(Coord::along(COLUMN, Labels::Texts(names))));
    let mut values = Vec::with_capacity(grid::allocatable(&grid.shape)?);
    for (row, partner) in partners.into_iter().enumerate() {
        values.extend_from_slice(&left.array.values()[row * left.names.len()..][..left.names.len()]);
        let theirs = |&at: &usize| partner.map_or(f64::NAN, |row| right.array.values()[row * right.names.len() + at]);
        values.extend(added.iter().map(theirs));
    }
    Array::new(grid, values, None).map(Value::Array)
}
