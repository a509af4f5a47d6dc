//! One call of a reduction: its arguments checked, and its result read from the states.

use std::ops::Range;
use std::sync::Arc;

use dunlin_common::units::{self, Units};
use dunlin_common::{Array, Coord, Error, Grid, Labels, Result, Value, grid};

use super::pass::{Companion, Grouped, Pass};
use super::rules::{Paired, Spread, present};
use super::tally::{Kind, Tally};
use super::{Reduction, axes};
use crate::groups::{self, Groups};
use crate::{Args, cellwise, moments, weights};

const BIN: &str = "bin";
/// Far more than a picture can show.
const BINS_MAX: f64 = 1e6;

/// A call's arguments after `x`, by their meaning.
pub struct Options<'a> {
    /// Those that only this reduction has.
    own: &'a [Option<Value>],
    dim: Option<&'a Value>,
    pub by: Option<&'a str>,
    weights: Option<&'a Value>,
    pub partner: Option<Array>,
}

impl<'a> Options<'a> {
    pub fn read(reduction: Reduction, args: &'a [Option<Value>]) -> Result<Self> {
        let (own, dim, by) = match reduction {
            Reduction::Std => (1..2, 0, 2),
            Reduction::Comoments | Reduction::Above | Reduction::Below => (0..1, 1, 2),
            Reduction::Histogram => (0..3, 3, 4),
            _ => (0..0, 0, 1),
        };
        let (own, all) = (args.get(own).unwrap_or_default(), Args(args));
        let is_lacking = dim > 0 && own.iter().flatten().count() < dim;
        if args.len() > by + 2 || is_lacking {
            return Err(Error::invalid("the arguments do not fit the reduction"));
        }
        let partner = all.optional(0).filter(|_| matches!(reduction.kind(), Kind::Paired | Kind::Beyond));
        Ok(Self {
            own,
            dim: all.optional(dim),
            by: groups::wanted(all.optional(by))?,
            weights: all.optional(by + 1).filter(|weights| !cellwise::is_plain(weights) || weights.number() != Ok(1.0)),
            partner: partner.map(Value::array).transpose()?,
        })
    }
}

pub struct Request {
    reduction: Reduction,
    ddof: f64,
    /// Of the result.
    pub grid: Arc<Grid>,
    cells: usize,
    /// Those of `x`, of its partner, and of the weights.
    units: [Units; 3],
}

impl Request {
    /// `groups` are those of `options.by`.
    pub fn parse(
        grid: &Arc<Grid>,
        units: &Units,
        reduction: Reduction,
        options: &Options,
        groups: Option<Arc<Groups>>,
    ) -> Result<(Self, Pass)> {
        let mut reduced = options.dim.map_or_else(|| Ok((0..grid.dims.len()).collect()), |dims| axes(grid, dims))?;
        let key_dims = groups.iter().flat_map(|groups| &groups.key().dims);
        reduced.extend(key_dims.filter_map(|dim| grid.axis(dim)));
        let edges = if reduction == Reduction::Histogram { edges(Args(options.own))? } else { Vec::new() };
        let (mut request, mut pass) = Self::new(grid, units, reduction, &reduced, edges)?;
        if let (Reduction::Std, Some(ddof)) = (reduction, Args(options.own).optional(0)) {
            request.ddof = ddof.number()?;
            if !(0.0..f64::INFINITY).contains(&request.ddof) {
                return Err(Error::invalid(format!("`ddof` is {}", request.ddof))
                    .remedy("use 0 for a population, or 1 for a sample"));
            }
        }
        if let Some(groups) = groups {
            let key = groups.key();
            let stride = |dim: &String| key.axis(dim).map_or(0, |axis| key.shape[axis + 1..].iter().product());
            let last = grid.dims.iter().rposition(|dim| key.axis(dim).is_some()).unwrap_or(0);
            let strides = grid.dims[..=last].iter().map(stride).collect();
            request.grid = Grid::clone(&request.grid).behind(&groups.grid)?.into();
            request.cells = grid::allocatable(&request.grid.shape)?;
            pass.grouped = Some(Grouped { groups, strides, cells: pass.cells });
            pass.cells = request.cells;
        }
        if let Some(partner) = &options.partner {
            if pass.kind == Kind::Beyond {
                units::shared(units, &partner.units)?;
            }
            request.units[1].clone_from(&partner.units);
            pass.partner = Some(Companion::new(partner.clone(), grid)?);
        }
        if let Some(weights) = options.weights.map(Value::array).transpose()? {
            weights::check_values(weights.values())?;
            request.units[2].clone_from(&weights.units);
            pass.weights = Some(Companion::new(weights, grid)?);
        }
        Ok((request, pass))
    }

    pub fn new(
        grid: &Grid,
        units: &Units,
        reduction: Reduction,
        axes: &[usize],
        edges: Vec<f64>,
    ) -> Result<(Self, Pass)> {
        let mut result = grid.without(axes);
        if !edges.is_empty() {
            add_bins(&mut result, &edges, units)?;
        }
        let cells = grid::allocatable(&result.shape)?;
        let mut strides = vec![0; grid.shape.len()];
        let mut stride = edges.len().saturating_sub(1).max(1);
        for axis in (0..strides.len()).rev().filter(|axis| !axes.contains(axis)) {
            strides[axis] = stride;
            stride = stride.saturating_mul(grid.shape[axis]);
        }
        let pass = Pass { kind: reduction.kind(), strides, cells, grouped: None, partner: None, weights: None, edges };
        Ok((Self { reduction, ddof: 0.0, grid: result.into(), cells, units: [units.clone(), None, None] }, pass))
    }

    pub fn finish(&self, tallies: &[Tally]) -> Result<Value> {
        let [units, partner, weights] = &self.units;
        match self.reduction {
            Reduction::Qr => unreachable!("it makes no request"),
            Reduction::Sum => self.array(tallies, &units::product(units, weights), |[_, sum]| sum),
            Reduction::Count | Reduction::Histogram | Reduction::Above => self.array(tallies, weights, |[n, _]| n),
            Reduction::Below => self.array(tallies, weights, |[_, n]| n),
            Reduction::Mean => self.array(tallies, units, |[n, sum]| sum / n),
            Reduction::Min | Reduction::Max => self.array(tallies, units, |[best]| best),
            Reduction::Std => self.array(tallies, units, |state| {
                let freedom = state[0] - self.ddof;
                if freedom > 0.0 { (Spread::m2(state) / freedom).sqrt() } else { f64::NAN }
            }),
            Reduction::Moments => self.moments(tallies, units, |state| state),
            Reduction::Comoments => Ok(moments::paired_record([
                self.moments(tallies, units, Paired::of_x)?,
                self.moments(tallies, partner, Paired::of_y)?,
                self.array(tallies, &units::product(units, partner), Paired::cross)?,
            ])),
        }
    }

    /// For a plain total in which each cell has one value, as in a file of one day or one member.
    pub fn finish_lone(&self, values: &[f64]) -> Result<Value> {
        let each = |start: usize, part: &mut [f64]| match self.reduction {
            Reduction::Count => cellwise::apply([&values[start..]], part, &|[x]| present(x, 1.0)),
            Reduction::Sum => cellwise::apply([&values[start..]], part, &|[x]| present(x, x + 0.0)),
            _ => cellwise::apply([&values[start..]], part, &|[x]| x + 0.0),
        };
        let units = match self.reduction {
            Reduction::Count => None,
            Reduction::Sum => units::product(&self.units[0], &None),
            _ => self.units[0].clone(),
        };
        Array::new(self.grid.clone(), cellwise::filled(self.cells, &each), units).map(Value::Array)
    }

    fn moments<const N: usize>(
        &self,
        tallies: &[Tally],
        units: &Units,
        spread: impl Fn([f64; N]) -> [f64; 4] + Sync,
    ) -> Result<Value> {
        let low = |[n, pivot, sum, _]: [f64; 4]| moments::rounding(pivot, sum / n);
        Ok(moments::record([
            self.array(tallies, &None, |state| spread(state)[0])?,
            self.array(tallies, units, |state| Spread::mean(spread(state)))?,
            self.array(tallies, units, |state| low(spread(state)))?,
            self.array(tallies, &units::power(units, 2), |state| Spread::m2(spread(state)))?,
        ]))
    }

    fn array<const N: usize>(
        &self,
        tallies: &[Tally],
        units: &Units,
        statistic: impl Fn([f64; N]) -> f64 + Sync,
    ) -> Result<Value> {
        let values = cellwise::filled(self.cells, &|start, part| {
            let cells = start..start + part.len();
            let mut touching = tallies.iter().filter(|tally| overlap(&tally.cells, &cells));
            match (touching.next(), touching.next()) {
                (Some(only), None) if only.cells.start <= start && cells.end <= only.cells.end => {
                    only.read(start, part, &statistic);
                }
                _ => {
                    let mut merged = Tally::new(self.reduction.kind(), cells.clone());
                    tallies.iter().for_each(|tally| merged.absorb(tally));
                    merged.read(start, part, &statistic);
                }
            }
        });
        Array::new(self.grid.clone(), values, units.clone()).map(Value::Array)
    }
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}

/// From `(bins, low, high)`. A range of no width is widened by a half on each side.
fn edges(args: Args) -> Result<Vec<f64>> {
    let [bins, low, high] = args.first().map(Value::number);
    let (bins, low, high) = (bins?, low?, high?);
    if !(1.0..=BINS_MAX).contains(&bins) || bins.fract() != 0.0 {
        return Err(
            Error::invalid(format!("`bins` is {bins}")).remedy(format!("use a whole number from 1 to {BINS_MAX}"))
        );
    }
    if !(0.0..f64::INFINITY).contains(&(high - low)) {
        return Err(Error::invalid(format!("bins cannot reach from {low} to {high}"))
            .remedy("give finite numbers for `low` and `high`, the lesser first"));
    }
    let (low, high) = if low == high { (low - 0.5, high + 0.5) } else { (low, high) };
    let width = (high - low) / bins;
    Ok((0..bins as usize).map(|bin| low + bin as f64 * width).chain([high]).collect())
}

fn add_bins(grid: &mut Grid, edges: &[f64], units: &Units) -> Result<()> {
    let bins = edges.len() - 1;
    let middles = edges.windows(2).map(|ends| ends[0].midpoint(ends[1])).collect();
    grid.dims.push(BIN.into());
    grid.shape.push(bins);
    for (name, labels) in [(BIN, middles), ("bin_low", edges[..bins].to_vec()), ("bin_high", edges[1..].to_vec())] {
        let attrs = units.iter().map(|units| ("units".into(), units.to_string())).collect();
        grid.coords.retain(|coord| coord.name != name);
        grid.coords.push(Arc::new(Coord { name: name.into(), attrs, ..Coord::along(BIN, Labels::Numbers(labels)) }));
    }
    grid.check()
}
