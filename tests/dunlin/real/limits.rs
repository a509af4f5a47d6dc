//! Memory, time, disk and the cores: a run that wants too much of one costs only itself.

use std::process::Command;
use std::time::{Duration, Instant};

use dunlin_common::RunId;
use fastrand::Rng;
use serde_json::{Value, json};

use super::harness::{Site, deal, eventually, federation};
use super::http::request;
use crate::fixtures::{self, assert_close, reference};
use crate::skipped;

fn site_with(pieces: usize, rows: usize) -> (Site, f64) {
    let (site, mut rng) = (Site::start("oxford", "coordinator,store,processor"), Rng::with_seed(3));
    let pieces: Vec<_> = (0..pieces).map(|_| fixtures::matrix(&mut rng, rows, 8)).collect();
    deal(std::slice::from_ref(&site), "m", "npy", &pieces, |_| 0);
    (site, pieces.iter().flat_map(|piece| piece.values()).sum())
}

fn save(site: &Site, body: &str) {
    site.save("w.flow", &format!("workflow w(data: distributed) {{\n{body}\n}}"));
}

#[track_caller]
fn still_serves(site: &Site, total: f64) {
    assert_close(
        site.output(&site.run(&["sum", "data=m", "over=dim_0,dim_1"]), "sum").values(),
        &[total],
        1e-12,
        "the sum",
    );
}

#[test]
fn endless_loops_are_stopped_and_hold_up_nobody() {
    let (site, total) = site_with(8, 2);
    let spin = "n = 0\n while n >= 0 { n = n + 1 }\n";
    save(&site, &format!("{spin} return (n: n)"));
    site.fails(&["run", "w.flow", "data=m", "--timeout", "1s"], &["site oxford", "time limit of 1 s", "loops"]);

    save(&site, &format!("return (n: tree a, b in map p in data {{ {spin} n }} {{ a + b }})"));
    let runs = [(); 3].map(|()| site.ok(&["run", "w.flow", "data=m", "--detach"]));
    still_serves(&site, total);
    for run in runs {
        assert_eq!(site.json(&["status", &run])["state"], "running");
        site.ok(&["cancel", &run]);
    }
    eventually("its cores are free", || {
        let before = site.processor_ticks();
        std::thread::sleep(Duration::from_millis(300));
        site.processor_ticks() - before <= 1
    });
}

#[test]
fn values_over_the_memory_budget_are_refused_by_line_and_step() {
    let (mut site, total) = site_with(4, 2);
    site.configure("memory_bytes_max", "60_000_000");
    let square = |side: usize| format!("return (x: sum(range({side}, \"i\") * range({side}, \"j\")))");
    save(&site, &square(400_000));
    site.fails(&["run", "w.flow", "data=m"], &["site oxford", "over the limit", "w.flow:2", "in `multiply`"]);
    save(&site, &square(40_000));
    site.fails(&["run", "w.flow", "data=m"], &["12.8 GB", "memory budget", "memory_bytes_max"]);
    let hoard = "x = range(100000, \"i\")\n all = [x]\n while true { all = collect(all, x + size(all)) }\n return (n: size(all))";
    save(&site, hoard);
    site.fails(&["run", "w.flow", "data=m"], &["memory budget"]);
    still_serves(&site, total);
    assert!(site.memory_bytes("VmHWM") < 250_000_000);
}

#[test]
fn values_that_a_loop_carries_go_to_disk_when_memory_is_short() {
    const CELLS: usize = 32 * 1024 * 8;
    let (mut site, total) = site_with(32, 1024);
    site.configure("memory_bytes_max", "1_500_000");
    save(
        &site,
        "x = data\n n = 0\n while n < 140 { x = map p in x { p + 1 }\n n = n + 1 }\n return (total: tree a, b in map p in x { sum(p) } { a + b })",
    );
    let run = site.ok(&["run", "w.flow", "data=m", "--detach"]);
    let spilled = || std::fs::read_dir(site.path("home/scratch")).unwrap().count();
    eventually("pieces are on disk", || spilled() > 0);
    let run = site.json(&["wait", &run]);
    assert_close(site.output(&run, "total").values(), &[total + 140.0 * CELLS as f64], 1e-12, "the total");
    eventually("they are gone", || spilled() == 0);
}

#[test]
fn a_full_disk_fails_the_run_and_not_the_server() {
    struct Mount(std::path::PathBuf);

    impl Drop for Mount {
        fn drop(&mut self) {
            _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
        }
    }

    let (site, total) = site_with(4, 4096);
    let mount = |shelf: &str| {
        let path = site.path("home").join(shelf);
        let mounted = Command::new("mount").args(["-t", "tmpfs", "-o", "size=256k", "tmpfs"]).arg(&path).output();
        mounted.is_ok_and(|said| said.status.success()).then(|| Mount(path))
    };
    let Some(_outputs) = mount("outputs") else { return skipped("mounting a small disk needs root") };
    save(&site, "return (copy: map p in data { p })");
    site.fails(&["run", "w.flow", "data=m"], &["site oxford", "storage", "free space"]);
    still_serves(&site, total);

    let _records = mount("runs").unwrap();
    std::fs::write(site.path("home/runs/.filler"), vec![0; 1 << 20]).unwrap_err();
    site.fails(&["run", "sum", "data=m"], &["storage", "free space"]);
    std::fs::remove_file(site.path("home/runs/.filler")).unwrap();
    still_serves(&site, total);
}

/// Over HTTP, as a process for each run would be most of the load.
fn submit(url: &str, token: &str, workflow: &str, data: &str, wait: u32) -> Value {
    let body = json!({"workflow": workflow, "arguments": {"data": data, "over": "time,lat,lon"}}).to_string();
    let (status, run) = request("PUT", &format!("{url}/api/runs/{}?wait={wait}", RunId::new_v4()), Some(token), &body);
    assert_eq!(status, 200, "{}", String::from_utf8_lossy(&run));
    serde_json::from_slice(&run).unwrap()
}

/// Gives the longest that a small run took meanwhile, and the most memory of any server.
fn crowd(users: usize, runs_each: usize, days: usize) -> (Duration, u64) {
    let (mut sites, mut rng) = (federation(), Rng::with_seed(4));
    sites.iter_mut().for_each(|site| site.configure("memory_bytes_max", "200_000_000"));
    let (large, small) = (fixtures::cube(&mut rng, [days, 96, 144], 0.0), fixtures::cube(&mut rng, [6, 2, 2], 0.0));
    deal(&sites, "large", "nc", &fixtures::split(&mut rng, &large, 0, 30), |number| number % 3);
    deal(&sites, "small", "nc", &fixtures::split(&mut rng, &small, 0, 3), |number| number);
    let want = reference("std", &large, &["time", "lat", "lon"]);
    let users: Vec<_> = (0..users)
        .map(|user| (&sites[user % 3].url, sites[user % 3].user(&format!("u{user}"), "researcher").token()))
        .collect();
    let mut slowest = Duration::ZERO;
    std::thread::scope(|scope| {
        let one = |(url, token): &(&String, String)| {
            let mut run = submit(url, token, "std", "large", 60);
            while run["state"] == "running" {
                let status = format!("{url}/api/runs/{}?wait=60", run["run"].as_str().unwrap());
                run = serde_json::from_slice(&request("GET", &status, Some(token), "").1).unwrap();
            }
            assert_close(
                &[run["outputs"]["std"]["value"].as_f64().unwrap_or_else(|| panic!("{run}"))],
                &want,
                1e-10,
                "std",
            );
        };
        let crowd: Vec<_> =
            users.iter().cycle().take(users.len() * runs_each).map(|user| scope.spawn(move || one(user))).collect();
        while crowd.iter().any(|run| !run.is_finished()) {
            std::thread::sleep(Duration::from_millis(200));
            let began = Instant::now();
            assert_eq!(submit(users[0].0, &users[0].1, "count", "small", 60)["outputs"]["count"]["value"], 24.0);
            slowest = slowest.max(began.elapsed());
        }
    });
    (slowest, sites.iter().map(|site| site.memory_bytes("VmHWM")).max().unwrap())
}

#[test]
fn runs_that_take_turns_give_the_right_answers() {
    crowd(4, 3, 120);
}

#[test]
#[ignore = "wants a release build and a quiet machine"]
fn soak_two_hundred_runs_at_once() {
    let (slowest, bytes) = crowd(20, 10, 4000);
    println!("a small run took at most {slowest:.2?}; no server passed {} MB, on a budget of 200", bytes / 1_000_000);
}

#[test]
#[ignore = "takes minutes"]
fn soak_ten_thousand_runs() {
    let (sites, mut rng) = (federation(), Rng::with_seed(5));
    let small = fixtures::cube(&mut rng, [6, 2, 2], 0.0);
    deal(&sites, "small", "nc", &fixtures::split(&mut rng, &small, 0, 3), |number| number);
    let (tokens, count) = (sites.each_ref().map(|site| site.token()), |path| std::fs::read_dir(path).unwrap().count());
    for done in 1..=10_000 {
        let run = submit(&sites[done % 3].url, &tokens[done % 3], "count", "small", 60);
        assert_eq!(run["outputs"]["count"]["value"], 24.0);
        if done % 2000 == 0 {
            let state = |site: &Site| {
                let descriptors = count(format!("/proc/{}/fd", site.pid()).into());
                (site.memory_bytes("VmRSS") / 100_000, descriptors, count(site.path("home/scratch")))
            };
            println!("{done} runs: (memory in 0.1 MB, descriptors, scratch files) = {:?}", sites.each_ref().map(state));
        }
    }
}
