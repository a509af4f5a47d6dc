//! The standard statistics and analyses against xarray and SciPy, on random cuts.

use super::harness::{DUNLIN, Shell, federation};
use crate::{in_project, python};

/// Runs one part of the script, which works in the shells' folders.
fn check(part: &str, shells: &[&Shell]) {
    let Some(mut python) = python() else { return };
    python.arg("-P").arg(in_project("tests/dunlin/real/statistics.py")).args([part, DUNLIN]);
    let said = python.args(shells.iter().map(|shell| shell.folder.path())).output().unwrap();
    assert!(said.status.success(), "{}", String::from_utf8_lossy(&said.stderr));
}

#[test]
fn every_analysis_matches_its_reference_on_random_cuts() {
    let [oxford, leeds, exeter] = &federation();
    check("cuts", &[&Shell::new(), oxford, leeds, exeter]);
}

#[test]
fn incomplete_groups_and_unweighted_latitudes_warn() {
    check("cautions", &[&Shell::new()]);
}

#[test]
fn results_compose_and_weights_fit_by_coordinates() {
    check("particulars", &[&Shell::new()]);
}

#[test]
fn tables_are_grouped_by_texts_numbers_and_dates() {
    check("tables", &[&Shell::new()]);
}
