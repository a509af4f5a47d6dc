//! The demo and the manual's examples, run as they are printed.

use std::path::Path;
use std::process::Command;

use super::harness::{DUNLIN, Shell};
use crate::{in_project, python};

#[test]
fn the_demo_runs_and_cleans_up() {
    let shell = Shell::new();
    let demo = |args: &[&str]| {
        let output = shell.command(args).env("TMPDIR", shell.folder.path()).output().unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{log}");
        assert_eq!(std::fs::read_dir(&shell.folder).unwrap().count(), 0);
        let addresses: Vec<&str> = log.lines().filter_map(|line| Some(line.split_once("http://")?.1)).collect();
        assert_eq!(
            addresses.iter().filter(|address| std::net::TcpStream::connect(address).is_err()).count(),
            3,
            "{log}"
        );
        String::from_utf8(output.stdout).unwrap()
    };
    let drawn = demo(&["demo"]);
    assert!(
        ["@@@@", " MB of files stayed", " kB of partial results moved"].iter().all(|words| drawn.contains(words)),
        "{drawn}"
    );
    let run: serde_json::Value = serde_json::from_str(&demo(&["demo", "--json"])).unwrap();
    assert_eq!((&run["state"], run["stats"]["sites"].as_array().unwrap().len()), (&"complete".into(), 3));
}

/// The fenced blocks of a page, each with the language that it is marked as.
fn blocks(page: &str) -> Vec<(String, String)> {
    fenced(&std::fs::read_to_string(in_project(page)).unwrap())
}

pub fn fenced(text: &str) -> Vec<(String, String)> {
    text.split("```")
        .skip(1)
        .step_by(2)
        .map(|block| block.split_once('\n').map(|(kind, text)| (kind.into(), text.into())).unwrap())
        .collect()
}

/// Runs the `sh` blocks in one shell. Each `text` block must be among what they print, in order,
/// where `…` stands for anything.
#[test]
fn the_tutorial_works_as_printed() {
    let Some(python) = python() else { return };
    let (shell, blocks) = (Shell::new(), blocks("docs/tutorial.md"));
    let of_kind = |wanted: &'static str| blocks.iter().filter(move |(kind, _)| kind == wanted).map(|(_, text)| &**text);
    let script: String =
        ["trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\nexec 2>&1\n"].into_iter().chain(of_kind("sh")).collect();
    let folders =
        [Path::new(DUNLIN), Path::new(python.get_program())].map(|program| program.parent().unwrap().to_owned());
    let path =
        std::env::join_paths(folders.into_iter().chain(std::env::split_paths(&std::env::var_os("PATH").unwrap())))
            .unwrap();
    let mut bash = Command::new("bash");
    let output = bash
        .args(["-ec", &script])
        .current_dir(&shell.folder)
        .env("PATH", path)
        .env("DUNLIN_HOME", shell.path("none"))
        .output()
        .unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{printed}");
    assert!(of_kind("text").count() >= 5);
    of_kind("text").flat_map(|text| text.split(['…', '\n'])).fold(&*printed, |rest, fragment| {
        rest.split_once(fragment).unwrap_or_else(|| panic!("`{fragment}` does not come next in:\n{printed}")).1
    });
}

#[test]
fn the_language_references_examples_run() {
    let shell = Shell::new();
    let rng = &mut fastrand::Rng::with_seed(11);
    let cube = crate::fixtures::cube(rng, [20, 2, 3], 0.1);
    for (number, piece) in crate::fixtures::split(rng, &cube, 0, 4).iter().enumerate() {
        crate::fixtures::write(piece, &shell.path(&format!("{number}.nc")));
    }
    let examples: Vec<_> = ["docs/language.md", "docs/analyses.md"]
        .into_iter()
        .flat_map(blocks)
        .filter(|(kind, _)| kind == "flow")
        .collect();
    assert!(examples.len() >= 5);
    for (_, text) in examples {
        shell.save("example.flow", &text);
        assert!(!shell.run(&["example.flow", "data=*.nc"])["outputs"].as_object().unwrap().is_empty());
    }
}
