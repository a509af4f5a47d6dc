//! Where an array's numbers lie in a file, and reading them block by block.

use std::cell::RefCell;
use std::ops::Range;

use dunlin_common::grid::lengths;
use dunlin_common::{Error, Result, grid};
use ndarray::{ArrayViewD, ArrayViewMutD, Slice};
use serde::{Deserialize, Serialize};

use crate::chunks::{Chunked, Cursors, Unfilter};
use crate::decode::Encoding;
use crate::file::{DataFile, damaged};

/// A block of contiguous data has at most this many values, so that it stays in the cache.
const BLOCK_VALUES: usize = 32 << 10;

/// Reading through a gap of this size costs about as much as another system call.
pub const GAP_BYTES: u64 = 4 << 10;

/// The most that is read at once in order to save system calls.
pub const SPAN_BYTES: u64 = 1 << 20;

/// The most values that are read whole: a coordinate's, or the characters of a text variable.
pub const WHOLE_VALUES_MAX: usize = 1 << 27;

/// The most cells that an array may have without storing them. A damaged shape could make a run endless.
const UNWRITTEN_VALUES_MAX: usize = 1 << 33;

/// A thread keeps buffers up to this size for its next block.
const KEPT_BYTES_MAX: usize = 64 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub enum Layout {
    RowMajor {
        offset: u64,
    },
    ColumnMajor {
        offset: u64,
    },
    /// Row-major, but with each entry of the first dimension `stride` bytes after the last.
    Records {
        offset: u64,
        stride: u64,
    },
    /// Row-major, and so small that it was part of the header.
    Inline(Vec<u8>),
    Chunked(Box<Chunked>),
    /// Never written, so every cell has this value.
    Constant(f64),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Stored {
    pub shape: Vec<usize>,
    pub encoding: Encoding,
    layout: Layout,
    /// The shape of a block that no edge cuts short.
    tile: Vec<usize>,
    /// Set if a tile is one large chunk, and its slabs of this shape are the blocks.
    slab: Option<Vec<usize>>,
}

/// What a thread reuses from block to block.
#[derive(Default)]
pub struct Scratch {
    pub read: Vec<u8>,
    pub values: Vec<f64>,
    pub unfilter: Unfilter,
}

thread_local!(static SCRATCH: RefCell<Scratch> = RefCell::default());

/// The start of a buffer, which is cleared only when it grows.
pub fn room<T: Clone + Default>(buffer: &mut Vec<T>, len: usize) -> &mut [T] {
    if buffer.len() < len {
        *buffer = vec![T::default(); len];
    }
    &mut buffer[..len]
}

/// The bytes that a contiguous array takes, unless that overflows.
pub fn bytes_of(shape: &[usize], element_bytes: usize) -> Option<u64> {
    grid::volume(shape)?.checked_mul(element_bytes).map(|bytes| bytes as u64)
}

/// A shape of about `values` cells, made of whole `unit`s and filled from the last axis backwards.
pub fn tile(shape: &[usize], unit: &[usize], values: usize) -> Vec<usize> {
    let mut tile = unit.to_vec();
    let mut spare = (values / unit.iter().product::<usize>()).max(1);
    for axis in (0..shape.len()).rev() {
        let units = shape[axis].div_ceil(unit[axis]).max(1);
        // Equal shares, so that no sliver is left at the edge.
        tile[axis] *= units.div_ceil(units.div_ceil(spare));
        spare = (spare / units).max(1);
    }
    tile
}

/// The position of a cell, given its index and the length along each axis, slowest first.
pub fn flat_index(axes: impl Iterator<Item = (usize, usize)>) -> usize {
    axes.fold(0, |flat, (index, len)| flat * len + index)
}

pub fn view<'a>(shape: &[usize], values: &'a [f64]) -> ArrayViewD<'a, f64> {
    ArrayViewD::from_shape(shape, values).expect("the values fill their shape")
}

/// Copies `source` to a region of the row-major `target`.
pub fn place(source: ArrayViewD<'_, f64>, region: &[Range<usize>], shape: &[usize], target: &mut [f64]) {
    let mut target = ArrayViewMutD::from_shape(shape, target).expect("the values fill their shape");
    target.slice_each_axis_mut(|axis| Slice::from(region[axis.axis.index()].clone())).assign(&source);
}

/// Fails if an array has far more cells than the `written` ones.
pub fn check_unwritten(shape: &[usize], written: usize) -> Result<()> {
    if grid::volume(shape).is_some_and(|cells| cells.saturating_sub(written) <= UNWRITTEN_VALUES_MAX) {
        return Ok(());
    }
    let limit = format!("over the limit of {UNWRITTEN_VALUES_MAX} cells that were never written");
    Err(Error::invalid(format!("the array of shape {shape:?} is {limit}"))
        .remedy("check its shape, or cut it down to what was written"))
}

impl Stored {
    pub fn check_shape(shape: &[usize]) -> Result<()> {
        // Lengths of zero are left out, as they would hide absurd ones beside them.
        let lengths: Vec<usize> = shape.iter().map(|&len| len.max(1)).collect();
        let bytes = bytes_of(&lengths, 2 * size_of::<f64>());
        bytes.map(drop).ok_or_else(|| damaged(format!("no array can have the shape {shape:?}")))
    }

    pub fn new(shape: Vec<usize>, encoding: Encoding, layout: Layout) -> Result<Self> {
        Self::check_shape(&shape)?;
        let cell = vec![1; shape.len()];
        let tile = match &layout {
            Layout::Chunked(chunked) => tile(&shape, &chunked.chunk, BLOCK_VALUES / 2),
            Layout::ColumnMajor { .. } => {
                let reversed: Vec<usize> = shape.iter().rev().copied().collect();
                tile(&reversed, &cell, BLOCK_VALUES).into_iter().rev().collect()
            }
            _ => tile(&shape, &cell, BLOCK_VALUES),
        };
        let slab = if let Layout::Chunked(chunked) = &layout { chunked.slab() } else { None };
        Ok(Self { shape, encoding, layout, tile, slab })
    }

    pub fn chunked(&self) -> Option<&Chunked> {
        if let Layout::Chunked(chunked) = &self.layout { Some(chunked) } else { None }
    }

    /// How many tiles cover a shape.
    pub fn tiles(shape: &[usize], tile: &[usize]) -> usize {
        shape.iter().zip(tile).map(|(len, &tile)| len.div_ceil(tile)).product()
    }

    pub fn nth_tile(shape: &[usize], tile: &[usize], mut nth: usize) -> Vec<Range<usize>> {
        let mut region = vec![0..0; shape.len()];
        for ((range, &len), &tile) in region.iter_mut().zip(shape).zip(tile).rev() {
            let tiles = len.div_ceil(tile);
            let start = nth % tiles * tile;
            *range = start..len.min(start + tile);
            nth /= tiles;
        }
        region
    }

    pub fn blocks(&self) -> usize {
        let slabs = self.slab.as_ref().map_or(1, |slab| Self::tiles(&self.tile, slab));
        Self::tiles(&self.shape, &self.tile) * slabs
    }

    /// A chunk's slabs follow one another as they are stored. Those beyond the array's edge are empty.
    pub fn region(&self, block: usize) -> Vec<Range<usize>> {
        let (Some(slab), Some(chunked)) = (&self.slab, self.chunked()) else {
            return Self::nth_tile(&self.shape, &self.tile, block);
        };
        let slabs = Self::tiles(&self.tile, slab);
        let mut region = Self::nth_tile(&self.shape, &self.tile, block / slabs);
        let inner = Self::nth_tile(&chunked.as_stored(&self.tile), &chunked.as_stored(slab), block % slabs);
        for (&axis, inner) in chunked.order.iter().zip(inner) {
            let Range { start, end } = region[axis];
            region[axis] = end.min(start + inner.start)..end.min(start + inner.end);
        }
        region
    }

    /// `cursors` are shared by the reads of one open file.
    pub fn read(&self, file: &DataFile, cursors: &Cursors, region: &[Range<usize>], values: &mut [f64]) -> Result<()> {
        SCRATCH.with_borrow_mut(|scratch| {
            let outcome = match (&self.slab, self.chunked()) {
                (Some(slab), Some(chunked)) => {
                    chunked.read_slab((file, cursors), &self.encoding, (region, slab), values, scratch)
                }
                _ => self.read_with(file, region, values, scratch),
            };
            let sizes = [scratch.read.len(), scratch.unfilter.stages[0].len(), size_of_val(&scratch.values[..])];
            if sizes.iter().any(|&bytes| bytes > KEPT_BYTES_MAX) {
                *scratch = Scratch::default();
            }
            outcome
        })
    }

    fn read_with(
        &self,
        file: &DataFile,
        region: &[Range<usize>],
        values: &mut [f64],
        scratch: &mut Scratch,
    ) -> Result<()> {
        let width = self.encoding.scalar.bytes();
        let corner = || region.iter().map(|range| range.start).zip(self.shape.iter().copied());
        match &self.layout {
            Layout::RowMajor { offset } => {
                self.read_run(file, offset + (flat_index(corner()) * width) as u64, values, &mut scratch.read)?;
            }
            Layout::ColumnMajor { offset } => {
                let run = room(&mut scratch.values, values.len());
                self.read_run(file, offset + (flat_index(corner().rev()) * width) as u64, run, &mut scratch.read)?;
                let shape = lengths(region);
                let reversed: Vec<usize> = shape.iter().rev().copied().collect();
                let all: Vec<_> = shape.iter().map(|&len| 0..len).collect();
                place(view(&reversed, run).reversed_axes(), &all, &shape, values);
            }
            Layout::Records { offset, stride } => {
                let start = offset + region[0].start as u64 * stride + (flat_index(corner().skip(1)) * width) as u64;
                let bytes = room(&mut scratch.unfilter.stages[0], values.len() * width);
                gather(file, start, *stride, region[0].len(), bytes, &mut scratch.read)?;
                self.encoding.decode(bytes, false, values);
            }
            Layout::Inline(bytes) => self.encoding.decode(&bytes[flat_index(corner()) * width..], false, values),
            Layout::Chunked(chunked) => chunked.read(file, &self.encoding, region, values, scratch)?,
            Layout::Constant(value) => values.fill(*value),
        }
        Ok(())
    }

    fn read_run(&self, file: &DataFile, offset: u64, values: &mut [f64], buffer: &mut Vec<u8>) -> Result<()> {
        if self.encoding.is_native() {
            return file.read_at(offset, bytemuck::cast_slice_mut(values));
        }
        let bytes = room(buffer, values.len() * self.encoding.scalar.bytes());
        file.read_at(offset, bytes)?;
        self.encoding.decode(bytes, false, values);
        Ok(())
    }

    /// Hands each block's region and values to `visit`.
    pub fn each_block(
        &self,
        file: &DataFile,
        mut visit: impl FnMut(&[Range<usize>], &[f64]) -> Result<()>,
    ) -> Result<()> {
        let (mut buffer, cursors) = (Vec::new(), Cursors::default());
        (0..self.blocks()).try_for_each(|block| {
            let region = self.region(block);
            let values = room(&mut buffer, region.iter().map(Range::len).product());
            self.read(file, &cursors, &region, values)?;
            visit(&region, values)
        })
    }

    pub fn read_whole(&self, file: &DataFile) -> Result<Vec<f64>> {
        let mut whole = vec![0.0; readable_whole(&self.shape)?];
        self.each_block(file, |region, values| {
            place(view(&lengths(region), values), region, &self.shape, &mut whole);
            Ok(())
        })?;
        Ok(whole)
    }
}

/// The number of cells in an array that is about to be read whole.
pub fn readable_whole(shape: &[usize]) -> Result<usize> {
    grid::volume(shape).filter(|&cells| cells <= WHOLE_VALUES_MAX).ok_or_else(|| {
        Error::invalid(format!(
            "a coordinate or text variable of shape {shape:?} is over the limit of {WHOLE_VALUES_MAX} values"
        ))
        .remedy("split the file")
    })
}

/// Fills `bytes` with `records` equal runs that lie `stride` apart, close ones in one read.
fn gather(
    file: &DataFile,
    start: u64,
    stride: u64,
    records: usize,
    bytes: &mut [u8],
    span: &mut Vec<u8>,
) -> Result<()> {
    let run = bytes.len() / records;
    let together = if stride - run as u64 <= GAP_BYTES { (SPAN_BYTES / stride).max(1) } else { 1 };
    for (batch, runs) in (0..).zip(bytes.chunks_mut(run * together as usize)) {
        let offset = start + batch * together * stride;
        if runs.len() == run || stride == run as u64 {
            file.read_at(offset, runs)?;
            continue;
        }
        let span = room(span, (runs.len() / run - 1) * stride as usize + run);
        file.read_at(offset, span)?;
        for (target, record) in runs.chunks_mut(run).zip(span.chunks(stride as usize)) {
            target.copy_from_slice(&record[..run]);
        }
    }
    Ok(())
}
