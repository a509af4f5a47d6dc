//! An open data file or Zarr store: positional reads, and noticing that it changed.
//!
//! Files are never mapped into memory, since truncating a mapped file kills the process.

use std::fmt::Display;
use std::fs::{File, Metadata, OpenOptions};
use std::io::{self, ErrorKind, Seek};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use dunlin_common::{Digest, Error, Result, codec};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::zarr::tree;

/// A file's size, and when it was last written.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub bytes: u64,
    modified: (i64, i64),
}

impl Version {
    pub fn of(metadata: &Metadata) -> Self {
        Self { bytes: metadata.len(), modified: (metadata.mtime(), metadata.mtime_nsec()) }
    }
}

/// What tells one version of a file, or of a Zarr store, from the next.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    /// For a store, the sum over its files.
    pub bytes: u64,
    /// For a store, the latest of its files'.
    modified: (i64, i64),
    identity: Identity,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Identity {
    /// The inode, and when it last changed. These also move when only the owner or the links do.
    Inode(u64, i64, i64),
    /// Fingerprints of every file's version, and of only those that a run checks before it reads.
    Store { files: u64, outline: u64 },
}

impl Stamp {
    /// Of a file, or of a Zarr store: that costs a `stat` for each of its chunks.
    pub fn at(path: &Path) -> Result<Self> {
        let metadata = path.metadata().map_err(unreadable)?;
        if !metadata.is_dir() {
            return Ok(Self::of(&metadata));
        }
        let outline = tree::outline(path).map_err(unreadable)?;
        let files = tree::files(path).map_err(unreadable)?;
        let versions = || files.iter().map(|(_, version)| version);
        Ok(Self {
            bytes: versions().map(|version| version.bytes).sum(),
            modified: versions().map(|version| version.modified).max().unwrap_or_default(),
            identity: Identity::Store { files: tree::fingerprint(&files), outline },
        })
    }

    fn of(metadata: &Metadata) -> Self {
        let Version { bytes, modified } = Version::of(metadata);
        Self { bytes, modified, identity: Identity::Inode(metadata.ino(), metadata.ctime(), metadata.ctime_nsec()) }
    }

    pub fn version(self) -> Version {
        Version { bytes: self.bytes, modified: self.modified }
    }

    pub fn could_be(self, other: Self) -> bool {
        self.version() == other.version()
    }
}

pub struct DataFile {
    pub handle: File,
    pub stamp: Stamp,
    /// Where it is, if it is a Zarr store. That has no bytes of its own to read.
    pub store: Option<PathBuf>,
}

impl DataFile {
    pub fn open(path: &Path) -> Result<Self> {
        let handle = open(path)?;
        let metadata = handle.metadata().map_err(unreadable)?;
        if metadata.is_dir() {
            return Ok(Self { handle, stamp: Stamp::at(path)?, store: Some(path.into()) });
        }
        Ok(Self { handle, stamp: Stamp::of(&metadata), store: None })
    }

    /// `is_as_indexed` is asked about a file that has the old size and time, but may be another:
    /// `cp -p` and `rsync` can put one in its place.
    pub fn reopen(path: &Path, indexed: Stamp, is_as_indexed: impl FnOnce(&Self) -> bool) -> Result<Self> {
        if let Identity::Store { .. } = indexed.identity {
            let store = Self { handle: open(path)?, stamp: indexed, store: Some(path.into()) };
            return store.check_unchanged().map(|()| store);
        }
        let file = Self::open(path)?;
        if file.stamp == indexed || (file.stamp.could_be(indexed) && is_as_indexed(&file)) {
            Ok(file)
        } else {
            Err(changed())
        }
    }

    /// Of a store this checks the outline. Its chunks are checked as they are read.
    pub fn check_unchanged(&self) -> Result<()> {
        let now = self.handle.metadata().map_err(unreadable)?;
        if now.nlink() == 0 {
            return Err(vanished());
        }
        let is_same = match (&self.store, self.stamp.identity) {
            (Some(path), Identity::Store { outline, .. }) => tree::outline(path).map_err(unreadable)? == outline,
            _ => Stamp::of(&now).could_be(self.stamp),
        };
        if is_same { Ok(()) } else { Err(changed()) }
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
        let Some(store) = &self.store else {
            (&self.handle).rewind().map_err(unreadable)?;
            return hash(&self.handle);
        };
        let files = tree::files(store).map_err(unreadable)?;
        let named = files.par_iter().map(|(name, _)| Ok((name, hash(&open(&store.join(name))?)?)));
        let digest = Digest::of(&codec::encode(&named.collect::<Result<Vec<_>>>()?));
        if Stamp::at(store)? == self.stamp { Ok(digest) } else { Err(changed()) }
    }
}

fn open(path: &Path) -> Result<File> {
    // Without the flag, a pipe that took the file's name would block for ever.
    OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path).map_err(unreadable)
}

fn hash(file: &File) -> Result<Digest> {
    Ok(Digest(blake3::Hasher::new().update_reader(file).map_err(unreadable)?.finalize().into()))
}

/// Some libraries panic on a damaged file.
pub fn unpanicking<T>(read: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(damaged("its structure makes no sense")))
}

pub fn damaged(cause: impl Display) -> Error {
    Error::invalid(format!("the file is damaged: {cause}"))
        .remedy("fetch or write it again, or leave it out of the pattern")
}

fn changed() -> Error {
    Error::invalid("the file has changed since it was indexed")
        .remedy("run again once it is completely written; `dunlin datasets NAME` says if a published file is held up")
}

fn vanished() -> Error {
    Error::not_found("the file has vanished since it was indexed")
        .remedy("put it back, or have its site withdraw it with `dunlin unpublish NAME --vanished`")
}

pub fn unreadable(error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound => vanished(),
        ErrorKind::UnexpectedEof => damaged("it is truncated"),
        _ => Error::internal(format!("the file cannot be read: {error}")).remedy("check its permissions and its disk"),
    }
}
