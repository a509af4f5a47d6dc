//! Files with a reference time and a step, as GRIB has. However they were split, the whole has
//! cfgrib's order of dimensions, and a `valid_time`.

use std::sync::Arc;

use dunlin_common::{Coord, Grid, Labels};

use super::dimensions::Dimension;
use super::files::File;

pub const VALID_TIME: &str = "valid_time";

pub fn is_forecast(file: &File<'_>) -> bool {
    file.coord("time").is_some_and(|time| time.attr("standard_name") == Some("forecast_reference_time"))
        && file.coord("step").is_some_and(|step| step.attr("units") == Some("hours"))
}

/// Dimensions that only a path or `--along` names stay first.
pub fn order(dimensions: &mut [Dimension], file: &File<'_>) {
    let is_vertical = |name: &str| file.coord(name).is_some_and(|coord| coord.attr("axis") == Some("Z"));
    dimensions.sort_by_key(|Dimension { name, .. }| match name.as_str() {
        name if file.len(name).is_none() && file.coord(name).is_none() => 0,
        "number" => 1,
        "time" => 2,
        "step" => 3,
        name if is_vertical(name) => 4,
        _ => 5,
    });
}

pub fn valid_time(grid: &Grid) -> Option<Arc<Coord>> {
    let (time, step) = (grid.coord("time")?, grid.coord("step")?);
    let (times, steps) = (time.labels.numbers()?, step.labels.numbers()?);
    let add = |time: f64, hours: &f64| time + (hours * 3600.0).round();
    let mut valid = if time.dims == step.dims {
        let labels = times.iter().zip(&*steps).map(|(&time, step)| add(time, step));
        time.relabelled(time.dims.clone(), time.shape.clone(), Labels::Numbers(labels.collect()))
    } else {
        let labels = times.iter().flat_map(|&time| steps.iter().map(move |step| add(time, step)));
        let (dims, shape) = ([&time.dims[..], &step.dims].concat(), [&time.shape[..], &step.shape].concat());
        time.relabelled(dims, shape, Labels::Numbers(labels.collect())).transposed(&grid.dims)
    };
    valid.name = VALID_TIME.into();
    valid.attrs.retain(|(key, _)| key == "units");
    valid.attrs.push(("standard_name".into(), "time".into()));
    Some(Arc::new(valid))
}
