//! Which of a file's columns are used, and what for.

use std::collections::HashSet;

use dunlin_common::options::Holds;
use dunlin_common::table::{Cells, position, same_name};
use dunlin_common::{Error, Result, text};

use crate::formats::Wanted;

/// Words that are worked out from a column of times, unless a column has that name.
const DATE_PARTS: [&str; 8] = ["time", "year", "month", "season", "yearseason", "day", "dayofyear", "hour"];

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The one column after `#`, of an array.
    Only,
    /// One of several there.
    Named,
    /// Named as holding a set's members.
    Member,
    /// Taken since nothing follows `#`.
    Unnamed,
    /// So too, but it has no header and comes first: row numbers, unless it holds texts or times.
    Index,
    Key,
    /// A key, if it turns out to hold times.
    Clock,
    /// Named by `--where`.
    Filter,
}

#[derive(Clone, Copy)]
pub struct Use {
    pub at: usize,
    pub role: Role,
    /// If it holds dates, they are needed as dates and not only as texts.
    pub needs_dates: bool,
}

impl Role {
    /// Whether a column that holds these cells is one of the piece's.
    pub fn lists(self, cells: Cells) -> bool {
        match self {
            Self::Filter => false,
            // A file without rows must not cost the other files their times.
            Self::Clock => matches!(cells, Cells::Times | Cells::Blank),
            Self::Index => matches!(cells, Cells::Times | Cells::Texts),
            Self::Only | Self::Named | Self::Member | Self::Unnamed | Self::Key => true,
        }
    }
}

/// A file's headers, made into distinct names.
pub struct Header {
    pub names: Vec<String>,
    /// The same before that.
    written: Vec<String>,
}

impl Header {
    /// A column without a header is named by its index, and a second `a` becomes `a.1`.
    pub fn new(headers: impl Iterator<Item = String>) -> Self {
        let written: Vec<String> = headers.map(|name| name.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
        let (all, mut taken) = (written.iter().collect::<HashSet<_>>(), HashSet::new());
        let mut repeats = std::collections::HashMap::new();
        let name = |(at, header): (usize, &String)| {
            let base = if header.is_empty() { at.to_string() } else { header.clone() };
            let mut name = base.clone();
            while (name != *header && all.contains(&name)) || !taken.insert(name.clone()) {
                let count: &mut usize = repeats.entry(base.clone()).or_default();
                *count += 1;
                name = format!("{base}.{count}");
            }
            name
        };
        Self { names: written.iter().enumerate().map(name).collect(), written }
    }

    fn position(&self, name: &str) -> Option<usize> {
        position(name, self.names.iter().map(String::as_str))
    }

    /// As pandas and R leave the header of their row labels.
    fn is_index(&self, at: usize) -> bool {
        let name = &self.written[at];
        let has_headers = || self.written.iter().any(|name| !name.is_empty());
        name.starts_with("__index_level_") || (at == 0 && (name == "Unnamed: 0" || (name.is_empty() && has_headers())))
    }

    fn find(&self, wanted: &str) -> Result<Option<usize>> {
        let tests: [&dyn Fn(&str) -> bool; 3] =
            [&|name| name == wanted, &|name| same_name(name, wanted), &|name| same_name(without_units(name), wanted)];
        for test in tests {
            let mut found = (0..self.written.len()).filter(|&at| !wanted.is_empty() && test(&self.written[at]));
            match (found.next(), found.next()) {
                (Some(first), Some(second)) => {
                    return Err(Error::invalid(format!("more than one column is called `{wanted}`"))
                        .remedy(format!("name it by its index from 0: `#{first}` or `#{second}`")));
                }
                (Some(only), None) => return Ok(Some(only)),
                (None, _) => {}
            }
        }
        Ok(self.position(wanted).or(wanted.parse().ok().filter(|&at: &usize| at < self.names.len())))
    }

    fn require(&self, wanted: &str) -> Result<usize> {
        self.find(wanted)?.ok_or_else(|| {
            Error::not_found(format!("there is no column `{wanted}`")).remedy(text::choose_from(
                wanted,
                "columns",
                &self.names,
            ))
        })
    }

    /// The columns that are chosen, then further keys, then one for each condition.
    pub fn choose(&self, wanted: Wanted<'_>, may_hold_times: impl Fn(usize) -> bool) -> Result<Vec<Use>> {
        let options = wanted.options;
        let is_set = options.holds == Holds::Set;
        let words = if is_set { &[] } else { &options.wanted_keys[..] };
        let keys: Vec<usize> = words.iter().filter_map(|word| self.position(word)).collect();
        let needs_clock = words.iter().any(|word| DATE_PARTS.contains(&&**word) && self.position(word).is_none());
        let used = |at, role| {
            let is_incidental = matches!(role, Role::Unnamed | Role::Index) && !keys.contains(&at);
            Use { at, role, needs_dates: needs_clock || !is_incidental }
        };

        let mut uses: Vec<Use> = match wanted.variable {
            None => {
                let role = |at| if self.is_index(at) { Role::Index } else { Role::Unnamed };
                (0..self.names.len()).map(|at| used(at, role(at))).collect()
            }
            Some(list) => {
                let named: Vec<usize> = match self.find(list.trim())? {
                    Some(whole) => vec![whole],
                    None => list.split(',').map(|name| self.require(name.trim())).collect::<Result<_>>()?,
                };
                let mut seen = HashSet::new();
                if let Some(&twice) = named.iter().find(|&&at| !seen.insert(at)) {
                    return Err(Error::invalid(format!("the column `{}` is named twice", self.names[twice]))
                        .remedy("name each column once"));
                }
                let role = if named.len() == 1 { Role::Only } else { Role::Named };
                named.into_iter().map(|at| used(at, if is_set { Role::Member } else { role })).collect()
            }
        };
        let mut taken: HashSet<usize> = uses.iter().map(|column| column.at).collect();
        uses.extend(keys.iter().filter(|&&at| taken.insert(at)).map(|&at| used(at, Role::Key)));
        let clocks = (0..self.names.len()).filter(|&at| needs_clock && !taken.contains(&at) && may_hold_times(at));
        uses.extend(clocks.map(|at| used(at, Role::Clock)));
        for condition in &options.conditions {
            uses.push(used(self.require(&condition.name)?, Role::Filter));
        }
        Ok(uses)
    }
}

/// `depth` of `depth (m)` or `depth [m]`.
pub fn without_units(name: &str) -> &str {
    name.strip_suffix([')', ']']).and_then(|name| name.split_once(['(', '['])).map_or(name, |(name, _)| name)
}
