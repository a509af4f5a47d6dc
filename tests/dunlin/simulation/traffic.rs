//! The design's promises about traffic, counted on the links rather than by Dunlin itself.

use std::time::Duration;

use dunlin_common::RunId;
use dunlin_common::access::ADMIN;
use dunlin_common::ids::DataUri;

use super::network::Subject;
use super::world::{DESK, World, for_seeds};
use crate::fixtures::{self, assert_close, reference};

#[test]
fn a_sum_takes_one_plan_for_each_site_and_one_partial_result_from_each() {
    const PARTIAL_BYTES: usize = 20 * 30 * 8;
    for (sites, pieces) in [(3, 12), (3, 600), (100, 300)] {
        for_seeds(1, async |mut rng| {
            let cube = fixtures::cube(&mut rng, [600, 20, 30], 0.0);
            let pieces = fixtures::split(&mut rng, &cube, 0, pieces);
            let mut world = World::new(rng, sites);
            world.deal("tas", "nc", &pieces, |_, number| number % sites).await;
            let run = world.run("sum", &[("data", "tas")]).await;
            world.assert_at_rest().await;
            let log = world.take_log();

            let control = log
                .iter()
                .filter(|message| message.subject == Subject::Control && (message.from == DESK || message.to == DESK));
            assert_eq!((control.count(), run.stats.coordinator_messages), (sites + 1, sites as u64 + 1));
            let values: Vec<_> = log.iter().filter(|message| message.subject == Subject::Values).collect();
            for site in 1..=sites {
                assert!(values.iter().filter(|message| message.to == site).count() <= 1, "site {site} was asked twice");
                assert!(
                    values.iter().filter(|message| message.from == site).count() <= 8,
                    "site {site} asked too many"
                );
            }
            assert_eq!(
                (values.len(), run.stats.bytes_between_sites),
                (sites - 1, ((sites - 1) * (PARTIAL_BYTES + "time".len())) as u64)
            );
            assert!(
                values.iter().all(|message| (PARTIAL_BYTES..PARTIAL_BYTES * 21 / 20).contains(&message.bytes)),
                "{values:?}"
            );
            assert_close(
                world.output(&run, "sum").await.values(),
                &reference("sum", &cube, &["time"]),
                1e-12,
                "the sum",
            );
        });
    }
}

#[test]
fn a_round_of_a_loop_is_one_request_to_each_other_site() {
    const LOOP: &str = "workflow w(data: distributed) {
        total = 0
        round = 0
        while round < 20 { total = total + tree a, b in map p in data { sum(p) * round } { a + b }; round = round + 1 }
        return (total: total)
    }";
    for_seeds(1, async |mut rng| {
        let pieces = [(); 9].map(|()| fixtures::matrix(&mut rng, 2, 2));
        let mut world = World::new(rng, 3);
        world.deal("m", "npy", &pieces, |_, number| number % 3).await;
        world.run(LOOP, &[("data", "m")]).await;
        assert_eq!(world.take_messages(Subject::Values).len(), 20 * 2);
    });
}

#[test]
fn small_values_of_an_interleaved_fold_are_fetched_in_batches() {
    const FOLD: &str =
        "workflow w(data: distributed) { return (n: foldl n = 0, s in map p in data { count(p) } { n + s }) }";
    for_seeds(1, async |mut rng| {
        let pieces = [(); 600].map(|()| fixtures::matrix(&mut rng, 1, 2));
        let mut world = World::new(rng, 3);
        world.deal("m", "npy", &pieces, |_, number| number % 3).await;
        let run = world.run(FOLD, &[("data", "m")]).await;
        assert!(world.take_messages(Subject::Values).len() <= 8);
        assert_eq!(world.output(&run, "n").await.values(), [1200.0]);
    });
}

#[test]
fn independent_statements_are_under_way_together() {
    const TWO: &str = "workflow w(data: distributed) {
        low = tree a, b in map p in data { min(p) } { minimum(a, b) }
        high = tree a, b in map p in data { max(p) } { maximum(a, b) }
        count = tree a, b in map p in data { count(p) } { a + b }
        return (low: low, high: high, count: count)
    }";
    for_seeds(10, async |mut rng| {
        let pieces = [(); 2].map(|()| fixtures::matrix(&mut rng, 2, 2));
        let mut world = World::new(rng, 2);
        world.deal("m", "npy", &pieces, |_, number| number).await;
        world.run(TWO, &[("data", "m")]).await;
        // One after another would take two more round trips, where together they differ by one delay.
        let times: Vec<Duration> = world.take_messages(Subject::Values).iter().map(|message| message.at).collect();
        assert_eq!(times.len(), 3);
        assert!(*times.iter().max().unwrap() - *times.iter().min().unwrap() < Duration::from_millis(50), "{times:?}");
    });
}

#[test]
fn timing_changes_no_bit_of_an_answer() {
    let answers = for_seeds(8, async |rng| {
        let fixed = &mut fastrand::Rng::with_seed(0);
        let cube = fixtures::cube(fixed, [40, 3, 3], 0.1);
        let mut world = World::new(rng, 5);
        world.deal("tas", "nc", &fixtures::split(fixed, &cube, 0, 17), |_, number| number % 5).await;
        let run = world.run("std", &[("data", "tas")]).await;
        world.output(&run, "std").await.values().iter().map(|value| value.to_bits()).collect::<Vec<_>>()
    });
    assert!(answers.iter().all(|bits| *bits == answers[0]));
}

#[test]
#[ignore = "prints figures"]
fn soak_a_thousand_sites() {
    for_seeds(1, async |mut rng| {
        let cube = fixtures::cube(&mut rng, [1000, 20, 30], 0.0);
        let pieces = fixtures::split(&mut rng, &cube, 0, 1000);
        let mut world = World::new(rng, 1000);
        world.deal("tas", "nc", &pieces, |_, number| number).await;
        world.take_log();
        let run = world.run("sum", &[("data", "site001/tas")]).await;
        let log = world.take_log();
        assert_close(world.output(&run, "sum").await.values(), &reference("sum", &cube, &["time"]), 1e-12, "the sum");
        let values = || log.iter().filter(|message| message.subject == Subject::Values);
        let asker = |site: &usize| values().find(|message| message.to == *site).map(|message| message.from);
        let depth = (1..=1000).map(|site| std::iter::successors(asker(&site), asker).count()).max().unwrap();
        let fan_in = (1..=1000).map(|site| values().filter(|message| message.from == site).count()).max().unwrap();
        let plans = log.iter().filter(|message| message.subject == Subject::Control && message.from == DESK);
        let plan_bytes: usize = plans.map(|message| message.bytes).sum();
        println!(
            "{} partial results, {depth} deep, at most {fan_in} to a site; {plan_bytes} bytes of plans",
            values().count()
        );
    });
}

#[test]
fn a_site_that_has_pieces_leads_its_own_runs_to_the_same_bits() {
    for_seeds(3, async |mut rng| {
        let cube = fixtures::cube(&mut rng, [40, 3, 3], 0.1);
        let pieces = fixtures::split(&mut rng, &cube, 0, 17);
        let mut world = World::new(rng, 4);
        world.deal("tas", "nc", &pieces, |_, number| number % 4).await;
        let mut answers = Vec::new();
        for site in 0..=4 {
            let (coordinator, id) = (world.roles(site).coordinator().unwrap(), RunId::from_u128(site as u128));
            let run = coordinator.submit(ADMIN, id, World::submission("std", &[("data", "tas")])).await.unwrap();
            let uri: DataUri = world.wait_at(site, &run).await.outputs["std"].uri.parse().unwrap();
            assert_eq!(uri.url, format!("http://site{:03}", site.max(1)));
            let (value, _) = world.roles(site).output(ADMIN, &uri).await.unwrap();
            answers.push(value.array().unwrap().values().iter().map(|value| value.to_bits()).collect::<Vec<_>>());
        }
        assert!(answers.iter().all(|bits| *bits == answers[0]));
    });
}
