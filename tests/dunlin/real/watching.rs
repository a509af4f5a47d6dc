//! Published files that arrive, change and vanish under real servers.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use dunlin_common::Array;
use fastrand::Rng;
use serde_json::{Value, json};

use super::harness::{Shell, Site, eventually, publish};
use crate::fixtures::{self, assert_close, cube, matrix, reference};

const ALL: &str = "coordinator,store,processor";

fn pair() -> [Site; 2] {
    let sites = ["oxford", "leeds"].map(|name| Site::start(name, ALL));
    sites[1].join(&sites[0]);
    sites
}

/// Twenty days on a small grid.
fn series() -> Array {
    cube(&mut Rng::with_seed(1), [20, 2, 3], 0.0)
}

fn days(range: std::ops::Range<usize>) -> Array {
    series().slice(0, range).unwrap()
}

/// Writes a file elsewhere, and renames it into place.
fn deliver(site: &Shell, file: &str, array: &Array) {
    let staged = site.path(&format!("staged.{}", file.rsplit('.').next().unwrap()));
    fixtures::write(array, &staged);
    fs::create_dir_all(site.path(file).parent().unwrap()).unwrap();
    fs::rename(staged, site.path(file)).unwrap();
}

fn sum(site: &Shell, options: &[&str]) -> (Vec<f64>, String) {
    let run = site.run(&[&["sum", "data=tas"], options].concat());
    (site.output(&run, "sum").values().into(), run["warnings"].to_string())
}

/// Runs on the data set come to be the sum over exactly these days. Gives their warnings.
#[track_caller]
fn comes_to(site: &Shell, expected: &Array) -> String {
    let expected = reference("sum", expected, &["time"]);
    let mut warnings = String::new();
    eventually("the sum is that of the files", || {
        site.json(&["datasets", "tas"])["problem"].is_null() && {
            let got;
            (got, warnings) = sum(site, &[]);
            got.len() == expected.len() && got.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-6)
        }
    });
    warnings
}

fn holder(site: &Shell, index: usize) -> Value {
    site.json(&["datasets", "tas"])["holders"][index].clone()
}

fn until_said(site: &Shell, trouble: &str, words: &str) {
    eventually(words, || holder(site, 0)[trouble].to_string().contains(words));
}

#[test]
fn files_arrive_change_vanish_and_return() {
    let mut sites = pair();
    deliver(&sites[0], "tas/a.nc", &days(0..2));
    publish(&sites, "tas", "tas/*.nc", &[]);
    let [oxford, leeds] = &mut sites;
    deliver(oxford, "tas/b.nc", &days(2..4));
    oxford.save("tas/notes.txt", "not matched");
    assert_eq!(comes_to(leeds, &days(0..4)), "[]");

    // A run that follows a change waits for it, or fails. It never has the old numbers.
    fixtures::write(&days(2..6), &oxford.path("tas/b.nc"));
    let said = leeds.attempt(&["run", "count", "data=tas", "over=time,lat,lon"]);
    assert!(
        said.stdout.contains("count = 36") || said.stderr.contains("b.nc: the file has changed"),
        "{}",
        said.stderr
    );
    comes_to(leeds, &days(0..6));

    fs::rename(oxford.path("tas/b.nc"), oxford.path("tas/renamed.nc")).unwrap();
    symlink("a.nc", oxford.path("tas/latest.nc")).unwrap();
    eventually("the rename is settled", || holder(leeds, 0)["held_back"] == json!([]));
    assert_eq!(comes_to(leeds, &days(0..6)), "[]");
    assert_eq!((&holder(leeds, 0)["pieces"], &holder(leeds, 0)["vanished"]), (&json!(2), &json!([])));

    fs::rename(oxford.path("tas/renamed.nc"), oxford.path("away.nc")).unwrap();
    until_said(leeds, "vanished", "renamed.nc");
    leeds.run_fails(&["sum", "data=tas"], &["oxford", "renamed.nc", "vanished", "--vanished"]);
    let early = sum(leeds, &["--select", "time=1970-01-01..1970-01-02"]).0;
    assert_close(&early, &reference("sum", &days(0..2), &["time"]), 1e-12, "the days that are still there");
    fs::rename(oxford.path("away.nc"), oxford.path("tas/renamed.nc")).unwrap();
    comes_to(leeds, &days(0..6));

    oxford.kill();
    fixtures::write(&days(6..9), &oxford.path("tas/c.nc"));
    oxford.save("tas/renamed.nc", "CDF\x01 and no more");
    oxford.serve();
    until_said(leeds, "changed", "damaged");
    leeds.run_fails(&["sum", "data=tas"], &["renamed.nc", "changed"]);
    assert_eq!(oxford.json(&["unpublish", "tas", "--vanished"])["withdrawn"], json!(["renamed.nc"]));
    let both = [reference("sum", &days(0..2), &["time"]), reference("sum", &days(6..9), &["time"])];
    eventually("c.nc joins", || holder(leeds, 0)["pieces"] == 2);
    let (got, warnings) = sum(leeds, &[]);
    assert_close(&got, &both[0].iter().zip(&both[1]).map(|(a, b)| a + b).collect::<Vec<_>>(), 1e-12, "a and c");
    assert!(warnings.contains("renamed.nc at oxford is held back") && warnings.contains("gap"), "{warnings}");
}

#[test]
fn a_file_joins_only_once_its_writer_has_finished() {
    let site = Site::start("oxford", ALL);
    // An opaque file looks complete at any length.
    fs::create_dir(site.path("tas")).unwrap();
    site.save("tas/first", "1");
    let mut early = File::create(site.path("tas/open-at-the-start")).unwrap();
    early.write_all(b"12").unwrap();
    assert!(site.attempt(&["publish", "tas", "tas/*", "--as", "file"]).stderr.contains("still being written"));
    let mut idle = File::create(site.path("tas/left-open")).unwrap();
    idle.write_all(b"1234").unwrap();

    let append = || File::options().create(true).append(true).open(site.path("tas/reopened"))?.write_all(b"1");
    let (oxford, seen) = (&site, std::sync::Mutex::new(Vec::new()));
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for _ in 0..80 {
                append().unwrap();
                sleep(Duration::from_millis(20));
            }
        });
        while !writer.is_finished() {
            seen.lock().unwrap().push(holder(oxford, 0)["bytes"].as_u64().unwrap());
        }
    });
    let seen = seen.into_inner().unwrap();
    assert!(seen.iter().all(|bytes| [1, 81].contains(bytes)), "{seen:?}");
    eventually("the reopened file joins", || holder(&site, 0)["bytes"] == 81);
    assert_eq!(holder(&site, 0)["held_back"].as_array().unwrap().len(), 2);
    drop((early, idle));
    eventually("the closed files join", || holder(&site, 0)["bytes"] == 87);
}

#[test]
fn arrivals_that_do_not_fit_are_held_back_and_named() {
    let sites = pair();
    let [oxford, leeds] = &sites;
    deliver(oxford, "tas/m.nc", &days(0..4));
    deliver(leeds, "tas/n.nc", &days(4..8));
    publish(&sites, "tas", "tas/*.nc", &[]);
    let next = days(8..10);
    let celsius = Array::new((**next.grid()).clone(), next.values().to_vec(), Some("degC".into())).unwrap();
    deliver(oxford, "tas/a-celsius.nc", &celsius);
    deliver(oxford, "tas/overlaps-leeds.nc", &days(7..9));
    deliver(oxford, "tas/narrow.nc", &days(15..16).slice(1, 0..1).unwrap());
    oxford.save("junk", "\0\0\0");
    fs::rename(oxford.path("junk"), oxford.path("tas/junk.nc")).unwrap();
    until_said(leeds, "held_back", "damaged");
    deliver(oxford, "tas/good.nc", &next);
    let warnings = comes_to(leeds, &days(0..10));
    for words in ["a-celsius.nc at oxford is held", "degC", "overlaps-leeds.nc at", "narrow.nc at", "junk.nc at"] {
        assert!(warnings.contains(words), "{words} is not in {warnings}");
    }

    deliver(oxford, "tas/junk.nc", &days(10..12));
    deliver(oxford, "tas/a-celsius.nc", &days(12..13));
    ["overlaps-leeds", "narrow"]
        .iter()
        .for_each(|name| fs::remove_file(oxford.path(&format!("tas/{name}.nc"))).unwrap());
    comes_to(leeds, &days(0..13));
    eventually("nothing is left to say", || sum(leeds, &[]).1 == "[]");
}

#[test]
fn an_ensemble_grows_by_whole_layers() {
    let site = Site::start("oxford", ALL);
    let add = |member: &str, day: usize| deliver(&site, &format!("tas/{member}/{day}.nc"), &days(day..day + 1));
    let shape =
        || site.json(&["datasets", "tas"]).as_object().map(|it| json!([it["dims"]["member"], it["dims"]["time"]]));
    add("r1", 0);
    add("r2", 0);
    site.ok(&["publish", "tas", "tas/{member}/*.nc"]);
    add("r3", 0);
    eventually("the new member joins", || shape() == Some(json!([3, 1])));
    add("r1", 1);
    add("r2", 1);
    until_said(&site, "held_back", "r2/1.nc\",\"reason\":\"it does not fit");
    assert_eq!(shape(), Some(json!([3, 1])));
    add("r3", 1);
    add("r4", 1);
    until_said(&site, "held_back", "r4/1.nc\",\"reason\":\"it does not fit");
    assert_eq!(shape(), Some(json!([3, 2])));
    let run = site.run(&["sum", "data=tas", "over=time,member"]);
    let thrice: Vec<f64> = reference("sum", &days(0..2), &["time"]).iter().map(|sum| 3.0 * sum).collect();
    assert_close(site.output(&run, "sum").values(), &thrice, 1e-12, "three members");
}

#[test]
fn replicas_count_once_and_stand_in_for_one_another() {
    let mut sites = pair();
    for site in &sites {
        deliver(site, "tas/a.nc", &days(0..3));
    }
    publish(&sites, "tas", "tas/*.nc", &[]);
    let [oxford, leeds] = &mut sites;
    deliver(oxford, "tas/b.nc", &days(3..5));
    deliver(leeds, "tas/b.nc", &days(3..5));
    eventually("both copies are known", || oxford.json(&["datasets", "tas"])["replicas"] == 2);
    assert_eq!(comes_to(oxford, &days(0..5)), "[]");

    // The hashes outlast the files, and a restart.
    leeds.kill();
    fs::remove_file(leeds.path("tas/a.nc")).unwrap();
    fs::remove_file(oxford.path("tas/b.nc")).unwrap();
    leeds.serve();
    eventually("both are missed", || (0..2).all(|index| holder(leeds, index)["vanished"] != json!([])));
    assert_eq!(comes_to(leeds, &days(0..5)), "[]");
}

#[test]
fn a_sites_check_passes_each_file_first() {
    let sites = pair();
    let [oxford, leeds] = &sites;
    oxford.save(
        "check it.sh",
        "#!/bin/sh\ntest \"$1 $#\" = 'a; b 2' || exit 2\necho \"$2\" >>checked\n\
         case $2 in *slow*) sleep 60;; /*bad*) echo looking; echo 'our secret' >&2; exit 1;; esac",
    );
    fs::set_permissions(oxford.path("check it.sh"), fs::Permissions::from_mode(0o755)).unwrap();
    deliver(oxford, "tas/-a $(x).nc", &days(0..2));
    deliver(oxford, "tas/bad.nc", &days(2..4));
    oxford.fails(&["publish", "tas", "tas/*.nc", "--check", "./absent"], &["./absent", "cannot be run"]);
    oxford.fails(&["publish", "tas", "tas/*.nc", "--check", "false"], &["did not pass", "exit status: 1"]);
    publish(&sites, "tas", "tas/*.nc", &["--check", "'./check it.sh' 'a; b'", "--check-limit", "2s"]);
    assert!(
        comes_to(oxford, &days(0..2))
            .contains("bad.nc at oxford is held back: it did not pass its site's check: our secret")
    );
    let abroad = comes_to(leeds, &days(0..2)) + &leeds.ok(&["datasets", "tas"]);
    assert!(abroad.contains("bad.nc: it did not pass") && !abroad.contains("secret"), "{abroad}");

    deliver(oxford, "tas/slow.nc", &days(4..6));
    fs::rename(oxford.path("tas/bad.nc"), oxford.path("tas/mended.nc")).unwrap();
    comes_to(leeds, &days(0..4));
    until_said(oxford, "held_back", "the limit of 2 s");
    assert_eq!(fs::read_to_string(oxford.path("checked")).unwrap().lines().count(), 4, "each file is checked once");
}

#[test]
fn arrivals_do_not_disturb_runs_and_a_truncation_costs_only_one() {
    let (oxford, archive) = (Site::start("oxford", "coordinator,processor"), Site::start("archive", "store"));
    archive.ok(&["join", &oxford.ok(&["invite", "--same-site"])]);
    let mut rng = Rng::with_seed(2);
    deliver(&archive, "tas/0.npy", &matrix(&mut rng, 1, 4));
    archive.ok(&["publish", "tas", "tas/*.npy"]);
    std::thread::scope(|scope| {
        let stream = scope.spawn(|| {
            for number in 1..60 {
                deliver(&archive, &format!("tas/{number}.npy"), &matrix(&mut rng, 1, 4));
                sleep(Duration::from_millis(15));
            }
        });
        while !stream.is_finished() {
            let run = oxford.json(&["run", "count", "data=tas", "over=dim_0,dim_1"]);
            assert_eq!(run["outputs"]["count"]["value"].as_f64(), run["stats"]["pieces"].as_f64().map(|n| 4.0 * n));
        }
    });
    eventually("all have joined", || oxford.json(&["datasets", "tas"])["pieces"] == 60);

    // Sparse, and far too long to have been read by the time that it is cut short.
    let header = format!("{:117}\n", "{'descr': '<f8', 'fortran_order': False, 'shape': (1000000000, 4), }");
    fs::write(archive.path("long.npy"), [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes()].concat()).unwrap();
    let resize = |bytes| File::options().write(true).open(archive.path("long.npy")).unwrap().set_len(bytes).unwrap();
    resize(128 + 32_000_000_000);
    archive.ok(&["publish", "long", "long.npy"]);
    let read_bytes = || {
        let io = fs::read_to_string(format!("/proc/{}/io", archive.pid())).unwrap();
        io.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()
    };
    let before = read_bytes();
    let run = oxford.command(&["run", "mean", "data=long"]).stderr(Stdio::piped()).spawn().unwrap();
    eventually("the file is being read", || read_bytes() > before + 2_000_000);
    resize(1000);
    let failed = run.wait_with_output().unwrap();
    let said = String::from_utf8(failed.stderr).unwrap();
    assert!(failed.status.code() == Some(1) && said.contains("long.npy: the file has changed"), "{said}");
    assert_eq!(oxford.json(&["run", "count", "data=tas", "over=dim_0,dim_1"])["outputs"]["count"]["value"], 240.0);
}

#[test]
fn a_long_publication_shows_its_progress() {
    let site = Site::start("oxford", ALL);
    deliver(&site, "tas/a.nc", &days(0..2));
    let said = site.attempt(&["publish", "tas", "tas/*.nc", "--check", "sh -c 'sleep 2'", "--json"]);
    assert!(said.stderr.contains("indexing: 0 of 1 files\n"), "{}", said.stderr);
    assert_eq!(serde_json::from_str::<Value>(&said.stdout).unwrap()["pieces"], 1);
}

#[test]
fn half_a_csv_file_is_never_counted() {
    let site = Site::start("oxford", ALL);
    site.save("a.csv", "x\n1\n2\n");
    site.ok(&["publish", "tas", "*.csv#x"]);
    let total = || site.json(&["run", "sum", "data=tas"]);
    let mut slow = File::create(site.path("b.csv")).unwrap();
    slow.write_all(b"x\n10\n2").unwrap();
    sleep(Duration::from_secs(1));
    let run = total();
    assert_eq!(run["outputs"]["sum"]["value"], 3.0);
    assert_eq!(run["warnings"], json!(["b.csv at oxford is held back: it is still being written"]));
    slow.write_all(b"00\n").unwrap();
    drop(slow);
    eventually("it joins", || total()["outputs"]["sum"]["value"] != 3.0);
    assert_eq!(total()["outputs"]["sum"]["value"], 213.0);
    assert_eq!(site.json(&["inspect", "*.csv"])["variables"][0]["columns"], json!({"x": "numbers"}));
}

#[test]
fn a_zarr_store_joins_with_all_its_chunks_also_in_a_folder_made_anew() {
    let site = Site::start("oxford", ALL);
    // A chunk that is not there yet would be read as zero.
    let write = |name: &str, pause: Duration| {
        fs::create_dir_all(site.path(&format!("tas/{name}/v"))).unwrap();
        site.save(&format!("tas/{name}/.zgroup"), r#"{"zarr_format": 2}"#);
        site.save(&format!("tas/{name}/v/.zattrs"), r#"{"_ARRAY_DIMENSIONS": ["x"]}"#);
        let array = json!({"zarr_format": 2, "shape": [40], "chunks": [1], "dtype": "|u1", "order": "C",
            "compressor": null, "filters": null, "fill_value": null});
        site.save(&format!("tas/{name}/v/.zarray"), &array.to_string());
        for chunk in 0..40 {
            sleep(pause);
            site.save(&format!("tas/{name}/v/{chunk}"), "\x01");
        }
    };
    write("a.zarr", Duration::ZERO);
    site.ok(&["publish", "tas", "tas/*.zarr"]);
    std::thread::scope(|scope| {
        scope.spawn(|| write("b.zarr", Duration::from_millis(30)));
        eventually("the store joins", || {
            let total = site.json(&["run", "sum", "data=tas", "over=x"])["outputs"]["sum"]["value"].clone();
            assert!(total == 40.0 || total == 80.0, "{total}");
            total == 80.0
        });
    });

    fs::remove_dir_all(site.path("tas")).unwrap();
    until_said(&site, "vanished", r#"["a.zarr","b.zarr"]"#);
    write("a.zarr", Duration::ZERO);
    eventually("a.zarr is back", || holder(&site, 0)["vanished"] == json!(["b.zarr"]));
    eventually("it is indexed", || holder(&site, 0)["changed"] == json!([]));
    site.ok(&["unpublish", "tas", "--vanished"]);
    assert_eq!(site.json(&["run", "sum", "data=tas", "over=x"])["outputs"]["sum"]["value"], 40.0);
}
