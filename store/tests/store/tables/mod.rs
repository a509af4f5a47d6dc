//! CSV and Parquet. A table is compared as text: a line for each column.

mod damage;
mod dressed;
mod habits;
mod python;

use std::fs;
use std::sync::Arc;

use dunlin_common::calendar::Calendar;
use dunlin_common::options::{FileOptions, Holds};
use dunlin_common::pieces::Part;
use dunlin_common::table::{COLUMN, Cells, Column, ROW};
use dunlin_common::{Array, Coord, Grid, Labels, Result, Set, Value};
use dunlin_store::{Format, Indexed};
use libdeflater::{CompressionLvl, Compressor};

use crate::{error_of, index_with, read_columns};

/// Words as on a command line, but that `--csv` goes without saying: `where:A=B`, `key:NAME` and `set`.
fn options(words: &str) -> FileOptions {
    let mut options = FileOptions::default();
    for word in words.split_whitespace() {
        match word.split_once(':') {
            Some(("where", condition)) => options.conditions.push(condition.parse().unwrap()),
            Some(("key", name)) => options.wanted_keys.push(name.into()),
            _ if word == "set" => options.holds = Holds::Set,
            _ => options.csv.push(word.into()),
        }
    }
    options
}

fn with_file<T>(bytes: &[u8], chosen: &str, words: &str, then: impl FnOnce(Indexed) -> Result<T>) -> Result<T> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("table"), bytes).unwrap();
    then(index_with(folder.path(), &format!("table{chosen}"), options(words))?)
}

/// Numbers come through the matrix, and the rest as keys.
fn columns(indexed: &Indexed) -> Result<Vec<Coord>> {
    let all = &indexed.listing().forms[0].columns;
    let is_number = |column: &&Column| matches!(column.cells, Cells::Numbers | Cells::Blank) && !column.is_key;
    let names: Vec<String> = all.iter().filter(is_number).map(|column| column.name.clone()).collect();
    let keys: Vec<Column> = all.iter().filter(|column| !is_number(column)).cloned().collect();
    let (matrix, mut keys) = (read_columns(indexed, 0, &names)?, indexed.read_keys(0, &keys)?.into_iter());
    let coord = |column: &Column| match names.iter().position(|name| *name == column.name) {
        Some(at) => {
            let numbers = matrix.iter().skip(at).step_by(names.len()).copied().collect();
            Coord { name: column.name.clone(), ..Coord::along(ROW, Labels::Numbers(numbers)) }
        }
        None => keys.next().unwrap(),
    };
    let coords: Vec<Coord> = all.iter().map(coord).collect();
    assert!(coords.iter().all(|coord| coord.shape == indexed.listing().pieces[0].shape));
    Ok(coords)
}

/// `site: "a" "b"; t: 1.5 NaN`
fn shown(coords: &[Coord]) -> String {
    let column = |coord: &Coord| {
        let cell = |at| match &coord.labels {
            Labels::Texts(texts) => format!(" '{}'", texts[at]),
            _ => format!(" {}", coord.label(at)),
        };
        format!("{}:{}", coord.name, (0..coord.labels.len()).map(cell).collect::<String>())
    };
    coords.iter().map(column).collect::<Vec<_>>().join("; ")
}

/// The table, and its warnings.
fn load(bytes: &[u8], chosen: &str, words: &str) -> Result<(String, String)> {
    with_file(bytes, chosen, words, |indexed| Ok((shown(&columns(&indexed)?), indexed.listing().warnings.join("\n"))))
}

fn gzip(text: &[u8]) -> Vec<u8> {
    let mut compressor = Compressor::new(CompressionLvl::fastest());
    let mut packed = vec![0; compressor.gzip_compress_bound(text.len())];
    let len = compressor.gzip_compress(text, &mut packed).unwrap();
    packed[..len].into()
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn many_blocks_read_alike_plain_gzipped_and_in_utf16() {
    const ROWS: usize = 30_000;
    let row = |at: usize| format!("{at},\"line\r\nbreak, \"\"{}\"\"\",{}.5\r\n# remark\r\n", at % 7, at % 100);
    let text = format!("\u{feff}id,note,x\r\n{}Total,,1\r\n", (0..ROWS).map(row).collect::<String>());
    let (early, late) = text.as_bytes().split_at(500_001);
    for bytes in [text.clone().into_bytes(), [gzip(early), gzip(late), vec![0; 9]].concat(), gzip(&utf16(&text))] {
        let read = |indexed: Indexed| {
            assert!(indexed.open(0, &[])?.blocks() > 3);
            assert!(read_columns(&indexed, 0, &[])?.is_empty());
            columns(&indexed)
        };
        let table = with_file(&bytes, "#id,note", "where:x=..49.5", read).unwrap();
        let kept = || (0..ROWS).filter(|at| at % 100 < 50);
        assert!(table[0].labels == Labels::Numbers(kept().map(|at| at as f64).collect()));
        assert!(table[1].labels == Labels::Texts(kept().map(|at| format!("line\r\nbreak, \"{}\"", at % 7)).collect()));
    }
    let error = error_of(load(&gzip(text.replace("\n29000,", "\n29OOO,").as_bytes()), "#id", ""));
    assert!(error.contains("line 87002: the column `id` has `29OOO`"), "{error}");
}

#[test]
fn what_a_local_run_keeps_from_indexing_is_what_it_would_parse() {
    let row = |at: usize| {
        let (day, month) = (at % 28 + 1, at % 12 + 1);
        let grouped = if at.is_multiple_of(2) { format!("1.{:03}", at % 1000) } else { "0,5".into() };
        format!("2020-{month:02}-{day:02};{day}/{month}/2020;{grouped};-{at},25;{};s{}\n", ["NA", "7"][at % 2], at % 3)
    };
    let text = format!("a;b;c;d;e;f\n{}Total;;1;2;3;\n", (0..8000).map(row).collect::<String>());
    for condition in ["", "where:f=s1 where:d=-4000.."] {
        let [kept, parsed] =
            ["key:other", ""].map(|key| load(text.as_bytes(), "", &format!("{key} {condition}")).unwrap());
        assert!(kept == parsed && kept.0.contains(" -1.25 ") && kept.0.contains(" 1004 "));
    }
}

#[test]
fn keys_come_in_the_kind_that_other_files_need() {
    let asked = |name: &str, cells| Column { name: name.into(), cells, is_key: true };
    let keys = [asked("N", Cells::Texts), asked("d", Cells::Texts), asked("e", Cells::Times), asked("e", Cells::Texts)];
    let read = |keys: &[Column]| with_file(b"n,d,e\n1.50,2020-1-2,\n", "", "", |indexed| indexed.read_keys(0, keys));
    assert_eq!(shown(&read(&keys).unwrap()), "N: '1.50'; d: '2020-1-2'; e: NaN; e: ''");
    assert!(error_of(read(&[asked("n", Cells::Times)])).contains("does not hold what it does in other files"));
}

#[test]
fn sets_hold_the_distinct_cells() {
    let text = b"id,a,b,day\n007,1,2,2020-1-2\n7,2,NA,2020-01-02\n007,-0,3,\n";
    let set = |chosen| with_file(text, chosen, "set", |indexed| indexed.read_set(0));
    assert_eq!(set("#id").unwrap(), Set::of_texts(["007", "7"]));
    assert_eq!(set("#a,b").unwrap(), Set::of_numbers([0.0, 1.0, 2.0, 3.0]));
    assert_eq!(set("#day").unwrap(), Set::of_texts(["2020-01-02"]));
    assert!(error_of(set("")).contains("not all of one kind"));
}

#[test]
fn a_table_is_written_wide_and_reads_back_the_same() {
    let key = |name: &str, labels| Coord { name: name.into(), ..Coord::along(ROW, labels) };
    let coords = [
        Coord::along(ROW, Labels::Positions(0..3)),
        key("site", Labels::Texts(["=1+1", "a,\"b\"", ""].map(Into::into).into())),
        Coord { calendar: Some(Calendar::ProlepticGregorian), ..key("day", Labels::Numbers(vec![0.0, 0.5, f64::NAN])) },
        Coord::along(COLUMN, Labels::Texts(["x", "@y"].map(Into::into).into())),
    ];
    let grid = Grid { dims: vec![ROW.into(), COLUMN.into()], shape: vec![3, 2], coords: coords.map(Arc::new).into() };
    let table = Array::new(grid, vec![0.1, -2.0, f64::NAN, 1e-7, f64::NAN, f64::NAN], None).unwrap();
    let bytes = dunlin_store::write("table", &Value::Array(table), Format::Csv, &"".into()).unwrap();
    assert!(bytes.starts_with(b"site,day,x,'@y\n'=1+1,1970-01-01,0.1,-2\n"));
    assert_eq!(
        load(&bytes, "", "").unwrap().0,
        "site: '=1+1' 'a,\"b\"' ''; day: 1970-01-01 1970-01-01T00:00:00.5 NaN; x: 0.1 NaN NaN; @y: -2 0.0000001 NaN"
    );
}
