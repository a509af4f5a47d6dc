//! Reads the headers of the files that a selection names, once, into a listing and the means to read them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use dunlin_common::api::{Check, Indexing};
use dunlin_common::options::FileOptions;
use dunlin_common::pieces::{Listing, Piece};
use dunlin_common::standing::Revision;
use dunlin_common::{Digest, Error, Result, codec, text};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::entry::{Entry, Numbered, Pool};
use crate::file::DataFile;
use crate::formats::{Wanted, contents};
use crate::pattern::Pattern;
use crate::walk::{self, Found};
use crate::watch::Refused;

#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// `GLOB[#VARIABLE]`, absolute or relative to the current folder.
    pub pattern: String,
    pub options: FileOptions,
}

/// What all the versions of a part have in common: which files it takes, and how.
#[derive(Serialize, Deserialize)]
pub struct Origin {
    pub pattern: Pattern,
    pub options: FileOptions,
    pub check: Option<Check>,
    pub format: String,
    #[serde(skip)]
    pub pool: Pool,
}

impl Origin {
    pub fn new(pattern: Pattern, options: FileOptions) -> Self {
        Self { pattern, options, check: None, format: String::new(), pool: Pool::default() }
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.pattern.root.join(file)
    }

    fn wanted(&self) -> Wanted<'_> {
        Wanted { variable: self.pattern.variable.as_deref(), options: &self.options }
    }

    pub fn read(&self, found: &Found) -> Result<Entry> {
        Entry::read(&DataFile::open(&self.path(&found.file))?, found.clone(), self.wanted(), &self.pool)
    }
}

/// How far the indexing of some files has got.
#[derive(Default)]
pub struct Progress {
    done: AtomicUsize,
    files: AtomicUsize,
}

impl Progress {
    pub fn report(&self) -> Indexing {
        Indexing { done: self.done.load(Relaxed), files: self.files.load(Relaxed) }
    }

    /// Does `work` on each in parallel. The error is that of the first to fail, in their order.
    pub(crate) fn each<T: Send>(&self, found: &[Found], work: impl Fn(&Found) -> Result<T> + Sync) -> Result<Vec<T>> {
        self.done.store(0, Relaxed);
        self.files.store(found.len(), Relaxed);
        let first_bad = AtomicUsize::new(usize::MAX);
        let outcomes: Vec<Result<T>> = (found.par_iter().enumerate())
            .filter(|(position, _)| *position < first_bad.load(Relaxed))
            .map(|(position, found)| {
                let outcome = work(found).map_err(|error| {
                    first_bad.fetch_min(position, Relaxed);
                    error.in_file(&found.file)
                });
                self.done.fetch_add(1, Relaxed);
                outcome
            })
            .collect();
        outcomes.into_iter().collect()
    }
}

/// Files whose headers have been read: one version of a part.
pub struct Indexed {
    pub(crate) origin: Arc<Origin>,
    /// One for each piece, in natural order of name.
    pub(crate) entries: Vec<Arc<Entry>>,
    /// What the site's check turned away when the part was published.
    pub(crate) refused: Vec<Refused>,
}

/// By name, the files that are indexed anew, or are listed no more.
pub type Changes = BTreeMap<String, Option<Arc<Entry>>>;

/// Blocks while it reads the files, in parallel. The error is that of the first bad file by name.
pub fn index(selection: &Selection) -> Result<Indexed> {
    index_showing(selection, &Progress::default())
}

pub fn index_showing(selection: &Selection, progress: &Progress) -> Result<Indexed> {
    let (pattern, found) = find(&selection.pattern)?;
    index_found(Origin::new(pattern, selection.options.clone()), &found, progress)
}

pub fn index_found(origin: Origin, found: &[Found], progress: &Progress) -> Result<Indexed> {
    let entries = progress.each(found, |found| origin.read(found).map(Arc::new))?;
    Indexed::first(origin, entries)
}

/// At least one file.
pub fn find(glob: &str) -> Result<(Pattern, Vec<Found>)> {
    let pattern = Pattern::parse(glob)?;
    let found = walk::find(&pattern)?;
    if found.is_empty() {
        return Err(Error::not_found(format!("no file matches `{glob}`"))
            .remedy(format!("check the pattern against what is in {}", pattern.root.display())));
    }
    Ok((pattern, found))
}

impl Indexed {
    pub(crate) fn new(origin: Arc<Origin>, entries: Vec<Arc<Entry>>) -> Self {
        Self { origin, entries, refused: Vec::new() }
    }

    pub(crate) fn first(origin: Origin, entries: Vec<Arc<Entry>>) -> Result<Self> {
        crate::grib::check_some_field(entries.iter().map(|entry| &entry.header.source), origin.wanted())?;
        let contents = entries.first().and_then(|entry| contents(&origin.path(entry.name()), &origin.options).ok());
        let format = contents.map(|contents| contents.format).unwrap_or_default();
        Ok(Self::new(Arc::new(Origin { format, ..origin }), entries))
    }

    pub fn listing(&self) -> Listing {
        self.list_only(self.entries.iter())
    }

    fn list_only<'a>(&self, entries: impl Iterator<Item = &'a Arc<Entry>>) -> Listing {
        let (mut forms, mut coords) = (Numbered::default(), Numbered::default());
        let decode = |coord: &[u8]| codec::decode(coord).expect("it was encoded here, and its record has a hash");
        let piece = |entry: &'a Arc<Entry>| Piece {
            file: entry.name().into(),
            file_bytes: entry.stamp.bytes,
            form: forms.number(&entry.header.form, || entry.header.form.clone()),
            shape: entry.header.shape.clone(),
            coords: entry.coords.iter().map(|coord| coords.number(coord.as_ptr(), || decode(coord))).collect(),
            labels: entry.found.labels.clone(),
        };
        let (pieces, options) = (entries.map(piece).collect(), &self.origin.options);
        Listing {
            along: options.along.clone(),
            label_dims: self.origin.pattern.labels.clone(),
            holds: options.holds,
            overlap: options.overlap,
            forms: forms.items,
            coords: coords.items,
            pieces,
            warnings: self.warnings(),
        }
    }

    /// Each once, with the files that it is about.
    fn warnings(&self) -> Vec<String> {
        let mut warnings = Numbered::default();
        for entry in &self.entries {
            for warning in &entry.header.warnings {
                let number = warnings.number(warning, || (warning, Vec::new()));
                warnings.items[number].1.push(entry.name());
            }
        }
        warnings.items.iter().map(|(warning, files)| format!("{}: {warning}", text::list(files))).collect()
    }

    /// This version, for one who knows an earlier one, or none.
    pub(crate) fn revision(&self, digest: Digest, known: Option<&Self>) -> Revision {
        let mut old = known.iter().flat_map(|known| &known.entries).enumerate().peekable();
        let (mut fresh, mut kept) = (Vec::new(), Vec::<(usize, std::ops::Range<usize>)>::new());
        for entry in &self.entries {
            let is_same = |(_, old): &(usize, &Arc<Entry>)| Arc::ptr_eq(old, entry);
            let is_gone = |old: &_| !is_same(old) && text::natural_order(old.1.name(), entry.name()).is_le();
            while old.next_if(is_gone).is_some() {}
            match (old.next_if(is_same), kept.last_mut()) {
                (None, _) => fresh.push(entry),
                (Some((at, _)), Some((after, stretch))) if (*after, stretch.end) == (fresh.len(), at) => {
                    stretch.end += 1
                }
                (Some((at, _)), _) => kept.push((fresh.len(), at..at + 1)),
            }
        }
        let arrived = fresh.iter().map(|entry| entry.arrived).collect();
        Revision { digest, fresh: self.list_only(fresh.into_iter()), arrived, kept }
    }

    pub(crate) fn changed(&self, changes: &Changes) -> Self {
        let mut changes: Vec<_> = changes.iter().collect();
        changes.sort_by(|a, b| text::natural_order(a.0, b.0));
        let (mut entries, mut next) = (Vec::with_capacity(self.entries.len() + changes.len()), 0);
        for (name, entry) in changes {
            let (end, after) = self.position(name).map_or_else(|at| (at, at), |at| (at, at + 1));
            entries.extend(self.entries[next..end].iter().chain(entry).cloned());
            next = after;
        }
        entries.extend_from_slice(&self.entries[next..]);
        Self::new(self.origin.clone(), entries)
    }

    pub(crate) fn entry(&self, piece: usize) -> Result<&Arc<Entry>> {
        self.entries.get(piece).ok_or_else(|| Error::invalid(format!("there is no piece {piece}")))
    }

    /// A file's piece, or where that would be.
    pub(crate) fn position(&self, name: &str) -> Result<usize, usize> {
        self.entries.binary_search_by(|entry| text::natural_order(entry.name(), name))
    }

    /// Whether a file's header says all that the entry's did.
    pub(crate) fn describes(&self, entry: &Entry, file: &DataFile) -> bool {
        Entry::read(file, entry.found.clone(), self.origin.wanted(), &self.origin.pool)
            .is_ok_and(|now| Arc::ptr_eq(&now.header, &entry.header) && now.coords == entry.coords)
    }
}
