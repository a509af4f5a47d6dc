//! Blosc's frames: blocks that were shuffled, split and compressed one by one.
//!
//! The bindings to its C library need cmake or a C++ compiler, and cannot take a large frame a
//! block at a time. The frame is little more than a table, so it is walked here.

use super::filters::{Decompressors, lz4, unshuffle};
use crate::stored::room;

pub const HEADER_BYTES: usize = 16;

/// A block is split into a stream for each byte of an element, if neither is too long or too short.
const SPLITS_MAX: usize = 16;
const SPLIT_BYTES_MIN: usize = 128;

const SHUFFLED: u8 = 0x01;
const COPIED: u8 = 0x02;
const BIT_SHUFFLED: u8 = 0x04;
const UNSPLIT: u8 = 0x10;

pub type Buffers = [Vec<u8>; 2];

pub struct Header {
    flags: u8,
    width: usize,
    pub bytes: usize,
    pub block_bytes: usize,
}

fn word(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}

impl Header {
    /// `head` is the start of a frame that has `frame_bytes`.
    pub fn parse(head: &[u8], frame_bytes: usize) -> Option<Self> {
        let &[2, 1, flags, width @ 1..=255, ..] = head else { return None };
        let header = Self { flags, width: width.into(), bytes: word(head, 4)?, block_bytes: word(head, 8)? };
        let table_bytes = if header.is_copied() { 0 } else { 4 * header.bytes.div_ceil(header.block_bytes.max(1)) };
        let fits = word(head, 12)? == frame_bytes && HEADER_BYTES + table_bytes <= frame_bytes;
        (fits && header.block_bytes > 0).then_some(header)
    }

    /// Whether the plain bytes follow. Otherwise the offset of each block does.
    pub fn is_copied(&self) -> bool {
        self.flags & COPIED != 0
    }

    /// The most that a block of `len` bytes takes in the frame.
    pub fn stored_bytes_max(len: usize) -> usize {
        len + 4 * SPLITS_MAX
    }

    /// Fills `output` from the block at the start of `input`.
    pub fn block(
        &self,
        mut input: &[u8],
        output: &mut [u8],
        [planes, bits]: &mut Buffers,
        decompressors: &mut Decompressors,
    ) -> Option<()> {
        let (len, width) = (output.len(), self.width);
        let is_split = self.flags & UNSPLIT == 0
            && len == self.block_bytes
            && width <= SPLITS_MAX
            && len / width >= SPLIT_BYTES_MIN;
        let by_bytes = self.flags & SHUFFLED != 0 && width > 1;
        let by_bits = !by_bytes && self.flags & BIT_SHUFFLED != 0 && len >= width && (len / width).is_multiple_of(8);
        let target = match (by_bytes, by_bits) {
            (true, _) => room(planes, len),
            (_, true) => room(bits, len),
            _ => &mut *output,
        };
        for split in target.chunks_mut(if is_split { len / width } else { len }) {
            let stored;
            (stored, input) = input.get(4..)?.split_at_checked(word(input, 0)?)?;
            let written = match self.flags >> 5 {
                _ if stored.len() == split.len() => {
                    split.copy_from_slice(stored);
                    continue;
                }
                0 => blosclz(stored, split),
                1 => lz4(stored, split),
                3 => decompressors.zlib(stored, split),
                4 => decompressors.zstd(stored, split),
                _ => None,
            };
            written.filter(|&written| written == split.len())?;
        }
        if by_bits {
            gather_bits(&bits[..len], width, room(planes, len));
        }
        if by_bytes || by_bits {
            unshuffle(&planes[..len], width, output);
        }
        Some(())
    }
}

pub fn decompress(
    frame: &[u8],
    output: &mut [u8],
    buffers: &mut Buffers,
    decompressors: &mut Decompressors,
) -> Option<usize> {
    let header = Header::parse(frame, frame.len())?;
    let output = output.get_mut(..header.bytes)?;
    if header.is_copied() {
        output.copy_from_slice(frame.get(HEADER_BYTES..).filter(|rest| rest.len() == header.bytes)?);
        return Some(header.bytes);
    }
    for (number, block) in output.chunks_mut(header.block_bytes).enumerate() {
        header.block(frame.get(word(frame, HEADER_BYTES + 4 * number)?..)?, block, buffers, decompressors)?;
    }
    Some(header.bytes)
}

/// Turns a row for each bit of an element into a row for each byte.
fn gather_bits(input: &[u8], width: usize, output: &mut [u8]) {
    let count = input.len() / width;
    for (rows, plane) in input.chunks_exact(count).zip(output.chunks_exact_mut(count)).take(width) {
        let rows: [&[u8]; 8] = std::array::from_fn(|bit| &rows[bit * count / 8..][..count / 8]);
        for (i, eight) in plane.as_chunks_mut::<8>().0.iter_mut().enumerate() {
            // Transposes 8 by 8 bits, by swapping ever larger squares across the diagonal.
            let mut square = u64::from_le_bytes(std::array::from_fn(|bit| rows[bit][i]));
            for (shift, mask) in [(7, 0x00aa_00aa_00aa_00aa), (14, 0x0000_cccc_0000_cccc), (28, 0xf0f0_f0f0)] {
                let differing = (square ^ (square >> shift)) & mask;
                square ^= differing ^ (differing << shift);
            }
            *eight = square.to_le_bytes();
        }
    }
    output[count * width..].copy_from_slice(&input[count * width..]);
}

/// Blosc's own compressor: runs of literal bytes, and copies of what came earlier.
fn blosclz(input: &[u8], output: &mut [u8]) -> Option<usize> {
    const NEAR_DISTANCE_MAX: usize = (1 << 13) - 1;
    let (mut control, mut rest, mut end) = (usize::from(input.first()? & 31), &input[1..], 0);
    let next = |rest: &mut &[u8]| rest.split_off_first().map(|&byte| usize::from(byte));
    loop {
        if control < 32 {
            output.get_mut(end..=end + control)?.copy_from_slice(rest.split_off(..=control)?);
            end += control + 1;
        } else {
            let (mut len, mut goes_on) = ((control >> 5) + 2, control >> 5 == 7);
            while goes_on {
                let more = next(&mut rest)?;
                (len, goes_on) = (len + more, more == 255);
            }
            let mut distance = (control & 31) << 8 | next(&mut rest)?;
            if distance == NEAR_DISTANCE_MAX {
                distance += next(&mut rest)? << 8 | next(&mut rest)?;
            }
            let (start, stop) = (end.checked_sub(distance + 1)?, Some(end + len).filter(|&stop| stop <= output.len())?);
            // A copy may overlap itself, and then repeats.
            while end < stop {
                let run = (end - start).min(stop - end);
                output.copy_within(start..start + run, end);
                end += run;
            }
        }
        let Some(following) = next(&mut rest) else { return Some(end) };
        control = following;
    }
}
