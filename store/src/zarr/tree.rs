//! A Zarr store as a tree of files: which there are, and fingerprints that move when they do.

use std::fs::{self, DirEntry, Metadata};
use std::io::{self, ErrorKind};
use std::path::Path;

use dunlin_common::{Digest, codec};
use rayon::prelude::*;
use serde::Serialize;

use crate::file::Version;

/// The files that make a folder a group or an array.
const MARKS: [&str; 3] = ["zarr.json", ".zgroup", ".zarray"];

/// An array with no more files and folders than this, as a coordinate has, is outlined with its chunks.
const SMALL_ARRAY_ENTRIES: usize = 64;

/// The paths below a folder, and what is there.
pub type Files = Vec<(String, Version)>;

pub fn is_store(folder: &Path) -> bool {
    MARKS.iter().any(|mark| folder.join(mark).is_file())
}

/// Every file, in order of path.
pub fn files(folder: &Path) -> io::Result<Files> {
    let mut files = below(folder, "")?;
    files.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    Ok(files)
}

/// `within` is empty or ends in a slash. The system ends a loop of links with an error.
fn below(root: &Path, within: &str) -> io::Result<Files> {
    let (mut files, mut folders) = (Vec::new(), Vec::new());
    for entry in fs::read_dir(root.join(within))? {
        let entry = entry?;
        let path = format!("{within}{}", entry.file_name().to_string_lossy());
        if is_folder(&entry) {
            folders.push(path + "/");
        } else if let Some(metadata) = follow(&entry)? {
            files.push((path, Version::of(&metadata)));
        }
    }
    let deeper: Vec<Files> = folders.par_iter().map(|folder| below(root, folder)).collect::<io::Result<_>>()?;
    files.extend(deeper.into_iter().flatten());
    Ok(files)
}

pub fn is_folder(entry: &DirEntry) -> bool {
    entry.file_type().is_ok_and(|kind| kind.is_dir() || (kind.is_symlink() && entry.path().is_dir()))
}

/// Nothing for a writer's temporary file that has gone since it was listed.
fn follow(entry: &DirEntry) -> io::Result<Option<Metadata>> {
    match entry.metadata() {
        Ok(link) if link.is_symlink() => fs::metadata(entry.path())
            .map(Some)
            .map_err(|error| io::Error::other(format!("the link {:?} leads nowhere: {error}", entry.file_name()))),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// A fingerprint of all metadata and all small arrays, whose cost does not grow with the number of chunks.
pub fn outline(node: &Path) -> io::Result<u64> {
    let mut budget = SMALL_ARRAY_ENTRIES;
    if is_small(node, &mut budget)? {
        return Ok(fingerprint(&files(node)?));
    }
    let documents = MARKS.iter().chain(&[".zattrs"]);
    let versions: Vec<_> =
        documents.map(|name| fs::metadata(node.join(name)).ok().map(|at| Version::of(&at))).collect();
    let mut members = Vec::new();
    if !node.join(".zarray").exists() {
        for entry in fs::read_dir(node)? {
            let entry = entry?;
            if is_folder(&entry) && is_store(&entry.path()) {
                members.push((entry.file_name(), outline(&entry.path())?));
            }
        }
    }
    members.sort_unstable();
    Ok(fingerprint(&(versions, members)))
}

fn is_small(folder: &Path, budget: &mut usize) -> io::Result<bool> {
    for entry in fs::read_dir(folder)? {
        let Some(rest) = budget.checked_sub(1) else { return Ok(false) };
        *budget = rest;
        let entry = entry?;
        if is_folder(&entry) && !is_small(&entry.path(), budget)? {
            return Ok(false);
        }
    }
    Ok(true)
}

pub fn fingerprint(value: &impl Serialize) -> u64 {
    let Digest([a, b, c, d, e, f, g, h, ..]) = Digest::of(&codec::encode(value));
    u64::from_le_bytes([a, b, c, d, e, f, g, h])
}
