//! Arrays of texts of any length. A chunk has their number, and then each after its length.

use dunlin_common::Result;
use ndarray::{ArrayD, Slice};

use crate::chunks::{Chunked, Unfilter};
use crate::file::DataFile;
use crate::stored::{Stored, readable_whole};

/// Nothing says how long such a chunk is, so ever more room is tried.
pub const CHUNK_BYTES_TRIED: [usize; 4] = [64 << 10, 1 << 20, 16 << 20, 256 << 20];

/// `fill` is the text of the cells of an absent chunk.
pub fn read_strings(store: &DataFile, chunked: &Chunked, fill: &str) -> Result<Vec<String>> {
    let (shape, files) = (&chunked.extent, chunked.files.as_ref().expect("Zarr's chunks are in files"));
    readable_whole(shape)?;
    let (mut texts, mut unfilter) = (ArrayD::from_elem(&shape[..], String::new()), Unfilter::default());
    for number in 0..Stored::tiles(shape, &chunked.chunk) {
        let region = Stored::nth_tile(shape, &chunked.chunk, number);
        let corner: Vec<usize> = region.iter().map(|range| range.start).collect();
        let mut target = texts.slice_each_axis_mut(|axis| Slice::from(region[axis.axis.index()].clone()));
        let (Some(file), Some(chunk)) = (files.open(store, &corner)?, chunked.find(corner.iter().copied())) else {
            target.fill(fill.into());
            continue;
        };
        let mut raw = vec![0; chunk.bytes as usize];
        file.steadily(|| file.read_at(chunk.offset, &mut raw))?;
        let unfiltered = |&room| split(unfilter.undo(&raw, (&chunked.filters, 0), room, 0).ok()?.0, chunked.cells());
        let stored = CHUNK_BYTES_TRIED.iter().find_map(unfiltered);
        let stored = stored.ok_or_else(|| chunked.blame(chunk, &corner, "does not hold its texts"))?;
        target.assign(&chunked.arrange(&stored, &chunked.chunk, &region));
    }
    Ok(texts.into_raw_vec_and_offset().0)
}

fn split(mut bytes: &[u8], cells: usize) -> Option<Vec<String>> {
    let length = |bytes: &mut &[u8]| Some(u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?) as usize);
    length(&mut bytes).filter(|&count| count == cells)?;
    let text = |_| length(&mut bytes).and_then(|len| String::from_utf8(bytes.split_off(..len)?.into()).ok());
    (0..cells).map(text).collect::<Option<_>>().filter(|_| bytes.is_empty())
}
