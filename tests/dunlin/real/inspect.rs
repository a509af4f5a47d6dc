//! `inspect` and `datasets NAME`.

use fastrand::Rng;
use serde_json::{Value, json};

use super::harness::{Shell, federation};
use super::http::request;
use crate::fixtures::{self, cube, matrix};

fn write_days(shell: &Shell, file: &str, days: std::ops::Range<usize>) -> u64 {
    fixtures::write(&cube(&mut Rng::with_seed(1), [40, 2, 3], 0.0).slice(0, days).unwrap(), &shell.path(file));
    shell.path(file).metadata().unwrap().len()
}

#[track_caller]
fn assert_has(got: &Value, wanted: Value) {
    wanted.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(&got[key], value, "{key} in {got}"));
}

#[test]
fn files_are_described_without_a_server() {
    let shell = Shell::new();
    let bytes = write_days(&shell, "in/a.nc", 0..10) + write_days(&shell, "in/deeper/b.nc", 10..35);
    let expected = json!({
        "format": "NetCDF classic", "variable": "tas", "kind": "array", "units": "K", "dims": {"time": 35, "lat": 2, "lon": 3},
        "time": {"name": "time", "first": "1970-01-01", "last": "1970-02-04", "calendar": "noleap"},
        "cut": ["time"], "pieces": 2, "files": 2, "bytes": bytes, "warnings": [], "problem": null,
    });
    for files in [&["in/**/*.nc"][..], &["in/**/*.nc#tas"], &["in/deeper/b.nc", "in/a.nc", "in/*.nc"]] {
        let inspection = shell.json(&[&["inspect"], files].concat());
        assert_has(&inspection, json!({"files": 2, "bytes": bytes, "unreadable": []}));
        assert_has(&inspection["variables"][0], expected.clone());
    }
    let text = shell.ok(&["inspect", "in/**/*.nc"]);
    for words in ["#tas", "time: 35, lat: 2, lon: 3", "1970-01-01 to 1970-02-04, noleap", "2 pieces along time"] {
        assert!(text.contains(words), "{words} is not in {text}");
    }

    write_days(&shell, "in/c.nc", 9..12);
    fixtures::write(&matrix(&mut Rng::with_seed(1), 5, 2), &shell.path("in/m.npy"));
    shell.save("in/junk", "\0\0");
    let mixed = shell.json(&["inspect", "in/*.n*", "in/junk"]);
    let problem = mixed["variables"][0]["problem"].as_str().unwrap();
    assert!(["a.nc", "overlaps", "c.nc"].iter().all(|words| problem.contains(words)), "{problem}");
    assert_has(&mixed["variables"][1], json!({"format": ".npy", "variable": null, "dims": {"dim_0": 5, "dim_1": 2}}));
    assert!(mixed["variables"][1]["warnings"].to_string().contains("only 1 of the 3 files"));
    assert!(mixed["unreadable"][0].as_str().unwrap().starts_with("junk: "));
    let settled = shell.json(&["inspect", "in/*.nc", "--overlap", "later"]);
    assert_has(&settled["variables"][0], json!({"problem": null, "dims": {"time": 12, "lat": 2, "lon": 3}}));

    shell.fails(&["inspect", "in/a.nc#tsa"], &["a.nc", "did you mean `tas`"]);
    shell.fails(&["inspect", "in/junk"], &["junk", "damaged"]);
    shell.fails(&["inspect", "out/*.nc"], &["no file matches"]);
}

#[test]
fn a_data_set_is_described_as_far_as_the_user_may_read_it() {
    let [oxford, leeds, exeter] = federation();
    let (a, b) = (write_days(&oxford, "a.nc", 0..10), write_days(&leeds, "hidden.nc", 10..35));
    write_days(&leeds, "copy.nc", 0..10);
    oxford.ok(&["publish", "tas", "*.nc", "--allow", "federation", "--contributors", "leeds"]);
    leeds.ok(&["publish", "oxford/tas", "*.nc", "--allow", "oxford"]);

    let whole = oxford.json(&["datasets", "tas"]);
    assert_has(
        &whole,
        json!({"name": "oxford/tas", "format": "NetCDF classic", "pieces": 2, "replicas": 1, "bytes": a + b}),
    );
    assert_has(
        &whole["holders"][0],
        json!({"site": "oxford", "pieces": 1, "range": {"time": ["1970-01-01", "1970-01-10"]}}),
    );
    assert_has(
        &whole["holders"][1],
        json!({"pieces": 2, "replicas": 1, "bytes": a + b, "range": {"time": ["1970-01-01", "1970-02-04"]}}),
    );
    let (status, body) = request("GET", whole["uri"].as_str().unwrap(), Some(&oxford.token()), "");
    assert_eq!((status, serde_json::from_slice::<Value>(&body).unwrap()), (200, whole));
    assert!(oxford.ok(&["datasets", "tas"]).contains("time 1970-01-01 to 1970-02-04"));

    std::fs::remove_file(leeds.path("hidden.nc")).unwrap();
    let partial = exeter.json(&["datasets", "oxford/tas"]);
    assert_has(&partial, json!({"pieces": 1, "bytes": a, "dims": {"time": 10, "lat": 2, "lon": 3}}));
    assert!(partial["holders"][1]["problem"].as_str().unwrap().contains("may not read"));
    assert!(["hidden", "copy", "02-04"].iter().all(|secret| !partial.to_string().contains(secret)), "{partial}");
    oxford.ok(&["access", "tas", "--allow", "none"]);
    exeter.fails(&["datasets", "oxford/tas"], &["there is no data set"]);
}
