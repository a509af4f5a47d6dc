//! What is written reads back the same.

use std::sync::Arc;

use dunlin_common::calendar::Calendar;
use dunlin_common::pieces::Part;
use dunlin_common::{Array, Coord, Grid, Labels, Set, Value};
use dunlin_store::{Format, write};

use crate::{assert_same, error_of, index, index_as, read, sample, save};

fn read_back(array: &Array, file: &str) -> Grid {
    let folder = tempfile::tempdir().unwrap();
    save(folder.path(), file, array);
    let indexed = index(folder.path(), file).unwrap();
    let listing = indexed.listing();
    assert_same(&read(&indexed, 0).unwrap(), array.values(), file);
    if file.ends_with(".nc") {
        assert_eq!(listing.forms[0].units.as_deref(), array.units.as_deref());
    }
    let coords = listing.pieces[0].coords.iter().map(|&coord| listing.coords[coord].clone()).collect();
    Grid { dims: listing.forms[0].dims.clone(), shape: listing.pieces[0].shape.clone(), coords }
}

#[test]
fn every_kind_of_coordinate_survives() {
    assert_eq!(read_back(&sample(3.0), "a.nc"), **sample(3.0).grid());
    let empty = sample(3.0).slice(0, 0..0).unwrap().slice(1, 0..0).unwrap();
    assert_eq!(read_back(&empty, "a.nc"), **empty.grid());
}

#[test]
fn arrays_of_any_shape_survive() {
    let mut rng = fastrand::Rng::with_seed(2);
    let mut shapes = vec![vec![], vec![0], vec![3, 0], vec![70_001], vec![2, 40_000], vec![50, 33, 41]];
    shapes.extend((0..30).map(|_| (0..rng.usize(..5)).map(|_| rng.usize(..6)).collect()));
    for shape in shapes {
        let values = (0..shape.iter().product()).map(|_| if rng.bool() { rng.f64() } else { f64::NAN }).collect();
        let dims = (0..shape.len()).map(|axis| format!("dim_{axis}")).collect();
        let array = Array::new(Grid { dims, shape, coords: Vec::new() }, values, None).unwrap();
        assert_eq!(read_back(&array, "a.nc"), **array.grid());
        assert_eq!(read_back(&array, "a.npy"), **array.grid());
    }
}

#[test]
fn times_survive_even_units_too_coarse_for_them() {
    let mut rng = fastrand::Rng::with_seed(3);
    for units in ["days since 0001-01-01", "hours since 2000-01-01 06:00 +01:00", "K"] {
        let times = Labels::Numbers((0..50).map(|_| rng.i32(..) as f64 + rng.u8(..4) as f64 / 4.0).collect());
        let attrs = vec![("units".into(), units.into())];
        let time = Coord { calendar: Some(Calendar::Julian), attrs, ..Coord::along("time", times) };
        let grid = Grid { dims: vec!["time".into()], shape: vec![50], coords: vec![Arc::new(time.clone())] };
        let back = read_back(&Array::new(grid, vec![0.0; 50], None).unwrap(), "a.nc");
        assert_eq!((&back.coords[0].labels, back.coords[0].calendar), (&time.labels, time.calendar));
    }
}

#[test]
fn sets_survive() {
    let folder = tempfile::tempdir().unwrap();
    for set in [Set::of_numbers([3.0, -1.0]), Set::of_texts(["b", "ä"]), Set::of_numbers([])] {
        let bytes = write("ids", &Value::Set(set.clone()), Format::NetCdf, &"".into()).unwrap();
        std::fs::write(folder.path().join("a.nc"), bytes).unwrap();
        assert_eq!(index_as(folder.path(), "a.nc", true).unwrap().read_set(0).unwrap(), set);
    }
}

#[test]
fn csv_has_a_row_for_each_cell_and_no_formulas() {
    let csv = |value: Value| String::from_utf8(write("tas", &value, Format::Csv, &"".into()).unwrap()).unwrap();
    let expected = "time,station,lat,height,tas
1970-01-01,Montréal,45.5,2,0
1970-01-01,'=1+1,-3,2,-2.5
1970-01-01,\"a,b\",0.1,2,
1970-01-02T12:00:00,Montréal,45.5,2,1e300
1970-01-02T12:00:00,'=1+1,-3,2,0
1970-01-02T12:00:00,\"a,b\",0.1,2,7
";
    assert_eq!(csv(Value::Array(sample(0.0))), expected);
    assert_eq!(csv(Value::Int(4)), "tas\n4\n");
    assert_eq!(csv(Value::List([Value::Text("@x".into())].into())), "member,tas\n0,'@x\n");
}

#[test]
fn what_a_format_cannot_hold_is_refused() {
    for name in ["time", "lat"] {
        assert!(error_of(write(name, &Value::Array(sample(0.0)), Format::NetCdf, &"".into())).contains("another name"));
    }
    assert!(error_of(write("x", &Value::Text("a".into()), Format::Npy, &"".into())).contains("use nc or csv"));
    let mixed = Value::List([Value::Int(1), Value::Text("a".into())].into());
    assert!(error_of(write("x", &mixed, Format::Csv, &"".into())).contains("only numbers or only texts"));
}
