//! Reading a large chunk a slab at a time, so that memory does not grow with its size.
//!
//! A slab is a run of the chunk as it is stored. Slabs mostly are asked for in order, so a
//! decompressor that has served one is kept for the next.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use dunlin_common::Result;
use dunlin_common::grid::lengths;
use parking_lot::Mutex;

use super::blosc::{self, Header};
use super::filters::{Decompressors, Filter, MISSIZED, UNDECODABLE, Unfilter};
use super::{Chunk, Chunked};
use crate::decode::Encoding;
use crate::file::DataFile;
use crate::stored::{Scratch, flat_index, room, tile};

/// A chunk with more values than two slabs is read in slabs.
const SLAB_VALUES: usize = 1 << 20;

/// Up to this size a chunk is decompressed in one call, which is faster than a stream.
const AT_ONCE_BYTES_MAX: usize = 16 << 20;

/// A shuffled chunk up to this size is held decompressed. A larger one gets a decompressor for each
/// byte of an element, which has to pass over the bytes before.
const HELD_BYTES_MAX: usize = 64 << 20;

const BUFFER_BYTES: usize = 128 << 10;

type Stream = Box<dyn Read + Send>;

/// Part of the way through a chunk.
struct Cursor {
    number: usize,
    /// The elements that have been read.
    position: usize,
    /// One for the elements or, if they are shuffled, one for each of their bytes.
    planes: Vec<Stream>,
    user: ThreadId,
}

/// Those that are waiting for their next slab: no more than there are threads.
#[derive(Default)]
pub struct Cursors(Mutex<Vec<Cursor>>);

impl Cursors {
    /// The nearest that has not passed `position`. If there is none, this thread has left its last chunk.
    fn take(&self, number: usize, position: usize) -> Option<Cursor> {
        let mut waiting = self.0.lock();
        let usable = (0..waiting.len()).filter(|&at| waiting[at].number == number && waiting[at].position <= position);
        let found = usable.max_by_key(|&at| waiting[at].position).map(|at| waiting.remove(at));
        waiting.retain(|cursor| cursor.user != thread::current().id());
        found
    }

    fn keep(&self, cursor: Cursor) {
        let mut waiting = self.0.lock();
        if waiting.len() >= rayon::current_num_threads() {
            waiting.remove(0);
        }
        waiting.push(Cursor { user: thread::current().id(), ..cursor });
    }
}

impl Chunked {
    /// The shape of a slab, if the chunks are large.
    pub fn slab(&self) -> Option<Vec<usize>> {
        let stored = tile(&self.as_stored(&self.chunk), &vec![1; self.chunk.len()], SLAB_VALUES);
        (self.cells() > 2 * SLAB_VALUES).then(|| self.inverse_order().into_iter().map(|axis| stored[axis]).collect())
    }

    /// Reads a region that is one `slab`, cut short only by the edges of its chunk and of the array.
    pub fn read_slab(
        &self,
        (file, cursors): (&DataFile, &Cursors),
        encoding: &Encoding,
        (region, slab): (&[Range<usize>], &[usize]),
        values: &mut [f64],
        scratch: &mut Scratch,
    ) -> Result<()> {
        let (shape, written) = (lengths(region), self.written(region, values));
        if written.contains(&0) {
            return Ok(());
        }
        let corner: Vec<usize> = region.iter().map(|range| range.start).collect();
        let within: Vec<Range<usize>> = written.iter().map(|&len| 0..len).collect();
        let own = self.files.as_ref().map(|files| files.open(file, &corner)).transpose()?.flatten();
        let Some(chunk) = self.find(corner.iter().copied()) else {
            self.place_absent(&within, &shape, values);
            return Ok(());
        };
        let holder = own.as_ref().unwrap_or(file);
        let inner: Vec<usize> = corner.iter().zip(&self.chunk).map(|(start, chunk)| start % chunk).collect();
        let run: Vec<usize> = (0..slab.len()).map(|axis| slab[axis].min(self.chunk[axis] - inner[axis])).collect();
        let start = flat_index(self.as_stored(&inner).into_iter().zip(self.as_stored(&self.chunk)));
        let is_last = (0..run.len())
            .all(|axis| inner[axis] + run[axis] == self.chunk[axis] || corner[axis] + run[axis] >= self.extent[axis]);

        let width = encoding.scalar.bytes();
        let bytes = room(&mut scratch.read, run.iter().product::<usize>() * width);
        let mut advance = || {
            let mut cursor = match cursors.take(chunk.number, start) {
                Some(cursor) => cursor,
                None => {
                    let planes = self.planes(holder, chunk, width)?;
                    Cursor { number: chunk.number, position: 0, planes, user: thread::current().id() }
                }
            };
            cursor.read(start, width, bytes)?;
            let shuffled = cursor.planes.len() > 1;
            if is_last {
                cursor.finish(self.cells(), width)?;
            } else {
                cursors.keep(cursor);
            }
            io::Result::Ok(shuffled)
        };
        let shuffled = holder
            .steadily(|| advance().map_err(|error| self.blame(chunk, &corner, &format!("{UNDECODABLE} ({error})"))))?;
        self.deliver(encoding, (bytes, shuffled, &run), (&within, &shape), values, &mut scratch.values);
        Ok(())
    }

    fn planes(&self, holder: &DataFile, chunk: &Chunk, width: usize) -> io::Result<Vec<Stream>> {
        let (cells, end) = (self.cells(), chunk.offset + u64::from(chunk.bytes));
        let section = Section { file: Arc::new(holder.handle.try_clone()?), at: chunk.offset, end };
        let applied = self.filters.iter().enumerate().filter(|(position, _)| chunk.skipped >> position & 1 == 0);
        let applied: Vec<Filter> = applied.map(|(_, &filter)| filter).collect();
        let (shuffled, rest) = match applied.strip_prefix(&[Filter::Shuffle(width)]) {
            Some(rest) => (true, rest),
            None => (false, &applied[..]),
        };
        let first = if cells * width > AT_ONCE_BYTES_MAX || rest.is_empty() {
            stream(rest, &section, cells * width)?
        } else {
            None
        };
        let held = match first {
            Some(only) if !shuffled => return Ok(vec![only]),
            Some(_) if cells * width > HELD_BYTES_MAX => {
                let plane = |byte: usize| {
                    let mut plane = stream(rest, &section, cells * width)?.expect("as the first was");
                    skip(&mut plane, byte * cells).map(|()| plane)
                };
                return (0..width).map(plane).collect();
            }
            Some(all) => {
                let mut held = Vec::with_capacity(cells * width + 1);
                all.take((cells * width + 1) as u64).read_to_end(&mut held)?;
                held
            }
            None => {
                let mut raw = vec![0; chunk.bytes as usize];
                section.clone().read_exact(&mut raw)?;
                let mut unfilter = Unfilter::default();
                unfilter.undo(&raw, (rest, 0), cells * width, 0).map_err(io::Error::other)?.0.to_vec()
            }
        };
        if held.len() != cells * width {
            return Err(io::Error::other(MISSIZED));
        }
        let held = Held(Arc::new(held));
        let plane = |byte: usize| {
            let mut plane = io::Cursor::new(held.clone());
            plane.set_position((byte * cells) as u64);
            Box::new(plane) as Stream
        };
        Ok((0..if shuffled { width } else { 1 }).map(plane).collect())
    }
}

impl Cursor {
    /// Fills `bytes` with the elements from `start` on, shuffled if the chunk's are.
    fn read(&mut self, start: usize, width: usize, bytes: &mut [u8]) -> io::Result<()> {
        let (step, count) = (width / self.planes.len(), bytes.len() / width);
        for (plane, part) in self.planes.iter_mut().zip(bytes.chunks_mut(count * step)) {
            skip(plane, (start - self.position) * step)?;
            plane.read_exact(part)?;
        }
        self.position = start + count;
        Ok(())
    }

    /// Only at its end does a stream check its checksum.
    fn finish(mut self, cells: usize, width: usize) -> io::Result<()> {
        let step = width / self.planes.len();
        let mut last = self.planes.pop().expect("an element has bytes");
        skip(&mut last, (cells - self.position) * step)?;
        if last.read(&mut [0])? == 0 { Ok(()) } else { Err(io::Error::other(MISSIZED)) }
    }
}

fn skip(stream: &mut Stream, bytes: usize) -> io::Result<()> {
    let skipped = io::copy(&mut stream.take(bytes as u64), &mut io::sink())?;
    if skipped == bytes as u64 { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
}

/// The `bytes` that a section holds, if its `filters` can be undone piecemeal.
fn stream(filters: &[Filter], section: &Section, bytes: usize) -> io::Result<Option<Stream>> {
    let buffered = || BufReader::with_capacity(BUFFER_BYTES, section.clone());
    Ok(Some(match filters {
        [] => Box::new(section.clone()),
        [Filter::Deflate] => Box::new(flate2::bufread::ZlibDecoder::new(buffered())),
        [Filter::Gzip] => Box::new(flate2::bufread::GzDecoder::new(buffered())),
        [Filter::Zstd] => Box::new(zstd::Decoder::with_buffer(buffered())?),
        [Filter::Bzip2] => Box::new(bzip2::bufread::BzDecoder::new(buffered())),
        [Filter::Blosc] => BloscBlocks::open(section, bytes)?,
        _ => return Ok(None),
    }))
}

#[derive(Clone)]
struct Held(Arc<Vec<u8>>);

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// What is left of a chunk in its file.
#[derive(Clone)]
struct Section {
    file: Arc<File>,
    at: u64,
    end: u64,
}

impl Section {
    fn after(&self, bytes: usize) -> Self {
        Self { at: self.end.min(self.at + bytes as u64), ..self.clone() }
    }

    fn len(&self) -> usize {
        (self.end - self.at) as usize
    }
}

impl Read for Section {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let len = bytes.len().min(self.len());
        let read = self.file.read_at(&mut bytes[..len], self.at)?;
        self.at += read as u64;
        Ok(read)
    }
}

struct BloscBlocks {
    frame: Section,
    header: Header,
    /// The blocks' offsets, from the next one's on.
    table: BufReader<Section>,
    /// How many bytes the blocks so far have held.
    done: usize,
    block: io::Cursor<Vec<u8>>,
    stored: Vec<u8>,
    buffers: blosc::Buffers,
    decompressors: Decompressors,
}

impl BloscBlocks {
    fn open(frame: &Section, bytes: usize) -> io::Result<Stream> {
        let (mut rest, mut head) = (frame.clone(), [0; blosc::HEADER_BYTES]);
        rest.read_exact(&mut head)?;
        let header = Header::parse(&head, frame.len()).filter(|header| header.bytes == bytes);
        let header = header.ok_or(ErrorKind::InvalidData)?;
        if header.is_copied() {
            return Ok(Box::new(rest));
        }
        let (block, stored, buffers, decompressors) = Default::default();
        let (frame, table) = (frame.clone(), BufReader::new(rest));
        Ok(Box::new(Self { frame, header, table, done: 0, block, stored, buffers, decompressors }))
    }
}

impl Read for BloscBlocks {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let len = self.header.block_bytes.min(self.header.bytes - self.done);
        if self.block.fill_buf()?.is_empty() && len > 0 {
            let mut offset = [0; 4];
            self.table.read_exact(&mut offset)?;
            let mut section = self.frame.after(u32::from_le_bytes(offset) as usize);
            let stored = room(&mut self.stored, Header::stored_bytes_max(len).min(section.len()));
            section.read_exact(stored)?;
            self.block.set_position(0);
            self.block.get_mut().resize(len, 0);
            let block = self.header.block(stored, self.block.get_mut(), &mut self.buffers, &mut self.decompressors);
            block.ok_or(ErrorKind::InvalidData)?;
            self.done += len;
        }
        self.block.read(bytes)
    }
}
