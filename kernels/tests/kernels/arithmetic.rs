//! Cell-by-cell functions: broadcasting, coordinates, plain numbers, logic and units.

use std::sync::Arc;

use dunlin_common::Value::{Bool, Int, Number};
use dunlin_common::calendar::Calendar;
use dunlin_common::{Coord, Labels, Value};
use fastrand::Rng;

use crate::support::*;

fn assert_subtracts(a: &Value, b: &Value, case: &str) {
    let result = call("subtract", &[a, b]);
    let (grid, first) = (grid_of(&result), grid_of(a));
    let others = grid_of(b).dims.iter().filter(|dim| !first.dims.contains(dim)).cloned().collect();
    assert_eq!(grid.dims, [first.dims.clone(), others].concat(), "{case}");
    assert_eq!(grid.coords[..first.coords.len()], first.coords, "{case}");
    grid.check().unwrap();
    let wanted: Vec<f64> = spread(a, &grid).iter().zip(spread(b, &grid)).map(|(a, b)| a - b).collect();
    assert_close(&result, &wanted, 0.0, case);
}

#[test]
fn operands_meet_by_name_and_label() {
    for seed in 0..400 {
        let rng = &mut Rng::with_seed(seed);
        let dims = random_dims(rng);
        let [a, b, c] = [(); 3].map(|()| {
            let own = some_of(rng, &dims);
            random_labelled(rng, &own)
        });
        assert_subtracts(&a, &b, &format!("seed {seed}"));

        let result = call("where", &[&call("greater", &[&c, &Int(0)]), &a, &b]);
        let [a, b, c] = [a, b, c].map(|operand| spread(&operand, &grid_of(&result)));
        let pick = |at: usize| c[at].partial_cmp(&0.0).map_or(NAN, |order| if order.is_gt() { a[at] } else { b[at] });
        assert_close(&result, &(0..c.len()).map(pick).collect::<Vec<_>>(), 0.0, &format!("seed {seed}"));
    }
}

#[test]
fn large_operands_meet_across_tiles_and_tasks() {
    let rng = &mut Rng::with_seed(1);
    let (t, y, x) = (("t", 5), ("y", 11), ("x", 1500));
    let a = random_labelled(rng, &[t, y, x]);
    for dims in [&[x][..], &[y], &[x, t], &[t, y, x], &[]] {
        assert_subtracts(&a, &random_labelled(rng, dims), &format!("{dims:?}"));
    }
}

#[test]
fn unchanged_grids_and_coordinates_stay_shared() {
    let a = zeros(&[("t", 2), ("x", 2)], vec![along("x", &[1.0, 2.0])]);
    let near = zeros(&[("x", 2)], vec![along("x", &[2.0001, 1.0])]);
    for operands in [[&a, &a], [&a, &near], [&Int(2), &a], [&a, &Int(2)]] {
        assert!(Arc::ptr_eq(&grid_of(&call("add", &operands)), &grid_of(&a)));
    }
    for result in [call("add", &[&zeros(&[("z", 3)], vec![]), &a]), call("sum", &[&a, &text("t")])] {
        assert!(Arc::ptr_eq(&grid_of(&result).coords[0], &grid_of(&a).coords[0]));
    }
}

#[test]
fn disagreement_names_the_dimension_and_both_extents() {
    let on = |coord: Coord| zeros(&[("x", coord.labels.len())], vec![coord]);
    let a = on(along("x", &[0.0, 1.0, 2.0]));
    let dated = Coord { calendar: Some(Calendar::NoLeap), ..along("x", &[0.0, 1.0, 2.0]) };
    for (b, ending) in [
        (on(Coord::along("x", Labels::Positions(3..6))), "and 3 to 5 (3 values) on the other"),
        (on(along("x", &[0.0, 1.5, 2.0])), "; 1 faces 1.5"),
        (on(dated), "; one is without units, and the other in the noleap calendar"),
        (vector(&[1.0]), "and length 1 on the other"),
    ] {
        let message = failure("add", &[&a, &b]);
        assert!(message.starts_with("the operands disagree along `x`: 0 to 2 (3 values) on one side"), "{message}");
        assert!(message.ends_with(ending), "{message}");
    }
    assert_eq!(grid_of(&call("add", &[&vector(&[1.0; 3]), &a])), grid_of(&a));
    let [wide, tall] = ["x", "y"].map(|dim| zeros(&[(dim, 50_000)], vec![]));
    assert!(failure("add", &[&wide, &tall]).contains("over the limit"));
}

#[test]
fn other_coordinates_must_agree_or_are_dropped() {
    let coord = |name: &str, dims: &Dims, labels: &[f64]| {
        let grid = grid(dims, vec![]);
        Coord { dims: grid.dims, shape: grid.shape, ..along(name, labels) }
    };
    let kept = |a: &Value, b: &Value| -> Vec<String> {
        grid_of(&call("add", &[a, b])).coords.iter().map(|coord| coord.name.clone()).collect()
    };
    let (yx, xy) = ([("y", 2), ("x", 2)], [("x", 2), ("y", 2)]);
    let a = zeros(&yx, vec![along("y", &[0.0, 1.0]), coord("lat", &yx, &[1.0, 2.0, 3.0, 4.0])]);
    let turned = zeros(&xy, vec![along("y", &[1.0, 0.0]), coord("lat", &xy, &[3.0, 1.0, 4.0, 2.0])]);
    assert_eq!(kept(&a, &turned), ["y", "lat"]);
    let moved = zeros(&yx, vec![coord("lat", &yx, &[1.0, 2.0, 3.0, 5.0])]);
    assert!(failure("add", &[&a, &moved]).contains("in the coordinate `lat`"));

    let [a, b] = [1.0, 2.0].map(|label| {
        let time = Coord { calendar: Some(Calendar::NoLeap), ..along("t", &[0.0]) };
        let scalars = [coord("member", &[], &[label]), coord("height", &[], &[2.0])];
        zeros(&[("t", 1)], [[time, coord("lead", &[("t", 1)], &[label])], scalars].concat())
    });
    assert_eq!(kept(&a, &b), ["t", "height"]);
    assert!(kept(&zeros(&[], vec![coord("x", &[], &[7.0])]), &vector(&[1.0])).is_empty());
}

#[test]
fn plain_numbers_stay_plain_and_whole_where_they_can() {
    for (name, args, wanted) in [
        ("add", &[Int(2), Bool(true)][..], Int(3)),
        ("add", &[Int(i64::MAX), Int(1)], Number(2f64.powi(63))),
        ("subtract", &[Int(2), Number(0.5)], Number(1.5)),
        ("multiply", &[Int(1 << 40), Int(1 << 40)], Number(2f64.powi(80))),
        ("divide", &[Int(6), Int(3)], Number(2.0)),
        ("remainder", &[Int(-7), Int(3)], Int(2)),
        ("remainder", &[Int(7), Int(-3)], Int(-2)),
        ("remainder", &[Int(i64::MIN), Int(-1)], Int(0)),
        ("remainder", &[Int(1), Int(0)], Number(NAN)),
        ("remainder", &[Number(-7.5), Int(2)], Number(0.5)),
        ("remainder", &[Number(4.0), Int(-2)], Number(-0.0)),
        ("power", &[Int(3), Int(2)], Number(9.0)),
        ("power", &[Int(4), Number(-0.5)], Number(0.5)),
        ("power", &[Number(NAN), Int(0)], Number(NAN)),
        ("minimum", &[Int(3), Int(2)], Int(2)),
        ("maximum", &[Int(3), Int(2)], Int(3)),
        ("negate", &[Int(i64::MIN)], Number(2f64.powi(63))),
        ("abs", &[Int(-3)], Int(3)),
        ("sqrt", &[Int(-1)], Number(NAN)),
        ("exp", &[Int(1)], Number(1f64.exp())),
        ("log", &[Int(0)], Number(-INF)),
        ("less", &[Int(1 << 60), Int((1 << 60) + 1)], Bool(true)),
        ("less", &[Int(1), Number(NAN)], Number(NAN)),
        ("equal", &[text("a"), text("a")], Bool(true)),
        ("not_equal", &[text("a"), text("a")], Bool(false)),
        ("not", &[Bool(false)], Bool(true)),
        ("where", &[Bool(false), Int(1), Int(2)], Int(2)),
        ("where", &[Number(NAN), Int(1), Int(2)], Number(NAN)),
    ] {
        let got = call(name, &args.iter().collect::<Vec<_>>());
        assert_eq!(format!("{got:?}"), format!("{wanted:?}"), "{name} of {args:?}");
    }
    assert_eq!(failure("equal", &[&text("1"), &Int(1)]), "text cannot be compared with a number");
}

#[test]
fn missing_values_follow_the_truth_tables() {
    let a = vector(&[0.0, 0.0, 0.0, 1.0, 1.0, 1.0, NAN, NAN, NAN]);
    let b = vector(&[0.0, 1.0, NAN, 0.0, 1.0, NAN, 0.0, 1.0, NAN]);
    let table = |table: &str| table.chars().map(|c| c.to_digit(2).map_or(NAN, f64::from)).collect::<Vec<_>>();
    for (name, wanted) in [
        ("and", "00001?0??"),
        ("or", "01?111?1?"),
        ("less", "01?00????"),
        ("less_equal", "11?01????"),
        ("greater", "00?10????"),
        ("greater_equal", "10?11????"),
        ("equal", "10?01????"),
        ("not_equal", "01?10????"),
        ("minimum", "00001101?"),
        ("maximum", "01011101?"),
        ("power", "10?11????"),
    ] {
        assert_close(&call(name, &[&a, &b]), &table(wanted), 0.0, name);
    }
    assert_values(&call("not", &[&a]), &table("111000???"));
    assert_values(&call("missing", &[&a]), &table("000000111"));
}

#[test]
fn units_follow_values() {
    let [k, celsius, speed] = ["kelvin", "degC", "m/s"].map(|units| in_units(&vector(&[1.0, 2.0]), units));
    for (name, args, wanted) in [
        ("add", &[&Int(1), &k][..], "kelvin"),
        ("divide", &[&speed, &Int(2)], "m/s"),
        ("multiply", &[&k, &speed], "kelvin m s-1"),
        ("power", &[&speed, &Int(3)], "m3 s-3"),
        ("power", &[&speed, &Number(1.5)], "none"),
        ("where", &[&speed, &k, &Int(0)], "kelvin"),
        ("less", &[&k, &k], "none"),
        ("log", &[&k], "none"),
        ("abs", &[&k], "kelvin"),
        ("std", &[&speed], "m/s"),
        ("count", &[&k], "none"),
        ("dot", &[&k, &k], "kelvin2"),
    ] {
        assert_eq!(units(&call(name, args)), wanted, "{name}");
    }
    for name in ["add", "subtract", "minimum", "maximum", "less", "equal"] {
        assert_eq!(failure(name, &[&k, &celsius]), "the units `kelvin` and `degC` differ");
    }
    for spelling in ["K", "1", "%", "kg m-2 s-1"] {
        let part = call("moments", &[&in_units(&k, spelling)]);
        let all = call("merge_moments", &[&part, &part]);
        assert_eq!(units(field(&all, "mean")), spelling);
        assert_eq!(units(&call("sqrt", &[&call("divide", &[field(&all, "m2"), field(&all, "n")])])), spelling);
    }
}
