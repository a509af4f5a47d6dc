//! Zarr stores: agreement with Python, and what happens when they change or are damaged.

use std::fs;
use std::path::{Path, PathBuf};

use dunlin_common::options::FileOptions;
use dunlin_common::pieces::Part;
use tempfile::TempDir;

use crate::damage::mangled;
use crate::python::{check_all, oracle};
use crate::{assert_same, error_of, index, read};

const SMALL: [&str; 6] = ["two", "three", "sharded", "blosclz", "lz4", "zstd"];

fn small_stores() -> Option<TempDir> {
    let scratch = tempfile::tempdir().unwrap();
    oracle("small", scratch.path(), &[]).map(|_| scratch)
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths.into_iter().flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

fn is_chunk(path: &Path) -> bool {
    !path.file_name().unwrap().to_str().unwrap().contains('z')
}

#[test]
fn stores_read_as_in_python() {
    let scratch = tempfile::tempdir().unwrap();
    let Some(cases) = oracle("stores", scratch.path(), &[]) else { return };
    check_all(&cases, 120);
}

#[test]
fn large_chunks_are_read_in_slabs_in_any_order() {
    let scratch = tempfile::tempdir().unwrap();
    let Some(cases) = oracle("large", scratch.path(), &[]) else { return };
    check_all(&cases, 8);
    let indexed = index(scratch.path(), "large.zarr#held").unwrap();
    let reader = indexed.open(0, &[]).unwrap();
    assert_eq!(reader.blocks(), 3);
    for block in [2, 0, 0, 2] {
        let mut values = vec![0.0; 700 * 1100];
        reader.read(block, &mut values).unwrap();
        assert_eq!(values[5], ((block * values.len() + 5) % 1013) as f64);
    }
    // Only the checksum at the end of the stream can tell.
    let chunk = scratch.path().join("large.zarr/fortran/0.0.0");
    let mut bytes = fs::read(&chunk).unwrap();
    let checksum = bytes.len() - 8;
    bytes[checksum] ^= 1;
    fs::write(chunk, bytes).unwrap();
    assert!(error_of(read(&index(scratch.path(), "large.zarr#fortran").unwrap(), 0)).contains("fortran/0.0.0"));
}

#[test]
fn a_store_is_one_match_with_all_its_bytes() {
    let Some(scratch) = small_stores() else { return };
    let indexed = index(scratch.path(), "**/*#tas").unwrap();
    assert_eq!(indexed.pieces(), SMALL.len());
    for piece in &indexed.listing().pieces {
        let sizes = files_in(&scratch.path().join(&piece.file)).into_iter().map(|file| file.metadata().unwrap().len());
        assert_eq!(piece.file_bytes, sizes.sum::<u64>());
    }
    let glob = format!("{}/three.zarr", scratch.path().display());
    let subjects = dunlin_store::survey(&[glob], &FileOptions::default(), &Default::default()).unwrap().subjects;
    let names: Vec<&str> = subjects.iter().filter_map(|subject| subject.variable.as_deref()).collect();
    assert_eq!(names, ["count", "marked", "packed", "tas"]);
    assert_eq!(subjects[0].formats, ["Zarr 3"]);
}

/// By hand, so as to have more chunks than the outline of a store covers. The last is absent.
fn many_chunks(store: &Path) {
    fs::create_dir(store).unwrap();
    let metadata = r#"{"zarr_format": 2, "shape": [100], "chunks": [1], "dtype": "<f8", "compressor": null,
        "fill_value": "NaN", "order": "C", "filters": null}"#;
    fs::write(store.join(".zarray"), metadata).unwrap();
    (0..99).for_each(|chunk| fs::write(store.join(chunk.to_string()), f64::from(chunk).to_le_bytes()).unwrap());
}

#[test]
fn a_store_that_changed_never_gives_fill_values() {
    type Change = fn(&Path) -> std::io::Result<()>;
    let changes: [(Change, &str); 5] = [
        (|store| fs::remove_file(store.join("7")), "chunk 7 has vanished"),
        (|store| fs::write(store.join("7"), [0; 3]), "chunk 7 has changed"),
        (|store| fs::write(store.join("99"), [0; 8]), "chunk 99 has appeared"),
        (|store| fs::write(store.join(".zattrs"), "{}"), "has changed since"),
        (|store| fs::remove_dir_all(store), "has vanished since"),
    ];
    for (change, words) in changes {
        let folder = tempfile::tempdir().unwrap();
        many_chunks(&folder.path().join("a.zarr"));
        let indexed = index(folder.path(), "*.zarr").unwrap();
        assert_same(&read(&indexed, 0).unwrap()[97..], &[97.0, 98.0, f64::NAN], words);
        let reader = indexed.open(0, &[]).unwrap();
        change(&folder.path().join("a.zarr")).unwrap();
        let during = reader.read(0, &mut [0.0; 100]).and_then(|()| reader.finish());
        for error in [error_of(during), error_of(read(&indexed, 0))] {
            assert!(error.starts_with("a.zarr: ") && error.contains(words), "{error}");
        }
    }
}

#[test]
fn damage_costs_one_request() {
    let (Some(scratch), mut rng) = (small_stores(), fastrand::Rng::with_seed(6)) else { return };
    for name in SMALL {
        let (store, pattern) = (scratch.path().join(format!("{name}.zarr")), format!("{name}.zarr#tas"));
        let load = || read(&index(scratch.path(), &pattern)?, 0);
        let mut files = files_in(&store);
        files.retain(|file| ["marked", "packed", "count"].iter().all(|other| !file.starts_with(store.join(other))));
        let mut refused = 0;
        for round in 0..250 {
            let file = rng.choice(&files).unwrap();
            let bytes = fs::read(file).unwrap();
            let truncates = round % 4 == 0;
            fs::write(
                file,
                if truncates { bytes[..rng.usize(..bytes.len())].into() } else { mangled(&bytes, &mut rng) },
            )
            .unwrap();
            match load() {
                Ok(_) => assert!(!(truncates && is_chunk(file)), "{file:?}"),
                Err(error) => {
                    // That is what a caught panic says.
                    assert!(
                        error.to_string().starts_with(name) && !error.message().contains("makes no sense"),
                        "{error}"
                    );
                    refused += 1;
                }
            }
            fs::write(file, bytes).unwrap();
        }
        assert!(refused > 60 && load().is_ok(), "{name}");
    }
}
