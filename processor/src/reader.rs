//! A file's blocks as the plan wants them: turned to lie as the grid does, cropped, and masked.

use std::ops::Range;

use dunlin_common::Result;
use dunlin_common::cut::mirrored;
use dunlin_common::grid::lengths;
use dunlin_common::pieces::PieceReader;
use dunlin_common::plan::{Crop, Orientation};
use ndarray::{ArrayViewD, ArrayViewMutD, Axis};

use crate::pieces::unreadable;
use crate::run::Run;

type Region = Vec<Range<usize>>;

pub struct Oriented<'a> {
    pub run: &'a Run,
    pub file: Box<dyn PieceReader + 'a>,
    pub orientation: &'a Orientation,
    pub shape: Vec<usize>,
}

impl PieceReader for Oriented<'_> {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn blocks(&self) -> usize {
        self.file.blocks()
    }

    fn region(&self, block: usize) -> Vec<Range<usize>> {
        let in_file = self.file.region(block);
        let mut region: Vec<_> =
            self.orientation.file_axes.iter().map(|axis| axis.map_or(0..1, |axis| in_file[axis].clone())).collect();
        for &axis in &self.orientation.reversed {
            region[axis] = mirrored(region[axis].clone(), self.shape[axis], true);
        }
        region
    }

    fn read(&self, block: usize, values: &mut [f64]) -> Result<()> {
        self.run.check()?;
        self.file.read(block, values).map_err(unreadable)?;
        let Orientation { file_axes, reversed, .. } = self.orientation;
        if reversed.is_empty() && file_axes.iter().flatten().is_sorted() {
            return Ok(());
        }
        let as_stored = values.to_vec();
        let mut view =
            ArrayViewD::from_shape(lengths(&self.file.region(block)), &as_stored).expect("a block fills its region");
        reversed.iter().filter_map(|&axis| file_axes[axis]).for_each(|axis| view.invert_axis(Axis(axis)));
        let turned = view.permuted_axes(file_axes.iter().flatten().copied().collect::<Vec<_>>());
        ArrayViewMutD::from_shape(turned.shape(), values).expect("as many values as before").assign(&turned);
        Ok(())
    }

    fn finish(&self) -> Result<()> {
        self.file.finish().map_err(unreadable)
    }
}

/// Only the blocks that the crops touch. What lies beyond the file's end is missing.
pub struct Cropped<'a> {
    whole: Oriented<'a>,
    shape: Vec<usize>,
    blocks: Vec<Cutting>,
    /// An axis, and along it whether each entry keeps its values.
    mask: Option<(usize, Vec<bool>)>,
}

struct Cutting {
    /// The file's block, and where in it this starts.
    from: Option<(usize, Vec<usize>)>,
    region: Region,
}

impl<'a> Cropped<'a> {
    pub fn new(whole: Oriented<'a>, mask: Option<(usize, Vec<bool>)>) -> Self {
        let cutting = |block| Cutting { from: Some((block, vec![0; whole.shape.len()])), region: whole.region(block) };
        let (mut blocks, mut shape): (Vec<Cutting>, _) =
            ((0..whole.blocks()).map(cutting).collect(), whole.shape.clone());
        for crop in &whole.orientation.crops {
            let mut padding: Region = shape.iter().map(|&len| 0..len).collect();
            padding[crop.axis] = crop.of..usize::MAX;
            blocks.push(Cutting { from: None, region: padding });
            blocks = blocks.iter().flat_map(|block| block.cropped(crop)).collect();
            shape[crop.axis] = crop.kept();
        }
        Self { whole, shape, blocks, mask }
    }
}

impl Cutting {
    fn cropped<'a>(&'a self, Crop { axis, stretches, .. }: &'a Crop) -> impl Iterator<Item = Self> + 'a {
        let (own, mut placed) = (&self.region[*axis], 0);
        stretches.iter().filter_map(move |stretch| {
            let (shared, first) = (stretch.start.max(own.start)..stretch.end.min(own.end), placed);
            placed += stretch.len();
            (!shared.is_empty()).then(|| {
                let (mut from, mut region) = (self.from.clone(), self.region.clone());
                from.iter_mut().for_each(|(_, corner)| corner[*axis] = shared.start - own.start);
                region[*axis] = first + shared.start - stretch.start..first + shared.end - stretch.start;
                Self { from, region }
            })
        })
    }
}

impl PieceReader for Cropped<'_> {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn blocks(&self) -> usize {
        self.blocks.len()
    }

    fn region(&self, block: usize) -> Region {
        self.blocks[block].region.clone()
    }

    fn read(&self, block: usize, values: &mut [f64]) -> Result<()> {
        let Cutting { from, region } = &self.blocks[block];
        let Some((source, corner)) = from else {
            values.fill(f64::NAN);
            return Ok(());
        };
        let (shape, source_shape) = (lengths(region), lengths(&self.whole.region(*source)));
        if shape == source_shape {
            self.whole.read(*source, values)?;
        } else {
            let mut all = vec![0.0; source_shape.iter().product()];
            self.whole.read(*source, &mut all)?;
            let all = ArrayViewD::from_shape(source_shape, &all).expect("allocated for this shape");
            let wanted = all.slice_each_axis(|at| (corner[at.axis.0]..corner[at.axis.0] + shape[at.axis.0]).into());
            ArrayViewMutD::from_shape(&shape[..], values).expect("a block fills its region").assign(&wanted);
        }
        if let Some((axis, mask)) = &self.mask {
            let mut view = ArrayViewMutD::from_shape(shape, values).expect("a block fills its region");
            let entries = view.axis_iter_mut(Axis(*axis)).zip(&mask[region[*axis].clone()]);
            entries.filter(|(_, is_kept)| !**is_kept).for_each(|(mut entry, _)| entry.fill(f64::NAN));
        }
        Ok(())
    }

    fn finish(&self) -> Result<()> {
        self.whole.finish()
    }
}
