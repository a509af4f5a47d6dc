//! Scalar coordinates that change together, such as a member's name and its number, or a time and
//! its forecast step. They are one dimension, not two.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use dunlin_common::{Coord, Labels};

use super::dimensions::Dimension;

/// Turns each of the dimensions made from `scalars` into a coordinate of one that determines it.
pub fn attach(dimensions: &mut Vec<Dimension>, scalars: Range<usize>) {
    let coord = |dimension: &Dimension| dimension.coord.clone().expect("made from a coordinate");
    let mut candidates: Vec<Arc<Coord>> =
        dimensions[scalars.clone()].iter().map(coord).filter(|coord| !is_vertical(coord)).collect();
    // The best at naming the dimension are given up last.
    candidates.reverse();
    candidates.sort_by_key(|coord| {
        (coord.calendar.is_some(), coord.name == "time", matches!(coord.labels, Labels::Texts(_)))
    });
    let mut new_dims = scalars.end;
    for scalar in candidates {
        let Some(own) = dimensions.iter().position(|dimension| dimension.name == scalar.name) else { continue };

        let hosts = (0..dimensions.len())
            .filter(|&host| host != own && (host < new_dims || (is_timing(&scalar) && dimensions[host].is_time())));
        let Some((host, entries)) =
            hosts.into_iter().find_map(|host| Some((host, follows(&dimensions[own], &dimensions[host])?)))
        else {
            continue;
        };
        let labels = match &scalar.labels {
            Labels::Texts(texts) => Labels::Texts(entries.iter().map(|&entry| texts[entry].clone()).collect()),
            numeric => Labels::Numbers(
                numeric
                    .numbers()
                    .map(|numbers| entries.iter().map(|&entry| numbers[entry]).collect())
                    .unwrap_or_default(),
            ),
        };
        let companion = scalar.relabelled(vec![dimensions[host].name.clone()], vec![entries.len()], labels);
        dimensions[host].companions.push(Arc::new(companion));
        dimensions.remove(own);
        new_dims -= 1;
    }
}

/// For each entry of `host`, the one entry of `scalar` that goes with it, if it is always just one.
fn follows(scalar: &Dimension, host: &Dimension) -> Option<Vec<usize>> {
    let mut entries = BTreeMap::new();
    for ((own, _), (range, _)) in scalar.places.iter().zip(&host.places) {
        if own.len() > 1 || range.clone().any(|at| *entries.entry(at).or_insert(own.start) != own.start) {
            return None;
        }
    }
    (entries.len() == host.len && scalar.companions.is_empty()).then(|| entries.into_values().collect())
}

/// A date, or a span such as a forecast's lead time.
pub fn is_timing(coord: &Coord) -> bool {
    coord.calendar.is_some()
        || coord
            .attr("units")
            .is_some_and(|units| ["second", "minute", "hour", "day"].iter().any(|unit| units.starts_with(unit)))
}

/// Files at different levels are never put end to end along something else.
fn is_vertical(coord: &Coord) -> bool {
    coord.attr("positive").is_some()
        || coord.attr("axis") == Some("Z")
        || coord.attr("units").is_some_and(|units| ["m", "Pa", "hPa", "mbar", "millibars"].contains(&units))
}
