//! Reading an array that is stored as filtered chunks, from a table made when it was indexed.

use std::ops::Range;

use dunlin_common::Result;
use dunlin_common::grid::lengths;
use libdeflater::Decompressor;
use ndarray::Slice;
use serde::{Deserialize, Serialize};

use crate::decode::Encoding;
use crate::file::{DataFile, damaged};
use crate::stored::{GAP_BYTES, SPAN_BYTES, Scratch, flat_index, place, room, view};

const CHECKSUM_BYTES: usize = 4;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Filter {
    Deflate,
    Shuffle,
    Fletcher32,
}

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
    /// In the order in which they were applied.
    pub filters: Vec<Filter>,
    /// In order of number.
    pub table: Vec<Chunk>,
    /// The value of the cells of a chunk that is not in the table.
    pub absent: f64,
}

impl Chunked {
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
        let shape = lengths(region);
        let written: Vec<usize> =
            region.iter().zip(&self.extent).map(|(range, &end)| (range.start..range.end.min(end)).len()).collect();
        if written != shape {
            values.fill(f64::NAN);
        }
        let count = written.iter().zip(&self.chunk).map(|(len, &chunk)| len.div_ceil(chunk)).product();
        let mut within = vec![0..0; shape.len()];
        let chunks: Vec<Option<&Chunk>> = (0..count)
            .map(|nth| {
                self.locate(nth, &written, &mut within);
                let number = self.number(region.iter().zip(&within).map(|(outer, inner)| outer.start + inner.start));
                self.table.binary_search_by_key(&number, |chunk| chunk.number).ok().map(|at| &self.table[at])
            })
            .collect();

        let span = close_together(&chunks);
        if let Some(span) = &span {
            file.read_at(span.start, room(&mut scratch.read, (span.end - span.start) as usize))?;
        }
        let cells: usize = self.chunk.iter().product();
        for (nth, chunk) in chunks.into_iter().enumerate() {
            self.locate(nth, &written, &mut within);
            let Some(chunk) = chunk else {
                place(view(&[], &[self.absent]), &within, &shape, values);
                continue;
            };
            let start = span.as_ref().map_or(0, |span| (chunk.offset - span.start) as usize);
            if span.is_none() {
                file.read_at(chunk.offset, room(&mut scratch.read, chunk.bytes as usize))?;
            }
            let raw = &scratch.read[start..][..chunk.bytes as usize];
            let width = encoding.scalar.bytes();
            let (bytes, shuffled) = self
                .unfilter(raw, chunk.skipped, width, &mut scratch.stages, &mut scratch.inflater)
                .map_err(|cause| damaged(format!("the chunk at byte {} {cause}", chunk.offset)))?;
            if let Some(run) = self.as_run(&within, &shape) {
                encoding.decode(bytes, shuffled, &mut values[run]);
                continue;
            }
            let decoded = room(&mut scratch.values, cells);
            encoding.decode(bytes, shuffled, decoded);
            let mut source = view(&self.chunk, decoded);
            source.slice_each_axis_inplace(|axis| Slice::from(..within[axis.axis.index()].len()));
            place(source, &within, &shape, values);
        }
        Ok(())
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

    /// Where a chunk's first elements go, if they are all that is wanted and stay side by side.
    fn as_run(&self, within: &[Range<usize>], shape: &[usize]) -> Option<Range<usize>> {
        let mut inner = (0..shape.len()).skip_while(|&axis| within[axis].len() == 1).skip(1);
        inner.all(|axis| within[axis].len() == shape[axis] && shape[axis] == self.chunk[axis]).then(|| {
            let start = flat_index(within.iter().map(|range| range.start).zip(shape.iter().copied()));
            start..start + within.iter().map(Range::len).product::<usize>()
        })
    }

    /// Undoes the filters, except a shuffle that came first: decoding undoes that as it goes.
    fn unfilter<'a>(
        &self,
        raw: &'a [u8],
        skipped: u32,
        width: usize,
        [current, next]: &'a mut [Vec<u8>; 2],
        inflater: &mut Decompressor,
    ) -> Result<(&'a [u8], bool), &'static str> {
        let wanted = self.chunk.iter().product::<usize>() * width;
        let (mut len, mut staged, mut shuffled) = (raw.len(), false, false);
        for (position, filter) in self.filters.iter().enumerate().rev() {
            let input = &(if staged { &current[..] } else { raw })[..len];
            match filter {
                _ if skipped >> position & 1 == 1 => continue,
                Filter::Shuffle if position == 0 => {
                    shuffled = true;
                    continue;
                }
                Filter::Fletcher32 => {
                    let (payload, sum) = input.split_last_chunk::<CHECKSUM_BYTES>().ok_or("has no checksum")?;
                    if hdf5_reader::checksum::fletcher32(payload) != u32::from_le_bytes(*sum) {
                        return Err("fails its checksum");
                    }
                    len = payload.len();
                    continue;
                }
                Filter::Shuffle => unshuffle(input, width, room(next, len)),
                Filter::Deflate => {
                    let output = room(next, wanted + CHECKSUM_BYTES * position);
                    len = inflater.zlib_decompress(input, output).map_err(|_| "cannot be decompressed")?;
                }
            }
            std::mem::swap(current, next);
            staged = true;
        }
        if len != wanted {
            return Err("has the wrong size");
        }
        Ok((&(if staged { &current[..] } else { raw })[..len], shuffled))
    }
}

/// The bytes that hold all these chunks, if reading them at once is cheaper.
fn close_together(chunks: &[Option<&Chunk>]) -> Option<Range<u64>> {
    let present = || chunks.iter().flatten();
    let start = present().map(|chunk| chunk.offset).min()?;
    let end = present().map(|chunk| chunk.offset + u64::from(chunk.bytes)).max()?;
    let worthwhile: u64 = present().map(|chunk| u64::from(chunk.bytes) + GAP_BYTES).sum();
    (end - start <= worthwhile.min(SPAN_BYTES)).then_some(start..end)
}

fn unshuffle(input: &[u8], width: usize, output: &mut [u8]) {
    let count = input.len() / width;
    for byte in 0..width {
        for (element, &stored) in output.chunks_exact_mut(width).zip(&input[byte * count..]) {
            element[byte] = stored;
        }
    }
    // What is less than an element, such as a checksum after float64s, was left in place.
    output[count * width..].copy_from_slice(&input[count * width..]);
}
