//! Arrays made from a seed, cut up at random, and reduced in the plainest way there is.

use std::path::Path;
use std::sync::Arc;

use dunlin_common::calendar::Calendar;
use dunlin_common::pieces::Part;
use dunlin_common::{Array, Coord, Grid, Labels, Value};
use dunlin_store::{Format, Selection};
use fastrand::Rng;

pub const STATISTICS: [&str; 6] = ["mean", "std", "sum", "min", "max", "count"];

/// Needs every piece, and the function `count`, in every round.
pub const ENDLESS: &str = "workflow w(data: distributed) {
    while (tree a, b in map p in data { count(p) } { a + b }) > 0 { }
    return (never: 0)
}";

/// Temperatures along `time`, `lat` and `lon`, with this share missing.
pub fn cube(rng: &mut Rng, shape: [usize; 3], missing: f64) -> Array {
    let axis = |name: &str, len: usize, first: f64, step: f64, units: &str| Coord {
        attrs: vec![("units".into(), units.into())],
        ..Coord::along(name, Labels::Numbers((0..len).map(|at| first + step * at as f64).collect()))
    };
    let coords = [
        Coord { calendar: Some(Calendar::NoLeap), ..axis("time", shape[0], 0.0, 86_400.0, "days since 1970-01-01") },
        axis("lat", shape[1], -60.5, 1.25, "degrees_north"),
        axis("lon", shape[2], 0.0, 2.5, "degrees_east"),
    ];
    let grid = Grid {
        dims: coords.iter().map(|coord| coord.name.clone()).collect(),
        shape: shape.into(),
        coords: coords.map(Arc::new).into(),
    };
    let values =
        (0..shape.iter().product()).map(|_| if rng.f64() < missing { f64::NAN } else { 275.0 + 10.0 * rng.f64() });
    Array::new(grid, values.collect(), Some("K".into())).unwrap()
}

/// As a .npy file has it: `dim_0` and `dim_1`, without coordinates.
pub fn matrix(rng: &mut Rng, rows: usize, columns: usize) -> Array {
    let grid = Grid { dims: vec!["dim_0".into(), "dim_1".into()], shape: vec![rows, columns], coords: Vec::new() };
    Array::new(grid, (0..rows * columns).map(|_| rng.f64()).collect(), None).unwrap()
}

/// `count` pieces of unequal lengths along one axis.
pub fn split(rng: &mut Rng, array: &Array, axis: usize, count: usize) -> Vec<Array> {
    let len = array.grid().shape[axis];
    let mut edges = rng.choose_multiple(1..len, count - 1);
    edges.extend([0, len]);
    edges.sort_unstable();
    edges.windows(2).map(|edge| array.slice(axis, edge[0]..edge[1]).unwrap()).collect()
}

/// Cut along one axis or two. Each slab of the first is cut at its own places along the second.
pub fn cut_at_random(rng: &mut Rng, array: &Array) -> Vec<Array> {
    let mut axes: Vec<usize> = (0..array.grid().dims.len()).collect();
    rng.shuffle(&mut axes);
    axes[..rng.usize(1..=2)].iter().fold(vec![array.clone()], |pieces, &axis| {
        let split = |piece: &Array| {
            let count = rng.usize(1..=piece.grid().shape[axis].min(4));
            split(rng, piece, axis, count)
        };
        pieces.iter().flat_map(split).collect()
    })
}

/// In the format that the name ends in. The variable is `tas`.
pub fn write(array: &Array, path: &Path) {
    let format: Format = path.extension().unwrap().to_str().unwrap().parse().unwrap();
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, dunlin_store::write("tas", &Value::Array(array.clone()), format, &"test".into()).unwrap())
        .unwrap();
}

/// A file that Dunlin wrote.
pub fn read(path: &Path) -> Array {
    let indexed =
        dunlin_store::index(&Selection { pattern: path.to_str().unwrap().into(), options: Default::default() })
            .unwrap();
    let (listing, reader) = (indexed.listing(), indexed.open(0, &[]).unwrap());
    let mut values = Vec::new();
    for block in 0..reader.blocks() {
        let start = values.len();
        values.resize(start + reader.region(block).iter().map(|range| range.len()).product::<usize>(), 0.0);
        reader.read(block, &mut values[start..]).unwrap();
    }
    let grid =
        Grid { dims: listing.forms[0].dims.clone(), shape: reader.shape().into(), coords: listing.coords.clone() };
    Array::new(grid, values, listing.forms[0].units.as_deref().map(Arc::from)).unwrap()
}

/// For each cell that is left once `over` is gone, its values that are not missing.
pub fn samples(array: &Array, over: &[&str]) -> Vec<Vec<f64>> {
    let Grid { dims, shape, .. } = &**array.grid();
    let kept: Vec<usize> = (0..dims.len()).filter(|&axis| !over.contains(&&*dims[axis])).collect();
    let mut samples = vec![Vec::new(); kept.iter().map(|&axis| shape[axis]).product()];
    for (index, &value) in array.view().indexed_iter().filter(|(_, value)| !value.is_nan()) {
        samples[kept.iter().fold(0, |cell, &axis| cell * shape[axis] + index[axis])].push(value);
    }
    samples
}

/// One of `STATISTICS` over some dimensions, without any of Dunlin's kernels.
pub fn reference(statistic: &str, array: &Array, over: &[&str]) -> Vec<f64> {
    let reduce = |sample: Vec<f64>| {
        let (n, sum) = (sample.len() as f64, sample.iter().sum::<f64>());
        match statistic {
            "mean" => sum / n,
            "std" => (sample.iter().map(|x| (x - sum / n).powi(2)).sum::<f64>() / n).sqrt(),
            "sum" => sum,
            "min" => sample.into_iter().reduce(f64::min).unwrap_or(f64::NAN),
            "max" => sample.into_iter().reduce(f64::max).unwrap_or(f64::NAN),
            "count" => n,
            other => panic!("no reference for {other}"),
        }
    };
    samples(array, over).into_iter().map(reduce).collect()
}

/// Relative, or absolute for values below one.
#[track_caller]
pub fn assert_close(got: &[f64], want: &[f64], tolerance: f64, what: &str) {
    assert_eq!(got.len(), want.len(), "{what}");
    for (at, (got, want)) in got.iter().zip(want).enumerate() {
        let agree = (got.is_nan() && want.is_nan()) || (got - want).abs() <= tolerance * want.abs().max(1.0);
        assert!(agree, "{what}: value {at} is {got}, not {want}");
    }
}
