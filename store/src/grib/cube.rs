//! Fields laid out as one array, with cfgrib's dimensions, and read a field at a time.

use std::ops::Range;
use std::sync::Arc;

use dunlin_common::pieces::Form;
use dunlin_common::{Coord, Error, Labels, Result, grid};
use serde::{Deserialize, Serialize};

use super::field::{CALENDAR, Field, Level, Timing, hours};
use super::grid::Scanning;
use super::packing::Packed;
use super::{about, attributes, clash};
use crate::file::DataFile;
use crate::source::{Blocks, Source, Variable};
use crate::stored::flat_index;

/// Holes cost a run as much as fields do, and their number can grow as the fourth power of the file's size.
const PLACES_PER_FIELD_MAX: usize = 1000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Cube {
    shape: Vec<usize>,
    /// How many of the dimensions come before the grid's.
    outer: usize,
    scanning: Scanning,
    /// Each field's place along those, in row-major order, and its position in the file. Sorted.
    fields: Vec<(usize, usize, Packed)>,
}

/// A dimension, or a scalar coordinate if all fields agree on it.
struct Axis {
    coord: Coord,
    /// Where each field lies.
    indexes: Vec<usize>,
}

impl Axis {
    fn new(name: &str, attrs: &[(&str, &str)], of_fields: Vec<f64>) -> Self {
        let falls = attrs.contains(&("stored_direction", "decreasing"));
        let order = |a: &f64, b: &f64| if falls { b.total_cmp(a) } else { a.total_cmp(b) };
        let mut labels = of_fields.clone();
        labels.sort_by(order);
        labels.dedup();
        let indexes = of_fields.iter().map(|own| labels.partition_point(|label| order(label, own).is_lt())).collect();
        let mut coord = Coord { attrs: attributes(attrs), ..Coord::along(name, Labels::Numbers(labels)) };
        if coord.shape == [1] {
            (coord.dims, coord.shape) = (Vec::new(), Vec::new());
        }
        Self { coord, indexes }
    }

    fn len(&self) -> usize {
        self.coord.labels.len()
    }
}

/// `fields` has at least one, and no clash.
pub fn assemble(fields: &[&Field]) -> Result<Variable> {
    let first = fields[0];
    let geometry = first.grid.geometry.as_ref().map_err(|error| first.blame(error))?;
    let (mut timings, mut packed) = (Vec::new(), Vec::new());
    for field in fields {
        timings.push(*field.timing.as_ref().map_err(|error| field.blame(error))?);
        let fitting = field.packed.clone().and_then(|packed| packed.check(geometry.points).map(|()| packed));
        packed.push(fitting.map_err(|error| field.blame(&error))?);
    }
    let levels: Vec<&Level> =
        fields.iter().map(|field| field.level.as_ref().expect("what has a time has a level")).collect();

    let numbers: Option<Vec<f64>> = fields.iter().map(|field| Some(field.labels.number? as f64)).collect();
    let number = numbers.map(|numbers| Axis::new("number", &[("standard_name", "realization")], numbers));
    let attrs = [("units", "seconds since 1970-01-01 00:00:00"), ("standard_name", "forecast_reference_time")];
    let mut time = Axis::new("time", &attrs, timings.iter().map(|timing| timing.reference as f64).collect());
    time.coord.calendar = Some(CALENDAR);
    let attrs = [("units", "hours"), ("standard_name", "forecast_period")];
    let step = Axis::new("step", &attrs, timings.iter().map(|timing| hours(timing.end)).collect());
    let level = Axis::new(
        &levels[0].kind,
        &level_attributes(&levels[0].kind),
        levels.iter().map(|level| level.value).collect(),
    );

    let axes: Vec<&Axis> = number.iter().chain([&time, &step, &level]).collect();
    let (mut dims, mut shape): (Vec<String>, Vec<usize>) =
        axes.iter().filter(|axis| axis.len() > 1).map(|axis| (axis.coord.name.clone(), axis.len())).unzip();
    if grid::volume(&shape).is_none_or(|places| places > PLACES_PER_FIELD_MAX * fields.len()) {
        return Err(Error::invalid(format!(
            "{} fields are scattered over {shape:?} along {}, which is over the limit of {PLACES_PER_FIELD_MAX} places for each",
            fields.len(),
            dims.join(", ")
        ))
        .remedy("take one step or one level, with `--where`"));
    }
    let place = |field: usize| flat_index(axes.iter().map(|axis| (axis.indexes[field], axis.len())));
    let mut placed: Vec<_> =
        packed.into_iter().enumerate().map(|(at, packed)| (place(at), fields[at].count, packed)).collect();
    placed.sort_by_key(|(place, ..)| *place);

    let mut coords: Vec<Arc<Coord>> = axes.iter().map(|axis| Arc::new(axis.coord.clone())).collect();
    coords.extend(geometry.coords().map_err(|error| first.blame(&error))?);
    coords
        .extend([time.coord.valid_time(&step.coord), other_side(&level, &levels)].into_iter().flatten().map(Arc::new));
    let outer = dims.len();
    for (dim, len) in geometry.dims() {
        dims.push(dim.into());
        shape.push(len);
    }
    let form =
        Form { variable: clash::title(first), dims, units: first.parameter.units.map(Into::into), ..Form::default() };
    let source = Source::Grib(Cube { shape: shape.clone(), outer, scanning: geometry.scanning(), fields: placed });
    Ok(Variable { form, shape, coords, source, warnings: uneven_ranges(&timings).into_iter().collect() })
}

/// A piece without values, which takes no part when files are fitted together.
pub fn empty(name: &str) -> Variable {
    let form = Form { variable: name.into(), dims: vec!["time".into()], ..Form::default() };
    let coords = vec![Arc::new(Coord::along("time", Labels::Numbers(Vec::new())))];
    let source = Source::Grib(Cube { shape: vec![0], outer: 1, scanning: Scanning(0), fields: Vec::new() });
    Variable { form, shape: vec![0], coords, source, warnings: Vec::new() }
}

fn level_attributes(kind: &str) -> Vec<(&'static str, &'static str)> {
    let pressure = |units| {
        vec![
            ("units", units),
            ("positive", "down"),
            ("standard_name", "air_pressure"),
            ("stored_direction", "decreasing"),
        ]
    };
    let mut attrs = match kind {
        "isobaricInhPa" => pressure("hPa"),
        "isobaricInPa" => pressure("Pa"),
        "heightAboveGround" | "heightAboveSea" => vec![("units", "m"), ("positive", "up")],
        "depthBelowSea" => vec![("units", "m"), ("positive", "down")],
        "theta" => vec![("units", "K"), ("positive", "up")],
        // The units of most others differ between the editions.
        _ => Vec::new(),
    };
    attrs.push(("axis", "Z"));
    attrs
}

/// For layers, the side that does not label them, by which files with other layers are noticed.
fn other_side(axis: &Axis, levels: &[&Level]) -> Option<Coord> {
    let layer = levels.iter().find(|level| level.top != level.bottom)?;
    let is_by_top = layer.value == layer.top;
    let mut sides = vec![0.0; axis.len()];
    for (level, &index) in levels.iter().zip(&axis.indexes) {
        sides[index] = if is_by_top { level.bottom } else { level.top };
    }
    let (dims, shape) = (axis.coord.dims.clone(), axis.coord.shape.clone());
    Some(Coord {
        dims,
        shape,
        ..Coord::along(if is_by_top { "bottomLevel" } else { "topLevel" }, Labels::Numbers(sides))
    })
}

/// Running totals and equal periods are both usual. A mixture seldom is what was meant.
fn uneven_ranges(timings: &[Timing]) -> Option<String> {
    let mut ranges = timings.iter().filter(|timing| timing.start != timing.end);
    let first = ranges.next()?;
    ranges.clone().find(|other| other.start != first.start)?;
    let other = ranges.find(|other| other.end - other.start != first.end - first.start)?;
    let [a, b] = [first, other].map(|timing| format!("{}-{}", hours(timing.start), hours(timing.end)));
    Some(format!(
        "the fields cover periods of different lengths, such as hours {a} and {b}; `--where lengthOfTimeRange=HOURS` keeps one length"
    ))
}

impl Cube {
    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }
}

impl Blocks for &Cube {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn count(&self) -> usize {
        self.shape[..self.outer].iter().product()
    }

    fn region(&self, mut block: usize) -> Vec<Range<usize>> {
        let mut region: Vec<_> = self.shape.iter().map(|&len| 0..len).collect();
        for range in region[..self.outer].iter_mut().rev() {
            let at = block % range.end;
            block /= range.end;
            *range = at..at + 1;
        }
        region
    }

    fn read(&self, file: &DataFile, block: usize, values: &mut [f64]) -> Result<()> {
        match self.fields.binary_search_by_key(&block, |(place, ..)| *place) {
            Ok(at) => {
                let (_, count, packed) = &self.fields[at];
                packed.read(file, values).map_err(|error| about(format!("field {count}"), &error))?;
                self.scanning.straighten(values, self.shape[self.shape.len() - 1]);
            }
            Err(_) => values.fill(f64::NAN),
        }
        Ok(())
    }
}
