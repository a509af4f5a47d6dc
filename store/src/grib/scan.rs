//! Finds every message in a file and reads its headers, but none of its values.

use std::ops::Range;
use std::rc::Rc;

use dunlin_common::{Error, Result};

use super::field::Field;
use super::grid::Grid;
use super::names::Names;
use super::octets::Octets;
use super::{edition1, edition2};
use crate::file::{DataFile, damaged};

/// One read usually brings the end of a message and all the headers of the next.
const WINDOW_BYTES: u64 = 8 << 10;

/// Headings and padding between messages. More is likelier a hole where messages should be.
const GAP_BYTES_MAX: u64 = 64 << 10;

/// Two record markers of Fortran's, of up to eight bytes each.
const GAP_BINARY_BYTES_MAX: usize = 16;

/// The longest that is read: a list of 65,535 row lengths or vertical coordinates fits.
const HEADER_BYTES_MAX: u64 = 1 << 20;

pub struct Scanner<'a> {
    file: &'a DataFile,
    window: Vec<u8>,
    window_start: u64,
    /// The last grid and its section, which most messages repeat.
    grid: Option<(Vec<u8>, Rc<Grid>)>,
    pub names: Names,
}

/// Whether a message starts near the beginning of the file, with nothing odd before it.
pub fn is_grib(file: &DataFile) -> Result<bool> {
    let head = file.head(WINDOW_BYTES as usize)?;
    Ok(message_start(&head).is_some_and(|start| is_filler(&head[..start])))
}

/// Hands over every field, in the file's order.
pub fn each_field(file: &DataFile, mut visit: impl FnMut(Field) -> Result<()>) -> Result<()> {
    let mut scanner = Scanner { file, window: Vec::new(), window_start: 0, grid: None, names: Names::default() };
    let (mut end, mut count) = (0, 0);
    let mut visit = |field: Field| {
        count += 1;
        visit(Field { count, ..field })
    };
    while let Some(start) = scanner.next_start(end)? {
        end = match scanner.octets(start, 8)?.byte(8)? {
            1 => edition1::read(&mut scanner, start, &mut visit)?,
            _ => edition2::read(&mut scanner, start, &mut visit)?,
        };
    }
    Ok(())
}

impl Scanner<'_> {
    pub fn octets(&mut self, start: u64, len: u64) -> Result<Octets<'_>> {
        self.file.require_bytes(start.checked_add(len))?;
        if len > HEADER_BYTES_MAX {
            return Err(damaged(format!(
                "the GRIB header at byte {start} is over the limit of {HEADER_BYTES_MAX} bytes"
            )));
        }
        if start < self.window_start || start + len > self.window_start + self.window.len() as u64 {
            self.window.resize(len.max(WINDOW_BYTES).min(self.file.stamp.bytes - start) as usize, 0);
            self.window_start = start;
            self.file.read_at(start, &mut self.window)?;
        }
        Ok(Octets(&self.window[(start - self.window_start) as usize..][..len as usize]))
    }

    pub fn section(&mut self, section: &Range<u64>) -> Result<Octets<'_>> {
        self.octets(section.start, section.end - section.start)
    }

    pub fn grid(&mut self, section: &Range<u64>, parse: fn(Octets<'_>) -> Result<Grid>) -> Result<Rc<Grid>> {
        let last = self.grid.take();
        let octets = self.section(section)?;
        let known = match last {
            Some(last) if last.0 == octets.0 => last,
            _ => (octets.0.to_vec(), Rc::new(parse(octets)?)),
        };
        Ok(self.grid.insert(known).1.clone())
    }

    /// Checks the mark that ends a message, and says where it ends.
    pub fn close(&mut self, start: u64, mark: u64) -> Result<u64> {
        if self.octets(mark, 4)?.0 == b"7777" { Ok(mark + 4) } else { Err(malformed(start)) }
    }

    fn next_start(&mut self, from: u64) -> Result<Option<u64>> {
        let rest = self.file.stamp.bytes - from;
        for len in [256, GAP_BYTES_MAX] {
            let ahead = self.octets(from, rest.min(len))?.0;
            match message_start(ahead) {
                Some(start) if is_filler(&ahead[..start]) => return Ok(Some(from + start as u64)),
                None if rest <= len && is_filler(ahead) && promises_message(ahead) => {
                    return Err(damaged(format!("it is truncated: a GRIB message should follow byte {from}")));
                }
                None if rest <= len && is_filler(ahead) => return Ok(None),
                _ => {}
            }
        }
        Err(damaged(format!("what follows byte {from} is neither a message of GRIB 1 or 2, nor a heading or padding")))
    }
}

pub fn malformed(start: u64) -> Error {
    damaged(format!("the sections of the GRIB message at byte {start} do not add up"))
}

fn message_start(bytes: &[u8]) -> Option<usize> {
    bytes.windows(8).position(|bytes| matches!(bytes, [b'G', b'R', b'I', b'B', _, _, _, 1 | 2]))
}

/// Whether bytes are a bulletin's heading, padding or record markers, and not what is left of a message.
fn is_filler(gap: &[u8]) -> bool {
    // Bulletins start with SOH and end with ETX.
    let is_binary = |byte: &&u8| !matches!(byte, 0 | 1 | 3 | b'\t' | b'\n' | b'\r' | b' '..=b'~');
    match gap.iter().filter(is_binary).count() {
        0 => true,
        binary => binary <= GAP_BINARY_BYTES_MAX && !gap.windows(4).any(|bytes| bytes == b"7777"),
    }
}

/// Whether a file's last bytes are a heading or the start of a message. A bulletin may end in `NNNN`.
fn promises_message(tail: &[u8]) -> bool {
    let is_started =
        (1..=3).any(|len| tail.ends_with(&b"GRIB"[..len])) || tail.windows(4).any(|bytes| bytes == b"GRIB");
    is_started || tail.iter().filter(|byte| byte.is_ascii_graphic()).count() > 4
}
