//! A run's outputs on disk. The lead has each one, or for a distributed one a list of the bundles
//! in which the other processors keep their pieces of it.

pub mod expiry;
pub mod reuse;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use dunlin_common::access::User;
use dunlin_common::cut::{Cut, Portion};
use dunlin_common::history::History;
use dunlin_common::kept::Claim;
use dunlin_common::message::ProcessorRequest;
use dunlin_common::outcome::{Copies, Outline};
use dunlin_common::packed::Packed;
use dunlin_common::recipe::{Content, Selection};
use dunlin_common::transport::Member;
use dunlin_common::{Digest, Error, Grid, Result, RunId, ServerId, Value, codec};
use futures::FutureExt;
use serde::{Deserialize, Serialize};

use self::reuse::Whole;
use crate::compute::Claimant;
use crate::evaluate::Job;
use crate::exchange::all;
use crate::recipe::{Recipe, malformed};
use crate::{Host, join};

/// Up to this much of a run's outputs in one part goes to its coordinators with the report.
const COPY_BYTES_MAX: u64 = 16 << 20;

/// Reading one output's bundles is repeated for this long, to ride out a restart.
const BUNDLE_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Stored {
    history: History,
    place: Place,
}

#[derive(Serialize, Deserialize)]
enum Place {
    Here(Packed),
    /// `field` picks the output from each piece, as `Value::leaves` names it.
    AtSites {
        cut: Arc<Cut>,
        shares: Vec<Share>,
        field: String,
        whole: Whole,
    },
}

/// Where a bundle is, and the pieces that it has.
#[derive(Clone, Serialize, Deserialize)]
struct Share {
    server: ServerId,
    digest: Digest,
    pieces: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
struct Bundle {
    lead: ServerId,
    /// Why they may be computed on here, but not fetched.
    held_back: Option<Error>,
    /// They go without the coordinates of the cut, which the lead keeps.
    pieces: Vec<(usize, Packed)>,
}

/// With the user in the key, nobody else can read an output, or replace it by reusing the run's id.
fn key(run: RunId, user: &User, of: &impl Serialize) -> String {
    format!("{run}-{}", &Digest::of(&codec::encode(&(user, of))).to_string()[..32])
}

/// Stores what the workflow returned.
pub async fn keep(job: &Job, returned: &Value) -> Result<(Vec<(String, Outline)>, Copies)> {
    let (run, mut outlines) = (&job.run, Vec::new());
    let mut copies = Copies { history: run.plan.history.clone(), outputs: Vec::new() };
    let outputs: Vec<_> = returned.leaves("").into_iter().map(|(name, value)| keep_one(job, name, value)).collect();
    let mut room = if run.plan.coordinators == [run.me.id] { None } else { Some(COPY_BYTES_MAX) };
    for (outline, whole) in all(outputs).await? {
        outlines.extend(outline);
        for (name, packed) in whole {
            if let Some(left) = room.and_then(|room| room.checked_sub(packed.value_bytes())) {
                room = Some(left);
                copies.outputs.push((name, packed));
            }
        }
    }
    Ok((outlines, copies))
}

/// Also gives those that are in one part.
async fn keep_one(job: &Job, name: String, value: &Value) -> Result<(Vec<(String, Outline)>, Vec<(String, Packed)>)> {
    let value = match Recipe::of(value) {
        Ok(recipe) if recipe.cut.pieces() > 1 => return Ok((keep_at_sites(job, &name, &recipe).await?, Vec::new())),
        Ok(recipe) => job.values(&recipe, vec![Portion::whole(0)], false).await?.swap_remove(0),
        Err(_) => value.clone(),
    };
    let mut whole = Vec::new();
    for (name, leaf) in value.leaves(&name) {
        let packed = Packed::new(leaf, &[])?;
        job.run.export(packed.value_bytes(), &[job.run.user().site])?;
        save(job, &name, Place::Here(packed.clone())).await?;
        whole.push((name, packed));
    }
    Ok((Outline::of(&name, &value), whole))
}

async fn keep_at_sites(job: &Job, name: &str, recipe: &Arc<Recipe>) -> Result<Vec<(String, Outline)>> {
    let (cut, shares) = (&recipe.cut, recipe.cut.shares(0..recipe.cut.pieces()));
    let stores: Vec<_> = shares.keys().map(|&holder| job.ask(holder, recipe, Selection::Store)).collect();
    let (mut bundles, mut pieces, mut first) = (Vec::new(), vec![Vec::new(); cut.pieces()], None);
    for (&holder, (server, content)) in shares.keys().zip(all(stores).await?) {
        bundles.extend(content.bundles.into_iter().map(|(digest, pieces)| Share { server, digest, pieces }));
        first = first.or(content.values.into_iter().next());
        cut.held_by(holder).zip(content.outlines).for_each(|(piece, fields)| pieces[piece] = fields);
    }
    if bundles.iter().flat_map(|share| &share.pieces).any(|piece| *piece >= cut.pieces()) {
        return Err(malformed());
    }
    let (first, mut outlines) = (first.ok_or_else(malformed)?, Vec::new());
    for (field, _) in &pieces[0] {
        let output = if field.is_empty() { name.to_owned() } else { format!("{name}.{field}") };
        let in_output = |error: Error| error.in_file(format!("output `{output}`"));
        let fields =
            pieces.iter().map(|fields| fields.iter().find(|(other, _)| other == field).map(|(_, outline)| outline));
        let fields: Vec<&Outline> = fields
            .collect::<Option<_>>()
            .ok_or_else(|| in_output(Error::invalid("only some of the pieces have this field")))?;
        let outline = join::outline(cut, &fields).map_err(in_output)?;
        let whole = match &outline {
            Outline::Array { dims, shape, .. } => {
                let joined = Grid { dims: dims.clone(), shape: shape.clone(), coords: Vec::new() };
                Whole::array(cut, joined, &leaf(&first, field)?.layout()?)
            }
            Outline::Set { .. } => Whole::Sets,
            _ => Whole::Other,
        };
        save(job, &output, Place::AtSites { cut: cut.clone(), shares: bundles.clone(), field: field.clone(), whole })
            .await?;
        outlines.push((output, outline));
    }
    Ok(outlines)
}

async fn save(job: &Job, name: &str, place: Place) -> Result<()> {
    let plan = &job.run.plan;
    let (key, stored) = (key(plan.run, job.run.user(), &name), Stored { history: plan.history.clone(), place });
    job.compute(move |job| job.run.store(key, &stored)).await
}

impl Job {
    /// Stores this holder's pieces of a distributed output.
    pub async fn store(&self, recipe: &Arc<Recipe>) -> Result<Content<Value>> {
        let own = self.own_portions(recipe);
        let store = |mut content: Content<Value>, batch: Range<usize>, values: Vec<Value>| {
            let numbers: Vec<usize> = own[batch].iter().map(|portion| portion.piece).collect();
            let (digest, cut) =
                (Digest::of(&codec::encode(&(self.run.attempt, &recipe.stage, &numbers))), recipe.cut.clone());
            let work = move |job: &Self| {
                let pieces = numbers
                    .iter()
                    .copied()
                    .zip(&values)
                    .map(|(number, value)| Ok((number, Packed::new(value, &cut.grid.coords)?)));
                let pieces: Vec<(usize, Packed)> = pieces.collect::<Result<_>>()?;
                // They leave when the user fetches them, by way of the lead. Past the cap they can only stay.
                let (run, bytes) = (&job.run, pieces.iter().map(|(_, piece)| piece.value_bytes()).sum());
                let held_back = run.export(bytes, &[run.user().site, run.site_of(run.lead())?]).err();
                run.salvage.warn(held_back.as_ref().map(|cap| {
                    format!(
                        "site {}: later runs can use this run's output, but it cannot be fetched: {}",
                        run.me.site_name,
                        cap.message()
                    )
                }));
                let bundle = Bundle { lead: run.lead(), held_back, pieces };
                run.store(key(run.plan.run, run.user(), &digest), &bundle)?;
                if content.bundles.is_empty() {
                    content.values.push(layouts(&values[0], &cut));
                }
                content.bundles.push((digest, numbers));
                content.outlines.extend(values.iter().map(|value| Outline::of("", value)));
                Ok(content)
            };
            self.compute(work).boxed()
        };
        self.each_batch(recipe, &own, Content::of(Vec::new()), store).await
    }
}

/// A piece without its numbers, and without the labels along the cut, which may be a table's keys.
fn layouts(piece: &Value, cut: &Cut) -> Value {
    if let Value::Record(record) = piece {
        return Value::Record(record.0.iter().map(|(name, field)| (name.clone(), layouts(field, cut))).collect());
    }
    let Ok(mut layout) = piece.layout() else { return Value::Bool(false) };
    let grid = Arc::make_mut(&mut layout.grid);
    for axis in cut.dims().filter_map(|dim| grid.axis(dim)).collect::<Vec<_>>() {
        grid.narrow(axis, 0..0);
    }
    Value::Layout(layout)
}

fn leaf(piece: &Value, field: &str) -> Result<Value> {
    piece.leaves("").into_iter().find(|(name, _)| name == field).map(|(_, leaf)| leaf.clone()).ok_or_else(malformed)
}

async fn stored(host: &Arc<Host>, Claim { author, run, .. }: &Claim, name: &str) -> Result<Stored> {
    load(host, author, key(*run, author, &name)).await?.ok_or_else(|| {
        Error::not_found(format!("there is no output `{name}` of run {run} for you here"))
            .remedy(format!("outputs go only to the user who ran the workflow, and are kept for {} days; `dunlin status RUN` lists them", host.limits.output_days))
    })
}

/// An output, and how it was made.
pub async fn read(host: &Arc<Host>, user: &User, run: RunId, name: &str) -> Result<(Packed, History)> {
    let stored = stored(host, &Claim::own(user.clone(), run), name).await?;
    let (cut, shares, field) = match stored.place {
        Place::Here(value) => return Ok((value, stored.history)),
        Place::AtSites { cut, shares, field, .. } => (cut, shares, field),
    };
    let (mut pieces, mut bytes) = (vec![None; cut.pieces()], 0);
    for Share { server, digest, .. } in shares {
        let request = ProcessorRequest::Bundle { user: user.clone(), key: key(run, user, &digest) };
        for (number, piece) in
            host.transport.insist::<_, Vec<(usize, Packed)>>(server, &request, BUNDLE_PATIENCE).await?
        {
            let leaf = leaf(&piece.unpack(&cut.grid.coords)?, &field)?;
            bytes += leaf.bytes();
            *pieces.get_mut(number).ok_or_else(malformed)? = Some(leaf);
        }
        join::check_size(bytes)?;
    }
    let pieces: Vec<Value> = pieces.into_iter().collect::<Option<_>>().ok_or_else(malformed)?;
    let joined = host
        .compute
        .run(&Claimant::new(user.clone(), bytes), move || Packed::new(&join::join(&cut, &pieces)?, &[]))
        .await?;
    Ok((joined, stored.history))
}

pub async fn read_bundle(host: &Arc<Host>, from: &Member, user: &User, key: String) -> Result<Vec<(usize, Packed)>> {
    let bundle: Option<Bundle> = load(host, user, key).await?;
    let bundle = bundle.filter(|bundle| bundle.lead == from.id).ok_or_else(gone)?;
    bundle.held_back.map_or(Ok(bundle.pieces), Err)
}

fn gone() -> Error {
    Error::not_found("its pieces of this output are gone, or have been kept as long as this site keeps them")
        .remedy("run the workflow again")
}

async fn load<T: serde::de::DeserializeOwned + Send + 'static>(
    host: &Arc<Host>,
    user: &User,
    key: String,
) -> Result<Option<T>> {
    let shelf = host.shelf.clone();
    host.compute.run(&Claimant::new(user.clone(), 0), move || shelf.load(&key)).await
}
