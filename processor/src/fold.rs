//! Visits pieces in order. The accumulator goes to where they lie, unless that would take many
//! trips and the pieces' values are so small that they are better fetched.

use std::ops::Range;
use std::sync::Arc;

use dunlin_common::cut::Portion;
use dunlin_common::packed::Packed;
use dunlin_common::recipe::Selection;
use dunlin_common::{Result, Value};
use futures::FutureExt;

use crate::evaluate::Job;
use crate::interpret::Body;
use crate::recipe::{Method, Recipe};

/// A mapped value up to this size costs less to fetch than a round trip does.
const SMALL_VALUE_BYTES: f64 = 4096.0;

impl Job {
    pub async fn fold(
        &self,
        input: &Arc<Recipe>,
        backwards: bool,
        body: &Body,
        mut accumulator: Value,
    ) -> Result<Value> {
        let pieces: Vec<usize> = (0..input.cut.pieces()).collect();
        let stretches = pieces.chunk_by(|&a, &b| input.cut.holder(a) == input.cut.holder(b));
        let mut stretches: Vec<Range<usize>> =
            stretches.map(|stretch| stretch[0]..stretch[0] + stretch.len()).collect();
        if stretches.len() > self.run.plan.processors.len() && self.has_small_pieces(input).await? {
            return self.fold_here(input, 0..pieces.len(), backwards, body, accumulator).await;
        }
        if backwards {
            stretches.reverse();
        }
        for pieces in stretches {
            let holder = input.cut.holder(pieces.start);
            accumulator = if holder == self.run.me {
                self.fold_here(input, pieces, backwards, body, accumulator).await?
            } else {
                let (body, accumulator) = (body.pack(&self.run)?, Packed::new(&accumulator, &self.run.known)?);
                self.fetch_values(holder, input, 1, Selection::Fold { pieces, backwards, body, accumulator })
                    .await?
                    .swap_remove(0)
            };
        }
        Ok(accumulator)
    }

    pub async fn fold_here(
        &self,
        input: &Arc<Recipe>,
        pieces: Range<usize>,
        backwards: bool,
        body: &Body,
        start: Value,
    ) -> Result<Value> {
        let mut portions: Vec<Portion> = pieces.map(Portion::whole).collect();
        if backwards {
            portions.reverse();
        }
        let visit = |accumulator, _, values: Vec<Value>| {
            let body = body.clone();
            self.compute(move |job| {
                values.into_iter().try_fold(accumulator, |accumulator, piece| body.call(&job.run, [accumulator, piece]))
            })
            .boxed()
        };
        self.each_batch(input, &portions, start, visit).await
    }

    /// Judges by the value of the piece that covers most data. Raw data never counts as small.
    async fn has_small_pieces(&self, input: &Arc<Recipe>) -> Result<bool> {
        if matches!(input.method, Method::Source(_)) {
            return Ok(false);
        }
        let largest = (0..input.cut.pieces()).rev().max_by_key(|&piece| input.cut.piece_bytes(piece)).unwrap_or(0);
        let size = match input.cut.holder(largest) {
            holder if holder == self.run.me => self.size(input, largest).await?,
            holder => self.fetch_values(holder, input, 1, Selection::Size(largest)).await?.swap_remove(0),
        };
        Ok(size.number()? <= SMALL_VALUE_BYTES)
    }

    pub async fn size(&self, recipe: &Arc<Recipe>, piece: usize) -> Result<Value> {
        let values = self.own_values(recipe, vec![Portion::whole(piece)], self.outlives_round(recipe)).await?;
        Ok(Value::Number(values[0].bytes() as f64))
    }
}
