//! Dunlin as a whole: real processes on loopback, and the same roles on a simulated network.

mod fixtures;
mod real;
mod simulation;
mod skip;

use std::path::{Path, PathBuf};

use skip::skipped;

fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Public data and example workflows, which are kept beside the checkout.
fn shared(path: &str) -> Option<PathBuf> {
    let found = in_project("../shared").join(path).canonicalize().ok();
    if found.is_none() {
        skipped(&format!("there is no ../shared/{path}"));
    }
    found
}

/// A Python that has xarray and netCDF4.
fn python() -> Option<std::process::Command> {
    let Some(python) = std::env::var_os("DUNLIN_TEST_PYTHON") else {
        skipped("DUNLIN_TEST_PYTHON is not set");
        return None;
    };
    let mut command = std::process::Command::new(python);
    command.arg("-B");
    Some(command)
}
