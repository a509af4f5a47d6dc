//! Merging two partial results that each have only their own groups: an outer join.

use std::cmp::Ordering;
use std::sync::Arc;

use dunlin_common::{Array, Coord, Error, Grid, Labels, Layout, Result, Value, grid};

use super::{text_order, wanted};
use crate::{Args, Run, align, arithmetic};

/// A group's place on each side that has it.
type Sides = [Option<usize>; 2];

pub fn sums(args: Args) -> Result<Value> {
    outer(args, &|a, b| by_field(a, b, &|a, b| call(arithmetic::add, a, b)))
}

pub fn least(args: Args) -> Result<Value> {
    outer(args, &|a, b| call(arithmetic::minimum, a, b))
}

pub fn greatest(args: Args) -> Result<Value> {
    outer(args, &|a, b| call(arithmetic::maximum, a, b))
}

fn call(function: Run, a: &Value, b: &Value) -> Result<Value> {
    function(Args(&[Some(a.clone()), Some(b.clone())]))
}

type Binary<'a> = &'a dyn Fn(&Value, &Value) -> Result<Value>;

fn by_field(a: &Value, b: &Value, merge: Binary) -> Result<Value> {
    let Value::Record(ours) = a else { return merge(a, b) };
    let theirs = b.record()?;
    let fields = ours.0.iter().map(|(name, ours)| Ok((name.clone(), by_field(ours, theirs.field(name)?, merge)?)));
    fields.collect::<Result<_>>().map(Value::Record)
}

/// For `(a, b, by)`: `merge` sees the groups that both have, and the others are kept as they are.
pub fn outer(args: Args, merge: Binary) -> Result<Value> {
    let [a, b] = args.first();
    let Some(by) = wanted(args.optional(2))? else { return merge(a, b) };
    let (first_a, first_b) = (first_array(a)?, first_array(b)?);
    let labels = [labels(&first_a, by)?, labels(&first_b, by)?];
    if labels[0].labels == labels[1].labels {
        return merge(a, b);
    }
    let union = union(labels[0], labels[1])?;
    let shared = |side: usize, value: &Value| {
        let places: Vec<usize> = union.iter().filter_map(|sides| sides[1 - side].and(sides[side])).collect();
        by_field(value, value, &|field, _| {
            let field = field.array()?;
            if self::labels(&field, by)? != labels[side] {
                return Err(Error::invalid(format!("the fields differ in their groups along `{by}`")));
            }
            pick(field, &places).map(Value::Array)
        })
    };
    let merged = merge(&shared(0, a)?, &shared(1, b)?)?;
    let along = joined_coords([first_a.grid(), first_b.grid()], &union);
    assemble(&merged, [a, b], &union, &along)
}

/// The groups that any of these values or layouts has, as a layout of one dimension.
pub fn all_groups(values: &[Value], by: &str) -> Result<Value> {
    let mut all: Option<Grid> = None;
    for value in values {
        let grid =
            if let Value::Layout(layout) = value { layout.grid.clone() } else { first_array(value)?.grid().clone() };
        let own = grid.without(&Vec::from_iter(1..grid.dims.len()));
        let known = all.take().unwrap_or_else(|| own.clone());
        let union = union(grid_labels(&known, by)?, grid_labels(&own, by)?)?;
        all = Some(Grid { shape: vec![union.len()], coords: joined_coords([&known, &own], &union), dims: own.dims });
    }
    Ok(Value::Layout(Layout { grid: all.unwrap_or_default().into(), units: None }))
}

/// With all of `groups`, and missing values in those that it lacked.
pub fn padded(value: &Value, groups: &Grid) -> Result<Value> {
    by_field(value, value, &|field, _| {
        let (field, by) = (field.array()?, groups.dims.first().map_or("", String::as_str));
        let union = union(grid_labels(groups, by)?, labels(&field, by)?)?;
        let grid = field.grid().without(&[0]).behind(groups)?;
        let mut values = vec![f64::NAN; grid::allocatable(&grid.shape)?];
        for sides in union {
            if let [Some(place), Some(own)] = sides {
                let own = slab(&field, own);
                values[place * own.len()..][..own.len()].copy_from_slice(own);
            }
        }
        Array::new(grid, values, field.units).map(Value::Array)
    })
}

fn first_array(value: &Value) -> Result<Array> {
    match value {
        Value::Record(record) if !record.0.is_empty() => first_array(&record.0[0].1),
        other => other.array(),
    }
}

/// The labels of a grouped array's first dimension.
pub fn labels<'a>(x: &'a Array, by: &str) -> Result<&'a Coord> {
    grid_labels(x.grid(), by)
}

fn grid_labels<'a>(grid: &'a Grid, by: &str) -> Result<&'a Coord> {
    grid.own_coord(by).filter(|_| grid.axis(by) == Some(0)).map(|coord| &**coord).ok_or_else(|| {
        Error::invalid(format!("an array ({}) does not have the groups of `{by}` first", grid.describe()))
            .remedy(format!("make it with a reduction that has `by: \"{by}\"`"))
    })
}

/// Every group of either side, in order.
pub fn union(a: &Coord, b: &Coord) -> Result<Vec<Sides>> {
    if !a.is_comparable(b) && !a.labels.is_empty() && !b.labels.is_empty() {
        let (name, ours, theirs) = (&a.name, a.scale(), b.scale());
        return Err(Error::invalid(format!(
            "the groups along `{name}` are {ours} on one side, and {theirs} on the other"
        )));
    }
    let (coords, numbers) = ([a, b], [a, b].map(|coord| coord.labels.numbers().unwrap_or_default()));
    let order = |&(x, i): &(usize, usize), &(y, j): &(usize, usize)| match (&coords[x].labels, &coords[y].labels) {
        (Labels::Texts(ours), Labels::Texts(theirs)) => text_order(&ours[i], &theirs[j]),
        _ => numbers[x][i].total_cmp(&numbers[y][j]),
    };
    let mut all: Vec<(usize, usize)> =
        (0..2).flat_map(|side| (0..coords[side].labels.len()).map(move |at| (side, at))).collect();
    // Each side is usually in order already, and this sort merges two such runs in linear time.
    all.sort_by(order);
    let sides = |group: &[(usize, usize)]| match *group {
        [(0, at)] => Ok([Some(at), None]),
        [(_, at)] => Ok([None, Some(at)]),
        [(0, ours), (1, theirs)] => Ok([Some(ours), Some(theirs)]),
        _ => Err(Error::invalid(format!("`{}` has the group {} twice", a.name, coords[group[0].0].label(group[0].1)))),
    };
    all.chunk_by(|x, y| order(x, y) == Ordering::Equal).map(sides).collect()
}

fn slab(x: &Array, group: usize) -> &[f64] {
    let cells = x.values().len() / x.grid().shape[0];
    &x.values()[group * cells..][..cells]
}

/// Only these groups. With none left, it has no labels either, which might be of another kind.
fn pick(x: Array, groups: &[usize]) -> Result<Array> {
    if !groups.is_empty() && groups.iter().copied().eq(0..x.grid().shape[0]) {
        return Ok(x);
    }
    let mut grid = Grid::clone(x.grid());
    grid.pick(0, &groups.iter().map(|&group| group..group + 1).collect::<Vec<_>>());
    grid.coords.retain(|coord| !coord.shape.contains(&0) || coord.axis(&grid.dims[0]).is_none());
    Array::new(grid, groups.iter().map(|&group| slab(&x, group)).collect::<Vec<_>>().concat(), x.units.clone())
}

/// The coordinates that lie along the groups alone, for the groups of both sides.
fn joined_coords(grids: [&Grid; 2], union: &[Sides]) -> Vec<Arc<Coord>> {
    fn gather<T: Clone>(sides: [&[T]; 2], union: &[Sides]) -> Option<Vec<T>> {
        let label = |places: &Sides| (0..2).find_map(|side| sides[side].get(places[side]?)).cloned();
        union.iter().map(label).collect()
    }
    fn texts(coord: Option<&Coord>) -> &[String] {
        if let Some(Labels::Texts(texts)) = coord.map(|coord| &coord.labels) { texts } else { &[] }
    }
    let model = grids[usize::from(grids[0].shape[0] == 0)];
    let join = |coord: &Arc<Coord>| {
        let sides = grids.map(|grid| grid.coord(&coord.name).map(|own| &**own).filter(|own| own.dims == coord.dims));
        let numbers = sides.map(|side| side.and_then(|side| side.labels.numbers()).unwrap_or_default());
        let labels = match coord.labels {
            Labels::Texts(_) => Labels::Texts(gather(sides.map(texts), union)?),
            _ => Labels::Numbers(gather([&numbers[0], &numbers[1]], union)?),
        };
        Some(Arc::new(coord.relabelled(coord.dims.clone(), vec![union.len()], labels)))
    };
    model.coords.iter().filter(|coord| coord.dims == model.dims[..1]).filter_map(join).collect()
}

fn assemble(merged: &Value, [a, b]: [&Value; 2], union: &[Sides], along: &[Arc<Coord>]) -> Result<Value> {
    if let Value::Record(merged) = merged {
        let field = |(name, merged): &(Arc<str>, Value)| {
            Ok((name.clone(), assemble(merged, [a.record()?.field(name)?, b.record()?.field(name)?], union, along)?))
        };
        return merged.0.iter().map(field).collect::<Result<_>>().map(Value::Record);
    }
    let (merged, sides) = (merged.array()?, [a.array()?, b.array()?]);
    let dims = &merged.grid().dims;
    for side in &sides {
        let is_turned = |dim: &String| align::runs_backwards(merged.grid(), side.grid(), dim).unwrap_or(true);
        if side.grid().dims != *dims || dims[1..].iter().any(is_turned) {
            return Err(Error::invalid("grouped arrays can be merged only if their other dimensions lie alike"));
        }
    }
    let groups = Grid { dims: dims[..1].to_vec(), shape: vec![union.len()], coords: along.to_vec() };
    let grid = merged.grid().without(&[0]).behind(&groups)?;
    let (mut values, mut shared) = (Vec::with_capacity(grid::allocatable(&grid.shape)?), 0..);
    for places in union {
        values.extend_from_slice(match *places {
            [Some(at), None] => slab(&sides[0], at),
            [None, Some(at)] => slab(&sides[1], at),
            _ => slab(&merged, shared.next().unwrap_or_default()),
        });
    }
    Array::new(grid, values, merged.units).map(Value::Array)
}
