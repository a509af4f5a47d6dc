//! Visits pieces in order. The accumulator goes to where they lie, unless that would take many
//! trips and the pieces' values are so small that they are better fetched.

use std::ops::Range;
use std::slice;
use std::sync::Arc;

use dunlin_common::cut::Portion;
use dunlin_common::packed::Packed;
use dunlin_common::recipe::{Selection, Stage};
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
        stage: &Stage,
        input: &Arc<Recipe>,
        backwards: bool,
        body: &Body,
        mut accumulator: Value,
    ) -> Result<Value> {
        let pieces: Vec<usize> = (0..input.cut.pieces()).collect();
        let stretches = pieces.chunk_by(|&a, &b| input.cut.holder(a) == input.cut.holder(b));
        let mut stretches: Vec<Range<usize>> =
            stretches.map(|stretch| stretch[0]..stretch[0] + stretch.len()).collect();
        let mut done = 0;
        if let Some((count, mut values)) = self.recall(stage, 1).await? {
            (done, accumulator) = (count, values.swap_remove(0));
        }
        if done == 0 && stretches.len() > self.run.plan.holders.len() && self.has_small_pieces(input).await? {
            let whole = self.fold_here(input, 0..pieces.len(), backwards, body, accumulator).await?;
            self.run.mark(stage, stretches.len(), slice::from_ref(&whole));
            return Ok(whole);
        }
        if backwards {
            stretches.reverse();
        }
        for (nth, pieces) in stretches.into_iter().enumerate().skip(done) {
            let (holder, body) = (input.cut.holder(pieces.start), body.pack(&self.run)?);
            let visit =
                Selection::Fold { pieces, backwards, body, accumulator: Packed::new(&accumulator, &self.run.known)? };
            accumulator = self.ask_values(holder, input, 1, visit).await?.swap_remove(0);
            self.run.mark(stage, nth + 1, slice::from_ref(&accumulator));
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
        let task = (&pieces, backwards, body.pack(&self.run)?, Packed::new(&start, &self.run.known)?);
        let work = self.work(input, &task).await?;
        let (done, start) = work.furthest().unwrap_or((0, start));
        let mut portions: Vec<Portion> = pieces.map(Portion::whole).collect();
        if backwards {
            portions.reverse();
        }
        let visit = |accumulator, batch: Range<usize>, values: Vec<Value>| {
            let (body, work) = (body.clone(), work.clone());
            let visit = move |job: &Self| {
                let step = |accumulator, piece| body.call(&job.run, [accumulator, piece]);
                let accumulator = values.into_iter().try_fold(accumulator, step)?;
                work.take([0, 0, done + batch.start]);
                work.put([0, 0, done + batch.end], accumulator.clone());
                Ok(accumulator)
            };
            self.compute(visit).boxed()
        };
        self.each_batch(input, &portions[done..], start, visit).await
    }

    /// Judges by the value of the piece that covers most data. Raw data never counts as small.
    async fn has_small_pieces(&self, input: &Arc<Recipe>) -> Result<bool> {
        if matches!(input.method, Method::Source(_)) {
            return Ok(false);
        }
        let largest = (0..input.cut.pieces()).rev().max_by_key(|&piece| input.cut.piece_bytes(piece)).unwrap_or(0);
        let size = self.ask_values(input.cut.holder(largest), input, 1, Selection::Size(largest)).await?;
        Ok(size[0].number()? <= SMALL_VALUE_BYTES)
    }
}
