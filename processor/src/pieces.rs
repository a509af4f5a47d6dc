//! A data set's pieces at this server, read in the layout that the plan gives the whole.

use std::ops::Range;
use std::sync::Arc;

use dunlin_common::cut::{Cut, Portion};
use dunlin_common::file::File;
use dunlin_common::grid::lengths;
use dunlin_common::options::Holds;
use dunlin_common::pieces::{Part, PieceReader};
use dunlin_common::plan::{Orientation, PartRef, PieceRange, Plan, Source};
use dunlin_common::table::ROW;
use dunlin_common::{Array, Error, Grid, Kind, Layout, Result, Value, grid};
use ndarray::{ArrayViewD, ArrayViewMutD, Axis};
use parking_lot::Mutex;
use rayon::prelude::*;

use crate::Host;
use crate::keys::Rows;
use crate::outputs::reuse;
use crate::reader::{Cropped, Oriented};
use crate::run::Run;

pub struct Pieces {
    pub source: Arc<Source>,
    pub cut: Arc<Cut>,
    /// Whether a loop keeps this processor's share in memory. The plan and the budget alone decide, since a
    /// streamed reduction may round differently from one in memory.
    pub fits_in_cache: bool,
    /// The data of the holders that this processor usually stands for, or else of all that it may.
    pub share_bytes: usize,
    /// As the source's, for those that fall to this processor.
    parts: Vec<Option<Arc<dyn Part>>>,
    /// In their place, for an earlier run's output.
    kept: Option<reuse::Reader>,
    /// The number of the first piece in each of the source's ranges.
    firsts: Vec<usize>,
}

impl Pieces {
    pub fn new(
        host: &Host,
        plan: &Plan,
        source: &Arc<Source>,
        parts: Vec<Option<Arc<dyn Part>>>,
        kept: Option<reuse::Reader>,
    ) -> Result<Self> {
        let is_beyond = |range: &PieceRange| {
            let mut places = range.places().filter_map(|(part, first)| Some((parts[part].as_ref()?, first)));
            places.any(|(part, first)| first.saturating_add(range.pieces.len()) > part.pieces())
        };
        if source.ranges.iter().any(is_beyond) {
            return Err(Error::invalid("the plan names pieces that this server does not have"));
        }
        let (cut, me) = (Cut::of(source), host.transport.me().id);
        let bytes = |is_own: &dyn Fn(&[dunlin_common::ServerId]) -> bool| {
            let own = (0..cut.pieces()).filter(|&piece| is_own(&plan.holders[cut.holder(piece)]));
            own.map(|piece| cut.piece_bytes(piece)).fold(0, usize::saturating_add)
        };
        let share_bytes = Some(bytes(&|servers| servers[0] == me))
            .filter(|usual| *usual > 0)
            .unwrap_or_else(|| bytes(&|servers| servers.contains(&me)));
        let firsts = source
            .ranges
            .iter()
            .scan(0, |next, range| Some(std::mem::replace(next, *next + range.pieces.len())))
            .collect();
        Ok(Self {
            source: source.clone(),
            cut: Arc::new(cut),
            fits_in_cache: share_bytes <= host.memory.spare_bytes_max() / 16 * 15,
            share_bytes,
            parts,
            kept,
            firsts,
        })
    }

    pub fn opened(&self) -> impl Iterator<Item = &PartRef> {
        self.source.parts.iter().zip(&self.parts).filter(|(_, open)| open.is_some()).map(|(part, _)| part)
    }

    pub fn can_stream(&self) -> bool {
        self.source.holds == Holds::Array && self.kept.is_none()
    }

    /// The range that the piece is in, and its number in that range's part.
    fn range(&self, piece: usize) -> (&PieceRange, usize) {
        let index = self.firsts.partition_point(|&first| first <= piece) - 1;
        let range = &self.source.ranges[index];
        (range, range.pieces.start + piece - self.firsts[index])
    }

    /// The piece's part, its number there, and how its file lies.
    fn locate(&self, piece: usize) -> Result<(&Arc<dyn Part>, usize, &Orientation)> {
        let (range, number) = self.range(piece);
        let mut places = range.places().filter_map(|(part, first)| Some((self.parts[part].as_ref()?, first)));
        let (part, first) =
            places.next().ok_or_else(|| Error::invalid("this server holds no piece of that data set"))?;
        Ok((part, first + number - range.pieces.start, &self.source.orientations[range.orientation]))
    }

    /// Names the piece's file in an error that came of working on it.
    pub fn blame(&self, piece: usize) -> impl Fn(Error) -> Error {
        move |error| match self.locate(piece) {
            Ok((part, number, _)) => error.in_file(part.file(number)),
            Err(_) => error,
        }
    }

    /// Without `keys`, a table's are not read.
    pub fn open<'a>(&'a self, run: &'a Run, piece: usize, keys: bool) -> Result<(Grid, Box<dyn PieceReader + 'a>)> {
        let (part, number, orientation) = self.locate(piece)?;
        let (mut grid, columns) = (self.cut.piece_grid(piece), self.source.columns.as_ref());
        let file = part.open(number, columns.map_or(&[], |columns| &columns.numbers)).map_err(unreadable)?;
        let (mut shape, crops) = (grid.shape.clone(), &orientation.crops);
        let crops_fit = crops.iter().all(|crop| std::mem::replace(&mut shape[crop.axis], crop.of) == crop.kept());
        let file_len = |axis: &Option<usize>| axis.map_or(Some(1), |axis| file.shape().get(axis).copied());
        let is_whole = grid::volume(file.shape()) == grid::volume(&shape);
        if !crops_fit || !is_whole || !orientation.file_axes.iter().map(file_len).eq(shape.iter().copied().map(Some)) {
            return Err(Error::invalid("its shape is not the one that was planned for").in_file(part.file(number)));
        }
        let mut mask = None;
        if let Some((columns, axis)) = columns.zip(grid.axis(ROW)) {
            let rows =
                Rows { part: &**part, number, in_file: shape[axis], crop: crops.iter().find(|crop| crop.axis == axis) };
            let kept = rows.mask(columns)?;
            if keys {
                rows.label(&mut grid, columns, kept.as_deref())?;
            }
            mask = kept.map(|kept| (axis, kept));
        }
        let whole = Oriented { run, file, orientation, shape };
        Ok((
            grid,
            if crops.is_empty() && mask.is_none() { Box::new(whole) } else { Box::new(Cropped::new(whole, mask)) },
        ))
    }

    /// Reads only the blocks that the portion touches.
    pub fn read(&self, run: &Run, portion: &Portion) -> Result<Value> {
        run.check()?;
        run.charge(self.read_portion(run, portion)?)
    }

    fn read_portion(&self, run: &Run, portion: &Portion) -> Result<Value> {
        if let Some(kept) = &self.kept {
            let ((range, number), grid) = (self.range(portion.piece), self.cut.piece_grid(portion.piece));
            let at = (self.source.parts[range.part].digest, number);
            return kept.read(&run.host, at, &self.source.orientations[range.orientation], &grid, portion);
        }
        let (part, number, _) = self.locate(portion.piece)?;
        let (mut grid, reader) = match self.source.holds {
            Holds::Set => return part.read_set(number).map(Value::Set).map_err(unreadable),
            Holds::File => return File::of_piece(part.clone(), number).map(Value::File).map_err(unreadable),
            Holds::Array => self.open(run, portion.piece, true)?,
        };
        let mut wanted: Vec<Range<usize>> = grid.shape.iter().map(|&len| 0..len).collect();
        for slice in &portion.slices {
            let axis = crate::evaluate::sliced_axis(&grid, slice)?;
            wanted[axis] = slice.start..slice.end;
            grid.narrow(axis, slice.start..slice.end);
        }
        let mut values = vec![0.0; grid::allocatable(&grid.shape).map_err(self.blame(portion.piece))?];
        read_into(&*reader, &wanted, &mut values)?;
        reader.finish()?;
        let reversed: Vec<usize> =
            portion.slices.iter().filter(|slice| slice.reverse).filter_map(|slice| grid.axis(&slice.dim)).collect();
        reversed
            .into_iter()
            .try_fold(Array::new(grid, values, self.source.units.clone())?, |array, axis| array.reversed(axis))
            .map(Value::Array)
    }
}

/// Marks what went wrong with this copy of a file, which need not go wrong with another.
pub fn unreadable(error: Error) -> Error {
    match error.kind() {
        Kind::Invalid | Kind::NotFound | Kind::Internal => error.of_kind(Kind::Unreadable),
        _ => error,
    }
}

pub fn read_whole(reader: &dyn PieceReader, Layout { grid, units }: Layout) -> Result<Value> {
    let mut values = vec![0.0; grid::allocatable(&grid.shape)?];
    read_into(reader, &grid.shape.iter().map(|&len| 0..len).collect::<Vec<_>>(), &mut values)?;
    reader.finish()?;
    Array::new(grid, values, units).map(Value::Array)
}

fn read_into(reader: &dyn PieceReader, wanted: &[Range<usize>], values: &mut [f64]) -> Result<()> {
    if let Some(stretches) = stretches(reader, wanted, values) {
        return stretches.into_par_iter().try_for_each(|(block, values)| reader.read(block, values));
    }
    let target = Mutex::new(ArrayViewMutD::from_shape(lengths(wanted), values).expect("allocated for this shape"));
    (0..reader.blocks()).into_par_iter().try_for_each_init(Vec::new, |scratch, block| {
        let region = reader.region(block);
        let shared: Vec<_> = region.iter().zip(wanted).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end)).collect();
        if shared.iter().any(Range::is_empty) {
            return Ok(());
        }
        let shape = lengths(&region);
        scratch.resize(shape.iter().product(), 0.0);
        reader.read(block, scratch)?;
        let within = |outer: &[Range<usize>], axis: Axis| {
            let (range, origin) = (&shared[axis.0], outer[axis.0].start);
            (range.start - origin..range.end - origin).into()
        };
        let block = ArrayViewD::from_shape(shape, scratch).expect("resized for this shape");
        target
            .lock()
            .slice_each_axis_mut(|at| within(wanted, at.axis))
            .assign(&block.slice_each_axis(|at| within(&region, at.axis)));
        Ok(())
    })
}

/// Each block with its own stretch of `values`, if they lie there end to end and need no copying.
fn stretches<'a>(
    reader: &dyn PieceReader,
    wanted: &[Range<usize>],
    mut values: &'a mut [f64],
) -> Option<Vec<(usize, &'a mut [f64])>> {
    (lengths(wanted) == reader.shape()).then_some(())?;
    let (shape, mut done) = (reader.shape(), 0);
    let stretch = |block: usize| {
        let region = reader.region(block);
        let start = region.iter().zip(shape).fold(0, |start, (range, len)| start * len + range.start);
        let mut inner = region.iter().zip(shape).skip_while(|(range, _)| range.len() == 1).skip(1);
        let len = grid::volume(&lengths(&region)).filter(|len| *len > 0)?;
        (start == done && inner.all(|(range, len)| range.len() == *len)).then_some(())?;
        done += len;
        Some((block, values.split_off_mut(..len)?))
    };
    (0..reader.blocks()).map(stretch).collect()
}
