//! Agreement with pandas and pyarrow, on files that they wrote and on published ones.

use std::path::{Path, PathBuf};
use std::process::Command;

use dunlin_common::Labels;
use serde::Deserialize;

use super::{columns, damage, load, options};
use crate::skip::skipped;
use crate::{assert_same, error_of, index_with};

/// What `oracle.py` expects of one file.
#[derive(Deserialize)]
struct Case {
    folder: PathBuf,
    pattern: String,
    options: String,
    refusal: Option<String>,
    columns: Vec<(String, Expected)>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Expected {
    Numbers(Vec<Option<f64>>),
    Times(Vec<Option<f64>>),
    Texts(Vec<String>),
}

/// Runs `oracle.py` and checks its cases. `None` without a Python.
fn check(task: &str, folder: &Path) -> Option<usize> {
    let Some(python) = std::env::var_os("DUNLIN_TEST_PYTHON") else {
        skipped("DUNLIN_TEST_PYTHON is not set");
        return None;
    };
    let output = Command::new(python).args(["-B", "tests/store/tables/oracle.py", task]).arg(folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let cases: Vec<Case> = serde_json::from_slice(&output.stdout).unwrap();
    for case in &cases {
        let what = &case.pattern;
        let table = index_with(&case.folder, what, options(&case.options)).and_then(|indexed| columns(&indexed));
        if let Some(words) = &case.refusal {
            let error = error_of(table);
            assert!(error.contains(words), "{what}: {error}");
            continue;
        }
        let table = table.unwrap_or_else(|error| panic!("{what}: {error}"));
        assert!(table.iter().map(|coord| &coord.name).eq(case.columns.iter().map(|(name, _)| name)), "{what}");
        for (coord, (name, expected)) in table.iter().zip(&case.columns) {
            let what = format!("{what}: {name}");
            assert_eq!(coord.calendar.is_some(), matches!(expected, Expected::Times(_)), "{what}");
            match expected {
                Expected::Texts(texts) => assert!(coord.labels == Labels::Texts(texts.clone()), "{what}"),
                Expected::Numbers(numbers) | Expected::Times(numbers) => {
                    let numbers: Vec<f64> = numbers.iter().map(|number| number.unwrap_or(f64::NAN)).collect();
                    assert_same(&coord.labels.numbers().expect(&what), &numbers, &what);
                }
            }
        }
    }
    Some(cases.len())
}

#[test]
fn what_python_writes_reads_as_in_python() {
    let scratch = tempfile::tempdir().unwrap();
    let Some(cases) = check("written", scratch.path()) else { return };
    assert!(cases >= 20);
    let mut rng = fastrand::Rng::with_seed(2);
    for file in ["none", "snappy", "zstd", "delta"] {
        let bytes = std::fs::read(scratch.path().join(format!("small_{file}.parquet"))).unwrap();
        assert!(damage::corrupt(&bytes, &mut rng, 200, true) > 50);
        assert!(error_of(load(&bytes[..rng.usize(5..bytes.len())], "", "")).contains("truncated"));
    }
}

#[test]
fn published_tables_read_as_in_python() {
    let Ok(data) = Path::new("../../shared/data").canonicalize() else { return skipped("there is no ../shared/data") };
    assert!(check("published", &data).is_none_or(|cases| cases >= 27));
}
