//! An array's dimensions and coordinates, without its numbers.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::select::is_about_time;
use crate::{Coord, Error, Labels, Result, text};

/// The most numbers that one array in memory may have: 16 GiB of float64.
pub const ARRAY_VALUES_MAX: usize = 1 << 31;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Grid {
    pub dims: Vec<String>,
    pub shape: Vec<usize>,
    pub coords: Vec<Arc<Coord>>,
}

/// The number of cells in a shape, unless that overflows.
pub fn volume(shape: &[usize]) -> Option<usize> {
    shape.iter().try_fold(1usize, |product, &len| product.checked_mul(len))
}

/// The shape of a region.
pub fn lengths(region: &[Range<usize>]) -> Vec<usize> {
    region.iter().map(Range::len).collect()
}

/// These stretches of one axis of row-major items, put end to end.
pub fn pick<T: Clone>(items: &[T], shape: &[usize], axis: usize, stretches: &[Range<usize>]) -> Vec<T> {
    let (inner, mut picked) = (shape[axis + 1..].iter().product::<usize>(), Vec::new());
    for slab in items.chunks((shape[axis] * inner).max(1)) {
        stretches.iter().for_each(|at| picked.extend_from_slice(&slab[at.start * inner..at.end * inner]));
    }
    picked
}

/// The number of cells in an array that is about to be allocated.
pub fn allocatable(shape: &[usize]) -> Result<usize> {
    let cells = volume(shape).filter(|&cells| cells <= ARRAY_VALUES_MAX).ok_or_else(|| {
        Error::invalid(format!("an array of shape {shape:?} is over the limit of {ARRAY_VALUES_MAX} numbers"))
            .remedy("reduce each piece first, and check that the operands share their dimension names")
    })?;
    crate::memory::check_bytes(cells * size_of::<f64>(), || format!("an array of shape {shape:?}")).map(|()| cells)
}

impl Grid {
    pub fn axis(&self, dim: &str) -> Option<usize> {
        self.dims.iter().position(|name| name == dim)
    }

    pub fn require_axis(&self, dim: &str) -> Result<usize> {
        self.axis(dim).ok_or_else(|| {
            Error::invalid(format!("there is no dimension `{dim}`")).remedy(text::choose_from(
                dim,
                "dimensions",
                &self.dims,
            ))
        })
    }

    pub fn coord(&self, name: &str) -> Option<&Arc<Coord>> {
        self.coords.iter().find(|coord| coord.name == name)
    }

    /// The coordinate that is named as the dimension and lies along it.
    pub fn own_coord(&self, dim: &str) -> Option<&Arc<Coord>> {
        self.coord(dim).filter(|coord| coord.is_own())
    }

    /// The coordinate that a condition on `name` is about. A dimension without one has its
    /// positions. `time`, and a part of a date such as `month`, also mean the only dimension of times, or else `valid_time`.
    pub fn selectable(&self, name: &str) -> Option<Arc<Coord>> {
        let times: Vec<_> = self.coords.iter().filter(|coord| coord.calendar.is_some() && coord.is_own()).collect();
        match (self.coord(name), self.axis(name), &times[..]) {
            (Some(coord), ..) => Some(coord.clone()),
            (None, Some(axis), _) => Some(Arc::new(Coord::along(name, Labels::Positions(0..self.shape[axis])))),
            (None, None, [only]) if is_about_time(name) => Some(Arc::clone(only)),
            _ => self.coord("valid_time").filter(|_| is_about_time(name)).cloned(),
        }
    }

    /// The times that date a dimension's cells: its own, else `valid_time`, `time` or its only other dates.
    pub fn dates_along(&self, dim: &str) -> Option<&Arc<Coord>> {
        let dates: Vec<&Arc<Coord>> =
            self.coords.iter().filter(|coord| coord.calendar.is_some() && coord.dims == [dim]).collect();
        let named =
            [dim, "valid_time", "time"].into_iter().find_map(|name| dates.iter().find(|coord| coord.name == name));
        named.or(dates.first().filter(|_| dates.len() == 1)).copied()
    }

    /// As `selectable`, with the one axis that the coordinate lies along.
    pub fn require_selectable(&self, name: &str) -> Result<(Arc<Coord>, usize)> {
        let coord = self.selectable(name).ok_or_else(|| {
            let names: BTreeSet<&String> =
                self.dims.iter().chain(self.coords.iter().map(|coord| &coord.name)).collect();
            Error::invalid(format!("there is no `{name}` to select by")).remedy(text::choose_from(
                name,
                "coordinates",
                &Vec::from_iter(names),
            ))
        })?;
        match &coord.dims[..] {
            [dim] => self.require_axis(dim).map(|axis| (coord.clone(), axis)),
            dims => Err(Error::invalid(format!("`{name}` lies along ({}), so it marks out no range", dims.join(", ")))
                .remedy(format!(
                    "select along a dimension, or mask in a workflow: `where(coord(x, \"{name}\") > 0, x, nan)`"
                ))),
        }
    }

    /// Without some axes, and without the coordinates that lie along them.
    pub fn without(&self, axes: &[usize]) -> Self {
        let kept = || (0..self.dims.len()).filter(|axis| !axes.contains(axis));
        let survives = |coord: &&Arc<Coord>| axes.iter().all(|&axis| coord.axis(&self.dims[axis]).is_none());
        Self {
            dims: kept().map(|axis| self.dims[axis].clone()).collect(),
            shape: kept().map(|axis| self.shape[axis]).collect(),
            coords: self.coords.iter().filter(survives).cloned().collect(),
        }
    }

    /// With another grid's dimensions before its own. That one's scalars are left out, as are its
    /// other coordinates where the name is taken.
    pub fn behind(mut self, front: &Self) -> Result<Self> {
        front.check()?;
        if let Some(dim) = front.dims.iter().find(|dim| self.axis(dim).is_some()) {
            return Err(Error::invalid(format!("there is a dimension `{dim}` already")).remedy("reduce over it too"));
        }
        self.coords.retain(|coord| front.axis(&coord.name).is_none());
        let is_free = |name: &str| self.coord(name).is_none() && self.axis(name).is_none();
        let added = front.coords.iter().filter(|coord| !coord.dims.is_empty() && is_free(&coord.name));
        Ok(Self {
            coords: added.chain(&self.coords).cloned().collect(),
            dims: [&front.dims[..], &self.dims].concat(),
            shape: [&front.shape[..], &self.shape].concat(),
        })
    }

    /// Narrows one axis. Coordinates that are not affected stay shared.
    pub fn narrow(&mut self, axis: usize, range: Range<usize>) {
        if range.len() != self.shape[axis] {
            self.pick(axis, &[range]);
        }
    }

    /// Keeps these stretches of one axis, put end to end.
    pub fn pick(&mut self, axis: usize, stretches: &[Range<usize>]) {
        self.shape[axis] = stretches.iter().map(Range::len).sum();
        for coord in &mut self.coords {
            if let Some(along) = coord.axis(&self.dims[axis]) {
                *coord = Arc::new(coord.pick(along, stretches));
            }
        }
    }

    pub fn reverse(&mut self, axis: usize) {
        for coord in &mut self.coords {
            if let Some(along) = coord.axis(&self.dims[axis]) {
                *coord = Arc::new(coord.reversed(along));
            }
        }
    }

    /// For grids from files or peers: the other methods rely on what this checks.
    pub fn check(&self) -> Result<()> {
        let fits = |coord: &Arc<Coord>| {
            let len_of = |dim: &String| self.axis(dim).map(|axis| self.shape[axis]);
            coord.is_well_formed() && coord.dims.iter().zip(&coord.shape).all(|(dim, &len)| len_of(dim) == Some(len))
        };
        let distinct = self.dims.iter().enumerate().all(|(axis, dim)| self.axis(dim) == Some(axis));
        if distinct && self.dims.len() == self.shape.len() && self.coords.iter().all(fits) {
            return Ok(());
        }
        Err(Error::invalid(format!("the dimensions {:?} repeat, or do not fit their coordinates", self.dims)))
    }

    /// `time: 12, lat: 96`
    pub fn describe(&self) -> String {
        let sizes: Vec<String> = self.dims.iter().zip(&self.shape).map(|(dim, len)| format!("{dim}: {len}")).collect();
        sizes.join(", ")
    }
}
