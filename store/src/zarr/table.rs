//! Finds an array's chunks: which files there are, and what each shard's index says.

use dunlin_common::{Error, Result, grid};
use rayon::prelude::*;

use super::codecs::{Codecs, ShardIndex};
use super::{inside, tree};
use crate::chunks::{Chunk, ChunkFiles, Chunked, checked};
use crate::file::{DataFile, damaged, unreadable};

/// An entry of a shard's index: the offset and the length of a chunk.
const ENTRY_BYTES: usize = 16;

/// Gives `chunked` its table and its files. A stored chunk may have up to `bytes_max`.
pub fn fill(chunked: &mut Chunked, store: &DataFile, path: &str, codecs: &Codecs, bytes_max: u64) -> Result<()> {
    let Codecs { cover, separator, .. } = codecs;
    let counts = chunked.extent.iter().zip(cover).map(|(len, &cover)| len.div_ceil(cover)).collect();
    let stem = inside(path) + &codecs.stem;
    let mut files = ChunkFiles { stem, separator: *separator, cover: cover.clone(), counts, versions: Vec::new() };
    let mut present = Vec::new();
    let folder = store.store.as_ref().expect("only a store has chunks in files").join(path);
    for (name, version) in tree::files(&folder).map_err(unreadable)? {
        let Some(indexes) = indexes(&name) else { continue };
        let corner: Vec<usize> = indexes.iter().zip(cover).map(|(index, &cover)| index.saturating_mul(cover)).collect();
        // Shrinking an array may leave chunks beyond its edge.
        if corner.iter().zip(&chunked.extent).any(|(start, len)| start >= len) {
            continue;
        }
        // Passing over it would turn its values into fill values.
        if corner.len() != cover.len() || files.name(&corner) != inside(path) + &name {
            return Err(damaged(format!("the chunk {}{name} is not named as its metadata says", inside(path))));
        }
        files.versions.push((files.number(&corner), version));
        present.push((corner, version.bytes));
    }
    files.versions.sort_unstable_by_key(|&(number, _)| number);

    let in_file = |(corner, bytes): &(Vec<usize>, u64)| -> Result<Vec<Chunk>> {
        let blame = |cause: &str| damaged(format!("the chunk {} {cause}", files.name(corner)));
        let entry = |corner: &[usize], offset: u64, len: u64| {
            let is_plain = chunked.filters.is_empty() && !codecs.prefixed;
            let fits = offset.checked_add(len).is_some_and(|end| end <= *bytes) && (1..=bytes_max).contains(&len);
            let number = chunked.number(corner.iter().copied().chain([0]));
            let chunk = Chunk { number, offset, bytes: len as u32, skipped: 0 };
            if fits && (!is_plain || len == bytes_max) { Ok(chunk) } else { Err(blame("has the wrong size")) }
        };
        let Some(layout) = &codecs.shard_index else { return Ok(vec![entry(corner, 0, *bytes)?]) };
        let shard = files.open(store, corner)?.expect("it was listed");
        let counts: Vec<usize> = cover.iter().zip(&codecs.chunk).map(|(cover, chunk)| cover / chunk).collect();
        let mut chunks = Vec::new();
        for (mut nth, place) in read_index(&shard, layout, &counts, blame)?.into_iter().enumerate() {
            let mut inner = corner.clone();
            for axis in (0..inner.len()).rev() {
                inner[axis] += nth % counts[axis] * codecs.chunk[axis];
                nth /= counts[axis];
            }
            if place != [u64::MAX; 2] && inner.iter().zip(&chunked.extent).all(|(start, len)| start < len) {
                chunks.push(entry(&inner, place[0], place[1])?);
            }
        }
        Ok(chunks)
    };
    let tables: Vec<Result<Vec<Chunk>>> = present.par_iter().map(in_file).collect();
    chunked.table = tables.into_iter().collect::<Result<Vec<_>>>()?.concat();
    chunked.table.sort_unstable_by_key(|chunk| chunk.number);
    chunked.files = Some(files);
    Ok(())
}

/// The numbers in a name, if it could be a chunk's in any of Zarr's encodings.
fn indexes(name: &str) -> Option<Vec<usize>> {
    let mut parts = name.split(['/', '.']).peekable();
    parts.next_if_eq(&"c");
    parts.map(|part| part.parse().ok()).collect()
}

fn read_index(
    shard: &DataFile,
    layout: &ShardIndex,
    counts: &[usize],
    blame: impl Fn(&str) -> Error,
) -> Result<Vec<[u64; 2]>> {
    let entries = grid::volume(counts).and_then(|entries| entries.checked_mul(ENTRY_BYTES));
    let len = entries.and_then(|len| len.checked_add(if layout.has_checksum { size_of::<u32>() } else { 0 }));
    let len = len.filter(|&len| len as u64 <= shard.stamp.bytes).ok_or_else(|| blame("is too short for its index"))?;
    let mut bytes = vec![0; len];
    shard.read_at(if layout.comes_first { 0 } else { shard.stamp.bytes - len as u64 }, &mut bytes)?;
    let bytes = if layout.has_checksum { checked(&bytes, crc32c::crc32c).map_err(blame)? } else { &bytes };
    let word = if layout.big_endian { u64::from_be_bytes } else { u64::from_le_bytes };
    Ok(bytes.as_chunks().0.as_chunks().0.iter().map(|entry: &[[u8; 8]; 2]| entry.map(word)).collect())
}
