//! Both ends of a request for an intermediate value.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use dunlin_common::cut::Portion;
use dunlin_common::message::ProcessorRequest;
use dunlin_common::outcome::Tally;
use dunlin_common::packed::Packed;
use dunlin_common::plan::Holder;
use dunlin_common::recipe::{Answer, Content, Fetch, Selection, StageUri};
use dunlin_common::{Error, Kind, Result, ServerId, Value};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, TryStreamExt};

use crate::evaluate::Job;
use crate::failover::Fault;
use crate::interpret::Body;
use crate::recipe::{Recipe, malformed};
use crate::run::Run;

/// Counts a request for as long as it is under way.
struct Asking<'a>(&'a AtomicUsize);

impl<'a> Asking<'a> {
    fn new(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, Relaxed);
        Self(count)
    }
}

impl Drop for Asking<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Job {
    pub async fn ask_server(
        &self,
        server: ServerId,
        holder: Holder,
        recipe: &Arc<Recipe>,
        selection: Selection,
    ) -> Result<Content<Value>, Fault> {
        let run = &self.run;
        if server == run.me.id {
            let content = Self { me: holder, ..self.clone() }.serve(recipe, selection).await;
            return Ok(content.map_err(|error| error.at_site(&run.me.site_name))?);
        }
        let (site, _asking) = (run.site_of(server)?, Asking::new(&run.asking));
        let uri = StageUri { run: run.plan.run, stage: recipe.stage.clone(), selection };
        tracing::debug!("fetching {}{uri}", run.host.transport.member(server).map(|peer| peer.url).unwrap_or_default());
        let fetch = Fetch { uri, attempt: run.attempt, holder, recipe: recipe.pack(run)?, round: self.round.clone() };
        let sent_bytes = run.export(fetch.value_bytes(), &[site])?;
        let answer = self.send(server, fetch).await.inspect_err(|_| run.refund(sent_bytes))?;
        run.count(answer.tally);
        run.salvage.warn(answer.warnings);
        let content = answer.content?;
        if site != run.me.site {
            let bytes_between_sites = sent_bytes + content.values.iter().map(Packed::sent_bytes).sum::<u64>();
            run.count(Tally { steps: 0, bytes_between_sites });
        }
        Ok(content.convert(|value| run.charge(value.unpack(&run.known)?))?)
    }

    /// A server that has restarted, or that the coordinator could not reach, is given the plan.
    async fn send(&self, server: ServerId, fetch: Fetch) -> Result<Answer, Fault> {
        let (run, request) = (&self.run, ProcessorRequest::Fetch(Box::new(fetch)));
        if let Some(answer) = run.host.transport.ask(server, &request).await? {
            return Ok(answer);
        }
        let dispatch = ProcessorRequest::Dispatch(run.plan.clone(), Box::new(run.grant.clone()), Some(run.attempt));
        run.host.transport.ask::<_, ()>(server, &dispatch).await.map_err(|refusal| match refusal.kind() {
            Kind::Unreachable => Fault::Away(refusal),
            _ => Fault::Unfit(refusal),
        })?;
        let answer: Option<Answer> = run.host.transport.ask(server, &request).await?;
        Ok(answer.ok_or_else(|| Error::unreachable("it has lost the run's plan again"))?)
    }

    /// Answers as the holder `self.me`.
    async fn serve(&self, recipe: &Arc<Recipe>, selection: Selection) -> Result<Content<Value>> {
        let run = &self.run;
        self.restore(recipe.held_stages()).await?;
        let exists = |piece: usize| piece < recipe.cut.pieces();
        let is_own = |piece: usize| exists(piece) && recipe.cut.holder(piece) == self.me;
        let is_other = |holder: &Holder| *holder != self.me && *holder < run.plan.holders.len();
        Ok(Content::of(match selection {
            Selection::Portions(portions) if portions.iter().all(|portion| is_own(portion.piece)) => {
                self.own_values(recipe, portions, self.outlives_round(recipe)).await?
            }
            Selection::Partials { pieces, helpers }
                if pieces.iter().copied().all(exists) && helpers.iter().all(is_other) =>
            {
                self.partials(recipe, &pieces, &helpers).await?
            }
            Selection::Stretches(stretches) => self.stretches(recipe, &stretches).await?,
            Selection::Fold { pieces, backwards, body, accumulator } if pieces.clone().all(is_own) => {
                let (body, accumulator) = (Body::unpack(run, body, 2)?, accumulator.unpack(&run.known)?);
                vec![self.fold_here(recipe, pieces, backwards, &body, accumulator).await?]
            }
            Selection::Size(piece) if is_own(piece) => {
                let values = self.own_values(recipe, vec![Portion::whole(piece)], self.outlives_round(recipe)).await?;
                vec![Value::Number(values[0].bytes() as f64)]
            }
            Selection::Hold { release } => {
                self.hold(recipe).await?;
                run.held.release(&release);
                Vec::new()
            }
            Selection::Groups(dim) => {
                let own = self.own_values(recipe, self.own_portions(recipe), false).await?;
                vec![self.compute(move |_| dunlin_kernels::all_groups(&own, &dim)).await?]
            }
            Selection::Store => return self.store(recipe).await,
            Selection::Portions(_) | Selection::Partials { .. } | Selection::Fold { .. } | Selection::Size(_) => {
                return Err(malformed());
            }
        }))
    }

    pub fn own_portions(&self, recipe: &Recipe) -> Vec<Portion> {
        recipe.cut.held_by(self.me).map(Portion::whole).collect()
    }
}

pub async fn answer(run: &Arc<Run>, to_site: ServerId, fetch: Fetch) -> Result<Content<Packed>> {
    run.check_rights()?;
    run.plan.holders.get(fetch.holder).filter(|servers| servers.contains(&run.me.id)).ok_or_else(malformed)?;
    let job = Job { run: run.clone(), round: fetch.round, me: fetch.holder };
    let recipe = job.unpack(fetch.recipe).await?;
    if fetch.uri.stage != recipe.stage {
        return Err(malformed());
    }
    let content = job.serve(&recipe, fetch.uri.selection).await?.convert(|value| Packed::new(&value, &run.known))?;
    run.export(content.values.iter().map(Packed::value_bytes).sum(), &[to_site])?;
    Ok(content)
}

/// Awaits them all, in order, but fails as soon as any one does, however many there are.
pub async fn all<T, F: Future<Output = Result<T>>>(futures: impl IntoIterator<Item = F>) -> Result<Vec<T>> {
    let numbered = futures
        .into_iter()
        .enumerate()
        .map(|(index, future)| future.map(move |result| result.map(|value| (index, value))));
    let mut results: Vec<(usize, T)> = numbered.collect::<FuturesUnordered<_>>().try_collect().await?;
    results.sort_unstable_by_key(|(index, _)| *index);
    Ok(results.into_iter().map(|(_, value)| value).collect())
}
