//! Under loss, repetition, reordering, partitions, crashes and restored backups, a run gives the right
//! value or names a site, and leaves nothing held.

use std::time::Duration;

use dunlin_common::access::ADMIN;
use dunlin_common::api::{Run, State};
use dunlin_common::{Array, Kind};
use fastrand::Rng;
use tokio::time::{Instant, sleep};

use super::network::Message;
use super::world::{DESK, World, for_seeds};
use crate::fixtures::{self, assert_close, reference};

/// A loop that maps its own result, a tree that commutes, one that does not, folds before and
/// after it whose order matters, a pairing and a distributed output.
const MEDLEY: &str = "workflow medley(data: distributed) {
    total = 0
    round = 0
    raised = data
    while round < 80 {
        raised = map p in raised { p + 1 }
        round = round + 1
        if round % 8 == 0 {
            total = total + tree a, b in map p in raised { sum(p) } { (a + b) * 1 }
        }
    }
    departures = map p, m in data, std.mean(data).mean { p - m }
    return (
        total: total,
        n: foldr n = total * 0, p in data { 2 * n + count(p) },
        early: foldl n = 0, p in data { 2 * n + count(p) },
        spread: std.std(departures, \"lon\").std,
        top: std.max(raised, \"lat\").max,
    )
}";

struct Scene {
    world: World,
    cube: Array,
    pieces: Vec<Array>,
}

impl Scene {
    /// Each piece lies at `copies` sites that follow one another.
    async fn new(mut rng: Rng, sites: usize, copies: usize) -> Self {
        let cube = fixtures::cube(&mut rng, [6, 3, 2], 0.0);
        let mut world = World::with_standby(rng, sites);
        let mut pieces = fixtures::cut_at_random(&mut world.rng, &cube);
        let holders = |rng: &mut Rng, _| (rng.usize(..sites)..).take(copies).map(|site| site % sites).collect();
        world.deal_copies("tas", "nc", &pieces, holders).await;
        let corner =
            |piece: &Array| Vec::from_iter(piece.grid().coords.iter().map(|coord| coord.labels.numbers().unwrap()[0]));
        pieces.sort_by(|a, b| corner(a).partial_cmp(&corner(b)).unwrap());
        Self { world, cube, pieces }
    }

    fn make_lossy(&self) {
        let mut conditions = self.world.network.conditions.lock();
        (conditions.loss, conditions.repetition) = (0.05, 0.1);
    }

    async fn pause(&mut self, milliseconds_max: u64) {
        sleep(Duration::from_millis(self.world.rng.u64(..milliseconds_max))).await;
    }

    /// Says whether all the outputs could be had. Any that can is right.
    async fn check(&self, run: &Run, at: usize) -> bool {
        if run.state != State::Complete {
            let error = run.error.as_deref().unwrap_or_default();
            let is_named = error.contains("site0") || error.contains("processors have lost it");
            assert!(run.state == State::Failed && is_named && run.outputs.is_empty(), "{run:?}");
            return false;
        }
        let (cube, means) = (&self.cube, reference("mean", &self.cube, &["time"]));
        let departures = cube.values().iter().zip(means.iter().cycle()).map(|(value, mean)| value - mean);
        let departures = Array::new(cube.grid().clone(), departures.collect(), None).unwrap();
        let sum: f64 = cube.values().iter().sum();
        let step = |n: f64, piece: &Array| 2.0 * n + piece.values().len() as f64;
        let wanted = [
            ("total", vec![(1..=10).map(|nth| sum + f64::from(nth * 8 * 36)).sum()]),
            ("n", vec![self.pieces.iter().rev().fold(0.0, step)]),
            ("early", vec![self.pieces.iter().fold(0.0, step)]),
            ("spread", reference("std", &departures, &["lon"])),
            ("top", reference("max", cube, &["lat"]).iter().map(|top| top + 80.0).collect()),
        ];
        let mut has_all = true;
        for (name, want) in wanted {
            match self.world.roles(at).output(ADMIN, &run.outputs[name].uri.parse().unwrap()).await {
                Ok((value, _)) => assert_close(value.array().unwrap().values(), &want, 1e-11, name),
                Err(error) => {
                    assert!(
                        matches!(error.kind(), Kind::NotFound | Kind::Unreachable) && error.site().is_some(),
                        "{error}"
                    );
                    has_all = false;
                }
            }
        }
        assert!(run.missing.is_empty());
        has_all
    }
}

async fn storm(mut rng: Rng) -> (bool, Vec<Message>) {
    let (sites, copies) = (rng.usize(2..5), rng.usize(1..3));
    let mut scene = Scene::new(rng, sites, copies).await;
    let mut backups: Vec<_> = (0..sites + 2).map(|server| scene.world.back_up(server)).collect();
    scene.make_lossy();
    let run = scene.world.submit(MEDLEY, &[("data", "tas")]).await;
    // Nothing could save a run from a backup that is older than it at every coordinator.
    backups[DESK] = scene.world.back_up(DESK);
    let mut was_restored = false;
    for _ in 0..scene.world.rng.usize(1..6) {
        scene.pause(2500).await;
        let world = &mut scene.world;
        let victims: Vec<usize> = (0..world.rng.usize(1..3)).map(|_| world.rng.usize(..sites + 2)).collect();
        match world.rng.u8(..5) {
            0 | 1 => world.network.conditions.lock().isolated = victims.into_iter().collect(),
            2 | 3 => victims.into_iter().for_each(|victim| world.crash(victim)),
            _ => {
                world.restore(victims[0], &backups[victims[0]]);
                was_restored = true;
            }
        }
        let outage_max = [300, 5_000, 15_000, 90_000][world.rng.usize(..4)];
        scene.pause(outage_max).await;
        if scene.world.rng.u8(..4) > 0 {
            scene.world.heal();
        }
    }
    scene.world.heal();
    let at = if scene.world.rng.bool() { DESK } else { scene.world.standby() };
    scene.world.network.conditions.lock().loss = 0.0;
    let run = scene.world.wait_at(at, &run).await;
    let has_all = scene.check(&run, at).await;
    assert!(has_all || was_restored || run.state == State::Failed, "a complete run's outputs were lost");
    scene.world.assert_at_rest().await;
    (run.state == State::Complete, scene.world.take_log())
}

#[test]
fn storms_never_give_a_wrong_value_or_a_hang() {
    let runs = for_seeds(300, storm);
    let complete = runs.iter().filter(|(is_complete, _)| *is_complete).count();
    println!("{complete} of {} runs were complete, and the rest failed by name", runs.len());
    assert!(
        runs.len() < 50 || (runs.len() / 2..runs.len()).contains(&complete),
        "with {complete} complete, the storm shows little"
    );
}

/// In these storms a lead completes and restarts, then stores its outputs again in an attempt that is stopped.
#[test]
fn a_failed_repeat_leaves_the_outputs_of_the_attempt_that_completed() {
    for seed in [2046, 5040] {
        assert!(for_seeds(1, async |_| storm(Rng::with_seed(seed)).await.0)[0]);
    }
}

#[test]
fn a_seed_replays_exactly() {
    let trace = async |rng| storm(rng).await.1.iter().map(|m| (m.at, m.from, m.to, m.subject)).collect::<Vec<_>>();
    assert_eq!(for_seeds(5, trace), for_seeds(5, trace));
}

#[test]
fn lost_and_repeated_messages_are_overcome() {
    for_seeds(30, async |mut rng| {
        let sites = rng.usize(2..6);
        let mut scene = Scene::new(rng, sites, 1).await;
        scene.make_lossy();
        let run = scene.world.run(MEDLEY, &[("data", "tas")]).await;
        scene.world.network.conditions.lock().loss = 0.0;
        assert!(scene.check(&run, DESK).await, "{run:?}");
        scene.world.assert_at_rest().await;
    });
}

#[test]
fn a_run_does_without_any_coordinator() {
    for_seeds(20, async |rng| {
        let mut scene = Scene::new(rng, 3, 1).await;
        let run = scene.world.submit(MEDLEY, &[("data", "tas")]).await;
        [DESK, scene.world.standby()].into_iter().for_each(|server| scene.world.crash(server));
        sleep(Duration::from_secs(60)).await;
        assert!((1..=3).all(|site| scene.world.processor(site).is_idle()));
        scene.world.heal();
        let run = scene.world.wait(&run).await;
        assert!(scene.check(&run, DESK).await && run.stats.coordinator_messages <= 4, "{run:?}");
    });
}

#[test]
fn a_run_outlives_any_two_servers_while_its_pieces_have_a_holder() {
    for_seeds(60, async |rng| {
        let mut scene = Scene::new(rng, 4, 3).await;
        let began = Instant::now();
        scene.world.run(MEDLEY, &[("data", "tas")]).await;
        let (usual, began) = (began.elapsed(), Instant::now());
        let run = scene.world.submit(MEDLEY, &[("data", "tas")]).await;
        for _ in 0..2 {
            scene.pause(usual.as_millis() as u64 / 2).await;
            let victim = scene.world.rng.usize(..=4);
            scene.world.crash(victim);
        }
        let standby = scene.world.standby();
        let run = scene.world.wait_at(standby, &run).await;
        assert!(
            run.state == State::Complete && began.elapsed() < 2 * usual + Duration::from_secs(5),
            "{:?}: {run:?}",
            began.elapsed()
        );
        scene.check(&run, standby).await;
        scene.world.heal();
        assert!(scene.check(&run, standby).await);
        scene.world.assert_at_rest().await;
    });
}
