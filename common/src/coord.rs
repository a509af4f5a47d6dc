//! Coordinates: the labels along an array's dimensions.

use std::borrow::Cow;
use std::ops::Range;

use ndarray::{ArrayViewD, Axis, Slice};
use serde::{Deserialize, Serialize};

use crate::calendar::{Calendar, GREGORIAN_START_SECONDS};
use crate::{codec, grid, units};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Labels {
    Numbers(#[serde(with = "codec::steps")] Vec<f64>),
    Texts(Vec<String>),
    /// Row numbers, for a dimension along which pieces without coordinates were joined.
    Positions(Range<usize>),
}

/// A coordinate variable: a dimension's own (named as it is), an auxiliary one, or a scalar.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Coord {
    pub name: String,
    pub dims: Vec<String>,
    pub shape: Vec<usize>,
    /// In row-major order.
    pub labels: Labels,
    /// Set for times, whose labels are then seconds since 1970 in this calendar.
    pub calendar: Option<Calendar>,
    /// For a time with at most one dimension: empty, or each label's start and end in turn.
    #[serde(with = "codec::steps")]
    pub bounds: Vec<f64>,
    /// Text attributes to write back, such as `units` (for a time, as its file had them).
    pub attrs: Vec<(String, String)>,
}

/// Grids match if they agree to this fraction of a cell.
const CELL_FRACTION: f64 = 1e-3;

impl Labels {
    pub fn len(&self) -> usize {
        match self {
            Self::Numbers(numbers) => numbers.len(),
            Self::Texts(texts) => texts.len(),
            Self::Positions(range) => range.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The same for equal labels, and quick to take.
    pub fn sketch(&self) -> (usize, Option<u64>, Option<&String>) {
        match self {
            Self::Numbers(numbers) => (numbers.len(), numbers.first().map(|first| first.to_bits()), None),
            Self::Texts(texts) => (texts.len(), None, texts.first()),
            Self::Positions(range) => (range.len(), None, None),
        }
    }

    pub fn numbers(&self) -> Option<Cow<'_, [f64]>> {
        match self {
            Self::Numbers(numbers) => Some(Cow::Borrowed(numbers)),
            Self::Positions(range) => Some(range.clone().map(|i| i as f64).collect()),
            Self::Texts(_) => None,
        }
    }
}

impl Coord {
    /// A dimension's own coordinate, with no attributes.
    pub fn along(dim: &str, labels: Labels) -> Self {
        Self {
            name: dim.into(),
            dims: vec![dim.into()],
            shape: vec![labels.len()],
            labels,
            calendar: None,
            bounds: Vec::new(),
            attrs: Vec::new(),
        }
    }

    pub fn is_own(&self) -> bool {
        matches!(&self.dims[..], [dim] if *dim == self.name)
    }

    pub fn axis(&self, dim: &str) -> Option<usize> {
        self.dims.iter().position(|name| name == dim)
    }

    pub fn attr(&self, name: &str) -> Option<&str> {
        self.attrs.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn is_well_formed(&self) -> bool {
        let bounds_fit = self.bounds.is_empty() || (self.dims.len() <= 1 && self.bounds.len() == 2 * self.labels.len());
        self.dims.len() == self.shape.len() && grid::volume(&self.shape) == Some(self.labels.len()) && bounds_fit
    }

    /// The numbers that date or place its cells: the middles of its bounds, or else its labels.
    pub fn middles(&self) -> Option<Cow<'_, [f64]>> {
        let labels = self.labels.numbers()?;
        if self.bounds.is_empty() {
            return Some(labels);
        }
        let middle = |([start, end], &label): (&[f64; 2], &f64)| {
            Some((start + end) / 2.0).filter(|middle| middle.is_finite()).unwrap_or(label)
        };
        Some(self.bounds.as_chunks().0.iter().zip(&*labels).map(middle).collect())
    }

    /// For forecasts from these times, the `valid_time` of each step, if those are in hours. One time
    /// and step have none, since files would then be joined along it.
    pub fn valid_time(&self, step: &Self) -> Option<Self> {
        let (times, steps) = (self.labels.numbers()?, step.labels.numbers()?);
        let (dims, shape) = ([&self.dims[..], &step.dims].concat(), [&self.shape[..], &step.shape].concat());
        let is_forecast = self.calendar.is_some() && units::same(step.attr("units")?, "hours");
        if !is_forecast || dims.is_empty() || step.dims.iter().any(|dim| self.dims.contains(dim)) {
            return None;
        }
        crate::grid::allocatable(&shape).ok()?;
        let labels = times.iter().flat_map(|time| steps.iter().map(move |step| time + (step * 3600.0).round()));
        let attrs = vec![("units".into(), self.attr("units")?.into()), ("standard_name".into(), "time".into())];
        Some(Self {
            name: "valid_time".into(),
            attrs,
            ..self.relabelled(dims, shape, Labels::Numbers(labels.collect()))
        })
    }

    pub fn is_latitude(&self) -> bool {
        self.is_geographic("degrees_north", ["latitude", "lat"])
    }

    pub fn is_longitude(&self) -> bool {
        self.is_geographic("degrees_east", ["longitude", "lon"])
    }

    /// Whether they are the same longitudes, whichever way each numbers them.
    pub fn has_meridians_of(&self, other: &Self) -> bool {
        let (Some(ours), Some(theirs)) = (self.labels.numbers(), other.labels.numbers()) else { return false };
        let is_same = |(a, b): (&f64, &f64)| self.same_label(*a, b + 360.0 * ((a - b) / 360.0).round(), 1e-4);
        self.dims == other.dims && self.shape == other.shape && ours.iter().zip(&*theirs).all(is_same)
    }

    /// By CF's units or standard name; or by its own name, unless its units say otherwise.
    fn is_geographic(&self, degrees: &str, names: [&str; 2]) -> bool {
        let units = self.attr("units").unwrap_or("degree");
        let is_named = self.attr("standard_name") == Some(names[0]) || names.contains(&&*self.name.to_lowercase());
        matches!(self.labels, Labels::Numbers(_))
            && (units::same(units, degrees) || (is_named && units.starts_with("deg")))
    }

    /// One label as a person would write it.
    pub fn label(&self, index: usize) -> String {
        match (&self.labels, self.calendar) {
            (Labels::Numbers(times), Some(calendar)) => calendar.format(times[index]),
            (Labels::Numbers(numbers), None) => numbers[index].to_string(),
            (Labels::Texts(texts), _) => texts[index].clone(),
            (Labels::Positions(range), _) => (range.start + index).to_string(),
        }
    }

    /// The first and last label, for messages.
    pub fn extent(&self) -> String {
        match self.labels.len() {
            0 => "nothing".into(),
            1 => self.label(0),
            len => format!("{} to {} ({len} values)", self.label(0), self.label(len - 1)),
        }
    }

    pub fn slice(&self, axis: usize, range: Range<usize>) -> Self {
        if let Labels::Positions(all) = &self.labels {
            let labels = Labels::Positions(all.start + range.start..all.start + range.end);
            return self.relabelled(self.dims.clone(), vec![range.len()], labels);
        }
        let order: Vec<usize> = (0..self.dims.len()).collect();
        self.rearranged(Some((axis, range.into())), &order)
    }

    /// These stretches of one axis, put end to end.
    pub fn pick(&self, axis: usize, stretches: &[Range<usize>]) -> Self {
        if let [only] = stretches {
            return self.slice(axis, only.clone());
        }
        let labels = match &self.labels {
            Labels::Texts(texts) => Labels::Texts(grid::pick(texts, &self.shape, axis, stretches)),
            numeric => {
                Labels::Numbers(grid::pick(&numeric.numbers().unwrap_or_default(), &self.shape, axis, stretches))
            }
        };
        let mut shape = self.shape.clone();
        shape[axis] = stretches.iter().map(Range::len).sum();
        let bounds = grid::pick(&self.bounds, &[self.labels.len(), 2], 0, stretches);
        Self { bounds, ..self.relabelled(self.dims.clone(), shape, labels) }
    }

    pub fn reversed(&self, axis: usize) -> Self {
        let order: Vec<usize> = (0..self.dims.len()).collect();
        self.rearranged(Some((axis, Slice::new(0, None, -1))), &order)
    }

    /// With its dimensions in the order that they have in `dims`.
    pub fn transposed(&self, dims: &[String]) -> Self {
        let mut order: Vec<usize> = (0..self.dims.len()).collect();
        order.sort_by_key(|&axis| dims.iter().position(|dim| *dim == self.dims[axis]));
        self.rearranged(None, &order)
    }

    fn rearranged(&self, slice: Option<(usize, Slice)>, order: &[usize]) -> Self {
        fn pick<T: Clone>(
            items: &[T],
            shape: &[usize],
            slice: Option<(usize, Slice)>,
            order: &[usize],
        ) -> (Vec<usize>, Vec<T>) {
            let mut view = ArrayViewD::from_shape(shape, items).expect("a coordinate fills its shape");
            if let Some((axis, slice)) = slice {
                view.slice_axis_inplace(Axis(axis), slice);
            }
            let view = view.permuted_axes(order);
            (view.shape().to_vec(), view.as_slice().map_or_else(|| view.iter().cloned().collect(), <[T]>::to_vec))
        }
        let (shape, labels) = match &self.labels {
            Labels::Texts(texts) => {
                let (shape, texts) = pick(texts, &self.shape, slice, order);
                (shape, Labels::Texts(texts))
            }
            numeric => {
                let (shape, numbers) = pick(&numeric.numbers().unwrap_or_default(), &self.shape, slice, order);
                (shape, Labels::Numbers(numbers))
            }
        };
        let bounds = match self.bounds.as_chunks::<2>().0 {
            [] => Vec::new(),
            pairs => pick(pairs, &self.shape, slice, order).1.into_flattened(),
        };
        Self { bounds, ..self.relabelled(order.iter().map(|&axis| self.dims[axis].clone()).collect(), shape, labels) }
    }

    /// The same name, calendar and attributes on other labels, which have no bounds.
    pub fn relabelled(&self, dims: Vec<String>, shape: Vec<usize>, labels: Labels) -> Self {
        let (name, attrs) = (self.name.clone(), self.attrs.clone());
        Self { name, dims, shape, labels, calendar: self.calendar, bounds: Vec::new(), attrs }
    }

    /// Whether equal labels would mean the same: the units and calendars agree.
    pub fn is_comparable(&self, other: &Self) -> bool {
        let is_text = |coord: &Self| matches!(coord.labels, Labels::Texts(_));
        let same_scale = match (self.calendar, other.calendar, self.attr("units"), other.attr("units")) {
            (Some(ours), Some(theirs), ..) => ours == theirs || (self.is_gregorian() && other.is_gregorian()),
            (None, None, Some(ours), Some(theirs)) => {
                units::same(ours, theirs) || (ours.starts_with("degree") && theirs.starts_with("degree"))
            }
            (ours, theirs, ..) => ours == theirs,
        };
        same_scale && is_text(self) == is_text(other)
    }

    /// Since 1582 the standard and proleptic calendars are one, and writers name it either way.
    fn is_gregorian(&self) -> bool {
        matches!(self.calendar, Some(Calendar::Standard | Calendar::ProlepticGregorian))
            && self.labels.numbers().is_some_and(|times| times.iter().all(|&time| time >= GREGORIAN_START_SECONDS))
    }

    /// How the labels are to be read, for messages.
    pub fn scale(&self) -> String {
        match (self.calendar, &self.labels, self.attr("units")) {
            (Some(calendar), ..) => format!("in the {} calendar", calendar.name()),
            (None, Labels::Texts(_), _) => "as text".into(),
            (None, _, Some(units)) => format!("in {units}"),
            (None, _, None) => "without units".into(),
        }
    }

    /// Whether both label the same points in the same order, to a thousandth of a cell.
    pub fn matches(&self, other: &Self) -> bool {
        if std::ptr::eq(self, other) {
            return true;
        }
        if self.dims != other.dims || self.shape != other.shape || !self.is_comparable(other) {
            return false;
        }
        if self.labels == other.labels {
            return true;
        }
        let (Some(ours), Some(theirs)) = (self.labels.numbers(), other.labels.numbers()) else {
            return false;
        };
        (0..ours.len()).all(|i| self.same_label(ours[i], theirs[i], self.slack(i)))
    }

    /// How far another file's label may lie from this one and still mean the same point.
    pub fn slack(&self, index: usize) -> f64 {
        let Labels::Numbers(numbers) = &self.labels else { return 0.0 };
        let mut stride = 1;
        let mut cell: f64 = 0.0;
        for &len in self.shape.iter().rev() {
            let at = index / stride % len;
            let neighbours = [(at > 0).then(|| index - stride), (at + 1 < len).then(|| index + stride)];
            let gaps = neighbours.into_iter().flatten().map(|other| (numbers[other] - numbers[index]).abs());
            cell = cell.max(gaps.reduce(f64::min).unwrap_or(0.0));
            stride *= len;
        }
        // A lone time has no cell, but "days since" in float64 is only good to some microseconds.
        let clock_seconds = if self.calendar.is_some() && cell == 0.0 { 1e-3 } else { 0.0 };
        CELL_FRACTION * cell + clock_seconds
    }

    /// Whether two of its kind of label mean the same point: within `slack`, or but for rounding.
    pub fn same_label(&self, a: f64, b: f64, slack: f64) -> bool {
        let rounded = |fine: f64, coarse: f64| fine.abs() < 1e6 && f64::from(fine as f32) == coarse;
        if a.fract() == 0.0 && b.fract() == 0.0 && self.calendar.is_none() {
            // Station numbers, dates and levels: however wide the gaps, a neighbour is another one.
            return a == b;
        }
        a == b
            || (a - b).abs() <= slack.max(1e-13 * a.abs().max(1.0))
            || (self.calendar.is_none() && (rounded(a, b) || rounded(b, a)))
            || (a.is_nan() && b.is_nan())
    }
}
