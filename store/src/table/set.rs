//! A table's cells as a set. Most cells repeat, so only the distinct ones become texts.

use std::borrow::Cow;

use dunlin_common::calendar::Calendar;
use dunlin_common::table::Cells;
use dunlin_common::{Error, Labels, Result, Set};
use foldhash::HashSet;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::{Field, Open, Storage, Table};
use crate::file::DataFile;

impl Table {
    /// Times become texts, all spelled in one way.
    pub fn read_set(&self, file: &DataFile) -> Result<Set> {
        let fields: Vec<Field> = self.fields.iter().copied().filter(|field| field.cells != Cells::Blank).collect();
        let cells = fields.first().map_or(Cells::Numbers, |field| field.cells);
        if fields.iter().any(|field| field.cells != cells) {
            return Err(Error::invalid("its columns are not all of one kind: numbers, times or texts")
                .remedy("name the column that holds the set's members after `#`"));
        }
        if let (Storage::Csv(csv), Cells::Texts, true) = (&self.storage, cells, self.filter.is_empty()) {
            let open = csv.open(file)?;
            let written = self.distinct(|block, seen| {
                let rows = open.written_cells(block, &fields, |cell| seen.insert(cell))?;
                self.check_rows(block, rows)
            })?;
            return Ok(of_texts(&written, |cell| csv.text(cell)));
        }
        let open = self.open(file, fields)?;
        let seen = self.distinct(|block, seen| open.add_cells(block, seen))?;
        let numbers = seen.iter().flat_map(|seen| &seen.numbers).map(|&bits| f64::from_bits(bits));
        Ok(match cells {
            Cells::Texts => of_texts(&seen, String::from_utf8_lossy),
            Cells::Times => Set::of_texts(numbers.map(|time| Calendar::ProlepticGregorian.format(time))),
            Cells::Numbers | Cells::Blank => Set::of_numbers(numbers),
        })
    }

    /// What `add` finds in all blocks, in at most one part for each thread.
    fn distinct(&self, add: impl Fn(usize, &mut Seen) -> Result<()> + Sync) -> Result<Vec<Seen>> {
        let idle = Mutex::new(Vec::new());
        (0..self.row_ends.len()).into_par_iter().try_for_each(|block| {
            let mut seen: Seen = idle.lock().pop().unwrap_or_default();
            add(block, &mut seen)?;
            seen.settle();
            idle.lock().push(seen);
            Ok::<_, Error>(())
        })?;
        Ok(idle.into_inner())
    }
}

impl Open<'_> {
    fn add_cells(&self, block: usize, seen: &mut Seen) -> Result<()> {
        for column in self.columns(block)? {
            match column {
                Labels::Texts(texts) => texts.iter().for_each(|text| seen.insert(text.as_bytes())),
                other => {
                    let numbers = other.numbers().unwrap_or_default();
                    numbers.iter().filter(|x| !x.is_nan()).for_each(|x| _ = seen.numbers.insert(x.to_bits()));
                }
            }
        }
        Ok(())
    }
}

#[derive(Default)]
struct Seen {
    numbers: HashSet<u64>,
    /// The bytes from the top down, and their count in the lowest, so these sort as the bytes do.
    short: HashSet<u128>,
    /// Looked up one after another, their waits for memory overlap.
    waiting: Vec<u128>,
    long: HashSet<Box<[u8]>>,
}

impl Seen {
    #[inline(always)]
    fn insert(&mut self, bytes: &[u8]) {
        if let Some(packed) = packed(bytes) {
            self.waiting.push(packed);
        } else if !self.long.contains(bytes) {
            self.long.insert(bytes.into());
        }
    }

    fn settle(&mut self) {
        for packed in self.waiting.drain(..) {
            if !self.short.contains(&packed) {
                self.short.insert(packed);
            }
        }
    }
}

/// From two loads that may overlap, which is far quicker than a copy of an unknown length.
#[inline(always)]
fn packed(bytes: &[u8]) -> Option<u128> {
    let len = bytes.len();
    let (high, low) = match (bytes.first_chunk().zip(bytes.last_chunk()), len) {
        (_, 16..) => return None,
        (Some((&first, &last)), _) => (u64::from_be_bytes(first), u64::from_be_bytes(last) << 8 << (8 * (15 - len))),
        (None, _) => (bytes.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)) << 8 << (8 * (7 - len)), 0),
    };
    Some(u128::from(high) << 64 | u128::from(low) | len as u128)
}

/// An empty text is missing.
fn of_texts(parts: &[Seen], text: impl Fn(&[u8]) -> Cow<str>) -> Set {
    // Sorted as integers here, they are seldom out of order as texts.
    let mut short: Vec<u128> = parts.iter().flat_map(|seen| &seen.short).copied().collect();
    short.sort_unstable();
    short.dedup();
    let short: Vec<[u8; 16]> = short.into_iter().map(u128::to_be_bytes).collect();
    let short = short.iter().map(|[bytes @ .., len]| text(&bytes[..usize::from(*len)]));
    let long = parts.iter().flat_map(|seen| &seen.long).map(|bytes| text(bytes));
    Set::of_texts(short.chain(long).filter(|text| !text.is_empty()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_texts_of_every_length_apart() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut text = || (0..rng.usize(..20)).map(|_| rng.choice(['\0', 'a', 'é']).unwrap()).collect::<String>();
        let texts: Vec<String> = (0..5000).map(|_| text()).collect();
        let mut parts = [Seen::default(), Seen::default()];
        texts.iter().enumerate().for_each(|(at, text)| parts[at % 2].insert(text.as_bytes()));
        parts.iter_mut().for_each(Seen::settle);
        let found = of_texts(&parts, String::from_utf8_lossy);
        assert_eq!(found, Set::of_texts(texts.into_iter().filter(|text| !text.is_empty())));
    }
}
