//! The store role: what this server has published, who may see it, and who has added to its data sets.

mod requests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dunlin_common::access::Rule;
use dunlin_common::audit::Audit;
use dunlin_common::message::StoreRequest;
use dunlin_common::shelf::Shelf;
use dunlin_common::transport::Transport;
use dunlin_common::{DatasetId, Digest, Error, Kind, Result, ServerId, codec, ids, naming};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use crate::Indexed;

/// The two kinds of record on the shelf, by the start of their keys.
const PART: &str = "part-";
const CONTRIBUTORS: &str = "contributors-";

pub struct Store {
    transport: Arc<dyn Transport>,
    shelf: Arc<dyn Shelf>,
    audit: Arc<dyn Audit>,
    parts: RwLock<BTreeMap<DatasetId, Arc<Published>>>,
    /// The other servers that have a part of each data set that this one owns.
    contributors: Mutex<BTreeMap<DatasetId, BTreeSet<ServerId>>>,
    /// Held through a whole change, so that one cannot undo another's work.
    publishing: tokio::sync::Mutex<()>,
}

/// This server's part of a data set. With its rules it is one record, so they change together.
#[derive(Clone, Serialize, Deserialize)]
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
    pub fn open(transport: Arc<dyn Transport>, shelf: Arc<dyn Shelf>, audit: Arc<dyn Audit>) -> Result<Arc<Self>> {
        let (mut parts, mut contributors) = (BTreeMap::new(), BTreeMap::new());
        for key in shelf.keys()? {
            if key.starts_with(PART) {
                parts.extend(shelf.load::<Arc<Published>>(&key)?.map(|part| (part.dataset.clone(), part)));
            } else if key.starts_with(CONTRIBUTORS) {
                contributors.extend(shelf.load::<(DatasetId, BTreeSet<ServerId>)>(&key)?);
            }
        }
        let (parts, contributors) = (RwLock::new(parts), Mutex::new(contributors));
        Ok(Arc::new(Self { transport, shelf, audit, parts, contributors, publishing: tokio::sync::Mutex::default() }))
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
            if !self.parts.read().contains_key(&dataset) {
                // A new data set starts with no contributors, whatever an old one of this name had.
                self.edit_contributors(&dataset, BTreeSet::clear)?;
            }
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
            self.discard(&dataset)?;
        }
        answer
    }

    fn keep(&self, part: Published) -> Result<()> {
        self.shelf.save(&key(PART, &part.dataset), &part)?;
        self.parts.write().insert(part.dataset.clone(), Arc::new(part));
        Ok(())
    }

    fn discard(&self, dataset: &DatasetId) -> Result<()> {
        self.shelf.remove(&key(PART, dataset))?;
        self.parts.write().remove(dataset);
        Ok(())
    }

    /// Each data set that this server has a part of, with who may read that and who may contribute.
    pub fn rules(&self) -> Vec<(DatasetId, Rule, Rule)> {
        self.parts
            .read()
            .values()
            .map(|part| (part.dataset.clone(), part.allow.clone(), part.contributors.clone()))
            .collect()
    }

    /// Changes the rules without looking at any file. Runs under way are held to them too.
    pub async fn set_rules(&self, dataset: &DatasetId, allow: Option<Rule>, contributors: Option<Rule>) -> Result<()> {
        let _turn = self.publishing.lock().await;
        let old = Published::clone(&*self.published(dataset)?);
        self.keep(Published {
            allow: allow.unwrap_or(old.allow),
            contributors: contributors.unwrap_or(old.contributors),
            ..old
        })
    }

    /// Takes this server's part away; if it is the owner, the whole data set. The part is closed
    /// at once even if another owner cannot be told, and stays listed so that this can be repeated.
    pub async fn unpublish(&self, user: &str, dataset: &DatasetId) -> Result<()> {
        let _turn = self.publishing.lock().await;
        let part = self.published(dataset)?;
        if dataset.owner != self.transport.me().id && self.transport.member(dataset.owner).is_some() {
            let request = StoreRequest::Withdraw { user: user.into(), name: dataset.name.clone() };
            if let Err(error) = self.transport.ask::<_, ()>(dataset.owner, &request).await {
                self.keep(Published { allow: Rule::default(), ..Published::clone(&part) })?;
                let title = self.title(dataset);
                return Err(Error::new(
                    error.kind(),
                    format!(
                        "these pieces are now closed to other sites, but the owner of {title} still lists them: {}",
                        error.message()
                    ),
                )
                .remedy(format!("once it answers, `dunlin unpublish {title}` again")));
            }
        }
        self.discard(dataset)
    }

    /// The other servers that have a part of a data set that this one owns.
    pub fn contributors(&self, dataset: &DatasetId) -> Vec<ServerId> {
        self.contributors.lock().get(dataset).into_iter().flatten().copied().collect()
    }

    /// From now on the data set is whole without that server's part.
    pub fn strike_off(&self, dataset: &DatasetId, server: ServerId) -> Result<()> {
        self.edit_contributors(dataset, |servers| _ = servers.remove(&server))
    }

    fn edit_contributors(&self, dataset: &DatasetId, edit: impl FnOnce(&mut BTreeSet<ServerId>)) -> Result<()> {
        let mut contributors = self.contributors.lock();
        let old = contributors.get(dataset).cloned().unwrap_or_default();
        let mut servers = old.clone();
        edit(&mut servers);
        if servers != old {
            self.shelf.save(&key(CONTRIBUTORS, dataset), &(dataset, &servers))?;
            contributors.insert(dataset.clone(), servers);
        }
        Ok(())
    }

    fn published(&self, dataset: &DatasetId) -> Result<Arc<Published>> {
        self.parts.read().get(dataset).cloned().ok_or_else(|| {
            let me = self.transport.me().name;
            Error::not_found(format!("{me} has no pieces of {}", self.title(dataset)))
                .remedy(format!("ask the admin of {me} to publish them again"))
        })
    }

    fn title(&self, dataset: &DatasetId) -> String {
        naming::dataset_label(&self.transport.members(), dataset)
    }
}
