//! Reads the headers of the files that a selection names, once, into a listing and the means to read them.

use std::collections::HashMap;
use std::hash::Hash;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use dunlin_common::pieces::{Listing, Piece};
use dunlin_common::{Coord, Digest, Error, Result, codec};
use parking_lot::Mutex;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::file::{DataFile, Stamp, damaged};
use crate::pattern::Pattern;
use crate::source::{Source, Variable};
use crate::{netcdf, npy, walk};

/// Enough to tell the format, and to hold the usual .npy header.
const HEAD_BYTES: usize = 256;

/// NetCDF-4 allows no more, and NumPy 1 did not either.
const DIMENSIONS_MAX: usize = 32;

#[derive(Clone, Debug)]
pub struct Selection {
    /// `GLOB[#VARIABLE]`, absolute or relative to the current folder.
    pub pattern: String,
    pub along: Vec<String>,
    pub as_set: bool,
}

/// Files whose headers have been read, ready to be published.
#[derive(Clone, Serialize, Deserialize)]
pub struct Indexed {
    pub(crate) root: PathBuf,
    variable: Option<String>,
    pub(crate) listing: Listing,
    /// One for each piece.
    pub(crate) files: Vec<(Stamp, Source)>,
}

impl Indexed {
    pub fn listing(&self) -> &Listing {
        &self.listing
    }

    /// Whether a file's header says all that the piece's did.
    pub(crate) fn describes(&self, piece: usize, file: &DataFile) -> bool {
        let (listing, listed) = (&self.listing, &self.listing.pieces[piece]);
        let coords: Vec<&Arc<Coord>> = listed.coords.iter().map(|&number| &listing.coords[number]).collect();
        // Compared as they are encoded, since NaN is not equal to itself.
        let then = codec::encode(&(&listing.forms[listed.form], &listed.shape, coords, &self.files[piece].1));
        describe(file, self.variable.as_deref(), listing.as_set)
            .is_ok_and(|now| codec::encode(&(now.form, now.shape, now.coords, now.source)) == then)
    }
}

/// Blocks while it reads the files, in parallel. The error is that of the first bad file by name.
pub fn index(selection: &Selection) -> Result<Indexed> {
    let pattern = Pattern::parse(&selection.pattern)?;
    let found = walk::find(&pattern)?;
    if found.is_empty() {
        return Err(Error::not_found(format!("no file matches `{}`", selection.pattern))
            .remedy(format!("check the pattern against what is in {}", pattern.root.display())));
    }

    let shared = SharedCoords::default();
    let first_bad = AtomicUsize::new(usize::MAX);
    let described: Vec<Result<(Stamp, Variable)>> = (found.par_iter().enumerate())
        .filter(|(position, _)| *position < first_bad.load(Relaxed))
        .map(|(position, found)| {
            let path = pattern.root.join(&found.file);
            let (stamp, mut variable) = DataFile::open(&path)
                .and_then(|file| Ok((file.stamp, describe(&file, pattern.variable.as_deref(), selection.as_set)?)))
                .map_err(|error| {
                    first_bad.fetch_min(position, Relaxed);
                    error.in_file(&found.file)
                })?;
            variable.coords.iter_mut().for_each(|coord| shared.share(coord));
            Ok((stamp, variable))
        })
        .collect();

    let mut listing = Listing {
        along: selection.along.clone(),
        label_dims: pattern.labels,
        as_set: selection.as_set,
        ..Listing::default()
    };
    let (mut form_numbers, mut coord_numbers) = (HashMap::new(), HashMap::new());
    let mut files = Vec::with_capacity(found.len());
    for (found, described) in found.into_iter().zip(described) {
        let (stamp, Variable { form, shape, coords, source }) = described?;
        let number_coord = |coord| number(&mut coord_numbers, Arc::as_ptr(&coord), &mut listing.coords, coord);
        let coords = coords.into_iter().map(number_coord).collect();
        let form = number(&mut form_numbers, form.clone(), &mut listing.forms, form);
        let walk::Found { file, labels, .. } = found;
        listing.pieces.push(Piece { file, file_bytes: stamp.bytes, form, shape, coords, labels });
        files.push((stamp, source));
    }
    Ok(Indexed { root: pattern.root, variable: pattern.variable, listing, files })
}

/// The position of `item` in `items`, which gain it if its key is new.
fn number<K: Hash + Eq, T>(numbers: &mut HashMap<K, usize>, key: K, items: &mut Vec<T>, item: T) -> usize {
    *numbers.entry(key).or_insert_with(|| {
        items.push(item);
        items.len() - 1
    })
}

/// One copy of each distinct coordinate, so that memory does not grow by a grid for every file.
#[derive(Default)]
struct SharedCoords(Mutex<HashMap<Digest, Arc<Coord>>>);

impl SharedCoords {
    fn share(&self, coord: &mut Arc<Coord>) {
        let digest = Digest::of(&codec::encode(coord));
        *coord = self.0.lock().entry(digest).or_insert_with(|| coord.clone()).clone();
    }
}

fn describe(file: &DataFile, variable: Option<&str>, as_set: bool) -> Result<Variable> {
    let variable = file.steadily(|| {
        let head = file.head(HEAD_BYTES)?;
        match &head[..] {
            [] => Err(damaged("it is empty")),
            head if head.starts_with(npy::MAGIC) => npy::describe(file, head),
            head => match netcdf::Container::open(file, head)? {
                Some(container) => netcdf::describe(file, &container, variable, as_set),
                None => Err(unsupported(head)),
            },
        }
    })?;
    if variable.shape.len() > DIMENSIONS_MAX {
        return Err(Error::invalid(format!("the array is over the limit of {DIMENSIONS_MAX} dimensions"))
            .remedy("merge some of them"));
    }
    if !as_set {
        variable.source.numbers()?;
    }
    Ok(variable)
}

fn unsupported(head: &[u8]) -> Error {
    let known: [(&[u8], &str); 5] = [
        (b"BUFR", "BUFR"),
        (b"PAR1", "Parquet"),
        (b"PK\x03\x04", "a zip or .npz archive"),
        (b"\x1f\x8b", "compressed with gzip"),
        (b"\x0e\x03\x13\x01", "HDF4"),
    ];
    let format = known.iter().find(|(magic, _)| head.starts_with(magic)).map(|(_, name)| *name);
    // A bulletin's heading may come before a GRIB message.
    let format = format.or(head.windows(4).any(|bytes| bytes == b"GRIB").then_some("GRIB"));
    let is_text = head.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace());
    let message = match format.or(is_text.then_some("text, such as CSV")) {
        Some(format) => format!("the file is {format}, which is not supported"),
        None => "the file is damaged, or is neither NetCDF nor .npy".into(),
    };
    Error::invalid(message).remedy("convert it to NetCDF or .npy, or leave it out of the pattern")
}
