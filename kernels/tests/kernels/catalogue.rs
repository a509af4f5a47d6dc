//! The descriptions against the manual, and against what the functions accept and give.

use dunlin_common::calendar::Calendar;
use dunlin_common::{Coord, Value};
use fastrand::Rng;

use crate::support::*;

#[test]
fn the_manual_lists_exactly_the_described_functions() {
    let manual = include_str!("../../../docs/functions.md");
    let (_, table) = manual.split_once("## All functions").unwrap();
    let listed: Vec<&str> = table.lines().filter(|line| line.starts_with("| `")).collect();
    let row = |function: &dunlin_common::services::Function| {
        let commutes = if function.commutative { "yes" } else { "" };
        format!("| `{}` | {} | {commutes} |", function.signature(), function.summary)
    };
    let described: Vec<String> = dunlin_kernels::describe().iter().map(row).collect();
    assert!(listed == described, "the table should be:\n{}", described.join("\n"));
}

#[test]
fn any_arguments_give_an_error_or_the_described_result() {
    let x = vector(&[1.0, NAN]);
    let plain = [Value::Bool(true), Value::Int(i64::MIN), Value::Number(NAN), text("x"), names(&[]), names(&["x"])];
    let made = [call("set", &[&x]), call("moments", &[&x]), zeros(&[("x", 0)], vec![]), zeros(&[], vec![]), x];
    let (one, whole) = (Value::Int(1), vector(&[1.0, 2.0]));
    let search = call("start_eigen", &[&whole, &one]);
    let for_matrices =
        [field(&search, "trial").clone(), search, call("qr_rows", &[&whole]), call("draw_rows", &[&whole, &one])];
    let days = Coord { calendar: Some(Calendar::NoLeap), ..along("time", &[0.0, 1e8]) };
    let for_groups = [zeros(&[("time", 2)], vec![days]), text("year"), text(""), call("comoments", &[&whole, &whole])];
    let made = made.into_iter().chain(for_matrices).chain(for_groups).chain([Value::Number(0.5), one, whole]);
    let pool: Vec<Option<Value>> = plain.into_iter().chain(made).map(Some).chain([None]).collect();
    let (x, one) = (in_units(&vector(&[1.0, 2.0]), "x"), Value::Int(1));
    let arranged = [
        call("smallest", &[&x, &one, &one, &one]),
        text("x=1"),
        Value::List([x.clone()].into()),
        call("range", &[&one, &text("x")]),
    ];
    let pool: Vec<Option<Value>> = pool
        .into_iter()
        .chain(arranged.into_iter().chain([x, zeros(&[("x", 2), ("y", 2)], vec![])]).map(Some))
        .collect();
    let rng = &mut Rng::with_seed(1);
    for kernel in dunlin_kernels::all() {
        let function = &kernel.description;
        let mut answered = false;
        for attempt in 0..200_000 {
            if answered && attempt >= 3000 {
                break;
            }
            let mut args: Vec<_> = (0..rng.usize(..8)).map(|_| pool[rng.usize(..pool.len())].clone()).collect();
            // Left to chance, many arguments would hardly ever all be of the right kinds.
            for (read, arg) in function.reads().zip(&mut args) {
                let fitting: Vec<&Value> = pool.iter().flatten().filter(|value| read.kind.admits(value)).collect();
                if rng.u8(..4) > 0 {
                    *arg = rng.choice(fitting).cloned();
                }
            }
            let Ok(result) = kernel.call(&args) else { continue };
            answered = true;
            let case = format!("{} of {args:?}", function.name);
            assert!(args.len() <= function.reads().count(), "{case}");
            for (read, arg) in function.reads().zip(&args) {
                assert!(arg.as_ref().map_or(read.optional, |arg| read.kind.admits(arg)), "{case}");
            }
            for write in function.writes() {
                let written = if function.writes().count() > 1 { field(&result, &write.name) } else { &result };
                assert!(write.kind.admits(written), "{case}");
            }
        }
        assert!(answered, "{}", function.name);
    }
}
