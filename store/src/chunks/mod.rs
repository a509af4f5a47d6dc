//! Reading an array that is stored as filtered chunks, from a table made when it was indexed.

mod blosc;
mod files;
mod filters;
mod slabs;

use std::ops::Range;

use dunlin_common::grid::lengths;
use dunlin_common::{Error, Result};
use ndarray::{ArrayViewD, Slice};
use serde::{Deserialize, Serialize};

use crate::decode::Encoding;
use crate::file::{DataFile, damaged};
use crate::stored::{GAP_BYTES, SPAN_BYTES, Scratch, Stored, check_unwritten, flat_index, place, room, view};
pub use files::ChunkFiles;
pub use filters::{FILTERS_MAX, Filter, Unfilter, checked};
pub use slabs::Cursors;

pub const CHUNK_BYTES_MAX: u64 = 1 << 30;

/// Each costs time though it takes no space, so a damaged shape could make a run endless.
const ABSENT_CHUNKS_MAX: usize = 1 << 24;

#[derive(Clone, Serialize, Deserialize)]
pub struct Chunk {
    /// Its row-major position among all the chunks that `extent` could have.
    pub number: usize,
    pub offset: u64,
    pub bytes: u32,
    /// A bit for each filter that was not applied to it.
    pub skipped: u32,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Chunked {
    /// The shape of every chunk, also of those at an edge.
    pub chunk: Vec<usize>,
    /// The shape that was written. An unlimited dimension may have grown since: the rest is missing.
    pub extent: Vec<usize>,
    /// The array's axes as a chunk stores them, slowest first.
    pub order: Vec<usize>,
    /// In the order in which they were applied.
    pub filters: Vec<Filter>,
    /// In order of number.
    pub table: Vec<Chunk>,
    /// The value of the cells of a chunk that is not in the table.
    pub absent: f64,
    /// Set if the offsets are in files of their own.
    pub files: Option<ChunkFiles>,
}

impl Chunked {
    /// Row-major, in one file, and as yet without a table.
    pub fn new(chunk: Vec<usize>, extent: Vec<usize>, filters: Vec<Filter>, absent: f64) -> Self {
        Self { order: (0..chunk.len()).collect(), chunk, extent, filters, table: Vec::new(), absent, files: None }
    }

    /// Of one chunk.
    pub fn cells(&self) -> usize {
        self.chunk.iter().product()
    }

    pub fn absent_chunks(&self) -> usize {
        Stored::tiles(&self.extent, &self.chunk) - self.table.len()
    }

    /// Fails if absurdly little of it is in the table.
    pub fn check_written(&self) -> Result<()> {
        if self.absent_chunks() > ABSENT_CHUNKS_MAX {
            return Err(Error::invalid(format!("the array is over the limit of {ABSENT_CHUNKS_MAX} absent chunks"))
                .remedy("check its shape, or cut it down to what was written"));
        }
        check_unwritten(&self.extent, self.table.len().saturating_mul(self.cells()))
    }

    /// The chunk that holds a cell, if it was written.
    pub fn find(&self, cell: impl Iterator<Item = usize>) -> Option<&Chunk> {
        let number = self.number(cell);
        self.table.binary_search_by_key(&number, |chunk| chunk.number).ok().map(|at| &self.table[at])
    }

    pub fn blame(&self, chunk: &Chunk, corner: &[usize], cause: &str) -> Error {
        let name = self.files.as_ref().map_or_else(|| format!("at byte {}", chunk.offset), |files| files.name(corner));
        damaged(format!("the chunk {name} {cause}"))
    }

    /// The number of the chunk that holds a cell.
    pub fn number(&self, cell: impl Iterator<Item = usize>) -> usize {
        let axes = cell.zip(&self.chunk).zip(&self.extent);
        flat_index(axes.map(|((index, &chunk), extent)| (index / chunk, extent.div_ceil(chunk))))
    }

    /// Reads a region that is made of whole chunks, cut short only by the array's edges.
    pub fn read(
        &self,
        file: &DataFile,
        encoding: &Encoding,
        region: &[Range<usize>],
        values: &mut [f64],
        scratch: &mut Scratch,
    ) -> Result<()> {
        let (shape, written) = (lengths(region), self.written(region, values));
        let mut within = vec![0..0; shape.len()];
        let chunks: Vec<Option<&Chunk>> = (0..Stored::tiles(&written, &self.chunk))
            .map(|nth| {
                self.locate(nth, &written, &mut within);
                self.find(region.iter().zip(&within).map(|(outer, inner)| outer.start + inner.start))
            })
            .collect();

        let span = close_together(&chunks).filter(|_| self.files.is_none());
        if let Some(span) = &span {
            file.read_at(span.start, room(&mut scratch.read, (span.end - span.start) as usize))?;
        }
        let (width, mut corner) = (encoding.scalar.bytes(), vec![0; shape.len()]);
        // The file of the last chunk, and its number: a shard holds the next ones too.
        let (mut own, mut own_number) = (None::<DataFile>, None);
        for (nth, chunk) in chunks.into_iter().enumerate() {
            self.locate(nth, &written, &mut within);
            (0..shape.len()).for_each(|axis| corner[axis] = region[axis].start + within[axis].start);
            if let Some(files) = self.files.as_ref().filter(|files| own_number != Some(files.number(&corner))) {
                own.iter().try_for_each(DataFile::check_unchanged)?;
                (own, own_number) = (files.open(file, &corner)?, Some(files.number(&corner)));
            }
            let Some(chunk) = chunk else {
                self.place_absent(&within, &shape, values);
                continue;
            };
            let start = span.as_ref().map_or(0, |span| (chunk.offset - span.start) as usize);
            if span.is_none() {
                own.as_ref().unwrap_or(file).read_at(chunk.offset, room(&mut scratch.read, chunk.bytes as usize))?;
            }
            let (raw, wanted) = (&scratch.read[start..][..chunk.bytes as usize], self.cells() * width);
            let (bytes, shuffled) = (scratch.unfilter.undo(raw, (&self.filters, chunk.skipped), wanted, width))
                .and_then(|undone| if undone.0.len() == wanted { Ok(undone) } else { Err(filters::MISSIZED) })
                .map_err(|cause| self.blame(chunk, &corner, cause))?;
            self.deliver(encoding, (bytes, shuffled, &self.chunk), (&within, &shape), values, &mut scratch.values);
        }
        own.iter().try_for_each(DataFile::check_unchanged)
    }

    /// How much of a region was written, along each axis. The rest of `values` becomes missing.
    fn written(&self, region: &[Range<usize>], values: &mut [f64]) -> Vec<usize> {
        let written: Vec<usize> =
            region.iter().zip(&self.extent).map(|(range, &end)| (range.start..range.end.min(end)).len()).collect();
        if written != lengths(region) {
            values.fill(f64::NAN);
        }
        written
    }

    fn place_absent(&self, within: &[Range<usize>], shape: &[usize], values: &mut [f64]) {
        place(view(&[], &[self.absent]), within, shape, values);
    }

    /// Decodes the bytes of a chunk or slab of the shape `stored`, and puts as much of it as fits
    /// `within` the `values`, which have `shape`.
    fn deliver(
        &self,
        encoding: &Encoding,
        (bytes, shuffled, stored): (&[u8], bool, &[usize]),
        (within, shape): (&[Range<usize>], &[usize]),
        values: &mut [f64],
        buffer: &mut Vec<f64>,
    ) {
        if let Some(run) = as_run(stored, within, shape).filter(|_| self.order.is_sorted()) {
            return encoding.decode(bytes, shuffled, &mut values[run]);
        }
        let decoded = room(buffer, stored.iter().product());
        encoding.decode(bytes, shuffled, decoded);
        place(self.arrange(decoded, stored, within), within, shape, values);
    }

    /// The elements of a chunk or slab, with their axes in the array's order and cut to the size of `wanted`.
    pub fn arrange<'a, T>(&self, elements: &'a [T], shape: &[usize], wanted: &[Range<usize>]) -> ArrayViewD<'a, T> {
        let stored = ArrayViewD::from_shape(self.as_stored(shape), elements).expect("the elements fill their shape");
        let mut arranged = stored.permuted_axes(self.inverse_order());
        arranged.slice_each_axis_inplace(|axis| Slice::from(..wanted[axis.axis.index()].len()));
        arranged
    }

    pub fn as_stored(&self, by_axis: &[usize]) -> Vec<usize> {
        self.order.iter().map(|&axis| by_axis[axis]).collect()
    }

    /// Where each of the array's axes is among a chunk's.
    fn inverse_order(&self) -> Vec<usize> {
        let mut positions: Vec<usize> = (0..self.order.len()).collect();
        positions.sort_by_key(|&position| self.order[position]);
        positions
    }

    /// Sets `within` to the cells that the `nth` chunk of a block covers in it.
    fn locate(&self, mut nth: usize, written: &[usize], within: &mut [Range<usize>]) {
        for ((range, &len), &chunk) in within.iter_mut().zip(written).zip(&self.chunk).rev() {
            let count = len.div_ceil(chunk);
            let start = nth % count * chunk;
            *range = start..len.min(start + chunk);
            nth /= count;
        }
    }
}

/// Where the first elements of the shape `stored` go, if they are all that is wanted and stay side by side.
fn as_run(stored: &[usize], within: &[Range<usize>], shape: &[usize]) -> Option<Range<usize>> {
    let mut inner = (0..shape.len()).skip_while(|&axis| within[axis].len() == 1).skip(1);
    inner.all(|axis| within[axis].len() == shape[axis] && shape[axis] == stored[axis]).then(|| {
        let start = flat_index(within.iter().map(|range| range.start).zip(shape.iter().copied()));
        start..start + within.iter().map(Range::len).product::<usize>()
    })
}

/// The bytes that hold all these chunks, if reading them at once is cheaper.
fn close_together(chunks: &[Option<&Chunk>]) -> Option<Range<u64>> {
    let present = || chunks.iter().flatten();
    let start = present().map(|chunk| chunk.offset).min()?;
    let end = present().map(|chunk| chunk.offset + u64::from(chunk.bytes)).max()?;
    let worthwhile: u64 = present().map(|chunk| u64::from(chunk.bytes) + GAP_BYTES).sum();
    (end - start <= worthwhile.min(SPAN_BYTES)).then_some(start..end)
}
