//! The ways in which people save CSV, one at a time.

use super::{gzip, load, utf16};

/// The file, what follows its name, the options, and what should come of it: the table and, after
/// ` ! `, words of its warning; or words of an error after `!`.
type Case<'a> = (&'a str, &'a str, &'a str, &'a str);

#[track_caller]
fn check(cases: &[Case]) {
    let fails = |&&(text, chosen, words, expected): &&Case| {
        let outcome = load(text.as_bytes(), chosen, words).map_err(|error| error.to_string());
        let is_right = match (&outcome, expected.strip_prefix('!'), expected.split_once(" ! ")) {
            (Err(error), Some(words), _) => error.contains(words) && error.contains("hint"),
            (Ok((table, warnings)), None, Some((wanted, words))) => table == wanted && warnings.contains(words),
            (Ok((table, warnings)), None, None) => table == expected && warnings.is_empty(),
            _ => false,
        };
        if !is_right {
            eprintln!("{text:?} {chosen} {words}\n  gave {outcome:?}\n  not {expected}");
        }
        !is_right
    };
    assert_eq!(cases.iter().filter(fails).count(), 0);
}

#[test]
fn delimiters_and_quotes() {
    check(&[
        ("a\tb\r1\t2\r3\t4", "", "", "a: 1 3; b: 2 4"),
        ("sep=|\na|b\n1,5|2\n", "", "", "a: 1.5; b: 2"),
        ("a;b\n1,5;2,5\n", "", "", "a: 1.5; b: 2.5"),
        ("1,5;2,5\n3,5;4\n", "", "", "0: 1.5 3.5; 1: 2.5 4"),
        ("t\n1,5\n2,25\n", "", "", "t: 1.5 2.25"),
        ("id,tags\n1,a;b\n2,c;d\n3,e;f\n", "", "", "id: 1 2 3; tags: 'a;b' 'c;d' 'e;f'"),
        ("a, b\n\"1\", \"x, y\"\n2,5\" nail\n", "", "", "a: 1 2; b: 'x, y' '5\" nail'"),
        ("a,b,\n1,2,\n3,4\n5,6,,\n", "", "", "a: 1 3 5; b: 2 4 6"),
        ("a  b\n 1  2\n30 4 \n", "", "delimiter=space", "a: 1 30; b: 2 4"),
        ("t\n1\n\n\"\"\n2\n\x1a", "", "", "t: 1 NaN 2"),
        ("a,b\n1,\"x\n2,y\n", "#a", "", "!line 2: a quote opens"),
        ("a,b\n0,w\n1,\"x\n2,y\n3,\"z\"\n", "#a", "", "!line 3: a quote opens"),
        ("a,b\n1,\"x\n2,y\n", "#a", "quote=none", "a: 1 2"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "#a", "", "!line 3: `4,5` has 2 cells"),
        ("a,b,c\n1,2,3\n4,5", "#a", "", "!line 3"),
        ("a,b,c\n1,2,3\n4,5\n", "#c", "short=pad", "c: 3 NaN"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "", "", "!line 2"),
        ("a,b\n1,2\n", "", "colour=red", "!no `--csv` setting `colour`"),
        ("a,b\n1,2\n", "", "dates=soon", "!`dmy`, `mdy` or `ymd`"),
    ]);
}

#[test]
fn encodings() {
    let (text, expected) = ("Città\tt\nZürich\t1\u{a0}200\n", "Città: 'Zürich'; t: 1200");
    let latin: Vec<u8> = text.chars().map(|letter| letter as u8).collect();
    for bytes in [format!("\u{feff}{text}").into_bytes(), utf16(&format!("\u{feff}{text}")), gzip(&latin), latin] {
        assert_eq!(load(&bytes, "#città,t", "").unwrap().0, expected);
    }
    assert!(load(&utf16("site,t\na,1\n"), "", "").unwrap_err().to_string().contains("encoding=utf-16le"));
    assert_eq!(load(&utf16(text), "", "encoding=utf-16le").unwrap().0, expected);
    assert_eq!(load(b"site,t\n\xa3\xf3d\x9f,1\n", "", "encoding=windows-1250").unwrap().0, "site: 'Łódź'; t: 1");
    assert!(load(&gzip(b"CDF\x01\0\0"), "", "").unwrap_err().to_string().contains("only for CSV"));
}

#[test]
fn headers() {
    check(&[
        (
            "Rain, by site\n\n# made in 2020\nsite,mm\na,1\nb,2\n",
            "",
            "",
            "site: 'a' 'b'; mm: 1 2 ! taken as the header",
        ),
        ("Rain,,\n,,\nsite,x,y\n,mm,°C\na,1,2\n", "", "", "site: 'a'; x: 1; y: 2"),
        ("s,x,y,z\na,1,,\ns,x,y,z\nb,2,3,4\n", "#x", "", "x: 1 2"),
        ("Station,Oxford\nLatitude,51.7\nday,t\n2020-01-01,1\n2020-01-02,2\n", "#t", "", "t: 1 2"),
        ("Latitude,51.7\nsite,t\na,1\nb,2\n", "#t", "", "t: 1 2 ! taken as the header"),
        ("Latitude,51.7\nsite,t\na,1\nb,2\n", "", "header=2", "site: 'a' 'b'; t: 1 2"),
        ("a,b\nfoo,bar\n1,2\n", "", "header=1 start=3", "a: 1; b: 2"),
        ("# a,b\n1.5,2\n3,4\n", "", "", "a: 1.5 3; b: 2 4"),
        ("#,name\n1,x\n", "", "", "#: 1; name: 'x'"),
        ("1.5,2\n3,4\n", "#1", "", "1: 2 4"),
        ("1,2\n3,4\n", "", "", "0: 1 3; 1: 2 4 ! no header was found"),
        ("x,y\nu,v\n", "", "header=none", "0: 'x' 'u'; 1: 'y' 'v'"),
        ("land,2019,2020\nFR,1,2\nDE,3,4\n", "#2020", "", "2020: 2 4"),
        ("land,2019,2020\nFR,1,2\nDE,3,4\n", "", "", "land: 'FR' 'DE'; 2019: 1 3; 2020: 2 4 ! taken as the header"),
        (",a\n0,5\n1,6\n", "", "", "a: 5 6"),
        (",a\n2020-01-01,5\n", "", "", "0: 2020-01-01; a: 5"),
        ("a,a,,b\n1,2,3,4\n", "", "", "a: 1; a.1: 2; 2: 3; b: 4"),
        ("a,a,b\n1,2,3\n", "#a", "", "!`#0` or `#1`"),
        ("a,a,b\n1,2,3\n", "#b,1", "", "b: 3; a.1: 2"),
        (" Air  Temp ,T,t\n1,2,3\n", "#t,air temp", "", "t: 3; Air Temp: 1"),
        ("\"a,b\",a,b\n1,2,3\n", "#a,b", "", "a,b: 1"),
        ("depth (m),x\n1,2\n", "#depth", "", "depth (m): 1"),
        ("temp,x\n1,2\n", "#tmep", "", "!did you mean `temp`"),
        ("a,b\n", "", "", "a:; b:"),
        ("name\nSmith, J\nJones\nWu\n", "#name", "", "name: 'Smith, J' 'Jones' 'Wu'"),
        ("{\"a\": 1}\n", "", "", "!JSON"),
        ("<!DOCTYPE html>\n", "", "", "!HTML"),
        ("These are the notes of a meeting.\nNobody came to it.\n", "", "", "!no table"),
        ("lat lon t\n1 2 3\n", "", "", "!delimiter=space"),
        ("\n\n", "", "", "!empty"),
        ("CD", "", "", "!ends before"),
        ("```csv\ns,x\n\x1b[1ma,1\n```\n", "#x", "", "x: 1 ! left out"),
    ]);
}

#[test]
fn rows_that_are_no_data() {
    check(&[
        ("a,b\n1,2\n\n,\n # x\n\u{feff}A,B\n3,4\n", "", "", "a: 1 3; b: 2 4"),
        ("y,n\n2019,1\nTotal,1\n2020,2\nMean,2\n", "#n", "", "n: 1 2 ! 2 rows of totals"),
        ("s,n\na,1\nb,2\nTOTAL:,3\nMax,2\n\nSource: us\n", "#n", "", "n: 1 2 ! 3 rows"),
        ("s,n\na,1\nTotal,1\nb,2\n", "#n", "", "!line 3: `Total,1` may be a total"),
        ("s,n\na,1\nTotal,1\nb,2\n", "#n", "totals=drop", "n: 1 2 ! 1 row"),
        ("s,n\na,1\nb,2\nTotal,3\n", "#n", "totals=keep", "n: 1 2 3"),
        ("s,n\na,1\nTotal,7\nb,2\n", "#n", "where:s=Total", "n: 7"),
        ("y,sex,n\n2019,f,1\n2019,Total,2\n2020,f,3\n2020,Total,4\n", "#n", "", "n: 1 2 3 4 ! may be a total"),
        ("stat,n\nmin,1\nmax,3\nmean,2\n", "#n", "", "n: 1 3 2"),
        ("who,n\nAnn,1\nMax,3\n", "#n", "", "n: 1 3 ! may be a total"),
        ("y,n\n2019,1\n2020,2\nSource: NOAA, 2021\n", "#n", "", "n: 1 2 ! Source"),
        ("y,n\n2019,1\n#2020,2\n2021,3\n", "#n", "", "n: 1 3 ! #2020"),
        ("id,n\nx,1\n#2,2\n#N/A,3\n", "#n", "", "n: 1 2 3"),
        ("s,n\na,1\nb,2\nall,3\n", "#n", "footer=1", "n: 1 2"),
    ]);
}

#[test]
fn numbers() {
    check(&[
        ("x\n−1.5\n+2e3\n1.0D-2\n\u{a0}4 \n-inf\nTRUE\n", "", "", "x: -1.5 2000 0.01 4 -inf 1"),
        ("k,x\na,NA\nb,n/a\nc,-\nd,#N/A\ne,null\nf,1\n", "#x", "", "x: NaN NaN NaN NaN NaN 1"),
        ("k,x\nNA,1\nN/A,2\nNone,3\nZA,4\n", "", "", "k: 'NA' '' 'None' 'ZA'; x: 1 2 3 4 ! missing=NA"),
        ("k,x\na,\"1,234.5\"\nb,\"12,345\"\nc,1'000\n", "#x", "", "x: 1234.5 12345 1000"),
        ("k;x\na;1.234,5\nb;12.345\nc;1 000\n", "#x", "", "x: 1234.5 12345 1000"),
        ("k,x\na,\"1,234\"\n", "#x", "", "!decimal=comma"),
        ("k,x\na,\"1,234\"\n", "#x", "decimal=point", "x: 1234"),
        ("k,x\n0.5,\"1,234\"\n", "#x", "", "x: 1234"),
        ("k;x\na;1,234\n", "#x", "", "x: 1.234"),
        ("k;x\na;1.234\n", "#x", "", "!decimal=point"),
        ("k;x\n0,5;1.234\n", "#x", "", "x: 1234"),
        ("k;x\na;1.5\nb;2,5\n", "#x", "", "!other decimal mark"),
        ("k,x\na,1\nb,T\nc,3\n", "#x", "", "!line 3: the column `x` has `T`"),
        ("k,x\na,T\nb,1\nc,3\n", "#k,x", "", "!line 2: the column `x` has `T`"),
        ("k,x\na,1\nb,T\nc,3\n", "#x", "missing=M,T", "x: 1 NaN 3"),
        ("k,x\na,1\nb,T\nc,3\n", "#x", "where:k=a,c", "x: 1 3"),
        ("k,x\na,1\nb,T\nc,3\n", "", "", "k: 'a' 'b' 'c'; x: '1' 'T' '3' ! has `T`"),
        ("k,x\n1,1\n2,T\n3,3\n", "#k", "", "k: 1 2 3"),
        ("k,x\n1,1\n2,T\n", "", "text=x", "k: 1 2; x: '1' 'T'"),
        ("x\n1\n-9999\n2\n", "", "", "!`--csv missing=-9999`"),
        ("x\n1\n-9999.0\n2\n", "", "missing=-9999", "x: 1 NaN 2"),
        ("x\n1\n-9999\n", "", "sentinels=keep", "x: 1 -9999"),
        ("x\n-8000\n-9999\n", "", "", "x: -8000 -9999"),
        ("x\n1\n999.9\n", "", "", "x: 1 999.9 ! missing=999.9"),
        ("id,n\n007,9007199254740993\n12,1\n", "", "", "id: '007' '12'; n: '9007199254740993' '1'"),
        ("id\n007\n12\n", "#id", "", "id: 7 12 ! --as set"),
        ("h,x\n07,1\n12,2\n", "#h", "", "h: 7 12"),
        ("h,x\n07,1\n12,2\n", "#x", "where:h=7", "x: 1"),
        ("ok,x\nTrue,1\nfalse,2\n", "#x", "where:ok=true", "x: 1"),
    ]);
}

#[test]
fn dates() {
    check(&[
        (
            "d\n2014-7-1\n2014/07/02 6:30\n3 Jul 2014\n\"July 4th, 2014\"\n2014-07\n",
            "",
            "",
            "d: 2014-07-01 2014-07-02T06:30:00 2014-07-03 2014-07-04 2014-07-01",
        ),
        (
            "d\n2020-01-01T01:00:00+02:00\n2020-01-01 00:00:00.25Z\n1/13/2020 12:05 AM\n",
            "",
            "",
            "d: 2019-12-31T23:00:00 2020-01-01T00:00:00.25 2020-01-13T00:05:00",
        ),
        ("d\n01/02/2020\n13/02/2020\n", "", "", "d: 2020-02-01 2020-02-13"),
        ("d\n01.02.2020\n", "", "", "d: 2020-02-01"),
        ("d\n20200102\n", "", "", "d: 20200102"),
        ("d\n1/13/50\n", "", "", "d: 2050-01-13 ! century="),
        ("d\n1/13/50\n", "", "century=1900", "d: 1950-01-13"),
        ("d,x\n", "#x", "key:year", "x:; d:"),
        ("d,x\n01/02/2020,1\n", "#x", "", "x: 1"),
        ("d,x\n01/02/2020,1\n", "", "", "d: '01/02/2020'; x: 1 ! dates=dmy"),
        ("d,x\n01/02/2020,1\n", "#x", "key:month", "!`--csv dates=dmy` or `--csv dates=mdy`"),
        ("d,x\n01/02/2020,1\n", "#x", "key:month dates=mdy", "x: 1; d: 2020-01-02"),
        ("d,x\n13/02/2020,1\n02/13/2020,2\n", "#d", "", "!other way round"),
        ("d,x\n2020-02-28,1\n2020-02-30,2\n2020-03-01,3\n", "#x", "key:year", "!line 3"),
        ("d,year,s,x\n2020-01-01,7,a,1\n", "#x", "key:year key:S key:other", "x: 1; year: 7; s: 'a'"),
        ("d,x\n01/02/2020,1\n13/03/2020,2\n", "#x", "where:d=2020-02", "x: 1"),
    ]);
}
