//! Truncated, corrupt and changing files cost one request.

use std::fs;
use std::time::{Duration, SystemTime};

use dunlin_common::pieces::Part;
use dunlin_common::{Result, Value};
use dunlin_store::Format;
use netcdf_writer::{NcFileBuilder, NcWriteFormat, NcWriteOptions};

use crate::{assert_same, error_of, index, read, sample, save};

fn values() -> Vec<f32> {
    (0..60).map(|cell| cell as f32 / 4.0).collect()
}

/// Records in a classic file, and compressed chunks in a NetCDF-4 one.
fn records(format: NcWriteFormat) -> Vec<u8> {
    let mut file = NcFileBuilder::new();
    let dims = [file.add_unlimited_dimension("time").unwrap(), file.add_dimension("x", 10).unwrap()];
    let time = file.add_variable::<i16>("time", &dims[..1]).unwrap();
    let tas = file.add_variable::<f32>("tas", &dims).unwrap();
    if format == NcWriteFormat::Nc4 {
        file.set_variable_chunking(tas, [4, 7]).unwrap();
        file.set_variable_deflate(tas, Some(1), true).unwrap();
    }
    file.write_variable(time, &[1i16, 2, 3, 4, 5, 6]).unwrap();
    file.write_variable(tas, &values()).unwrap();
    file.to_vec(NcWriteOptions { format }).unwrap().1
}

fn fixtures() -> Vec<Vec<u8>> {
    let results = [Format::NetCdf, Format::Npy]
        .map(|format| dunlin_store::write("tas", &Value::Array(sample(0.0)), format, &"x".into()));
    let formats = [NcWriteFormat::Classic, NcWriteFormat::Offset64, NcWriteFormat::Cdf5, NcWriteFormat::Nc4];
    results.map(Result::unwrap).into_iter().chain(formats.map(records)).collect()
}

fn load(bytes: &[u8]) -> Result<Vec<f64>> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("victim"), bytes).unwrap();
    read(&index(folder.path(), "victim#tas")?, 0)
}

#[test]
fn truncation_is_found_when_indexing() {
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(4));
    for bytes in fixtures() {
        load(&bytes).unwrap();
        for len in (0..60).map(|_| rng.usize(..bytes.len())).chain([bytes.len() - 1]) {
            fs::write(folder.path().join("victim"), &bytes[..len]).unwrap();
            let error = error_of(index(folder.path(), "victim#tas"));
            assert!(error.starts_with("victim: ") && error.contains("hint"), "{len} bytes: {error}");
        }
    }
}

/// With up to three bytes changed.
pub fn mangled(bytes: &[u8], rng: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.usize(1..4) {
        let at = rng.usize(..bytes.len());
        bytes[at] = [0, 0xff, rng.u8(..), bytes[at] ^ 1, b'9'][rng.usize(..5)];
    }
    bytes
}

/// Also given the files that the real libraries wrote. Returns how many were refused.
pub fn corrupt(bytes: &[u8], rounds: usize) -> usize {
    let mut rng = fastrand::Rng::with_seed(5);
    let attempt = |_: &usize| {
        let bytes = mangled(bytes, &mut rng);
        load(&bytes).inspect_err(|error| assert!(error.to_string().starts_with("victim: "), "{error}")).is_err()
    };
    (0..rounds).filter(attempt).count()
}

#[test]
fn corruption_never_panics() {
    for bytes in fixtures() {
        assert!(corrupt(&bytes, 300) > 0);
    }
}

#[test]
fn compressed_values_are_right_or_refused() {
    let (bytes, expected) = (records(NcWriteFormat::Nc4), values().into_iter().map(f64::from).collect::<Vec<_>>());
    let mut failed_chunks = 0;
    for at in (0..bytes.len()).step_by(3) {
        let mut bytes = bytes.clone();
        bytes[at] ^= 0x10;
        match load(&bytes) {
            Ok(values) => assert_same(&values, &expected, &format!("byte {at}")),
            Err(error) => failed_chunks += usize::from(error.message().contains("the chunk at byte")),
        }
    }
    assert!(failed_chunks > 0);
}

#[test]
fn a_file_that_changed_is_refused_without_its_path() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.npy");
    let changes: [&dyn Fn(fs::File); 3] = [
        &|file| file.set_modified(SystemTime::now() + Duration::from_secs(5)).unwrap(),
        &|file| file.set_len(130).unwrap(),
        &|_| fs::remove_file(&path).unwrap(),
    ];
    for change in changes {
        save(folder.path(), "a.npy", &sample(0.0));
        let indexed = index(folder.path(), "*.npy").unwrap();
        let reader = indexed.open(0, &[]).unwrap();
        change(fs::File::options().write(true).open(&path).unwrap());
        let during = reader.read(0, &mut [0.0; 6]).and_then(|()| reader.finish());
        for error in [error_of(during), error_of(indexed.open(0, &[])), error_of(indexed.read_set(0))] {
            assert!(error.starts_with("a.npy: the file has") && error.contains("hint: "), "{error}");
        }
    }
}
