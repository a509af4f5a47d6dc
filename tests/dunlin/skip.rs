//! Shared by the tests of every crate.

use std::io::Write;

/// Says that a test could not run. In CI that is a failure.
pub fn skipped(reason: &str) {
    assert!(std::env::var("CI").as_deref() != Ok("true"), "{reason}");
    // The harness would hide what `eprintln!` said in a test that passes.
    std::io::stderr().write_all(format!("skipped: {reason}\n").as_bytes()).unwrap();
}
