//! GRIB files read as in ecCodes and cfgrib, and damaged ones cost one request.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use dunlin_common::Result;
use dunlin_common::options::FileOptions;
use dunlin_store::{Indexed, Progress};
use serde::Deserialize;

use crate::skip::skipped;
use crate::{error_of, index, index_with, read};

/// What `grib.py` expects. Arrays are files of float64s.
#[derive(Deserialize)]
struct Case {
    folder: PathBuf,
    pattern: String,
    conditions: Vec<String>,
    refusal: Option<String>,
    /// How many things a survey finds in the file.
    choices: Option<usize>,
    warning: Option<String>,
    values: Option<PathBuf>,
    #[serde(default)]
    slack: f64,
    dims: Option<Vec<String>>,
    units: Option<String>,
    coords: BTreeMap<String, PathBuf>,
}

fn index_where(folder: &Path, pattern: &str, conditions: &[impl AsRef<str>]) -> Result<Indexed> {
    let conditions = conditions.iter().map(|condition| condition.as_ref().parse().unwrap()).collect();
    index_with(folder, pattern, FileOptions { conditions, ..Default::default() })
}

#[track_caller]
fn assert_close(got: &[f64], expected: &Path, slack: f64, what: &str) {
    let expected: Vec<f64> = bytemuck::pod_collect_to_vec(&fs::read(expected).unwrap());
    assert_eq!(got.len(), expected.len(), "{what}");
    for (cell, (a, b)) in got.iter().zip(expected).enumerate() {
        let is_close = (a - b).abs() <= slack + 1e-14 * b.abs() || (a.is_nan() && b.is_nan());
        assert!(is_close, "{what}: cell {cell} is {a}, not {b}");
    }
}

fn check(case: &Case) {
    let what = format!("{} {:?}", case.pattern, case.conditions);
    if let Some(count) = case.choices {
        let (glob, progress) = (case.folder.join(&case.pattern).display().to_string(), Progress::default());
        let subjects = dunlin_store::survey(&[glob], &FileOptions::default(), &progress).unwrap().subjects;
        assert_eq!(subjects.len(), count, "{what}");
        assert!(subjects.iter().all(|subject| subject.index(&progress).is_ok()), "{what}");
    }
    let indexed = index_where(&case.folder, &case.pattern, &case.conditions);
    if let Some(words) = &case.refusal {
        let error = error_of(indexed);
        return assert!(error.contains(words), "{what}: {error}");
    }
    let indexed = indexed.unwrap_or_else(|error| panic!("{what}: {error}"));
    let (listing, form) = (indexed.listing(), &indexed.listing().forms[0]);
    if let Some(values) = &case.values {
        assert_close(&read(&indexed, 0).unwrap_or_else(|error| panic!("{what}: {error}")), values, case.slack, &what);
    }
    assert_eq!(case.dims.as_ref().unwrap_or(&form.dims), &form.dims, "{what}");
    assert!(
        case.units.as_deref().is_none_or(|units| units == form.units.as_deref().unwrap_or("~")),
        "{what}: {form:?}"
    );
    assert_eq!(listing.warnings.len(), case.warning.iter().len(), "{what}");
    assert!(case.warning.iter().all(|words| listing.warnings[0].contains(words)), "{what}");
    for (name, labels) in &case.coords {
        let coord =
            listing.coords.iter().find(|coord| coord.name == *name).unwrap_or_else(|| panic!("{what}: no {name}"));
        assert!(coord.is_well_formed(), "{what}: {name}");
        // ecCodes rounds some degrees to float32.
        assert_close(&coord.labels.numbers().unwrap(), labels, 2e-5, &format!("{what}: {name}"));
    }
}

/// Runs a task of `grib.py` and checks its cases, all of them even if one fails. Returns its files, given a Python.
fn check_task(task: &str, arguments: &[&Path], at_least: usize) -> Option<tempfile::TempDir> {
    let Some(python) = std::env::var_os("DUNLIN_TEST_PYTHON") else {
        skipped("DUNLIN_TEST_PYTHON is not set");
        return None;
    };
    let (scratch, mut command) = (tempfile::tempdir().unwrap(), Command::new(python));
    let output =
        command.args(["-B", "tests/store/grib.py", task]).arg(scratch.path()).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let cases: Vec<Case> = serde_json::from_slice(&output.stdout).unwrap();
    assert!(cases.len() >= at_least);
    assert_eq!(cases.iter().filter(|case| std::panic::catch_unwind(|| check(case)).is_err()).count(), 0);
    Some(scratch)
}

#[test]
fn published_files_read_as_in_cfgrib() {
    let Ok(data) = Path::new("../../shared/data").canonicalize() else { return skipped("there is no ../shared/data") };
    check_task("published", &[&data], 260);
}

#[test]
fn every_packing_is_read_and_survives_damage() {
    let Some(scratch) = check_task("packings", &[], 12) else { return };
    let files = fs::read_dir(scratch.path()).unwrap().map(|entry| entry.unwrap());
    let small: Vec<_> = files.filter(|file| file.file_name().to_string_lossy().starts_with("small")).collect();
    assert!(small.len() > 10);
    small.iter().for_each(|file| damage(&fs::read(file.path()).unwrap()));
}

#[test]
fn every_grid_is_placed_and_survives_damage() {
    let Some(scratch) = check_task("grids", &[], 45) else { return };
    for file in ["part1", "part2", "rotated2", "secant1", "polar2", "mercator"] {
        damage(&fs::read(scratch.path().join(file)).unwrap());
    }
}

#[test]
fn fields_make_one_array_or_are_told_apart() {
    let Some(scratch) = check_task("layouts", &[], 80) else { return };
    // Of two files, only one has anything in edition 2.
    let indexed = index_where(scratch.path(), "cube?", &["edition=2"]).unwrap();
    assert!(read(&indexed, 0).unwrap().is_empty() && !read(&indexed, 1).unwrap().is_empty());
    // Files of unlike fields differ in their forms, and so will not be joined.
    let variable = |wanted| index_where(scratch.path(), "clash*", &[wanted]).unwrap().listing().forms.clone();
    let is_named = |wanted| variable(wanted).iter().any(|form| form.variable == format!("t (isobaricInhPa, {wanted})"));
    assert!(["percentileValue=90", "derivedForecast=0", "dataType=em"].into_iter().all(is_named));
}

#[test]
fn names_are_those_of_eccodes() {
    check_task("names", &[], 300);
}

fn damage(bytes: &[u8]) {
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(6));
    let load = |bytes: &[u8]| {
        fs::write(folder.path().join("victim"), bytes).unwrap();
        read(&index(folder.path(), "victim")?, 0)
    };
    let whole = load(bytes).unwrap().len();
    for len in (0..40).map(|_| rng.usize(..bytes.len())).chain([bytes.len() - 1]) {
        assert!(load(&bytes[..len]).is_err() || bytes[..len].ends_with(b"7777"), "{len} bytes");
    }
    for round in 0..200 {
        let (mut bytes, places) = (bytes.to_vec(), rng.usize(1..4));
        for _ in 0..places {
            let at = rng.usize(..bytes.len());
            bytes[at] = [0, 0xff, rng.u8(..), bytes[at] ^ 1][rng.usize(..4)];
        }
        match load(&bytes) {
            // Only edition 1 can lose a row unnoticed, as it does not count its points.
            Ok(values) => assert!(values.len() >= whole || bytes[7] == 1, "round {round} lost values"),
            Err(error) => assert!(!error.message().contains("makes no sense"), "round {round} panicked"),
        }
    }
}
