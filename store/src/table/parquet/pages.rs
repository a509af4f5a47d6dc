//! Gives the library a file's bytes and pages, having checked the sizes that it would allocate unseen.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use parquet::basic::Encoding;
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length, SerializedPageReader};

use crate::table::At;

/// Writers aim at 1 MB, and some put a whole column of a row group in one page.
const PAGE_BYTES_MAX: u64 = 1 << 30;
/// Enough for most pages' headers.
const HEADER_BYTES: usize = 512;
/// In Thrift's compact form: the next field, which is a 32-bit integer.
const NEXT_I32: u8 = 0x15;

#[derive(Clone)]
pub struct Bytes {
    file: At,
    len: u64,
    /// If what is read as a stream is a page's header, how large the page may be once inflated.
    page_bytes_max: Option<u64>,
}

impl Bytes {
    pub fn whole(file: At, len: u64) -> Self {
        Self { file, len, page_bytes_max: None }
    }
}

impl Length for Bytes {
    fn len(&self) -> u64 {
        self.len
    }
}

impl ChunkReader for Bytes {
    type T = Stream;

    fn get_read(&self, offset: u64) -> Result<Stream> {
        let bytes = BufReader::with_capacity(HEADER_BYTES, At { offset, ..self.file.clone() });
        Ok(Stream { bytes, page_bytes_max: self.page_bytes_max })
    }

    fn get_bytes(&self, offset: u64, len: usize) -> Result<bytes::Bytes> {
        if offset.saturating_add(len as u64) > self.len {
            return Err(flaw("a page or the footer reaches beyond the file's end"));
        }
        let mut bytes = vec![0; len];
        At { offset, ..self.file.clone() }.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}

/// It is checked at the first read, as the library also opens streams that it never reads.
pub struct Stream {
    bytes: BufReader<At>,
    page_bytes_max: Option<u64>,
}

impl Read for Stream {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if let Some(most) = self.page_bytes_max.take() {
            // A header starts with the page's type and its inflated size, doubled for the sign.
            let [NEXT_I32, _, NEXT_I32, size @ ..] = self.bytes.fill_buf()? else {
                return Err(io::Error::other("a page has no header"));
            };
            if varint(&mut &*size).is_none_or(|size| size / 2 > most) {
                return Err(io::Error::other("a page is larger than its column, or than the limit of 1 GiB"));
            }
        }
        self.bytes.read(into)
    }
}

fn flaw(cause: &str) -> ParquetError {
    ParquetError::General(cause.into())
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let digits;
    (digits, *bytes) = bytes.split_at(bytes.iter().take(9).position(|byte| byte & 0x80 == 0)? + 1);
    Some(digits.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}

pub struct Pages {
    pages: SerializedPageReader<Bytes>,
    rows: u64,
    is_nullable: bool,
}

impl Pages {
    pub fn open(bytes: &Bytes, column: &ColumnChunkMetaData) -> Result<Self> {
        let page_bytes_max =
            Some((column.uncompressed_size().max(column.compressed_size()) as u64).min(PAGE_BYTES_MAX));
        let (bytes, rows) = (Arc::new(Bytes { page_bytes_max, ..bytes.clone() }), column.num_values() as u64);
        let pages = SerializedPageReader::new(bytes, column, rows as usize, None)?;
        Ok(Self { pages, rows, is_nullable: column.column_descr().max_def_level() > 0 })
    }

    /// Whether the counts for which the library makes room are possible.
    fn is_sound(&self, page: &Page) -> Option<bool> {
        let (bytes, count) = (&page.buffer()[..], u64::from(page.num_values()));
        let levels_bytes = match page {
            Page::DictionaryPage { .. } => {
                return Some(count <= bytes.len() as u64 * 8 && count <= PAGE_BYTES_MAX / 32);
            }
            _ if !matches!(page.encoding(), Encoding::DELTA_LENGTH_BYTE_ARRAY | Encoding::DELTA_BYTE_ARRAY) => {
                return Some(count <= self.rows);
            }
            Page::DataPage { .. } if self.is_nullable => 4 + u32::from_le_bytes(*bytes.first_chunk()?) as usize,
            Page::DataPage { .. } => 0,
            Page::DataPageV2 { def_levels_byte_len, rep_levels_byte_len, .. } => {
                *def_levels_byte_len as usize + *rep_levels_byte_len as usize
            }
        };
        let mut values = bytes.get(levels_bytes..)?;
        let runs = if page.encoding() == Encoding::DELTA_BYTE_ARRAY { 2 } else { 1 };
        Some(count <= self.rows && (values.is_empty() || (0..runs).all(|_| pass_lengths(&mut values, count).is_some())))
    }
}

/// Passes over delta-packed lengths, if there are no more than `most`.
fn pass_lengths(bytes: &mut &[u8], most: u64) -> Option<()> {
    let (block, miniblocks, count, _first) = (varint(bytes)?, varint(bytes)?, varint(bytes)?, varint(bytes)?);
    let each = block.checked_div(miniblocks).filter(|&each| each > 0 && count <= most)?;
    let mut left = count.saturating_sub(1);
    while left > 0 {
        let _least = varint(bytes)?;
        let widths;
        (widths, *bytes) = bytes.split_at_checked(miniblocks as usize)?;
        for &bits in widths.iter().take(left.div_ceil(each) as usize) {
            *bytes = bytes.get((each.checked_mul(bits.into())? / 8) as usize..)?;
        }
        left = left.saturating_sub(block);
    }
    Some(())
}

impl Iterator for Pages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        match self.pages.get_next_page()? {
            Some(page) if self.is_sound(&page) != Some(true) => Err(flaw("a page has an impossible number of values")),
            page => Ok(page),
        }
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.pages.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.pages.skip_next_page()
    }
}
