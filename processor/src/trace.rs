//! What each construct of a run gave, for finding the one whose answer depends on the cut.

use std::sync::Arc;

use dunlin_common::cut::Portion;
use dunlin_common::program::{Op, OpKind};
use dunlin_common::recipe::Stage;
use dunlin_common::{Result, Value};
use parking_lot::Mutex;

use crate::evaluate::Job;
use crate::interpret::Body;
use crate::lead::gather;
use crate::recipe::Recipe;

/// A long loop's first rounds are enough.
const TRACES_MAX: usize = 500;

pub type Traces = Arc<Mutex<Vec<Trace>>>;

pub struct Trace {
    pub stage: Stage,
    pub place: String,
    pub construct: &'static str,
    /// Joined, if it is distributed.
    pub value: Value,
    /// What a tree's body makes of its pieces from the left, and from the right.
    pub regrouped: Option<[Value; 2]>,
}

/// What is needed to trace an operation once its result is there.
pub struct Probe {
    traces: Traces,
    stage: Stage,
    place: String,
    construct: &'static str,
    tree: Option<(Arc<Recipe>, Body)>,
}

impl Probe {
    pub fn new(job: &Job, stage: impl FnOnce() -> Stage, op: &Op, slots: &[Value]) -> Option<Self> {
        let traces = job.run.host.traces.clone().filter(|traces| traces.lock().len() < TRACES_MAX)?;
        let (construct, tree) = match &op.kind {
            OpKind::Map { .. } => ("map", None),
            OpKind::Fold { .. } => ("fold", None),
            OpKind::Tree { input, body, .. } => {
                ("tree", Some((Recipe::of(&slots[*input]).ok()?, Body::new(body, op.place, slots))))
            }
            _ => return None,
        };
        Some(Self { traces, stage: stage(), place: job.run.plan.program.locate(op.place), construct, tree })
    }

    /// Pieces that cannot be joined leave no trace, and the run itself never minds.
    pub async fn record(self, job: &Job, result: &Value) {
        let Self { traces, stage, place, construct, tree } = self;
        let value = match Recipe::of(result) {
            Ok(recipe) => gather(job, &recipe).await,
            Err(_) => Ok(result.clone()),
        };
        let mut regrouped = None;
        if let Some((input, body)) = tree {
            regrouped = regroup(job, &input, &body, result).await.ok().flatten();
        }
        traces.lock().extend(value.ok().map(|value| Trace { stage, place, construct, value, regrouped }));
    }
}

async fn regroup(job: &Job, input: &Arc<Recipe>, body: &Body, result: &Value) -> Result<Option<[Value; 2]>> {
    let portions = match Recipe::of(result) {
        Ok(recipe) => {
            let tree = recipe.as_tree()?;
            tree.grouping.members[0].iter().map(|&member| tree.portion(0, member)).collect()
        }
        Err(_) => (0..input.cut.pieces()).map(Portion::whole).collect(),
    };
    let pieces = job.values(input, portions, false).await?;
    let left = pieces.iter().cloned().map(Ok).reduce(|a, b| body.call(&job.run, [a?, b?]));
    let right = pieces.into_iter().rev().map(Ok).reduce(|b, a| body.call(&job.run, [a?, b?]));
    left.zip(right).map(|(left, right)| Ok([left?, right?])).transpose()
}
