//! What a variable's attributes say that it holds, beyond its name and units.

use dunlin_common::pieces::Trait;
use dunlin_common::{Grid, Result};

use super::{Member, Survey};

/// The parameters of a grid mapping that say where its coordinates lie on the Earth.
const PLACING: [&str; 11] = [
    "grid_north_pole_latitude",
    "grid_north_pole_longitude",
    "north_pole_grid_longitude",
    "standard_parallel",
    "longitude_of_central_meridian",
    "longitude_of_projection_origin",
    "latitude_of_projection_origin",
    "straight_vertical_longitude_from_pole",
    "scale_factor_at_central_meridian",
    "false_easting",
    "false_northing",
];

impl Survey<'_> {
    pub(super) fn traits(&mut self, data: &Member, grid: &Grid) -> Result<Vec<Trait>> {
        let mut traits = Vec::new();
        let mut state = |name: &str, value: Option<String>| traits.extend(value.map(|value| Trait::new(name, value)));
        // CF lists both of the sea-level names, as aliases.
        let standard_name = data.text("standard_name").map(|name| name.replace("at_mean_sea_level", "at_sea_level"));
        state("the standard name", standard_name.filter(|name| name != "unknown"));
        let times = grid.coords.iter().filter(|coord| coord.calendar.is_some()).map(|coord| &*coord.name);
        let times: Vec<&str> = times.chain(["time"]).collect();
        state("the cell method along time", data.text("cell_methods").and_then(|text| first_method(&text, &times)));

        let reference = data.text("grid_mapping").unwrap_or_default();
        if let Some(mapping) = self.find(&data.scope, reference.split(':').next().unwrap_or_default())? {
            state("the grid mapping", mapping.text("grid_mapping_name"));
            for name in PLACING {
                let numbers = mapping.variable.attribute(name).and_then(|attribute| attribute.value.as_f64_vec());
                let is_longitude = name.contains("longitude");
                // Some writers keep them in float32, and a pole at -162 is one at 198.
                let write = |x: &f64| {
                    ((if is_longitude { x.rem_euclid(360.0) } else { *x } * 1e4).round() / 1e4 + 0.0).to_string()
                };
                let written = numbers.map(|numbers| numbers.iter().map(write).collect::<Vec<_>>()).map(|mut all| {
                    all.dedup();
                    all.join(", ")
                });
                state(&format!("the grid mapping's `{name}`"), written);
            }
        }
        Ok(traits)
    }
}

/// The first method that is applied along any of `dims`: `mean` in `area: time: mean (interval: 1 hr)`.
fn first_method(cell_methods: &str, dims: &[&str]) -> Option<String> {
    let plain =
        cell_methods.split('(').map(|part| part.rsplit(')').next().unwrap_or(part)).collect::<Vec<_>>().join(" ");
    let plain = plain.replace(':', ": ").to_lowercase();
    let is_wanted =
        |word: &&str| word.strip_suffix(':').is_some_and(|dim| dims.iter().any(|own| own.eq_ignore_ascii_case(dim)));
    let method = plain.split_whitespace().skip_while(|word| !is_wanted(word)).find(|word| !word.ends_with(':'))?;
    Some(if method == "average" { "mean" } else { method }.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_method_along_time_is_found_among_the_others() {
        for (text, method) in [
            ("area: time: mean", Some("mean")),
            ("time:mean (interval: 1 hr) area: sum", Some("mean")),
            ("area: mean (comment: time: point) time: maximum within days time: mean over days", Some("maximum")),
            ("area: mean where land", None),
        ] {
            assert_eq!(first_method(text, &["time"]).as_deref(), method, "{text}");
        }
    }
}
