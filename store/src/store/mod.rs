//! The store role: what this server has published, who may see it, and who has added to its data sets.

mod holding;
mod journal;
mod manifests;
mod requests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use dunlin_common::access::Rule;
use dunlin_common::api::{Check, Indexing};
use dunlin_common::audit::Audit;
use dunlin_common::message::StoreRequest;
use dunlin_common::shelf::Shelf;
use dunlin_common::transport::Transport;
use dunlin_common::{DatasetId, Digest, Error, Kind, Result, ServerId, codec, ids, naming};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

pub use self::holding::Holding;
use self::manifests::{COMMAND_PATIENCE, Manifests};
use crate::index::{Indexed, Progress, Selection, index_showing};
use crate::watch;

/// The kinds of record on the shelf, by the start of their keys.
const PART: &str = "part-";
const INDEX: &str = "index-";
const CONTRIBUTORS: &str = "contributors-";

pub struct Store {
    transport: Arc<dyn Transport>,
    shelf: Arc<dyn Shelf>,
    audit: Arc<dyn Audit>,
    parts: RwLock<BTreeMap<DatasetId, Arc<Published>>>,
    /// The other servers that have a part of each data set that this one owns.
    contributors: Mutex<BTreeMap<DatasetId, BTreeSet<ServerId>>>,
    manifests: Manifests,
    /// Held through a whole change, so that one cannot undo another's work.
    publishing: tokio::sync::Mutex<()>,
    is_watching: AtomicBool,
    /// By the name that the files are to be published under.
    indexing: Mutex<BTreeMap<String, Weak<Progress>>>,
}

/// This server's part of a data set.
#[derive(Clone)]
struct Published {
    terms: Terms,
    holding: Arc<Holding>,
}

/// One record names a part's index and gives its rules, so they change together.
#[derive(Clone, Serialize, Deserialize)]
struct Terms {
    dataset: DatasetId,
    allow: Rule,
    /// Who may add pieces. It counts only at the owner.
    contributors: Rule,
    /// How often it has been published again.
    edition: u64,
}

impl Terms {
    /// What the keys of its index start with.
    fn index(&self) -> String {
        format!("{}-{}-", key(INDEX, &self.dataset), self.edition)
    }
}

/// The hash keeps apart owners, and names that a file system would take for the same.
fn key(kind: &str, dataset: &DatasetId) -> String {
    format!("{kind}{}-{}", dataset.name, Digest::of(&codec::encode(dataset)))
}

impl Store {
    /// Reloads what was published, without opening any data file.
    pub fn open(transport: Arc<dyn Transport>, shelf: Arc<dyn Shelf>, audit: Arc<dyn Audit>) -> Result<Arc<Self>> {
        let (mut parts, mut contributors, keys) = (BTreeMap::new(), BTreeMap::new(), shelf.keys()?);
        for key in &keys {
            if key.starts_with(PART) {
                let Some(terms) = shelf.load::<Terms>(key)? else { continue };
                let holding = Arc::new(Holding::load(shelf.clone(), terms.index())?);
                parts.insert(terms.dataset.clone(), Arc::new(Published { terms, holding }));
            } else if key.starts_with(CONTRIBUTORS) {
                contributors.extend(shelf.load::<(DatasetId, BTreeSet<ServerId>)>(key)?);
            }
        }
        // A crash while a part was being replaced leaves an index that nothing names.
        let named: BTreeSet<String> = parts.values().map(|part| part.terms.index()).collect();
        let is_stray =
            |key: &&String| key.starts_with(INDEX) && !named.contains(key.trim_end_matches(char::is_numeric));
        keys.iter().filter(is_stray).try_for_each(|key| shelf.remove(key))?;
        Ok(Arc::new(Self {
            manifests: Manifests::load(&*shelf, &keys)?,
            transport,
            shelf,
            audit,
            parts: RwLock::new(parts),
            contributors: Mutex::new(contributors),
            publishing: tokio::sync::Mutex::default(),
            is_watching: AtomicBool::new(false),
            indexing: Mutex::default(),
        }))
    }

    /// From now on every part follows its files. A server calls this once, before it answers anyone.
    pub fn watch(&self) {
        self.is_watching.store(true, Relaxed);
        self.parts.read().values().for_each(|part| watch::start(part.holding.clone()));
    }

    /// Reads the headers of files that are to be published as `name`. It blocks.
    pub fn index(&self, name: &str, selection: &Selection, check: Option<Check>) -> Result<Indexed> {
        let progress = Arc::new(Progress::default());
        self.indexing.lock().retain(|_, progress| progress.strong_count() > 0);
        self.indexing.lock().insert(name.into(), Arc::downgrade(&progress));
        match (self.is_watching.load(Relaxed), check) {
            (true, check) => watch::index_for_watching(selection, check, &progress),
            (false, None) => index_showing(selection, &progress),
            (false, Some(_)) => Err(Error::invalid("only a server can have files checked")),
        }
    }

    /// How far `index` has got, while it is at work.
    pub fn indexing(&self, name: &str) -> Option<Indexing> {
        Some(self.indexing.lock().get(name)?.upgrade()?.report())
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
        self.replace(user, dataset.clone(), indexed, allow, contributors).await?;
        self.announce(&dataset, COMMAND_PATIENCE).await;
        Ok(())
    }

    async fn replace(
        &self,
        user: &str,
        dataset: DatasetId,
        indexed: Indexed,
        allow: Rule,
        contributors: Rule,
    ) -> Result<()> {
        ids::check_name("data set", &dataset.name)?;
        let _turn = self.publishing.lock().await;
        let edition = self.parts.read().get(&dataset).map_or(0, |old| old.terms.edition + 1);
        let terms = Terms { dataset: dataset.clone(), allow, contributors, edition };
        if dataset.owner == self.transport.me().id {
            if !self.parts.read().contains_key(&dataset) {
                // A new data set starts with no contributors, whatever an old one of this name had.
                self.edit_contributors(&dataset, BTreeSet::clear)?;
            }
            return self.install(terms, indexed);
        }
        let request = StoreRequest::Contribute { user: user.into(), name: dataset.name.clone() };
        let enlist = self.transport.ask::<_, ()>(dataset.owner, &request);
        if self.parts.read().contains_key(&dataset) {
            // The old part serves until the owner agrees, so a refusal costs nothing.
            enlist.await?;
            return self.install(terms, indexed);
        }
        // A first part is kept before asking, so the owner never lists a server that has none.
        self.install(terms, indexed)?;
        let answer = enlist.await;
        // After any failure but a refusal, this server may be on the list all the same.
        if answer.as_ref().is_err_and(|error| matches!(error.kind(), Kind::Forbidden | Kind::NotFound)) {
            self.discard(&dataset)?;
        }
        answer
    }

    fn install(&self, terms: Terms, indexed: Indexed) -> Result<()> {
        let holding = Arc::new(Holding::start(self.shelf.clone(), terms.index(), indexed)?);
        let replaced = self.keep(terms, holding.clone())?;
        if self.is_watching.load(Relaxed) {
            watch::start(holding);
        }
        replaced.inspect(|old| old.holding.retire());
        Ok(())
    }

    /// Gives what it replaces.
    fn keep(&self, terms: Terms, holding: Arc<Holding>) -> Result<Option<Arc<Published>>> {
        self.shelf.save(&key(PART, &terms.dataset), &terms)?;
        Ok(self.parts.write().insert(terms.dataset.clone(), Arc::new(Published { terms, holding })))
    }

    fn discard(&self, dataset: &DatasetId) -> Result<()> {
        self.shelf.remove(&key(PART, dataset))?;
        let removed = self.parts.write().remove(dataset);
        removed.inspect(|old| old.holding.retire());
        self.forget_manifests(dataset)
    }

    /// Stops listing the files that have vanished or become unreadable, and says which those were.
    pub async fn withdraw_lost(&self, dataset: &DatasetId) -> Result<Vec<String>> {
        let _turn = self.publishing.lock().await;
        if !self.is_watching.load(Relaxed) {
            return Err(Error::invalid("only a server knows which files have vanished"));
        }
        let (asker, answer) = tokio::sync::oneshot::channel();
        self.published(dataset)?.holding.inbox.send(|post| post.withdrawals.push(asker));
        answer.await.map_err(|_| Error::internal("the files are no longer watched").remedy("publish them again"))?
    }

    /// Each data set that this server has a part of, with who may read that and who may contribute.
    pub fn rules(&self) -> Vec<(DatasetId, Rule, Rule)> {
        self.parts
            .read()
            .values()
            .map(|part| part.terms.clone())
            .map(|terms| (terms.dataset, terms.allow, terms.contributors))
            .collect()
    }

    /// Changes the rules without looking at any file. Runs under way are held to them too.
    pub async fn set_rules(&self, dataset: &DatasetId, allow: Option<Rule>, contributors: Option<Rule>) -> Result<()> {
        let _turn = self.publishing.lock().await;
        let Published { terms: old, holding } = Published::clone(&*self.published(dataset)?);
        let (allow, contributors) = (allow.unwrap_or(old.allow), contributors.unwrap_or(old.contributors));
        self.keep(Terms { allow, contributors, ..old }, holding)?;
        self.announce(dataset, COMMAND_PATIENCE).await;
        Ok(())
    }

    /// Takes this server's part away; if it is the owner, the whole data set. The part is closed
    /// at once even if another owner cannot be told, and stays listed so that this can be repeated.
    pub async fn unpublish(&self, user: &str, dataset: &DatasetId) -> Result<()> {
        let _turn = self.publishing.lock().await;
        let part = self.published(dataset)?;
        if dataset.owner != self.transport.me().id && self.transport.member(dataset.owner).is_some() {
            let request = StoreRequest::Withdraw { user: user.into(), name: dataset.name.clone() };
            if let Err(error) = self.transport.ask::<_, ()>(dataset.owner, &request).await {
                self.keep(Terms { allow: Rule::default(), ..part.terms.clone() }, part.holding.clone())?;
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
