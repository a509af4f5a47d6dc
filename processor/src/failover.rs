//! Gets a holder's answer from whichever of its processors can give it. All of them divide the work
//! alike, so only the request that was lost is repeated.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use dunlin_common::message::ProcessorRequest;
use dunlin_common::plan::Holder;
use dunlin_common::recipe::{Content, Selection};
use dunlin_common::{Error, Kind, Result, ServerId, Value, text};
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep};

use crate::evaluate::Job;
use crate::recipe::{Recipe, malformed};

const PAUSE_MIN: Duration = Duration::from_millis(50);
const PAUSE_MAX: Duration = Duration::from_secs(1);

/// A server that fails after this long had come back, so the wait for it starts anew, so many times.
const RETURN_TIME: Duration = Duration::from_secs(20);
const RETURNS_MAX: usize = 5;

/// How often a processor that is slow to answer is asked what it is doing, and how long it may take to say.
const PULSE_INTERVAL: Duration = Duration::from_secs(2);

/// One that uses less of a core than this, and waits for no other, is stuck or starved.
const WORKING_CORES_MIN: f64 = 0.2;

/// Why one server gave no answer.
pub enum Fault {
    /// It may come back.
    Away(Error),
    /// It will never answer this, but another may.
    Unfit(Error),
    /// Any other would fail in the same way.
    Final(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error.kind() {
            Kind::Unreachable => Self::Away(error),
            Kind::Unreadable => Self::Unfit(error.of_kind(Kind::Invalid)),
            _ => Self::Final(error),
        }
    }
}

/// With the server that gave it.
pub type Answered = (ServerId, Content<Value>);

impl Job {
    pub async fn ask_values(
        &self,
        holder: Holder,
        recipe: &Arc<Recipe>,
        count: usize,
        selection: Selection,
    ) -> Result<Vec<Value>> {
        let (_, content) = self.ask(holder, recipe, selection).await?;
        Some(content.values).filter(|values| values.len() == count).ok_or_else(malformed)
    }

    /// Boxed, because answering may ask again.
    pub fn ask<'a>(
        &'a self,
        holder: Holder,
        recipe: &'a Arc<Recipe>,
        selection: Selection,
    ) -> BoxFuture<'a, Result<Answered>> {
        Box::pin(async move {
            let mut servers = self.run.plan.holders[holder].clone();
            let (mut pause, mut waiting_since, mut returns) = (PAUSE_MIN, None, 0);
            loop {
                let began = Instant::now();
                let away = match self.ask_in_turn(&mut servers, holder, recipe, &selection).await {
                    Ok(answered) => return Ok(answered),
                    Err(Fault::Away(error)) => error,
                    Err(Fault::Unfit(error) | Fault::Final(error)) => return Err(error),
                };
                if began.elapsed() > RETURN_TIME && returns < RETURNS_MAX {
                    (waiting_since, returns) = (None, returns + 1);
                }
                if waiting_since.get_or_insert_with(Instant::now).elapsed() >= self.run.plan.patience {
                    return Err(self.missing(holder, &away));
                }
                sleep(pause).await;
                pause = PAUSE_MAX.min(pause * 2);
            }
        })
    }

    /// Turns to the next when one fails; and when one lags, without giving it up. Drops the unfit.
    async fn ask_in_turn(
        &self,
        servers: &mut Vec<ServerId>,
        holder: Holder,
        recipe: &Arc<Recipe>,
        selection: &Selection,
    ) -> Result<Answered, Fault> {
        if let [only] = servers[..] {
            return self.ask_server(only, holder, recipe, selection.clone()).await.map(|content| (only, content));
        }
        let (mut unasked, mut asked, mut worst) = (self.by_promise(servers), FuturesUnordered::new(), None);
        loop {
            let next = unasked.pop_front();
            asked.extend(
                next.map(|id| self.ask_server(id, holder, recipe, selection.clone()).map(move |got| (id, got))),
            );
            let lagging = async {
                match next.filter(|_| !unasked.is_empty()) {
                    Some(server) => self.lags(server).map(|()| server).await,
                    None => std::future::pending().await,
                }
            };
            let suspect = tokio::select! {
                biased;
                answer = asked.next() => match answer {
                    None => return Err(worst.expect("a server was asked")),
                    Some((server, Ok(content))) => {
                        self.run.suspects.lock().retain(|suspect| *suspect != server);
                        return Ok((server, content));
                    }
                    Some((_, Err(Fault::Final(error)))) => return Err(Fault::Final(error)),
                    Some((server, Err(fault))) => {
                        servers.retain(|other| *other != server || matches!(fault, Fault::Away(_)));
                        // While any may come back, it is waited for.
                        worst = worst.filter(|known| matches!(known, Fault::Away(_))).or(Some(fault));
                        server
                    }
                },
                server = lagging => server,
            };
            let mut suspects = self.run.suspects.lock();
            suspects.retain(|other| *other != suspect);
            suspects.push(suspect);
        }
    }

    fn by_promise(&self, servers: &[ServerId]) -> VecDeque<ServerId> {
        let (mut servers, suspects) = (servers.to_vec(), self.run.suspects.lock().clone());
        let is_down = |id: ServerId| self.run.host.transport.member(id).is_none_or(|member| !member.alive);
        servers.sort_by_cached_key(|id| (is_down(*id), suspects.iter().position(|suspect| suspect == id)));
        servers.into()
    }

    /// Returns once a server is seen to be frozen, starved, or behind a very slow link.
    async fn lags(&self, server: ServerId) {
        let (pulse, mut last) = (ProcessorRequest::Pulse { run: self.run.plan.run }, None);
        sleep(PULSE_INTERVAL / 2).await;
        while let Ok(used) =
            self.run.host.transport.ask_within::<_, Option<Duration>>(server, &pulse, PULSE_INTERVAL).await
        {
            let before: Option<(Duration, Instant)> =
                std::mem::replace(&mut last, used.map(|used| (used, Instant::now())));
            if let Some(((before, then), used)) = before.zip(used)
                && used.saturating_sub(before) < then.elapsed().mul_f64(WORKING_CORES_MIN)
            {
                return;
            }
            sleep(PULSE_INTERVAL).await;
        }
    }

    fn missing(&self, holder: Holder, cause: &Error) -> Error {
        let (plan, transport) = (&self.run.plan, &self.run.host.transport);
        let servers: Vec<_> = plan.holders[holder].iter().filter_map(|&id| transport.member(id)).collect();
        let names: Vec<&str> = servers.iter().map(|server| &*server.name).collect();
        let pieces = self.run.sources.iter().map(|pieces| pieces.cut.held_by(holder).count()).sum();
        let message = format!(
            "after {} s, {} cannot be had from {}, as {}",
            plan.patience.as_secs_f64(),
            text::count(pieces, "piece"),
            names.join(" or "),
            cause.message()
        );
        Error::new(Kind::Missing, message).at_site(servers.first().map_or("", |usual| &usual.site_name))
    }
}
