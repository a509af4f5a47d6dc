//! Matching the dimensions and coordinates of operands by name.

use std::sync::Arc;

use dunlin_common::{Coord, Error, Grid, Result};

/// The grid that both broadcast to: `a`'s dimensions, then `b`'s others, each running as in the
/// first that labels it. It is one of the two, shared, whenever the other adds nothing.
pub fn join(a: &Arc<Grid>, b: &Arc<Grid>) -> Result<Arc<Grid>> {
    if identical(a, b) || (b.dims.is_empty() && b.coords.is_empty()) {
        return Ok(a.clone());
    }
    let mut joined = Grid { dims: a.dims.clone(), shape: a.shape.clone(), coords: Vec::new() };
    let mut turned = Grid::clone(b);
    for (axis, dim) in b.dims.iter().enumerate() {
        if a.axis(dim).is_none() {
            joined.dims.push(dim.clone());
            joined.shape.push(b.shape[axis]);
        } else if runs_backwards(a, b, dim)? {
            turned.reverse(axis);
        }
    }
    let is_time = |dim: &String| [a, b].iter().any(|grid| grid.own_coord(dim).is_some_and(|c| c.calendar.is_some()));
    for ours in &a.coords {
        let kept = match turned.coord(&ours.name) {
            Some(theirs) => reconcile(ours, theirs, is_time)?,
            None => Some(ours),
        };
        joined.coords.extend(kept.cloned());
    }
    joined.coords.extend(turned.coords.into_iter().filter(|coord| a.coord(&coord.name).is_none()));
    // A scalar cannot label the other side's dimension of the same name.
    joined.coords.retain(|coord| !(coord.dims.is_empty() && joined.dims.contains(&coord.name)));
    Ok([a, b].into_iter().find(|grid| identical(grid, &joined)).cloned().unwrap_or_else(|| joined.into()))
}

/// Whether both are laid out alike and share their very coordinates.
pub fn identical(a: &Grid, b: &Grid) -> bool {
    let same_coords = || a.coords.iter().map(Arc::as_ptr).eq(b.coords.iter().map(Arc::as_ptr));
    std::ptr::eq(a, b) || (a.shape == b.shape && a.dims == b.dims && same_coords())
}

/// Whether `b` must be reversed along a dimension of both to match `a`. Fails if that does not help.
pub fn runs_backwards(a: &Grid, b: &Grid, dim: &str) -> Result<bool> {
    let len = |grid: &Grid| grid.axis(dim).map_or(0, |axis| grid.shape[axis]);
    let difference = match (a.own_coord(dim), b.own_coord(dim)) {
        (Some(ours), Some(theirs)) if ours.matches(theirs) => return Ok(false),
        (Some(ours), Some(theirs)) if ours.matches(&theirs.reversed(0)) => return Ok(true),
        (Some(ours), Some(theirs)) => difference(ours, theirs),
        _ if len(a) == len(b) => return Ok(false),
        _ => {
            let extent = |grid: &Grid| grid.own_coord(dim).map_or(format!("length {}", len(grid)), |c| c.extent());
            format!("{} on one side, and {} on the other", extent(a), extent(b))
        }
    };
    Err(Error::invalid(format!("the operands disagree along `{dim}`: {difference}"))
        .remedy(format!("use data that covers the same `{dim}`, or reduce over it first")))
}

/// Which of two coordinates with one name the result keeps, if either.
fn reconcile<'a>(
    ours: &'a Arc<Coord>,
    theirs: &'a Arc<Coord>,
    is_time: impl Fn(&String) -> bool,
) -> Result<Option<&'a Arc<Coord>>> {
    if ours.is_own() || ours.matches(theirs) {
        return Ok(Some(ours));
    }
    if theirs.is_own() {
        return Ok(Some(theirs));
    }
    if ours.dims.is_empty() || theirs.dims.is_empty() {
        return Ok([ours, theirs].into_iter().find(|coord| !coord.dims.is_empty()));
    }
    let theirs = theirs.transposed(&ours.dims);
    if ours.matches(&theirs) {
        return Ok(Some(ours));
    }
    if ours.dims.iter().chain(&theirs.dims).all(is_time) {
        return Ok(None);
    }
    Err(Error::invalid(format!(
        "the operands disagree in the coordinate `{}`: {}",
        ours.name,
        difference(ours, &theirs)
    ))
    .remedy("bring both onto the same grid first"))
}

/// Both extents, and what tells the coordinates apart where those may not.
fn difference(ours: &Coord, theirs: &Coord) -> String {
    let detail = if !ours.is_comparable(theirs) {
        format!("; one is {}, and the other {}", ours.scale(), theirs.scale())
    } else if ours.dims != theirs.dims {
        format!("; they lie along ({}) and ({})", ours.dims.join(", "), theirs.dims.join(", "))
    } else if ours.extent() == theirs.extent() {
        let numbers = ours.labels.numbers().zip(theirs.labels.numbers());
        let differs = |&at: &usize| match &numbers {
            Some((a, b)) => !ours.same_label(a[at], b[at], ours.slack(at)),
            None => ours.label(at) != theirs.label(at),
        };
        let first = (0..ours.labels.len().min(theirs.labels.len())).find(differs);
        first.map(|at| format!("; {} faces {}", ours.label(at), theirs.label(at))).unwrap_or_default()
    } else {
        String::new()
    };
    format!("{} on one side, and {} on the other{detail}", ours.extent(), theirs.extent())
}
