//! Fits the files of a data set together into one array, from their headers alone, or says which
//! two do not fit and what to do about it.

mod auxiliary;
mod axis;
mod companions;
mod dimensions;
mod files;
#[cfg(test)]
mod tests;
mod tiling;

use std::ops::Range;
use std::sync::Arc;

use dunlin_common::options::Holds;
use dunlin_common::pieces::Listing;
use dunlin_common::plan::{Orientation, PIECES_MAX, PartRef, PieceRange, Source};
use dunlin_common::{Coord, DatasetId, Digest, Error, Grid, Labels, Result, ServerId};

use self::dimensions::Dimension;
use self::files::{File, in_name_order};
pub use self::files::{PieceId, lookalikes};
use crate::number_of;

/// One server's part of a data set.
#[derive(Clone)]
pub struct Part {
    pub server: ServerId,
    pub site: String,
    pub digest: Digest,
    pub listing: Arc<Listing>,
}

#[derive(Debug)]
pub struct Fitted {
    pub source: Arc<Source>,
    pub file_bytes: u64,
    pub warnings: Vec<String>,
}

/// Whether the pieces have to cover the whole grid, which one site's part need not.
#[derive(Clone, Copy, PartialEq)]
enum Extent {
    Whole,
    Part,
}

/// `replicas`, in order, are left out.
pub fn fit(dataset: DatasetId, parts: &[Part], replicas: &[PieceId]) -> Result<Fitted> {
    let files = in_name_order(parts, replicas);
    let mut layout = Layout::new(files, Extent::Whole)?;
    layout.warnings.extend(files::copies_within_a_part(parts, &layout.files, replicas));
    Ok(layout.into_fitted(dataset, parts))
}

/// Refuses files that could not fit together whatever other sites added to them.
pub fn check_part(part: Part) -> Result<()> {
    let parts = [part];
    // Whether copies of one name really are replicas is seen before a run, when all are hashed.
    let name = |(_, number): &PieceId| files::base_name(&parts[0].listing.pieces[*number]);
    let copies = |group: Vec<PieceId>| {
        group.windows(2).filter(|pair| name(&pair[0]) == name(&pair[1])).map(|pair| pair[1]).collect::<Vec<_>>()
    };
    let mut copies: Vec<PieceId> = lookalikes(&parts).into_iter().flat_map(copies).collect();
    copies.sort_unstable();
    Layout::new(in_name_order(&parts, &copies), Extent::Part).map(drop)
}

struct Layout<'a> {
    /// The first gives the order and direction of the dimensions.
    files: Vec<File<'a>>,
    dimensions: Vec<Dimension>,
    grid: Grid,
    /// The axes along which the files differ.
    along: Vec<usize>,
    /// The files' numbers, in the order of their pieces.
    order: Vec<usize>,
    warnings: Vec<String>,
}

impl<'a> Layout<'a> {
    fn new(mut files: Vec<File<'a>>, extent: Extent) -> Result<Self> {
        if !(1..=PIECES_MAX).contains(&files.len()) {
            return Err(Error::invalid(format!(
                "a data set must have from 1 to {PIECES_MAX} pieces, and this has {}",
                files.len()
            )));
        }
        files.iter().try_for_each(File::check)?;
        if let Some(other) = files.iter().find(|file| file.listing().holds != files[0].listing().holds) {
            return Err(Error::invalid(format!("only one of {} and {other} was published with `--as set`", files[0]))
                .remedy("publish every part of a data set in the same way"));
        }
        let mut warnings = Vec::new();
        if files[0].listing().holds == Holds::Array {
            files::drop_empty(&mut files, &mut warnings);
        }
        let layout = Self::led_by_first(files, extent, warnings.clone())?;
        let first = layout.order[0];
        if layout.orientation(first) == layout.orientation(0) {
            return Ok(layout);
        }
        // The first piece gives the layout, and it has turned out not to be the first by name.
        let mut files = layout.files;
        files[..=first].rotate_right(1);
        Self::led_by_first(files, extent, warnings)
    }

    fn led_by_first(files: Vec<File<'a>>, extent: Extent, mut warnings: Vec<String>) -> Result<Self> {
        let as_set = files[0].listing().holds != Holds::Array;
        let dimensions =
            if as_set { vec![Dimension::numbering("piece", files.len())] } else { dimensions::find(&files)? };
        let grid = Grid {
            dims: dimensions.iter().map(|dimension| dimension.name.clone()).collect(),
            shape: dimensions.iter().map(|dimension| dimension.len).collect(),
            coords: dimensions
                .iter()
                .flat_map(|dimension| dimension.coord.iter().chain(&dimension.companions))
                .cloned()
                .collect(),
        };
        let along: Vec<usize> = (0..dimensions.len()).filter(|&axis| dimensions[axis].is_cut()).collect();
        let mut order: Vec<usize> = (0..files.len()).collect();
        let corner = |file: usize| along.iter().map(|&axis| dimensions[axis].range(file).start).collect::<Vec<_>>();
        order.sort_by_cached_key(|&file| corner(file));
        let mut layout = Self { files, dimensions, grid, along, order, warnings: Vec::new() };
        if !as_set && tiling::check(&layout, extent)? {
            warnings.extend(tiling::gaps(&layout).into_iter().chain(tiling::namesakes(&layout)));
            let coords = auxiliary::assemble(&layout, &mut warnings)?;
            layout.grid.coords.extend(coords);
        }
        layout.warnings = warnings;
        Ok(layout)
    }

    fn window(&self, file: usize) -> impl Iterator<Item = Range<usize>> {
        self.along.iter().map(move |&axis| self.dimensions[axis].range(file))
    }

    fn orientation(&self, file: usize) -> Orientation {
        let dims = &self.files[file].form().dims;
        let is_set = self.files[file].listing().holds != Holds::Array;
        Orientation {
            file_axes: self
                .grid
                .dims
                .iter()
                .map(|dim| dims.iter().position(|own| own == dim).filter(|_| !is_set))
                .collect(),
            reversed: (0..self.dimensions.len()).filter(|&axis| self.dimensions[axis].is_reversed(file)).collect(),
        }
    }

    fn into_fitted(self, dataset: DatasetId, parts: &[Part]) -> Fitted {
        let (mut used, mut orientations, mut ranges) = (Vec::new(), Vec::new(), Vec::<PieceRange>::new());
        for &file in &self.order {
            let ((part, number), window) = (self.files[file].id, self.window(file));
            let part = number_of(
                &mut used,
                PartRef { server: parts[part].server, digest: parts[part].digest, processor: parts[part].server },
            );
            let (orientation, window) =
                (number_of(&mut orientations, self.orientation(file)), window.collect::<Vec<_>>());
            match ranges.last_mut() {
                Some(last)
                    if (last.part, last.pieces.end, last.orientation) == (part, number, orientation)
                        && last.window_of(last.pieces.len()).eq(window.iter().cloned()) =>
                {
                    last.pieces.end += 1
                }
                _ => ranges.push(PieceRange { part, pieces: number..number + 1, orientation, window }),
            }
        }
        let first = &self.files[0];
        let source = Source {
            dataset,
            grid: Arc::new(self.grid),
            units: first.form().units.as_deref().map(Arc::from),
            holds: first.listing().holds,
            along: self.along,
            parts: used,
            orientations,
            ranges,
        };
        Fitted {
            source: Arc::new(source),
            file_bytes: self.files.iter().map(|file| file.piece().file_bytes).sum(),
            warnings: self.warnings,
        }
    }
}

fn positions(dim: &str, len: usize) -> Option<Arc<Coord>> {
    Some(Arc::new(Coord::along(dim, Labels::Positions(0..len))))
}
