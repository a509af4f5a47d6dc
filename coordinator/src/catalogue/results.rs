//! Earlier runs' outputs as data: by URI for their author, and by name once they are published.

use std::sync::Arc;

use dunlin_common::history::History;
use dunlin_common::ids::{DataId, DataUri};
use dunlin_common::kept::{Claim, Named};
use dunlin_common::message::{CoordinatorRequest, ProcessorRequest};
use dunlin_common::plan::Source;
use dunlin_common::transport::{Member, Role};
use dunlin_common::{Error, Kind, Result, ServerId, naming};
use futures::future::join_all;

use super::{Catalogue, Found, PATIENCE, promptly};
use crate::fit::Fitted;

/// A published output, with the coordinator that named it.
pub struct Published {
    pub owner: Member,
    pub named: Named,
}

impl Published {
    pub fn name(&self, members: &[Member]) -> String {
        format!("{}/{}", naming::site_label(members, self.owner.site), self.named.name)
    }

    pub fn uri(&self) -> String {
        DataUri { url: self.owner.url.clone(), id: DataId::Dataset(self.named.name.clone()) }.to_string()
    }

    fn is_called(&self, name: &str) -> bool {
        let (site, short) = name.split_once('/').map_or((None, name), |(site, short)| (Some(site), short));
        let is_site = |site| naming::means(site, &self.owner.site_name, self.owner.site);
        self.uri() == name || (short == self.named.name && site.is_none_or(is_site))
    }
}

/// What a name means.
pub(super) enum Data {
    Files(Box<Found>),
    Output(Box<Published>),
}

impl Catalogue {
    /// What these coordinators show the user. One that does not answer shows nothing.
    pub(super) async fn published(&self, asked: impl Fn(&Member) -> bool, user: &str) -> Vec<Published> {
        let request = &CoordinatorRequest::Published { user: user.into() };
        let ask = |owner: Member| async move {
            let answer: Result<Vec<Named>> = promptly(&owner, self.transport.ask(owner.id, request)).await;
            answer.unwrap_or_default().into_iter().map(move |named| Published { owner: owner.clone(), named })
        };
        join_all(self.playing(Role::Coordinator).into_iter().filter(asked).map(ask))
            .await
            .into_iter()
            .flatten()
            .collect()
    }

    /// Coordinators without a store are asked only for a name that nobody else has, so that no run
    /// on a data set ever waits for one.
    pub(super) async fn find_data(&self, name: &str, user: &str, warnings: &mut Vec<String>) -> Result<Data> {
        let me = self.transport.me();
        let could_own = |member: &Member| match name.split_once('/') {
            _ if name.contains("://") => name.starts_with(&format!("{}/data/", member.url)),
            Some((site, _)) => naming::means(site, &member.site_name, member.site),
            None => true,
        };
        let is_usual = |member: &Member| member.id == me.id || member.plays(Role::Store);
        let usual = self.published(|member| could_own(member) && is_usual(member), user);
        let (found, mut outputs) = futures::join!(self.find(name, user, warnings), usual);
        outputs.retain(|output| output.is_called(name));
        if found.is_err() && outputs.is_empty() {
            outputs = self.published(|member| could_own(member) && !is_usual(member), user).await;
            outputs.retain(|output| output.is_called(name));
        }
        match (found, outputs.len()) {
            (found, 0) => found.map(|found| Data::Files(found.into())),
            (Err(error), 1) if error.kind() != Kind::Invalid => {
                let output = outputs.remove(0);
                if error.kind() == Kind::Unreachable {
                    warnings.push(format!(
                        "`{name}` was taken to mean {}: {}",
                        output.name(&self.transport.members()),
                        error.message()
                    ));
                }
                Ok(Data::Output(output.into()))
            }
            (found, _) => {
                let uris: Vec<String> =
                    found.iter().map(Found::uri).chain(outputs.iter().map(Published::uri)).collect();
                Err(Error::invalid(format!("`{name}` could mean {}", uris.join(" or "))).remedy("give the URI"))
            }
        }
    }

    /// `None` unless `name` is the URI of a run's output.
    pub(super) async fn fit_own_output(&self, name: &str, user: &str) -> Result<Option<(Arc<Fitted>, History)>> {
        let Ok(DataUri { url, id: DataId::Output { run, name } }) = name.parse() else { return Ok(None) };
        let claim = Claim::own(self.transport.me().user(user), run);
        self.fit_output(self.member_at(&url).await?.id, claim, name, user).await.map(Some)
    }

    pub(super) async fn fit_output(
        &self,
        lead: ServerId,
        claim: Claim,
        name: String,
        user: &str,
    ) -> Result<(Arc<Fitted>, History)> {
        let request = ProcessorRequest::Describe { user: user.into(), claim, name };
        let (source, history): (Source, History) = self.transport.insist(lead, &request, PATIENCE).await?;
        if source.kept.is_none() || !source.is_well_formed(1) {
            return Err(Error::invalid("the output's lead described it in a way that makes no sense"));
        }
        let piece_bytes = vec![0; source.pieces()];
        let tiles = Fitted { source: Arc::new(source.clone()), piece_bytes, warnings: Vec::new() }.tiles();
        Ok((Arc::new(Fitted::new(source, tiles, Vec::new())), history))
    }

    /// Fails if publishing under this name would take it from a data set of this site, or from
    /// another user.
    pub async fn check_free(&self, name: &str, user: &str) -> Result<()> {
        let me = self.transport.me();
        let is_rival = |output: &Published| {
            output.named.name == name && (output.named.claim.author.name != user || output.owner.id != me.id)
        };
        let (files, outputs) = futures::join!(
            self.at_own_site(name, user),
            self.published(|member| member.site == me.site && member.alive, user)
        );
        if files?.is_some() || outputs.iter().any(is_rival) {
            return Err(Error::invalid(format!("this site has a data set `{name}` already"))
                .remedy("choose another name; only your own output at the same coordinator can be replaced"));
        }
        Ok(())
    }

    /// Whether an output has been published under this name at this site.
    pub async fn names_an_output(&self, name: &str, user: &str) -> bool {
        let site = self.transport.me().site;
        self.published(|member| member.site == site && member.alive, user)
            .await
            .iter()
            .any(|output| output.named.name == name)
    }
}
