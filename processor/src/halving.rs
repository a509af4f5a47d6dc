//! Reduces by halves on all cores: read a piece, reduce it, drop it. It can stop between pieces, for
//! a failure or to let another run have the cores, and go on later to the same bits.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use dunlin_common::{Error, Kind, Result, Value};
use parking_lot::Mutex;
use rayon::prelude::*;

use crate::evaluate::{Job, Supplies};
use crate::recipe::{Recipe, Tree};
use crate::salvage::Work;

/// How long it goes on while other work waits.
const TURN: Duration = Duration::from_millis(50);

/// One of a tree's pieces, and some of its members, in order.
pub type Members = (usize, Vec<usize>);

struct Halving<'a> {
    job: &'a Job,
    tree: &'a Tree,
    lists: &'a [Members],
    keep: bool,
    work: &'a Work,
    is_resumed: bool,
    began: Instant,
    /// Stops the other halves, so that a bad file is reported without reading all the good ones.
    stopped: AtomicBool,
    failure: Mutex<Option<Error>>,
}

impl Job {
    /// For a tree whose input is self-contained.
    pub async fn reduce_by_halves(&self, recipe: &Arc<Recipe>, lists: Vec<Members>, work: Work) -> Result<Vec<Value>> {
        let lists: Arc<[Members]> = lists.into();
        loop {
            let (recipe, lists, work) = (recipe.clone(), lists.clone(), work.clone());
            let turn = move |job: &Self| {
                let tree = recipe.as_tree()?;
                let halving = Halving {
                    job,
                    tree,
                    lists: &lists,
                    keep: job.keeps(&recipe, &tree.input),
                    is_resumed: work.is_begun(),
                    work: &work,
                    began: Instant::now(),
                    stopped: AtomicBool::new(false),
                    failure: Mutex::default(),
                };
                let whole = |(list, (_, members)): (usize, &Members)| {
                    halving
                        .reduce(list, 0..members.len())
                        .inspect(|value| work.put([list, 0, members.len()], value.clone()))
                };
                let values: Vec<Option<Value>> = lists.par_iter().enumerate().map(whole).collect();
                halving.failure.into_inner().map_or(Ok(values.into_iter().collect()), Err)
            };
            if let Some(values) = self.compute(turn).await? {
                return Ok(values);
            }
        }
    }
}

impl Halving<'_> {
    /// `None` if it has stopped, and then the halves that were finished are in `work`.
    fn reduce(&self, list: usize, members: Range<usize>) -> Option<Value> {
        let (Range { start, end }, (piece, all)) = (members, &self.lists[list]);
        if self.stopped.load(Relaxed) {
            return None;
        }
        if let Some(done) = self.is_resumed.then(|| self.work.take([list, start, end])).flatten() {
            return Some(done);
        }
        let result = if end - start == 1 {
            let portion = self.tree.portion(*piece, all[start]);
            let value = self.job.evaluate(&self.tree.input, &portion, self.keep, &Supplies::default());
            self.stopped.fetch_or(self.job.run.host.compute.is_wanted() && self.began.elapsed() > TURN, Relaxed);
            value
        } else {
            let middle = start + (end - start) / 2;
            let (a, b) = rayon::join(|| self.reduce(list, start..middle), || self.reduce(list, middle..end));
            let both = a.clone().zip(b.clone()).map(|(a, b)| self.tree.body.call(&self.job.run, [a, b]));
            if !matches!(both, Some(Ok(_))) {
                a.into_iter().for_each(|a| self.work.put([list, start, middle], a));
                b.into_iter().for_each(|b| self.work.put([list, middle, end], b));
            }
            both?
        };
        result.map_err(|error| self.fail(error)).ok()
    }

    fn fail(&self, error: Error) {
        self.stopped.store(true, Relaxed);
        let mut failure = self.failure.lock();
        *failure = failure.take().filter(|known| known.kind() != Kind::Cancelled).or(Some(error));
    }
}
