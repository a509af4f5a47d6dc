//! `--select`: narrows fitted data. Pieces outside it drop out of the plan, so they are never opened.

use std::sync::Arc;

use dunlin_common::plan::Source;
use dunlin_common::select::{Condition, Stretches, is_about_time};
use dunlin_common::table::{self, Cells, Column};
use dunlin_common::{Grid, Result};

use super::Fitted;

impl Fitted {
    /// `None` if the data has nothing of the name that the condition is about.
    pub fn select(&self, condition: &Condition) -> Result<Option<Self>> {
        let (grid, name) = (&self.source.grid, &condition.name);
        let Some(coord) = grid.selectable(name) else { return Ok(self.select_rows(condition)) };
        if coord.dims.is_empty() {
            return condition.stretches(&coord).map(|_| Some(self.clone()));
        }
        let (_, axis) = grid.require_selectable(name)?;
        let stretches = Stretches::new(condition.stretches(&coord)?);
        Ok(Some(self.keep(axis, &stretches, condition.apply(grid, &coord, &stretches.all))))
    }

    /// What `select` could be about.
    pub fn selectable(&self) -> impl Iterator<Item = &str> {
        let (grid, columns) = (&self.source.grid, self.source.columns.iter());
        let columns =
            columns.flat_map(|columns| columns.numbers.iter().chain(columns.keys.iter().map(|key| &key.name)));
        grid.dims.iter().chain(grid.coords.iter().map(|coord| &coord.name)).chain(columns).map(String::as_str)
    }

    /// Keeps these stretches of an axis, which leaves `grid`.
    fn keep(&self, axis: usize, stretches: &Stretches, grid: Grid) -> Self {
        let mut tiles = Vec::new();
        for whole in self.tiles() {
            for (start, kept) in stretches.within(&whole.window[axis]) {
                let mut tile = whole.clone();
                tile.crop(axis, &kept, start);
                tiles.push(tile);
            }
        }
        tiles.sort_by(|a, b| a.window.iter().map(|at| at.start).cmp(b.window.iter().map(|at| at.start)));
        Self::new(Source { grid: Arc::new(grid), ..Source::clone(&self.source) }, tiles, self.warnings.clone())
    }

    /// Only a table's holders can tell which rows meet it.
    fn select_rows(&self, condition: &Condition) -> Option<Self> {
        let mut source = Source::clone(&self.source);
        let columns = source.columns.as_mut().filter(|_| self.source.kept.is_none())?;
        let number = |name: &String| Column { name: name.clone(), cells: Cells::Numbers, is_key: true };
        let all: Vec<Column> = columns.numbers.iter().map(number).chain(columns.keys.iter().cloned()).collect();
        let times: Vec<&Column> = all.iter().filter(|column| column.cells == Cells::Times).collect();
        let column = match (table::position(&condition.name, all.iter().map(|column| &*column.name)), &times[..]) {
            (Some(at), _) => &all[at],
            (None, [only]) if is_about_time(&condition.name) => only,
            _ => return None,
        };
        columns.conditions.push((column.clone(), condition.clone()));
        Some(Self { source: source.into(), ..self.clone() })
    }
}
