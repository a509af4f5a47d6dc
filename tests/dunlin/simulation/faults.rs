//! Under loss, repetition, partitions and crashes, a run gives the right value or names a site.

use std::time::Duration;

use dunlin_common::api::{Run, State};
use fastrand::Rng;

use super::network::Message;
use super::world::{DESK, World, for_seeds};
use crate::fixtures::{self, assert_close, reference};

/// A loop, a tree that commutes, one that does not, a fold, a pairing and a distributed output.
const MEDLEY: &str = "workflow medley(data: distributed) {
    total = 0
    round = 0
    while round < 4 {
        total = total + tree a, b in map p in data { sum(p) } { (a + b) * 1 }
        round = round + 1
    }
    departures = map p, m in data, std.mean(data).mean { p - m }
    return (total: total, n: foldr n = 0, p in data { n + count(p) }, spread: std.std(departures, \"lon\").std, top: std.max(data, \"lat\").max)
}";

#[derive(Clone, Copy)]
enum Weather {
    Lossy,
    /// The coordinator is cut off, or restarts, once the run has started.
    DeskAway,
    Stormy,
}

async fn medley(mut rng: Rng, weather: Weather) -> (Run, Vec<Message>) {
    let (cube, sites) = (fixtures::cube(&mut rng, [8, 4, 3], 0.0), rng.usize(2..6));
    let mut world = World::new(rng, sites);
    world.scatter("tas", &cube).await;
    if !matches!(weather, Weather::DeskAway) {
        let mut conditions = world.network.conditions.lock();
        (conditions.loss, conditions.repetition) = (0.05, 0.1);
    }
    let run = world.submit(MEDLEY, &[("data", "tas")]).await;
    let victims: Vec<usize> = match weather {
        Weather::Lossy => Vec::new(),
        Weather::DeskAway => vec![DESK],
        Weather::Stormy => (0..3).map(|_| world.rng.usize(..=sites)).collect(),
    };
    for victim in victims {
        tokio::time::sleep(Duration::from_millis(world.rng.u64(..400))).await;
        let crashes = world.rng.bool();
        if crashes {
            world.crash(victim);
        } else {
            world.network.conditions.lock().isolated.insert(victim);
        }
        let outage_max = if crashes && victim == DESK { 600_000 } else { 15_000 };
        tokio::time::sleep(Duration::from_millis(world.rng.u64(..outage_max))).await;
        world.network.conditions.lock().isolated.clear();
        world.start(victim);
    }
    let run = world.wait(&run).await;
    world.network.conditions.lock().loss = 0.0;

    if run.state == State::Complete {
        let (sum, means) = (cube.values().iter().sum::<f64>(), reference("mean", &cube, &["time"]));
        let departures = cube.values().iter().zip(means.iter().cycle()).map(|(value, mean)| value - mean);
        let departures = dunlin_common::Array::new(cube.grid().clone(), departures.collect(), None).unwrap();
        assert_close(world.output(&run, "total").await.values(), &[4.0 * sum], 1e-12, "total");
        assert_close(world.output(&run, "n").await.values(), &[96.0], 0.0, "n");
        assert_close(
            world.output(&run, "spread").await.values(),
            &reference("std", &departures, &["lon"]),
            1e-11,
            "spread",
        );
        assert_close(world.output(&run, "top").await.values(), &reference("max", &cube, &["lat"]), 0.0, "top");
    } else {
        let error = run.error.as_deref().unwrap_or_default();
        assert!(run.state == State::Failed && error.contains("site0") && run.outputs.is_empty(), "{run:?}");
    }
    world.assert_at_rest().await;
    (run, world.take_log())
}

fn share_complete(runs: &[(Run, Vec<Message>)]) -> f64 {
    runs.iter().filter(|(run, _)| run.state == State::Complete).count() as f64 / runs.len() as f64
}

#[test]
fn lost_and_repeated_messages_are_overcome() {
    let complete = share_complete(&for_seeds(100, async |rng| medley(rng, Weather::Lossy).await));
    assert!(complete >= 0.97, "only {complete} of the runs were complete");
}

#[test]
fn a_run_does_without_its_coordinator() {
    let complete = share_complete(&for_seeds(60, async |rng| medley(rng, Weather::DeskAway).await));
    assert_eq!(complete, 1.0);
}

#[test]
fn crashes_and_partitions_never_give_a_wrong_value_or_a_hang() {
    let runs = for_seeds(200, async |rng| medley(rng, Weather::Stormy).await);
    let complete = share_complete(&runs);
    assert!(runs.len() < 50 || (0.1..0.9).contains(&complete), "with {complete} complete, the storm shows little");
}

#[test]
fn a_seed_replays_exactly() {
    let traces = || {
        for_seeds(10, async |rng| {
            medley(rng, Weather::Stormy).await.1.iter().map(|m| (m.at, m.from, m.to, m.subject)).collect::<Vec<_>>()
        })
    };
    assert_eq!(traces(), traces());
}
