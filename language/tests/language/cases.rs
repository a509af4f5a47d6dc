//! Whole files. Each in `ok/` lies beside its listing, and each in `err/` beside its diagnostics.
//! `UPDATE_EXPECTED=1` rewrites those; read the difference before keeping it.

use std::{env, fs};

use dunlin_common::Kind;
use dunlin_language::Source;

use crate::listing::listing;
use crate::{build, flows, in_crate, source};

fn compare(folder: &str, outcome: impl Fn(&Source) -> String) {
    let folder = in_crate(folder);
    for source in flows(&folder) {
        let (actual, path) = (outcome(&source), folder.join(&source.name).with_extension("txt"));
        if env::var_os("UPDATE_EXPECTED").is_some() {
            fs::write(&path, &actual).unwrap();
        }
        assert!(fs::read_to_string(&path).unwrap() == actual, "{} should not be:\n{actual}", path.display());
    }
}

fn listed(source: &Source) -> String {
    listing(&build(source).unwrap_or_else(|error| panic!("{error}")))
}

#[test]
fn sound_workflows_give_their_listings() {
    compare("tests/ok", |source| listed(source).replace(&format!("@{}:", source.name), "@"));
}

#[test]
fn faulty_workflows_give_their_diagnostics() {
    compare("tests/err", |source| {
        let error = build(source).expect_err(&source.name);
        assert_eq!(error.kind(), Kind::Invalid);
        format!("error: {error}\n")
    });
}

#[test]
fn the_way_a_file_was_saved_changes_nothing() {
    for plain in [flows(&in_crate("tests/ok")), flows(&in_crate("tests/err"))].concat() {
        let saved = |text: String| Source { text, ..plain.clone() };
        let outcome = |source: &Source| build(source).map(|program| listing(&program));
        assert_eq!(outcome(&saved(format!("\u{feff}{}", plain.text.replace('\n', "\r\n")))), outcome(&plain));
        if build(&plain).is_ok() {
            // A tab is one column, as editors count.
            assert_eq!(
                listed(&saved(plain.text.replace("    ", "\t"))),
                listed(&saved(plain.text.replace("    ", " ")))
            );
        }
    }
}

#[test]
fn the_reference_s_examples_compile() {
    let reference = fs::read_to_string(in_crate("../docs/language.md")).unwrap();
    let examples: Vec<&str> =
        reference.split("```flow\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    assert!(examples.len() >= 5);
    for example in examples {
        listed(&source(example));
    }
}

#[test]
fn the_shared_examples_compile() {
    let folder = in_crate("../../shared/examples");
    if !folder.exists() {
        return crate::skip::skipped("there is no ../shared/examples");
    }
    for example in flows(&folder) {
        listed(&example);
    }
}
