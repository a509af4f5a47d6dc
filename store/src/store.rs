//! The store role: what this server has published, who may see it, and who has added to its data sets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dunlin_common::access::{Rule, User};
use dunlin_common::message::{Owned, StoreRequest};
use dunlin_common::pieces::{Part, PieceSource};
use dunlin_common::shelf::Shelf;
use dunlin_common::transport::{self, Handler, Member, Transport, refusal, reply};
use dunlin_common::{DatasetId, Digest, Error, Kind, Result, ServerId, codec, ids};
use futures::future::BoxFuture;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use crate::Indexed;

/// The two kinds of record on the shelf, by the start of their keys.
const PART: &str = "part-";
const CONTRIBUTORS: &str = "contributors-";

pub struct Store {
    transport: Arc<dyn Transport>,
    shelf: Arc<dyn Shelf>,
    parts: RwLock<BTreeMap<DatasetId, Arc<Published>>>,
    /// The other servers that have a part of each data set that this one owns.
    contributors: Mutex<BTreeMap<DatasetId, BTreeSet<ServerId>>>,
    /// Held through a whole `publish`, so that one cannot undo another's work.
    publishing: tokio::sync::Mutex<()>,
}

/// This server's part of a data set. With its rules it is one record, so they change together.
#[derive(Serialize, Deserialize)]
struct Published {
    dataset: DatasetId,
    allow: Rule,
    /// Who may add pieces. It counts only at the owner.
    contributors: Rule,
    digest: Digest,
    indexed: Arc<Indexed>,
}

/// The hash keeps apart owners, and names that a file system would take for the same.
fn key(kind: &str, dataset: &DatasetId) -> String {
    format!("{kind}{}-{}", dataset.name, Digest::of(&codec::encode(dataset)))
}

impl Store {
    /// Reloads what was published, without opening any data file.
    pub fn open(transport: Arc<dyn Transport>, shelf: Arc<dyn Shelf>) -> Result<Arc<Self>> {
        let (mut parts, mut contributors) = (BTreeMap::new(), BTreeMap::new());
        for key in shelf.keys()? {
            if key.starts_with(PART) {
                parts.extend(shelf.load::<Arc<Published>>(&key)?.map(|part| (part.dataset.clone(), part)));
            } else if key.starts_with(CONTRIBUTORS) {
                contributors.extend(shelf.load::<(DatasetId, BTreeSet<ServerId>)>(&key)?);
            }
        }
        let (parts, contributors) = (RwLock::new(parts), Mutex::new(contributors));
        Ok(Arc::new(Self { transport, shelf, parts, contributors, publishing: tokio::sync::Mutex::default() }))
    }

    /// Makes or replaces this server's part of a data set. If another server owns that, this
    /// succeeds only once the owner has this server on its list.
    pub async fn publish(
        &self,
        user: &str,
        dataset: DatasetId,
        indexed: Indexed,
        allow: Rule,
        contributors: Rule,
    ) -> Result<()> {
        ids::check_name("data set", &dataset.name)?;
        let digest = Digest::of(&codec::encode(&indexed));
        let part = Published { dataset: dataset.clone(), allow, contributors, digest, indexed: Arc::new(indexed) };
        let _turn = self.publishing.lock().await;
        if dataset.owner == self.transport.me().id {
            return self.keep(part);
        }
        let request = StoreRequest::Contribute { user: user.into(), name: dataset.name.clone() };
        let enlist = self.transport.ask::<_, ()>(dataset.owner, &request);
        if self.parts.read().contains_key(&dataset) {
            // The old part serves until the owner agrees, so a refusal costs nothing.
            enlist.await?;
            return self.keep(part);
        }
        // A first part is kept before asking, so the owner never lists a server that has none.
        self.keep(part)?;
        let answer = enlist.await;
        // After any failure but a refusal, this server may be on the list all the same.
        if answer.as_ref().is_err_and(|error| matches!(error.kind(), Kind::Forbidden | Kind::NotFound)) {
            self.shelf.remove(&key(PART, &dataset))?;
            self.parts.write().remove(&dataset);
        }
        answer
    }

    fn keep(&self, part: Published) -> Result<()> {
        self.shelf.save(&key(PART, &part.dataset), &part)?;
        self.parts.write().insert(part.dataset.clone(), Arc::new(part));
        Ok(())
    }

    fn catalogue(&self, user: &User) -> Vec<Owned> {
        let me = self.transport.me();
        let contributors = self.contributors.lock();
        let visible = |part: &&Arc<Published>| {
            part.dataset.owner == me.id && (part.allow.admits(user, me.site) || part.contributors.admits(user, me.site))
        };
        let describe = |part: &Arc<Published>| Owned {
            name: part.dataset.name.clone(),
            contributors: [&me.id]
                .into_iter()
                .chain(contributors.get(&part.dataset).into_iter().flatten())
                .copied()
                .collect(),
        };
        self.parts.read().values().filter(visible).map(describe).collect()
    }

    fn contribute(&self, from: &Member, user: &User, name: String) -> Result<()> {
        let me = self.transport.me();
        let dataset = DatasetId { owner: me.id, name };
        let title = self.title(&dataset);
        let part = self.parts.read().get(&dataset).cloned().ok_or_else(|| {
            Error::not_found(format!("there is no data set {title}"))
                .remedy("see `dunlin datasets` for those there are")
        })?;
        if !part.contributors.admits(user, me.site) {
            let (who, owner) = (self.who(user), &me.name);
            return Err(Error::forbidden(format!("{who} may not add pieces to {title}"))
                .remedy(format!("ask the admin of {owner} to publish it again with `--contributors {who}`")));
        }
        let mut contributors = self.contributors.lock();
        let mut servers = contributors.get(&dataset).cloned().unwrap_or_default();
        if from.id != me.id && servers.insert(from.id) {
            self.shelf.save(&key(CONTRIBUTORS, &dataset), &(&dataset, &servers))?;
            contributors.insert(dataset, servers);
        }
        Ok(())
    }

    fn readable(&self, dataset: &DatasetId, user: &User) -> Result<Arc<Published>> {
        let me = self.transport.me();
        let part = self.parts.read().get(dataset).cloned().ok_or_else(|| {
            Error::not_found(format!("{} has no pieces of {}", me.name, self.title(dataset)))
                .remedy(format!("ask the admin of {} to publish them again", me.name))
        })?;
        if !part.allow.admits(user, me.site) {
            let (who, title, holder) = (self.who(user), self.title(dataset), &me.name);
            return Err(Error::forbidden(format!("{who} may not read the pieces of {title} that {holder} has"))
                .remedy(format!("ask the admin of {holder} to publish them again with `--allow {who}`")));
        }
        Ok(part)
    }

    fn listed(&self, dataset: &DatasetId, digest: Digest, user: &User) -> Result<Arc<Indexed>> {
        let part = self.readable(dataset, user)?;
        if part.digest != digest {
            return Err(Error::not_found(format!(
                "{} was published again after this run was planned",
                self.title(dataset)
            ))
            .remedy("start the run again"));
        }
        Ok(part.indexed.clone())
    }

    async fn hashes(
        &self,
        dataset: &DatasetId,
        digest: Digest,
        user: &User,
        pieces: Vec<usize>,
    ) -> Result<Vec<Digest>> {
        let indexed = self.listed(dataset, digest, user)?;
        let hash_each_once = move || {
            let distinct: BTreeSet<usize> = pieces.iter().copied().collect();
            let hashes = distinct.into_iter().map(|piece| Ok((piece, indexed.hash(piece)?)));
            let hashes = hashes.collect::<Result<BTreeMap<_, _>>>()?;
            Ok(pieces.iter().map(|piece| hashes[piece]).collect())
        };
        tokio::task::spawn_blocking(hash_each_once).await.map_err(|error| Error::internal(error.to_string()))?
    }

    /// `oxford/tas`
    fn title(&self, dataset: &DatasetId) -> String {
        format!("{}/{}", self.site_name(dataset.owner), dataset.name)
    }

    /// `alice@leeds`
    fn who(&self, user: &User) -> String {
        format!("{}@{}", user.name, self.site_name(user.site))
    }

    fn site_name(&self, server: ServerId) -> String {
        self.transport.member(server).map_or_else(|| format!("{server:?}"), |member| member.site_name)
    }
}

impl Handler for Store {
    fn handle(self: Arc<Self>, from: Member, request: Vec<u8>) -> BoxFuture<'static, Vec<u8>> {
        Box::pin(async move {
            match transport::open(&request) {
                Ok(StoreRequest::Catalogue { user }) => reply(Ok(self.catalogue(&from.user(&user)))),
                Ok(StoreRequest::Contribute { user, name }) => reply(self.contribute(&from, &from.user(&user), name)),
                Ok(StoreRequest::Listing { user, dataset, known }) => {
                    match self.readable(&dataset, &from.user(&user)) {
                        Ok(part) => {
                            reply(Ok((known != Some(part.digest)).then(|| (part.digest, part.indexed.listing()))))
                        }
                        Err(error) => refusal(error),
                    }
                }
                Ok(StoreRequest::Hashes { user, dataset, digest, pieces }) => {
                    reply(self.hashes(&dataset, digest, &from.user(&user), pieces).await)
                }
                Err(error) => refusal(error),
            }
        })
    }
}

impl PieceSource for Store {
    fn part(&self, dataset: &DatasetId, digest: Digest, user: &User) -> Result<Arc<dyn Part>> {
        Ok(self.listed(dataset, digest, user)?)
    }
}
