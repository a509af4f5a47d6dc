//! The workflows on matrices and sets, on random cuts at three sites, against plain loops.

mod eof;
mod reference;
mod rows;

use dunlin_common::{Array, Labels};
use fastrand::Rng;
use serde_json::Value;

use super::harness::{Shell, Site, deal, federation};
use crate::fixtures;

/// Publishes an array under `name`, cut at random; or, now and then, in one piece.
fn scatter(rng: &mut Rng, sites: &[Site], name: &str, array: &Array) -> String {
    let mut pieces = if rng.u8(..8) == 0 { vec![array.clone()] } else { fixtures::cut_at_random(rng, array) };
    rng.shuffle(&mut pieces);
    let holders: Vec<usize> = (0..pieces.len()).map(|number| if number == 0 { 0 } else { rng.usize(..3) }).collect();
    deal(sites, name, "nc", &pieces, |number| holders[number]);
    format!("data={name}")
}

/// A shell whose folder holds these pieces.
fn holding(pieces: &[Array], extension: &str) -> Shell {
    let shell = Shell::new();
    for (number, piece) in pieces.iter().enumerate() {
        fixtures::write(piece, &shell.path(&format!("{number}.{extension}")));
    }
    shell
}

/// Each value from its position in row-major order and what it was.
fn remade(array: &Array, mut value: impl FnMut(usize, f64) -> f64) -> Array {
    let values = array.values().iter().enumerate().map(|(at, &old)| value(at, old)).collect();
    Array::new(array.grid().clone(), values, array.units.clone()).unwrap()
}

fn warns(run: &Value, words: &str) -> bool {
    run["warnings"].as_array().unwrap().iter().any(|warning| warning.as_str().unwrap().contains(words))
}

fn texts(array: &Array, name: &str) -> Vec<String> {
    let Labels::Texts(texts) = &array.grid().coord(name).unwrap().labels else { panic!("{:?}", array.grid()) };
    texts.clone()
}

#[test]
fn distinct_values_and_set_algebra_agree_with_the_standard_library() {
    let sites = federation();
    for seed in 0..3 {
        let rng = &mut Rng::with_seed(seed);
        let [(a, ours), (b, theirs)] = [("a", -40), ("b", -10)].map(|(name, least)| {
            let cube =
                remade(&fixtures::cube(rng, [6, 4, 3], 0.2), |_, x| 0.0 * x + f64::from(rng.i8(least..least + 60)));
            scatter(rng, &sites, &format!("{name}{seed}"), &cube);
            let members = cube.values().iter().filter(|x| !x.is_nan()).map(|&x| x as i8);
            (format!("{name}{seed}"), members.collect::<std::collections::BTreeSet<i8>>())
        });
        let both = [format!("data={a}"), format!("other={b}")];
        for (workflow, given, want) in [
            ("distinct", 1, ours.clone()),
            ("union", 2, &ours | &theirs),
            ("intersection", 2, &ours & &theirs),
            ("difference", 2, &ours - &theirs),
        ] {
            let run = sites[1].run(&[workflow, &both[0], &both[1]][..=given]);
            assert_eq!(run["outputs"]["count"]["value"], want.len(), "{workflow}");
            assert_eq!(sites[1].output(&run, "values").values(), Vec::from_iter(want.into_iter().map(f64::from)));
        }
    }
}
