//! One indexed file, kept small: a part may have a hundred thousand, which mostly say the same.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;

use dunlin_common::pieces::Form;
use dunlin_common::{Coord, Digest, Result, codec};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::file::{DataFile, Stamp};
use crate::formats::{Wanted, describe};
use crate::source::{Source, Variable};
use crate::walk::Found;

pub struct Entry {
    pub found: Found,
    pub stamp: Stamp,
    /// As `Version::arrived`.
    pub arrived: u64,
    pub header: Arc<Header>,
    /// Encoded, which takes a quarter of the room.
    pub coords: Vec<Arc<[u8]>>,
    /// Of its bytes, once somebody has asked.
    pub hash: std::sync::OnceLock<Digest>,
}

#[derive(Serialize, Deserialize)]
pub struct Header {
    pub form: Form,
    pub shape: Vec<usize>,
    pub source: Source,
    pub warnings: Vec<String>,
}

impl Entry {
    pub fn read(file: &DataFile, found: Found, wanted: Wanted<'_>, pool: &Pool) -> Result<Self> {
        let Variable { form, shape, coords, source, warnings } = describe(file, wanted)?;
        let header = pool.header(Arc::new(Header { form, shape, source, warnings }));
        let coords = coords.iter().map(|coord| pool.encoded(coord)).collect();
        Ok(Self { found, stamp: file.stamp, arrived: 0, header, coords, hash: Default::default() })
    }

    pub fn name(&self) -> &str {
        &self.found.file
    }
}

/// One copy of each distinct header and coordinate, so that memory does not grow by a grid for every file.
#[derive(Default)]
pub struct Pool {
    headers: Mutex<HashMap<Digest, Arc<Header>>>,
    coords: Mutex<HashSet<Arc<[u8]>>>,
    /// The last large coordinates. While they are held, GRIB hands out the same ones for the next file.
    recent: Mutex<Vec<Encoded>>,
}

type Encoded = (Arc<Coord>, Arc<[u8]>);

/// Smaller coordinates are encoded quickly enough.
const RECENT_LABELS_MIN: usize = 500;

impl Pool {
    fn header(&self, header: Arc<Header>) -> Arc<Header> {
        let digest = Digest::of(&codec::encode(&header));
        self.headers.lock().entry(digest).or_insert(header).clone()
    }

    fn coord(&self, coord: Arc<[u8]>) -> Arc<[u8]> {
        let mut coords = self.coords.lock();
        coords.get(&coord).cloned().unwrap_or_else(|| {
            coords.insert(coord.clone());
            coord
        })
    }

    fn encoded(&self, coord: &Arc<Coord>) -> Arc<[u8]> {
        // One that nothing else refers to cannot come again.
        if coord.labels.len() < RECENT_LABELS_MIN || Arc::weak_count(coord) == 0 {
            return self.coord(codec::encode(coord).into());
        }
        let mut recent = self.recent.lock();
        if let Some((_, encoded)) = recent.iter().find(|(known, _)| Arc::ptr_eq(known, coord)) {
            return encoded.clone();
        }
        let encoded = self.coord(codec::encode(coord).into());
        recent.retain(|(known, _)| known.name != coord.name);
        recent.push((coord.clone(), encoded.clone()));
        encoded
    }

    pub fn drop_unused(&self) {
        self.recent.lock().clear();
        self.headers.lock().retain(|_, header| Arc::strong_count(header) > 1);
        self.coords.lock().retain(|coord| Arc::strong_count(coord) > 1);
    }
}

/// Entries as they are stored, with what they share written once.
#[derive(Default, Serialize, Deserialize)]
pub struct Flat {
    headers: Vec<Arc<Header>>,
    coords: Vec<Arc<[u8]>>,
    rows: Vec<Row>,
}

#[derive(Serialize, Deserialize)]
struct Row {
    found: Found,
    stamp: Stamp,
    arrived: u64,
    header: usize,
    coords: Vec<usize>,
    hash: Option<Digest>,
}

impl Flat {
    pub fn new<'a>(entries: impl Iterator<Item = &'a Arc<Entry>>) -> Self {
        let (mut headers, mut coords) = (Numbered::default(), Numbered::default());
        let row = |entry: &Arc<Entry>| Row {
            found: entry.found.clone(),
            stamp: entry.stamp,
            arrived: entry.arrived,
            header: headers.number(Arc::as_ptr(&entry.header), || entry.header.clone()),
            coords: entry.coords.iter().map(|coord| coords.number(coord.as_ptr(), || coord.clone())).collect(),
            hash: entry.hash.get().copied(),
        };
        let rows = entries.map(row).collect();
        Self { headers: headers.items, coords: coords.items, rows }
    }

    /// None if a number refers to nothing.
    pub fn entries(self, pool: &Pool) -> Option<Vec<Arc<Entry>>> {
        let headers: Vec<_> = self.headers.into_iter().map(|header| pool.header(header)).collect();
        let shared: Vec<_> = self.coords.into_iter().map(|coord| pool.coord(coord)).collect();
        let entry = |Row { found, stamp, arrived, header, coords, hash }| {
            let coords = coords.into_iter().map(|number: usize| shared.get(number).cloned()).collect::<Option<_>>()?;
            let (header, hash) = (headers.get(header).cloned()?, hash.map(Into::into).unwrap_or_default());
            Some(Arc::new(Entry { found, stamp, arrived, header, coords, hash }))
        };
        self.rows.into_iter().map(entry).collect()
    }
}

/// Items in the order in which their keys were first met.
pub struct Numbered<K, T> {
    numbers: foldhash::HashMap<K, usize>,
    pub items: Vec<T>,
}

impl<K, T> Default for Numbered<K, T> {
    fn default() -> Self {
        Self { numbers: HashMap::default(), items: Vec::new() }
    }
}

impl<K: Hash + Eq, T> Numbered<K, T> {
    pub fn number(&mut self, key: K, item: impl FnOnce() -> T) -> usize {
        *self.numbers.entry(key).or_insert_with(|| {
            self.items.push(item());
            self.items.len() - 1
        })
    }
}
