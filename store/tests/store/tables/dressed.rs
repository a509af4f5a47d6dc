//! A random table reads the same in any mixture of the ways to save it.

use dunlin_common::calendar::{Calendar, DAY_SECONDS};
use fastrand::Rng;

use super::{gzip, load, utf16};

const SITES: [&str; 6] = ["Oxford", "São Paulo", "Paris, TX", "the \"Rock\"", "two\nlines", "a;b"];
const MONTHS: [&str; 12] = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
const NAMES: [&str; 4] = ["site", "day", "air temp", "load"];

struct Row {
    site: &'static str,
    day: i64,
    /// In hundredths.
    amounts: [Option<i64>; 2],
}

struct Dress {
    delimiter: &'static str,
    decimal: &'static str,
    group: &'static str,
    minus: &'static str,
    gap: &'static str,
    padding: &'static str,
    ending: &'static str,
    date_style: u8,
    quotes_all: bool,
    order: [usize; 4],
}

fn pick(rng: &mut Rng, choices: &[&'static str]) -> &'static str {
    choices[rng.usize(..choices.len())]
}

impl Dress {
    fn random(rng: &mut Rng) -> Self {
        let (decimal, mut order) = (pick(rng, &[".", ","]), [0, 1, 2, 3]);
        rng.shuffle(&mut order);
        let delimiter = pick(rng, &[",", ";", "\t", "|"]);
        Self {
            delimiter,
            decimal,
            group: pick(rng, &["", "", "\u{a0}", "'", if decimal == "." { "," } else { "." }]),
            minus: pick(rng, &["-", "−"]),
            gap: pick(rng, &["", "NA", "N/A", "NaN", "null", "None", "-", "#N/A"]),
            padding: pick(rng, &["", "", " "]),
            ending: pick(rng, &["", "", delimiter]),
            date_style: rng.u8(..6),
            quotes_all: rng.u8(..4) == 0,
            order,
        }
    }

    fn amount(&self, hundredths: Option<i64>) -> String {
        let Some(hundredths) = hundredths else { return self.gap.into() };
        let (sign, size) = (if hundredths < 0 { self.minus } else { "" }, hundredths.abs());
        let whole = match size / 100 {
            whole @ 1000.. => format!("{}{}{:03}", whole / 1000, self.group, whole % 1000),
            whole => whole.to_string(),
        };
        format!("{sign}{whole}{}{:02}", self.decimal, size % 100)
    }

    fn date(&self, days: i64) -> String {
        let date = Calendar::ProlepticGregorian.date(days);
        let (year, month, day) = (date.year, date.month, date.day);
        match self.date_style {
            0 => format!("{year}-{month}-{day}"),
            1 => format!("{day:02}/{month:02}/{year}"),
            2 => format!("{month}/{day}/{year} 12:00 AM"),
            3 => format!("{day}.{month}.{year}"),
            4 => format!("{} {day}, {year}", MONTHS[usize::from(month) - 1]),
            _ => format!("{year}-{month:02}-{day:02}T02:00:00+02:00"),
        }
    }

    fn line(&self, cells: [String; 4]) -> String {
        let written = self.order.map(|at| {
            let needs_quotes = self.quotes_all || cells[at].contains(['"', '\n']) || cells[at].contains(self.delimiter);
            let cell = if needs_quotes { format!("\"{}\"", cells[at].replace('"', "\"\"")) } else { cells[at].clone() };
            format!("{}{cell}", self.padding)
        });
        written.join(self.delimiter) + self.ending
    }

    fn file(&self, rng: &mut Rng, rows: &[Row]) -> Vec<u8> {
        let is_loud = rng.bool();
        let mut top = vec![self.line(NAMES.map(|name| if is_loud { name.to_uppercase() } else { name.into() }))];
        top.extend((rng.u8(..4) == 0).then(|| self.line(["", "", "°C", "kg"].map(Into::into))));
        let padded = |text: &str| format!("{text}{}", self.delimiter.repeat(3));
        let mut lines: Vec<String> =
            (rng.u8(..8) == 0).then(|| format!("sep={}", self.delimiter)).into_iter().collect();
        for above in
            ["Weather of the year".into(), padded("Exported 2021-03-04"), "# by hand, mostly".into(), padded("")]
        {
            lines.extend((rng.u8(..3) == 0).then_some(above));
        }
        lines.extend(top.clone());
        for Row { site, day, amounts: [a, b] } in rows {
            lines.push(self.line([(*site).into(), self.date(*day), self.amount(*a), self.amount(*b)]));
            match rng.u8(..30) {
                0 => lines.push(String::new()),
                1 => lines.push(padded("")),
                2 => lines.push("# checked".into()),
                3 => lines.extend(top.clone()),
                _ => {}
            }
        }
        let mut total = ["", "", "1", "2"].map(String::from);
        total[self.order[0]] = "Total".into();
        for below in [self.line(total), String::new(), "Source: the archive".into()] {
            lines.extend((rng.u8(..3) == 0).then_some(below));
        }
        let end = pick(rng, &["\n", "\r\n", "\r"]);
        let text = lines.join(end) + pick(rng, &["", end]);
        let bytes = match rng.u8(..4) {
            0 => format!("\u{feff}{text}").into_bytes(),
            1 => utf16(&format!("\u{feff}{text}")),
            2 => text.chars().map(|letter| u8::try_from(letter).unwrap_or(b'-')).collect(),
            _ => text.into_bytes(),
        };
        if rng.u8(..4) == 0 { gzip(&bytes) } else { bytes }
    }
}

/// A table as it should be shown, and a file that holds it.
pub fn table(seed: u64) -> (String, Vec<u8>) {
    let mut rng = Rng::with_seed(seed);
    let len = if rng.bool() { rng.usize(1..6) } else { rng.usize(6..60) };
    // The first row is whole, and its date, the 28th, shows the order of day and month.
    let row = |at: usize| Row {
        site: pick(&mut rng, &SITES),
        day: if at == 0 { 27 } else { rng.i64(-30_000..30_000) },
        amounts: [5_000, 90_000_000].map(|most| (at == 0 || rng.u8(..8) > 0).then(|| rng.i64(-most..most))),
    };
    let rows: Vec<Row> = (0..len).map(row).collect();
    let column = |cell: &dyn Fn(&Row) -> String| rows.iter().map(cell).collect::<Vec<_>>().join(" ");
    let amounts = |at: usize| column(&|row| row.amounts[at].map_or(f64::NAN, |x| x as f64 / 100.0).to_string());
    let days = column(&|row| Calendar::ProlepticGregorian.format((row.day * DAY_SECONDS) as f64));
    let sites = column(&|row| format!("'{}'", row.site));
    let expected = format!("site: {sites}; day: {days}; air temp: {}; load: {}", amounts(0), amounts(1));
    (expected.to_lowercase(), Dress::random(&mut rng).file(&mut rng, &rows))
}

#[test]
fn any_dress_reads_as_the_clean_table() {
    let fails = |&seed: &u64| {
        let (expected, bytes) = table(seed);
        let sorted = |table: &str| {
            let mut columns: Vec<String> = table.to_lowercase().split("; ").map(Into::into).collect();
            columns.sort();
            columns
        };
        let chosen = if seed % 2 == 0 { "#site,day,air temp,load" } else { "" };
        let outcome = load(&bytes, chosen, "sentinels=keep");
        let is_right = outcome.as_ref().is_ok_and(|(table, _)| sorted(table) == sorted(&expected));
        if !is_right {
            eprintln!(
                "seed {seed}: {:.400?}\n  gave {outcome:.300?}\n  not {expected:.300}",
                String::from_utf8_lossy(&bytes)
            );
        }
        !is_right
    };
    assert_eq!((0..600).filter(fails).count(), 0);
}
