//! The files of all the parts as one list, and which of them may be copies of one another.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use dunlin_common::options::Holds;
use dunlin_common::pieces::{Form, Listing, Piece};
use dunlin_common::{Coord, Digest, Error, Result, codec, text};
use foldhash::HashMap;
use foldhash::fast::RandomState;

use super::Part;

/// A part's position, and a piece's in that part's listing.
pub type PieceId = (usize, usize);

#[derive(Clone, Copy)]
pub struct File<'a> {
    pub id: PieceId,
    parts: &'a [Part],
}

impl<'a> File<'a> {
    pub fn site(&self) -> &'a str {
        &self.parts[self.id.0].site
    }

    pub fn listing(&self) -> &'a Listing {
        &self.parts[self.id.0].listing
    }

    pub fn piece(&self) -> &'a Piece {
        &self.listing().pieces[self.id.1]
    }

    pub fn form(&self) -> &'a Form {
        &self.listing().forms[self.piece().form]
    }

    pub fn coords(&self) -> impl Iterator<Item = &'a Arc<Coord>> + use<'a> {
        let listing = self.listing();
        self.piece().coords.iter().filter_map(|&number| listing.coords.get(number))
    }

    pub fn coord(&self, name: &str) -> Option<&'a Arc<Coord>> {
        self.coords().find(|coord| coord.name == name)
    }

    pub fn len(&self, dim: &str) -> Option<usize> {
        self.form().dims.iter().position(|own| own == dim).map(|axis| self.piece().shape[axis])
    }

    pub fn is_table(&self) -> bool {
        !self.form().columns.is_empty()
    }

    /// What `{dim}` matched in its path.
    pub fn label(&self, dim: &str) -> Option<&'a str> {
        let index = self.listing().label_dims.iter().position(|label| label == dim)?;
        self.piece().labels.get(index).map(String::as_str)
    }

    /// Another site's listing is trusted no further than this.
    pub fn check(&self) -> Result<()> {
        let form = self.listing().forms.get(self.piece().form);
        let fits = |coord: &Arc<Coord>| {
            coord.is_well_formed() && coord.dims.iter().zip(&coord.shape).all(|(dim, &len)| self.len(dim) == Some(len))
        };
        if form.is_some_and(|form| form.dims.len() == self.piece().shape.len())
            && (self.listing().holds != Holds::Array || self.coords().all(fits))
        {
            return Ok(());
        }
        Err(Error::invalid(format!("{self} has coordinates that do not fit its dimensions")))
    }
}

impl fmt::Display for File<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.piece().file)?;
        if self.parts.len() > 1 { write!(f, " at {}", self.site()) } else { Ok(()) }
    }
}

pub fn base_name(piece: &Piece) -> &str {
    &piece.file[piece.file.bytes().rposition(|byte| byte == b'/').map_or(0, |slash| slash + 1)..]
}

fn all(parts: &[Part]) -> impl Iterator<Item = File<'_>> {
    let files =
        move |at: usize| (0..parts[at].listing.pieces.len()).map(move |number| File { id: (at, number), parts });
    (0..parts.len()).flat_map(files)
}

/// By file name with digits as numbers, then by site, then by folder. `replicas` is sorted.
pub fn in_name_order<'a>(parts: &'a [Part], replicas: &[PieceId]) -> Vec<File<'a>> {
    let mut files: Vec<File<'a>> = all(parts).filter(|file| replicas.binary_search(&file.id).is_err()).collect();
    files.sort_by(by_name);
    files
}

pub fn by_name(a: &File<'_>, b: &File<'_>) -> Ordering {
    text::natural_order(base_name(a.piece()), base_name(b.piece()))
        .then_with(|| a.site().cmp(b.site()))
        .then_with(|| text::natural_order(&a.piece().file, &b.piece().file))
}

/// Groups of pieces that are replicas if their bytes are the same, each in name order.
pub fn lookalikes<'a>(parts: &'a [Part]) -> Vec<Vec<PieceId>> {
    let is_along_given = parts.iter().any(|part| !part.listing.along.is_empty());
    // Where a file's name says which piece it is, another name makes it another piece.
    let outside = |file: &File<'a>| {
        let (piece, is_placed) = (file.piece(), file.coords().any(|coord| coord.is_own()));
        let named = is_along_given || file.listing().holds != Holds::Array || !is_placed;
        (piece.file_bytes, named.then(|| base_name(piece)), &piece.labels)
    };
    // Most files are told apart by a sketch, which spares encoding their coordinates.
    let hasher = RandomState::default();
    let sketch = |file: File<'a>| {
        let mut sketch = hasher.build_hasher();
        outside(&file).hash(&mut sketch);
        file.coords().for_each(|coord| coord.labels.sketch().hash(&mut sketch));
        (sketch.finish(), file)
    };
    let mut sketches: Vec<(u64, File<'a>)> = all(parts).map(sketch).collect();
    sketches.sort_unstable_by_key(|(sketch, _)| *sketch);
    let alike = sketches.chunk_by(|a, b| a.0 == b.0).filter(|alike| alike.len() > 1);
    let mut alike: Vec<File<'a>> = alike.flatten().map(|(_, file)| *file).collect();
    alike.sort_by(|a, b| by_name(a, b).then(a.id.cmp(&b.id)));

    let (mut groups, mut digests) = (HashMap::<_, Vec<PieceId>>::default(), HashMap::default());
    for file in alike {
        let digest = |coord| *digests.entry(Arc::as_ptr(coord)).or_insert_with(|| Digest::of(&codec::encode(coord)));
        groups.entry((outside(&file), file.coords().map(digest).collect::<Vec<_>>())).or_default().push(file.id);
    }
    let mut groups: Vec<_> = groups.into_values().filter(|group| group.len() > 1).collect();
    groups.sort_unstable();
    groups
}

/// A file with no time step has no coordinates by which to place it. One without coordinates
/// has its place by name, and stays.
pub fn drop_empty(files: &mut Vec<File<'_>>, warnings: &mut Vec<String>) {
    let is_empty = |file: &File<'_>| file.piece().shape.contains(&0);
    if files.iter().all(is_empty) {
        return files.truncate(1);
    }
    let dropped: Vec<String> = files
        .extract_if(.., |file| is_empty(file) && file.coords().next().is_some())
        .map(|file| file.to_string())
        .collect();
    if !dropped.is_empty() {
        warnings.push(format!("left out, as they hold no values: {}", text::list(&dropped)));
    }
}

/// Replicas at other sites are expected. Within one glob they may be a surprise.
pub fn copies_within_a_part(parts: &[Part], kept: &[File<'_>], replicas: &[PieceId]) -> Option<String> {
    let key = |file: &File<'_>| (file.id.0, base_name(file.piece()).to_owned());
    let kept: std::collections::HashSet<_> = kept.iter().filter(|_| !replicas.is_empty()).map(key).collect();
    let copies: Vec<String> = replicas
        .iter()
        .map(|&id| File { id, parts })
        .filter(|copy| kept.contains(&key(copy)))
        .map(|copy| copy.to_string())
        .collect();
    (!copies.is_empty()).then(|| {
        format!("not counted again, as a file in another folder has the same name and bytes: {}", text::list(&copies))
    })
}
