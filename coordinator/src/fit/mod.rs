//! Fits the files of a data set together into one array, from their headers alone, or says which
//! two do not fit and what to do about it.

mod arrivals;
mod auxiliary;
mod axis;
mod columns;
mod companions;
mod dimensions;
mod files;
mod forecasts;
mod overlap;
mod periods;
mod seams;
mod select;
#[cfg(test)]
mod tests;
mod tiles;
mod tiling;
mod traits;

use std::ops::Range;
use std::slice;
use std::sync::Arc;

use dunlin_common::options::Holds;
use dunlin_common::pieces::Listing;
use dunlin_common::plan::{Columns, Orientation, PIECES_MAX, PartRef, Source};
use dunlin_common::table::{COLUMN, ROW};
use dunlin_common::{Coord, DatasetId, Digest, Error, Grid, Labels, Result, ServerId};

pub use self::arrivals::{Arrivals, fit};
use self::dimensions::Dimension;
use self::files::{File, in_name_order};
pub use self::files::{PieceId, lookalikes};
use self::seams::Seams;
use self::tiles::Tile;
use crate::number_of;

/// One server's part of a data set.
#[derive(Clone)]
pub struct Part {
    pub server: ServerId,
    pub site: String,
    pub digest: Digest,
    pub listing: Arc<Listing>,
}

#[derive(Clone, Debug)]
pub struct Fitted {
    pub source: Arc<Source>,
    /// The size of each piece's file.
    pub piece_bytes: Vec<u64>,
    pub warnings: Vec<String>,
}

/// Whether the pieces have to cover the whole grid, which one site's part need not.
#[derive(Clone, Copy, PartialEq)]
enum Extent {
    Whole,
    Part,
}

/// `replicas` are not among the files.
fn fit_files(dataset: DatasetId, parts: &[Part], files: Vec<File<'_>>, replicas: &[PieceId]) -> Result<Fitted> {
    let mut layout = Layout::new(files, Extent::Whole)?;
    layout.warnings.extend(files::copies_within_a_part(parts, &layout.files, replicas));
    layout.warnings.extend(parts.iter().flat_map(|part| part.listing.warnings.iter().cloned()));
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
    /// In the order of their pieces.
    shares: Vec<Share>,
    holds: Holds,
    columns: Option<Columns>,
    warnings: Vec<String>,
}

/// The part of a file that counts: all of it, unless it gave way to another.
#[derive(Clone)]
struct Share {
    file: usize,
    /// On each axis of the cut.
    window: Vec<Range<usize>>,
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
            return Err(Error::invalid(format!("only one of {} and {other} was published with `--as`", files[0]))
                .remedy("publish every part of a data set in the same way"));
        }
        let mut warnings = Vec::new();
        if files[0].listing().holds == Holds::Array {
            files::drop_empty(&mut files, &mut warnings);
            traits::compare(&files)?;
        }
        let layout = Self::led_by_first(files, extent, warnings.clone())?;
        let first = layout.shares[0].file;
        if layout.orientation(first) == layout.orientation(0) {
            return Ok(layout);
        }
        // The first piece gives the layout, and it has turned out not to be the first by name.
        let mut files = layout.files;
        files[..=first].rotate_right(1);
        Self::led_by_first(files, extent, warnings)
    }

    fn led_by_first(files: Vec<File<'a>>, extent: Extent, mut warnings: Vec<String>) -> Result<Self> {
        let mut holds = files[0].listing().holds;
        let columns = if holds == Holds::Array { columns::unify(&files)? } else { None };
        // One column without numbers can only be meant as its distinct values.
        let is_lone_text = |columns: &Columns| {
            columns.numbers.is_empty() && columns.keys.iter().filter(|key| !key.is_key).count() == 1
        };
        if columns.as_ref().is_some_and(is_lone_text) {
            holds = Holds::Set;
        }
        let columns = columns.filter(|_| holds == Holds::Array);
        let mut dimensions = if holds == Holds::Array {
            dimensions::find(&files)?
        } else {
            vec![Dimension::numbering("piece", files.len())]
        };
        if let Some(Columns { numbers, .. }) = &columns
            && (numbers.len() != 1 || files[0].form().variable.is_empty())
        {
            let (len, names) = (numbers.len(), Coord::along(COLUMN, Labels::Texts(numbers.clone())));
            dimensions.push(Dimension::new(COLUMN, len, Some(Arc::new(names)), vec![(0..len, false); files.len()]));
        }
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
        let whole = |file| Share { file, window: along.iter().map(|&axis| dimensions[axis].range(file)).collect() };
        let (shares, winner) = ((0..files.len()).map(whole).collect(), overlap::winner(&files)?);
        let mut layout = Self { files, dimensions, grid, along, shares, holds, columns, warnings: Vec::new() };
        if let Some(winner) = winner {
            layout.shares = overlap::shares(&layout, winner, &mut warnings);
        }
        layout.shares.sort_by(|a, b| a.window.iter().map(|at| at.start).cmp(b.window.iter().map(|at| at.start)));
        if holds == Holds::Array && tiling::check(&layout, extent)? {
            if let Some(seams) = Seams::find(&layout) {
                seams.check()?;
                warnings.extend(seams.gaps());
            }
            warnings.extend(tiling::namesakes(&layout));
            let coords = auxiliary::assemble(&layout, &mut warnings)?;
            layout.grid.coords.extend(coords);
            if forecasts::is_forecast(&layout.files[0]) && layout.grid.coord(forecasts::VALID_TIME).is_none() {
                layout.grid.coords.extend(forecasts::valid_time(&layout.grid));
            }
        }
        if layout.columns.is_some() && layout.grid.axis(ROW).is_some_and(|axis| layout.grid.shape[axis] == 0) {
            warnings.push("there is no row: the tables are empty, or none of their rows meets `--where`".into());
        }
        layout.warnings = warnings;
        Ok(layout)
    }

    fn orientation(&self, file: usize) -> Orientation {
        let dims = &self.files[file].form().dims;
        let file_axis = |dim: &String| match self.holds {
            Holds::Array if self.columns.is_some() && dim == COLUMN => Some(1),
            Holds::Array => dims.iter().position(|own| own == dim),
            Holds::Set | Holds::File => None,
        };
        Orientation {
            file_axes: self.grid.dims.iter().map(file_axis).collect(),
            reversed: (0..self.dimensions.len()).filter(|&axis| self.dimensions[axis].is_reversed(file)).collect(),
            crops: Vec::new(),
        }
    }

    fn tile(&self, Share { file: index, window: share }: &Share, parts: &[Part]) -> Tile {
        let (file, orientation) = (&self.files[*index], self.orientation(*index));
        let (Part { server, digest, .. }, number) = (&parts[file.id.0], file.id.1);
        let part = PartRef { server: *server, digest: *digest };
        let window = self.dimensions.iter().map(|dimension| dimension.range(*index)).collect();
        let mut tile =
            Tile { part, number, copies: Vec::new(), file_bytes: file.piece().file_bytes, orientation, window };
        if let Some(axis) = self.grid.axis(ROW).filter(|_| self.columns.is_some()) {
            // Its place is longer than the file where it was padded to the length of another label's rows.
            let place = tile.window[axis].clone();
            tile.window[axis].end = place.start + file.len(ROW).unwrap_or(0);
            tile.crop(axis, slice::from_ref(&(0..place.len())), place.start);
        }
        for (&axis, kept) in self.along.iter().zip(share) {
            let start = tile.window[axis].start;
            tile.crop(axis, slice::from_ref(&(kept.start - start..kept.end - start)), kept.start);
        }
        tile
    }

    fn into_fitted(self, dataset: DatasetId, parts: &[Part]) -> Fitted {
        let is_cut = |&(at, &axis): &(usize, &usize)| {
            self.shares.iter().any(|share| share.window[at].len() != self.grid.shape[axis])
        };
        let along = self.along.iter().enumerate().filter(is_cut).map(|(_, &axis)| axis).collect();
        let (grid, units) = (Arc::new(self.grid.clone()), self.files[0].form().units.as_deref().map(Arc::from));
        let source =
            Source { grid, units, along, holds: self.holds, columns: self.columns.clone(), ..Source::empty(dataset) };
        Fitted::pack(source, self.shares.iter().map(|share| self.tile(share, parts)), self.warnings.clone())
    }
}

fn positions(dim: &str, len: usize) -> Option<Arc<Coord>> {
    Some(Arc::new(Coord::along(dim, Labels::Positions(0..len))))
}
