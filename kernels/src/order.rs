//! Order statistics without sorting or gathering: counting values below limits narrows a bracket
//! round the wanted rank, and the few values within it then settle it exactly.

use std::ops::Range;
use std::sync::Arc;

use dunlin_common::{Array, Coord, Error, Grid, Labels, Result, Value, grid, units};
use multiversion::multiversion;
use ndarray::{ArrayD, Axis};
use rayon::prelude::*;

use crate::matrices::parts::leading;
use crate::reshape::laid_out;
use crate::{Args, align, reduce};

/// The dimension along which `smallest` lists values.
const RANK: &str = "rank";

/// The cells whose limits and counts stay in cache while samples pass by.
const TILE_CELLS: usize = 64;
/// So many samples of a tile stay in the first cache.
const ROWS: usize = 64;

type Row = [f64; TILE_CELLS];

/// A sample of values for each cell, and bounds for each cell, which may have dimensions of their own.
struct Samples {
    /// Sample by cell.
    values: Array,
    cells: usize,
    /// The bounds' own dimensions, then the cells'.
    grid: Grid,
}

impl Samples {
    fn new(x: &Array, bounds: &[&Array], dim: Option<&Value>) -> Result<Self> {
        let axes = dim.map_or_else(|| Ok((0..x.grid().dims.len()).collect()), |dims| reduce::axes(x.grid(), dims))?;
        let kept = Arc::new(x.grid().without(&axes));
        let mut joined = kept.clone();
        for bound in bounds {
            units::shared(&x.units, &bound.units)?;
            if let Some(&axis) = axes.iter().find(|&&axis| bound.grid().axis(&x.grid().dims[axis]).is_some()) {
                return Err(Error::invalid(format!(
                    "the bounds vary along `{}`, which is reduced",
                    x.grid().dims[axis]
                )));
            }
            joined = align::join(&joined, bound.grid())?;
        }
        let mut grid = Grid::clone(&joined);
        grid.dims.rotate_left(kept.dims.len());
        grid.shape.rotate_left(kept.dims.len());
        let values = leading(x, &axes.iter().map(|&axis| &x.grid().dims[axis]).collect::<Vec<_>>())?;
        Ok(Self { values, cells: grid::allocatable(&kept.shape)?, grid })
    }

    fn values(&self) -> &[f64] {
        self.values.values()
    }

    /// Each tile of cells, worked on by some thread, with what came of it.
    fn by_tile<T: Send>(&self, work: impl Fn(usize, usize) -> T + Sync) -> Vec<(usize, T)> {
        let tile = |first: usize| (first, work(first, TILE_CELLS.min(self.cells - first)));
        (0..self.cells).into_par_iter().step_by(TILE_CELLS).map(tile).collect()
    }
}

pub fn count_less(args: Args) -> Result<Value> {
    let (x, limits) = (args.get(0).array()?, args.get(1).array()?);
    let samples = Samples::new(&x, &[&limits], args.optional(2))?;
    let (limits, cells) = (laid_out(&limits, samples.grid.clone())?, samples.cells);
    let mut counts = vec![0.0; limits.values().len()];
    for (first, tile) in
        samples.by_tile(|first, width| count_tile(samples.values(), limits.values(), cells, first, width))
    {
        let width = TILE_CELLS.min(cells - first);
        counts
            .chunks_mut(cells)
            .zip(tile.chunks(width))
            .for_each(|(row, part)| row[first..][..width].copy_from_slice(part));
    }
    Array::new(samples.grid, counts, None).map(Value::Array)
}

fn count_tile(values: &[f64], limits: &[f64], cells: usize, first: usize, width: usize) -> Vec<f64> {
    if width < TILE_CELLS {
        return count_by_cell(values, limits, cells, first..first + width);
    }
    let limits: Vec<Row> = limits.chunks(cells).map(|limits| *row(limits, first)).collect();
    count_by_row(values, &limits, cells, first).as_flattened().iter().map(|&count| count as f64).collect()
}

#[inline(always)]
fn row(sample: &[f64], first: usize) -> &Row {
    sample[first..].first_chunk().expect("a whole tile")
}

/// A bit for each of a tile's values that is at least `from` and less than `below`.
#[inline(always)]
fn within(values: &[f64], from: &[f64], below: &[f64]) -> u64 {
    let (from, below) = (&from[..values.len()], &below[..values.len()]);
    let mut bits = 0;
    for cell in 0..values.len() {
        bits |= u64::from((values[cell] >= from[cell]) & (values[cell] < below[cell])) << cell;
    }
    bits
}

#[inline(always)]
fn set_bits(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then_some(bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        lowest
    })
}

/// Once a bracket is narrow, few values lie among a cell's limits. Only those are compared with all,
/// having been moved up their cell's column to make few rows.
#[multiversion(targets = "simd")]
fn count_by_row(values: &[f64], limits: &[Row], cells: usize, first: usize) -> Vec<[u64; TILE_CELLS]> {
    let ends = |pick: fn(f64, f64) -> f64| -> Row {
        std::array::from_fn(|cell| limits.iter().map(|limits| limits[cell]).fold(f64::NAN, pick))
    };
    let (least, greatest) = (ends(f64::min), ends(f64::max));
    let (mut counts, mut under) = (vec![[0; TILE_CELLS]; limits.len()], [0u64; TILE_CELLS]);
    let (mut whole, mut moved, mut depths) = (Vec::with_capacity(ROWS), Vec::new(), [0; TILE_CELLS]);
    for sample in values.chunks(cells) {
        let row = row(sample, first);
        let among = within(row, &least, &greatest);
        if among.count_ones() as usize > TILE_CELLS / 4 {
            whole.push(*row);
        } else {
            for cell in 0..TILE_CELLS {
                under[cell] += u64::from(row[cell] < least[cell]);
            }
            for cell in set_bits(among) {
                if depths[cell] == moved.len() {
                    moved.push([f64::NAN; TILE_CELLS]);
                }
                moved[depths[cell]][cell] = row[cell];
                depths[cell] += 1;
            }
        }
        if whole.len() == ROWS {
            count_rows(&mut whole, limits, &mut counts);
        }
        if moved.len() == ROWS {
            count_rows(&mut moved, limits, &mut counts);
            depths = [0; TILE_CELLS];
        }
    }
    count_rows(&mut whole, limits, &mut counts);
    count_rows(&mut moved, limits, &mut counts);
    for (limits, counts) in limits.iter().zip(&mut counts) {
        (0..TILE_CELLS).filter(|&cell| !limits[cell].is_nan()).for_each(|cell| counts[cell] += under[cell]);
    }
    counts
}

/// Uses the rows up.
#[multiversion(targets = "simd")]
#[inline(never)]
fn count_rows(rows: &mut Vec<Row>, limits: &[Row], counts: &mut [[u64; TILE_CELLS]]) {
    for (&limits, counts) in limits.iter().zip(counts) {
        let mut below = *counts;
        for row in rows.iter() {
            for cell in 0..TILE_CELLS {
                below[cell] += u64::from(row[cell] < limits[cell]);
            }
        }
        *counts = below;
    }
    rows.clear();
}

/// Too few cells to fill the vectors, so each cell's samples do.
#[multiversion(targets = "simd")]
fn count_by_cell(values: &[f64], limits: &[f64], cells: usize, own: Range<usize>) -> Vec<f64> {
    let (mut counts, mut column) = (vec![0.0; limits.len() / cells * own.len()], Vec::<f64>::new());
    for samples in values.chunks(ROWS * cells.max(TILE_CELLS).next_multiple_of(cells)) {
        for (at, cell) in own.clone().enumerate() {
            column.clear();
            column.extend(samples.iter().skip(cell).step_by(cells));
            for (limits, counts) in limits.chunks(cells).zip(counts.chunks_mut(own.len())) {
                counts[at] += column.iter().filter(|&&value| value < limits[cell]).count() as f64;
            }
        }
    }
    counts
}

/// Adds to a cell's distinct values, which are in order and then missing. The greatest may drop out.
fn insert(values: &mut [f64], counts: &mut [f64], value: f64, count: f64) {
    let at = values.partition_point(|known| *known < value);
    match values.get(at) {
        Some(known) if *known == value => counts[at] += count,
        Some(_) => {
            values[at..].rotate_right(1);
            counts[at..].rotate_right(1);
            (values[at], counts[at]) = (value, count);
        }
        None => {}
    }
}

fn listing(grid: impl Into<Arc<Grid>>, values: Vec<f64>, counts: Vec<f64>, like: &Array) -> Result<Value> {
    let grid = grid.into();
    let fields = [Array::new(grid.clone(), values, like.units.clone())?, Array::new(grid, counts, None)?];
    Ok(Value::Record(["values", "counts"].into_iter().zip(fields.map(Value::Array)).collect()))
}

pub fn smallest(args: Args) -> Result<Value> {
    let (x, from, below, k) = (args.get(0).array()?, args.get(1).array()?, args.get(2).array()?, args.get(3).amount()?);
    let samples = Samples::new(&x, &[&from, &below], args.optional(4))?;
    let (from, below) = (laid_out(&from, samples.grid.clone())?, laid_out(&below, samples.grid.clone())?);
    let mut grid = samples.grid.clone();
    grid.dims.push(RANK.into());
    grid.shape.push(k.max(1));
    grid.check()?;
    let (len, cells, k) = (grid::allocatable(&grid.shape)?, samples.cells.max(1), k.max(1));
    let (mut values, mut counts) = (vec![f64::NAN; len], vec![0.0; len]);
    let sets = values.chunks_mut(cells * k).zip(counts.chunks_mut(cells * k));
    for ((values, counts), (from, below)) in sets.zip(from.values().chunks(cells).zip(below.values().chunks(cells))) {
        let tiles = values.par_chunks_mut(TILE_CELLS * k).zip(counts.par_chunks_mut(TILE_CELLS * k));
        tiles.enumerate().for_each(|(tile, (values, counts))| {
            let own = tile * TILE_CELLS..tile * TILE_CELLS + values.len() / k;
            list_tile(&samples, own.start, [&from[own.clone()], &below[own]], values, counts);
        });
    }
    listing(grid, values, counts, &x)
}

#[multiversion(targets = "simd")]
fn list_tile(samples: &Samples, first: usize, bounds: [&[f64]; 2], values: &mut [f64], counts: &mut [f64]) {
    let (from, mut below) = (bounds[0], bounds[1].to_vec());
    let k = values.len() / from.len();
    for sample in samples.values().chunks(samples.cells) {
        let row = &sample[first..][..from.len()];
        for cell in set_bits(within(row, from, &below)) {
            let values = &mut values[cell * k..][..k];
            insert(values, &mut counts[cell * k..][..k], row[cell] + 0.0, 1.0);
            // Nothing greater can join a list that is full.
            below[cell] = below[cell].min(values[k - 1].next_up());
        }
    }
}

pub fn merge_smallest(args: Args) -> Result<Value> {
    let field = |side: usize, name: &str| args.get(side).record()?.field(name)?.array();
    let first = field(0, "values")?;
    let grid = align::join(first.grid(), field(1, "values")?.grid())?;
    let k = grid.shape.last().copied().filter(|&k| k > 0 && grid.dims.last().is_some_and(|dim| dim == RANK));
    let k = k.ok_or_else(|| args.get(0).unexpected("what `smallest` gives"))?;
    let lay = |side, name| laid_out(&field(side, name)?, Grid::clone(&grid));
    let (mut values, mut counts) = (lay(0, "values")?.values().to_vec(), lay(0, "counts")?.values().to_vec());
    let (others, other_counts) = (lay(1, "values")?, lay(1, "counts")?);
    let theirs = others.values().chunks(k).zip(other_counts.values().chunks(k));
    for ((values, counts), (others, other_counts)) in values.chunks_mut(k).zip(counts.chunks_mut(k)).zip(theirs) {
        let present = others.iter().zip(other_counts).take_while(|(value, _)| !value.is_nan());
        present.for_each(|(&value, &count)| insert(values, counts, value, count));
    }
    listing(grid, values, counts, &first)
}

pub fn cumsum(args: Args) -> Result<Value> {
    let x = args.get(0).array()?;
    let mut sums: ArrayD<f64> = x.view().mapv(|value| reduce::present(value, value));
    sums.accumulate_axis_inplace(Axis(x.grid().require_axis(args.get(1).text()?)?), |before, sum| *sum += before);
    Array::from_view(x.grid().clone(), sums.view(), x.units.clone()).map(Value::Array)
}

fn labelled(dim: &str, labels: Labels) -> Result<Value> {
    let len = grid::allocatable(&[labels.len()])?;
    let values = labels.numbers().unwrap_or_default().into_owned();
    let grid = Grid { dims: vec![dim.into()], shape: vec![len], coords: vec![Arc::new(Coord::along(dim, labels))] };
    Array::new(grid, values, None).map(Value::Array)
}

pub fn range(args: Args) -> Result<Value> {
    labelled(args.get(1).text()?, Labels::Positions(0..args.get(0).amount()?))
}

pub fn numbers(args: Args) -> Result<Value> {
    let dim = args.get(1).text()?;
    let numbers: Vec<f64> = match args.get(0) {
        Value::List(items) => items.iter().map(Value::number).collect::<Result<_>>()?,
        Value::Text(text) => {
            let numbers = text.split(',').map(|number| number.trim().parse().ok()).collect::<Option<_>>();
            numbers.ok_or_else(|| Error::invalid(format!("`{text}` is not numbers with commas between them")))?
        }
        other => return other.array().map(Value::Array),
    };
    labelled(dim, Labels::Numbers(numbers))
}
