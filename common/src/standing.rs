//! How a server's part of a data set stands, as its files come, change and go.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::pieces::{Listing, Piece};
use crate::{Coord, Digest};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    /// None if the asker knows this version.
    pub revision: Option<Revision>,
    /// Of the first file that was published.
    pub format: String,
    pub troubles: Troubles,
}

/// These come and go without making a new version.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Troubles {
    /// The pieces that are listed but cannot be read as such, in order.
    pub lost: Vec<(usize, Loss)>,
    /// Files that match the glob but are not listed.
    pub held_back: Vec<HeldBack>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Loss {
    Vanished,
    /// With the reason why it has not been indexed again.
    Changed(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeldBack {
    pub file: String,
    pub reason: String,
}

/// A version of a part, told as its difference from the one that the asker knows, if any.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    pub digest: Digest,
    /// The pieces that the asker lacks, with the warnings of all.
    pub fresh: Listing,
    /// For each of those, as `Version::arrived`.
    pub arrived: Vec<u64>,
    /// The pieces that the asker has, in order, each stretch after so many of the fresh ones.
    pub kept: Vec<(usize, Range<usize>)>,
}

#[derive(Clone)]
pub struct Version {
    pub digest: Digest,
    pub listing: Arc<Listing>,
    /// When each piece joined, in microseconds since 1970; or 0 if it was there when the part was published.
    pub arrived: Arc<[u64]>,
}

impl Troubles {
    pub fn loss(&self, piece: usize) -> Option<&Loss> {
        self.lost.binary_search_by_key(&piece, |(piece, _)| *piece).ok().map(|at| &self.lost[at].1)
    }
}

impl Revision {
    /// None if it is malformed.
    pub fn apply(self, known: Option<&Version>) -> Option<Version> {
        let Self { digest, mut fresh, arrived, kept } = self;
        let known_pieces = known.map_or(0, |known| known.listing.pieces.len());
        let is_well_formed = arrived.len() == fresh.pieces.len()
            && kept
                .iter()
                .all(|(after, old)| *after <= arrived.len() && old.start < old.end && old.end <= known_pieces)
            && kept.is_sorted_by(|a, b| a.0 <= b.0 && a.1.end <= b.1.start)
            && fresh.pieces.iter().all(|piece| {
                piece.form < fresh.forms.len() && piece.coords.iter().all(|&coord| coord < fresh.coords.len())
            });
        if !is_well_formed {
            return None;
        }
        let Some(known) = known.filter(|_| !kept.is_empty()) else {
            return Some(Version { digest, listing: Arc::new(fresh), arrived: arrived.into() });
        };

        // Numbered after the known ones, unless one of those is the same.
        let old = &*known.listing;
        let (mut forms, mut coords) = (old.forms.clone(), old.coords.clone());
        let form_numbers: Vec<usize> = (fresh.forms.drain(..))
            .map(|form| forms.iter().position(|old| *old == form).unwrap_or_else(|| append(&mut forms, form)))
            .collect();
        let coord_numbers = merge_coords(&mut coords, &fresh.coords);
        let mut new_pieces = fresh.pieces.drain(..).zip(arrived).map(|(mut piece, arrived)| {
            piece.form = form_numbers[piece.form];
            piece.coords.iter_mut().for_each(|number| *number = coord_numbers[*number]);
            (piece, arrived)
        });

        let mut merged: (Vec<Piece>, Vec<u64>) = Default::default();
        merged.0.reserve(known_pieces + new_pieces.len());
        let mut taken = 0;
        for (after, stretch) in kept {
            merged.extend(new_pieces.by_ref().take(after - taken));
            merged.extend(stretch.map(|piece| (old.pieces[piece].clone(), known.arrived[piece])));
            taken = after;
        }
        merged.extend(new_pieces);
        let (mut pieces, arrived) = merged;
        let forms = only_used(forms, pieces.iter_mut().map(|piece| &mut piece.form));
        let coords = only_used(coords, pieces.iter_mut().flat_map(|piece| &mut piece.coords));
        Some(Version { digest, listing: Arc::new(Listing { forms, coords, pieces, ..fresh }), arrived: arrived.into() })
    }
}

fn append<T>(items: &mut Vec<T>, item: T) -> usize {
    items.push(item);
    items.len() - 1
}

/// Adds those that are new, so that memory does not grow by a grid for every arrival. Gives the number of each.
fn merge_coords(coords: &mut Vec<Arc<Coord>>, fresh: &[Arc<Coord>]) -> Vec<usize> {
    let mut alike: HashMap<_, Vec<usize>> = HashMap::new();
    fresh.iter().enumerate().for_each(|(at, coord)| alike.entry(coord.labels.sketch()).or_default().push(at));
    let mut numbers = vec![None; fresh.len()];
    for (number, coord) in coords.iter().enumerate() {
        for &at in alike.get(&coord.labels.sketch()).into_iter().flatten().filter(|&&at| fresh[at] == *coord) {
            numbers[at] = Some(number);
        }
    }
    let number = |(known, coord): (Option<usize>, &Arc<Coord>)| known.unwrap_or_else(|| append(coords, coord.clone()));
    numbers.into_iter().zip(fresh).map(number).collect()
}

/// The items that `uses` refer to, in order of first use. The uses are numbered anew.
fn only_used<'a, T>(items: Vec<T>, uses: impl Iterator<Item = &'a mut usize>) -> Vec<T> {
    let mut items: Vec<(Option<T>, usize)> = items.into_iter().map(|item| (Some(item), 0)).collect();
    let mut used = Vec::new();
    for number in uses {
        let (item, anew) = &mut items[*number];
        if let Some(item) = item.take() {
            *anew = append(&mut used, item);
        }
        *number = *anew;
    }
    used
}
