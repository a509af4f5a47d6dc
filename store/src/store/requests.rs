//! What other roles ask of the store. Every request is checked against this server's own rules.

use std::sync::Arc;

use dunlin_common::access::User;
use dunlin_common::audit::Event;
use dunlin_common::grant::Grant;
use dunlin_common::message::{Block, Owned, Reading, StoreRequest};
use dunlin_common::pieces::{Part, PieceSource};
use dunlin_common::task::blocking;
use dunlin_common::transport::{self, Handler, Member, Role, refusal, reply};
use dunlin_common::{DatasetId, Digest, Error, Kind, Result};
use futures::future::BoxFuture;

use super::manifests::COMMAND_PATIENCE;
use super::{Published, Store, Terms};
use crate::Indexed;

impl Store {
    fn catalogue(&self, user: &User) -> Vec<Owned> {
        let me = self.transport.me();
        let is_visible = |terms: &&Terms| {
            terms.dataset.owner == me.id
                && (terms.allow.admits(user, me.site) || terms.contributors.admits(user, me.site))
        };
        let visible: Vec<DatasetId> = self
            .parts
            .read()
            .values()
            .map(|part| &part.terms)
            .filter(is_visible)
            .map(|terms| terms.dataset.clone())
            .collect();
        visible
            .into_iter()
            .map(|dataset| Owned {
                contributors: [vec![me.id], self.contributors(&dataset)].concat(),
                name: dataset.name,
            })
            .collect()
    }

    fn contribute(&self, from: &Member, user: &User, dataset: &DatasetId) -> Result<()> {
        let me = self.transport.me();
        if !self.published(dataset).is_ok_and(|part| part.terms.contributors.admits(user, me.site)) {
            let (who, title) = (user.label(&self.transport.members()), self.title(dataset));
            return Err(Error::forbidden(format!("{who} may not add pieces to {title}"))
                .remedy(format!("ask the admin of {} for `dunlin access {title} --contributors {who}`", me.name)));
        }
        self.edit_contributors(dataset, |servers| servers.extend((from.id != me.id).then_some(from.id)))
    }

    /// The refusal is the same whether or not there is such a part, so that it gives nothing away.
    pub(super) fn readable(&self, dataset: &DatasetId, user: &User) -> Result<Arc<Published>> {
        let me = self.transport.me();
        let part = self.published(dataset);
        if user.site == me.site || part.as_ref().is_ok_and(|part| part.terms.allow.admits(user, me.site)) {
            return part;
        }
        let (who, title, holder) = (user.label(&self.transport.members()), self.title(dataset), &me.name);
        Err(Error::forbidden(format!("{who} may not read pieces of {title} at {holder}, or it has none any more"))
            .remedy(format!(
                "ask the admin of {holder} for `dunlin access {title} --allow {who}`, or to publish them again"
            )))
    }

    fn listed(&self, dataset: &DatasetId, digest: Digest, user: &User) -> Result<Arc<Indexed>> {
        self.readable(dataset, user)?.holding.version(digest).ok_or_else(|| {
            Error::new(
                Kind::Outdated,
                format!(
                    "{} was published again, or changed while its server restarted, after this run was planned",
                    self.title(dataset)
                ),
            )
            .remedy("start the run again")
        })
    }

    /// Raw values never go to another site this way, whatever its users may compute.
    fn lend(&self, from: &Member, grant: &Grant, dataset: &DatasetId, digest: Digest) -> Result<Arc<Indexed>> {
        let terms = grant.verify(&*self.transport)?;
        if from.site != self.transport.me().site || !from.plays(Role::Processor) || !terms.datasets.contains(dataset) {
            return Err(Error::forbidden(
                "only its own site's processors read a store's pieces, and only those of their run",
            ));
        }
        self.listed(dataset, digest, &terms.user)
    }

    fn note<T>(&self, user: &User, action: &str, dataset: &DatasetId, outcome: &Result<T>) -> Event {
        Event::new(&*self.transport, user, action, self.title(dataset), outcome)
    }

    async fn answer(&self, from: &Member, request: StoreRequest) -> Result<Vec<u8>> {
        let own = |name: String| DatasetId { owner: self.transport.me().id, name };
        let audited = |user: &User, action: &str, dataset: &DatasetId, outcome: Result<()>| {
            self.audit.record(self.note(user, action, dataset, &outcome));
            Ok(reply(outcome))
        };
        match request {
            StoreRequest::Catalogue { user } => Ok(reply(Ok(self.catalogue(&from.user(&user))))),
            StoreRequest::Contribute { user, name } => {
                let (user, dataset) = (from.user(&user), own(name));
                let outcome = self.contribute(from, &user, &dataset);
                self.announce(&dataset, COMMAND_PATIENCE).await;
                audited(&user, "contribute", &dataset, outcome)
            }
            StoreRequest::Withdraw { user, name } => {
                let dataset = own(name);
                audited(&from.user(&user), "withdraw", &dataset, self.strike_off(&dataset, from.id))
            }
            StoreRequest::Listing { user, dataset, known } => match self.readable(&dataset, &from.user(&user)) {
                Ok(part) => {
                    part.holding.inbox.settled().await;
                    Ok(reply(Ok(part.holding.standing(known, from.site == self.transport.me().site))))
                }
                Err(error) => audited(&from.user(&user), "list", &dataset, Err(error)),
            },
            StoreRequest::Hashes { user, dataset, digest, pieces } => {
                let user = from.user(&user);
                let (part, indexed) = (self.readable(&dataset, &user)?, self.listed(&dataset, digest, &user)?);
                let hashes = blocking(move || part.holding.hashes(&indexed, &pieces)).await;
                self.announce(&dataset, COMMAND_PATIENCE).await;
                Ok(reply(hashes))
            }
            StoreRequest::Deposit { dataset, manifest } => Ok(reply(self.deposit(from, dataset, manifest))),
            StoreRequest::Manifests { user, dataset } => {
                let user = from.user(&user);
                Ok(reply(self.readable(&dataset, &user).map(|part| self.manifests_for(&user, &part))))
            }
            StoreRequest::Contributed { user, name } => Ok(reply(Ok(self.contributed(&from.user(&user), &name)))),
            StoreRequest::Read { grant, dataset, digest, wanted } => {
                let indexed = self.lend(from, &grant, &dataset, digest);
                if indexed.is_err() {
                    // Whom a bad grant names says nothing of who sent it.
                    self.audit.record(self.note(&from.user(&from.name), "read", &dataset, &indexed));
                } else if matches!(wanted, Reading::Files) {
                    self.audit.record(Event {
                        run: Some(grant.terms.run),
                        ..self.note(&grant.terms.user, "read", &dataset, &indexed)
                    });
                }
                let indexed = indexed?;
                blocking(move || read(&indexed, wanted)).await
            }
        }
    }
}

fn read(indexed: &Indexed, wanted: Reading) -> Result<Vec<u8>> {
    Ok(match wanted {
        Reading::Nothing => reply(Ok(())),
        Reading::Files => reply(Ok((0..indexed.pieces()).map(|piece| indexed.file(piece)).collect::<Vec<_>>())),
        Reading::FileLen(piece) => reply(indexed.file_len(piece)),
        Reading::File(piece) => reply(indexed.read_file(piece)),
        Reading::Set(piece) => reply(indexed.read_set(piece)),
        Reading::Keys { piece, keys } => reply(indexed.read_keys(piece, &keys)),
        Reading::Layout { piece, columns } => {
            let reader = indexed.open(piece, &columns)?;
            reply(Ok((reader.shape(), (0..reader.blocks()).map(|block| reader.region(block)).collect::<Vec<_>>())))
        }
        Reading::Block { piece, columns, block } => {
            let reader = indexed.open(piece, &columns)?;
            if block >= reader.blocks() {
                return Err(Error::invalid(format!("there is no block {block}")));
            }
            let mut values = vec![0.0; reader.region(block).iter().map(|range| range.len()).product()];
            reply(reader.read(block, &mut values).and_then(|()| reader.finish()).map(|()| Block(values)))
        }
    })
}

impl Handler for Store {
    fn handle(self: Arc<Self>, from: Member, request: Vec<u8>) -> BoxFuture<'static, Vec<u8>> {
        Box::pin(async move {
            match transport::open(&request) {
                Ok(request) => self.answer(&from, request).await.unwrap_or_else(refusal),
                Err(error) => refusal(error),
            }
        })
    }
}

impl PieceSource for Store {
    fn part(&self, dataset: &DatasetId, digest: Digest, user: &User) -> Result<Arc<dyn Part>> {
        Ok(self.listed(dataset, digest, user)?)
    }

    fn check_access(&self, dataset: &DatasetId, user: &User) -> Result<()> {
        self.readable(dataset, user).map(drop)
    }
}
