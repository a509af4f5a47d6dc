//! Tables. In a run a table is a matrix of its columns of numbers, `row` by `column`, and its other
//! columns, the keys, are coordinates along `row`.

use serde::{Deserialize, Serialize};

use crate::{Coord, Labels};

pub const ROW: &str = "row";
pub const COLUMN: &str = "column";

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Column {
    /// As the header has it, without the spaces around it.
    pub name: String,
    pub cells: Cells,
    /// It is there only to group or select by, so it is a key even if it holds numbers.
    pub is_key: bool,
}

/// What a column holds in one file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Cells {
    /// Only missing values, so it may be of whatever kind other files say.
    Blank,
    Numbers,
    /// Dates or times, in the proleptic Gregorian calendar.
    Times,
    Texts,
}

impl Cells {
    pub fn of(key: &Coord) -> Self {
        match (&key.labels, key.calendar) {
            (Labels::Texts(_), _) => Self::Texts,
            (_, Some(_)) => Self::Times,
            (_, None) => Self::Numbers,
        }
    }
}

/// Headers are the same whatever their letter case and the width of their spaces.
pub fn same_name(a: &str, b: &str) -> bool {
    fn letters(word: &str) -> impl Iterator<Item = char> {
        word.chars().flat_map(char::to_lowercase).chain([' '])
    }
    a == b || a.split_whitespace().flat_map(letters).eq(b.split_whitespace().flat_map(letters))
}

/// The position of a column among `names`. An exact spelling wins, as one file may have `T` and `t`.
pub fn position<'a>(wanted: &str, mut names: impl Iterator<Item = &'a str> + Clone) -> Option<usize> {
    names.clone().position(|name| name == wanted).or_else(|| names.position(|name| same_name(name, wanted)))
}
