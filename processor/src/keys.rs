//! A table's keys, and the rows that `--select` keeps, which only its holder can know.

use std::sync::Arc;

use dunlin_common::pieces::Part;
use dunlin_common::plan::{Columns, Crop};
use dunlin_common::table::{Column, ROW};
use dunlin_common::{Coord, Error, Grid, Labels, Result};

/// One of a table's files, and the rows of it that are the piece.
pub struct Rows<'a> {
    pub part: &'a dyn Part,
    pub number: usize,
    pub in_file: usize,
    pub crop: Option<&'a Crop>,
}

impl Rows<'_> {
    /// Whether each row meets the conditions, if there are any.
    pub fn mask(&self, columns: &Columns) -> Result<Option<Vec<bool>>> {
        let tested: Vec<Column> = columns.conditions.iter().map(|(column, _)| column.clone()).collect();
        let masks =
            self.read(&tested)?.into_iter().zip(&columns.conditions).map(|(key, (_, condition))| condition.mask(&key));
        let both = |a: Vec<bool>, b: Vec<bool>| a.into_iter().zip(b).map(|(a, b)| a && b).collect();
        Ok(masks.collect::<Result<Vec<_>>>()?.into_iter().reduce(both))
    }

    /// Gives the piece's grid the keys whose names are free. Masked rows have none, so they are in no group.
    pub fn label(&self, grid: &mut Grid, columns: &Columns, mask: Option<&[bool]>) -> Result<()> {
        let is_free = |key: &&Column| grid.axis(&key.name).is_none() && grid.coord(&key.name).is_none();
        for mut key in self.read(&columns.keys.iter().filter(is_free).cloned().collect::<Vec<_>>())? {
            for (row, _) in mask.unwrap_or_default().iter().enumerate().filter(|(_, is_kept)| !**is_kept) {
                match &mut key.labels {
                    Labels::Numbers(numbers) => numbers[row] = f64::NAN,
                    Labels::Texts(texts) => texts[row].clear(),
                    Labels::Positions(_) => {}
                }
            }
            grid.coords.push(Arc::new(key));
        }
        Ok(())
    }

    fn read(&self, keys: &[Column]) -> Result<Vec<Coord>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let read = self.part.read_keys(self.number, keys).map_err(crate::pieces::unreadable)?;
        let fits = |key: &Coord| key.is_well_formed() && key.dims == [ROW] && key.shape == [self.in_file];
        if read.len() != keys.len() || !read.iter().all(fits) {
            return Err(Error::invalid("its keys do not fit its rows").in_file(self.part.file(self.number)));
        }
        let Some(Crop { stretches, .. }) = self.crop else { return Ok(read) };
        let padded = stretches.iter().map(|stretch| stretch.end).fold(self.in_file, usize::max);
        let crop = |mut key: Coord| {
            match &mut key.labels {
                Labels::Numbers(numbers) => numbers.resize(padded, f64::NAN),
                Labels::Texts(texts) => texts.resize(padded, String::new()),
                Labels::Positions(range) => range.end = range.start + padded,
            }
            Coord { shape: vec![padded], ..key }.pick(0, stretches)
        };
        Ok(read.into_iter().map(crop).collect())
    }
}
