//! Labelled arrays of float64, in which NaN means missing.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use ndarray::{ArrayViewD, Axis};

use crate::memory::{Account, Charge};
use crate::{Coord, Error, Grid, Result, grid};

/// Cloning shares the numbers, which always lie in row-major order.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    grid: Arc<Grid>,
    values: Arc<Numbers>,
    pub units: Option<Arc<str>>,
}

struct Numbers {
    values: Vec<f64>,
    charge: OnceLock<Charge>,
}

impl Numbers {
    fn new(values: Vec<f64>) -> Arc<Self> {
        Arc::new(Self { values, charge: OnceLock::new() })
    }
}

impl PartialEq for Numbers {
    fn eq(&self, other: &Self) -> bool {
        self.values == other.values
    }
}

impl std::fmt::Debug for Numbers {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.values.fmt(f)
    }
}

impl Array {
    pub fn new(grid: impl Into<Arc<Grid>>, values: Vec<f64>, units: Option<Arc<str>>) -> Result<Self> {
        let grid = grid.into();
        if grid::volume(&grid.shape) != Some(values.len()) {
            return Err(Error::invalid(format!("{} numbers do not fill the shape {:?}", values.len(), grid.shape)));
        }
        Ok(Self { grid, values: Numbers::new(values), units })
    }

    /// Copies a view, in any memory order, that has the grid's shape.
    pub fn from_view(grid: impl Into<Arc<Grid>>, view: ArrayViewD<'_, f64>, units: Option<Arc<str>>) -> Result<Self> {
        let (values, _) = view.as_standard_layout().into_owned().into_raw_vec_and_offset();
        Self::new(grid, values, units)
    }

    pub fn scalar(value: f64) -> Self {
        Self { grid: Arc::default(), values: Numbers::new(vec![value]), units: None }
    }

    pub fn grid(&self) -> &Arc<Grid> {
        &self.grid
    }

    pub fn values(&self) -> &[f64] {
        &self.values.values
    }

    pub(crate) fn charge(&self, account: &Arc<Account>) {
        self.values.charge.get_or_init(|| account.open(size_of_val(self.values())));
    }

    pub fn view(&self) -> ArrayViewD<'_, f64> {
        ArrayViewD::from_shape(&self.grid.shape[..], self.values()).expect("checked on construction")
    }

    /// With this in place of the coordinate of the same name and shape, if there is one.
    pub fn with_coord(mut self, coord: &Arc<Coord>) -> Self {
        let is_alike =
            |own: &Arc<Coord>| (&own.name, &own.dims, &own.shape) == (&coord.name, &coord.dims, &coord.shape);
        if let Some(at) = self.grid.coords.iter().position(is_alike) {
            Arc::make_mut(&mut self.grid).coords[at] = coord.clone();
        }
        self
    }

    pub fn reversed(&self, axis: usize) -> Result<Self> {
        let (mut grid, mut view) = (Grid::clone(&self.grid), self.view());
        grid.reverse(axis);
        view.invert_axis(Axis(axis));
        Self::from_view(grid, view, self.units.clone())
    }

    /// These stretches of one axis, put end to end on `grid`.
    pub fn pick(&self, axis: usize, stretches: &[Range<usize>], grid: Grid) -> Result<Self> {
        Self::new(grid, grid::pick(self.values(), &self.grid.shape, axis, stretches), self.units.clone())
    }

    pub fn slice(&self, axis: usize, range: Range<usize>) -> Result<Self> {
        let mut grid = Grid::clone(&self.grid);
        grid.narrow(axis, range.clone());
        Self::from_view(grid, self.view().slice_axis(Axis(axis), range.into()), self.units.clone())
    }
}
