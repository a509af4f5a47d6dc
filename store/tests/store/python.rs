//! Agreement with Python's libraries, on files that they wrote and on published ones.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use dunlin_common::pieces::Part;
use dunlin_common::{Coord, Labels, Set};
use serde::Deserialize;

use crate::skip::skipped;
use crate::{assert_same, damage, error_of, index_as, read, sample, save};

/// What `oracle.py` expects of one variable.
#[derive(Deserialize)]
pub struct Case {
    folder: PathBuf,
    pattern: String,
    #[serde(default)]
    as_set: bool,
    refusal: Option<String>,
    /// A file of float64s.
    values: Option<PathBuf>,
    dims: Option<Vec<String>>,
    texts: Option<Vec<String>>,
    /// Each coordinate's name and labels: dates and texts as they are shown, numbers as numbers.
    coords: Option<Vec<(String, Vec<serde_json::Value>)>>,
    /// The bounds of all its times, as they are shown.
    bounds: Option<Vec<String>>,
    /// Words from each warning.
    warnings: Option<Vec<String>>,
}

/// Runs `oracle.py`, and returns its cases. `None` without a Python.
pub fn oracle(task: &str, scratch: &Path, arguments: &[&Path]) -> Option<Vec<Case>> {
    let Some(python) = std::env::var_os("DUNLIN_TEST_PYTHON") else {
        skipped("DUNLIN_TEST_PYTHON is not set");
        return None;
    };
    let mut command = Command::new(python);
    let output = command.args(["-B", "tests/store/oracle.py", task]).arg(scratch).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Some(serde_json::from_slice(&output.stdout).unwrap())
}

fn check(case: &Case) {
    let what = &case.pattern;
    let indexed = index_as(&case.folder, what, case.as_set);
    if let Some(words) = &case.refusal {
        let error = error_of(indexed.and_then(|indexed| indexed.read_set(0)));
        return assert!(error.contains(words), "{what}: {error}");
    }
    let indexed = indexed.unwrap_or_else(|error| panic!("{what}: {error}"));
    if let Some(texts) = &case.texts {
        return assert_eq!(indexed.read_set(0).unwrap(), Set::of_texts(texts.clone()), "{what}");
    }
    let expected: Vec<f64> = bytemuck::pod_collect_to_vec(&std::fs::read(case.values.as_ref().unwrap()).unwrap());
    if case.as_set {
        return assert_eq!(indexed.read_set(0).unwrap(), Set::of_numbers(expected), "{what}");
    }
    assert_same(&read(&indexed, 0).unwrap_or_else(|error| panic!("{what}: {error}")), &expected, what);
    let listing = indexed.listing();
    assert_eq!(Some(&listing.forms[0].dims), case.dims.as_ref(), "{what}");
    if let Some(expected) = &case.bounds {
        let shown = |coord: &Arc<Coord>| {
            coord.bounds.iter().map(|&end| coord.calendar.unwrap().format(end)).collect::<Vec<_>>()
        };
        assert_eq!(listing.coords.iter().flat_map(shown).collect::<Vec<_>>(), *expected, "{what}");
    }
    if let Some(expected) = &case.warnings {
        let all_said = listing.warnings.iter().zip(expected).all(|(warning, words)| warning.contains(words));
        assert!(all_said && listing.warnings.len() == expected.len(), "{what}: {:?}", listing.warnings);
    }
    let Some(coords) = &case.coords else { return };
    assert_eq!(listing.coords.len(), coords.len(), "{what}");
    for (coord, (name, labels)) in listing.coords.iter().zip(coords) {
        let label = |index: usize| match (&coord.labels, coord.calendar) {
            (Labels::Numbers(numbers), None) => serde_json::Value::from(numbers[index]),
            _ => coord.label(index).into(),
        };
        assert_eq!((&coord.name, coord.labels.len()), (name, labels.len()), "{what}");
        labels.iter().enumerate().for_each(|(index, expected)| assert_eq!(label(index), *expected, "{what}: {name}"));
    }
}

/// Goes on after a failure, so that one run shows them all.
pub fn check_all(cases: &[Case], at_least: usize) {
    assert!(cases.len() >= at_least);
    assert_eq!(cases.iter().filter(|case| std::panic::catch_unwind(|| check(case)).is_err()).count(), 0);
}

#[test]
fn awkward_files_read_as_in_python() {
    let scratch = tempfile::tempdir().unwrap();
    let Some(cases) = oracle("awkward", scratch.path(), &[]) else { return };
    check_all(&cases, 200);
    for file in ["small_netcdf4.nc", "small_h5netcdf.nc", "small_classic.nc", "small_zstd.nc", "small_blosc_lz4.nc"] {
        assert!(damage::corrupt(&std::fs::read(scratch.path().join(file)).unwrap(), 400) > 0);
    }
}

#[test]
fn times_and_references_follow_the_conventions() {
    let scratch = tempfile::tempdir().unwrap();
    let Some(cases) = oracle("conventions", scratch.path(), &[]) else { return };
    check_all(&cases, 35);
}

#[test]
fn published_files_read_as_in_python() {
    let Ok(data) = Path::new("../../shared/data").canonicalize() else { return skipped("there is no ../shared/data") };
    let scratch = tempfile::tempdir().unwrap();
    let Some(cases) = oracle("published", scratch.path(), &[&data]) else { return };
    check_all(&cases, 400);
}

#[test]
fn python_opens_what_is_written() {
    let scratch = tempfile::tempdir().unwrap();
    save(scratch.path(), "full.nc", &sample(0.0));
    save(scratch.path(), "full.npy", &sample(0.0));
    save(scratch.path(), "empty.nc", &sample(0.0).slice(1, 0..0).unwrap());
    save(scratch.path(), "scalar.nc", &dunlin_common::Array::scalar(4.5));
    let Some(cases) = oracle("written", scratch.path(), &[]) else { return };
    check_all(&cases, 3);
}
