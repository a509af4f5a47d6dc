//! Picking, joining and converting.

use dunlin_common::{Coord, Labels, Value};

use crate::support::*;

fn texts(name: &str, dim: &str, labels: &[&str]) -> Coord {
    Coord { name: name.into(), ..Coord::along(dim, Labels::Texts(labels.iter().map(|&label| label.into()).collect())) }
}

fn table(keys: Vec<Coord>, columns: &[&str], values: &[f64]) -> Value {
    let dims = [("row", values.len() / columns.len()), ("column", columns.len())];
    array(grid(&dims, [keys, vec![texts("column", "column", columns)]].concat()), values)
}

fn labels(value: &Value, name: &str) -> Vec<String> {
    let coord = grid_of(value).coord(name).unwrap().clone();
    (0..coord.labels.len()).map(|at| coord.label(at)).collect()
}

#[test]
fn a_join_keeps_every_row_on_the_left() {
    let days = table(vec![texts("Station", "row", &["b", "a", "", "c", "b"])], &["t"], &[1.0, 2.0, 3.0, 4.0, 5.0]);
    let keys = vec![texts("station", "row", &["a", "b", ""]), texts("land", "row", &["Chad", "Peru", "Fiji"])];
    let stations = table(keys, &["t", "height"], &[7.0, 10.0, 8.0, 20.0, 9.0, 30.0]);
    let joined = call("join", &[&days, &stations, &text("station")]);
    assert_eq!(
        [labels(&joined, "column"), labels(&joined, "land")],
        [&["t", "t_other", "height"][..], &["Peru", "Chad", "", "", "Peru"]]
    );
    assert_values(&call("column", &[&joined, &text("HEIGHT")]), &[20.0, 10.0, NAN, NAN, 20.0]);
    assert_values(&call("column", &[&joined, &Value::Int(0)]), &[1.0, 2.0, 3.0, 4.0, 5.0]);
    assert!(failure("join", &[&stations, &days, &text("station")]).contains("several rows with Station=b"));
    let by_numbers = table(vec![], &["station", "x"], &[1.0, 2.0]);
    assert!(failure("join", &[&days, &by_numbers, &text("station")]).contains("as text"));
}

#[test]
fn arrays_go_end_to_end_however_they_lie() {
    let a = array(grid(&[("t", 1), ("x", 2)], vec![along("t", &[5.0]), along("x", &[0.5, 1.5])]), &[1.0, 2.0]);
    let b = array(
        grid(&[("x", 2), ("t", 2)], vec![along("t", &[6.0, 7.0]), along("x", &[1.5, 0.5])]),
        &[4.0, 6.0, 3.0, 5.0],
    );
    let list = |items: &[&Value]| Value::List(items.iter().copied().cloned().collect());
    let joined = call("concat", &[&list(&[&a, &b]), &text("t")]);
    assert_values(&joined, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    assert_eq!(labels(&joined, "t"), ["5", "6", "7"]);
    assert_eq!(grid_of(&call("concat", &[&list(&[&a, &a]), &text("run")])).describe(), "run: 2, t: 1, x: 2");
    assert!(failure("concat", &[&list(&[&a, &b]), &text("x")]).contains("disagree along `t`"));
    assert!(failure("concat", &[&list(&[&in_units(&a, "K"), &in_units(&a, "degC")]), &text("t")]).contains("differ"));
}

#[test]
fn a_range_of_longitudes_may_cross_the_meridian() {
    let x = array(grid(&[("lon", 4)], vec![along("lon", &[0.0, 90.0, 180.0, 270.0])]), &[1.0, 2.0, 3.0, 4.0]);
    let part = call("select", &[&x, &text("lon=-100..100")]);
    assert_eq!(
        (values(&part), labels(&part, "lon")),
        (vec![4.0, 1.0, 2.0], vec!["-90".into(), "0".into(), "90".into()])
    );
    assert_values(&call("select", &[&x, &text("lon=10..20")]), &[]);
}

#[test]
fn units_are_converted_only_when_asked() {
    let celsius = call("convert", &[&in_units(&vector(&[303.15, NAN]), "K"), &text("degC")]);
    assert_close(&celsius, &[30.0, NAN], 1e-13, "celsius");
    assert_eq!(units(&celsius), "degC");
    assert!(failure("convert", &[&vector(&[1.0]), &text("K")]).contains("no units"));
    let latitude = in_units(&vector(&[60.0]), "degrees_north");
    assert!(failure("cos", &[&latitude]).contains("must be in radians"));
    assert_close(&call("cos", &[&call("convert", &[&latitude, &text("rad")])]), &[0.5], 1e-15, "the cosine");
}
