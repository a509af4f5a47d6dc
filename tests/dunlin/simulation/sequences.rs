//! Quantiles, rolling means and selections, which all look beyond one piece, on random cuts.

use dunlin_common::Array;
use fastrand::Rng;

use super::world::{World, for_seeds};
use crate::fixtures::{self, assert_close, reference, samples};

/// Smooth, or with ties, outliers and a cell that is always missing.
fn awkward_cube(rng: &mut Rng, steps: usize) -> Array {
    let missing = [0.0, 0.3][rng.usize(..2)];
    let (cube, kind) = (fixtures::cube(rng, [steps, 3, 23], missing), rng.usize(..4));
    let value = |(at, &x): (usize, &f64)| match kind {
        0 => x,
        1 if x < 281.0 => 0.0,
        1 => x - 281.0,
        2 if at % 69 == 5 => f64::NAN,
        2 => x.round() - 280.0,
        _ => (x - 280.0).powi(15),
    };
    Array::new(cube.grid().clone(), cube.values().iter().enumerate().map(value).collect(), cube.units.clone()).unwrap()
}

fn quantile(mut sample: Vec<f64>, q: f64) -> f64 {
    sample.sort_by(f64::total_cmp);
    let place = (sample.len() as f64 - 1.0) * q;
    let at = |place: f64| sample.get(place as usize).copied().unwrap_or(f64::NAN);
    at(place.floor()) + (at(place.ceil()) - at(place.floor())) * place.fract()
}

#[test]
fn quantiles_are_exact() {
    for_seeds(24, async |mut rng| {
        let steps = [1, 2, 7, 150][rng.usize(..4)];
        let cube = awkward_cube(&mut rng, steps);
        let over = ["time", "time", "lon", "time,lat", "time,lat,lon"][rng.usize(..5)];
        let q = ["0.95", "0.5", "0,0.3,1"][rng.usize(..3)];
        let mut world = World::new(rng, 3);
        world.scatter("tas", &cube).await;
        let run = world.run("quantile", &[("data", "tas"), ("over", over), ("q", q)]).await;
        let (got, cells) = (world.output(&run, "quantile").await, samples(&cube, &over.split(',').collect::<Vec<_>>()));
        let of = |q: &str| cells.iter().map(|sample| quantile(sample.clone(), q.parse().unwrap())).collect::<Vec<_>>();
        assert_close(got.values(), &q.split(',').flat_map(of).collect::<Vec<_>>(), 1e-14, over);
        assert_eq!(got.units.as_deref(), Some("K"));
    });
}

#[test]
fn rolling_means_cross_the_ends_of_pieces() {
    for_seeds(60, async |mut rng| {
        let cube = fixtures::cube(&mut rng, [14, 4, 5], 0.1);
        let (axis, window, centre) = ([0, 0, 1, 2][rng.usize(..4)], rng.usize(1..17), rng.bool());
        let least = rng.usize(1..=window);
        let mut world = World::new(rng, 3);
        world.scatter("tas", &cube).await;
        let texts = [window.to_string(), centre.to_string(), least.to_string(), cube.grid().dims[axis].clone()];
        let options = ["window", "centre", "min_count", "over"].into_iter().zip(texts.iter().map(String::as_str));
        let run = world.run("rolling", &options.chain([("data", "tas")]).collect::<Vec<_>>()).await;
        let (view, earlier) = (cube.view(), if centre { window / 2 } else { window - 1 });
        let mean = |mut index: Vec<usize>| {
            let steps = index[axis].saturating_sub(earlier)..(index[axis] + window - earlier).min(view.shape()[axis]);
            let value = |step| {
                index[axis] = step;
                view[&index[..]]
            };
            let present: Vec<f64> = steps.map(value).filter(|value| !value.is_nan()).collect();
            if present.len() < least { f64::NAN } else { present.iter().sum::<f64>() / present.len() as f64 }
        };
        let want: Vec<f64> = view.indexed_iter().map(|(at, _)| mean(vec![at[0], at[1], at[2]])).collect();
        let got = world.output(&run, "rolling").await;
        assert_close(got.values(), &want, 1e-13, &texts.join(" "));
        assert_eq!(got.grid(), cube.grid());
    });
}

#[test]
fn a_selection_in_a_workflow_is_data_like_any_other() {
    const REGION: &str = "workflow region(data: distributed) {
        part = select(select(map p in data { 2 * p }, \"time=1970-01-03..1970-01-07\"), \"lon=@0,3..4\")
        return (part: part, mean: std.mean(part).mean, raw: gather(select(data, \"lat=-59.25..\")))
    }";
    for_seeds(40, async |mut rng| {
        let cube = fixtures::cube(&mut rng, [9, 4, 6], 0.1);
        let mut world = World::new(rng, 3);
        world.scatter("tas", &cube).await;
        let run = world.run(REGION, &[("data", "tas")]).await;
        let (days, part) = (cube.slice(0, 2..7).unwrap(), world.output(&run, "part").await);
        let kept = days
            .view()
            .indexed_iter()
            .filter(|(at, _)| [0, 3, 4].contains(&at[2]))
            .map(|(_, x)| 2.0 * x)
            .collect::<Vec<_>>();
        assert_close(part.values(), &kept, 0.0, "the part");
        assert_eq!(part.grid().coord("lon").unwrap().labels.numbers().unwrap()[..], [0.0, 7.5, 10.0]);
        assert_close(
            world.output(&run, "mean").await.values(),
            &reference("mean", &part, &["time"]),
            1e-13,
            "its mean",
        );
        assert_close(world.output(&run, "raw").await.values(), cube.slice(1, 1..4).unwrap().values(), 0.0, "raw");
    });
}

#[test]
fn an_output_feeds_a_later_run_where_it_lies() {
    const TWICE: &str = "workflow w(data: distributed) {
        return (both: map p in data { (twice: 2 * p, top: max(p)) }, whole: gather(data))
    }";
    for_seeds(30, async |mut rng| {
        let cube = fixtures::cube(&mut rng, [9, 4, 6], 0.1);
        let mut world = World::new(rng, 3);
        let pieces = world.scatter("tas", &cube).await;
        let first = world.run(TWICE, &[("data", "tas")]).await;
        let doubled: Vec<f64> = reference("max", &cube, &["time"]).iter().map(|x| 2.0 * x).collect();
        let run = world.run("max", &[("data", &first.outputs["both.twice"].uri)]).await;
        assert_close(world.output(&run, "max").await.values(), &doubled, 0.0, "of a distributed output");
        assert_eq!(run.stats.pieces, pieces.len());
        let run = world.run("count", &[("data", &first.outputs["whole"].uri), ("over", "lon")]).await;
        assert_close(
            world.output(&run, "count").await.values(),
            &reference("count", &cube, &["lon"]),
            0.0,
            "of a whole one",
        );

        let pair = "workflow w(xs: distributed, ys: distributed, tops: distributed) {
            return (gap: gather(map x, y in xs, ys { x - y }), top: max(gather(tops)))
        }";
        let [twice, top] = ["both.twice", "both.top"].map(|name| &*first.outputs[name].uri);
        let run = world.run(pair, &[("xs", twice), ("ys", "tas"), ("tops", top)]).await;
        assert_close(world.output(&run, "gap").await.values(), cube.values(), 0.0, "paired with the data");
        assert_close(
            world.output(&run, "top").await.values(),
            &reference("max", &cube, &["time", "lat", "lon"]),
            0.0,
            "stacked",
        );
    });
}
