//! A file's text, whether it is gzipped or in another encoding: in order, or any stretch of it.

use std::io::{self, ErrorKind, Read};
use std::ops::Range;

use dunlin_common::{Error, Result, text};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::{Deserialize, Serialize};

use super::gzip::{self, Gzip, Mark};
use super::split::{Dialect, last_row_end};
use crate::file::{DataFile, damaged};
use crate::table::At;
use crate::table::cursors::Cursors;

/// A block's text and its numbers stay in a core's cache.
const BLOCK_BYTES: usize = 256 << 10;
/// The last block has at least this much, so that a footer is all in it.
pub const TAIL_BYTES: usize = 16 << 10;
const ROW_BYTES_MAX: usize = 32 << 20;
/// What the layout is judged by has at least this many lines, however long they are.
const HEAD_LINES_MIN: usize = 8;
const PEEK_BYTES: u64 = 512;
/// A mark takes about 12 kB of the index.
const MARK_SPACING_BYTES_MIN: u64 = 4 << 20;

type Stream<'a> = Box<dyn Read + Send + 'a>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Coding {
    /// Its marks, if it is gzipped.
    gzip: Option<Vec<Mark>>,
    /// Unless its bytes are used as they are.
    encoding: Option<String>,
}

pub fn is_text(head: &[u8]) -> bool {
    Encoding::for_bom(head).is_some() || head.iter().all(|&byte| byte >= b' ' || b"\t\n\r\x0c\x1a\x1b".contains(&byte))
}

/// Latin letters in UTF-16 alternate with zeros.
pub fn is_bare_utf16(head: &[u8]) -> bool {
    let is_letter = |byte: u8| byte >= b' ' || byte.is_ascii_whitespace();
    let pairs = || head.as_chunks().0.iter().take(8);
    head.len() >= 16 && (pairs().all(|&[a, b]| is_letter(a) && b == 0) || pairs().all(|&[a, b]| a == 0 && is_letter(b)))
}

impl Coding {
    pub fn of(file: &At, head: &[u8], encoding: Option<&'static Encoding>) -> Result<Self> {
        let (gzip, mut inflated) = (head.starts_with(gzip::MAGIC).then(Vec::new), Vec::new());
        if gzip.is_some() {
            Gzip::new(file.clone()).take(PEEK_BYTES).read_to_end(&mut inflated).map_err(failed)?;
        }
        let head = if gzip.is_some() { &inflated } else { head };
        let encoding = Encoding::for_bom(head).map(|(encoding, _)| encoding).or(encoding);
        if encoding.is_none() && is_bare_utf16(head) {
            let order = if head[0] == 0 { "be" } else { "le" };
            return Err(Error::invalid("the file seems to be UTF-16, but has no byte order mark")
                .remedy(format!("add `--csv encoding=utf-16{order}`")));
        }
        if encoding.is_none() && !is_text(head) {
            return Err(Error::invalid("the file is compressed with gzip, which is supported only for CSV")
                .remedy("unpack it, or leave it out of the pattern"));
        }
        Ok(Self { gzip, encoding: encoding.filter(|&found| found != UTF_8).map(|found| found.name().into()) })
    }

    /// Reads the whole text, and leaves marks on the way.
    pub fn chunks(&mut self, file: At, file_bytes: u64) -> Chunks<'_> {
        // More marks for a larger file, but not in proportion.
        let spacing_bytes = (file_bytes.isqrt() << 10).max(MARK_SPACING_BYTES_MIN);
        let bytes: Stream = match (&mut self.gzip, &self.encoding) {
            (Some(marks), None) => Box::new(Gzip::marking(file, marks, spacing_bytes)),
            (Some(_), Some(_)) => Box::new(Gzip::new(file)),
            (None, _) => Box::new(file),
        };
        let step_bytes = file_bytes.min(ROW_BYTES_MAX as u64) as usize + 1;
        Chunks { stream: decoded(bytes, &self.encoding), buffer: Vec::new(), offset: 0, step_bytes, has_ended: false }
    }
}

fn decoded<'a>(bytes: Stream<'a>, encoding: &Option<String>) -> Stream<'a> {
    match encoding.as_ref().and_then(|name| Encoding::for_label(name.as_bytes())) {
        Some(encoding) => Box::new(DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(bytes)),
        None => bytes,
    }
}

/// Whole rows.
pub struct Chunk {
    pub offset: u64,
    pub text: Vec<u8>,
    pub is_last: bool,
}

pub struct Chunks<'a> {
    stream: Stream<'a>,
    buffer: Vec<u8>,
    /// Of the buffer's start.
    offset: u64,
    /// How much to make room for at once, so that a tiny file costs little.
    step_bytes: usize,
    has_ended: bool,
}

impl Chunks<'_> {
    fn fill(&mut self, wanted: usize) -> Result<()> {
        let mut len = self.buffer.len();
        while len < wanted && !self.has_ended {
            if len == self.buffer.len() {
                self.buffer.resize(wanted.min(len + self.step_bytes.max(len)), 0);
            }
            let read = self.stream.read(&mut self.buffer[len..]).map_err(failed)?;
            (len, self.has_ended) = (len + read, read == 0);
        }
        self.buffer.truncate(len);
        Ok(())
    }

    /// The first lines, all whole.
    pub fn head(&mut self) -> Result<&[u8]> {
        let mut wanted = BLOCK_BYTES;
        loop {
            self.fill(wanted)?;
            if self.has_ended {
                return Ok(&self.buffer);
            }
            let mut ends = memchr::memchr2_iter(b'\n', b'\r', &self.buffer);
            let last = ends.next_back();
            if ends.nth(2 * HEAD_LINES_MIN).is_some() || wanted >= ROW_BYTES_MAX {
                return Ok(&self.buffer[..last.ok_or_else(too_long)?]);
            }
            wanted *= 2;
        }
    }

    pub fn skip(&mut self, bytes: usize) {
        self.buffer.drain(..bytes);
        self.offset += bytes as u64;
    }

    /// Not to be called after the last.
    pub fn next(&mut self, dialect: Dialect) -> Result<Chunk> {
        let (offset, mut wanted) = (self.offset, BLOCK_BYTES);
        loop {
            self.fill(wanted + TAIL_BYTES)?;
            if self.has_ended {
                return Ok(Chunk { offset, text: std::mem::take(&mut self.buffer), is_last: true });
            }
            if let Some(end) = last_row_end(&self.buffer[..wanted], dialect) {
                let mut rest = Vec::with_capacity(BLOCK_BYTES + TAIL_BYTES);
                rest.extend_from_slice(&self.buffer[end..]);
                self.buffer.truncate(end);
                self.offset += end as u64;
                return Ok(Chunk { offset, text: std::mem::replace(&mut self.buffer, rest), is_last: false });
            }
            if wanted >= ROW_BYTES_MAX {
                // If a quote is the cause, splitting it will say where.
                let has_lines = memchr::memchr2(b'\n', b'\r', &self.buffer[..wanted]).is_some();
                let (text, is_last) = (std::mem::take(&mut self.buffer), true);
                let is_open = has_lines && super::split::Rows::whole(&text, dialect).advance().is_err();
                return if is_open { Ok(Chunk { offset, text, is_last }) } else { Err(too_long()) };
            }
            wanted *= 2;
        }
    }
}

fn too_long() -> Error {
    Error::invalid(format!("a row is over the limit of {}", text::bytes(ROW_BYTES_MAX as u64)))
        .remedy("if the file is no table, leave it out of the pattern")
}

/// Gives any stretch of the text.
pub struct Text<'a> {
    coding: &'a Coding,
    file: At,
    cursors: Cursors<Stream<'static>>,
}

impl<'a> Text<'a> {
    pub fn new(coding: &'a Coding, file: &DataFile) -> Result<Self> {
        Ok(Self { coding, file: At::start(file)?, cursors: Cursors::new() })
    }

    pub fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut text = vec![0; (range.end - range.start) as usize];
        self.read_into(range.start, &mut text).map_err(failed)?;
        Ok(text)
    }

    fn read_into(&self, offset: u64, text: &mut [u8]) -> io::Result<()> {
        let (Coding { gzip, encoding }, file) = (self.coding, self.file.clone());
        if gzip.is_none() && encoding.is_none() {
            return At { offset, ..file }.read_exact(text);
        }
        let mark = gzip.iter().flatten().take_while(|mark| mark.text_offset <= offset).last();
        let restart = mark.map_or(0, |mark| mark.text_offset);
        let (position, mut stream) = match (self.cursors.take(restart, offset), mark) {
            (Some(cursor), _) => cursor,
            (None, Some(mark)) => (restart, Box::new(Gzip::resume(file, mark)?) as Stream),
            (None, None) if gzip.is_some() => (0, decoded(Box::new(Gzip::new(file)), encoding)),
            (None, None) => (0, decoded(Box::new(file), encoding)),
        };
        let mut passed = vec![0; (offset - position).min(BLOCK_BYTES as u64) as usize];
        for start in (position..offset).step_by(BLOCK_BYTES) {
            stream.read_exact(&mut passed[..(offset - start).min(BLOCK_BYTES as u64) as usize])?;
        }
        stream.read_exact(text)?;
        self.cursors.put(offset + text.len() as u64, stream);
        Ok(())
    }

    /// The number from 1 of the line that has this byte. It reads all before, so it is for errors.
    pub fn line_of(&self, offset: u64) -> Result<usize> {
        let (mut line, mut previous) = (1, 0);
        for start in (0..offset).step_by(BLOCK_BYTES) {
            for byte in self.read(start..offset.min(start + BLOCK_BYTES as u64))? {
                line += usize::from(ends_line(std::mem::replace(&mut previous, byte), byte));
            }
        }
        Ok(line)
    }
}

/// CRLF counts once, at its CR.
pub fn ends_line(previous: u8, byte: u8) -> bool {
    byte == b'\r' || (byte == b'\n' && previous != b'\r')
}

fn failed(error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::InvalidData => damaged(error),
        ErrorKind::UnexpectedEof => damaged("it is truncated"),
        _ => error.into(),
    }
}
