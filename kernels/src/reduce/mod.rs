//! Reductions over dimensions, of arrays in memory and of pieces that arrive block by block.

mod blocks;
mod loops;
mod pass;
mod request;
mod rules;
mod segments;
mod tally;

use std::sync::Arc;

use dunlin_common::pieces::PieceReader;
use dunlin_common::units::Units;
use dunlin_common::{Array, Error, Grid, Layout, Result, Value, grid};

use crate::cellwise::Aligned;
use crate::groups::{self, Groups};
use crate::matrices::factor;
pub use blocks::Values;
use blocks::{Piece, Stretches};
use pass::Pass;
use request::{Options, Request};
pub use rules::present;
use tally::{Kind, Tally};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    Sum,
    Count,
    Mean,
    Min,
    Max,
    Std,
    Moments,
    Comoments,
    Above,
    Below,
    Histogram,
    /// It needs whole rows, so it takes a pass of its own.
    Qr,
}

/// Whether a reduction, with its call's arguments after `x`, can take a piece block by block.
pub fn streams(grid: &Grid, reduction: Reduction, args: &[Option<Value>]) -> bool {
    reduction == Reduction::Qr
        || Options::read(reduction, args).is_ok_and(|options| {
            options.by.is_none_or(|by| groups::key_column(grid, by).is_none()) && !outgrows(&options, grid)
        })
}

/// Whether the second operand has a dimension that the first lacks.
fn outgrows(options: &Options, grid: &Grid) -> bool {
    options.partner.iter().flat_map(|partner| &partner.grid().dims).any(|dim| grid.axis(dim).is_none())
}

/// Computes several reductions of one piece in one pass over its blocks, then finishes the reader.
///
/// Each comes with its call's arguments after `x`, and [`streams`]. `layout` has the reader's shape
/// and order. An error comes with the index of the reduction at fault, if it is the fault of one.
pub fn reduce_blocks(
    reader: &dyn PieceReader,
    layout @ Layout { grid, units }: &Layout,
    wanted: &[(Reduction, &[Option<Value>])],
) -> Result<Vec<Value>, (Option<usize>, Error)> {
    if reader.shape() != grid.shape {
        let message = format!("the piece has the shape {:?}, but was listed as {:?}", reader.shape(), grid.shape);
        return Err((None, Error::internal(message)));
    }
    if let Some(at) = wanted.iter().position(|(reduction, _)| *reduction == Reduction::Qr) {
        let factor = factor::of_blocks(reader, grid, units, wanted[at].1).map_err(|error| (Some(at), error))?;
        let mut values = match &[&wanted[..at], &wanted[at + 1..]].concat()[..] {
            [] => reader.finish().map(|()| Vec::new()).map_err(|error| (None, error))?,
            others => reduce_blocks(reader, layout, others)
                .map_err(|(culprit, error)| (culprit.map(|index| index + usize::from(index >= at)), error))?,
        };
        values.insert(at, factor);
        return Ok(values);
    }
    let (mut requests, mut passes, mut pass_of) = (Vec::<Request>::new(), Vec::<Pass>::new(), Vec::new());
    for (index, &(reduction, args)) in wanted.iter().enumerate() {
        let parsed = Options::read(reduction, args).and_then(|options| {
            let groups = options.by.map(|by| {
                let mut known = passes.iter().flat_map(|pass| &pass.grouped).map(|grouped| &grouped.groups);
                let known = known.find(|groups| groups.grid.dims == [by]).cloned();
                known.map_or_else(|| Groups::of(grid, by).map(Arc::new), Ok)
            });
            Request::parse(grid, units, reduction, &options, groups.transpose()?)
        });
        let (mut request, pass) = parsed.map_err(|error| (Some(index), error))?;
        let known = passes.iter().position(|known| *known == pass);
        if let Some(earlier) = pass_of.iter().position(|&at| Some(at) == known) {
            request.grid = requests[earlier].grid.clone();
        }
        requests.push(request);
        pass_of.push(known.unwrap_or_else(|| {
            passes.push(pass);
            passes.len() - 1
        }));
    }
    let cells = grid::volume(&grid.shape).filter(|cells| *cells > 0);
    if reader.blocks() == 1
        && !passes.is_empty()
        && passes.iter().all(|pass| Some(pass.cells) == cells && pass.is_plain_total())
    {
        let results = blocks::with_buffer(passes[0].cells, |values| {
            reader.read(0, values).and_then(|()| reader.finish())?;
            requests.iter().map(|request| request.finish_lone(values)).collect::<Result<_>>()
        });
        return results.map_err(|error| (None, error));
    }
    let tallies = segments::accumulate(&Piece(reader), &grid.shape, &passes).map_err(|error| (None, error))?;
    reader.finish().map_err(|error| (None, error))?;
    let results = requests.iter().zip(pass_of).map(|(request, pass)| request.finish(&tallies[pass]));
    results.enumerate().map(|(index, result)| result.map_err(|error| (Some(index), error))).collect()
}

pub fn reduce_array(mut x: Array, reduction: Reduction, args: &[Option<Value>]) -> Result<Value> {
    if reduction == Reduction::Qr {
        return factor::of_array(&x, args);
    }
    let options = Options::read(reduction, args)?;
    if let Some((by, column)) = options.by.and_then(|by| Some((by, groups::key_column(x.grid(), by)?))) {
        x = groups::keyed(&x, column, by)?;
    }
    if let Some(partner) = options.partner.as_ref().filter(|_| outgrows(&options, x.grid())) {
        x = Aligned::new([&x, partner])?.compute(x.units.clone(), |[x, _]| x)?.array()?;
    }
    let groups = options.by.map(|by| Groups::of(x.grid(), by).map(Arc::new)).transpose()?;
    let (request, pass) = Request::parse(x.grid(), &x.units, reduction, &options, groups)?;
    run(&request, pass, &x.grid().shape, Values::Stored(x.values()))
}

/// The sum over some axes of values that are computed as they are needed.
pub fn sum(grid: &Grid, axes: &[usize], values: Values, units: &Units) -> Result<Value> {
    let (request, pass) = Request::new(grid, units, Reduction::Sum, axes, Vec::new())?;
    run(&request, pass, &grid.shape, values)
}

pub fn axes(grid: &Grid, dims: &Value) -> Result<Vec<usize>> {
    dims.dims()?.into_iter().map(|dim| grid.require_axis(dim)).collect()
}

fn run(request: &Request, pass: Pass, shape: &[usize], values: Values) -> Result<Value> {
    match values {
        _ if shape.contains(&0) => request.finish(&[]),
        Values::Stored(values) if values.len() < segments::SEGMENT_VALUES_MIN => {
            let mut tally = Tally::new(pass.kind, 0..pass.cells);
            tally.add(&pass, &pass::whole(shape), values, &mut Default::default());
            request.finish(&[tally])
        }
        values => {
            // An array without dimensions is walked as one of a single cell.
            let shape = if shape.is_empty() { &[1] } else { shape };
            request.finish(&segments::accumulate(&Stretches::new(shape, values), shape, &[pass])?[0])
        }
    }
}

impl Reduction {
    fn kind(self) -> Kind {
        match self {
            Self::Sum | Self::Count | Self::Mean | Self::Histogram | Self::Qr => Kind::Total,
            Self::Min => Kind::Least,
            Self::Max => Kind::Greatest,
            Self::Std | Self::Moments => Kind::Spread,
            Self::Comoments => Kind::Paired,
            Self::Above | Self::Below => Kind::Beyond,
        }
    }
}
