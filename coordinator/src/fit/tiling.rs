//! Checks that the files cover the whole grid exactly once.

use std::collections::BTreeMap;
use std::ops::Range;

use dunlin_common::{Error, Labels, Result, cut};

use super::files::{File, base_name};
use super::overlap::REMEDY;
use super::{Extent, Layout};

/// Whether the grid is full. Overlaps are always an error, and holes are in a whole data set.
pub fn check(layout: &Layout<'_>, extent: Extent) -> Result<bool> {
    let (count, window) = (layout.shares.len(), |share: usize| layout.shares[share].window.iter().cloned());
    let boxes: Vec<Range<usize>> = (0..count).flat_map(window).collect();
    let (_, groups) = cut::overlay(&boxes, count);
    if let Some(group) = groups.iter().find(|group| group.len() > 1) {
        return Err(overlap(layout, group[0], group[1]));
    }
    let cells = |share: usize| window(share).fold(1u128, |cells, range| cells.saturating_mul(range.len() as u128));
    let whole = layout.along.iter().fold(1u128, |cells, &axis| cells.saturating_mul(layout.grid.shape[axis] as u128));
    let is_full = (0..count).map(cells).fold(0, u128::saturating_add) == whole;
    if is_full || extent == Extent::Part {
        return Ok(is_full);
    }
    // The layers that are covered least and most, along the first axis, show what is lacking.
    let mut layers: BTreeMap<usize, (u128, usize)> = BTreeMap::new();
    for (share, range) in layout.shares.iter().map(|share| &share.window[0]).enumerate() {
        let (covered, _) = layers.entry(range.start).or_insert((0, share));
        *covered = covered.saturating_add(cells(share) / range.len().max(1) as u128);
    }
    let mut layers: Vec<(u128, usize)> = layers.into_values().collect();
    layers.sort_unstable();
    let (sparse, full) = (layers[0].1, layers[layers.len() - 1].1);
    let differs = |share: &usize| window(*share).zip(window(sparse)).all(|(a, b)| a != b);
    let other = Some(full).filter(differs).or_else(|| (0..count).find(differs)).unwrap_or(full);
    let dims: Vec<&str> = layout.along.iter().map(|&axis| layout.grid.dims[axis].as_str()).collect();
    Err(Error::invalid(format!(
        "the files differ along {} but do not cover every combination, so they are on different grids or some are missing: compare {} with {}",
        dims.join(" and "),
        describe(layout, sparse),
        describe(layout, other),
    ))
    .remedy("add the missing files or leave the odd ones out; if they join along one dimension only, name it with `--along`"))
}

fn describe(layout: &Layout<'_>, share: usize) -> String {
    let file = layout.shares[share].file;
    let extents: Vec<String> = layout.along.iter().map(|&axis| layout.dimensions[axis].extent(file)).collect();
    format!("{} ({})", layout.files[file], extents.join(", "))
}

fn overlap(layout: &Layout<'_>, a: usize, b: usize) -> Error {
    let [first, second] = [a, b].map(|share| &layout.shares[share]);
    if first.window == second.window {
        let mut remedy = format!(
            "if they are members of an ensemble, use `--along member`, or `{{member}}` in the glob; otherwise {REMEDY}"
        );
        if let Some(bare) = layout.dimensions.iter().find(|dimension| dimension.coord.is_none()) {
            remedy += &format!("; to put them end to end, use `--along {}`", bare.name);
        }
        return Error::invalid(format!(
            "{} and {} overlap entirely: they have the same coordinates",
            layout.files[first.file], layout.files[second.file]
        ))
        .remedy(remedy);
    }
    Error::invalid(format!("{} overlaps {}", describe(layout, a), describe(layout, b))).remedy(REMEDY)
}

/// Warns where the order of rows comes from names that recur from folder to folder.
pub fn namesakes(layout: &Layout<'_>) -> Option<String> {
    let is_numbered = |axis: &usize| {
        layout.dimensions[*axis].coord.as_ref().is_some_and(|coord| matches!(coord.labels, Labels::Positions(_)))
    };
    let are_namesakes = |pair: &&[File<'_>]| {
        let (a, b) = (pair[0].piece(), pair[1].piece());
        pair[0].id.0 == pair[1].id.0 && base_name(a) == base_name(b) && a.labels == b.labels
    };
    let pair = layout.files.windows(2).find(are_namesakes).filter(|_| layout.along.iter().any(is_numbered))?;
    // With one name throughout, the folders do give the order.
    layout.files.iter().any(|file| base_name(file.piece()) != base_name(pair[0].piece())).then(|| {
        format!("files without coordinates are ordered by name and not by folder, so {} follows {}; `{{label}}` in the glob keeps folders apart", pair[1], pair[0])
    })
}
