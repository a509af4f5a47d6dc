//! `eof`: any cut, either side the longer, weights, gaps, and spectra that are hard to converge on.

use std::f64::consts::PI;

use dunlin_common::Array;
use fastrand::Rng;

use super::reference::{Rows, dot, svd, transposed};
use super::{holding, remade, scatter, warns};
use crate::fixtures::{self, assert_close};
use crate::real::harness::{Shell, deal, federation};

/// Each cell's anomalies times the root of its weight, with 0 for what is missing.
fn anomalies(cube: &Array, over: &[&str], weight: impl Fn(usize) -> f64) -> Rows {
    let (steps, cells): (Vec<usize>, Vec<usize>) = (0..3).partition(|&axis| over.contains(&&*cube.grid().dims[axis]));
    let values: Vec<f64> = cube.view().permuted_axes([&cells[..], &steps].concat()).iter().copied().collect();
    let series = values.chunks(steps.iter().map(|&axis| cube.grid().shape[axis]).product());
    let centred = |(cell, (series, mean)): (usize, (&[f64], f64))| {
        series.iter().map(|x| if x.is_nan() { 0.0 } else { (x - mean) * weight(cell).sqrt() }).collect()
    };
    transposed(&series.zip(fixtures::reference("mean", cube, over)).enumerate().map(centred).collect())
}

fn outputs(shell: &Shell, args: &[&str]) -> (serde_json::Value, [Array; 3]) {
    let run = shell.run(&[&["eof"], args].concat());
    let outputs = ["patterns", "pcs", "fraction"].map(|name| shell.output(&run, name));
    (run, outputs)
}

#[test]
fn any_cut_gives_the_modes_of_the_whole() {
    let sites = federation();
    for seed in 0..15 {
        let (rng, what) = (&mut Rng::with_seed(seed), &format!("seed {seed}"));
        let shape = [rng.usize(3..30), rng.usize(2..7), rng.usize(2..6)];
        let over: &[&str] = [&["time"][..], &["time"], &["time"], &["lon", "time"], &["lat"]][seed as usize % 5];
        let (has_gaps, has_land) = (seed % 4 == 1, over == ["time"] && rng.bool());
        let is_land = |at: usize| has_land && at % (shape[1] * shape[2]) == 1;
        let cube = fixtures::cube(rng, shape, if has_gaps { 0.1 } else { 0.0 });
        let cube = remade(&cube, |at, x| if is_land(at) { f64::NAN } else { x + 1e5 });
        let areas = remade(&fixtures::cube(rng, shape, 0.0).slice(0, 0..1).unwrap(), |_, x| x - 275.0);
        let areas = Array::new(areas.grid().without(&[0]), areas.values().into(), Some("m2".into())).unwrap();
        let (weights, matrix) = match seed % 5 {
            1 => (
                "coslat".into(),
                anomalies(&cube, over, |at| (-60.5 + 1.25 * (at / shape[2]) as f64).to_radians().cos()),
            ),
            2 => {
                scatter(rng, &sites, &format!("areas{seed}"), &areas);
                (format!("areas{seed}"), anomalies(&cube, over, |at| areas.values()[at]))
            }
            _ => ("none".into(), anomalies(&cube, over, |_| 1.0)),
        };
        let (data, modes) = (scatter(rng, &sites, &format!("cut{seed}"), &cube), rng.usize(1..=10));
        let args = [data, format!("over={}", over.join(",")), format!("modes={modes}"), format!("weights={weights}")];
        let (run, [patterns, pcs, fraction]) = outputs(&sites[rng.usize(..3)], &args.each_ref().map(String::as_str));

        let mut want = svd(&matrix);
        let total: f64 = want.iter().map(|mode| mode.value.powi(2)).sum();
        want.retain(|mode| mode.value > 1e-6);
        want.truncate(modes);
        let counts = fixtures::reference("count", &cube, over);
        let masked = |vector: &[f64]| vector.iter().zip(&counts).map(|(x, n)| x * n / n).collect::<Vec<_>>();
        assert_close(
            fraction.values(),
            &Vec::from_iter(want.iter().map(|mode| mode.value.powi(2) / total)),
            1e-10,
            what,
        );
        assert_close(patterns.values(), &Vec::from_iter(want.iter().flat_map(|mode| masked(&mode.vector))), 1e-6, what);
        assert_close(
            pcs.values(),
            &transposed(&want.into_iter().map(|mode| mode.scores).collect()).concat(),
            1e-5,
            what,
        );
        assert_eq!((&*patterns.grid().dims[0], &*pcs.grid().dims[over.len()]), ("mode", "mode"));
        assert_eq!(
            (patterns.units.as_deref(), pcs.units.as_deref(), fraction.units.as_deref()),
            (Some("1"), Some("K"), Some("1"))
        );
        for coord in &cube.grid().coords {
            let output = if over.contains(&&*coord.name) { &pcs } else { &patterns };
            assert_eq!(output.grid().coord(&coord.name).unwrap().labels, coord.labels, "{what}");
        }
        assert_eq!(warns(&run, "missing at only some steps"), has_gaps, "{what}");
    }
}

/// A matrix whose modes are cosines both ways, with these singular values.
fn with_spectrum(steps: usize, cells: usize, values: &[f64]) -> Array {
    let cosines = |len: usize| -> Rows {
        let cosine = |mode: usize, at: usize| (PI * (mode + 1) as f64 * (at as f64 + 0.5) / len as f64).cos();
        (0..len)
            .map(|at| (0..values.len()).map(|mode| cosine(mode, at) * (2.0 / len as f64).sqrt()).collect())
            .collect()
    };
    let (mut series, patterns) = (cosines(steps), cosines(cells));
    series.iter_mut().for_each(|row| row.iter_mut().zip(values).for_each(|(x, value)| *x *= value));
    remade(&fixtures::matrix(&mut Rng::with_seed(0), steps, cells), |at, _| {
        dot(&series[at / cells], &patterns[at % cells])
    })
}

#[test]
fn hard_spectra_converge_to_the_tolerance_or_fail_by_name() {
    let flat: Vec<f64> = (0..229).map(|mode| 1.0 - 1e-5 * f64::from(mode)).collect();
    let repeated = [vec![3.0; 4], vec![2.0; 20], vec![1.0; 9]].concat();
    let steep: Vec<f64> = (0..12).map(|mode| 0.3f64.powi(mode)).collect();
    let rng = &mut Rng::with_seed(1);
    for (steps, cells, values) in
        [(240, 230, &flat), (40, 60, &repeated), (60, 40, &repeated), (30, 50, &steep), (30, 50, &vec![2.0, 1.0, 0.5])]
    {
        let matrix = with_spectrum(steps, cells, values);
        let shell = holding(&fixtures::split(rng, &matrix, 0, 3), "npy");
        let (_, [patterns, pcs, fraction]) = outputs(&shell, &["data=*.npy"]);
        let shares: Vec<f64> = values.iter().take(10).map(|value| value * value / dot(values, values)).collect();
        assert_close(fraction.values(), &shares, 1e-13, "fraction");
        let rows: Rows = matrix.values().chunks(cells).map(Vec::from).collect();
        let (columns, patterns) = (transposed(&rows), Vec::from_iter(patterns.values().chunks(cells)));
        for (mode, pattern) in patterns.iter().enumerate() {
            let scores: Vec<f64> = rows.iter().map(|row| dot(row, pattern)).collect();
            let image: Vec<f64> = columns.iter().map(|column| dot(column, &scores) / values[mode].powi(2)).collect();
            // The tolerance holds for the smaller covariance, and the step to the other may magnify it.
            let ratio = values[0] / values[mode];
            let tolerance = (1e-8 + 1e-13 * ratio * ratio) * if steps < cells { ratio } else { 1.0 };
            assert_close(&image, pattern, tolerance, "residual");
            assert_close(
                &Vec::from_iter(pcs.values().iter().skip(mode).step_by(shares.len()).copied()),
                &scores,
                1e-7,
                "pcs",
            );
            let overlaps: Vec<f64> = patterns.iter().map(|other| dot(pattern, other)).collect();
            assert_close(
                &overlaps,
                &Vec::from_iter((0..shares.len()).map(|at| f64::from(at == mode))),
                1e-7,
                "overlaps",
            );
        }
        if values == &flat {
            shell.run_fails(&["eof", "data=*.npy", "passes=3"], &["did not converge", "`passes`"]);
        }
    }
}

#[test]
fn what_has_no_modes_is_refused_and_an_empty_step_has_no_components() {
    let cube = fixtures::cube(&mut Rng::with_seed(1), [6, 3, 2], 0.0);
    for (data, arg, words) in [
        (remade(&cube, |at, _| 0.1 * (at % 6) as f64), "modes=2", "does not vary"),
        (remade(&cube, |_, _| f64::NAN), "modes=2", "does not vary"),
        (remade(&cube, |at, x| if at == 7 { f64::INFINITY } else { x }), "modes=2", "infinity"),
        (cube.clone(), "modes=0", "`modes` is 0"),
        (cube.clone(), "tolerance=2", "`tolerance` is 2"),
        (cube.clone(), "weights=0.nc", "cannot vary along `over`"),
    ] {
        holding(&[data], "nc").fails(&["run", "eof", "data=*.nc", arg], &[words]);
    }
    let shell = holding(&[remade(&cube, |at, x| if at / 6 == 2 { f64::NAN } else { x })], "nc");
    let (_, [_, pcs, _]) = outputs(&shell, &["data=*.nc", "modes=1"]);
    assert_eq!(Vec::from_iter(pcs.values().iter().map(|x| x.is_nan())), [false, false, true, false, false, false]);
}

#[test]
fn far_less_than_the_data_moves() {
    let (sites, rng) = (federation(), &mut Rng::with_seed(2));
    let signal = with_spectrum(1500, 200, &[90.0, 60.0, 40.0]);
    let matrix = remade(&signal, |_, x| x + 0.01 * rng.f64());
    let pieces = [0..500, 500..1000, 1000..1500].map(|rows| matrix.slice(0, rows).unwrap());
    deal(&sites, "tall", "npy", &pieces, |number| number);
    let (run, _) = outputs(&sites[0], &["data=tall", "modes=3"]);
    assert!(run["stats"]["bytes_between_sites"].as_u64().unwrap() < 500 * 200 * 8 / 2, "{run}");
}
