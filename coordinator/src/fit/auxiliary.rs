//! The coordinates besides the dimensions' own, such as a curvilinear grid's latitudes. Often they
//! are all that shows two files to be on different grids.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use dunlin_common::{Coord, Error, Labels, Result, grid};
use ndarray::{ArrayViewD, ArrayViewMutD};

use super::companions::is_timing;
use super::files::File;
use super::{Layout, forecasts};

/// A file's coordinate, turned to lie as the whole does.
struct Patch {
    file: usize,
    coord: Coord,
    window: Vec<Range<usize>>,
}

pub fn assemble(layout: &Layout<'_>, warnings: &mut Vec<String>) -> Result<Vec<Arc<Coord>>> {
    let mut coords = Vec::new();
    let mut names = HashSet::new();
    let derived = forecasts::is_forecast(&layout.files[0]).then(|| forecasts::VALID_TIME.to_owned());
    names.extend(&derived);
    for model in layout.files.iter().flat_map(File::coords).filter(|coord| names.insert(&coord.name)) {
        if layout.grid.axis(&model.name).is_some() || layout.grid.coord(&model.name).is_some() {
            continue;
        }
        let (patches, is_everywhere) = patches(layout, model);
        let whole = paste(layout, &patches)?;
        let part = |patch: &Patch| {
            patch.window.iter().enumerate().fold(None, |part: Option<Coord>, (axis, range)| {
                Some(part.as_ref().unwrap_or(&whole).slice(axis, range.clone()))
            })
        };
        let Some(odd) = patches.iter().find(|patch| !patch.coord.matches(part(patch).as_ref().unwrap_or(&whole)))
        else {
            coords.extend(is_everywhere.then(|| Arc::new(whole)));
            continue;
        };
        let meets =
            |other: &&Patch| other.window.iter().zip(&odd.window).all(|(a, b)| a.start < b.end && b.start < a.end);
        let (name, first, file) = (
            &model.name,
            layout.files[patches.iter().find(meets).map_or(0, |patch| patch.file)],
            layout.files[odd.file],
        );
        // What varies only with time, such as a member's lead times, does not place the data.
        let is_time = |dim: &String| layout.grid.own_coord(dim).is_some_and(|own| own.calendar.is_some());
        let is_overruled = model.dims.is_empty() && layout.files.iter().any(|file| !file.listing().along.is_empty());
        if !is_overruled && !is_timing(model) && (model.dims.is_empty() || !model.dims.iter().all(is_time)) {
            return Err(Error::invalid(format!(
                "{first} and {file} are on different grids: their `{name}` coordinates disagree"
            ))
            .remedy("put them on one grid, or leave one out of the glob"));
        }
        warnings.push(format!("the coordinate `{name}` is left out, as {first} and {file} disagree on it"));
    }
    // Files of one forecast step each are dated only once they are put together.
    let find = |name: &str| layout.grid.coords.iter().chain(&coords).find(|coord| coord.name == name);
    if let (None, Some(time), Some(step)) = (find("valid_time"), find("time"), layout.grid.own_coord("step")) {
        coords.extend(time.valid_time(step).map(|valid| Arc::new(valid.transposed(&layout.grid.dims))));
    }
    Ok(coords)
}

/// The distinct patches of the files that have the coordinate, and whether all do.
fn patches(layout: &Layout<'_>, model: &Coord) -> (Vec<Patch>, bool) {
    let dimensions: Vec<_> =
        layout.dimensions.iter().filter(|dimension| model.axis(&dimension.name).is_some()).collect();
    let (mut seen, mut patches, mut is_everywhere) = (HashSet::new(), Vec::new(), true);
    for (index, file) in layout.files.iter().enumerate() {
        let has_same_dims = |coord: &&Arc<Coord>| {
            coord.dims.len() == model.dims.len() && coord.dims.iter().all(|dim| model.axis(dim).is_some())
        };
        let Some(own) = file.coord(&model.name).filter(has_same_dims) else {
            is_everywhere = false;
            continue;
        };
        let places: Vec<_> = dimensions.iter().map(|dimension| dimension.places[index].clone()).collect();
        if seen.insert((Arc::as_ptr(own), places.clone())) {
            let reversed = places.iter().enumerate().filter(|(_, (_, reversed))| *reversed);
            let coord = reversed.fold(own.transposed(&layout.grid.dims), |coord, (axis, _)| coord.reversed(axis));
            patches.push(Patch { file: index, coord, window: places.into_iter().map(|(range, _)| range).collect() });
        }
    }
    (patches, is_everywhere)
}

/// Where patches overlap, the earliest wins.
fn paste(layout: &Layout<'_>, patches: &[Patch]) -> Result<Coord> {
    fn fill<T: Clone + Default>(
        shape: &[usize],
        patches: &[Patch],
        labels: impl Fn(&Labels) -> Option<&[T]>,
    ) -> Result<Vec<T>> {
        let mut items = vec![T::default(); grid::allocatable(shape)?];
        let mut whole = ArrayViewMutD::from_shape(shape, &mut items).expect("allocated for this shape");
        for patch in patches.iter().rev() {
            if let Some(labels) = labels(&patch.coord.labels)
                .and_then(|labels| ArrayViewD::from_shape(&patch.coord.shape[..], labels).ok())
            {
                whole.slice_each_axis_mut(|at| patch.window[at.axis.0].clone().into()).assign(&labels);
            }
        }
        Ok(items)
    }
    let first = &patches[0].coord;
    let shape: Vec<usize> =
        first.dims.iter().filter_map(|dim| layout.grid.axis(dim)).map(|axis| layout.grid.shape[axis]).collect();
    let labels =
        match first.labels {
            Labels::Texts(_) => Labels::Texts(fill(&shape, patches, |labels| {
                if let Labels::Texts(texts) = labels { Some(texts) } else { None }
            })?),
            _ => Labels::Numbers(fill(&shape, patches, |labels| {
                if let Labels::Numbers(numbers) = labels { Some(numbers) } else { None }
            })?),
        };
    let mut whole = first.relabelled(first.dims.clone(), shape, labels);
    if patches.iter().all(|patch| !patch.coord.bounds.is_empty()) {
        whole.bounds = vec![f64::NAN; 2 * whole.labels.len()];
        for Patch { coord, window, .. } in patches.iter().rev() {
            whole.bounds[2 * window.first().map_or(0, |range| range.start)..][..coord.bounds.len()]
                .copy_from_slice(&coord.bounds);
        }
    }
    Ok(whole)
}
