//! Real servers that are killed, frozen or told to stop in the middle of runs.

use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use dunlin_common::Array;
use fastrand::Rng;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::harness::{Shell, Site, deal, eventually, federation, publish};
use crate::fixtures::{self, assert_close};

const PIECES: usize = 24;

/// Each takes a time in proportion to `effort`, and gives the sum of the data times `effort`.
const KINDS: [(&str, &str); 3] = [
    ("reduction", "total = tree a, b in map p in data { slowly(p, effort).total } { a + b }"),
    ("fold", "total = foldl sum = 0, p in data { sum + slowly(p, effort).total }"),
    (
        "loop",
        "total = 0
        round = 0
        while round < effort {
            total = total + tree a, b in map p in data { sum(p) } { a + b }
            round = round + 1
        }",
    ),
];

fn save_workflows(shell: &Shell) {
    let slowly = "workflow slowly(p: array, effort: int) {
        total = 0
        round = 0
        while round < effort {
            total = total + sum(p)
            round = round + 1
        }
        return (total: total)
    }";
    for (kind, body) in KINDS {
        let text = format!(
            "workflow w(data: distributed, effort: int) {{\n{body}\nreturn (total: total, row: total * range(3, \"x\"))\n}}\n{slowly}"
        );
        shell.save(&format!("{kind}.flow"), &text);
    }
}

fn pieces() -> Vec<Array> {
    let mut rng = Rng::with_seed(1);
    (0..PIECES).map(|_| fixtures::matrix(&mut rng, 4, 3)).collect()
}

fn sum<'a>(pieces: impl IntoIterator<Item = &'a Array>) -> f64 {
    pieces.into_iter().flat_map(Array::values).sum()
}

fn start(user: &Shell, kind: &str, effort: usize) -> Child {
    _ = std::fs::remove_dir_all(user.path("out"));
    let args = ["run", &format!("{kind}.flow"), "data=m", &format!("effort={effort}"), "--out", "out", "--json"];
    user.command(&args).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

#[track_caller]
fn finish(user: &Shell, command: Child, effort: usize) -> Value {
    let said = command.wait_with_output().unwrap();
    assert!(said.status.success(), "{}", String::from_utf8_lossy(&said.stderr));
    let (run, total): (Value, _) = (serde_json::from_slice(&said.stdout).unwrap(), sum(&pieces()) * effort as f64);
    assert_close(user.output(&run, "row").values(), &[0.0, total, 2.0 * total], 1e-9, "the answer");
    run
}

/// The effort at which a run takes about so long here, and how long it then takes.
fn calibrate(user: &Shell, kind: &str, wanted: Duration) -> (usize, Duration) {
    let mut effort = 50;
    loop {
        let began = Instant::now();
        finish(user, start(user, kind, effort), effort);
        if began.elapsed() > wanted / 2 {
            return (effort, began.elapsed());
        }
        effort *= wanted.div_duration_f64(began.elapsed()).clamp(2.0, 10.0) as usize;
    }
}

/// Four sites with three copies of each piece, and a user with two coordinators. The first is the
/// first site's own server and the usual lead, and the second holds no data.
struct Replicated {
    servers: [Site; 5],
    user: Shell,
}

const STANDBY: usize = 4;

impl Replicated {
    fn new() -> Self {
        let servers = ["oxford", "leeds", "exeter", "bern", "desk"]
            .map(|name| Site::start(name, if name == "desk" { "coordinator" } else { "coordinator,store,processor" }));
        servers[1..STANDBY].iter().for_each(|site| site.join(&servers[0]));
        servers[STANDBY].ok(&["join", &servers[0].ok(&["invite", "--same-site"])]);
        for (number, piece) in pieces().iter().enumerate() {
            for site in (0..STANDBY).filter(|site| *site != number * STANDBY / PIECES) {
                fixtures::write(piece, &servers[site].path(&format!("m/part{number}.npy")));
            }
        }
        publish(&servers, "m", "m/*", &[]);
        let user = servers[0].user("alice", "researcher");
        save_workflows(&user);
        Self { servers, user }
    }

    fn await_contact(&self) {
        let is_in_touch = |site: &Site| site.json(&["doctor"]).is_array() && super::membership::sees_all_alive(site, 5);
        eventually("all are in touch again", || self.servers.iter().all(is_in_touch));
    }
}

/// Gives the most that any run was late by, beyond twice its usual time; and the longest of the runs
/// that did not need the dead.
fn kill_at_random(count: usize, run_time: Duration) -> [Duration; 2] {
    let (mut scene, mut rng, mut worst) = (Replicated::new(), Rng::with_seed(6), [Duration::ZERO; 2]);
    let efforts = KINDS.map(|(kind, _)| calibrate(&scene.user, kind, run_time));
    for site in &scene.servers[..STANDBY] {
        site.ok(&["publish", "own", "m/part1*.npy"]);
    }
    for round in 0..count {
        let ((kind, _), (effort, usual)) = (KINDS[round % 3], efforts[round % 3]);
        let mut victims = rng.choose_multiple(0..=STANDBY, 1 + round % 2);
        // Somebody has to be there to answer the user.
        victims.truncate(if victims.contains(&0) && victims.contains(&STANDBY) { 1 } else { 2 });
        let (began, command) = (Instant::now(), start(&scene.user, kind, effort));
        for &victim in &victims {
            sleep(usual.mul_f64(rng.f64() / victims.len() as f64));
            scene.servers[victim].kill();
        }
        let bystander = &scene.servers[(0..STANDBY).find(|site| !victims.contains(site)).unwrap()];
        let name = format!("data={}/data/own", bystander.url);
        let unrelated = Instant::now();
        bystander.ok(&["run", "count", &name]);
        worst[1] = worst[1].max(unrelated.elapsed());
        finish(&scene.user, command, effort);
        let late = began.elapsed().saturating_sub(2 * usual);
        if late > worst[0] {
            println!("round {round}, a {kind} without {victims:?}, was {late:.2?} late");
            worst[0] = late;
        }
        victims.iter().for_each(|&victim| scene.servers[victim].serve());
        scene.await_contact();
    }
    worst
}

#[test]
fn runs_outlive_their_coordinators_leads_and_holders() {
    kill_at_random(9, Duration::from_secs(1));
}

#[test]
#[ignore = "takes minutes"]
fn soak_two_hundred_kills() {
    let [late, unrelated] = kill_at_random(200, Duration::from_millis(1200));
    println!(
        "200 right answers, at most {late:.2?} late beyond one repeat; unrelated runs took at most {unrelated:.2?}"
    );
}

#[test]
fn a_frozen_holder_or_a_damaged_copy_is_passed_over() {
    let scene = Replicated::new();
    let (effort, _) = calibrate(&scene.user, "loop", Duration::from_secs(1));
    let command = start(&scene.user, "loop", effort);
    eventually("it runs", || scene.user.json(&["runs"])[0]["state"] == "running");
    scene.servers[3].signal(Signal::STOP);
    finish(&scene.user, command, effort);
    scene.servers[3].signal(Signal::CONT);

    // Before its store has noticed, so that it is the read that fails.
    for number in 0..PIECES {
        _ = std::fs::File::options()
            .write(true)
            .open(scene.servers[3].path(&format!("m/part{number}.npy")))
            .map(|file| file.set_len(20));
    }
    finish(&scene.user, start(&scene.user, "reduction", 1), 1);
}

#[test]
fn a_run_at_the_only_coordinator_outlives_its_restart() {
    let mut sites = federation();
    deal(&sites, "m", "npy", &pieces(), |number| number % 3);
    // With equal shares exeter leads.
    sites[2].configure("holder_wait_seconds", "30");
    save_workflows(&sites[2]);
    let (effort, usual) = calibrate(&sites[2], "loop", Duration::from_secs(1));
    let command = start(&sites[2], "loop", effort);
    sleep(usual / 2);
    sites[2].kill();
    sleep(Duration::from_secs(2));
    sites[2].serve();
    finish(&sites[2], command, effort);
}

#[test]
fn an_answer_from_part_of_the_data_says_so_in_every_file() {
    let (mut sites, pieces) = (federation(), pieces());
    deal(&sites, "m", "npy", &pieces, |number| number % 3);
    sites[1].kill();
    let failed = sites[0].attempt(&["run", "sum", "data=m", "--json"]);
    let failed: Value = serde_json::from_str(&failed.stdout).unwrap();
    let (id, error) = (failed["run"].as_str().unwrap(), failed["error"].as_str().unwrap());
    assert!(
        ["site leeds", "8 pieces of oxford/m", "part1.npy", "--partial"].iter().all(|word| error.contains(word)),
        "{error}"
    );

    let want = sum(pieces.iter().enumerate().filter(|(number, _)| number % 3 != 1).map(|(_, piece)| piece));
    for (format, how) in [("nc", &["--partial"][..]), ("npy", &["--sites", "oxford,exeter"]), ("csv", &["--partial"])] {
        let run = sites[0].run(&[&["sum", "data=m", "--format", format], how].concat());
        assert_eq!((&run["missing"][0]["site"], &run["missing"][0]["pieces"]), (&json!("leeds"), &json!(8)));
        let file = std::fs::read(sites[0].path(&format!("out/sum.{format}"))).unwrap();
        let text = String::from_utf8_lossy(&file);
        assert!(
            text.contains("missing from site leeds: 8 pieces of oxford/m") && text.contains("part22.npy"),
            "{text}"
        );
        if format != "csv" {
            assert_close(&[sites[0].output(&run, "sum").values().iter().sum()], &[want], 1e-12, format);
        }
    }
    sites[0].fails(&["run", "sum", "data=m", "--sites", "leds"], &["leds", "leeds"]);
    sites[1].serve();
    let run = sites[0].json(&["retry", id, "--out", "out"]);
    assert_close(&[sites[0].output(&run, "sum").values().iter().sum()], &[sum(&pieces)], 1e-12, "after a retry");
    assert_eq!((&run["run"], &run["missing"]), (&json!(id), &json!([])));

    std::fs::remove_file(sites[1].path("m/part1.npy")).unwrap();
    eventually("the file is missed", || sites[0].ok(&["datasets", "m"]).contains("vanished"));
    assert_eq!(sites[0].run(&["sum", "data=m", "--partial"])["missing"][0]["files"], json!(["part1.npy"]));
}

#[test]
fn sigterm_lets_runs_end_first() {
    let mut sites = federation();
    deal(&sites, "m", "npy", &pieces(), |number| number % 3);
    save_workflows(&sites[2]);
    let (effort, _) = calibrate(&sites[2], "loop", Duration::from_secs(2));
    let command = start(&sites[2], "loop", effort);
    eventually("it runs", || sites[2].json(&["runs"])[0]["state"] == "running");
    sites.iter().for_each(|site| site.signal(Signal::TERM));
    assert_eq!(finish(&sites[2], command, effort)["stats"]["coordinator_messages"], 4);
    sites.iter_mut().for_each(Site::await_exit);
}

#[test]
fn what_was_acknowledged_survives_a_kill_at_any_moment() {
    let (mut site, mut rng, mut acknowledged) =
        (Site::start("oxford", "coordinator,store,processor"), Rng::with_seed(2), Vec::new());
    fixtures::write(&pieces()[0], &site.path("a.npy"));
    let key = super::membership::column(&site, "key");
    for life in 0..8 {
        let work = || {
            (0..)
                .map_while(|step| {
                    let name = format!("n{life}-{step}");
                    let said = |args: &[&str]| Some(site.attempt(args)).filter(|said| said.status == Some(0));
                    said(&["user", "add", &name])?;
                    said(&["publish", &name, "a.npy"])?;
                    // `run` would wait for the server to come back.
                    let (url, body) = (
                        format!("{}/api/runs/{}?wait=9", site.url, dunlin_common::RunId::new_v4()),
                        json!({"workflow": "sum", "arguments": {"data": name}}),
                    );
                    let request = ureq::put(url)
                        .config()
                        .proxy(None)
                        .build()
                        .header("authorization", format!("Bearer {}", site.token()));
                    let answer = request
                        .content_type("application/json")
                        .send(body.to_string())
                        .ok()?
                        .into_body()
                        .read_to_vec()
                        .ok()?;
                    Some((name, serde_json::from_slice::<Value>(&answer).unwrap()))
                })
                .collect::<Vec<_>>()
        };
        std::thread::scope(|scope| {
            let worker = scope.spawn(work);
            sleep(Duration::from_millis(rng.u64(50..600)));
            site.signal(Signal::KILL);
            acknowledged.extend(worker.join().unwrap());
        });
        site.await_exit();
        site.serve();
    }
    assert!(!acknowledged.is_empty() && super::membership::column(&site, "key") == key);
    let (users, datasets) = (site.ok(&["user", "list", "--json"]), site.ok(&["datasets", "--json"]));
    for (name, run) in acknowledged {
        assert!(users.contains(&format!("\"{name}\"")) && datasets.contains(&format!("/{name}\"")), "{name}");
        assert_eq!(site.json(&["status", run["run"].as_str().unwrap()]), run);
        site.ok(&["get", run["outputs"]["sum"]["uri"].as_str().unwrap(), "--out", "sum.npy"]);
        assert_close(&[sum([&fixtures::read(&site.path("sum.npy"))])], &[sum(&pieces()[..1])], 1e-12, &name);
    }
    eventually("no run is left open", || !site.ok(&["runs", "--json"]).contains("\"running\""));
}

#[test]
fn a_home_of_another_version_is_refused_and_left_as_it_is() {
    let mut site = Site::start("oxford", "coordinator,store,processor");
    fixtures::write(&pieces()[0], &site.path("a.npy"));
    site.ok(&["publish", "m", "a.npy"]);
    site.kill();
    let contents = || {
        std::process::Command::new("tar").args(["-cf", "-", "home"]).current_dir(site.path("")).output().unwrap().stdout
    };
    let part = std::fs::read_dir(site.path("home/published")).unwrap().next().unwrap().unwrap().path();
    for (file, first) in [(part, 7), (site.path("home/format"), b'7')] {
        let bytes = std::fs::read(&file).unwrap();
        std::fs::write(&file, [&[first], &bytes[1..]].concat()).unwrap();
        let before = contents();
        site.fails(&["serve"], &[file.file_name().unwrap().to_str().unwrap(), "format 7", "reads format 1"]);
        assert!(!before.is_empty() && contents() == before);
        std::fs::write(&file, bytes).unwrap();
    }
    site.serve();
    site.run(&["sum", "data=m"]);
}
