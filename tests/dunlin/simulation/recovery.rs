//! What a failure costs: only the lost work, a bounded wait, and never a quiet answer from part of the data.

use std::time::Duration;

use dunlin_common::access::ADMIN;
use dunlin_common::api::{Retry, Run, State, Submission};
use dunlin_common::{Array, RunId};
use fastrand::Rng;
use tokio::time::{Instant, sleep};

use super::network::Subject;
use super::world::{DESK, World, for_seeds};
use crate::fixtures::{self, assert_close};

const ROUNDS: usize = 200;
const LOOP: &str = "workflow w(data: distributed) {
    total = 0
    round = 0
    while round < 200 {
        total = total + tree a, b in map p in data { sum(p) } { a + b }
        round = round + 1
    }
    return (total: total)
}";

/// Thirty pieces in turn at three sites, and each also at the next `copies - 1`.
async fn world(mut rng: Rng, copies: usize) -> (World, Vec<Array>) {
    let pieces: Vec<Array> = (0..30).map(|_| fixtures::matrix(&mut rng, 2, 2)).collect();
    let mut world = World::with_standby(rng, 3);
    world.deal_copies("m", "npy", &pieces, |_, number| (number..).take(copies).map(|site| site % 3).collect()).await;
    // As `dunlin publish` does, which is when replicas are recognised.
    world.roles(DESK).catalogue.describe("m", ADMIN).await.unwrap();
    sleep(Duration::from_secs(2)).await;
    (world, pieces)
}

fn sum<'a>(pieces: impl IntoIterator<Item = &'a Array>) -> f64 {
    pieces.into_iter().flat_map(Array::values).sum()
}

fn total(partial: bool, sites: &[&str]) -> Submission {
    let arguments = [("data", "m"), ("over", "dim_0,dim_1")].map(|(name, value)| (name.into(), value.into())).into();
    let sites = sites.iter().map(|&site| site.into()).collect();
    Submission { workflow: "sum".into(), arguments, partial, sites, ..Submission::default() }
}

async fn retry(world: &World, run: &Run, partial: bool) -> Run {
    let changes = Retry { partial, ..Retry::default() };
    world.wait(&world.roles(DESK).coordinator().unwrap().retry(ADMIN, run.run, changes).await.unwrap()).await
}

#[test]
fn a_loop_goes_on_from_where_it_was_whoever_dies() {
    for victim in 1..=3 {
        for_seeds(2, async |rng| {
            let (mut world, pieces) = world(rng, 2).await;
            let began = Instant::now();
            let calm = world.run(LOOP, &[("data", "m")]).await;
            let (usual, requests) = (began.elapsed(), world.take_messages(Subject::Values).len());
            let run = world.submit(LOOP, &[("data", "m")]).await;
            sleep(usual * 3 / 4).await;
            world.crash(victim);
            let run = world.wait(&run).await;
            assert_close(world.output(&run, "total").await.values(), &[ROUNDS as f64 * sum(&pieces)], 1e-12, "total");
            assert_eq!(world.output(&run, "total").await, world.output(&calm, "total").await, "to the bit");
            assert!(world.take_messages(Subject::Values).len() < requests * 5 / 4, "the loop was rewound");
            assert_eq!(run.stats.coordinator_messages, calm.stats.coordinator_messages);
        });
    }
}

#[test]
fn with_no_holder_a_run_waits_and_then_retry_goes_on() {
    for victim in 1..=3 {
        for_seeds(2, async |rng| {
            let (mut world, pieces) = world(rng, 1).await;
            let began = Instant::now();
            let calm = world.run(LOOP, &[("data", "m")]).await;
            let usual = began.elapsed();
            let run = world.submit(LOOP, &[("data", "m")]).await;
            sleep(usual * 3 / 4).await;
            world.crash(victim);
            let crashed = Instant::now();
            let failed = world.wait(&run).await;
            assert!((30..36).contains(&crashed.elapsed().as_secs()), "{:?}", crashed.elapsed());
            let error = failed.error.clone().unwrap();
            let words =
                [format!("site site00{victim}"), "10 pieces".into(), format!("({}.npy", victim - 1), "retry".into()];
            assert!(words.iter().all(|word| error.contains(word)), "{error}");
            world.heal();
            let run = retry(&world, &failed, false).await;
            assert_close(world.output(&run, "total").await.values(), &[ROUNDS as f64 * sum(&pieces)], 1e-12, "total");
            assert!(run.stats.steps < calm.stats.steps / 2, "{} of {} steps", run.stats.steps, calm.stats.steps);
        });
    }
}

#[test]
fn retry_repeats_only_the_share_of_a_reduction_that_was_lost() {
    for_seeds(3, async |rng| {
        let (mut world, pieces) = world(rng, 1).await;
        let calm = world.run_as(total(false, &[])).await;
        world.network.conditions.lock().deaf = Some(3);
        let failed = world.run_as(total(false, &[])).await;
        assert_eq!(failed.state, State::Failed);
        world.network.conditions.lock().deaf = None;
        let run = retry(&world, &failed, false).await;
        assert_close(world.output(&run, "sum").await.values(), &[sum(&pieces)], 1e-12, "sum");
        assert!(run.stats.steps < calm.stats.steps / 2, "{} of {} steps", run.stats.steps, calm.stats.steps);
    });
}

#[test]
fn a_site_that_comes_back_in_time_costs_only_the_wait() {
    for_seeds(3, async |rng| {
        let (mut world, pieces) = world(rng, 1).await;
        world.crash(2);
        let run = world.submit_as(total(false, &[])).await;
        assert!(run.state == State::Queued && run.waiting.as_ref().unwrap().contains("site002"), "{run:?}");
        sleep(Duration::from_secs(20)).await;
        world.crash(DESK);
        world.start(2);
        let standby = world.standby();
        let run = world.wait_at(standby, &run).await;
        let (value, _) = world.roles(standby).output(ADMIN, &run.outputs["sum"].uri.parse().unwrap()).await.unwrap();
        assert_close(&[value.number().unwrap()], &[sum(&pieces)], 1e-12, "sum");
    });
}

#[test]
fn replicas_stand_in_for_any_one_site_even_the_owner() {
    for victim in 1..=3 {
        for_seeds(1, async |rng| {
            let (mut world, pieces) = world(rng, 2).await;
            // The coordinator has forgotten all that it saw, and the other stores have restarted.
            (0..=3).for_each(|server| world.crash(server));
            (0..=3).filter(|server| *server != victim).for_each(|server| world.start(server));
            let run = world.run_as(total(false, &[])).await;
            assert_close(world.output(&run, "sum").await.values(), &[sum(&pieces)], 1e-12, "sum");
            assert!(run.missing.is_empty() && run.warnings.iter().any(|warning| warning.contains("copies stand in")));
            world.crash(victim % 3 + 1);
            let error = world.run_as(total(false, &[])).await.error.unwrap();
            assert!(error.contains("10 pieces of site001/m"), "{error}");
        });
    }
}

#[test]
fn only_an_explicit_wish_gives_an_answer_from_part_of_the_data() {
    for_seeds(1, async |rng| {
        let (mut world, pieces) = world(rng, 1).await;
        let want = [sum(pieces.iter().enumerate().filter(|(number, _)| number % 3 != 1).map(|(_, piece)| piece))];
        let mut runs = vec![world.run_as(total(false, &["site001", "site003"])).await];
        world.crash(2);
        let failed = world.run_as(total(false, &[])).await;
        assert!(failed.error.as_ref().is_some_and(|error| error.contains("site002") && error.contains("1.npy, 4.npy")));
        runs.extend([world.run_as(total(true, &[])).await, retry(&world, &failed, true).await]);
        for run in &runs {
            assert_close(world.output(run, "sum").await.values(), &want, 1e-12, "sum");
            let [missing] = &run.missing[..] else { panic!("{run:?}") };
            assert_eq!((&*missing.site, missing.pieces, &*missing.files[0]), ("site002", Some(10), "1.npy"));
        }
        let copy = "workflow w(data: distributed) { return (x: map p in data { p }) }";

        assert_eq!(world.run(copy, &[("data", &runs[0].outputs["sum"].uri)]).await.missing, runs[0].missing);

        world.heal();
        let run = world.submit_as(Submission { partial: true, ..World::submission(LOOP, &[("data", "m")]) }).await;
        sleep(Duration::from_secs(3)).await;
        world.crash(2);
        let run = world.wait(&run).await;
        assert_close(world.output(&run, "total").await.values(), &[ROUNDS as f64 * want[0]], 1e-12, "lost midway");
        assert_eq!(run.missing.len(), 1);
    });
}

#[test]
fn a_time_limit_stops_an_endless_loop_and_another_coordinator_can_cancel_one() {
    for_seeds(1, async |rng| {
        let (mut world, _) = world(rng, 1).await;
        let endless = World::submission(fixtures::ENDLESS, &[("data", "m")]);
        let run = world.run_as(Submission { timeout_seconds: Some(5), ..endless.clone() }).await;
        assert!(run.error.unwrap().contains("time limit of 5 s"));
        let run = world.submit_as(endless).await;
        world.crash(DESK);
        let standby = world.roles(world.standby()).coordinator().unwrap().clone();
        standby.cancel(dunlin_coordinator::Whose::User(ADMIN), run.run).await.unwrap();
        assert!((1..=3).all(|site| world.processor(site).is_idle()));
        world.heal();
        assert_eq!(world.wait(&run).await.state, State::Cancelled);
    });
}

#[test]
fn outputs_and_records_expire_unless_they_are_published() {
    for_seeds(1, async |mut rng| {
        let pieces = [(); 2].map(|()| fixtures::matrix(&mut rng, 2, 2));
        let mut world = World::new(rng, 2);
        (world.limits.output_days, world.limits.record_days) = (0.001, 0.002);
        (0..=2).for_each(|server| world.crash(server));
        world.heal();
        world.deal("m", "npy", &pieces, |_, number| number).await;
        let maxima = World::submission("max", &[("data", "m"), ("over", "dim_1")]);
        let plain = world.run_as(maxima.clone()).await;
        let named = world.run_as(Submission { publish: Some("top".into()), ..maxima }).await;
        let has = |world: &World, server, shelf, id: RunId| {
            world.stored(server, shelf).iter().any(|key| key.contains(&id.to_string()))
        };
        sleep(Duration::from_secs(80)).await;
        assert!(has(&world, 2, "outputs", plain.run));
        world.crash(DESK);
        sleep(Duration::from_secs(40)).await;
        world.heal();
        assert!(
            (1..=2).all(|site| !has(&world, site, "outputs", plain.run) && has(&world, site, "outputs", named.run))
        );
        assert!(has(&world, DESK, "runs", plain.run));
        sleep(Duration::from_secs(100)).await;
        assert!(!has(&world, DESK, "runs", plain.run));
        assert_eq!(world.run("min", &[("data", "top")]).await.state, State::Complete);
        world.roles(DESK).unpublish(ADMIN, "top", None).await.unwrap();
        sleep(Duration::from_secs(200)).await;
        assert!((1..=2).all(|site| world.stored(site, "outputs").is_empty()));
    });
}
