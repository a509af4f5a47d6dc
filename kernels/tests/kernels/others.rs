//! Sets, random numbers, sizes and coordinates.

use std::collections::BTreeSet;

use dunlin_common::Value::Int;
use dunlin_common::calendar::Calendar;
use dunlin_common::{Coord, Labels, Value};
use fastrand::Rng;

use crate::support::*;

#[test]
fn sets_combine_as_the_standard_library_does() {
    let rng = &mut Rng::with_seed(1);
    let numbers = |set: &BTreeSet<i8>| set.iter().map(|&x| f64::from(x)).collect::<Vec<_>>();
    for _ in 0..200 {
        let [a, b] = [(); 2].map(|()| (0..rng.usize(..12)).map(|_| rng.i8(-6..6)).collect::<BTreeSet<_>>());
        let [x, y] = [&a, &b].map(|set| call("set", &[&vector(&[numbers(set), vec![NAN], numbers(set)].concat())]));
        for (name, wanted) in [("union", &a | &b), ("intersection", &a & &b), ("difference", &a - &b)] {
            assert_values(&call("members", &[&call(name, &[&x, &y])]), &numbers(&wanted));
        }
    }
}

#[test]
fn an_empty_set_goes_with_either_kind() {
    let [texts, empty, numbers] = [names(&["b", "a", "b"]), names(&[]), Int(1)].map(|x| call("set", &[&x]));
    let equal = |a: &Value, b: &Value| matches!(call("equal", &[a, b]), Value::Bool(true));
    assert_eq!(call("members", &[&texts]).dims().unwrap(), ["a", "b"]);
    assert!(equal(&call("union", &[&empty, &texts]), &texts) && equal(&call("difference", &[&texts, &empty]), &texts));
    assert!(equal(&call("intersection", &[&texts, &empty]), &empty) && !equal(&texts, &empty));
    assert!(equal(&call("difference", &[&texts, &texts]), &empty));
    assert!(failure("union", &[&texts, &numbers]).contains("numbers cannot be combined with a set of texts"));
    assert_values(&call("size", &[&texts]), &[2.0]);
}

#[test]
fn random_numbers_are_uniform_and_fixed_by_seed_and_position() {
    let like = in_units(&zeros(&[("row", 700), ("x", 101)], vec![Coord::along("row", Labels::Positions(0..700))]), "K");
    let all = call("random", &[&like, &Int(1)]);
    assert_eq!((grid_of(&all), units(&all)), (grid_of(&like), "none".into()));
    assert!(values(&all).iter().all(|x| (0.0..1.0).contains(x)));
    assert_close(&call("mean", &[&all]), &[0.5], 0.005, "mean");
    assert_close(&call("std", &[&all]), &[12f64.sqrt().recip()], 0.005, "std");
    let both = call("union", &[&call("set", &[&all]), &call("set", &[&call("random", &[&like, &Int(2)])])]);
    assert_values(&call("size", &[&both]), &[2.0 * 70_700.0]);
    let tail = |x: &Value| Value::Array(x.array().unwrap().slice(0, 600..700).unwrap());
    assert_values(&call("random", &[&tail(&like), &Int(1)]), &values(&tail(&all)));
}

#[test]
fn sizes_and_coordinates() {
    let lat = Coord { attrs: vec![("units".into(), "degrees_north".into())], ..along("lat", &[10.0, 20.0]) };
    let time = Coord { calendar: Some(Calendar::NoLeap), ..along("time", &[0.0]) };
    let member = Coord::along("member", Labels::Texts(vec!["r1".into()]));
    let x = zeros(&[("member", 1), ("time", 1), ("lat", 2), ("x", 3)], vec![member, time, lat]);
    assert_values(&call("size", &[&x]), &[6.0]);
    assert_values(&call("size", &[&x, &text("time,x")]), &[3.0]);
    let lat = call("coord", &[&x, &text("lat")]);
    assert_values(&lat, &[10.0, 20.0]);
    assert_eq!(*grid_of(&lat), grid_of(&x).without(&[0, 1, 3]));
    assert_eq!(units(&lat), "degrees_north");
    assert_values(&call("coord", &[&x, &text("x")]), &[0.0, 1.0, 2.0]);
    for (name, cause) in [("time", "holds times"), ("member", "holds texts"), ("lon", "no coordinate `lon`")] {
        assert!(failure("coord", &[&x, &text(name)]).contains(cause), "{name}");
    }
}

#[test]
fn values_are_counted_and_listed_between_wide_and_narrow_bounds() {
    let rng = &mut Rng::with_seed(1);
    for width in [100, 20, 3] {
        let (samples, cells, edges) = (rng.usize(900..1100), rng.usize(64..140), rng.usize(1..5));
        let mut draw = |count: usize, from: u8, width: u8| -> Vec<f64> {
            (0..count).map(|_| if rng.u8(..20) == 0 { NAN } else { (from + rng.u8(..width)).into() }).collect()
        };
        let (data, limits) = (draw(samples * cells, 0, 100), draw(edges * cells, 50 - width / 2, width));
        let x = array(grid(&[("t", samples), ("x", cells)], vec![]), &data);
        let bounds = array(grid(&[("edge", edges), ("x", cells)], vec![]), &limits);
        let column = |at: usize| data.iter().copied().skip(at % cells).step_by(cells);
        let below = |(at, &limit): (usize, &f64)| column(at).filter(|&value| value < limit).count() as f64;
        let wanted: Vec<f64> = limits.iter().enumerate().map(below).collect();
        assert_values(&call("count_less", &[&x, &bounds, &text("t")]), &wanted);

        let listed = call("smallest", &[&x, &bounds, &Int(100), &Int(1), &text("t")]);
        let least = |(at, &from): (usize, &f64)| column(at).filter(|&value| value >= from).fold(NAN, f64::min);
        let wanted: Vec<f64> = limits.iter().enumerate().map(least).collect();
        assert_values(field(&listed, "values"), &wanted);
        let equal = |(at, &least): (usize, &f64)| column(at).filter(|&value| value == least).count() as f64;
        assert_values(field(&listed, "counts"), &wanted.iter().enumerate().map(equal).collect::<Vec<_>>());
    }
}
