//! Real climate files against their reference answers and against xarray, and known traps.

use std::path::PathBuf;

use dunlin_common::Array;
use serde_json::Value;

use super::harness::{Shell, federation, publish, text};
use crate::fixtures::STATISTICS;
use crate::{in_project, python, shared};

struct Case {
    spec: Value,
    data: PathBuf,
}

impl Case {
    fn all() -> Vec<Self> {
        let Some(data) = shared("data") else { return Vec::new() };
        let specs: Vec<Value> = serde_json::from_slice(&std::fs::read(data.join("cases.json")).unwrap()).unwrap();
        assert!(specs.len() >= 60, "only {} cases were found", specs.len());
        specs.into_iter().map(|spec| Self { spec, data: data.clone() }).collect()
    }

    fn get(&self, key: &str) -> &str {
        self.spec[key].as_str().unwrap()
    }

    /// A regression's predictors come before its target.
    fn variable(&self) -> String {
        let predictors = self.spec["args"]["predictors"].as_array().into_iter().flatten();
        predictors.filter_map(Value::as_str).chain([self.get("variable")]).collect::<Vec<_>>().join(",")
    }

    fn pattern(&self) -> String {
        format!("{}/{}#{}", text(&self.data), self.get("files"), self.variable())
    }

    /// Only an ensemble's files need to be told how they join.
    fn options(&self) -> Vec<String> {
        let filters = self.spec["args"]["filter"].as_object().into_iter().flatten();
        let filters = filters.map(|(key, value)| format!("--where={key}={}", value.as_str().unwrap()));
        filters.chain((self.get("along") == "member").then(|| "--along=member".into())).collect()
    }

    fn files(&self) -> Vec<PathBuf> {
        let (folder, glob) = self.get("files").split_once('/').unwrap();
        let mut ls = std::process::Command::new("bash");
        let listed =
            ls.args(["-c", &format!("ls -d \"$PWD\"/{glob}")]).current_dir(self.data.join(folder)).output().unwrap();
        String::from_utf8(listed.stdout).unwrap().lines().map(PathBuf::from).collect()
    }

    fn check(&self, shell: &Shell, data: &str, options: &[String]) -> Value {
        let (name, analysis) = (self.get("name"), self.get("analysis"));
        let (output, further) = match analysis {
            "eof" => ("fraction", vec![format!("modes={}", self.spec["args"]["modes"]), "weights=none".into()]),
            "lstsq" => ("coefficients", Vec::new()),
            _ => (analysis, Vec::new()),
        };
        let args =
            [&[analysis.into(), format!("data={data}"), format!("over={}", self.get("along"))], &further[..], options]
                .concat();
        let run = shell.run(&args.iter().map(String::as_str).collect::<Vec<_>>());
        let got: Array = shell.output(&run, output);
        assert_eq!(
            (Value::from(&got.grid().dims[..]), Value::from(&got.grid().shape[..])),
            (self.spec["dims"].clone(), self.spec["shape"].clone()),
            "{name}"
        );
        let rtol = self.spec["rtol"].as_f64().unwrap();
        let passes = |got: f64, want: &Value| {
            want.as_f64()
                .map_or(got.is_nan(), |want| (got - want).abs() <= if want == 0.0 { 1e-12 } else { rtol * want.abs() })
        };
        for probe in self.spec["probes"].as_array().unwrap() {
            let index: Vec<usize> = serde_json::from_value(probe[0].clone()).unwrap();
            assert!(passes(got.view()[&index[..]], &probe[1]), "{name}: {} at {probe}", got.view()[&index[..]]);
        }
        let (missing, present): (Vec<f64>, Vec<f64>) = got.values().iter().partition(|value| value.is_nan());
        assert_eq!(self.spec["missing"], missing.len(), "{name}");
        assert!(passes(present.iter().sum(), &self.spec["nansum"]), "{name}: the sum differs");
        run
    }
}

#[test]
fn reference_answers_on_local_files() {
    for case in Case::all() {
        case.check(&Shell::new(), &case.pattern(), &case.options());
    }
}

#[test]
fn reference_answers_dealt_over_three_servers_and_submitted_at_each() {
    let (sites, mut comparisons) = (federation(), Vec::new());
    for case in Case::all() {
        let (name, files) = (case.get("name"), case.files());
        for (site, file) in sites.iter().cycle().zip(&files) {
            std::fs::create_dir_all(site.path(name)).unwrap();
            std::os::unix::fs::symlink(file, site.path(name).join(file.file_name().unwrap())).unwrap();
        }
        let options = case.options();
        publish(
            &sites,
            name,
            &format!("{name}/*#{}", case.variable()),
            &options.iter().map(String::as_str).collect::<Vec<_>>(),
        );
        // One file lies at the first site alone.
        for site in &sites[if files.len() > 1 { 0 } else { 2 }..] {
            let stats = &case.check(site, &format!("oxford/{name}"), &[])["stats"];
            assert_eq!(
                (stats["pieces"].clone(), stats["sites"].as_array().unwrap().len()),
                (files.len().into(), files.len().min(3))
            );
        }
        if files.len() == 1 || !case.get("files").ends_with(".nc") || !STATISTICS.contains(&case.get("analysis")) {
            continue;
        }
        let kept = sites[2].path(&format!("{name}.nc"));
        std::fs::rename(sites[2].path(&format!("out/{}.nc", case.get("analysis"))), &kept).unwrap();
        comparisons.push(serde_json::json!({"case": case.spec, "files": files, "output": kept}));
    }

    let Some(mut python) = python() else { return };
    sites[0].save("comparisons.json", &Value::from(comparisons).to_string());
    let verdict = python
        .arg(in_project("tests/dunlin/real/against_xarray.py"))
        .arg(sites[0].path("comparisons.json"))
        .output()
        .unwrap();
    assert!(verdict.status.success(), "{}", String::from_utf8_lossy(&verdict.stderr));
}

#[test]
fn a_series_that_repeats_a_month_is_refused() {
    let Some(data) = shared("data") else { return };
    let words = ["208012-209912", "209912-212411", "overlaps", "--overlap"];
    let (shell, data) = (Shell::new(), format!("data={}/hadgem2_tas/*.nc#tas", text(&data)));
    shell.run_fails(&["mean", &data], &words);
    for winner in ["earlier", "later"] {
        let counts = shell.output(&shell.run(&["count", &data, "--overlap", winner]), "count");
        // December 2005 to December 2299.
        assert_eq!(counts.values(), [294.0 * 12.0 + 1.0; 4]);
    }
}

#[test]
fn each_known_trap_gives_the_right_answer_or_a_refusal() {
    let (Some(script), Some(mut python)) = (shared("data/make_pitfalls.py"), python()) else { return };
    let shell = Shell::new();
    assert!(python.arg(script).arg(shell.path("traps")).status().unwrap().success());
    let traps: Vec<PathBuf> =
        std::fs::read_dir(shell.path("traps")).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(traps.len() >= 10);
    for trap in traps {
        let expect: Value = serde_json::from_slice(&std::fs::read(trap.join("expect.json")).unwrap()).unwrap();
        let args = ["mean", &format!("data={}/*.nc#tas", text(&trap))];
        if let Some(words) = expect["refuse"].as_array() {
            shell.run_fails(&args, &words.iter().map(|word| word.as_str().unwrap()).collect::<Vec<_>>());
            continue;
        }
        let rows: Vec<Vec<Option<f64>>> = serde_json::from_value(expect["mean"].clone()).unwrap();
        let want: Vec<f64> = rows.into_iter().flatten().map(|cell| cell.unwrap_or(f64::NAN)).collect();
        crate::fixtures::assert_close(shell.output(&shell.run(&args), "mean").values(), &want, 1e-9, text(&trap));
    }
}
