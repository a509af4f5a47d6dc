//! Decides which dimensions the whole has, and along which of them the files join.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use dunlin_common::{Coord, Error, Labels, Result, text, units};

use super::axis::{self, Keys};
use super::files::{File, base_name};
use super::{companions, forecasts, positions};

pub struct Dimension {
    pub name: String,
    pub len: usize,
    pub coord: Option<Arc<Coord>>,
    /// For each file, where it lies and whether it runs the other way.
    pub places: Vec<(Range<usize>, bool)>,
    /// Scalar coordinates that change only as it does.
    pub companions: Vec<Arc<Coord>>,
}

impl Dimension {
    pub fn new(name: &str, len: usize, coord: Option<Arc<Coord>>, places: Vec<(Range<usize>, bool)>) -> Self {
        Self { name: name.into(), len, coord, places, companions: Vec::new() }
    }

    /// One entry for each file.
    pub fn numbering(name: &str, files: usize) -> Self {
        Self::new(name, files, positions(name, files), (0..files).map(|file| (file..file + 1, false)).collect())
    }

    pub fn range(&self, file: usize) -> Range<usize> {
        self.places[file].0.clone()
    }

    pub fn is_reversed(&self, file: usize) -> bool {
        self.places[file].1
    }

    pub fn is_cut(&self) -> bool {
        self.places.iter().any(|(range, _)| range.len() != self.len)
    }

    pub fn is_time(&self) -> bool {
        self.coord.as_ref().is_some_and(|coord| coord.calendar.is_some())
    }

    /// What one file covers, for messages.
    pub fn extent(&self, file: usize) -> String {
        let range = self.range(file);
        let covered = self
            .coord
            .as_ref()
            .map_or_else(|| text::count(range.len(), "value"), |coord| coord.slice(0, range.clone()).extent());
        format!("`{}` {covered}", self.name)
    }
}

pub fn find(files: &[File<'_>]) -> Result<Vec<Dimension>> {
    files.iter().try_for_each(|file| check_form(&files[0], file))?;
    let (first, file_dims) = (&files[0], &files[0].form().dims);
    let (mut along, mut labelled) = (Vec::<&str>::new(), Vec::<&str>::new());
    for listing in files.iter().map(File::listing) {
        listing.along.iter().for_each(|dim| _ = super::number_of(&mut along, dim));
        listing.label_dims.iter().for_each(|dim| _ = super::number_of(&mut labelled, dim));
    }
    let is_scalar = |name: &str| first.coord(name).is_some_and(|coord| coord.dims.is_empty());
    let is_new = |dim: &&&str| first.len(dim).is_none() && !is_scalar(dim) && !labelled.contains(dim);
    let by_name: Vec<&str> = along.iter().filter(is_new).copied().collect();
    if by_name.len() > 1 {
        return Err(Error::invalid(format!(
            "the files have none of the dimensions {}, and their names can label only one",
            text::list(&by_name)
        ))
        .remedy(format!(
            "their dimensions are {}; to take labels from the path, put `{{{}}}` in the glob",
            text::list(file_dims),
            by_name[0]
        )));
    }

    let mut dimensions = Vec::new();
    for dim in labelled.iter().chain(&by_name) {
        dimensions.push(from_labels(files, dim, along.contains(dim))?);
    }
    let may_join = |dim: &str| along.is_empty() || along.contains(&dim);
    for scalar in first
        .coords()
        .filter(|coord| coord.dims.is_empty() && may_join(&coord.name) && !labelled.contains(&&*coord.name))
    {
        if first.len(&scalar.name).is_some()
            || (along.is_empty() && files.iter().any(|file| file.coord(&scalar.name).is_none()))
        {
            continue;
        }
        let keys = Keys::new(files, &scalar.name, |file| file.coord(&scalar.name))?;
        if !along.is_empty() || !keys.all_match() {
            dimensions.push(axis::join(files, &scalar.name, &keys)?);
        }
    }

    let scalars = if along.is_empty() { labelled.len()..dimensions.len() } else { 0..0 };

    let is_bare = !forecasts::is_forecast(first)
        && first.coords().all(|coord| !coord.is_own())
        && file_dims.iter().all(|dim| key_name(first, dim).is_none());
    if is_bare && file_dims.is_empty() && dimensions.is_empty() && files.len() > 1 {
        return Ok(vec![Dimension::numbering("dim_0", files.len())]);
    }
    let mut numbered = None;
    for (axis, dim) in file_dims.iter().enumerate() {
        let key = key_name(first, dim);
        if key.is_none()
            && let Some(other) = files.iter().find(|file| file.coord(dim).is_some())
        {
            return Err(axis::lacks_coordinate(first, other, dim));
        }
        dimensions.push(match key {
            Some(key) => {
                let keys = Keys::new(files, dim, |file| file.coord(key))?;
                if may_join(dim) && !keys.all_match() {
                    axis::join(files, dim, &keys)?
                } else {
                    axis::share(files, dim, &keys)?
                }
            }
            // Rows are numbered through, unless files are told apart by a scalar coordinate.
            None if along.contains(&dim.as_str())
                || first.is_table()
                || (is_bare && along.is_empty() && axis == 0 && dimensions.len() == labelled.len()) =>
            {
                if numbered.replace(dimensions.len()).is_some() {
                    return Err(Error::invalid("files cannot be joined along two dimensions that have no coordinates")
                        .remedy("name one with `--along`"));
                }
                Dimension::new(dim, 0, None, Vec::new())
            }
            None => unlabelled(files, dim)?,
        });
    }
    if let Some(axis) = numbered {
        number_through(files, &mut dimensions, axis);
    }
    companions::attach(&mut dimensions, scalars);
    let is_joined = |dim: &String| dimensions.iter().any(|dimension| dimension.name == *dim);
    if let Some(file) = files.iter().find(|file| !file.is_table() && !file.form().dims.iter().all(is_joined)) {
        return Err(other_dimensions(first, file));
    }
    if forecasts::is_forecast(first) {
        forecasts::order(&mut dimensions, first);
    }
    Ok(dimensions)
}

fn check_form(first: &File<'_>, file: &File<'_>) -> Result<()> {
    let (ours, theirs) = (first.form(), file.form());
    if ours == theirs || first.is_table() {
        return Ok(());
    }
    if ours.variable != theirs.variable {
        let name =
            |variable: &str| if variable.is_empty() { "an unnamed array".into() } else { format!("`{variable}`") };
        return Err(Error::invalid(format!(
            "{first} holds {}, but {file} holds {}",
            name(&ours.variable),
            name(&theirs.variable)
        ))
        .remedy("narrow the glob to the files of one variable, and name it after `#`"));
    }
    // A file of one step may have as a scalar what the others have as a dimension.
    let has = |file: &File<'_>, dim: &str| {
        file.len(dim).is_some() || file.coord(dim).is_some_and(|coord| coord.dims.is_empty())
    };
    if !ours.dims.iter().all(|dim| has(file, dim)) || !theirs.dims.iter().all(|dim| has(first, dim)) {
        return Err(other_dimensions(first, file));
    }
    match (&ours.units, &theirs.units) {
        (None, None) => Ok(()),
        (Some(a), Some(b)) if units::same(a, b) => Ok(()),
        (a, b) => {
            let say =
                |units: &Option<String>| units.as_ref().map_or("has no units".into(), |units| format!("is in {units}"));
            Err(Error::invalid(format!("{first} {}, but {file} {}", say(a), say(b)))
                .remedy("convert the files to the same units, or leave some out of the glob"))
        }
    }
}

fn other_dimensions(first: &File<'_>, file: &File<'_>) -> Error {
    let (ours, theirs) = (text::list(&first.form().dims), text::list(&file.form().dims));
    Error::invalid(format!("{first} has the dimensions ({ours}), but {file} has ({theirs})"))
        .remedy("narrow the glob to files with the same dimensions")
}

/// The coordinate that places a file along `dim`: its own, or an auxiliary time where its own
/// only counts the steps.
fn key_name<'a>(file: &File<'a>, dim: &str) -> Option<&'a str> {
    let own = file.coord(dim).filter(|coord| coord.is_own());
    let only_counts = |own: &Arc<Coord>| {
        let counts = |numbers: &[f64]| {
            [(0.0, 0.0), (0.0, 1.0), (1.0, 1.0)]
                .iter()
                .any(|(first, step)| numbers.iter().zip(0..).all(|(x, i)| *x == first + step * f64::from(i)))
        };
        own.calendar.is_none()
            && own.attr("units").is_none_or(str::is_empty)
            && own.labels.numbers().is_some_and(|numbers| counts(&numbers))
    };
    let is_rising_time = |coord: &&Arc<Coord>| {
        coord.calendar.is_some()
            && coord.dims == [dim]
            && coord.labels.numbers().is_some_and(|times| times.is_sorted_by(|a, b| a < b))
    };
    let time = file.coords().filter(is_rising_time).min_by_key(|coord| coord.attr("standard_name") != Some("time"));
    time.filter(|_| own.is_none_or(only_counts)).or(own).map(|coord| coord.name.as_str())
}

/// A new dimension, labelled by what `{dim}` matched or else by the files' names.
fn from_labels(files: &[File<'_>], dim: &str, may_use_names: bool) -> Result<Dimension> {
    if files[0].len(dim).is_some() {
        return Err(Error::invalid(format!("`{{{dim}}}` in the glob names a dimension that {} already has", files[0]))
            .remedy("use `*`, or another name"));
    }
    let mut uses: HashMap<&str, usize> = HashMap::new();
    files
        .iter()
        .flat_map(|file| [base_name(file.piece()), &file.piece().file])
        .for_each(|name| *uses.entry(name).or_default() += 1);
    let label = |file: &File<'_>| match (file.label(dim), base_name(file.piece()), &*file.piece().file) {
        (Some(label), ..) => Ok(label.to_owned()),
        _ if !may_use_names => {
            Err(Error::invalid(format!("{file} has no label for `{dim}`, as other sites' files have"))
                .remedy(format!("publish it again with `{{{dim}}}` in the glob")))
        }
        // The shortest of its names that no other file has. One that is in no folder counted twice.
        (None, name, path) if uses[name] == 1 + usize::from(name == path) => Ok(name.to_owned()),
        (None, name, path) if uses[path] == 1 && name != path => Ok(path.to_owned()),
        (None, _, path) => Ok(format!("{}/{path}", file.site())),
    };
    let labels: Vec<String> = files.iter().map(label).collect::<Result<_>>()?;
    let mut distinct = labels.clone();
    distinct.sort_by(|a, b| text::natural_order(a, b));
    distinct.dedup();
    let place = |label: &String| {
        let index = distinct.partition_point(|other| text::natural_order(other, label).is_lt());
        (index..index + 1, false)
    };
    let places = labels.iter().map(place).collect();
    Ok(Dimension::new(dim, distinct.len(), Some(Arc::new(Coord::along(dim, Labels::Texts(distinct)))), places))
}

/// A dimension without coordinates, which every file must have whole.
fn unlabelled(files: &[File<'_>], dim: &str) -> Result<Dimension> {
    let len = |file: &File<'_>| file.len(dim).unwrap_or(0);
    if let Some(other) = files.iter().find(|file| len(file) != len(&files[0])) {
        return Err(Error::invalid(format!(
            "along `{dim}`, {} has {} but {other} has {}",
            files[0],
            text::count(len(&files[0]), "value"),
            len(other)
        ))
        .remedy(format!("narrow the glob to files of one shape or, to join them along it, use `--along {dim}`")));
    }
    Ok(Dimension::new(dim, len(&files[0]), None, vec![(0..len(&files[0]), false); files.len()]))
}

/// Puts files end to end, in name order, among those that lie alike in every other dimension.
fn number_through(files: &[File<'_>], dimensions: &mut [Dimension], axis: usize) {
    let name = dimensions[axis].name.clone();
    let others: Vec<&Dimension> = dimensions.iter().filter(|other| other.is_cut()).collect();
    let row_of = |index: usize| others.iter().map(|other| other.range(index).start).collect::<Vec<_>>();
    let mut ends: BTreeMap<Vec<usize>, usize> = BTreeMap::new();
    let mut places = Vec::new();
    for (index, file) in files.iter().enumerate() {
        let end = ends.entry(row_of(index)).or_default();
        let start = std::mem::replace(end, end.saturating_add(file.len(&name).unwrap_or(0)));
        places.push((start..*end, false));
    }
    let len = ends.values().copied().max().unwrap_or(0);
    // Each station has rows of its own, so a table that is shorter than another ends in missing ones.
    for (index, (place, _)) in places.iter_mut().enumerate().rev().filter(|_| files[0].is_table()) {
        if ends.remove(&row_of(index)).is_some() {
            place.end = len;
        }
    }
    dimensions[axis] = Dimension::new(&name, len, positions(&name, len), places);
}
