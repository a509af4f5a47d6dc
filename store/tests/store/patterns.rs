//! Which files a pattern names, and how they are listed.

use std::os::unix::fs::symlink;
use std::path::Path;

use dunlin_store::{absolute, names_files};

use crate::{error_of, index, sample, save};

fn folder_with(files: &[&str]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (day, file) in files.iter().enumerate() {
        save(folder.path(), file, &sample(day as f64));
    }
    folder
}

fn files(folder: &Path, pattern: &str) -> Vec<String> {
    index(folder, pattern).unwrap().listing().pieces.iter().map(|piece| piece.file.clone()).collect()
}

#[test]
fn wildcards_match_in_natural_order() {
    let folder = folder_with(&["r10.nc", "r2.nc", "._r2.nc", "a/r3.nc", "a/b/r4.nc", ".hidden/r5.nc"]);
    let folder = folder.path();
    assert_eq!(files(folder, "*.nc"), ["r2.nc", "r10.nc"]);
    assert_eq!(files(folder, "r?.nc#tas"), ["r2.nc"]);
    assert_eq!(files(folder, "r[0-1x]*"), ["r10.nc"]);
    assert_eq!(files(folder, "r[!1]*"), ["r2.nc"]);
    assert_eq!(files(folder, ".*.nc"), ["._r2.nc"]);
    assert_eq!(files(folder, "**/*.nc"), ["a/b/r4.nc", "a/r3.nc", "r2.nc", "r10.nc"]);
    assert_eq!(files(folder, "a/**"), ["b/r4.nc", "r3.nc"]);
    assert_eq!(files(folder, "a/b/r4.nc"), ["r4.nc"]);
    assert!(error_of(index(folder, "absent/*.nc")).contains("no file matches"));
    assert!(error_of(index(folder, "*")).contains("/a: this is a folder"));
    assert!(error_of(index(folder, "{r2,r10}.nc")).contains("{member}"));
    assert!(
        error_of(index(folder, "*.nc#tass")).contains("r2.nc: there is no variable `tass`\n  hint: did you mean `tas`")
    );
}

#[test]
fn labels_are_captured_and_coordinates_shared() {
    let folder = folder_with(&["m/tas_day_m_r1.nc", "m/tas_day_m_r2.nc", "n/tas_day_m_r3.nc"]);
    let indexed = index(folder.path(), "{model}/*_{model}_{member}.nc").unwrap();
    let listing = indexed.listing();
    assert_eq!(listing.label_dims, ["model", "member"]);
    assert_eq!(listing.pieces.iter().map(|piece| piece.labels.join(" ")).collect::<Vec<_>>(), ["m r1", "m r2"]);
    assert_eq!((listing.forms.len(), listing.coords.len()), (1, 5));
    assert_eq!(listing.pieces[1].coords, [4, 1, 2, 3]);
}

#[test]
fn links_count_once_and_nothing_is_skipped() {
    let folder = folder_with(&["a/x.nc"]);
    let folder = folder.path();
    symlink("a", folder.join("latest")).unwrap();
    symlink("..", folder.join("a/up")).unwrap();
    assert_eq!(files(folder, "**/*.nc"), ["a/x.nc"]);
    std::fs::write(folder.join("a/y10.nc"), "").unwrap();
    std::fs::write(folder.join("a/y9.nc"), b"BUFR\0\0\0\x02").unwrap();
    assert!(error_of(index(folder, "a/*.nc")).starts_with("y9.nc: the file is BUFR"));
    symlink("unmounted", folder.join("b")).unwrap();
    assert!(error_of(index(folder, "*/x.nc")).contains("/b: this link leads nowhere"));
}

#[test]
fn special_characters_can_be_meant_literally() {
    let folder = folder_with(&["run[1]#{a}/x.nc"]);
    for pattern in ["run[1]#{a}/x.nc", "run[1]#{a}/x.nc#tas", "run[[]1][#][{]a}/*.nc"] {
        assert_eq!(files(folder.path(), pattern), ["x.nc"]);
    }
    let anchored = absolute("data/*.nc#g/tas").unwrap();
    assert!(anchored.starts_with('/') && anchored.ends_with("/store/data/*.nc#g/tas"));
    assert_eq!(absolute(&anchored).unwrap(), anchored);
}

#[test]
fn names_are_told_from_files() {
    for argument in ["a#tas", "x/*", "{m}", "a.NC", "a.npy", "./a", "../a", "/a", "~/a", "Cargo.toml"] {
        assert!(names_files(argument), "{argument}");
    }
    for argument in ["tas", "oxford/tas", "tas.v2", "src", "http://[::1]:7000/data/a.nc"] {
        assert!(!names_files(argument), "{argument}");
    }
}
