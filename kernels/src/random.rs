//! Random numbers without a generator's state, so that any thread or server gets the same ones.

use dunlin_common::program::Type;
use dunlin_common::{Array, Labels, Result, Value};

use crate::{Args, cellwise};

pub fn random(args: Args) -> Result<Value> {
    let like = args.get(0).array()?;
    let seed = seed(args.optional(1))?;
    let grid = like.grid();
    // Rows that are numbered through a data set get the same numbers however it is cut.
    let first = |dim: &String| match grid.own_coord(dim).map(|coord| &coord.labels) {
        Some(Labels::Positions(rows)) => rows.start,
        _ => 0,
    };
    let axes: Vec<(usize, usize)> = grid.dims.iter().map(first).zip(grid.shape.iter().copied()).collect();
    let (&(first_column, width), outer) = axes.split_last().unwrap_or((&(0, 1), &[]));
    let row_key = |mut row: usize| {
        outer.iter().rev().fold(mix(seed, 0), |key, &(first, len)| {
            let index = first + row % len;
            row /= len;
            mix(key, index)
        })
    };
    let mut values = vec![0.0; like.values().len()];
    cellwise::fill_parts(&mut values, &|start, mut part| {
        let (mut row, mut column) = (start / width, start % width);
        while !part.is_empty() {
            let (cells, rest) = part.split_at_mut(part.len().min(width - column));
            let key = row_key(row);
            for (at, cell) in cells.iter_mut().enumerate() {
                *cell = uniform(key, first_column + column + at);
            }
            (part, row, column) = (rest, row + 1, 0);
        }
    });
    Array::new(grid.clone(), values, None).map(Value::Array)
}

pub fn seed(value: Option<&Value>) -> Result<u64> {
    match value {
        None => Ok(0),
        Some(&Value::Int(seed)) => Ok(seed as u64),
        Some(seed) if Type::Int.admits(seed) => Ok(seed.number()? as i64 as u64),
        Some(other) => Err(other.unexpected("a whole number as the seed")),
    }
}

/// In [0, 1).
pub fn uniform(key: u64, index: usize) -> f64 {
    (mix(key, index) >> 11) as f64 / (1u64 << 53) as f64
}

/// A uniform number that is the same for equal values in the same order.
pub fn of_values(seed: u64, values: &[f64]) -> f64 {
    // Adding zero turns -0 into 0.
    let scrambled = values.iter().enumerate().map(|(at, x)| mix((x + 0.0).to_bits(), at));
    uniform(mix(seed, 0) ^ scrambled.fold(0, u64::wrapping_add), 0)
}

/// The output numbered `index` of the SplitMix64 generator that starts from `key`.
pub fn mix(key: u64, index: usize) -> u64 {
    let mut bits = key.wrapping_add((index as u64).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}
