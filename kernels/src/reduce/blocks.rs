//! Where a reduction's values come from: a piece being read, an array, or a formula.

use std::cell::Cell;
use std::ops::Range;

use dunlin_common::pieces::PieceReader;
use dunlin_common::{Error, Result, grid};

use super::tally::{LINE_VALUES, to_line};

/// How many values are accumulated at once. Several rows together save loading and storing
/// states, and 512 kB still stays in a core's cache.
const BATCH_VALUES: usize = 1 << 16;
/// A thread keeps its buffer for the next piece unless it has grown past this (32 MB).
const KEPT_VALUES_MAX: usize = 1 << 22;

pub type Region = Vec<Range<usize>>;
pub type Sink<'a> = &'a mut dyn FnMut(&[Range<usize>], &[f64]);

/// Blocks that tile a shape exactly once.
pub trait Blocks: Sync {
    fn count(&self) -> usize;

    fn region(&self, block: usize) -> Region;

    /// Hands over the values of some blocks, none of them empty, singly or joined.
    fn visit(&self, blocks: &[usize], sink: Sink) -> Result<()>;
}

pub fn volume(region: &[Range<usize>]) -> usize {
    region.iter().map(Range::len).fold(1, usize::saturating_mul)
}

/// Lends the thread's buffer. It is taken out meanwhile, as rayon may run another task within.
pub fn with_buffer<T>(len: usize, work: impl FnOnce(&mut [f64]) -> T) -> T {
    thread_local!(static BUFFER: Cell<Vec<f64>> = const { Cell::new(Vec::new()) });
    let mut buffer = BUFFER.take();
    if buffer.len() < len + LINE_VALUES {
        buffer = vec![0.0; len + LINE_VALUES];
    }
    let start = to_line(&buffer);
    let result = work(&mut buffer[start..][..len]);
    if buffer.len() <= KEPT_VALUES_MAX {
        BUFFER.set(buffer);
    }
    result
}

pub struct Piece<'a>(pub &'a dyn PieceReader);

impl Blocks for Piece<'_> {
    fn count(&self) -> usize {
        self.0.blocks()
    }

    fn region(&self, block: usize) -> Region {
        self.0.region(block)
    }

    fn visit(&self, mut blocks: &[usize], sink: Sink) -> Result<()> {
        while let Some(&first) = blocks.first() {
            let mut region = self.region(first);
            let mut ends = vec![volume(&region)];
            for next in blocks[1..].iter().map(|&block| self.region(block)) {
                if volume(&region) + volume(&next) > BATCH_VALUES || !append(&mut region, &next) {
                    break;
                }
                ends.push(volume(&region));
            }
            with_buffer(grid::allocatable(&[volume(&region)])?, |buffer| {
                let mut start = 0;
                for (&block, &end) in blocks.iter().zip(&ends) {
                    self.0.read(block, &mut buffer[start..end])?;
                    start = end;
                }
                sink(&region, buffer);
                Ok::<_, Error>(())
            })?;
            blocks = &blocks[ends.len()..];
        }
        Ok(())
    }
}

/// Extends `region` by `next` if the values of one after the other are in row-major order.
fn append(region: &mut Region, next: &Region) -> bool {
    let Some(axis) = (0..region.len()).find(|&axis| region[axis] != next[axis]) else { return false };
    let follows = region[axis].end == next[axis].start && region[axis + 1..] == next[axis + 1..];
    let fits = follows && volume(&region[..axis]) == 1;
    if fits {
        region[axis].end = next[axis].end;
    }
    fits
}

pub enum Values<'a> {
    Stored(&'a [f64]),
    /// Fills a slice with the values from a position on.
    Computed(&'a (dyn Fn(usize, &mut [f64]) + Sync)),
}

/// Values in row-major order, cut into stretches along one axis.
pub struct Stretches<'a> {
    shape: &'a [usize],
    values: Values<'a>,
    axis: usize,
    step: usize,
}

impl<'a> Stretches<'a> {
    /// The shape has at least one axis, and none that is empty.
    pub fn new(shape: &'a [usize], values: Values<'a>) -> Self {
        let (mut axis, mut inner) = (shape.len() - 1, 1);
        while axis > 0 && inner * shape[axis] <= BATCH_VALUES {
            inner *= shape[axis];
            axis -= 1;
        }
        Self { shape, values, axis, step: BATCH_VALUES / inner }
    }

    fn cuts(&self) -> usize {
        self.shape[self.axis].div_ceil(self.step)
    }
}

impl Blocks for Stretches<'_> {
    fn count(&self) -> usize {
        self.shape[..self.axis].iter().product::<usize>() * self.cuts()
    }

    fn region(&self, block: usize) -> Region {
        let mut region: Region = self.shape.iter().map(|&len| 0..len).collect();
        let (mut outer, start) = (block / self.cuts(), block % self.cuts() * self.step);
        region[self.axis] = start..self.shape[self.axis].min(start + self.step);
        for range in region[..self.axis].iter_mut().rev() {
            let index = outer % range.end;
            outer /= range.end;
            *range = index..index + 1;
        }
        region
    }

    fn visit(&self, blocks: &[usize], sink: Sink) -> Result<()> {
        for region in blocks.iter().map(|&block| self.region(block)) {
            let start = region.iter().zip(self.shape).fold(0, |start, (range, len)| start * len + range.start);
            match self.values {
                Values::Stored(values) => sink(&region, &values[start..][..volume(&region)]),
                Values::Computed(fill) => with_buffer(volume(&region), |buffer| {
                    fill(start, buffer);
                    sink(&region, buffer);
                }),
            }
        }
        Ok(())
    }
}
