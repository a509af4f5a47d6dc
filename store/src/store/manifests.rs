//! Leaves word of this server's part with a data set's other stores, and keeps theirs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use dunlin_common::access::{ADMIN, Rule, User};
use dunlin_common::history::FILES_NAMED_MAX;
use dunlin_common::manifest::Manifest;
use dunlin_common::message::StoreRequest;
use dunlin_common::shelf::Shelf;
use dunlin_common::task::in_place;
use dunlin_common::transport::Member;
use dunlin_common::{DatasetId, Digest, Error, Result, ServerId, codec};
use futures::future::join_all;
use parking_lot::Mutex;

use super::{Published, Store, key};

const MANIFEST: &str = "manifest-";

/// How often to look for a store that is behind. Nothing is sent if none is.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// How long a command waits for another store, which otherwise hears later.
pub const COMMAND_PATIENCE: Duration = Duration::from_secs(1);
const BACKGROUND_PATIENCE: Duration = Duration::from_secs(60);

/// A large part that keeps changing is described less often: about 50 kB a second.
const HASHES_A_SECOND: f64 = 1000.0;

pub struct Manifests {
    others: Mutex<BTreeMap<(DatasetId, ServerId), Manifest>>,
    /// What each other store has been told, in which of its lives.
    delivered: Mutex<BTreeMap<(DatasetId, ServerId), (u64, Digest)>>,
}

impl Manifests {
    pub fn load(shelf: &dyn Shelf, keys: &[String]) -> Result<Self> {
        let records = keys.iter().filter(|key| key.starts_with(MANIFEST)).filter_map(|key| shelf.load(key).transpose());
        Ok(Self { others: Mutex::new(records.collect::<Result<_>>()?), delivered: Mutex::default() })
    }
}

fn record(dataset: &DatasetId, server: ServerId) -> String {
    format!("{}-{}", key(MANIFEST, dataset), &server.to_string()[..16])
}

impl Store {
    pub async fn keep_others_told(self: Arc<Self>) {
        loop {
            let datasets: Vec<DatasetId> = self.parts.read().keys().cloned().collect();
            let sent = join_all(datasets.iter().map(|dataset| self.announce(dataset, BACKGROUND_PATIENCE))).await;
            let rest = Duration::from_secs_f64(sent.into_iter().sum::<usize>() as f64 / HASHES_A_SECOND);
            tokio::time::sleep(CHECK_INTERVAL.max(rest)).await;
        }
    }

    /// Every server with a part, as far as this one knows.
    fn fellows(&self, dataset: &DatasetId) -> Vec<ServerId> {
        if dataset.owner == self.transport.me().id {
            return [vec![dataset.owner], self.contributors(dataset)].concat();
        }
        let others = self.manifests.others.lock();
        others.get(&(dataset.clone(), dataset.owner)).map_or(vec![dataset.owner], |owners| owners.contributors.clone())
    }

    /// Tells the live stores that are behind, and says how many hashes that took.
    pub(super) async fn announce(&self, dataset: &DatasetId, patience: Duration) -> usize {
        let (Ok(part), fellows, me) = (self.published(dataset), self.fellows(dataset), self.transport.me()) else {
            return 0;
        };
        let state = Digest::of(&codec::encode(&(part.holding.edition(), &part.terms.allow, &fellows)));
        let is_behind = |other: &Member| {
            let delivered = self.manifests.delivered.lock().get(&(dataset.clone(), other.id)).copied();
            other.id != me.id && other.alive && delivered != Some((other.stamp, state))
        };
        let behind: Vec<Member> =
            fellows.iter().filter_map(|&id| self.transport.member(id)).filter(is_behind).collect();
        let tell = async |other: &Member| {
            let mut manifest = self.manifest(&part, false);
            if !part.terms.allow.admits(&other.user(ADMIN), me.site) {
                // A site that may not read the pieces learns neither their names nor their hashes.
                manifest.unique = (manifest.unique.0 + manifest.hashed.len(), Vec::new());
                (manifest.hashed, manifest.allow) = (Vec::new(), Rule::default());
            }
            let (hashes, request) =
                (manifest.hashed.len(), StoreRequest::Deposit { dataset: dataset.clone(), manifest });
            if self.transport.ask_within::<_, ()>(other.id, &request, patience).await.is_ok() {
                self.manifests.delivered.lock().insert((dataset.clone(), other.id), (other.stamp, state));
            }
            hashes
        };
        let told: Vec<_> = behind.iter().map(tell).collect();
        join_all(told).await.into_iter().sum()
    }

    /// `as_it_stands` leaves out the files that cannot be read now.
    fn manifest(&self, part: &Published, as_it_stands: bool) -> Manifest {
        let (me, dataset) = (self.transport.me(), &part.terms.dataset);
        let mut manifest = Manifest {
            made: (me.stamp, SystemTime::now()),
            allow: part.terms.allow.clone(),
            contributors: if dataset.owner == me.id { self.fellows(dataset) } else { Vec::new() },
            hashed: Vec::new(),
            unique: (0, Vec::new()),
        };
        let (indexed, notes) = (part.holding.current(), part.holding.notes());
        for entry in indexed.entries.iter().filter(|entry| !(as_it_stands && notes.is_lost(entry.name()))) {
            let Some(hash) = entry.hash.get() else {
                manifest.unique.0 += 1;
                manifest.unique.1.extend((manifest.unique.0 <= FILES_NAMED_MAX).then(|| entry.name().into()));
                continue;
            };
            let identity = Digest::of(&codec::encode(&(hash, entry.name().rsplit('/').next(), &entry.found.labels)));
            manifest.hashed.push((identity, entry.name().into()));
        }
        manifest
    }

    pub(super) fn deposit(&self, from: &Member, dataset: DatasetId, manifest: Manifest) -> Result<()> {
        if self.published(&dataset).is_err() || !self.fellows(&dataset).contains(&from.id) {
            return Err(Error::not_found("this store shares no such data set with you"));
        }
        in_place(|| {
            let (mut others, whose) = (self.manifests.others.lock(), (dataset, from.id));
            if others.get(&whose).is_none_or(|known| known.made <= manifest.made) {
                self.shelf.save(&record(&whose.0, from.id), &(&whose, &manifest))?;
                others.insert(whose, manifest);
            }
            Ok(())
        })
    }

    pub(super) fn forget_manifests(&self, dataset: &DatasetId) -> Result<()> {
        self.manifests.delivered.lock().retain(|(of, _), _| of != dataset);
        let gone: Vec<_> = self.manifests.others.lock().extract_if(.., |(of, _), _| of == dataset).collect();
        gone.iter().try_for_each(|((_, server), _)| self.shelf.remove(&record(dataset, *server)))
    }

    pub(super) fn manifests_for(&self, user: &User, part: &Published) -> Vec<(ServerId, Manifest)> {
        let own = (self.transport.me().id, self.manifest(part, true));
        let is_shown = |server, manifest: &Manifest| {
            self.transport.member(server).is_some_and(|author| manifest.allow.admits(user, author.site))
        };
        let others = self.manifests.others.lock();
        let others =
            others.iter().filter(|((of, server), manifest)| *of == part.terms.dataset && is_shown(*server, manifest));
        others.map(|((_, server), manifest)| (*server, manifest.clone())).chain([own]).collect()
    }

    /// Of each owner's manifest, only when it was made and who has parts.
    pub(super) fn contributed(&self, user: &User, name: &str) -> Vec<(DatasetId, Manifest)> {
        let others = self.manifests.others.lock();
        let owners = others.iter().filter(|((dataset, server), _)| {
            dataset.name == name && dataset.owner == *server && self.readable(dataset, user).is_ok()
        });
        let bare = |Manifest { made, contributors, .. }: &Manifest| {
            let (allow, hashed, unique) = Default::default();
            Manifest { made: *made, contributors: contributors.clone(), allow, hashed, unique }
        };
        owners.map(|((dataset, _), manifest)| (dataset.clone(), bare(manifest))).collect()
    }
}
