//! Tall-skinny QR: a piece's rows as a small triangular factor, and the merging of two such factors.

use std::collections::BTreeMap;
use std::ops::Range;

use dunlin_common::pieces::PieceReader;
use dunlin_common::units::{self, Units};
use dunlin_common::{Array, Error, Grid, Result, Value, grid};
use dunlin_dense::Triangle;
use multiversion::multiversion;
use ndarray::{Array2, ArrayView2, ArrayViewD, ArrayViewMutD, Axis, aview1, concatenate, s};

use super::{
    FACTOR, Sides, array, by_first_dim, check_columns, check_work, infinite, numbered, positive, record, vector,
};
use crate::Args;

/// `[ones r]` is the R of the rows behind a column of ones, which so serves a fit with an intercept
/// and one without. `gaps` counts rows with only some values, and `split` pieces with only some columns.
pub const FIELDS: [&str; 5] = ["r", "ones", "rows", "gaps", "split"];

/// The rows that wait to be factored then take 280 MB.
const COLUMNS_MAX: usize = 1 << 18;
/// A task has at least this many rows, and this many for each column, so that merging costs little.
const TASK_ROWS: usize = 1 << 15;
const TASK_ROWS_A_COLUMN: usize = 16;

pub(super) struct Factor {
    /// With the column of ones.
    pub r: Array2<f64>,
    pub rows: f64,
    gaps: f64,
}

impl Factor {
    /// With its columns and units.
    pub fn parse(value: &Value) -> Result<(Self, Grid, Units)> {
        let field = |name| value.record()?.field(name);
        let (r, ones) = (field("r")?.array()?, field("ones")?.array()?);
        let (columns, matrix) = by_first_dim(&r);
        check_size(matrix.nrows(), matrix.ncols())?;
        let joined = concatenate(Axis(1), &[aview1(ones.values()).insert_axis(Axis(1)), matrix]).ok();
        let Some(joined) = joined.filter(|_| field("split").and_then(Value::number) == Ok(0.0)) else {
            return Err(value.unexpected("the factor of whole rows").remedy("make one with `std.tsqr(data).factor`"));
        };
        Ok((Self { r: joined, rows: field("rows")?.number()?, gaps: field("gaps")?.number()? }, columns, r.units))
    }

    fn merge(self, other: Self) -> Self {
        let mut triangle = Triangle::new(self.r.ncols());
        triangle.push_all(self.r.view());
        triangle.push_all(other.r.view());
        Self { r: triangle.finish(), rows: self.rows + other.rows, gaps: self.gaps + other.gaps }
    }

    fn value(mut self, columns: &Grid, units: &Units, split: bool) -> Result<Value> {
        // The signs that reflections leave depend on the cut.
        for (at, mut row) in self.r.rows_mut().into_iter().enumerate().filter(|(at, row)| row.get(*at) < Some(&0.0)) {
            row.slice_mut(s![at..]).mapv_inplace(|x| -x);
        }
        if !self.r.iter().all(|x| x.is_finite()) {
            return Err(infinite());
        }
        let inner = numbered(FACTOR, self.r.nrows());
        let (r, ones) = (array(&inner, columns, self.r.slice(s![.., 1..]), units)?, self.r.column(0).to_vec());
        let [rows, gaps, split] = [self.rows, self.gaps, split.into()].map(Value::Number);
        Ok(record(FIELDS, [r, vector(inner, ones, &None)?, rows, gaps, split]))
    }
}

fn check_size(height: usize, width: usize) -> Result<()> {
    if width > COLUMNS_MAX {
        return Err(Error::invalid(format!(
            "the matrix has {width} columns, which is over the limit of {COLUMNS_MAX}"
        ))
        .remedy("`eof` finds the leading modes of a wider one"));
    }
    check_work(height.min(width), width)
}

/// A factor in the making.
struct Rows {
    triangle: Triangle,
    rows: f64,
    gaps: f64,
}

#[multiversion(targets = "simd")]
fn add(state: &mut Rows, rows: ArrayView2<f64>) {
    let values = rows.to_slice().expect("in row-major order");
    let has_gaps = values.iter().fold(false, |any, x| any | x.is_nan());
    for row in values.chunks_exact(rows.ncols().max(1)) {
        match if has_gaps { row.iter().filter(|x| x.is_nan()).count() } else { 0 } {
            0 => {
                state.triangle.push(1.0, row);
                state.rows += 1.0;
            }
            missing => state.gaps += f64::from(missing < row.len()),
        }
    }
}

/// Factors `parts` by halves on all cores. `fill` adds some of them, which have `heights` rows.
fn by_halves(
    width: usize,
    heights: &[usize],
    parts: Range<usize>,
    fill: &(dyn Fn(Range<usize>, &mut Rows) -> Result<()> + Sync),
) -> Result<Factor> {
    if parts.len() > 1 && heights[parts.clone()].iter().sum::<usize>() > TASK_ROWS.max(TASK_ROWS_A_COLUMN * width) {
        let half = |parts| by_halves(width, heights, parts, fill);
        let middle = parts.start + parts.len() / 2;
        let (upper, lower) = rayon::join(|| half(parts.start..middle), || half(middle..parts.end));
        return Ok(upper?.merge(lower?));
    }
    let mut state = Rows { triangle: Triangle::new(1 + width), rows: 0.0, gaps: 0.0 };
    fill(parts, &mut state)?;
    Ok(Factor { r: state.triangle.finish(), rows: state.rows, gaps: state.gaps })
}

/// `args` are those after `x`. `factor` is not called for a piece that lacks some columns.
fn of_piece(grid: &Grid, units: &Units, args: Args, factor: impl FnOnce(&Sides) -> Result<Factor>) -> Result<Value> {
    let sides = Sides::new(grid, args.optional(0))?;
    check_size(sides.height(), sides.width())?;
    let split = args.optional(1).map_or(Ok(0), |columns| positive(columns, "columns"))? > sides.width();
    let factor = match split || grid.shape.contains(&0) {
        true => Factor { r: Array2::zeros((0, 1 + sides.width())), rows: 0.0, gaps: 0.0 },
        false => factor(&sides)?,
    };
    factor.value(&sides.columns, units, split)
}

pub fn of_array(x: &Array, args: &[Option<Value>]) -> Result<Value> {
    of_piece(x.grid(), &x.units, Args(args), |sides| {
        let matrix = sides.matrix(x.view());
        let parts: Vec<ArrayView2<f64>> = matrix.axis_chunks_iter(Axis(0), TASK_ROWS).collect();
        let heights: Vec<usize> = parts.iter().map(|part| part.nrows()).collect();
        by_halves(sides.width(), &heights, 0..parts.len(), &|some, state| {
            parts[some].iter().for_each(|&part| add(state, part));
            Ok(())
        })
    })
}

/// Holds only as many blocks at once as it takes to make whole rows.
pub fn of_blocks(reader: &dyn PieceReader, grid: &Grid, units: &Units, args: &[Option<Value>]) -> Result<Value> {
    of_piece(grid, units, Args(args), |sides| {
        let slabs = slabs(reader, &sides.order[sides.rows.dims.len()..])?;
        let heights: Vec<usize> = slabs.iter().map(|slab| slab.cells / sides.width()).collect();
        by_halves(sides.width(), &heights, 0..slabs.len(), &|some, state| {
            let mut values = Vec::new();
            for (slab, &height) in slabs[some.clone()].iter().zip(&heights[some]) {
                let turned = slab.read(reader, &mut values)?.permuted_axes(&sides.order[..]);
                let rows = turned.as_standard_layout();
                add(state, rows.view().into_shape_with_order((height, sides.width())).expect("whole rows"));
            }
            Ok(())
        })
    })
}

/// Blocks that together span every column of their rows.
struct Slab {
    region: Vec<Range<usize>>,
    cells: usize,
    blocks: Vec<usize>,
}

fn slabs(reader: &dyn PieceReader, column_axes: &[usize]) -> Result<Vec<Slab>> {
    let whole: Vec<Range<usize>> = reader.shape().iter().map(|&len| 0..len).collect();
    let mut groups: BTreeMap<Vec<(usize, usize)>, Vec<usize>> = BTreeMap::new();
    for block in 0..reader.blocks() {
        let mut region = reader.region(block);
        if !region.iter().any(Range::is_empty) {
            column_axes.iter().for_each(|&axis| region[axis] = whole[axis].clone());
            groups.entry(region.iter().map(|range| (range.start, range.end)).collect()).or_default().push(block);
        }
    }
    let slab = |region: Vec<Range<usize>>, blocks| {
        Ok(Slab { cells: grid::allocatable(&grid::lengths(&region))?, region, blocks })
    };
    let slabs =
        groups.into_iter().map(|(ends, blocks)| slab(ends.iter().map(|&(from, to)| from..to).collect(), blocks));
    let slabs = slabs.collect::<Result<Vec<Slab>>>()?;
    // Slabs overlap where blocks do not lie in regular rows.
    if Some(slabs.iter().map(|slab| slab.cells).sum()) == grid::volume(reader.shape()) {
        return Ok(slabs);
    }
    Ok(vec![slab(whole, slabs.into_iter().flat_map(|slab| slab.blocks).collect())?])
}

impl Slab {
    fn read<'a>(&self, reader: &dyn PieceReader, values: &'a mut Vec<f64>) -> Result<ArrayViewD<'a, f64>> {
        let shape = grid::lengths(&self.region);
        values.resize(self.cells, 0.0);
        if let [only] = self.blocks[..] {
            reader.read(only, values)?;
        } else {
            let mut slab = ArrayViewMutD::from_shape(&shape[..], values).expect("resized for this shape");
            for &block in &self.blocks {
                let region = reader.region(block);
                let mut part = ndarray::ArrayD::zeros(grid::lengths(&region));
                reader.read(block, part.as_slice_mut().expect("just made"))?;
                let within = |axis: usize| {
                    let origin = self.region[axis].start;
                    (region[axis].start - origin..region[axis].end - origin).into()
                };
                slab.slice_each_axis_mut(|at| within(at.axis.0)).assign(&part);
            }
        }
        Ok(ArrayViewD::from_shape(shape, values).expect("resized for this shape"))
    }
}

pub fn merge(args: Args) -> Result<Value> {
    for side in args.first::<2>() {
        if side.record()?.field("split")?.number()? != 0.0 {
            return Ok(side.clone());
        }
    }
    let ((a, columns, ours), (b, others, theirs)) = (Factor::parse(args.get(0))?, Factor::parse(args.get(1))?);
    check_columns(&columns, &others)?;
    a.merge(b).value(&columns, &units::shared(&ours, &theirs)?, false)
}
