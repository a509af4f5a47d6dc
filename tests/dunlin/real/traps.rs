//! Requests that would give a plausible wrong number if they were taken at their word.

use fastrand::Rng;

use super::harness::{Shell, federation, publish};
use crate::fixtures::{assert_close, cube, write};

#[test]
fn a_difference_of_temperatures_takes_no_offset() {
    let (shell, whole) = (Shell::new(), cube(&mut Rng::with_seed(4), [30, 2, 2], 0.0));
    write(&whole, &shell.path("a.nc"));
    let workflow = |body: &str| {
        let head = "workflow w(data: distributed) { d = std.anomaly(data).anomaly\n";
        shell.save("w.flow", &format!("{head} return (x: {body}) }}"));
    };
    workflow("d");
    let kelvin = shell.output(&shell.run(&["w.flow", "data=a.nc"]), "x");
    workflow("map p in d { convert(p, \"degC\") }");
    shell.run_fails(&["w.flow", "data=a.nc"], &["difference: true"]);
    workflow("map p in d { convert(p, \"degF\", difference: true) }");
    let want: Vec<f64> = kelvin.values().iter().map(|x| x * 1.8).collect();
    assert_close(shell.output(&shell.run(&["w.flow", "data=a.nc"]), "x").values(), &want, 1e-14, "in degF");
    workflow("std.count_above(d, \"1 degC\").count");
    shell.run_fails(&["w.flow", "data=a.nc"], &["bare number"]);
}

#[test]
fn a_threshold_may_vary_by_cell_on_any_cut() {
    let (shell, whole) = (Shell::new(), cube(&mut Rng::with_seed(5), [21, 4, 2], 0.0));
    for (name, rows) in [("data/a.nc", 0..1), ("data/b.nc", 1..4)] {
        write(&whole.slice(1, rows).unwrap(), &shell.path(name));
    }
    let median = "gather(std.quantile(data).quantile)";
    shell.save("w.flow", &format!("workflow w(data: distributed) {{ return std.count_above(data, {median}) }}"));
    assert_eq!(shell.output(&shell.run(&["w.flow", "data=data/*"]), "count").values(), [10.0; 8]);
}

#[test]
fn a_weighted_covariance_with_itself_is_the_weighted_variance() {
    let shell = Shell::new();
    write(&cube(&mut Rng::with_seed(6), [2, 3, 1], 0.0), &shell.path("a.nc"));
    let args = ["data=a.nc", "over=lat", "weights=coslat"];
    let covariance = shell.output(&shell.run(&[&["covariance", "other=a.nc"], &args[..]].concat()), "covariance");
    let std = shell.output(&shell.run(&[&["std"], &args[..]].concat()), "std");
    assert_close(covariance.values(), &Vec::from_iter(std.values().iter().map(|x| x * x)), 1e-12, "the covariance");
}

#[test]
fn stations_with_other_years_get_all_the_years() {
    let sites = federation();
    let tables = [("a", "2001-05-01,1\n2001-06-01,3\n2002-01-01,5"), ("b", "2002-03-01,7"), ("c", "2004-03-01,9")];
    for (site, (station, rows)) in sites.iter().zip(tables) {
        std::fs::create_dir(site.path("obs")).unwrap();
        site.save(&format!("obs/{station}.csv"), &format!("date,temp\n{rows}\n"));
    }
    publish(&sites, "obs", "obs/{station}.csv#date,temp", &[]);
    let means = sites[1].output(&sites[1].run(&["mean", "data=obs", "by=year"]), "mean");
    assert_eq!(means.grid().coord("year").unwrap().labels.numbers().unwrap()[..], [2001.0, 2002.0, 2004.0]);
    let nan = f64::NAN;
    assert_close(means.values(), &[2.0, nan, nan, 5.0, 7.0, nan, nan, nan, 9.0], 0.0, "by year and station");
    let later = "select(std.mean(data, by: \"year\").mean, \"year=2002..\")";
    sites[1].save("w.flow", &format!("workflow w(data: distributed) {{ return std.sum({later}, over: \"year\") }}"));
    assert_eq!(sites[1].output(&sites[1].run(&["w.flow", "data=obs"]), "sum").values(), [5.0, 7.0, 9.0]);
}

#[test]
fn tables_that_state_other_units_are_refused() {
    let shell = Shell::new();
    for (name, units) in [("a.csv", "degC"), ("b.csv", "Celsius"), ("c.csv", "degF")] {
        shell.save(name, &format!("height,temp\nm,{units}\n1,2.5\n2,3.5\n3,4.5\n"));
    }
    assert_eq!(shell.run(&["mean", "data=[ab].csv#temp"])["outputs"]["mean"]["value"], 3.5);
    shell.run_fails(&["mean", "data=*.csv#temp"], &["a.csv", "c.csv", "degF"]);
}

#[test]
fn a_condition_on_an_array_is_never_ignored() {
    let shell = Shell::new();
    write(&cube(&mut Rng::with_seed(7), [4, 1, 1], 0.0), &shell.path("a.nc"));
    shell.run_fails(&["count", "data=a.nc", "--where", "time=1970-01-02"], &["a.nc", "--select"]);
}
