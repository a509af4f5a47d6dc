//! Reads the headers of the files that a selection names, once, into a listing and the means to read them.

use std::collections::HashMap;
use std::hash::Hash;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use dunlin_common::options::FileOptions;
use dunlin_common::pieces::{Listing, Piece};
use dunlin_common::{Coord, Digest, Error, Result, codec};
use parking_lot::Mutex;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::file::{DataFile, Stamp};
use crate::formats::{Wanted, describe};
use crate::pattern::Pattern;
use crate::source::{Source, Variable};
use crate::walk;

#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// `GLOB[#VARIABLE]`, absolute or relative to the current folder.
    pub pattern: String,
    pub options: FileOptions,
}

/// Files whose headers have been read, ready to be published.
#[derive(Clone, Serialize, Deserialize)]
pub struct Indexed {
    pub(crate) root: PathBuf,
    variable: Option<String>,
    options: FileOptions,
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
        describe(file, Wanted { variable: self.variable.as_deref(), options: &self.options })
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

    let wanted = Wanted { variable: pattern.variable.as_deref(), options: &selection.options };
    let shared = SharedCoords::default();
    let first_bad = AtomicUsize::new(usize::MAX);
    let described: Vec<Result<(Stamp, Variable)>> = (found.par_iter().enumerate())
        .filter(|(position, _)| *position < first_bad.load(Relaxed))
        .map(|(position, found)| {
            let path = pattern.root.join(&found.file);
            let (stamp, mut variable) =
                DataFile::open(&path).and_then(|file| Ok((file.stamp, describe(&file, wanted)?))).map_err(|error| {
                    first_bad.fetch_min(position, Relaxed);
                    error.in_file(&found.file)
                })?;
            variable.coords.iter_mut().for_each(|coord| shared.share(coord));
            Ok((stamp, variable))
        })
        .collect();

    let mut listing = Listing {
        along: selection.options.along.clone(),
        label_dims: pattern.labels,
        holds: selection.options.holds,
        overlap: selection.options.overlap,
        ..Listing::default()
    };
    let (mut form_numbers, mut coord_numbers) = (HashMap::new(), HashMap::new());
    let mut files = Vec::with_capacity(found.len());
    for (found, described) in found.into_iter().zip(described) {
        let (stamp, Variable { form, shape, coords, source, warnings }) = described?;
        listing.warnings.extend(warnings.iter().map(|warning| format!("{}: {warning}", found.file)));
        let number_coord = |coord| number(&mut coord_numbers, Arc::as_ptr(&coord), &mut listing.coords, coord);
        let coords = coords.into_iter().map(number_coord).collect();
        let form = number(&mut form_numbers, form.clone(), &mut listing.forms, form);
        let walk::Found { file, labels, .. } = found;
        listing.pieces.push(Piece { file, file_bytes: stamp.bytes, form, shape, coords, labels });
        files.push((stamp, source));
    }
    Ok(Indexed { root: pattern.root, variable: pattern.variable, options: selection.options.clone(), listing, files })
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
