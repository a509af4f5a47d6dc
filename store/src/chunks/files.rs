//! Chunks that lie in files of their own, singly or in shards, as Zarr keeps them.

use dunlin_common::{Error, Kind, Result};
use serde::{Deserialize, Serialize};

use crate::file::{DataFile, Version};
use crate::stored::flat_index;

#[derive(Clone, Serialize, Deserialize)]
pub struct ChunkFiles {
    /// A file's path in the store is this, and then its indexes with `separator` between them.
    pub stem: String,
    pub separator: char,
    /// The shape that one file covers, and how many of those the array has along each axis.
    pub cover: Vec<usize>,
    pub counts: Vec<usize>,
    /// Those that were there when the store was indexed, in order of their row-major numbers.
    pub versions: Vec<(usize, Version)>,
}

impl ChunkFiles {
    /// The number of the file that holds a cell.
    pub fn number(&self, cell: &[usize]) -> usize {
        flat_index(self.indexes(cell).zip(self.counts.iter().copied()))
    }

    fn indexes(&self, cell: &[usize]) -> impl Iterator<Item = usize> {
        cell.iter().zip(&self.cover).map(|(index, cover)| index / cover)
    }

    pub fn name(&self, cell: &[usize]) -> String {
        let indexes: Vec<String> = self.indexes(cell).map(|index| index.to_string()).collect();
        self.stem.clone() + &indexes.join(self.separator.encode_utf8(&mut [0; 4]))
    }

    /// The file that holds a cell, as it was indexed: `None` if there was none, and still is none.
    pub fn open(&self, store: &DataFile, cell: &[usize]) -> Result<Option<DataFile>> {
        let (name, number) = (self.name(cell), self.number(cell));
        let indexed = self.versions.binary_search_by_key(&number, |file| file.0).ok().map(|at| self.versions[at].1);
        let folder = store.store.as_ref().expect("only a store has chunks in files");
        let how = match (DataFile::open(&folder.join(&name)), indexed) {
            (Ok(file), Some(indexed)) if file.stamp.version() == indexed => return Ok(Some(file)),
            (Ok(_), Some(_)) => "changed",
            (Ok(_), None) => "appeared",
            (Err(error), _) if error.kind() != Kind::NotFound => return Err(error),
            (Err(_), None) => return Ok(None),
            (Err(_), Some(_)) => "vanished",
        };
        Err(Error::invalid(format!("the chunk {name} has {how} since the store was indexed"))
            .remedy("publish again once the store is complete"))
    }
}
