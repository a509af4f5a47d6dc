//! The store's tests, on real files.

mod damage;
mod grib;
mod outputs;
mod patterns;
mod publishing;
mod python;
mod round_trip;
#[path = "../../../tests/dunlin/skip.rs"]
mod skip;
mod tables;
mod zarr;

use std::path::Path;
use std::sync::Arc;

use dunlin_common::calendar::Calendar;
use dunlin_common::options::{FileOptions, Holds};
use dunlin_common::pieces::Part;
use dunlin_common::{Array, Coord, Grid, Labels, Result, Value};
use dunlin_store::{Format, Indexed, Selection};
use ndarray::{ArrayD, ArrayViewD, Slice};

fn index_as(folder: &Path, pattern: &str, as_set: bool) -> Result<Indexed> {
    index_with(
        folder,
        pattern,
        FileOptions { holds: if as_set { Holds::Set } else { Holds::Array }, ..Default::default() },
    )
}

fn index_with(folder: &Path, pattern: &str, options: FileOptions) -> Result<Indexed> {
    dunlin_store::index(&Selection { pattern: format!("{}/{pattern}", folder.display()), options })
}

fn index(folder: &Path, pattern: &str) -> Result<Indexed> {
    index_as(folder, pattern, false)
}

fn error_of<T>(outcome: Result<T>) -> String {
    outcome.err().expect("an error").to_string()
}

fn read(part: &dyn Part, piece: usize) -> Result<Vec<f64>> {
    read_columns(part, piece, &[])
}

/// A piece's values, from blocks that must cover each cell exactly once.
fn read_columns(part: &dyn Part, piece: usize, columns: &[String]) -> Result<Vec<f64>> {
    let reader = part.open(piece, columns)?;
    let mut whole = ArrayD::<f64>::zeros(reader.shape());
    let mut visits = ArrayD::<u8>::zeros(reader.shape());
    for block in 0..reader.blocks() {
        let region = reader.region(block);
        let shape: Vec<usize> = region.iter().map(|range| range.len()).collect();
        let mut values = vec![-12345.0; shape.iter().product()];
        reader.read(block, &mut values)?;
        let within = |axis: ndarray::AxisDescription| Slice::from(region[axis.axis.index()].clone());
        whole.slice_each_axis_mut(within).assign(&ArrayViewD::from_shape(shape, &values).unwrap());
        visits.slice_each_axis_mut(within).mapv_inplace(|count| count + 1);
    }
    reader.finish()?;
    assert!(visits.iter().all(|&count| count == 1));
    Ok(whole.into_raw_vec_and_offset().0)
}

#[track_caller]
fn assert_same(got: &[f64], expected: &[f64], what: &str) {
    assert_eq!(got.len(), expected.len(), "{what}");
    for (cell, (a, b)) in got.iter().zip(expected).enumerate() {
        assert!(a == b || (a.is_nan() && b.is_nan()), "{what}: cell {cell} is {a}, not {b}");
    }
}

fn save(folder: &Path, file: &str, array: &Array) {
    let path = folder.join(file);
    let format: Format = path.extension().unwrap().to_str().unwrap().parse().unwrap();
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, dunlin_store::write("tas", &Value::Array(array.clone()), format, &"a test".into()).unwrap())
        .unwrap();
}

/// Two days at three stations, with every kind of coordinate.
fn sample(first_day: f64) -> Array {
    let units = |text: &str| vec![("units".to_owned(), text.to_owned())];
    let days = Labels::Numbers(vec![first_day * 86_400.0, (first_day + 1.5) * 86_400.0]);
    let coords = [
        Coord {
            calendar: Some(Calendar::Days360),
            bounds: [-0.5, 0.5, 0.5, 2.0].map(|day| (first_day + day) * 86_400.0).into(),
            attrs: units("days since 1850-01-01"),
            ..Coord::along("time", days)
        },
        Coord::along("station", Labels::Texts(["Montréal", "=1+1", "a,b"].map(Into::into).into())),
        Coord { name: "lat".into(), ..Coord::along("station", Labels::Numbers(vec![45.5, -3.0, 0.1])) },
        Coord { dims: vec![], shape: vec![], attrs: units("m"), ..Coord::along("height", Labels::Numbers(vec![2.0])) },
    ];
    let grid =
        Grid { dims: vec!["time".into(), "station".into()], shape: vec![2, 3], coords: coords.map(Arc::new).into() };
    Array::new(grid, vec![first_day, -2.5, f64::NAN, 1e300, 0.0, 7.0], Some("K".into())).unwrap()
}
