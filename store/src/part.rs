//! Indexed files, as a processor reads them. Errors name a file as its listing does, never by its path.

use std::ops::Range;
use std::sync::Arc;

use dunlin_common::file::check_len;
use dunlin_common::pieces::{Part, PieceReader};
use dunlin_common::table::Column;
use dunlin_common::{Coord, Digest, Error, Result, Set};

use crate::Indexed;
use crate::file::{DataFile, unpanicking};
use crate::source::{Blocks, Source};

impl Indexed {
    fn with_file<'a, T>(&'a self, piece: usize, then: impl FnOnce(DataFile, &'a Source) -> Result<T>) -> Result<T> {
        let entry = self.entry(piece)?;
        let file = DataFile::reopen(&self.origin.path(entry.name()), entry.stamp, |file| self.describes(entry, file));
        file.and_then(|file| then(file, &entry.header.source)).map_err(|error| error.in_file(entry.name()))
    }

    pub(crate) fn hash(&self, piece: usize) -> Result<Digest> {
        self.with_file(piece, |file, _| file.steadily(|| file.hash()))
    }
}

impl Part for Indexed {
    fn pieces(&self) -> usize {
        self.entries.len()
    }

    fn file(&self, piece: usize) -> &str {
        self.entries[piece].name()
    }

    fn open(&self, piece: usize, columns: &[String]) -> Result<Box<dyn PieceReader + '_>> {
        self.with_file(piece, |file, source| {
            let blocks = file.steadily(|| source.blocks(&file, columns))?;
            Ok(Box::new(Reader { name: self.file(piece), file, blocks }) as Box<dyn PieceReader>)
        })
    }

    fn read_keys(&self, piece: usize, keys: &[Column]) -> Result<Vec<Coord>> {
        self.with_file(piece, |file, source| match source {
            Source::Table(table) => file.steadily(|| table.read_keys(&file, keys)),
            _ => Err(Error::invalid("this is not a table")),
        })
    }

    fn read_set(&self, piece: usize) -> Result<Set> {
        self.with_file(piece, |file, source| file.steadily(|| source.read_set(&file)))
    }

    fn file_len(&self, piece: usize) -> Result<u64> {
        self.with_file(piece, |file, _| Ok(file.stamp.bytes))
    }

    fn read_file(&self, piece: usize) -> Result<Arc<[u8]>> {
        self.with_file(piece, |file, source| {
            // The rest of a file whose one variable was published is not for others to read.
            if !matches!(source, Source::Opaque) {
                return Err(Error::forbidden("it was not published with `--as file`"));
            }
            check_len(file.stamp.bytes)?;
            Ok(file.steadily(|| file.head(usize::MAX))?.into())
        })
    }
}

struct Reader<'a> {
    name: &'a str,
    file: DataFile,
    blocks: Box<dyn Blocks + 'a>,
}

impl PieceReader for Reader<'_> {
    fn shape(&self) -> &[usize] {
        self.blocks.shape()
    }

    fn blocks(&self) -> usize {
        self.blocks.count()
    }

    fn region(&self, block: usize) -> Vec<Range<usize>> {
        self.blocks.region(block)
    }

    fn read(&self, block: usize, values: &mut [f64]) -> Result<()> {
        let region = self.region(block);
        assert_eq!(values.len(), region.iter().map(Range::len).product::<usize>(), "the size of a block");
        // A change to the file explains a failure better than what it broke.
        let explain = |error: Error| self.finish().err().unwrap_or_else(|| error.in_file(self.name));
        unpanicking(|| self.blocks.read(&self.file, block, values)).map_err(explain)
    }

    fn finish(&self) -> Result<()> {
        self.file.check_unchanged().map_err(|error| error.in_file(self.name))
    }
}
