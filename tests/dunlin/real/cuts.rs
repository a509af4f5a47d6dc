//! However one array is cut, the answer is the same.

use fastrand::Rng;

use super::harness::{Shell, deal, federation};
use crate::fixtures::{self, STATISTICS, assert_close, reference};

const OVER: [&[&str]; 6] = [&["time"], &["lat"], &["lon"], &["lat", "lon"], &["lon", "time"], &["time", "lat", "lon"]];

#[test]
fn random_cuts_along_one_or_two_dimensions_agree() {
    let sites = federation();
    for seed in 0..36 {
        let rng = &mut Rng::with_seed(seed);
        let shape = [rng.usize(2..14), rng.usize(1..7), rng.usize(2..6)];
        let cube = fixtures::cube(rng, shape, [0.0, 0.3, 0.9][seed as usize % 3]);
        let mut pieces = fixtures::cut_at_random(rng, &cube);
        rng.shuffle(&mut pieces);
        let holders: Vec<usize> =
            (0..pieces.len()).map(|number| if number == 0 { 0 } else { rng.usize(..3) }).collect();
        let (name, laptop) = (format!("cut{seed}"), Shell::new());
        deal(&sites, &name, "nc", &pieces, |number| holders[number]);
        pieces
            .iter()
            .enumerate()
            .for_each(|(number, piece)| fixtures::write(piece, &laptop.path(&format!("{number}.nc"))));

        for statistic in STATISTICS {
            let over = *rng.choice(&OVER).unwrap();
            let (shell, data): (&Shell, _) =
                if rng.bool() { (&sites[rng.usize(..3)], &*name) } else { (&laptop, "*.nc") };
            let run = shell.run(&[statistic, &format!("data={data}"), &format!("over={}", over.join(","))]);
            let (got, what) =
                (shell.output(&run, statistic), format!("seed {seed}: {statistic} of {data} over {over:?}"));
            assert_close(got.values(), &reference(statistic, &cube, over), 1e-12, &what);
            for coord in cube.grid().coords.iter().filter(|coord| !over.contains(&&*coord.name)) {
                assert_eq!(got.grid().coord(&coord.name).map(|got| &got.labels), Some(&coord.labels), "{what}");
            }
        }
    }
}
