//! Both ends of a request for an intermediate value.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use dunlin_common::cut::Portion;
use dunlin_common::message::ProcessorRequest;
use dunlin_common::outcome::Tally;
use dunlin_common::packed::Packed;
use dunlin_common::plan::Holder;
use dunlin_common::recipe::{Answer, Content, Fetch, Selection, Stage, StageUri};
use dunlin_common::{Result, ServerId, Value};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, TryStreamExt};

use crate::evaluate::Job;
use crate::interpret::Body;
use crate::recipe::{Recipe, malformed};
use crate::run::Run;

/// How long a processor goes on repeating a request to another that does not answer.
const FETCH_PATIENCE: Duration = Duration::from_secs(5);

impl Job {
    pub async fn fetch(&self, holder: Holder, recipe: &Recipe, selection: Selection) -> Result<Content> {
        let (run, transport) = (&self.run, &self.run.host.transport);
        let server = run.plan.processors[holder];
        let uri = StageUri { run: run.plan.run, stage: recipe.stage.clone(), selection };
        tracing::debug!("fetching {}{uri}", transport.member(server).map(|peer| peer.url).unwrap_or_default());
        let fetch = Fetch { uri, recipe: recipe.pack(run)?, round: self.round.clone() };
        let sent_bytes = fetch.value_bytes();
        run.export(sent_bytes, &[run.sites[holder]])?;
        let answer: Answer =
            transport.insist(server, &ProcessorRequest::Fetch(Box::new(fetch)), FETCH_PATIENCE).await?;
        run.count(answer.tally);
        run.warn(answer.warnings);
        let content = answer.content?;
        if run.sites[holder] != run.sites[run.me] {
            let bytes_between_sites = sent_bytes + content.values.iter().map(Packed::value_bytes).sum::<u64>();
            run.count(Tally { steps: 0, bytes_between_sites });
        }
        Ok(content)
    }

    pub async fn fetch_values(
        &self,
        holder: Holder,
        recipe: &Recipe,
        count: usize,
        selection: Selection,
    ) -> Result<Vec<Value>> {
        let values = self.fetch(holder, recipe, selection).await?.values;
        if values.len() != count {
            return Err(malformed());
        }
        values.into_iter().map(|value| value.unpack(&self.run.known)).collect()
    }

    pub async fn groups(&self, recipe: &Arc<Recipe>, dim: String) -> Result<Value> {
        let own = self.own_values(recipe, recipe.cut.held_by(self.run.me).map(Portion::whole).collect(), false).await?;
        self.compute(move |_| dunlin_kernels::all_groups(&own, &dim)).await
    }

    /// Puts this processor's pieces in the place of their recipe, and returns them.
    pub async fn hold(&self, recipe: &Arc<Recipe>, release: &[Stage]) -> Result<BTreeMap<usize, Value>> {
        let own: Vec<Portion> = recipe.cut.held_by(self.run.me).map(Portion::whole).collect();
        let collect = |mut pieces: BTreeMap<usize, Value>, batch: std::ops::Range<usize>, values: Vec<Value>| {
            pieces.extend(own[batch].iter().map(|portion| portion.piece).zip(values));
            std::future::ready(Ok(pieces))
        };
        let pieces = self.each_batch(recipe, &own, BTreeMap::new(), collect).await?;
        let mut held = self.run.held.lock();
        held.retain(|stage, _| !release.contains(stage));
        held.insert(recipe.stage.clone(), recipe.held(pieces.clone()));
        Ok(pieces)
    }
}

pub async fn answer(run: &Arc<Run>, to_site: ServerId, fetch: Fetch) -> Result<Content> {
    run.check_rights()?;
    let (job, recipe) = (Job { run: run.clone(), round: fetch.round }, Recipe::unpack(run, fetch.recipe)?);
    let exists = |piece: usize| piece < recipe.cut.pieces();
    let is_own = |piece: usize| exists(piece) && recipe.cut.holder(piece) == run.me;
    let is_other = |holder: &Holder| *holder != run.me && *holder < run.plan.processors.len();
    let values = match fetch.uri.selection {
        _ if fetch.uri.stage != recipe.stage => return Err(malformed()),
        Selection::Portions(portions) if portions.iter().all(|portion| is_own(portion.piece)) => {
            job.own_values(&recipe, portions, job.outlives_round(&recipe)).await?
        }
        Selection::Partials { pieces, helpers }
            if pieces.iter().copied().all(exists) && helpers.iter().all(is_other) =>
        {
            job.partials(&recipe, &pieces, &helpers).await?
        }
        Selection::Stretches(stretches) => job.stretches(&recipe, &stretches).await?,
        Selection::Fold { pieces, backwards, body, accumulator } if pieces.clone().all(is_own) => {
            let (body, accumulator) = (Body::unpack(run, body, 2)?, accumulator.unpack(&run.known)?);
            vec![job.fold_here(&recipe, pieces, backwards, &body, accumulator).await?]
        }
        Selection::Size(piece) if is_own(piece) => vec![job.size(&recipe, piece).await?],
        Selection::Hold { release } => return job.hold(&recipe, &release).await.map(|_| Content::default()),
        Selection::Groups(dim) => vec![job.groups(&recipe, dim).await?],
        Selection::Store => return job.store(&recipe).await,
        Selection::Portions(_) | Selection::Partials { .. } | Selection::Fold { .. } | Selection::Size(_) => {
            return Err(malformed());
        }
    };
    let values: Vec<Packed> = values.iter().map(|value| Packed::new(value, &run.known)).collect::<Result<_>>()?;
    run.export(values.iter().map(Packed::value_bytes).sum(), &[to_site])?;
    Ok(Content { values, ..Content::default() })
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
