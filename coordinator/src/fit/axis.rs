//! Lines the files' coordinates up along one dimension.

use std::collections::HashMap;
use std::sync::Arc;

use dunlin_common::{Coord, Error, Labels, Result, text};

use super::dimensions::Dimension;
use super::files::File;
use super::periods;

/// Finer than any grid, and coarser than float32.
const MERIDIANS_PER_DEGREE: f64 = 1e4;

/// The distinct coordinates that the files have along a dimension. The first is the first file's.
pub struct Keys {
    coords: Vec<Arc<Coord>>,
    /// The first file with each.
    examples: Vec<usize>,
    of_file: Vec<usize>,
}

impl Keys {
    pub fn new<'a>(files: &[File<'a>], dim: &str, key: impl Fn(&File<'a>) -> Option<&'a Arc<Coord>>) -> Result<Self> {
        let mut keys = Self { coords: Vec::new(), examples: Vec::new(), of_file: Vec::new() };
        let mut seen: foldhash::HashMap<*const Coord, usize> = HashMap::default();
        for (index, file) in files.iter().enumerate() {
            let lies_along = |coord: &&Arc<Coord>| {
                coord.dims.len() == usize::from(file.len(dim).is_some()) && coord.dims.iter().all(|own| own == dim)
            };
            let coord = key(file).filter(lies_along).ok_or_else(|| lacks_coordinate(file, &files[0], dim))?;
            let number = *seen.entry(Arc::as_ptr(coord)).or_insert(keys.coords.len());
            if number == keys.coords.len() {
                let renamed = || Coord {
                    name: dim.into(),
                    bounds: coord.bounds.clone(),
                    ..coord.relabelled(vec![dim.into()], vec![coord.labels.len()], coord.labels.clone())
                };
                let coord = if coord.is_own() { coord.clone() } else { Arc::new(renamed()) };
                check_comparable(dim, (&files[0], keys.coords.first().unwrap_or(&coord)), (file, &coord))?;
                keys.coords.push(coord);
                keys.examples.push(index);
            }
            keys.of_file.push(number);
        }
        Ok(keys)
    }

    /// Whether a coordinate is the first one reversed; none if it is not the first either way.
    fn against_first(&self, coord: &Coord) -> Option<bool> {
        let first = &self.coords[0];
        if first.matches(coord) {
            (!periods::differ(first, coord)).then_some(false)
        } else {
            (first.shape == coord.shape && first.matches(&coord.reversed(0))).then_some(true)
        }
    }

    pub fn all_match(&self) -> bool {
        self.coords.iter().all(|coord| self.against_first(coord).is_some())
    }

    /// `FILE (extent)`
    fn describe(&self, files: &[File<'_>], key: usize) -> String {
        let (file, coord) = (files[self.examples[key]], &self.coords[key]);
        match (&coord.bounds[..], coord.calendar) {
            ([start, .., end], Some(calendar)) => {
                let [start, end] = [start, end].map(|time| calendar.format(*time));
                format!("{file} ({}, with bounds from {start} to {end})", coord.extent())
            }
            _ => format!("{file} ({})", coord.extent()),
        }
    }
}

pub fn lacks_coordinate(file: &File<'_>, other: &File<'_>, dim: &str) -> Error {
    Error::invalid(format!("{file} has no coordinate along `{dim}`, but {other} has"))
        .remedy("add it to the file, or leave the file out of the glob")
}

fn check_comparable(dim: &str, (first, ours): (&File<'_>, &Coord), (file, theirs): (&File<'_>, &Coord)) -> Result<()> {
    if ours.is_comparable(theirs) {
        return Ok(());
    }
    Err(Error::invalid(format!("{first} has `{dim}` {}, but {file} has it {}", ours.scale(), theirs.scale()))
        .remedy("convert the files to agree, or leave some out of the glob"))
}

/// A dimension that every file must have whole, in either direction.
pub fn share(files: &[File<'_>], dim: &str, keys: &Keys) -> Result<Dimension> {
    let direction = |(key, coord): (usize, &Arc<Coord>)| {
        keys.against_first(coord).ok_or_else(|| {
            Error::invalid(format!(
                "{} and {} are on different grids along `{dim}`",
                keys.describe(files, 0),
                keys.describe(files, key)
            ))
            .remedy(format!(
                "put them on one grid or, if they are meant to join along `{dim}` too, add it to `--along`"
            ))
        })
    };
    let reversed: Vec<bool> = keys.coords.iter().enumerate().map(direction).collect::<Result<_>>()?;
    let len = keys.coords[0].labels.len();
    let places = keys.of_file.iter().map(|&key| (0..len, reversed[key])).collect();
    Ok(Dimension::new(dim, len, Some(keys.coords[0].clone()), places))
}

/// A dimension whose labels are those of all the files together. Each file must have a stretch of it.
pub fn join(files: &[File<'_>], dim: &str, keys: &Keys) -> Result<Dimension> {
    let is_monotonic = |coord: &Coord| coord.labels.numbers().is_some_and(|x| periods::is_monotonic(&x));
    let is_series = files[0].listing().label_dims.is_empty() && files[0].listing().along.iter().all(|own| own == dim);
    let (labels, indexes) = match keys.coords.iter().position(|coord| !is_monotonic(coord)) {
        None => merge_periods(&keys.coords, is_series).unwrap_or_else(|| merge_in_order(&keys.coords)),
        Some(key) if keys.coords[key].calendar.is_some() => {
            return Err(Error::invalid(format!(
                "the times along `{dim}` in {} repeat, go backwards or are missing",
                keys.describe(files, key)
            ))
            .remedy("repair the file's time axis, or leave the file out of the glob"));
        }
        Some(_) => merge_as_met(&keys.coords),
    };
    check_meridians(files, dim, keys)?;
    let place = |(key, own): (usize, &Vec<usize>)| {
        let (low, high) = (own.iter().min().map_or(0, |low| *low), own.iter().max().map_or(0, |high| high + 1));
        let reversed = own.first() > own.last();
        if own.iter().copied().eq(low..high) || own.iter().copied().eq((low..high).rev()) {
            return Ok((low..high, reversed));
        }
        let intrudes = |other: &usize| *other != key && indexes[*other].iter().any(|index| (low..high).contains(index));
        Err(match (0..indexes.len()).find(intrudes) {
            Some(other) => Error::invalid(format!(
                "along `{dim}`, {} and {} neither match nor follow one another",
                keys.describe(files, key),
                keys.describe(files, other)
            ))
            .remedy(
                "files must be on one grid and must not overlap: leave one out of the glob, or put them on one grid",
            ),
            None => Error::invalid(format!("labels along `{dim}` repeat in {}", keys.describe(files, key)))
                .remedy("repair the file, or leave it out of the glob"),
        })
    };
    let places: Vec<_> = indexes.iter().enumerate().map(place).collect::<Result<_>>()?;
    let len = labels.len();
    let bounds = merge_bounds(&keys.coords, &indexes, &labels);
    let coord = Arc::new(Coord { bounds, ..keys.coords[0].relabelled(vec![dim.into()], vec![len], labels) });
    Ok(Dimension::new(dim, len, Some(coord), keys.of_file.iter().map(|&key| places[key].clone()).collect()))
}

/// Refuses one meridian under two numbers, such as -90 and 270, in different files.
fn check_meridians(files: &[File<'_>], dim: &str, keys: &Keys) -> Result<()> {
    let mut seen = HashMap::new();
    for (key, coord) in keys.coords.iter().enumerate().filter(|(_, coord)| coord.is_longitude()) {
        for &longitude in coord.labels.numbers().unwrap_or_default().iter() {
            let meridian =
                ((longitude * MERIDIANS_PER_DEGREE).round() as i64).rem_euclid(360 * MERIDIANS_PER_DEGREE as i64);
            let (other, first) = *seen.entry(meridian).or_insert((longitude, key));
            if first != key && (other - longitude).abs() > 180.0 {
                return Err(Error::invalid(format!(
                    "along `{dim}`, {other} in {} and {longitude} in {} are the same meridian",
                    keys.describe(files, first),
                    keys.describe(files, key)
                ))
                .remedy(
                    "number every file's longitudes in one way, from 0 to 360 or from -180 to 180, each meridian once",
                ));
            }
        }
    }
    Ok(())
}

/// Merges times by the periods that they stand for, each under the date that the first file gives it.
fn merge_periods(coords: &[Arc<Coord>], is_series: bool) -> Option<(Labels, Vec<Vec<usize>>)> {
    let (merged, indexes) = merge_in_order(&periods::identities(coords, is_series)?);
    let mut dates = vec![f64::NAN; merged.len()];
    for (coord, own) in coords.iter().zip(&indexes).rev() {
        coord.labels.numbers()?.iter().zip(own).for_each(|(date, &index)| dates[index] = *date);
    }
    if periods::is_monotonic(&dates) {
        return Some((Labels::Numbers(dates), indexes));
    }
    // One file stamps a period at its end and the next at its start, so only their middles tell them apart.
    let bounds = merge_bounds(coords, &indexes, &Labels::Numbers(dates));
    let cells = bounds.as_chunks::<2>().0;
    let middles = cells.iter().map(|[start, end]| (start + end) / 2.0).collect();
    (!cells.is_empty() && cells.windows(2).all(|pair| periods::are_apart(pair[0], pair[1])))
        .then_some((Labels::Numbers(middles), indexes))
}

/// Beside times that have bounds, one that has none is an instant.
fn merge_bounds(coords: &[Arc<Coord>], indexes: &[Vec<usize>], labels: &Labels) -> Vec<f64> {
    if coords.iter().all(|coord| coord.bounds.is_empty()) {
        return Vec::new();
    }
    let mut bounds: Vec<[f64; 2]> = labels.numbers().unwrap_or_default().iter().map(|&label| [label; 2]).collect();
    for (pair, &index) in coords.iter().zip(indexes).flat_map(|(coord, own)| coord.bounds.as_chunks().0.iter().zip(own))
    {
        bounds.get_mut(index).into_iter().for_each(|slot| *slot = *pair);
    }
    bounds.into_flattened()
}

/// All the labels, sorted the way the first file runs, and where each coordinate's are among them.
fn merge_in_order(coords: &[Arc<Coord>]) -> (Labels, Vec<Vec<usize>>) {
    let numbers: Vec<_> = coords.iter().map(|coord| coord.labels.numbers().unwrap_or_default()).collect();
    let falls = numbers
        .iter()
        .find(|labels| labels.len() > 1)
        .map_or(coords[0].attr("stored_direction") == Some("decreasing"), |labels| labels[0] > labels[1]);
    let mut all: Vec<(f64, usize, usize)> = numbers
        .iter()
        .enumerate()
        .flat_map(|(key, labels)| labels.iter().enumerate().map(move |(at, &label)| (label, key, at)))
        .collect();
    all.sort_by(|a, b| if falls { b.0.total_cmp(&a.0) } else { a.0.total_cmp(&b.0) });
    let mut indexes: Vec<Vec<usize>> = numbers.iter().map(|labels| vec![0; labels.len()]).collect();
    let mut merged: Vec<(f64, usize, usize)> = Vec::new();
    for (label, key, at) in all {
        let is_same = |&&mut (other, other_key, other_at): &&mut (f64, usize, usize)| {
            let slacks = (coords[key].slack(at), coords[other_key].slack(other_at));
            // The finer grid decides, but a lone label has no cell of its own to go by.
            let has_cells = coords[key].labels.len() > 1 && coords[other_key].labels.len() > 1;
            key != other_key
                && coords[key].same_label(
                    label,
                    other,
                    if has_cells { slacks.0.min(slacks.1) } else { slacks.0.max(slacks.1) },
                )
        };
        match merged.last_mut().filter(is_same) {
            Some(last) if key < last.1 => *last = (label, key, at),
            Some(_) => {}
            None => merged.push((label, key, at)),
        }
        indexes[key][at] = merged.len() - 1;
    }
    (Labels::Numbers(merged.into_iter().map(|(label, ..)| label).collect()), indexes)
}

/// For labels with no order of their own, such as stations: files go by their first labels.
fn merge_as_met(coords: &[Arc<Coord>]) -> (Labels, Vec<Vec<usize>>) {
    let names: Vec<Vec<String>> =
        coords.iter().map(|coord| (0..coord.labels.len()).map(|at| coord.label(at)).collect()).collect();
    let mut order: Vec<usize> = (0..coords.len()).collect();
    let first = |key: usize| names[key].first().map_or("", String::as_str);
    order.sort_by(|&a, &b| text::natural_order(first(a), first(b)));
    let (mut index_of, mut met) = (HashMap::new(), Vec::new());
    let mut indexes = vec![Vec::new(); coords.len()];
    for key in order {
        for (at, name) in names[key].iter().enumerate() {
            let index = *index_of.entry(name).or_insert(met.len());
            if index == met.len() {
                met.push((key, at));
            }
            indexes[key].push(index);
        }
    }
    let numbers: Option<Vec<_>> = coords.iter().map(|coord| coord.labels.numbers()).collect();
    let labels = match numbers {
        Some(numbers) => Labels::Numbers(met.into_iter().map(|(key, at)| numbers[key][at]).collect()),
        None => Labels::Texts(met.into_iter().map(|(key, at)| names[key][at].clone()).collect()),
    };
    (labels, indexes)
}
