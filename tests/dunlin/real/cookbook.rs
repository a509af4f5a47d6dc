//! A day's work on an ensemble at three sites: the cookbook as it is printed, against xarray and CDO.

use std::process::Command;

use serde_json::{Value, json};

use super::harness::{DUNLIN, SITES, Shell, federation, text};
use super::manual::fenced;
use crate::skip::skipped;
use crate::{in_project, python};

/// One file's values, as float64: five years on a grid of 6 by 8.
const PIECE_BYTES: u64 = 5 * 365 * 48 * 8;

#[test]
fn every_recipe_agrees_with_xarray_and_cdo_and_moves_no_piece() {
    let (Some(mut make), Some(mut compare)) = (python(), python()) else { return };
    if Command::new("cdo").arg("--version").output().is_err() {
        return skipped("there is no cdo");
    }
    let (sites, desk) = (federation(), Shell::new());
    let made = make.arg(in_project("bench/ensemble.py")).arg(desk.folder.path()).args(["--grid", "6", "8"]).status();
    assert!(made.unwrap().success());
    for (site, folder) in sites.iter().zip(SITES) {
        for name in ["tas", "ua", "va"] {
            let files = format!("{}/{{member}}/{name}_*.nc", text(&desk.path(folder)));
            site.ok(&[
                "publish",
                &format!("oxford/{name}"),
                &files,
                "--allow",
                "federation",
                "--contributors",
                "federation",
            ]);
        }
    }
    desk.save("stations.csv", "station,height\nAber,8\nBude,15\nCork,3\n");
    desk.save("weather.csv", "station,date,rain,temperature\nBude,2020-01-01,3,7.5\nAber,2020-01-01,0,4\nBude,2020-01-02,1.5,9\nDover,2020-01-01,2,6\n");

    let (page, mut recipes) = (std::fs::read_to_string(in_project("docs/cookbook.md")).unwrap(), Vec::new());
    for (number, section) in page.split("\n## ").enumerate() {
        let blocks = fenced(section);
        let block = |kind: &str, is_dunlin: bool| {
            let found = blocks.iter().find(|(own, text)| own == kind && text.contains("dunlin run") == is_dunlin);
            found.map_or("", |(_, text)| text)
        };
        let script = format!("dunlin() {{ {DUNLIN} \"$@\" --json; }}\n{}", block("sh", true));
        let mut bash = Command::new("bash");
        let said = bash.args(["-ec", &script]).current_dir(&desk.folder).env("DUNLIN_HOME", sites[1].path("home"));
        let (said, title) = (said.output().unwrap(), section.lines().next().unwrap());
        assert!(said.status.success(), "{title}: {}", String::from_utf8_lossy(&said.stderr));
        for run in String::from_utf8(said.stdout).unwrap().lines() {
            let moved = serde_json::from_str::<Value>(run).unwrap()["stats"]["bytes_between_sites"].as_u64().unwrap();
            assert!(moved < PIECE_BYTES, "{title}: {moved} bytes moved");
        }
        let out = desk.path(&format!("out{number}"));
        _ = std::fs::rename(desk.path("out"), &out);
        recipes.push(json!({"title": title, "out": out, "dunlin": block("sh", true), "python": block("python", false), "cdo": block("sh", false)}));
    }

    desk.save("recipes.json", &Value::from(recipes).to_string());
    let said = compare
        .arg(in_project("tests/dunlin/real/cookbook.py"))
        .arg("recipes.json")
        .current_dir(&desk.folder)
        .output()
        .unwrap();
    assert!(said.status.success(), "{}", String::from_utf8_lossy(&said.stderr));
    assert_eq!(String::from_utf8(said.stdout).unwrap().lines().last(), Some(r#"{"xarray": 18, "cdo": 14}"#));
}
