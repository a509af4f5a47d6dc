//! What each construct means, on random cuts dealt at random.

use dunlin_common::api::State;
use fastrand::Rng;

use super::world::{World, for_seeds};
use crate::fixtures::{self, assert_close, reference};

fn cube(rng: &mut Rng, missing: f64) -> dunlin_common::Array {
    fixtures::cube(rng, [9, 5, 4], missing)
}

#[test]
fn data_sets_with_different_cuts_pair_by_coordinates() {
    const WIND: &str = "workflow wind(us: distributed, vs: distributed) {
        speed = map u, v in us, vs { sqrt(u * u + v * v) }
        doubled = map v in vs { (twice: 2 * v) }
        return (speed: speed, peak: std.max(speed).max, mixed: gather(map u, d in us, doubled { -u + d.twice }),
                turned: map u, t in us, map u, v in us, vs { v - u } { 0 * u + t })
    }";
    for_seeds(120, async |mut rng| {
        let (u, v) = (cube(&mut rng, 0.1), cube(&mut rng, 0.1));
        let mut world = World::new(rng, 4);
        world.scatter("u", &u).await;
        // Half the time, one of them runs from north to south.
        let stored = if world.rng.bool() { v.reversed(1).unwrap() } else { v.clone() };
        world.scatter("v", &stored).await;
        let run = world.run(WIND, &[("us", "u"), ("vs", "v")]).await;
        let cells = |formula: fn(f64, f64) -> f64| {
            u.values().iter().zip(v.values()).map(|(&u, &v)| formula(u, v)).collect::<Vec<_>>()
        };
        let speed = world.output(&run, "speed").await;
        assert_close(speed.values(), &cells(f64::hypot), 1e-12, "speed");
        assert_eq!((speed.grid(), speed.units.as_deref()), (u.grid(), Some("K")));
        assert_close(world.output(&run, "peak").await.values(), &reference("max", &speed, &["time"]), 0.0, "peak");
        assert_close(world.output(&run, "mixed").await.values(), &cells(|u, v| 2.0 * v - u), 1e-12, "mixed");
        assert_close(world.output(&run, "turned").await.values(), &cells(|u, v| v - u), 1e-12, "turned");
        world.assert_at_rest().await;
    });
}

#[test]
fn a_reduced_value_is_broadcast_back_over_the_pieces() {
    const SPREAD: &str = "workflow spread(data: distributed, over: text) {
        means = std.mean(data, over).mean
        squares = map p, m in data, means { (p - m) ^ 2 }
        return (spread: map v in std.mean(squares, over).mean { sqrt(v) }, means: means)
    }";
    for_seeds(40, async |mut rng| {
        let (cube, over) = (
            cube(&mut rng, 0.2),
            rng.choice([&["time"][..], &["lat"], &["lat", "lon"], &["time", "lat", "lon"]]).unwrap(),
        );
        let mut world = World::new(rng, 3);
        world.scatter("tas", &cube).await;
        let run = world.run(SPREAD, &[("data", "tas"), ("over", &over.join(","))]).await;
        assert_close(world.output(&run, "spread").await.values(), &reference("std", &cube, over), 1e-12, "spread");
        assert_close(world.output(&run, "means").await.values(), &reference("mean", &cube, over), 1e-12, "means");
    });
}

#[test]
fn trees_and_folds_keep_the_order_of_the_pieces() {
    // Joining digits is associative, but does not commute. The folds' values are too large to fetch.
    const DIGITS: &str = "workflow digits(data: distributed) {
        digits = map p in data { (value: min(coord(p, \"dim_0\")) % 7, scale: 10) }
        joined = tree a, b in digits { (value: (a.value * b.scale + b.value) % 1000003, scale: (a.scale * b.scale) % 1000003) }
        rows = map p in data { sum(p, \"dim_0\") }
        return (joined: joined.value, last: tree a, b in rows { b }, sizes: map p in data { size(p, \"dim_0\") },
                forwards: foldl acc = 0, r in rows { acc / 2 + r }, backwards: foldr acc = 0, p in data { acc / 2 + sum(p, \"dim_0\") })
    }";
    for_seeds(30, async |mut rng| {
        let (matrix, count) = (fixtures::matrix(&mut rng, 60, 600), rng.usize(2..50));
        let pieces = fixtures::split(&mut rng, &matrix, 0, count);
        let mut world = World::new(rng, 4);
        world.deal("m", "npy", &pieces, |rng, _| rng.usize(..4)).await;
        let run = world.run(DIGITS, &[("data", "m")]).await;

        let sizes: Vec<f64> = pieces.iter().map(|piece| piece.grid().shape[0] as f64).collect();
        let (_, joined) = sizes
            .iter()
            .fold((0.0, 0.0), |(row, joined), size| (row + size, (joined * 10.0 + row % 7.0) % 1_000_003.0));
        let rows: Vec<Vec<f64>> = pieces.iter().map(|piece| reference("sum", piece, &["dim_0"])).collect();
        let halve = |acc: Vec<f64>, row: &Vec<f64>| acc.iter().zip(row).map(|(acc, x)| acc / 2.0 + x).collect();
        assert_eq!(world.output(&run, "joined").await.values(), [joined]);
        assert_eq!(world.output(&run, "sizes").await.values(), sizes);
        assert_close(world.output(&run, "last").await.values(), &rows[count - 1], 1e-12, "last");
        assert_close(
            world.output(&run, "forwards").await.values(),
            &rows.iter().fold(vec![0.0; 600], halve),
            1e-12,
            "forwards",
        );
        assert_close(
            world.output(&run, "backwards").await.values(),
            &rows.iter().rfold(vec![0.0; 600], halve),
            1e-12,
            "backwards",
        );
    });
}

#[test]
fn a_loop_may_go_on_mapping_its_own_result() {
    const DRIFT: &str = "workflow drift(data: distributed) {
        round = 0
        while round < 150 {
            if round % 50 == 49 {
                data = map p, m in data, std.min(data, \"time\").min { p + (m - m) + 1 }
            } else {
                data = map p, q in data, data { (p + q) / 2 + round }
            }
            round = round + 1
        }
        return (data: data)
    }";
    for_seeds(6, async |mut rng| {
        let cube = cube(&mut rng, 0.0);
        let mut world = World::new(rng, 3);
        world.scatter("tas", &cube).await;
        let run = world.run(DRIFT, &[("data", "tas")]).await;
        let added: f64 = (0..150).map(|round| if round % 50 == 49 { 1.0 } else { f64::from(round) }).sum();
        assert_close(
            world.output(&run, "data").await.values(),
            &cube.values().iter().map(|x| x + added).collect::<Vec<_>>(),
            1e-12,
            "drift",
        );
    });
}

#[test]
fn what_would_depend_on_the_cut_is_refused() {
    for_seeds(1, async |mut rng| {
        let cube = cube(&mut rng, 0.0);
        let (by_threes, by_twos) = ([0..3, 3..6, 6..9], [0..2, 2..9]);
        let mut world = World::new(rng, 2);
        world.deal("a", "nc", &by_threes.map(|range| cube.slice(0, range).unwrap()), |_, number| number % 2).await;
        world.deal("b", "nc", &by_twos.map(|range| cube.slice(0, range).unwrap()), |_, number| number).await;
        world.deal("short", "nc", &[cube.slice(0, 0..8).unwrap()], |_, _| 0).await;
        let cases = [
            ("b", "map s, q in map p in x { sum(p) }, y { s + q }", "no longer run along `time`"),
            ("short", "map p, q in x, y { p + q }", "cannot be paired: along `time`"),
            ("b", "tree a, b in x across \"depth\" { a + b }", "no dimension `depth`"),
            ("b", "if (tree a, b in map p in x { max(p * nan) } { a }) > 0 { 1 } else { 2 }", "condition is missing"),
        ];
        for (y, expression, words) in cases {
            let workflow = format!("workflow w(x: distributed, y: distributed) {{\n return (out: {expression})\n }}");
            let run = world.run(&workflow, &[("x", "a"), ("y", y)]).await;
            let error = run.error.unwrap_or_default();
            assert!(
                run.state == State::Failed && error.contains(words) && error.contains("test.flow:2:"),
                "{expression}: {error}"
            );
        }
        world.assert_at_rest().await;
    });
}

#[test]
fn a_deviation_far_from_zero_does_not_depend_on_the_cut() {
    for_seeds(20, async |mut rng| {
        let near = cube(&mut rng, 0.1);
        // Multiples of 2^-20 lose nothing when the offset is added.
        let with = |offset: f64| {
            let values = near.values().iter().map(|x| (x * 1024.0).round() / f64::from(1 << 20) + offset).collect();
            dunlin_common::Array::new(near.grid().clone(), values, None).unwrap()
        };
        let mut world = World::new(rng, 3);
        world.scatter("far", &with(1e9)).await;
        let run = world.run("std", &[("data", "far"), ("over", "time,lat,lon")]).await;
        let want = reference("std", &with(0.0), &["time", "lat", "lon"])[0];
        assert_close(&[world.output(&run, "std").await.values()[0] / want], &[1.0], 1e-12, "the ratio");
    });
}
