//! Which of a data set's parts a run has. One that is absent may be covered by replicas; if not, the
//! run fails, unless it was asked to do without and say so.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use dunlin_common::api::Submission;
use dunlin_common::history::{FILES_NAMED_MAX, Missing};
use dunlin_common::manifest::Manifest;
use dunlin_common::message::StoreRequest;
use dunlin_common::pieces::Listing;
use dunlin_common::{DatasetId, Digest, Error, Kind, Result, ServerId, naming};
use futures::future::join_all;
use jiff::Timestamp;

use super::assembly::Holding;
use super::{Catalogue, Found, PATIENCE};
use crate::fit::Fitted;

/// A server that is known to be down is given this long to show that it is back.
pub const RETURN_PATIENCE: Duration = Duration::from_millis(300);

/// What a run may do without, and what it has to be told.
#[derive(Clone, Default)]
pub struct Coverage {
    is_partial: bool,
    sites: Vec<ServerId>,
    pub warnings: Vec<String>,
    pub missing: Vec<Missing>,
    pub listings: BTreeMap<(DatasetId, ServerId), Arc<Listing>>,
}

impl Coverage {
    /// With the same leeway, and nothing to tell yet.
    pub(super) fn blank(&self) -> Self {
        Self { is_partial: self.is_partial, sites: self.sites.clone(), ..Self::default() }
    }

    pub(super) fn extend(&mut self, other: Self) {
        self.warnings.extend(other.warnings);
        self.missing.extend(other.missing);
        self.listings.extend(other.listings);
    }
}

impl Catalogue {
    pub(crate) fn coverage(&self, submission: &Submission) -> Result<Coverage> {
        let members = self.transport.members();
        let sites = submission.sites.iter().map(|site| naming::find_site(&members, site)).collect::<Result<_>>()?;
        Ok(Coverage { is_partial: submission.partial, sites, ..Coverage::default() })
    }

    pub(super) async fn cover(&self, found: &Found, user: &str, coverage: &mut Coverage) -> Result<Arc<Fitted>> {
        let (id, members) = (found.id(), self.transport.members());
        let is_wanted = |server: ServerId| {
            coverage.sites.is_empty()
                || self.transport.member(server).is_some_and(|member| coverage.sites.contains(&member.site))
        };
        let list = async |server: ServerId| match self.transport.member(server) {
            _ if !is_wanted(server) => Err(None),
            Some(member) if !member.alive => {
                let probe = StoreRequest::Catalogue { user: user.into() };
                self.transport
                    .ask_within::<_, Vec<dunlin_common::message::Owned>>(server, &probe, RETURN_PATIENCE)
                    .await?;
                Ok(self.holding(&id, server, user).await?)
            }
            _ => Ok(self.holding(&id, server, user).await?),
        };
        let (mut holdings, mut absent) = (Vec::new(), Vec::<(ServerId, Option<Error>)>::new());
        let answers: Vec<_> = found.entry.contributors.iter().copied().map(list).collect();
        for (&server, answer) in found.entry.contributors.iter().zip(join_all(answers).await) {
            answer.map_or_else(|why| absent.push((server, why)), |holding| holdings.push(holding));
        }

        let data = found.name(&members);
        let (manifests, at_hand) = self.manifests(&id, if absent.is_empty() { &[] } else { &holdings }, user).await;
        for (server, error) in absent {
            let site = self
                .transport
                .member(server)
                .map_or("unknown".into(), |member| naming::site_label(&members, member.site));
            let manifest = manifests.get(&server);
            let lacking = manifest.map(|Manifest { hashed, unique, .. }| {
                let uncopied = || hashed.iter().filter(|(piece, _)| !at_hand.contains(piece)).map(|(_, name)| name);
                (unique.0 + uncopied().count(), uncopied().chain(&unique.1).take(FILES_NAMED_MAX).cloned().collect())
            });
            if let (Some((0, _)), Some(manifest)) = (&lacking, manifest) {
                let made = Timestamp::try_from(manifest.made.1).unwrap_or_default();
                let server = naming::server_label(&members, server);
                let note = format!(
                    "{server} takes no part, and copies stand in for the pieces of {data} that it had at {made:.0}"
                );
                coverage.warnings.push(note);
                continue;
            }
            let reason = error.as_ref().map_or("`--sites` leaves it out", Error::message).to_owned();
            let (pieces, files) = lacking.unzip();
            let missing = Missing { data: data.clone(), site, pieces, files: files.unwrap_or_default(), reason };
            match error.filter(|_| !coverage.is_partial || holdings.is_empty()) {
                Some(error) if error.kind() == Kind::Unreachable => {
                    let message = format!("{} cannot be had, as {}", missing.what(), missing.reason);
                    let remedy =
                        format!("{}; `--partial` gives an answer without them", error.hint().unwrap_or("try again"));
                    return Err(Error::new(Kind::Missing, message).at_site(missing.site).remedy(remedy));
                }
                Some(error) => return Err(error),
                None => coverage.missing.push(missing),
            }
        }
        if holdings.is_empty() {
            return Err(Error::invalid(format!("none of the sites in `--sites` has pieces of {data}"))
                .remedy(format!("`dunlin datasets {data}` lists those that do")));
        }

        let is_whole = holdings.len() == found.entry.contributors.len();
        let mut assembly = self.assemble(id.clone(), &holdings, user, is_whole, false).await?;
        if coverage.is_partial && !assembly.lost.is_empty() {
            for lost in assembly.lost.chunk_by(|a, b| a.0 == b.0) {
                let holding = &holdings[lost[0].0];
                coverage.missing.push(Missing {
                    data: data.clone(),
                    site: holding.part.site.clone(),
                    pieces: Some(lost.len()),
                    files: lost.iter().take(FILES_NAMED_MAX).map(|(_, piece)| holding.file(*piece).into()).collect(),
                    reason: "their files have vanished or changed".into(),
                });
            }
            assembly = self.assemble(id.clone(), &holdings, user, false, true).await?;
        }
        coverage.warnings.extend(assembly.warnings(&holdings));
        coverage
            .listings
            .extend(holdings.iter().map(|holding| ((id.clone(), holding.part.server), holding.part.listing.clone())));
        Ok(assembly.fitted.clone())
    }

    /// The latest that these parts' stores have from each other server, and the pieces that they can read themselves.
    async fn manifests(
        &self,
        id: &DatasetId,
        holdings: &[Holding],
        user: &str,
    ) -> (BTreeMap<ServerId, Manifest>, BTreeSet<Digest>) {
        let request = StoreRequest::Manifests { user: user.into(), dataset: id.clone() };
        let ask = |holding: &Holding| {
            self.transport.insist::<_, Vec<(ServerId, Manifest)>>(holding.part.server, &request, PATIENCE)
        };
        let (mut latest, mut at_hand) = (BTreeMap::<ServerId, Manifest>::new(), BTreeSet::new());
        for (holding, answer) in holdings.iter().zip(join_all(holdings.iter().map(ask)).await) {
            for (author, manifest) in answer.unwrap_or_default() {
                if author == holding.part.server {
                    at_hand.extend(manifest.hashed.into_iter().map(|(piece, _)| piece));
                } else if latest.get(&author).is_none_or(|known| known.made < manifest.made) {
                    latest.insert(author, manifest);
                }
            }
        }
        (latest, at_hand)
    }
}
