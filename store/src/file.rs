//! An open data file: positional reads, and noticing that it changed.
//!
//! Files are never mapped into memory, since truncating a mapped file kills the process.

use std::fmt::Display;
use std::fs::{File, Metadata, OpenOptions};
use std::io::{self, ErrorKind, Seek};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use dunlin_common::{Digest, Error, Result};
use serde::{Deserialize, Serialize};

/// What tells one version of a file from the next.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub bytes: u64,
    modified: (i64, i64),
    /// The inode, and when it last changed. These also move when only the owner or the links do.
    inode: (u64, i64, i64),
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        let inode = (metadata.ino(), metadata.ctime(), metadata.ctime_nsec());
        Self { bytes: metadata.len(), modified: (metadata.mtime(), metadata.mtime_nsec()), inode }
    }

    fn could_be(self, other: Self) -> bool {
        (self.bytes, self.modified) == (other.bytes, other.modified)
    }
}

pub struct DataFile {
    pub handle: File,
    pub stamp: Stamp,
}

impl DataFile {
    pub fn open(path: &Path) -> Result<Self> {
        // Without the flag, a pipe that took the file's name would block for ever.
        let handle = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path).map_err(unreadable)?;
        let stamp = Stamp::of(&handle.metadata().map_err(unreadable)?);
        Ok(Self { handle, stamp })
    }

    /// `is_as_indexed` is asked about a file that has the old size and time, but may be another:
    /// `cp -p` and `rsync` can put one in its place.
    pub fn reopen(path: &Path, indexed: Stamp, is_as_indexed: impl FnOnce(&Self) -> bool) -> Result<Self> {
        let file = Self::open(path)?;
        if file.stamp == indexed || (file.stamp.could_be(indexed) && is_as_indexed(&file)) {
            Ok(file)
        } else {
            Err(changed())
        }
    }

    pub fn check_unchanged(&self) -> Result<()> {
        let now = self.handle.metadata().map_err(unreadable)?;
        if now.nlink() == 0 {
            return Err(vanished());
        }
        if Stamp::of(&now).could_be(self.stamp) { Ok(()) } else { Err(changed()) }
    }

    /// Runs `read`, and blames a change to the file before whatever that change broke.
    pub fn steadily<T>(&self, read: impl FnOnce() -> Result<T>) -> Result<T> {
        let outcome = unpanicking(read);
        self.check_unchanged().and(outcome)
    }

    /// Fails unless the file reaches to `end`, where `None` stands for an overflow.
    pub fn require_bytes(&self, end: Option<u64>) -> Result<()> {
        match end {
            Some(end) if end <= self.stamp.bytes => Ok(()),
            Some(end) => {
                Err(damaged(format!("it is truncated: it has {} bytes, and its header needs {end}", self.stamp.bytes)))
            }
            None => Err(damaged("its header gives an impossible size")),
        }
    }

    pub fn read_at(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        self.handle.read_exact_at(bytes, offset).map_err(unreadable)
    }

    /// The first `len` bytes, or all of a shorter file.
    pub fn head(&self, len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.stamp.bytes.min(len as u64) as usize];
        self.read_at(0, &mut bytes)?;
        Ok(bytes)
    }

    pub fn hash(&self) -> Result<Digest> {
        (&self.handle).rewind().map_err(unreadable)?;
        Ok(Digest(blake3::Hasher::new().update_reader(&self.handle).map_err(unreadable)?.finalize().into()))
    }
}

/// Some libraries panic on a damaged file.
pub fn unpanicking<T>(read: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(damaged("its structure makes no sense")))
}

pub fn damaged(cause: impl Display) -> Error {
    Error::invalid(format!("the file is damaged: {cause}"))
        .remedy("fetch or write it again and publish again, or leave it out of the pattern")
}

fn changed() -> Error {
    Error::invalid("the file has changed since it was indexed").remedy("publish again once it is completely written")
}

fn vanished() -> Error {
    Error::not_found("the file has vanished since it was indexed").remedy("put it back, or publish again without it")
}

fn unreadable(error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound => vanished(),
        ErrorKind::UnexpectedEof => damaged("it is truncated"),
        _ => Error::internal(format!("the file cannot be read: {error}")).remedy("check its permissions and its disk"),
    }
}
