//! A run's outputs on disk. The lead has each one, or for a distributed one a list of the bundles
//! in which the other processors keep their pieces of it.

use std::ops::Range;
use std::sync::Arc;

use dunlin_common::access::User;
use dunlin_common::cut::{Cut, Portion};
use dunlin_common::message::ProcessorRequest;
use dunlin_common::outcome::Outline;
use dunlin_common::packed::Packed;
use dunlin_common::plan::LEAD;
use dunlin_common::recipe::{Content, Selection};
use dunlin_common::transport::Member;
use dunlin_common::{Digest, Error, Result, RunId, ServerId, Value, codec};
use futures::FutureExt;
use serde::{Deserialize, Serialize};

use crate::evaluate::Job;
use crate::exchange::all;
use crate::recipe::{Recipe, malformed};
use crate::{Host, join};

#[derive(Serialize, Deserialize)]
struct Stored {
    history: String,
    place: Place,
}

#[derive(Serialize, Deserialize)]
enum Place {
    Here(Packed),
    /// `field` picks the output from each piece, as `Value::leaves` names it.
    AtSites {
        cut: Arc<Cut>,
        bundles: Vec<(ServerId, String)>,
        field: String,
    },
}

#[derive(Serialize, Deserialize)]
struct Bundle {
    lead: ServerId,
    /// They go without the coordinates of the cut, which the lead keeps.
    pieces: Vec<(usize, Packed)>,
}

/// With the user in the key, nobody else can read an output, or replace it by reusing the run's id.
fn key(run: RunId, user: &User, of: &impl Serialize) -> String {
    format!("{run}-{}", &Digest::of(&codec::encode(&(user, of))).to_string()[..32])
}

/// Stores what the workflow returned.
pub async fn keep(job: &Job, returned: &Value) -> Result<Vec<(String, Outline)>> {
    let outputs: Vec<_> = returned.leaves("").into_iter().map(|(name, value)| keep_one(job, name, value)).collect();
    Ok(all(outputs).await?.into_iter().flatten().collect())
}

async fn keep_one(job: &Job, name: String, value: &Value) -> Result<Vec<(String, Outline)>> {
    let value = match Recipe::of(value) {
        Ok(recipe) if recipe.cut.pieces() > 1 => return keep_at_sites(job, &name, &recipe).await,
        Ok(recipe) => job.values(&recipe, vec![Portion::whole(0)], false).await?.swap_remove(0),
        Err(_) => value.clone(),
    };
    for (name, leaf) in value.leaves(&name) {
        let packed = Packed::new(leaf, &[])?;
        job.run.export(packed.value_bytes(), &[job.run.user().site])?;
        save(job, &name, Place::Here(packed)).await?;
    }
    Ok(Outline::of(&name, &value))
}

async fn keep_at_sites(job: &Job, name: &str, recipe: &Arc<Recipe>) -> Result<Vec<(String, Outline)>> {
    let (cut, shares) = (&recipe.cut, recipe.cut.shares(0..recipe.cut.pieces()));
    let store = |&holder| {
        if holder == job.run.me {
            job.store(recipe).boxed()
        } else {
            job.fetch(holder, recipe, Selection::Store).boxed()
        }
    };
    let stores: Vec<_> = shares.keys().map(store).collect();
    let (mut bundles, mut pieces) = (Vec::new(), vec![Vec::new(); cut.pieces()]);
    for (&holder, content) in shares.keys().zip(all(stores).await?) {
        bundles.extend(content.bundles.into_iter().map(|key| (job.run.plan.processors[holder], key)));
        cut.held_by(holder).zip(content.outlines).for_each(|(piece, fields)| pieces[piece] = fields);
    }
    let mut outlines = Vec::new();
    for (field, _) in &pieces[0] {
        let output = if field.is_empty() { name.to_owned() } else { format!("{name}.{field}") };
        let in_output = |error: Error| error.in_file(format!("output `{output}`"));
        let fields =
            pieces.iter().map(|fields| fields.iter().find(|(other, _)| other == field).map(|(_, outline)| outline));
        let fields: Vec<&Outline> = fields
            .collect::<Option<_>>()
            .ok_or_else(|| in_output(Error::invalid("only some of the pieces have this field")))?;
        let outline = join::outline(cut, &fields).map_err(in_output)?;
        save(job, &output, Place::AtSites { cut: cut.clone(), bundles: bundles.clone(), field: field.clone() }).await?;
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
    /// Stores this processor's pieces of a distributed output.
    pub async fn store(&self, recipe: &Arc<Recipe>) -> Result<Content> {
        let own: Vec<Portion> = recipe.cut.held_by(self.run.me).map(Portion::whole).collect();
        let store = |mut content: Content, batch: Range<usize>, values: Vec<Value>| {
            let numbers: Vec<usize> = own[batch].iter().map(|portion| portion.piece).collect();
            let (key, cut) = (key(self.run.plan.run, self.run.user(), &(&recipe.stage, &numbers)), recipe.cut.clone());
            let work = move |job: &Self| {
                let pieces = numbers
                    .into_iter()
                    .zip(&values)
                    .map(|(number, value)| Ok((number, Packed::new(value, &cut.grid.coords)?)));
                let pieces: Vec<(usize, Packed)> = pieces.collect::<Result<_>>()?;
                // They leave when the user fetches them, by way of the lead.
                job.run.export(
                    pieces.iter().map(|(_, piece)| piece.value_bytes()).sum(),
                    &[job.run.user().site, job.run.sites[LEAD]],
                )?;
                job.run.store(key.clone(), &Bundle { lead: job.run.plan.processors[LEAD], pieces })?;
                content.bundles.push(key);
                content.outlines.extend(values.iter().map(|value| Outline::of("", value)));
                Ok(content)
            };
            self.compute(work).boxed()
        };
        self.each_batch(recipe, &own, Content::default(), store).await
    }
}

/// An output, and a line on how it was made.
pub async fn read(host: &Arc<Host>, user: &User, run: RunId, name: &str) -> Result<(Packed, String)> {
    let stored: Stored = load(host, key(run, user, &name)).await?.ok_or_else(|| {
        Error::not_found(format!("there is no output `{name}` of run {run} for you here"))
            .remedy("outputs go only to the user who ran the workflow; `dunlin status RUN` lists them")
    })?;
    let (cut, bundles, field) = match stored.place {
        Place::Here(value) => return Ok((value, stored.history)),
        Place::AtSites { cut, bundles, field } => (cut, bundles, field),
    };
    let (mut pieces, mut bytes) = (vec![None; cut.pieces()], 0);
    for (server, key) in bundles {
        for (number, piece) in
            host.transport.ask::<_, Vec<(usize, Packed)>>(server, &ProcessorRequest::Bundle { key }).await?
        {
            let piece = piece.unpack(&cut.grid.coords)?;
            let (_, leaf) = piece.leaves("").into_iter().find(|(name, _)| *name == field).ok_or_else(malformed)?;
            bytes += leaf.bytes();
            *pieces.get_mut(number).ok_or_else(malformed)? = Some(leaf.clone());
        }
        join::check_size(bytes)?;
    }
    let pieces: Vec<Value> = pieces.into_iter().collect::<Option<_>>().ok_or_else(malformed)?;
    let joined = host.compute.run(move || Packed::new(&join::join(&cut, &pieces)?, &[])).await?;
    Ok((joined, stored.history))
}

pub async fn read_bundle(host: &Arc<Host>, from: &Member, key: String) -> Result<Vec<(usize, Packed)>> {
    let bundle: Option<Bundle> = load(host, key).await?;
    let pieces = bundle.filter(|bundle| bundle.lead == from.id).map(|bundle| bundle.pieces);
    pieces.ok_or_else(|| Error::not_found("its pieces of this output are gone").remedy("run the workflow again"))
}

async fn load<T: serde::de::DeserializeOwned + Send + 'static>(host: &Arc<Host>, key: String) -> Result<Option<T>> {
    let shelf = host.shelf.clone();
    host.compute.run(move || shelf.load(&key)).await
}
