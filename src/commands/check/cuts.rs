//! Cuts a sample up in several ways, as files.

use std::path::Path;
use std::sync::Arc;

use dunlin_common::{Array, Coord, Error, Grid, Labels, Result, Set, Value};
use dunlin_store::Format;

/// Into so many pieces along each of these dimensions.
#[derive(Clone)]
pub struct Cutting {
    pub dims: Vec<String>,
    pub pieces: usize,
}

impl Cutting {
    pub const WHOLE: Self = Self { dims: Vec::new(), pieces: 1 };

    /// Writes the pieces into a new folder, and says how many there are.
    pub fn write(&self, sample: &Value, folder: &Path) -> Result<usize> {
        let pieces: Vec<Value> = match sample {
            Value::Set(set) => self.split_set(set),
            Value::Array(array) => self.split(array)?.into_iter().map(Value::Array).collect(),
            other => return Err(Error::invalid(format!("{} cannot be cut up", other.describe()))),
        };
        std::fs::create_dir(folder)?;
        for (number, piece) in pieces.iter().enumerate() {
            std::fs::write(
                folder.join(format!("{number}.nc")),
                dunlin_store::write("sample", piece, Format::NetCdf, &"".into())?,
            )?;
        }
        Ok(pieces.len())
    }

    /// Each slab is cut at its own places along the next dimension.
    fn split(&self, array: &Array) -> Result<Vec<Array>> {
        let mut pieces = vec![numbered(array)?];
        for axis in self.dims.iter().filter_map(|dim| array.grid().axis(dim)) {
            let slabs = pieces.iter().enumerate().flat_map(|(slab, piece)| {
                let edges = self.edges(piece.grid().shape[axis], slab);
                edges.windows(2).map(|edge| piece.slice(axis, edge[0]..edge[1])).collect::<Vec<_>>()
            });
            pieces = slabs.collect::<Result<_>>()?;
        }
        Ok(pieces)
    }

    /// Sets that are cut up may share members.
    fn split_set(&self, set: &Set) -> Vec<Value> {
        let part = |edge: &[usize]| match set {
            Set::Numbers(members) => Set::Numbers(members[edge[0].saturating_sub(1)..edge[1]].into()),
            Set::Texts(members) => Set::of_texts(members.iter().take(edge[1]).skip(edge[0].saturating_sub(1))),
        };
        self.edges(set.len(), 0).windows(2).map(part).map(Value::Set).collect()
    }

    /// No two pieces are of one length if that can be helped, as equal ones hide a mean of means.
    fn edges(&self, len: usize, slab: usize) -> Vec<usize> {
        let skew = 1.7 + 0.4 * (slab % 3) as f64;
        let edge = |nth: usize| (len as f64 * (nth as f64 / self.pieces as f64).powf(skew)).ceil() as usize;
        let mut edges: Vec<usize> = (1..=self.pieces).map(edge).collect();
        edges.dedup();
        [vec![0], edges].concat()
    }
}

/// With a coordinate along every dimension, so that its pieces can find their places again.
fn numbered(array: &Array) -> Result<Array> {
    let mut grid = Grid::clone(array.grid());
    for (dim, &len) in
        array.grid().dims.iter().zip(&array.grid().shape).filter(|(dim, _)| array.grid().coord(dim).is_none())
    {
        grid.coords.push(Arc::new(Coord::along(dim, Labels::Positions(0..len))));
    }
    Array::new(grid, array.values().to_vec(), array.units.clone())
}
