//! A variable's contents, numbers or texts, and reading them as a set.

use std::ops::Range;
use std::sync::Arc;

use dunlin_common::{Coord, Error, Result, Set, pieces::Form};
use serde::{Deserialize, Serialize};

use crate::chunks::{Chunked, Cursors};
use crate::decode::Scalar;
use crate::file::DataFile;
use crate::grib::Cube;
use crate::netcdf;
use crate::stored::{Stored, readable_whole};
use crate::table::Table;

/// From here on, neighbouring integers share a float64.
const EXACT_INTEGER_END: f64 = (1u64 << 53) as f64;

/// A set's members are sorted out no sooner than this, which bounds the memory that repeats take.
const SET_BATCH_VALUES: usize = 1 << 22;

/// What a file's header says about the chosen variable.
pub struct Variable {
    pub form: Form,
    pub shape: Vec<usize>,
    pub coords: Vec<Arc<Coord>>,
    pub source: Source,
    /// What was read in one way, though its writer may have meant another.
    pub warnings: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Source {
    /// Bytes that are handed on unread.
    Opaque,
    Numbers(Stored),
    Grib(Cube),
    /// Texts of one length along the last axis, padded with zeros: UTF-8 bytes, or 32-bit code points.
    Characters(Stored),
    /// NetCDF-4 strings. They lie in heaps, so the library has to find them again.
    Strings {
        dataset: String,
        shape: Vec<usize>,
        missing: Option<String>,
    },
    Table(Box<Table>),
    /// Zarr's strings, and the one that fills absent chunks.
    Prefixed {
        chunked: Box<Chunked>,
        fill: String,
    },
}

/// A file's numbers, in blocks that tile them exactly once. Several threads may read at once.
pub trait Blocks: Send + Sync {
    fn shape(&self) -> &[usize];

    fn count(&self) -> usize;

    fn region(&self, block: usize) -> Vec<Range<usize>>;

    /// Fills `values`, which has the region's size, in row-major order.
    fn read(&self, file: &DataFile, block: usize, values: &mut [f64]) -> Result<()>;
}

struct StoredBlocks<'a>(&'a Stored, Cursors);

impl Blocks for StoredBlocks<'_> {
    fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    fn count(&self) -> usize {
        self.0.blocks()
    }

    fn region(&self, block: usize) -> Vec<Range<usize>> {
        self.0.region(block)
    }

    fn read(&self, file: &DataFile, block: usize, values: &mut [f64]) -> Result<()> {
        self.0.read(file, &self.1, &self.0.region(block), values)
    }
}

impl Source {
    pub fn check_numbers(&self) -> Result<()> {
        if matches!(self, Self::Characters(_) | Self::Strings { .. } | Self::Prefixed { .. }) {
            Err(not_numbers())
        } else {
            Ok(())
        }
    }

    /// `columns` is for tables.
    pub fn blocks(&self, file: &DataFile, columns: &[String]) -> Result<Box<dyn Blocks + '_>> {
        match self {
            Self::Opaque => Err(Error::invalid("it was published as a file, which has no numbers")),
            Self::Table(table) => table.blocks(file, columns),
            Self::Grib(cube) => Ok(Box::new(cube)),
            Self::Numbers(stored) => Ok(Box::new(StoredBlocks(stored, Cursors::default()))),
            Self::Characters(_) | Self::Strings { .. } | Self::Prefixed { .. } => Err(not_numbers()),
        }
    }

    /// Every text, in row-major order. A missing one is empty.
    pub fn read_texts(&self, file: &DataFile) -> Result<Vec<String>> {
        match self {
            Self::Characters(stored) => {
                let codes = stored.read_whole(file)?;
                let (&width, texts) = stored.shape.split_last().expect("characters have an axis of their own");
                if width == 0 {
                    return Ok(vec![String::new(); readable_whole(texts)?]);
                }
                Ok(codes.chunks(width).map(|codes| text(codes, stored.encoding.scalar)).collect())
            }
            Self::Prefixed { chunked, fill } => crate::zarr::read_strings(file, chunked, fill),
            Self::Strings { dataset, shape, missing } => {
                let mut texts = netcdf::read_strings(file, dataset, shape)?;
                texts.iter_mut().filter(|text| Some(&**text) == missing.as_ref()).for_each(String::clear);
                Ok(texts)
            }
            _ => Err(Error::invalid("the variable holds numbers, not text")),
        }
    }

    pub fn read_set(&self, file: &DataFile) -> Result<Set> {
        if let Self::Table(table) = self {
            return table.read_set(file);
        }
        if self.check_numbers().is_err() {
            return Ok(Set::of_texts(self.read_texts(file)?.into_iter().filter(|text| !text.is_empty())));
        }
        let (blocks, mut members, mut batch) = (self.blocks(file, &[])?, Vec::new(), SET_BATCH_VALUES);
        for block in 0..blocks.count() {
            let start = members.len();
            members.resize(start + blocks.region(block).iter().map(Range::len).product::<usize>(), 0.0);
            blocks.read(file, block, &mut members[start..])?;
            if let Self::Numbers(stored) = self {
                check_exact(stored, &members[start..])?;
            }
            if members.len() > batch
                && let Set::Numbers(distinct) = Set::of_numbers(members.drain(..))
            {
                members.extend_from_slice(&distinct);
                batch = batch.max(2 * members.len());
            }
        }
        Ok(Set::of_numbers(members))
    }
}

fn not_numbers() -> Error {
    Error::invalid("the variable holds text, not numbers").remedy("read it as a set, with `--as set`")
}

/// For values that name things, where rounding would make two of them one.
pub fn check_exact(stored: &Stored, values: &[f64]) -> Result<()> {
    let (scale, offset) = stored.encoding.packing.unwrap_or((1.0, 0.0));
    let end = EXACT_INTEGER_END * scale.abs();
    let wide = matches!(stored.encoding.scalar, Scalar::I64 | Scalar::U64);
    if wide && values.iter().fold(false, |inexact, value| inexact | ((value - offset).abs() >= end)) {
        return Err(Error::invalid(
            "it holds integers of 2^53 or more, which float64 cannot tell from their neighbours",
        )
        .remedy("store them as text"));
    }
    Ok(())
}

fn text(codes: &[f64], scalar: Scalar) -> String {
    let codes = &codes[..codes.iter().rposition(|&code| code != 0.0).map_or(0, |last| last + 1)];
    let utf8 = (scalar == Scalar::U8).then(|| String::from_utf8(codes.iter().map(|&code| code as u8).collect()));
    // Bytes that are not UTF-8 are taken as Latin-1, which keeps different texts apart.
    utf8.and_then(Result::ok).unwrap_or_else(|| {
        codes.iter().map(|&code| char::from_u32(code as u32).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
    })
}
