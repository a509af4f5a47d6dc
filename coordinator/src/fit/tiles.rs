//! A source's pieces one by one, to be cropped or left out, and packed into ranges again.

use std::collections::HashMap;
use std::ops::Range;

use dunlin_common::ServerId;
use dunlin_common::plan::{Crop, Orientation, PartRef, PieceRange, Source};

use super::Fitted;
use crate::number_of;

#[derive(Clone)]
pub struct Tile {
    pub part: PartRef,
    /// In its part's listing.
    pub number: usize,
    /// Its replicas, likewise.
    pub copies: Vec<(PartRef, usize)>,
    pub file_bytes: u64,
    pub orientation: Orientation,
    /// Where it lies along each of the grid's axes.
    pub window: Vec<Range<usize>>,
}

impl Tile {
    /// Keeps these stretches of an axis, counted within the tile, which then starts at `start`.
    pub fn crop(&mut self, axis: usize, stretches: &[Range<usize>], start: usize) {
        let of = self.window[axis].len();
        self.window[axis] = start..start + stretches.iter().map(Range::len).sum::<usize>();
        if matches!(stretches, [only] if *only == (0..of)) {
            return;
        }
        match self.orientation.crops.iter_mut().find(|crop| crop.axis == axis) {
            Some(crop) => crop.stretches = stretches.iter().flat_map(|wanted| crop.within(wanted)).collect(),
            None => self.orientation.crops.push(Crop { axis, of, stretches: stretches.into() }),
        }
    }
}

impl Fitted {
    pub fn tiles(&self) -> Vec<Tile> {
        let (source, mut tiles) = (&self.source, Vec::new());
        for range in &source.ranges {
            for (nth, number) in range.pieces.clone().enumerate() {
                let mut window: Vec<_> = source.grid.shape.iter().map(|&len| 0..len).collect();
                source.along.iter().zip(range.window_of(nth)).for_each(|(&axis, range)| window[axis] = range);
                let (part, orientation) = (source.parts[range.part], source.orientations[range.orientation].clone());
                let copies = range.copies.iter().map(|&(part, first)| (source.parts[part], first + nth)).collect();
                tiles.push(Tile {
                    part,
                    number,
                    copies,
                    file_bytes: self.piece_bytes[tiles.len()],
                    orientation,
                    window,
                });
            }
        }
        tiles
    }

    /// `copies` are by the server and number of the piece that stands for them.
    pub fn with_copies(self, copies: &HashMap<(ServerId, usize), Vec<(PartRef, usize)>>) -> Self {
        if copies.is_empty() {
            return self;
        }
        let mut tiles = self.tiles();
        tiles
            .iter_mut()
            .for_each(|tile| tile.copies = copies.get(&(tile.part.server, tile.number)).cloned().unwrap_or_default());
        Self::new(Source::clone(&self.source), tiles, self.warnings)
    }

    /// Gives `source`, which has its grid, these pieces in place of its own. They are in order.
    pub fn new(mut source: Source, tiles: Vec<Tile>, warnings: Vec<String>) -> Self {
        let is_cut = |axis: &usize| tiles.iter().any(|tile| tile.window[*axis].len() != source.grid.shape[*axis]);
        source.along = (0..source.grid.dims.len()).filter(is_cut).collect();
        Self::pack(source, tiles.into_iter(), warnings)
    }

    /// As `new`, for a `source` that also has the axes of its cut.
    pub fn pack(mut source: Source, tiles: impl Iterator<Item = Tile>, warnings: Vec<String>) -> Self {
        (source.parts, source.orientations, source.ranges) = Default::default();
        let (mut piece_bytes, mut orientations) = (Vec::new(), foldhash::HashMap::default());
        for Tile { part, number, copies, orientation, window, file_bytes } in tiles {
            piece_bytes.push(file_bytes);
            let part = number_of(&mut source.parts, part);
            let copies: Vec<_> =
                copies.into_iter().map(|(part, number)| (number_of(&mut source.parts, part), number)).collect();
            let orientation = *orientations.entry(orientation).or_insert_with_key(|orientation: &Orientation| {
                source.orientations.push(orientation.clone());
                source.orientations.len() - 1
            });
            let window = source.along.iter().map(|&axis| window[axis].clone());
            match source.ranges.last_mut() {
                Some(last)
                    if (last.part, last.pieces.end, last.orientation) == (part, number, orientation)
                        && last
                            .copies
                            .iter()
                            .map(|&(part, first)| (part, first + last.pieces.len()))
                            .eq(copies.iter().copied())
                        && last.window_of(last.pieces.len()).eq(window.clone()) =>
                {
                    last.pieces.end += 1
                }
                _ => {
                    source.ranges.push(PieceRange {
                        copies,
                        ..PieceRange::new(part, number..number + 1, orientation, window.collect())
                    });
                }
            }
        }
        Self { source: source.into(), piece_bytes, warnings }
    }
}
