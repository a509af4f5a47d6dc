//! Makes pieces from a recipe on a compute thread, given all that had to come from elsewhere.

use std::collections::BTreeMap;
use std::sync::Arc;

use dunlin_common::cut::{Cut, Portion, Slice, mirrored};
use dunlin_common::plan::Holder;
use dunlin_common::recipe::Stage;
use dunlin_common::table::ROW;
use dunlin_common::{Error, Grid, Layout, Result, Value};

use crate::pieces::read_whole;
use crate::recipe::{Method, Recipe, malformed};
use crate::run::Run;

/// A run, at one round of its innermost loop.
#[derive(Clone)]
pub struct Job {
    pub run: Arc<Run>,
    pub round: Stage,
    /// The holder that this processor is standing for.
    pub me: Holder,
}

/// The lead's walk of the program stands for no holder, and asks even its own processor as it would any other.
pub const NO_HOLDER: Holder = usize::MAX;

/// What was fetched or combined beforehand, because compute threads never wait.
#[derive(Default)]
pub struct Supplies(BTreeMap<Stage, BTreeMap<Portion, Value>>);

impl Supplies {
    pub fn insert(&mut self, stage: &Stage, portion: Portion, value: Value) {
        self.0.entry(stage.clone()).or_default().insert(portion, value);
    }

    fn get(&self, stage: &Stage, portion: &Portion) -> Option<Value> {
        self.0.get(stage)?.get(portion).cloned()
    }
}

impl Job {
    /// Whether the value was made before this round of a loop, so that later rounds want it too.
    pub fn outlives_round(&self, recipe: &Recipe) -> bool {
        self.fits(recipe) && !recipe.stage.is_within(&self.round)
    }

    fn fits(&self, recipe: &Recipe) -> bool {
        match recipe.method {
            Method::Source(index) => self.run.sources[index].fits_in_cache,
            Method::Held => false,
            _ => true,
        }
    }

    /// Only the last of a chain of values from before the round is worth keeping. What a loop reads
    /// is kept from its first use to its last, so that passes before and after the loop share one reading.
    pub fn keeps(&self, consumer: &Recipe, input: &Recipe) -> bool {
        let is_looped = matches!(input.stage.0[..], [slot] if self.run.code.looped.contains(&slot));
        (is_looped && self.fits(input)) || (consumer.stage.is_within(&self.round) && self.outlives_round(input))
    }

    pub fn cached(&self, recipe: &Recipe, piece: usize) -> Option<Value> {
        self.run.cache.lock().get(&recipe.stage, piece)
    }

    /// `keep` says that the piece will be wanted again.
    pub fn evaluate(&self, recipe: &Recipe, portion: &Portion, keep: bool, supplies: &Supplies) -> Result<Value> {
        if let Some(supplied) = supplies.get(&recipe.stage, portion) {
            return Ok(supplied);
        }
        if let (Method::Source(index), false) = (&recipe.method, keep) {
            return self.run.sources[*index].read(&self.run, portion);
        }
        // The other slices of the piece are about to be wanted too.
        let keep = keep || portion.slices.iter().any(|slice| slice.end.saturating_sub(slice.start) < slice.of);
        let supplied = supplies.get(&recipe.stage, &Portion::whole(portion.piece));
        let whole = match supplied.or_else(|| keep.then(|| self.cached(recipe, portion.piece)).flatten()) {
            Some(whole) => whole,
            None => {
                let whole = self.make(recipe, portion.piece, supplies)?;
                if keep {
                    self.run.cache.lock().insert(&recipe.stage, portion.piece, &whole);
                }
                whole
            }
        };
        if portion.slices.is_empty() {
            return Ok(whole);
        }
        let grid = recipe.cut.piece_grid(portion.piece);
        portion.slices.iter().try_fold(whole, |value, slice| narrow(&value, &grid, slice))
    }

    fn make(&self, recipe: &Recipe, piece: usize, supplies: &Supplies) -> Result<Value> {
        let portions = recipe.operands(piece);
        let operands = |portions: &[(&Arc<Recipe>, Portion)]| -> Result<Vec<Value>> {
            let evaluate = |(input, portion): &(&Arc<Recipe>, Portion)| {
                let value = self.evaluate(input, portion, self.keeps(recipe, input), supplies)?;
                let is_paired = matches!(recipe.method, Method::Map { pairing: Some(_), .. });
                Ok(if is_paired { snapped(value, &recipe.cut, piece) } else { value })
            };
            portions.iter().map(evaluate).collect::<Result<_>>().map_err(recipe.blame(&self.run))
        };
        match &recipe.method {
            Method::Source(index) => self.run.sources[*index].read(&self.run, &Portion::whole(piece)),
            Method::Held => self.run.held.piece(&self.run, recipe, piece),
            Method::Rework { reworked, .. } => {
                self.run.charge(crate::rework::assemble(reworked, piece, operands(&portions)?)?)
            }
            Method::Tree(_) => operands(&portions)?.pop().ok_or_else(malformed),
            Method::Map { body, .. } => {
                let (input, first) = &portions[0];
                let Method::Source(index) = input.method else { return body.call(&self.run, operands(&portions)?) };
                let is_on_disk = first.slices.is_empty() && supplies.get(&input.stage, first).is_none();
                let pieces = &self.run.sources[index];
                let value = match &self.run.code.blocks[body.block].fusion {
                    Some(fusion) if pieces.can_stream() && is_on_disk && !self.keeps(recipe, input) => {
                        let partners = operands(&portions[1..])?;
                        let stream = |keys: bool| {
                            let (grid, reader) = pieces.open(&self.run, first.piece, keys)?;
                            let outline = Layout { grid: grid.into(), units: pieces.source.units.clone() };
                            match body.stream(&self.run, fusion, &*reader, outline.clone(), partners.clone())? {
                                Some(value) => Ok(value),
                                None => body.call(
                                    &self.run,
                                    [self.run.charge(read_whole(&*reader, outline)?)?]
                                        .into_iter()
                                        .chain(partners.clone()),
                                ),
                            }
                        };
                        // A table's keys are costly to read. A body that needs one fails before it reads anything.
                        let has_keys = pieces.source.columns.as_ref().is_some_and(|columns| !columns.keys.is_empty());
                        match stream(false) {
                            keyless if has_keys && keyless.as_ref().map_or(true, has_rows) => stream(true),
                            keyless => keyless,
                        }
                    }
                    _ => body.call(&self.run, operands(&portions)?),
                };
                if portions.len() == 1 { value.map_err(pieces.blame(first.piece)) } else { value }
                    .map_err(recipe.blame(&self.run))
            }
        }
    }
}

fn has_rows(value: &Value) -> bool {
    value.leaves("").iter().any(|(_, leaf)| leaf.layout().is_ok_and(|layout| layout.grid.axis(ROW).is_some()))
}

/// Paired grids agree to a fraction of a cell, but a lone label no longer shows how wide its cell is.
/// So along the cut, operands that have just one take the pair's.
fn snapped(value: Value, cut: &Cut, piece: usize) -> Value {
    let Value::Array(array) = value else { return value };
    let lone = cut.dims().zip(cut.window(piece)).filter(|(_, window)| window.len() == 1);
    let labels = lone.filter_map(|(dim, window)| Some(Arc::new(cut.grid.own_coord(dim)?.slice(0, window.clone()))));
    Value::Array(labels.fold(array, |array, label| array.with_coord(&label)))
}

/// The axis that a slice applies to. A value that no longer follows its piece along that
/// dimension cannot be divided, and using it whole would count it more than once.
pub fn sliced_axis(grid: &Grid, slice: &Slice) -> Result<usize> {
    let fits = |axis: &usize| grid.shape[*axis] == slice.of && slice.start <= slice.end && slice.end <= slice.of;
    grid.axis(&slice.dim).filter(fits).ok_or_else(|| indivisible(slice))
}

fn indivisible(slice: &Slice) -> Error {
    let dim = &slice.dim;
    Error::invalid(format!(
        "pieces must be sliced along `{dim}` to line up here, but their values no longer run along `{dim}`"
    ))
    .remedy(format!(
        "pair the data before reducing it, or combine the reduced pieces first with `tree … across \"{dim}\"`"
    ))
}

/// `piece` is the grid of the data that the value was made from.
pub fn narrow(value: &Value, piece: &Grid, slice: &Slice) -> Result<Value> {
    match value {
        Value::Array(array) => {
            let axis = sliced_axis(array.grid(), slice)?;
            // Arithmetic with an operand that runs the other way may have turned the value round.
            let is_turned = match (piece.own_coord(&slice.dim), array.grid().own_coord(&slice.dim)) {
                (Some(wanted), Some(own)) if wanted.matches(own) => false,
                (Some(wanted), Some(own)) if wanted.matches(&own.reversed(0)) => true,
                (Some(_), Some(_)) => return Err(indivisible(slice)),
                _ => false,
            };
            let part = array.slice(axis, mirrored(slice.start..slice.end, slice.of, is_turned))?;
            if is_turned == slice.reverse { Ok(part) } else { part.reversed(axis) }.map(Value::Array)
        }
        Value::Record(record) => record
            .0
            .iter()
            .map(|(name, field)| Ok((name.clone(), narrow(field, piece, slice)?)))
            .collect::<Result<_>>()
            .map(Value::Record),
        _ => Err(indivisible(slice)),
    }
}
