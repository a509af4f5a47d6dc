//! `--select`: narrows fitted data. Pieces outside it drop out of the plan, so they are never opened.

use std::ops::Range;
use std::sync::Arc;

use dunlin_common::plan::Source;
use dunlin_common::select::Condition;
use dunlin_common::table::{self, Cells, Column};
use dunlin_common::{Error, Grid, Result};

use super::Fitted;

impl Fitted {
    /// `None` if the data has nothing of the name that the condition is about.
    pub fn select(&self, condition: &Condition) -> Result<Option<Self>> {
        let (grid, name) = (&self.source.grid, &condition.name);
        let Some(coord) = grid.selectable(name) else { return Ok(self.select_rows(condition)) };
        let axis = match &coord.dims[..] {
            [] => return condition.stretches(&coord).map(|_| Some(self.clone())),
            [dim] => grid.require_axis(dim)?,
            dims => {
                return Err(Error::invalid(format!(
                    "`{name}` varies along {}, so it marks out no range",
                    dims.join(" and ")
                ))
                .remedy(format!(
                    "select along those, or mask in a workflow: `where(coord(x, \"{name}\") > 0, x, nan)`"
                )));
            }
        };
        let mut stretches = condition.stretches(&coord)?;
        if self.source.along.contains(&axis) {
            // Pieces keep their order, so these longitudes cannot start from the west.
            stretches.sort_by_key(|stretch| stretch.start);
        }
        Ok(Some(self.keep(axis, &stretches, condition.apply(grid, &coord, &stretches))))
    }

    /// What `select` could be about.
    pub fn selectable(&self) -> impl Iterator<Item = &str> {
        let (grid, columns) = (&self.source.grid, self.source.columns.iter());
        let columns =
            columns.flat_map(|columns| columns.numbers.iter().chain(columns.keys.iter().map(|key| &key.name)));
        grid.dims.iter().chain(grid.coords.iter().map(|coord| &coord.name)).chain(columns).map(String::as_str)
    }

    /// Keeps these stretches of an axis, which leaves `grid`.
    pub(super) fn keep(&self, axis: usize, stretches: &[Range<usize>], grid: Grid) -> Self {
        let starts: Vec<usize> =
            stretches.iter().scan(0, |next, stretch| Some(std::mem::replace(next, *next + stretch.len()))).collect();
        let (mut tiles, is_cut) = (self.tiles(), self.source.along.contains(&axis));
        tiles.retain_mut(|tile| {
            let own = tile.window[axis].clone();
            let first = if is_cut { stretches.partition_point(|stretch| stretch.end <= own.start) } else { 0 };
            let met = stretches[first..].iter().take_while(|stretch| stretch.start < own.end);
            let kept: Vec<_> =
                met.map(|at| at.start.max(own.start) - own.start..at.end.min(own.end) - own.start).collect();
            let is_kept = kept.iter().any(|stretch| !stretch.is_empty());
            if is_kept {
                tile.crop(axis, &kept, starts[first] + own.start.saturating_sub(stretches[first].start));
            }
            is_kept
        });
        Self::new(Source { grid: Arc::new(grid), ..Source::clone(&self.source) }, tiles, self.warnings.clone())
    }

    /// Only a table's holders can tell which rows meet it.
    fn select_rows(&self, condition: &Condition) -> Option<Self> {
        let mut source = Source::clone(&self.source);
        let columns = source.columns.as_mut()?;
        let number = |name: &String| Column { name: name.clone(), cells: Cells::Numbers, is_key: true };
        let all: Vec<Column> = columns.numbers.iter().map(number).chain(columns.keys.iter().cloned()).collect();
        let times: Vec<&Column> = all.iter().filter(|column| column.cells == Cells::Times).collect();
        let column = match (table::position(&condition.name, all.iter().map(|column| &*column.name)), &times[..]) {
            (Some(at), _) => &all[at],
            (None, [only]) if condition.name == "time" => only,
            _ => return None,
        };
        columns.conditions.push((column.clone(), condition.clone()));
        Some(Self { source: source.into(), ..self.clone() })
    }
}
