//! Reductions over dimensions, of arrays in memory and of pieces that arrive block by block.

mod blocks;
mod loops;
mod rules;
mod segments;
mod tally;

use std::ops::Range;
use std::sync::Arc;

use dunlin_common::pieces::PieceReader;
use dunlin_common::units::{self, Units};
use dunlin_common::{Array, Error, Grid, Result, Value, grid};

use crate::matrices::factor;
use crate::{Args, cellwise, moments};
pub use blocks::Values;
use blocks::{Piece, Region, Stretches};
use rules::Spread;
pub use rules::present;
use tally::{Kind, Pass, Tally};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    Sum,
    Count,
    Mean,
    Min,
    Max,
    Std,
    Moments,
    /// It needs whole rows, so it takes a pass of its own.
    Qr,
}

/// Computes several reductions of one piece in one pass over its blocks, then finishes the reader.
///
/// Each comes with its call's arguments after `x`. `grid` has the reader's shape and order. An
/// error comes with the index of the reduction at fault, if it is the fault of one.
pub fn reduce_blocks(
    reader: &dyn PieceReader,
    grid: &Grid,
    units: Option<&Arc<str>>,
    wanted: &[(Reduction, &[Option<Value>])],
) -> Result<Vec<Value>, (Option<usize>, Error)> {
    if reader.shape() != grid.shape {
        let message = format!("the piece has the shape {:?}, but was listed as {:?}", reader.shape(), grid.shape);
        return Err((None, Error::internal(message)));
    }
    if let Some(at) = wanted.iter().position(|(reduction, _)| *reduction == Reduction::Qr) {
        let factor =
            factor::of_blocks(reader, grid, &units.cloned(), wanted[at].1).map_err(|error| (Some(at), error))?;
        let mut values = match &[&wanted[..at], &wanted[at + 1..]].concat()[..] {
            [] => reader.finish().map(|()| Vec::new()).map_err(|error| (None, error))?,
            others => reduce_blocks(reader, grid, units, others)
                .map_err(|(culprit, error)| (culprit.map(|index| index + usize::from(index >= at)), error))?,
        };
        values.insert(at, factor);
        return Ok(values);
    }
    let (mut requests, mut passes, mut pass_of) = (Vec::<Request>::new(), Vec::new(), Vec::new());
    for (index, &(reduction, args)) in wanted.iter().enumerate() {
        let (mut request, pass) = Request::parse(grid, reduction, args).map_err(|error| (Some(index), error))?;
        if let Some(earlier) = requests.iter().find(|earlier| earlier.grid.dims == request.grid.dims) {
            request.grid = earlier.grid.clone();
        }
        requests.push(request);
        pass_of.push(passes.iter().position(|known| *known == pass).unwrap_or_else(|| {
            passes.push(pass);
            passes.len() - 1
        }));
    }
    let tallies = segments::accumulate(&Piece(reader), &grid.shape, &passes).map_err(|error| (None, error))?;
    reader.finish().map_err(|error| (None, error))?;
    let units = units.cloned();
    let results = requests.iter().zip(pass_of).map(|(request, pass)| request.finish(&tallies[pass], &units));
    results.enumerate().map(|(index, result)| result.map_err(|error| (Some(index), error))).collect()
}

pub fn reduce_array(x: &Array, reduction: Reduction, args: &[Option<Value>]) -> Result<Value> {
    if reduction == Reduction::Qr {
        return factor::of_array(x, args);
    }
    let (request, pass) = Request::parse(x.grid(), reduction, args)?;
    request.run(pass, &x.grid().shape, Values::Stored(x.values()), &x.units)
}

/// The sum over some axes of values that are computed as they are needed.
pub fn sum(grid: &Grid, axes: &[usize], values: Values, units: &Units) -> Result<Value> {
    let (request, pass) = Request::new(grid, Reduction::Sum, axes, 0.0)?;
    request.run(pass, &grid.shape, values, units)
}

pub fn axes(grid: &Grid, dims: &Value) -> Result<Vec<usize>> {
    dims.dims()?.into_iter().map(|dim| grid.require_axis(dim)).collect()
}

/// One reduction, with its arguments checked.
struct Request {
    reduction: Reduction,
    ddof: f64,
    /// Of the result.
    grid: Arc<Grid>,
    cells: usize,
}

impl Request {
    fn parse(grid: &Grid, reduction: Reduction, args: &[Option<Value>]) -> Result<(Self, Pass)> {
        if args.len() > 1 + usize::from(reduction == Reduction::Std) {
            return Err(Error::invalid("the reduction has too many arguments"));
        }
        let args = Args(args);
        let axes = args.optional(0).map_or_else(|| Ok((0..grid.dims.len()).collect()), |dims| axes(grid, dims))?;
        let ddof = args.optional(1).map_or(Ok(0.0), Value::number)?;
        if !(0.0..f64::INFINITY).contains(&ddof) {
            return Err(Error::invalid(format!("`ddof` is {ddof}")).remedy("use 0 for a population, or 1 for a sample"));
        }
        Self::new(grid, reduction, &axes, ddof)
    }

    fn new(grid: &Grid, reduction: Reduction, axes: &[usize], ddof: f64) -> Result<(Self, Pass)> {
        let result = grid.without(axes);
        let cells = grid::allocatable(&result.shape)?;
        let mut strides = vec![0; grid.shape.len()];
        let mut stride = 1usize;
        for axis in (0..strides.len()).rev().filter(|axis| !axes.contains(axis)) {
            strides[axis] = stride;
            stride = stride.saturating_mul(grid.shape[axis]);
        }
        let pass = Pass { kind: reduction.kind(), strides, cells };
        Ok((Self { reduction, ddof, grid: result.into(), cells }, pass))
    }

    fn run(&self, pass: Pass, shape: &[usize], values: Values, units: &Units) -> Result<Value> {
        match values {
            _ if shape.contains(&0) => self.finish(&[], units),
            Values::Stored(values) if values.len() < segments::SEGMENT_VALUES_MIN => {
                let mut tally = Tally::new(pass.kind, 0..pass.cells);
                tally.add(&pass, &shape.iter().map(|&len| 0..len).collect::<Region>(), values);
                self.finish(&[tally], units)
            }
            values => {
                // An array without dimensions is walked as one of a single cell.
                let shape = if shape.is_empty() { &[1] } else { shape };
                self.finish(&segments::accumulate(&Stretches::new(shape, values), shape, &[pass])?[0], units)
            }
        }
    }

    fn finish(&self, tallies: &[Tally], units: &Units) -> Result<Value> {
        match self.reduction {
            Reduction::Qr => unreachable!("it makes no request"),
            Reduction::Sum => self.array(tallies, units, |[_, sum]| sum),
            Reduction::Count => self.array(tallies, &None, |[n, _]| n),
            Reduction::Mean => self.array(tallies, units, |[n, sum]| sum / n),
            Reduction::Min | Reduction::Max => self.array(tallies, units, |[best]| best),
            Reduction::Std => self.array(tallies, units, |state| {
                let freedom = state[0] - self.ddof;
                if freedom > 0.0 { (Spread::m2(state) / freedom).sqrt() } else { f64::NAN }
            }),
            Reduction::Moments => Ok(moments::record([
                self.array(tallies, &None, |[n, _, _, _]| n)?,
                self.array(tallies, units, Spread::mean)?,
                self.array(tallies, units, |[n, pivot, sum, _]| moments::rounding(pivot, sum / n))?,
                self.array(tallies, &units::power(units, 2), Spread::m2)?,
            ])),
        }
    }

    fn array<const N: usize>(
        &self,
        tallies: &[Tally],
        units: &Units,
        statistic: impl Fn([f64; N]) -> f64 + Sync,
    ) -> Result<Value> {
        let mut values = vec![0.0; self.cells];
        cellwise::fill_parts(&mut values, &|start, part| {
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

impl Reduction {
    fn kind(self) -> Kind {
        match self {
            Self::Sum | Self::Count | Self::Mean | Self::Qr => Kind::Total,
            Self::Min => Kind::Least,
            Self::Max => Kind::Greatest,
            Self::Std | Self::Moments => Kind::Spread,
        }
    }
}
