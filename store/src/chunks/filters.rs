//! Undoing what was done to a chunk's bytes: compression, shuffling and checksums.
//!
//! Every decompressor writes into a buffer of the size that the chunk must have, so no header can
//! ask for memory.

use std::io::Read;

use libdeflater::Decompressor;
use multiversion::multiversion;
use serde::{Deserialize, Serialize};

use super::blosc;
use crate::stored::room;

/// A chunk's mask of skipped filters has no more bits.
pub const FILTERS_MAX: usize = 32;

const CHECKSUM_BYTES: usize = 4;

pub const UNDECODABLE: &str = "cannot be decompressed";
pub const MISSIZED: &str = "has the wrong size";

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Filter {
    Deflate,
    Gzip,
    Zstd,
    Bzip2,
    /// One block, after its size.
    Lz4,
    Blosc,
    /// Of elements with this many bytes.
    Shuffle(usize),
    /// Differences between little-endian integers with this many bytes.
    Delta(usize),
    Fletcher32,
    Crc32c,
}

/// What the libraries reuse from chunk to chunk.
#[derive(Default)]
pub struct Decompressors {
    inflater: Decompressor,
    zstd: zstd::bulk::Decompressor<'static>,
}

impl Decompressors {
    pub fn zlib(&mut self, input: &[u8], output: &mut [u8]) -> Option<usize> {
        self.inflater.zlib_decompress(input, output).ok()
    }

    pub fn zstd(&mut self, input: &[u8], output: &mut [u8]) -> Option<usize> {
        self.zstd.decompress_to_buffer(input, output).ok()
    }
}

#[derive(Default)]
pub struct Unfilter {
    pub stages: [Vec<u8>; 2],
    blosc: blosc::Buffers,
    decompressors: Decompressors,
}

impl Unfilter {
    /// Undoes `filters`, less those `skipped`, to give about `wanted` bytes at most. A first shuffle
    /// by `width` is only reported: decoding undoes that as it goes.
    pub fn undo<'a>(
        &'a mut self,
        raw: &'a [u8],
        (filters, skipped): (&[Filter], u32),
        wanted: usize,
        width: usize,
    ) -> Result<(&'a [u8], bool), &'static str> {
        let Self { stages: [current, next], blosc, decompressors } = self;
        let (mut len, mut staged, mut shuffled) = (raw.len(), false, false);
        for (position, &filter) in filters.iter().enumerate().rev() {
            let input = &(if staged { &current[..] } else { raw })[..len];
            match filter {
                _ if skipped >> position & 1 == 1 => continue,
                Filter::Shuffle(bytes) if position == 0 && bytes == width => {
                    shuffled = true;
                    continue;
                }
                Filter::Fletcher32 => len = checked(input, hdf5_reader::checksum::fletcher32)?.len(),
                Filter::Crc32c => len = checked(input, crc32c::crc32c)?.len(),
                Filter::Shuffle(bytes) => unshuffle(input, bytes, room(next, len)),
                Filter::Delta(bytes) => accumulate(input, bytes, room(next, len)),
                compressor => {
                    // An earlier filter may have made the bytes somewhat more.
                    let output = room(next, wanted + if position == 0 { 0 } else { wanted / 8 + 1024 });
                    let written = match compressor {
                        Filter::Deflate => decompressors.zlib(input, output),
                        Filter::Gzip => decompressors.inflater.gzip_decompress(input, output).ok(),
                        Filter::Zstd => decompressors.zstd(input, output),
                        Filter::Bzip2 => bunzip(input, output),
                        Filter::Lz4 => sized_lz4(input, output),
                        _ => blosc::decompress(input, output, blosc, decompressors),
                    };
                    len = written.ok_or(UNDECODABLE)?;
                }
            }
            if !matches!(filter, Filter::Fletcher32 | Filter::Crc32c) {
                std::mem::swap(current, next);
                staged = true;
            }
        }
        Ok((&(if staged { &current[..] } else { raw })[..len], shuffled))
    }
}

/// What comes before a checksum.
pub fn checked(input: &[u8], checksum: fn(&[u8]) -> u32) -> Result<&[u8], &'static str> {
    let (payload, sum) = input.split_last_chunk::<CHECKSUM_BYTES>().ok_or("has no checksum")?;
    if checksum(payload) == u32::from_le_bytes(*sum) { Ok(payload) } else { Err("fails its checksum") }
}

fn bunzip(input: &[u8], mut output: &mut [u8]) -> Option<usize> {
    let mut stream = bzip2::bufread::BzDecoder::new(input).take(output.len() as u64 + 1);
    std::io::copy(&mut stream, &mut output).ok().map(|len| len as usize)
}

fn sized_lz4(input: &[u8], output: &mut [u8]) -> Option<usize> {
    let (size, block) = input.split_first_chunk()?;
    lz4(block, output).filter(|&len| len == u32::from_le_bytes(*size) as usize)
}

/// By the C library, which is faster than `lz4_flex` on the short repeats of shuffled numbers.
pub fn lz4(block: &[u8], output: &mut [u8]) -> Option<usize> {
    lz4::block::decompress_to_buffer(block, Some(output.len().try_into().ok()?), output).ok()
}

fn accumulate(input: &[u8], width: usize, output: &mut [u8]) {
    let mut sum = 0u64;
    for (difference, element) in input.chunks(width).zip(output.chunks_mut(width)) {
        sum = sum.wrapping_add(difference.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)));
        element.copy_from_slice(&sum.to_le_bytes()[..element.len()]);
    }
}

#[multiversion(targets("x86_64+avx2"))]
pub fn unshuffle(input: &[u8], width: usize, output: &mut [u8]) {
    let count = input.len() / width;
    match width {
        2 => interleave::<2>(input, output),
        4 => interleave::<4>(input, output),
        8 => interleave::<8>(input, output),
        _ => {
            for (byte, plane) in input.chunks(count.max(1)).take(width).enumerate() {
                output.chunks_exact_mut(width).zip(plane).for_each(|(element, &stored)| element[byte] = stored);
            }
        }
    }
    // What is less than an element, such as a checksum after float64s, was left in place.
    output[count * width..].copy_from_slice(&input[count * width..]);
}

#[inline(always)]
fn interleave<const N: usize>(input: &[u8], output: &mut [u8]) {
    let elements = output.as_chunks_mut::<N>().0;
    let count = elements.len();
    let mut planes = [input; N];
    for (byte, plane) in planes.iter_mut().enumerate() {
        *plane = &input[byte * count..][..count];
    }
    for i in 0..count {
        for byte in 0..N {
            elements[i][byte] = planes[byte][i];
        }
    }
}
