//! `dunlin check`.

use fastrand::Rng;
use serde_json::Value;

use super::harness::{Shell, deal, federation};
use crate::fixtures::{cube, split, write};

const MEAN_OF_MEANS: &str = "workflow w(data: distributed) {
    means = map p in data { (total: mean(p, \"time\"), n: 1) }
    all = tree a, b in means { (total: a.total + b.total, n: a.n + b.n) }
    return (mean: all.total / all.n)
}";

/// Its two files are of one length, so on these the mean of means happens to be right.
fn with_even_files() -> Shell {
    let (shell, whole) = (Shell::new(), cube(&mut Rng::with_seed(5), [40, 3, 4], 0.0));
    write(&whole.slice(0, 0..20).unwrap(), &shell.path("data/a.nc"));
    write(&whole.slice(0, 20..40).unwrap(), &shell.path("data/b.nc"));
    shell
}

#[test]
fn the_construct_that_depends_on_the_cut_is_pointed_at() {
    let shell = with_even_files();
    let one_line = |body: &str| format!("workflow w(data: distributed) {{\n    return (x: {body})\n}}");
    for (text, words) in [
        (MEAN_OF_MEANS.into(), ["w.flow:3:11", "mean of means"]),
        (one_line("tree a, b in map p in data { mean(p) } { (a + b) / 2 }"), ["w.flow:2:16", "not associative"]),
        (one_line("map p in data { p - mean(p, \"time\") }"), ["w.flow:2:16", "this `map`"]),
        (one_line("foldl acc = 0, p in data { acc / 2 + sum(p) }"), ["w.flow:2:16", "this `fold`"]),
    ] {
        shell.save("w.flow", &text);
        shell.fails(&["check", "w.flow", "data=data/*.nc"], &[&["depends on the cut"], &words[..]].concat());
    }
}

#[test]
fn a_sound_workflow_passes_and_other_cuts_only_warn() {
    let shell = with_even_files();
    for workflow in ["mean", "std", "quantile"] {
        let report = shell.json(&["check", workflow, "data=data/*.nc"]);
        assert_eq!((&report["independent"], &report["warnings"]), (&true.into(), &Value::Array(Vec::new())));
        assert_eq!(report["cuts"].as_array().unwrap().len(), 4);
    }
    shell.save(
        "w.flow",
        "workflow w(data: distributed) { return (x: tree a, b in map p in data { sum(mean(p, \"lat\")) } { a + b }) }",
    );
    let report = shell.json(&["check", "w.flow", "data=data/*.nc"]);
    assert!(report["warnings"][0].as_str().unwrap().contains("cut along `lat`"), "{report}");
}

#[test]
fn a_data_set_is_sampled_where_it_lies() {
    let (sites, mut rng) = (federation(), Rng::with_seed(6));
    let whole = cube(&mut rng, [60, 70, 80], 0.1);
    deal(&sites, "tas", "nc", &split(&mut rng, &whole, 0, 3), |piece| piece);
    let report = sites[1].json(&["check", "max", "data=tas"]);
    assert_eq!(report["sample"]["data"], "an array (time: 60, lat: 70, lon: 47)");
    sites[1].save("w.flow", MEAN_OF_MEANS);
    sites[1].fails(&["check", "w.flow", "data=tas"], &["w.flow:3:11"]);
}
