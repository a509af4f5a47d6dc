//! `lstsq`, `svd` and `kmeans`, which all work on whole rows.

use dunlin_common::Array;
use fastrand::Rng;

use super::reference::{self, Rows};
use super::{holding, remade, scatter, texts, warns};
use crate::fixtures::{self, assert_close};
use crate::real::harness::{Shell, deal, federation};

/// Along `time` and `lat`, so that it can be cut both ways.
fn labelled(rng: &mut Rng, rows: usize, columns: usize, missing: f64) -> Array {
    let cube = fixtures::cube(rng, [rows, columns, 1], missing);
    Array::new(cube.grid().without(&[2]), cube.values().iter().map(|x| x - 278.0).collect(), cube.units.clone())
        .unwrap()
}

fn complete_rows(matrix: &Array) -> Rows {
    let rows = matrix.values().chunks(matrix.grid().shape[1]);
    rows.filter(|row| !row.iter().any(|x| x.is_nan())).map(Vec::from).collect()
}

fn check(shell: &Shell, data: &str, matrix: &Array, rng: &mut Rng) {
    let (rows, width) = (complete_rows(matrix), matrix.grid().shape[1]);
    let run = shell.run(&["svd", data]);
    let modes = reference::svd(&rows);
    assert_close(
        shell.output(&run, "values").values(),
        &Vec::from_iter(modes.iter().map(|mode| mode.value)),
        1e-12,
        data,
    );
    let vectors: Vec<f64> = modes.into_iter().flat_map(|mode| mode.vector).collect();
    assert_close(shell.output(&run, "vectors").values(), &vectors, 1e-9, data);
    assert_eq!(warns(&run, "left out"), rows.len() < matrix.grid().shape[0], "{data}");

    let (target, intercept) = (rng.usize(..width), rng.bool());
    let args = ["lstsq", data, &format!("target={target}"), &format!("intercept={intercept}")];
    let mut predictors = rows.clone();
    let wanted: Vec<f64> = predictors.iter_mut().map(|row| row.remove(target)).collect();
    predictors.iter_mut().for_each(|row| drop(row.splice(..0, intercept.then_some(1.0))));
    if rows.len() < predictors[0].len() {
        shell.run_fails(&args, &["cannot determine"]);
    } else {
        let got = shell.output(&shell.run(&args), "coefficients");
        assert_close(got.values(), &reference::lstsq(&predictors, &wanted), 1e-9, data);
    }

    let k = rng.usize(1..=rows.len().min(11));
    let run = shell.run(&["kmeans", data, &format!("k={k}"), "start=first", "tolerance=0", "rounds=4"]);
    assert_close(shell.output(&run, "centres").values(), &reference::kmeans(&rows, k, 4).concat(), 1e-12, data);
    assert_eq!(run["outputs"]["rounds"]["value"], 4);

    let alone = holding(std::slice::from_ref(matrix), "npy");
    let [cut, whole] = [(shell, data), (&alone, "data=0.npy")]
        .map(|(shell, data)| shell.output(&shell.run(&["kmeans", data, &format!("k={k}"), "rounds=0"]), "centres"));
    assert_eq!(cut.values(), whole.values(), "{data}: the start depends on the cut");
}

#[test]
fn any_cut_gives_the_answers_of_the_whole() {
    let sites = federation();
    for seed in 0..10 {
        let rng = &mut Rng::with_seed(seed);
        let (rows, columns) = if seed % 5 == 4 { (4, 9) } else { (rng.usize(30..300), rng.usize(2..11)) };
        let matrix = labelled(rng, rows, columns, [0.0, 0.02][seed as usize % 2]);
        check(&sites[seed as usize % 3], &scatter(rng, &sites, &format!("cut{seed}"), &matrix), &matrix, rng);
    }
}

#[test]
fn empty_and_short_pieces_count_and_only_factors_move() {
    let (sites, rng) = (federation(), &mut Rng::with_seed(1));
    let matrix = remade(&fixtures::matrix(rng, 2000, 5), |at, x| if at == 6 { f64::NAN } else { x });
    let pieces =
        [0..0, 0..1, 1..2, 2..2, 2..5, 5..700, 700..1300, 1300..2000].map(|rows| matrix.slice(0, rows).unwrap());
    deal(&sites, "tall", "npy", &pieces, |number| number % 3);
    check(&sites[1], "data=tall", &matrix, rng);
    let moved = sites[0].run(&["lstsq", "data=tall"])["stats"]["bytes_between_sites"].as_u64().unwrap();
    assert!(moved < 2 * 1000, "{moved}");
}

#[test]
fn lstsq_finds_its_target_by_name_and_names_the_column_at_fault() {
    let shell = Shell::new();
    let line = |x: i32| format!("s{x},{x},{},{},7,{}\n", x * x, 3 + 2 * x - x * x, 1 - x);
    shell.save("t.csv", &format!("site,x,0,y,flat,other\n{}", String::from_iter((0..9).map(line))));
    let fit = |args: &[&str]| shell.output(&shell.run(&[&["lstsq"], args].concat()), "coefficients");
    let last = fit(&["data=t.csv#x,0,y"]);
    assert_close(last.values(), &[3.0, 2.0, -1.0], 1e-12, "the last");
    assert_eq!(texts(&last, "coefficient"), ["intercept", "x", "0"]);
    for (target, names) in
        [("0", ["intercept", "x", "y"]), ("1", ["intercept", "x", "y"]), ("X", ["intercept", "0", "y"])]
    {
        assert_eq!(texts(&fit(&["data=t.csv#x,0,y", &format!("target={target}")]), "coefficient"), names);
    }
    shell.run_fails(&["lstsq", "data=t.csv#x,flat,y"], &["rank-deficient", "`flat`"]);
    shell.run_fails(&["lstsq", "data=t.csv#x,0,other,y"], &["rank-deficient", "`other`"]);
    shell.run_fails(&["lstsq", "data=t.csv", "target=site"], &["no column of numbers `site`"]);
    shell.run_fails(&["lstsq", "data=t.csv#x,y", "target=2"], &["no column of numbers `2`"]);

    let run = shell.run(&["distinct", "data=t.csv#site"]);
    assert_eq!(run["outputs"]["count"]["value"], 9);
    let listed = std::fs::read(shell.path(run["outputs"]["values"]["file"].as_str().unwrap())).unwrap();
    assert!(listed.windows(2).any(|text| text == b"s8"));
}

#[test]
fn the_default_start_finds_every_cluster_however_small_and_far_from_zero() {
    for seed in 0..4 {
        let rng = &mut Rng::with_seed(seed);
        let cluster = |row: usize| if row < 3 { 11 } else { row % 11 };
        let place = |at: usize, x: f64| 1e9 + x + if at % 12 == cluster(at / 12) { 20.0 } else { 0.0 };
        let matrix = remade(&fixtures::matrix(rng, 1500, 12), place);
        let shell = holding(&fixtures::split(rng, &matrix, 0, 4), "npy");
        let run = shell.run(&["kmeans", "data=*.npy", "k=12"]);
        let peaks = shell.output(&run, "centres").values().iter().map(|&x| x > 1e9 + 20.0).collect::<Vec<_>>();
        let mut found: Vec<usize> = (0..peaks.len()).filter(|&at| peaks[at]).map(|at| at % 12).collect();
        found.sort_unstable();
        assert_eq!((found, warns(&run, "still moving")), ((0..12).collect(), false), "seed {seed}");
    }
}

#[test]
fn kmeans_settles_ties_keeps_empty_clusters_and_says_what_is_wrong() {
    let rows = [1.0, 1.0, 0.0, 2.0, 2.0, 0.0];
    let shell = holding(&[remade(&fixtures::matrix(&mut Rng::with_seed(0), 6, 1), |at, _| rows[at])], "npy");
    let run = shell.run(&["kmeans", "data=0.npy", "k=3", "start=first", "rounds=1"]);
    assert_eq!(shell.output(&run, "centres").values(), [1.5, 1.0, 0.0]);
    assert!(warns(&run, "still moving"));
    let run = shell.run(&["kmeans", "data=0.npy", "k=3", "start=first"]);
    assert_eq!(
        (shell.output(&run, "centres").values(), &run["outputs"]["rounds"]["value"]),
        (&[2.0, 1.0, 0.0][..], &3.into())
    );
    shell.run_fails(&["kmeans", "data=0.npy", "k=4"], &["fewer than `k` different rows"]);
    shell.run_fails(&["kmeans", "data=0.npy", "k=7", "start=first"], &["fewer than `k` rows"]);
    shell.run_fails(&["kmeans", "data=0.npy", "k=0"], &["`k` is at least 1"]);
    shell.run_fails(&["kmeans", "data=0.npy", "k=2", "start=best"], &["`spread` or `first`"]);
}
