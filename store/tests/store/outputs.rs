//! xarray and CDO open what is written, in every calendar and on every kind of grid.

use std::process::Command;
use std::sync::Arc;

use dunlin_common::calendar::{Calendar, Date};
use dunlin_common::{Array, Coord, Grid, Labels};

use crate::python::oracle;
use crate::skip::skipped;
use crate::{assert_same, index, read, save};

/// Along `dims`, each of which has two entries.
fn coord(name: &str, dims: &[&str], units: &str) -> Coord {
    let (dims, shape) = (dims.iter().map(|&dim| dim.into()).collect(), vec![2; dims.len()]);
    let labels = match name {
        "season" | "member" => {
            Labels::Texts(["DJF", "Jö"][..shape.iter().product()].iter().map(|&text| text.into()).collect())
        }
        "row" => Labels::Positions(0..2),
        _ => Labels::Numbers((1..=1 << shape.len()).map(f64::from).collect()),
    };
    let attrs = Vec::from_iter((!units.is_empty()).then(|| ("units".into(), units.into())));
    Coord { dims, shape, attrs, ..Coord::along(name, labels) }
}

/// 01:00 on the 28th of February 2000, and then 48 hours later.
fn time(name: &str, dims: &[&str], calendar: Calendar, units: &str) -> Coord {
    let first = (calendar.days(Date { year: 2000, month: 2, day: 28 }).unwrap() * 86_400 + 3600) as f64;
    let times = [first, first + 172_800.0][..dims.len() + 1].to_vec();
    let bounds = times.iter().flat_map(|time| [time - 3600.0, time + 3600.0]).collect();
    Coord { labels: Labels::Numbers(times), calendar: Some(calendar), bounds, ..coord(name, dims, units) }
}

fn own(dim: &str) -> Option<Coord> {
    Some(match dim {
        "time" => time(dim, &[dim], Calendar::Standard, "days since 1850-01-01"),
        "lat" => coord(dim, &[dim], "degrees_north"),
        "lon" => coord(dim, &[dim], "degrees_east"),
        "step" => coord(dim, &[dim], "hours"),
        "y" | "x" | "t" => return None,
        _ => coord(dim, &[dim], ""),
    })
}

/// `given` coordinates take the place of the usual ones.
fn array(dims: &str, given: Vec<Coord>) -> Array {
    let dims: Vec<String> = dims.split_whitespace().map(Into::into).collect();
    let usual: Vec<Coord> =
        dims.iter().filter(|dim| given.iter().all(|coord| coord.name != **dim)).filter_map(|dim| own(dim)).collect();
    let values = (0..1 << dims.len()).map(|cell| if cell == 1 { f64::NAN } else { f64::from(cell) }).collect();
    let grid =
        Grid { shape: vec![2; dims.len()], dims, coords: usual.into_iter().chain(given).map(Arc::new).collect() };
    Array::new(grid, values, Some("K".into())).unwrap()
}

#[test]
fn xarray_and_cdo_open_what_is_written() {
    let mut arrays = Vec::new();
    for (calendar, units) in [
        (Calendar::Standard, "hours since 1-1-1 00:00:0.0"),
        (Calendar::ProlepticGregorian, "day as %Y%m%d.%f"),
        (Calendar::Julian, "D since 19500101T0630 +02:00"),
        (Calendar::NoLeap, "months since 2000-01-01"),
        (Calendar::AllLeap, "seconds since 1800-01-01"),
        (Calendar::Days360, "years since 0000-01-01"),
    ] {
        arrays
            .push((calendar.name().to_owned(), array("time lat lon", vec![time("time", &["time"], calendar, units)])));
    }
    let plain = "lat lon,time,row,,year,month lat lon,season lat lon,mode lat lon,time mode,time member,member time,\
        time member lat lon,member time lat lon,season member lat lon,month level lat lon,lat lon time";
    arrays.extend(plain.split(',').map(|dims| (format!("of_{}", dims.replace(' ', "_")), array(dims, Vec::new()))));
    let curved = || vec![coord("lat", &["y", "x"], "degrees_north"), coord("lon", &["y", "x"], "degrees_east")];
    let date = |name, dims: &[&str]| time(name, dims, Calendar::ProlepticGregorian, "seconds since 1970-01-01");
    arrays.extend(
        [
            ("curvilinear", array("y x", curved())),
            ("counted", array("t y x", [curved(), vec![date("centre", &["t"])]].concat())),
            ("field", array("lat lon", vec![date("time", &[]), coord("step", &[], "hours"), coord("member", &[], "")])),
            ("analyses", array("time lat lon", vec![coord("step", &[], "hours"), date("valid_time", &["time"])])),
            ("forecast", array("step lat lon", vec![date("time", &[]), date("valid_time", &["step"])])),
        ]
        .map(|(name, array)| (name.into(), array)),
    );
    let scratch = tempfile::tempdir().unwrap();
    for (name, array) in &arrays {
        let file = format!("{name}.nc");
        save(scratch.path(), &file, array);
        let indexed = index(scratch.path(), &file).unwrap();
        assert_same(&read(&indexed, 0).unwrap(), array.values(), name);
        for coord in &array.grid().coords {
            let back = indexed.listing().coords.into_iter().find(|back| back.name == coord.name).unwrap();
            assert!(back.matches(coord) && back.bounds == coord.bounds, "{name}: {back:?}");
        }
    }
    if Command::new("cdo").arg("--version").output().is_err() {
        return skipped("there is no cdo");
    }
    oracle("outputs", scratch.path(), &[]);
}
