//! What `by` means for a grid: which cells belong together, and how their groups are labelled.

mod gaps;
pub mod merge;

use std::cmp::Ordering;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use dunlin_common::calendar::Calendar;
use dunlin_common::date_parts::{PARTS, Part, season_of};
use dunlin_common::table::{self, COLUMN, ROW};
use dunlin_common::{Array, Coord, Error, Grid, Labels, Layout, Result, Value, grid, text};

use crate::cellwise::Aligned;
use crate::{Args, inspect, timeline};

/// The group of a cell whose key is missing.
pub const UNGROUPED: u32 = u32::MAX;

pub const FIELDS: [&str; 3] = ["dims", "layout", "warning"];

/// What to group by, unless the argument asks for no groups.
pub fn wanted(by: Option<&Value>) -> Result<Option<&str>> {
    Ok(by.map(Value::text).transpose()?.filter(|by| !["", "none"].contains(by)))
}

/// Where the cells' keys come from.
enum Key {
    Labels(Arc<Coord>),
    Dates(Arc<Coord>, Calendar, Part),
}

impl Key {
    fn find(grid: &Grid, by: &str) -> Result<Self> {
        let coords: Vec<&Arc<Coord>> = grid.coords.iter().filter(|coord| !coord.dims.is_empty()).collect();
        if let Some(at) = table::position(by, coords.iter().map(|coord| &*coord.name)) {
            return Ok(Self::Labels(coords[at].clone()));
        }
        if let Some(axis) = grid.axis(by) {
            return Ok(Self::Labels(Coord::along(by, Labels::Positions(0..grid.shape[axis])).into()));
        }
        if let Some(part) = Part::named(by) {
            return timeline::dates(grid, by).map(|(dates, calendar)| Self::Dates(dates.clone(), calendar, part));
        }
        let own = coords.iter().map(|coord| &coord.name).chain(columns(grid)).map(String::as_str);
        let mut choices: Vec<&str> = own.collect();
        let parts: Vec<&str> = PARTS.iter().map(|(name, _)| *name).filter(|name| !choices.contains(name)).collect();
        choices.extend(parts);
        Err(Error::invalid(format!("there is no `{by}` to group by"))
            .remedy(text::choose_from(by, "choices", &choices)))
    }

    fn coord(&self) -> &Arc<Coord> {
        let (Self::Labels(coord) | Self::Dates(coord, ..)) = self;
        coord
    }
}

/// The names of a table's columns of numbers.
fn columns(grid: &Grid) -> &[String] {
    match grid.own_coord(COLUMN).map(|coord| &coord.labels) {
        Some(Labels::Texts(names)) if grid.dims == [ROW, COLUMN] => names,
        _ => &[],
    }
}

/// Which column of a table's matrix holds the keys, if they are there and not in a coordinate.
pub fn key_column(grid: &Grid, by: &str) -> Option<usize> {
    let coords = grid.coords.iter().map(|coord| &*coord.name);
    table::position(by, coords.chain(columns(grid).iter().map(String::as_str)))?.checked_sub(grid.coords.len())
}

/// The table with that column as a coordinate instead.
pub fn keyed(x: &Array, column: usize, by: &str) -> Result<Array> {
    let (mut grid, width) = (Grid::clone(x.grid()), x.grid().shape[1]);
    let keys = x.values().iter().skip(column).step_by(width).copied().collect();
    grid.pick(1, &[0..column, column + 1..width]);
    grid.coords.push(Arc::new(Coord { name: by.into(), ..Coord::along(ROW, Labels::Numbers(keys)) }));
    let mut values = Vec::with_capacity(x.values().len());
    for row in x.values().chunks(width) {
        values.extend(row[..column].iter().chain(&row[column + 1..]));
    }
    Array::new(grid, values, x.units.clone())
}

pub struct Groups {
    key: Key,
    /// For each of the key's cells, its place along `grid`.
    pub index: Vec<u32>,
    /// One dimension, named as `by`, with the labels that occur, in order.
    pub grid: Grid,
}

impl Groups {
    pub fn of(grid: &Grid, by: &str) -> Result<Self> {
        let key = Key::find(grid, by)?;
        grid::allocatable(&key.coord().shape)?;
        let own = |coord: &Coord, labels: Labels| {
            let relabelled = coord.relabelled(vec![by.into()], vec![labels.len()], labels);
            vec![Arc::new(Coord { name: by.into(), ..relabelled })]
        };
        let (index, coords) = match &key {
            Key::Dates(dates, calendar, part) => {
                let (index, keys) = number_places(&part.keys(dates, *calendar));
                (index, part.coords(by, &keys, dates, *calendar))
            }
            Key::Labels(coord) => match &coord.labels {
                Labels::Texts(texts) => {
                    let keys = texts.iter().map(|text| (!text.is_empty()).then_some(text.as_str()));
                    let (index, keys) = places(keys, |a, b| text_order(a, b));
                    (index, own(coord, Labels::Texts(keys.into_iter().map(str::to_owned).collect())))
                }
                numeric => {
                    let (index, keys) = number_places(&numeric.numbers().unwrap_or_default());
                    (index, own(coord, Labels::Numbers(keys)))
                }
            },
        };
        Ok(Self { key, index, grid: Grid { dims: vec![by.into()], shape: coords[0].shape.clone(), coords } })
    }

    /// The coordinate that the keys come from.
    pub fn key(&self) -> &Coord {
        self.key.coord()
    }
}

/// Each key's place among the distinct ones, and those in order.
fn places<K: Copy + Eq + Hash>(
    keys: impl Iterator<Item = Option<K>>,
    order: impl Fn(&K, &K) -> Ordering,
) -> (Vec<u32>, Vec<K>) {
    let (mut seen, mut last) = (HashMap::new(), (None, UNGROUPED));
    let as_seen = |key: Option<K>| {
        if key != last.0 {
            let next = seen.len() as u32;
            last = (key, key.map_or(UNGROUPED, |key| *seen.entry(key).or_insert(next)));
        }
        last.1
    };
    let mut index: Vec<u32> = keys.map(as_seen).collect();
    let mut distinct: Vec<(K, u32)> = seen.into_iter().collect();
    distinct.sort_unstable_by(|a, b| order(&a.0, &b.0));
    let mut sorted = vec![0; distinct.len()];
    distinct.iter().zip(0..).for_each(|((_, first_seen), place)| sorted[*first_seen as usize] = place);
    index.iter_mut().filter(|place| **place != UNGROUPED).for_each(|place| *place = sorted[*place as usize]);
    (index, distinct.into_iter().map(|(key, _)| key).collect())
}

fn number_places(numbers: &[f64]) -> (Vec<u32>, Vec<f64>) {
    // Adding 0 makes -0 the same key as 0.
    let keys = numbers.iter().map(|number| (!number.is_nan()).then(|| (number + 0.0).to_bits()));
    let (index, keys) = places(keys, |a, b| f64::from_bits(*a).total_cmp(&f64::from_bits(*b)));
    (index, keys.into_iter().map(f64::from_bits).collect())
}

/// Alphabetical, except that seasons, alone or as in `1981-DJF`, go by time.
fn text_order(a: &str, b: &str) -> Ordering {
    season_of(a).cmp(&season_of(b)).then_with(|| a.cmp(b))
}

/// What a `tree` needs to know of a grouped reduction, and what its user should.
pub fn describe(args: Args) -> Result<Value> {
    let grid = args.get(0).layout()?.grid;
    let mut dims: Vec<String> = args.get(1).dims()?.into_iter().map(str::to_owned).collect();
    let (mut along, mut gained, mut warning) = (Vec::new(), Grid::default(), String::new());
    match wanted(args.optional(2))?.map(|by| (by, Groups::of(&grid, by))) {
        Some((by, Ok(groups))) => {
            if let Key::Dates(dates, calendar, part) = &groups.key {
                warning = gaps::warning(dates, *calendar, *part, by);
            }
            (along, gained) = (groups.key().dims.clone(), groups.grid);
        }
        // Only a table's pieces have its keys.
        Some((by, Err(_))) if grid.axis(ROW).is_some() => {
            (along, gained) = (vec![ROW.into()], Grid { dims: vec![by.into()], shape: vec![0], coords: Vec::new() });
        }
        Some((_, Err(error))) => return Err(error),
        None => {}
    }
    along.retain(|dim| !dims.contains(dim));
    dims.extend(along);
    let layout = Value::Layout(Layout { grid: gained.into(), units: None });
    Ok(Value::Record(FIELDS.into_iter().zip([inspect::names(&dims), layout, Value::Text(warning.into())]).collect()))
}

/// Gives each cell of `x` the value of its group, which is missing where there is none.
pub fn spread(args: Args) -> Result<Value> {
    let (grid, grouped) = (args.get(0).layout()?.grid, args.get(1).array()?);
    let Some(by) = wanted(args.optional(2))? else { return Ok(args.get(1).clone()) };
    let groups = Groups::of(&grid, by)?;
    let mut places = vec![f64::NAN; groups.grid.shape[0]];
    for sides in merge::union(&groups.grid.coords[0], merge::labels(&grouped, by)?)? {
        if let [Some(ours), Some(theirs)] = sides {
            places[ours] = theirs as f64;
        }
    }
    let rest = grouped.grid().without(&[0]);
    let cells = grid::allocatable(&rest.shape)?;
    let starts = groups.index.iter().map(|&group| places.get(group as usize).map_or(f64::NAN, |at| at * cells as f64));
    let starts = Array::new(inspect::grid_of(groups.key(), &grid), starts.collect(), None)?;
    let offsets = Array::new(rest, (0..cells).map(|offset| offset as f64).collect(), None)?;
    let values = grouped.values();
    let look_up = |[start, offset]: [f64; 2]| if start.is_nan() { start } else { values[(start + offset) as usize] };
    Aligned::new([&starts, &offsets])?.compute(grouped.units.clone(), look_up)
}
