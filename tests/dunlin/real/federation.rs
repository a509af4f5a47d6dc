//! What the design promises of servers: who talks to whom, what moves, and what survives.

use std::collections::BTreeSet;

use fastrand::Rng;
use rustix::process::{Pid, Signal};
use serde_json::{Value, json};

use super::harness::{Site, deal, eventually, federation, publish};
use crate::fixtures::{self, assert_close, reference};

/// Counts the rows once a round, so every round needs every site.
const LOOP: &str = "
workflow rounds(data: distributed, limit: number) {
    rounds = 0
    rows = 0
    while rounds < limit {
        parts = map p in data { max(count(p, \"dim_0\")) + rounds }
        rows = rows + tree a, b in parts { a + b }
        rounds = rounds + 1
    }
    return (rounds: rounds, rows: rows)
}";

/// Publishes six rows, one a piece, as `rows`, and saves `LOOP` at every site.
fn deal_rows(sites: &[Site]) {
    let rng = &mut Rng::with_seed(1);
    deal(sites, "rows", "npy", &[(); 6].map(|()| fixtures::matrix(rng, 1, 2)), |number| number % sites.len());
    sites.iter().for_each(|site| site.save("loop.flow", LOOP));
}

#[test]
fn a_loop_runs_to_its_end_while_its_coordinator_is_stopped() {
    let (sites, desk) = (federation(), Site::start("desk", "coordinator"));
    desk.join(&sites[0]);
    deal_rows(&sites);
    desk.save("loop.flow", LOOP);

    let run = desk.ok(&["run", "loop.flow", "data=oxford/rows", "limit=2000", "--detach"]);
    desk.signal(Signal::STOP);
    let has_ended =
        || sites.iter().any(|site| site.log().lines().any(|line| line.contains(&run) && line.ends_with("complete")));
    assert!(!has_ended(), "the loop was too short to show anything");
    eventually("the lead finished the loop", has_ended);
    desk.signal(Signal::CONT);

    let run = desk.json(&["wait", &run]);
    assert_eq!(run["outputs"]["rounds"]["value"], 2000);
    assert_eq!(run["outputs"]["rows"]["value"], f64::from(6 * 2000 + 6 * 1999 * 1000));
    assert_eq!(
        (&run["stats"]["sites"], &run["stats"]["coordinator_messages"]),
        (&json!(["exeter", "leeds", "oxford"]), &json!(4))
    );
}

#[test]
fn messages_and_bytes_do_not_depend_on_the_pieces() {
    const CELLS: usize = 4 * 5;
    let (sites, rng) = (federation(), &mut Rng::with_seed(4));
    let cube = fixtures::cube(rng, [1200, 4, 5], 0.0);
    for (pieces, interleaved) in [(12, false), (12, true), (600, false), (600, true)] {
        let name = format!("tas{pieces}{interleaved}");
        deal(&sites, &name, "nc", &fixtures::split(rng, &cube, 0, pieces), |number| {
            if interleaved { number % 3 } else { number * 3 / pieces }
        });
        let run = sites[2].run(&["sum", &format!("data={name}")]);
        assert_close(sites[2].output(&run, "sum").values(), &reference("sum", &cube, &["time"]), 1e-12, &name);
        // One plan for each processor and one report; one partial sum from each site but the lead.
        assert_eq!(run["stats"]["coordinator_messages"], 3 + 1, "{name}");
        assert_eq!(run["stats"]["bytes_between_sites"], 2 * (CELLS * 8 + "time".len()), "{name}");
        // Weights and a sum for each piece, the merges, and four checks.
        assert_eq!(run["stats"]["steps"], 2 * pieces + (pieces - 1) + 4, "{name}");

        let plan = sites[1].json(&["plan", "sum", &format!("data={name}")]);
        assert_eq!(plan["data"][0]["pieces"], json!({"exeter": pieces / 3, "leeds": pieces / 3, "oxford": pieces / 3}));
        assert!(plan["stages"][1]["moves"].as_str().unwrap().starts_with("2 partial results"), "{plan}");
    }
    assert_eq!(sites[1].json(&["runs"]), json!([]), "a plan runs nothing");
}

#[test]
fn everything_survives_a_restart_of_every_server() {
    let (mut sites, rng) = (federation(), &mut Rng::with_seed(5));
    let cube = fixtures::cube(rng, [9, 2, 3], 0.1);
    deal(&sites, "tas", "nc", &fixtures::split(rng, &cube, 0, 6), |number| number % 3);
    let run = sites[1].run(&["max", "data=tas", "over=lon"]);
    assert_eq!((&run["outputs"]["max"]["shape"], &run["outputs"]["max"]["pieces"]), (&json!([9, 2]), &json!(6)));

    sites.iter_mut().for_each(Site::kill);
    sites.iter_mut().for_each(Site::serve);
    let leeds = &sites[1];
    eventually("all are in touch again", || {
        leeds.json(&["peers"]).as_array().unwrap().iter().filter(|peer| peer["alive"] == true).count() == 3
    });
    assert_eq!(
        leeds.json(&["datasets"]),
        json!([{"name": "oxford/tas", "uri": format!("{}/data/tas", sites[0].url), "pieces": 6, "sites": ["exeter", "leeds", "oxford"]}])
    );
    assert_eq!(leeds.json(&["status", run["run"].as_str().unwrap()])["stats"], run["stats"]);
    let uri = run["outputs"]["max"]["uri"].as_str().unwrap();
    for file in ["again.nc", "again.npy"] {
        leeds.ok(&["get", uri, "--out", file]);
        assert_close(fixtures::read(&leeds.path(file)).values(), &reference("max", &cube, &["lon"]), 0.0, file);
    }
    leeds.run(&["count", &format!("data={}/data/tas", sites[0].url)]);
    assert_eq!(
        leeds.json(&["runs"]).as_array().unwrap().iter().map(|run| run["workflow"].clone()).collect::<Value>(),
        json!(["count", "max"])
    );
}

#[test]
fn a_run_can_be_cancelled_or_interrupted() {
    let sites = federation();
    deal_rows(&sites);
    let endless = ["run", "loop.flow", "data=rows", "limit=inf"];
    let run = sites[1].ok(&[&endless[..], &["--detach"]].concat());
    eventually("progress shows", || sites[1].json(&["status", &run])["stats"]["steps"].as_u64() > Some(0));
    assert_eq!(sites[1].json(&["cancel", &run])["state"], "cancelled");
    sites[1].fails(&["wait", &run], &["cancelled"]);

    let waiting = sites[2].command(&endless).stderr(std::process::Stdio::piped()).spawn().unwrap();
    eventually("it runs", || sites[2].json(&["runs"])[0]["state"] == "running");
    rustix::process::kill_process(Pid::from_child(&waiting), Signal::INT).unwrap();
    assert_eq!(waiting.wait_with_output().unwrap().status.code(), Some(1));
    assert_eq!(sites[2].json(&["runs"])[0]["state"], "cancelled");
    eventually("both leads stopped", || {
        sites.iter().map(|site| site.log().matches("ended early").count()).sum::<usize>() == 2
    });
}

#[test]
fn a_server_that_dies_in_a_run_fails_it_by_name() {
    // With equal shares exeter leads, so this kills a follower and then the lead.
    for (victim, name) in [(1, "leeds"), (2, "exeter")] {
        let mut sites = federation();
        deal_rows(&sites);
        let run = sites[0].ok(&["run", "loop.flow", "data=rows", "limit=inf", "--detach"]);
        sites[victim].kill();
        sites[0].fails(&["wait", &run], &[&format!("site {name}"), "does not answer"]);
    }
}

#[test]
fn pieces_are_private_until_their_site_allows_them() {
    let ([oxford, leeds, exeter], rng) = (federation(), &mut Rng::with_seed(6));
    fixtures::write(&fixtures::matrix(rng, 3, 2), &oxford.path("a.npy"));
    fixtures::write(&fixtures::matrix(rng, 4, 2), &leeds.path("b.npy"));
    oxford.ok(&["publish", "m", "a.npy"]);
    assert_eq!(leeds.json(&["datasets"]), json!([]));
    leeds.run_fails(&["sum", "data=oxford/m"], &["no data set `oxford/m`"]);

    oxford.ok(&["publish", "m", "a.npy", "--allow", "leeds"]);
    leeds.fails(&["publish", "oxford/m", "b.npy"], &["may not add pieces", "--contributors"]);
    let run = leeds.run(&["sum", "data=m"]);
    exeter.run_fails(&["sum", "data=oxford/m"], &["no data set"]);
    exeter.fails(&["get", run["outputs"]["sum"]["uri"].as_str().unwrap(), "--out", "stolen.nc"], &["no output `sum`"]);
    assert!(!exeter.path("stolen.nc").exists());

    // A part that is closed to the user is never just left out.
    oxford.ok(&["publish", "m", "a.npy", "--allow", "leeds", "--contributors", "leeds"]);
    leeds.ok(&["publish", "oxford/m", "b.npy"]);
    oxford.run_fails(&["sum", "data=m"], &["site leeds", "may not read", "--allow"]);
    assert_eq!(leeds.run(&["sum", "data=m"])["stats"]["pieces"], 2);

    leeds.ok(&["publish", "m", "b.npy"]);
    leeds.run_fails(&["sum", "data=m"], &["leeds/m", "oxford/m"]);
}

#[test]
fn a_replica_counts_once_and_a_namesake_does_not() {
    let (sites, rng) = (federation(), &mut Rng::with_seed(7));
    let (copied, other) = (fixtures::matrix(rng, 3, 2), fixtures::matrix(rng, 3, 2));
    for (site, piece) in sites.iter().zip([&copied, &copied, &other]) {
        fixtures::write(piece, &site.path("m/part.npy"));
    }
    publish(&sites, "m", "m/*.npy", &[]);
    let run = sites[0].run(&["sum", "data=m", "over=dim_0,dim_1"]);
    assert_close(
        sites[0].output(&run, "sum").values(),
        &[copied.values().iter().chain(other.values()).sum()],
        1e-12,
        "the sum",
    );
}

#[test]
fn sets_are_united_across_sites() {
    let (sites, mut all) = (federation(), BTreeSet::new());
    for (site, first) in sites.iter().zip([0, 5, 30]) {
        let grid = fixtures::matrix(&mut Rng::with_seed(0), 10, 2).grid().clone();
        let ids = (0..20).map(|at| first + at % 8).inspect(|id| _ = all.insert(*id)).map(f64::from);
        fixtures::write(&dunlin_common::Array::new(grid, ids.collect(), None).unwrap(), &site.path("ids/ids.npy"));
    }
    publish(&sites, "ids", "ids/*.npy", &["--as", "set"]);
    sites[1].save("ids.flow", "workflow ids(data: distributed) {\n all = tree a, b in data { union(a, b) }\n return (ids: all, n: size(all)) }");
    let run = sites[1].run(&["ids.flow", "data=ids"]);
    assert_eq!((&run["outputs"]["n"]["value"], &run["outputs"]["ids"]["kind"]), (&json!(21), &json!("set")));
    assert_eq!(sites[1].output(&run, "ids").values(), all.into_iter().map(f64::from).collect::<Vec<_>>());
}

#[test]
fn two_groups_merge_only_when_told_to() {
    let ([oxford, ..], bern, graz) = (&federation(), Site::start("bern", "store"), Site::start("graz", "processor"));
    graz.join(&bern);
    let ticket = oxford.ok(&["invite"]);
    bern.fails(&["join", &ticket], &["merges two groups", "graz", "exeter", "--yes"]);
    bern.ok(&["join", &ticket, "--yes"]);
    assert_eq!(graz.json(&["peers"]).as_array().unwrap().len(), 5);
    graz.run_fails(&["mean", "data=tas"], &["not a coordinator", "oxford"]);
}

#[test]
fn a_merge_leaves_a_run_in_flight_undisturbed() {
    let (sites, others) = (federation(), federation());
    deal_rows(&sites);
    let run = sites[0].ok(&["run", "loop.flow", "data=rows", "limit=3000", "--detach"]);
    sites[1].ok(&["join", &others[2].ok(&["invite"]), "--yes"]);
    assert_eq!(sites[0].json(&["status", &run])["state"], "running", "the loop was too short to show anything");
    assert_eq!(sites[0].json(&["wait", &run])["outputs"]["rows"]["value"], f64::from(6 * 3000 + 6 * 2999 * 1500));
    assert_eq!(others[0].run(&["count", "data=rows"])["stats"]["pieces"], 6);
}

#[test]
fn a_uri_at_an_unknown_member_is_adopted_and_one_at_a_stranger_is_not() {
    let [mut oxford, mut desk, leeds, bern] =
        ["oxford", "desk", "leeds", "bern"].map(|name| Site::start(name, "coordinator,store,processor"));
    desk.join(&oxford);
    // The desk misses leeds's joining, and comes back where nobody looks for it, with its one peer gone.
    desk.kill();
    leeds.join(&oxford);
    oxford.kill();
    desk.serve_elsewhere();
    for site in [&leeds, &bern] {
        fixtures::write(&fixtures::matrix(&mut Rng::with_seed(13), 5, 1), &site.path("m.npy"));
        site.ok(&["publish", "m", "m.npy", "--allow", "federation"]);
    }
    let known = || desk.json(&["peers"]).as_array().unwrap().len();
    desk.run_fails(&["count", &format!("data={}/data/m", bern.url)], &["dunlin join"]);
    assert_eq!(known(), 2);
    assert_eq!(desk.output(&desk.run(&["count", &format!("data={}/data/m", leeds.url)]), "count").values(), [5.0]);
    assert_eq!(known(), 3);
}

#[test]
fn a_block_at_the_coordinator_ends_its_runs_at_that_server() {
    let (sites, desk) = (federation(), Site::start("desk", "coordinator"));
    desk.join(&sites[2]);
    deal_rows(&sites);
    desk.save("loop.flow", LOOP);
    let run = desk.ok(&["run", "loop.flow", "data=rows", "limit=inf", "--detach"]);
    desk.ok(&["block", "oxford"]);
    desk.fails(&["wait", &run], &["blocked"]);
    eventually("the lead has stopped", || sites[2].log().contains("ended early"));
}

#[test]
fn outputs_follow_a_lead_that_changes_its_address() {
    let mut sites = federation();
    deal_rows(&sites);
    sites[0].save("gathers.flow", "workflow w(data: array) { return (count: count(data, \"dim_0\")) }");
    let run = sites[0].run(&["gathers.flow", "data=rows"]);
    sites[2].kill();
    sites[2].serve_elsewhere();
    let uri = || {
        sites[0].json(&["status", run["run"].as_str().unwrap()])["outputs"]["count"]["uri"].as_str().unwrap().to_owned()
    };
    eventually("the URI has the new address", || uri().starts_with(&sites[2].url));
    sites[0].ok(&["get", run["outputs"]["count"]["uri"].as_str().unwrap(), "--out", "old.nc"]);
    assert_eq!(fixtures::read(&sites[0].path("old.nc")).values(), [6.0, 6.0]);
}
