//! The steps of k-means: choosing rows to start from, and a round's pass over a piece.

use dunlin_common::units::{self, Units};
use dunlin_common::{Array, Error, Grid, Result, Value};
use dunlin_dense::{Centres, agglomerate};
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, aview1};

use super::{
    Sides, array, by_first_dim, check_columns, check_work, infinite, numbered, parts, positive, record, vector,
};
use crate::{Args, random};

const CLUSTER: &str = "cluster";

/// The `count` rows with the lowest keys, in the order of those.
pub const CHOICE: [&str; 3] = ["rows", "keys", "count"];
/// `cost` is the total of the squared distances, and `gaps` counts rows with only some values.
pub const TALLY: [&str; 4] = ["sums", "counts", "cost", "gaps"];

/// The most values that one task reads.
const TASK_VALUES: usize = 1 << 19;

/// A piece as a matrix, with its columns' grid.
fn with_rows<T>(x: &Array, dim: Option<&Value>, work: impl FnOnce(ArrayView2<f64>, &Sides) -> Result<T>) -> Result<T> {
    let sides = Sides::new(x.grid(), dim)?;
    if sides.width() == 0 {
        return Err(Error::invalid(format!("the matrix ({}) has no columns", x.grid().describe())));
    }
    work(sides.matrix(x.view()).view(), &sides)
}

fn centres<'a>(centres: &'a Array, columns: &Grid) -> Result<ArrayView2<'a, f64>> {
    let (own, matrix) = by_first_dim(centres);
    check_columns(columns, &own)?;
    if matrix.is_empty() || matrix.iter().any(|x| x.is_nan()) {
        return Err(Error::invalid("there are no centres, or they have missing values"));
    }
    if matrix.iter().any(|x| x.is_infinite()) { Err(infinite()) } else { Ok(matrix) }
}

fn contiguous(rows: ArrayView2<'_, f64>) -> &[f64] {
    rows.to_slice().expect("in row-major order")
}

/// Of rows that have the same key, one is kept.
fn choice(mut rows: Vec<(f64, ArrayView1<f64>)>, count: usize, columns: &Grid, units: &Units) -> Result<Value> {
    rows.sort_by(|a, b| a.0.total_cmp(&b.0));
    rows.dedup_by_key(|(key, _)| *key);
    rows.truncate(count);
    let matrix = Array2::from_shape_fn((rows.len(), super::cells(columns)), |(row, column)| rows[row].1[column]);
    let (clusters, keys) = (numbered(CLUSTER, rows.len()), rows.iter().map(|(key, _)| *key).collect());
    let rows = array(&clusters, columns, matrix.view(), units)?;
    Ok(record(CHOICE, [rows, vector(clusters, keys, &None)?, Value::Int(count as i64)]))
}

pub fn first_rows(args: Args) -> Result<Value> {
    let (x, count, whole) = (args.get(0).array()?, positive(args.get(1), "count")?, args.get(2).layout()?.grid);
    with_rows(&x, args.optional(3), |matrix, sides| {
        let all = Sides::new(&whole, args.optional(3))?.rows;
        let windows = parts::windows(&all, &sides.rows)?;
        let place = |mut row: usize| {
            let (mut place, mut stride) = (0.0, 1.0);
            for (window, &len) in windows.iter().zip(&all.shape).rev() {
                place += (window.start + row % window.len().max(1)) as f64 * stride;
                (row, stride) = (row / window.len().max(1), stride * len as f64);
            }
            place
        };
        let complete = matrix.outer_iter().enumerate().filter(|(_, row)| !row.iter().any(|x| x.is_nan()));
        choice(complete.take(count).map(|(at, row)| (place(at), row)).collect(), count, &sides.columns, &x.units)
    })
}

/// A race in which each row's time is exponential, so the winners are a weighted sample. A row's
/// luck comes from its values, and so is the same wherever it lies.
pub fn draw_rows(args: Args) -> Result<Value> {
    let (x, count) = (args.get(0).array()?, positive(args.get(1), "count")?);
    let (seed, earlier) = (random::seed(args.optional(2))?, args.optional(4).map(Value::array).transpose()?);
    with_rows(&x, args.optional(3), |matrix, sides| {
        let earlier = earlier.as_ref().map(|earlier| centres(earlier, &sides.columns)).transpose()?;
        let kept =
            earlier.iter().flat_map(|rows| (-(rows.nrows() as i64)..0).map(|key| key as f64).zip(rows.outer_iter()));
        let mut winners: Vec<(f64, ArrayView1<f64>)> = kept.collect();
        let count = count.saturating_add(winners.len());
        let nearest = earlier.map(|earlier| Centres::new(earlier).nearest(contiguous(matrix)));
        let mut slowest = f64::INFINITY;
        for (at, row) in contiguous(matrix).chunks_exact(matrix.ncols()).enumerate() {
            let first = || if row.iter().any(|x| x.is_nan()) { f64::NAN } else { 1.0 };
            let weight = nearest.as_ref().map_or_else(first, |nearest| nearest[at].distance);
            let luck = random::of_values(seed, row);
            // The time is never below this, so most rows need no logarithm.
            if luck / weight < slowest {
                winners.push((-(-luck).ln_1p() / weight, aview1(row)));
            }
            if winners.len() / 2 > count {
                winners.sort_by(|a, b| a.0.total_cmp(&b.0));
                winners.dedup_by_key(|(key, _)| *key);
                winners.truncate(count);
                slowest = winners.get(count - 1).map_or(slowest, |(key, _)| *key);
            }
        }
        choice(winners, count, &sides.columns, &x.units)
    })
}

pub fn merge_rows(args: Args) -> Result<Value> {
    let field = |side: usize, name| args.get(side).record()?.field(name);
    let sides = [0, 1].map(|side| Ok::<_, Error>((field(side, "keys")?.array()?, field(side, "rows")?.array()?)));
    let [a, b] = sides;
    let (sides, mut rows) = ([a?, b?], Vec::new());
    let (columns, _) = by_first_dim(&sides[0].1);
    for (keys, chosen) in &sides {
        let (own, matrix) = by_first_dim(chosen);
        check_columns(&columns, &own)?;
        rows.extend(keys.values().iter().copied().zip(matrix.into_outer_iter()));
    }
    let count = positive(field(0, "count")?, "count")?.min(positive(field(1, "count")?, "count")?);
    choice(rows, count, &columns, &units::shared(&sides[0].1.units, &sides[1].1.units)?)
}

struct Tally {
    sums: Array2<f64>,
    counts: Array1<f64>,
    cost: f64,
    gaps: usize,
}

fn tally(rows: ArrayView2<f64>, centres: &Centres, count: usize) -> Tally {
    if rows.len() > TASK_VALUES && rows.nrows() > 16 * count {
        let (upper, lower) = rows.split_at(Axis(0), rows.nrows() / 2);
        let (a, b) = rayon::join(|| tally(upper, centres, count), || tally(lower, centres, count));
        return Tally {
            sums: a.sums + b.sums,
            counts: a.counts + b.counts,
            cost: a.cost + b.cost,
            gaps: a.gaps + b.gaps,
        };
    }
    let (mut sums, mut counts) = (vec![0.0; count * rows.ncols()], vec![0.0; count]);
    let cost = centres.tally(contiguous(rows), &mut sums, &mut counts);
    let left_out = rows.nrows() - counts.iter().sum::<f64>() as usize;
    let blank = rows.outer_iter().filter(|row| row.iter().all(|x| x.is_nan())).take(left_out).count();
    let sums = Array2::from_shape_vec((count, rows.ncols()), sums).expect("allocated for this shape");
    Tally { sums, counts: counts.into(), cost, gaps: left_out - blank }
}

pub fn cluster_sums(args: Args) -> Result<Value> {
    let (x, given) = (args.get(0).array()?, args.get(1).array()?);
    with_rows(&x, args.optional(2), |matrix, sides| {
        let points = centres(&given, &sides.columns)?;
        let tally = tally(matrix, &Centres::new(points), points.nrows());
        if !tally.cost.is_finite() {
            return Err(infinite());
        }
        let units = units::shared(&x.units, &given.units)?;
        let sums = Array::from_view(given.grid().clone(), tally.sums.view().into_dyn(), units.clone())?;
        let counts = vector(Sides::new(given.grid(), None)?.rows, tally.counts.to_vec(), &None)?;
        let cost = vector(Grid::default(), vec![tally.cost], &units::power(&units, 2))?;
        Ok(record(TALLY, [Value::Array(sums), counts, cost, Value::Number(tally.gaps as f64)]))
    })
}

pub fn merge_clusters(args: Args) -> Result<Value> {
    let (given, weights, count) = (args.get(0).array()?, args.get(1).array()?, positive(args.get(2), "count")?);
    let (columns, _) = by_first_dim(&given);
    let points = centres(&given, &columns)?;
    check_work(points.nrows(), points.nrows().max(points.ncols()))?;
    if weights.values().len() != points.nrows() || !weights.values().iter().all(|&weight| weight > 0.0) {
        return Err(Error::invalid("each centre needs a count above 0"));
    }
    let merged = agglomerate(points.to_owned(), weights.values().to_vec(), count);
    array(&numbered(CLUSTER, merged.nrows()), &columns, merged.view(), &given.units)
}
