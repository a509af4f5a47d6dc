//! Gzip, with marks from which inflating can start again, so that threads can share one file.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};

use libdeflater::{CompressionLvl, Compressor, Decompressor};
use serde::{Deserialize, Serialize};
use zlib_rs::{Inflate, InflateFlush, Status};

use crate::table::At;

pub const MAGIC: &[u8] = b"\x1f\x8b";

/// How far back deflate may refer.
const WINDOW_BYTES: usize = 1 << WINDOW_BITS;
const WINDOW_BITS: u8 = 15;
/// Added to the window's bits, this asks for gzip's header and checksum.
const WITH_HEADER: u8 = 16;
const TRAILER_BYTES: usize = 8;
const INPUT_BYTES: usize = 64 << 10;
/// A mark is kept if inflating from it gives this much of the same text.
const PROOF_BYTES: usize = 4 << 10;

#[derive(Clone, Serialize, Deserialize)]
pub struct Mark {
    pub text_offset: u64,
    file_offset: u64,
    /// The text before it, deflated.
    window: Vec<u8>,
}

/// Deflate's blocks start at any bit, and the library resumes only at a whole byte without saying
/// which blocks do. So each is tried when a mark is due, and about one in eight succeeds.
struct Marker<'a> {
    marks: &'a mut Vec<Mark>,
    spacing_bytes: u64,
    window: Vec<u8>,
    /// A mark on trial, and the text that must still follow.
    trial: Option<(Mark, Vec<u8>)>,
}

pub struct Gzip<'a> {
    input: BufReader<At>,
    /// `None` between members.
    inflate: Option<Inflate>,
    /// It started from a mark, so the library knows of no trailer.
    is_resumed: bool,
    text_offset: u64,
    marker: Option<Marker<'a>>,
}

impl<'a> Gzip<'a> {
    pub fn new(file: At) -> Self {
        let input = BufReader::with_capacity(INPUT_BYTES, file);
        Self { input, inflate: None, is_resumed: false, text_offset: 0, marker: None }
    }

    /// Leaves a mark after about every `spacing_bytes` of the file.
    pub fn marking(file: At, marks: &'a mut Vec<Mark>, spacing_bytes: u64) -> Self {
        Self { marker: Some(Marker { marks, spacing_bytes, window: Vec::new(), trial: None }), ..Self::new(file) }
    }

    pub fn resume(file: At, mark: &Mark) -> io::Result<Self> {
        let mut window = vec![0; WINDOW_BYTES];
        Decompressor::new().deflate_decompress(&mark.window, &mut window).map_err(io::Error::other)?;
        let file = At { offset: mark.file_offset, ..file };
        Ok(Self { inflate: primed(&window), is_resumed: true, text_offset: mark.text_offset, ..Self::new(file) })
    }

    /// Whether another member follows. Tape blocks may have left zeros at the end.
    fn start_member(&mut self) -> io::Result<bool> {
        if std::mem::take(&mut self.is_resumed) {
            self.input.read_exact(&mut [0; TRAILER_BYTES])?;
        }
        while self.input.fill_buf()?.first() == Some(&0) {
            self.input.consume(1);
        }
        self.inflate = (!self.input.buffer().is_empty()).then(|| Inflate::new(true, WINDOW_BITS + WITH_HEADER));
        Ok(self.inflate.is_some())
    }
}

fn primed(window: &[u8]) -> Option<Inflate> {
    let mut inflate = Inflate::new(false, WINDOW_BITS);
    inflate.set_dictionary(window).ok().map(|_| inflate)
}

impl Read for Gzip<'_> {
    fn read(&mut self, text: &mut [u8]) -> io::Result<usize> {
        while !text.is_empty() && (self.inflate.is_some() || self.start_member()?) {
            let is_at_end = self.input.fill_buf()?.is_empty();
            let file_offset = self.input.get_ref().offset - self.input.buffer().len() as u64;
            let marker = self.marker.as_mut().filter(|marker| marker.is_due(file_offset));
            let flush = if marker.is_some() { InflateFlush::Block } else { InflateFlush::NoFlush };
            let inflate = self.inflate.as_mut().expect("a member was started");
            let before = (inflate.total_in(), inflate.total_out());
            let status = inflate.decompress(self.input.buffer(), text, flush).map_err(|error| {
                let cause = inflate.error_message().unwrap_or(error.as_str());
                io::Error::new(ErrorKind::InvalidData, format!("its gzip stream is corrupt ({cause})"))
            })?;
            let (used, made) = (inflate.total_in() - before.0, (inflate.total_out() - before.1) as usize);
            self.input.consume(used as usize);
            self.text_offset += made as u64;
            if let Some(marker) = marker {
                marker.observe(&text[..made]);
                if status == Status::Ok && made < text.len() {
                    marker.attempt(self.text_offset, file_offset + used, self.input.buffer());
                }
            }
            if status == Status::StreamEnd {
                self.inflate = None;
            } else if is_at_end && made == 0 {
                return Err(io::Error::new(ErrorKind::InvalidData, "its gzip stream is truncated"));
            }
            if made > 0 {
                return Ok(made);
            }
        }
        Ok(0)
    }
}

impl Marker<'_> {
    fn is_due(&self, file_offset: u64) -> bool {
        file_offset >= self.marks.last().map_or(0, |mark| mark.file_offset) + self.spacing_bytes
    }

    fn observe(&mut self, text: &[u8]) {
        self.window.extend_from_slice(&text[text.len().saturating_sub(WINDOW_BYTES)..]);
        self.window.drain(..self.window.len().saturating_sub(WINDOW_BYTES));
        let Some((mark, mut expected)) = self.trial.take() else { return };
        let len = expected.len().min(text.len());
        if !expected.drain(..len).eq(text[..len].iter().copied()) {
            return;
        }
        if expected.is_empty() {
            self.marks.push(mark);
            self.window.clear();
        } else {
            self.trial = Some((mark, expected));
        }
    }

    fn attempt(&mut self, text_offset: u64, file_offset: u64, input: &[u8]) {
        if self.trial.is_some() || self.window.len() < WINDOW_BYTES {
            return;
        }
        let (Some(mut inflate), mut expected) = (primed(&self.window), vec![0; PROOF_BYTES]) else { return };
        let status = inflate.decompress(input, &mut expected, InflateFlush::NoFlush);
        if status.is_ok() && inflate.total_out() == PROOF_BYTES as u64 {
            let mut compressor = Compressor::new(CompressionLvl::default());
            let mut window = vec![0; compressor.deflate_compress_bound(WINDOW_BYTES)];
            let len = compressor.deflate_compress(&self.window, &mut window).expect("there is room for its bound");
            self.trial = Some((Mark { text_offset, file_offset, window: window[..len].to_vec() }, expected));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::sync::Arc;

    use super::*;

    #[test]
    fn every_mark_gives_the_rest_of_the_text() {
        let (mut rng, mut file, mut text) = (fastrand::Rng::with_seed(1), tempfile::tempfile().unwrap(), Vec::new());
        for level in [1, 0, 6] {
            let member: Vec<u8> = (0..3_000_000).map(|_| b"0123456789,\n"[rng.usize(..12)]).collect();
            let (mut compressor, mut packed) = (Compressor::new(CompressionLvl::new(level).unwrap()), vec![0; 4 << 20]);
            let len = compressor.gzip_compress(&member, &mut packed).unwrap();
            file.write_all(&packed[..len]).unwrap();
            text.extend(member);
        }
        let (file, mut marks, mut read) = (At { file: Arc::new(file), offset: 0 }, Vec::new(), Vec::new());
        Gzip::marking(file.clone(), &mut marks, 300_000).read_to_end(&mut read).unwrap();
        assert!(read == text && marks.len() >= 4, "{} marks", marks.len());
        for mark in &marks {
            read.clear();
            Gzip::resume(file.clone(), mark).unwrap().read_to_end(&mut read).unwrap();
            assert!(read == text[mark.text_offset as usize..]);
        }
    }
}
