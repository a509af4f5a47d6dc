//! `--where`: the rows that meet every condition.

use std::collections::HashMap;

use dunlin_common::select::Condition;
use dunlin_common::table::Cells;
use dunlin_common::{Labels, Result};
use serde::{Deserialize, Serialize};

use super::choose::{Role, Use};
use super::{Field, Reader, coord};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Filter(Vec<(Condition, Field)>);

impl Filter {
    pub fn new(conditions: &[Condition], used: &[(Use, Field)]) -> Self {
        let fields = used.iter().filter(|(column, _)| column.role == Role::Filter).map(|(_, field)| *field);
        let pair = |(condition, field): (&Condition, Field)| {
            let wanted = match (field.cells, &*condition.wanted.to_lowercase()) {
                (Cells::Numbers, "true") => "1",
                (Cells::Numbers, "false") => "0",
                _ => &condition.wanted,
            };
            (Condition { name: condition.name.clone(), wanted: wanted.into() }, field)
        };
        Self(conditions.iter().zip(fields).map(pair).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Which of a block's rows are kept, and `fields` of all of them.
    pub fn mask(&self, reader: &dyn Reader, block: usize, fields: &[Field]) -> Result<(Vec<bool>, Vec<Labels>)> {
        let all: Vec<Field> = fields.iter().copied().chain(self.0.iter().map(|(_, field)| *field)).collect();
        let (rows, mut columns) = reader.read(block, &all)?;
        let mut kept = vec![true; rows];
        for ((condition, field), labels) in self.0.iter().zip(columns.drain(fields.len()..)) {
            let mask = match labels {
                _ if field.cells == Cells::Blank => vec![false; rows],
                Labels::Texts(texts) => {
                    let mut known = HashMap::new();
                    texts.iter().map(|text| *known.entry(text).or_insert_with(|| admits(condition, text))).collect()
                }
                labels => condition.mask(&coord(&condition.name, field.cells, labels))?,
            };
            kept.iter_mut().zip(mask).for_each(|(kept, meets)| *kept &= meets);
        }
        Ok((kept, columns))
    }

    /// `fields` of the rows that are kept.
    pub fn read(&self, reader: &dyn Reader, block: usize, fields: &[Field]) -> Result<Vec<Labels>> {
        if self.is_empty() {
            return Ok(reader.read(block, fields)?.1);
        }
        let (kept, mut columns) = self.mask(reader, block, fields)?;
        for column in &mut columns {
            let mut kept = kept.iter();
            match column {
                Labels::Texts(texts) => texts.retain(|_| kept.next() == Some(&true)),
                Labels::Numbers(numbers) => numbers.retain(|_| kept.next() == Some(&true)),
                Labels::Positions(_) => unreachable!("cells are numbers or texts"),
            }
        }
        Ok(columns)
    }
}

/// A month or an hour that is written `07` is 7 too.
fn admits(condition: &Condition, text: &str) -> bool {
    condition.admits_text(text) || (matches!(text.as_bytes(), [b'0', b'0'..=b'9']) && condition.admits_text(&text[1..]))
}
