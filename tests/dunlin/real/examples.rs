//! The example workflows, unchanged, against plain loops, for every kind of cut.

use dunlin_common::Array;
use fastrand::Rng;

use super::harness::{Shell, deal, federation, text};
use crate::fixtures::{self, assert_close, reference};
use crate::shared;

const COLUMNS: usize = 5;

/// The leading right singular vector, with positive entries as the matrix has.
fn leading_vector(matrix: &Array) -> Vec<f64> {
    (0..200).fold(vec![1.0; COLUMNS], |vector, _| {
        let mut next = vec![0.0; COLUMNS];
        for row in matrix.values().chunks(COLUMNS) {
            let weight: f64 = row.iter().zip(&vector).map(|(x, v)| x * v).sum();
            next.iter_mut().zip(row).for_each(|(next, x)| *next += weight * x);
        }
        let length = next.iter().map(|x| x * x).sum::<f64>().sqrt();
        next.into_iter().map(|x| x / length).collect()
    })
}

struct Data {
    matrix: Array,
    blocks: Vec<Array>,
    cube: Array,
    years: Vec<Array>,
}

impl Data {
    fn new(pieces: usize) -> Self {
        let rng = &mut Rng::with_seed(pieces as u64);
        let (matrix, cube) = (fixtures::matrix(rng, 1500, COLUMNS), fixtures::cube(rng, [700, 2, 3], 0.2));
        Self {
            blocks: fixtures::split(rng, &matrix, 0, pieces),
            years: fixtures::split(rng, &cube, 0, pieces),
            matrix,
            cube,
        }
    }

    /// Runs every example there is, so a new one fails here until it has a reference.
    fn check(&self, shell: &Shell, matrix: &str, cube: &str) {
        let Some(folder) = shared("examples") else { return };
        let examples: Vec<_> = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
        assert!(examples.len() >= 4);
        for example in examples {
            let name = example.file_stem().unwrap().to_str().unwrap();
            let run = shell.run(&[text(&example), &format!("data={}", if name == "average" { cube } else { matrix })]);
            assert_eq!(run["stats"]["pieces"], self.blocks.len());
            let expect = |output: &str, want: &[f64], tolerance| {
                assert_close(shell.output(&run, output).values(), want, tolerance, &format!("{output} of {matrix}"))
            };
            match name {
                "average" => expect("average", &reference("mean", &self.cube, &["time"]), 1e-12),
                "total" => expect("total", &reference("sum", &self.matrix, &["dim_0"]), 1e-12),
                "order" => {
                    let sums: Vec<f64> = self.blocks.iter().map(|block| block.values().iter().sum()).collect();
                    expect("forwards", &[sums.iter().fold(0.0, |acc, sum| 2.0 * acc + sum)], 1e-12);
                    expect("backwards", &[sums.iter().rfold(0.0, |acc, sum| 2.0 * acc + sum)], 1e-12);
                    expect("first", &sums[..1], 1e-12);
                }
                "power" => {
                    expect("vector", &leading_vector(&self.matrix), 1e-11);
                    assert_eq!(run["outputs"]["converged"]["value"], true);
                    assert!((3..50).contains(&run["outputs"]["rounds"]["value"].as_i64().unwrap()));
                }
                other => panic!("the example {other} has no reference"),
            }
        }
    }
}

#[test]
fn examples_on_local_files() {
    for pieces in [1, 7, 600] {
        let (data, shell) = (Data::new(pieces), Shell::new());
        for (number, (block, year)) in data.blocks.iter().zip(&data.years).enumerate() {
            fixtures::write(block, &shell.path(&format!("block{number}.npy")));
            // Names that run backwards show that the order comes from the coordinates.
            fixtures::write(year, &shell.path(&format!("year{}.nc", pieces - number)));
        }
        data.check(&shell, "block*.npy", "year*.nc#tas");
    }
}

#[test]
fn examples_across_three_sites_contiguous_and_interleaved() {
    let sites = federation();
    for (pieces, interleaved) in [(1, false), (7, false), (7, true), (600, false), (600, true)] {
        let (data, matrix, cube) =
            (Data::new(pieces), format!("m{pieces}{interleaved}"), format!("c{pieces}{interleaved}"));
        let holder = |number: usize| if interleaved { number % 3 } else { number * 3 / pieces };
        deal(&sites, &matrix, "npy", &data.blocks, holder);
        deal(&sites, &cube, "nc", &data.years, holder);
        data.check(&sites[1], &format!("oxford/{matrix}"), &cube);
    }
}
