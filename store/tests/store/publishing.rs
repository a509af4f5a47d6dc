//! Access rules, contributions and restarts, among stores whose records are on disk.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use dunlin_common::access::{Grantee, Rule};
use dunlin_common::message::{Owned, StoreRequest};
use dunlin_common::pieces::{Listing, PieceSource};
use dunlin_common::shelf::Shelf;
use dunlin_common::standing::{Standing, Version};
use dunlin_common::transport::{Handler, Member, Role, Signature, Transport};
use dunlin_common::{DatasetId, Digest, Error, Kind, Result, ServerId};
use dunlin_store::{Folder, Store};
use futures::future::BoxFuture;
use parking_lot::Mutex;

use crate::{assert_same, error_of, index, read, sample, save};

const NAMES: [&str; 3] = ["oxford", "leeds", "york"];
const OXFORD: u8 = 0;
const LEEDS: u8 = 1;
const YORK: u8 = 2;

fn member(site: u8) -> Member {
    let (id, name) = (ServerId([site; 32]), NAMES[usize::from(site)].to_owned());
    let (url, roles) = (String::new(), vec![Role::Store]);
    Member { id, site: id, site_name: name.clone(), name, url, roles, certificate: None, stamp: 1, alive: true }
}

fn tas() -> DatasetId {
    DatasetId { owner: member(OXFORD).id, name: "tas".into() }
}

fn only(sites: &[u8]) -> Rule {
    Rule(sites.iter().map(|&site| Grantee::Site(member(site).id)).collect())
}

type Running = Arc<Mutex<BTreeMap<ServerId, Arc<Store>>>>;

struct Link(u8, Running);

impl Transport for Link {
    fn me(&self) -> Member {
        member(self.0)
    }

    fn members(&self) -> Vec<Member> {
        [LEEDS, OXFORD, YORK].map(member).into()
    }

    /// Stands in for a key: the signature just says who signed what.
    fn sign(&self, claim: Digest) -> Signature {
        [self.me().id.0, claim.0]
    }

    fn is_signed(&self, claim: Digest, by: ServerId, signature: &Signature) -> bool {
        *signature == [by.0, claim.0]
    }

    fn call(&self, to: ServerId, request: Vec<u8>) -> BoxFuture<'_, Result<Vec<u8>>> {
        let store = self.1.lock().get(&to).cloned().ok_or_else(|| Error::unreachable("it is down"));
        Box::pin(async move { Ok(store?.handle(self.me(), request).await) })
    }
}

struct World {
    folder: tempfile::TempDir,
    running: Running,
}

impl World {
    fn new() -> Self {
        let world = Self { folder: tempfile::tempdir().unwrap(), running: Running::default() };
        save(world.folder.path(), "a.nc", &sample(0.0));
        save(world.folder.path(), "b.nc", &sample(5.0));
        world.restart();
        world
    }

    fn restart(&self) {
        for site in [OXFORD, LEEDS, YORK] {
            let shelf = Folder::open(&self.folder.path().join(member(site).name)).unwrap();
            let store =
                Store::open(self.link(site), Arc::new(shelf), Arc::new(parking_lot::Mutex::new(Vec::new()))).unwrap();
            self.running.lock().insert(member(site).id, store);
        }
    }

    fn link(&self, site: u8) -> Arc<dyn Transport> {
        Arc::new(Link(site, self.running.clone()))
    }

    fn store(&self, site: u8) -> Arc<Store> {
        self.running.lock()[&member(site).id].clone()
    }

    async fn publish(&self, site: u8, pattern: &str, allow: &[u8], contributors: &[u8]) -> Result<()> {
        let indexed = index(self.folder.path(), pattern).unwrap();
        self.store(site).publish("ann", tas(), indexed, only(allow), only(contributors)).await
    }

    async fn catalogue(&self, asker: u8) -> Vec<Owned> {
        self.link(asker).ask(tas().owner, &StoreRequest::Catalogue { user: "ann".into() }).await.unwrap()
    }

    async fn listing(&self, asker: u8, holder: u8, known: Option<Digest>) -> Result<Option<(Digest, Listing)>> {
        let request = StoreRequest::Listing { user: "ann".into(), dataset: tas(), known };
        let standing: Standing = self.link(asker).ask(member(holder).id, &request).await?;
        Ok(standing.revision.map(|revision| (revision.digest, revision.fresh)))
    }

    /// Oxford's part, brought up to date from `known`; and how many pieces that took.
    async fn follow(&self, known: Option<Version>) -> (Version, usize) {
        let request =
            StoreRequest::Listing { user: "ann".into(), dataset: tas(), known: known.as_ref().map(|it| it.digest) };
        let standing: Standing = self.link(OXFORD).ask(tas().owner, &request).await.unwrap();
        let sent = standing.revision.as_ref().map_or(0, |revision| revision.fresh.pieces.len());
        (standing.revision.map(|revision| revision.apply(known.as_ref()).unwrap()).or(known).unwrap(), sent)
    }

    async fn hashes(&self, asker: u8, digest: Digest, pieces: Vec<usize>) -> Result<Vec<Option<Digest>>> {
        let request = StoreRequest::Hashes { user: "ann".into(), dataset: tas(), digest, pieces };
        self.link(asker).ask(tas().owner, &request).await
    }
}

#[tokio::test]
async fn each_server_guards_its_own_part() {
    let world = World::new();
    world.publish(OXFORD, "a.nc", &[], &[LEEDS]).await.unwrap();
    world.publish(LEEDS, "b.nc", &[YORK], &[]).await.unwrap();
    world.restart();
    let contributors = vec![member(OXFORD).id, member(LEEDS).id];
    assert_eq!(world.catalogue(LEEDS).await, [Owned { name: "tas".into(), contributors }]);
    assert_eq!(world.catalogue(YORK).await, []);

    let (digest, _) = world.listing(OXFORD, OXFORD, None).await.unwrap().unwrap();
    let refusals = [
        error_of(world.listing(LEEDS, OXFORD, Some(digest)).await),
        error_of(world.hashes(LEEDS, digest, vec![0]).await),
        error_of(world.store(OXFORD).part(&tas(), digest, &member(LEEDS).user("ann"))),
    ];
    assert!(refusals.iter().all(|error| error.contains("oxford/tas") && error.contains("--allow ann@leeds")));
    assert_eq!(world.listing(OXFORD, LEEDS, None).await.unwrap_err().kind(), Kind::Forbidden);
    assert!(world.listing(YORK, LEEDS, None).await.unwrap().is_some());
}

#[tokio::test]
async fn a_failed_contribution_loses_nothing() {
    let world = World::new();
    assert!(error_of(world.publish(LEEDS, "b.nc", &[], &[]).await).contains("may not add pieces to oxford/tas"));
    world.publish(OXFORD, "a.nc", &[], &[LEEDS]).await.unwrap();
    assert!(error_of(world.publish(YORK, "b.nc", &[], &[]).await).contains("--contributors ann@york"));
    world.publish(LEEDS, "b.nc", &[], &[]).await.unwrap();

    world.publish(OXFORD, "a.nc", &[], &[]).await.unwrap();
    assert_eq!(world.publish(LEEDS, "*.nc", &[], &[]).await.unwrap_err().kind(), Kind::Forbidden);
    world.running.lock().remove(&tas().owner);
    assert_eq!(world.publish(LEEDS, "*.nc", &[], &[]).await.unwrap_err().kind(), Kind::Unreachable);
    world.restart();
    assert_eq!(world.listing(LEEDS, LEEDS, None).await.unwrap().unwrap().1.pieces.len(), 1);
    assert_eq!(world.listing(YORK, YORK, None).await.unwrap_err().kind(), Kind::NotFound);
    assert_eq!(world.catalogue(OXFORD).await[0].contributors, [member(OXFORD).id, member(LEEDS).id]);
}

#[tokio::test]
async fn a_digest_names_one_version_across_restarts() {
    let world = World::new();
    let ann = member(OXFORD).user("ann");
    world.publish(OXFORD, "*.nc", &[], &[]).await.unwrap();
    let (digest, _) = world.listing(OXFORD, OXFORD, None).await.unwrap().unwrap();
    let b = world.folder.path().join("b.nc");
    let hash = Digest::of(&std::fs::read(&b).unwrap());
    assert_eq!(world.hashes(OXFORD, digest, vec![1, 1]).await.unwrap(), [Some(hash); 2]);
    assert!(error_of(world.hashes(OXFORD, digest, vec![2]).await).contains("no piece 2"));

    std::fs::remove_file(b).unwrap();
    world.restart();
    assert_eq!(world.listing(OXFORD, OXFORD, Some(digest)).await.unwrap(), None);
    let part = world.store(OXFORD).part(&tas(), digest, &ann).unwrap();
    assert_same(&read(&*part, 0).unwrap(), sample(0.0).values(), "a.nc");
    assert!(error_of(part.open(1, &[])).starts_with("b.nc: the file has vanished"));

    save(world.folder.path(), "b.nc", &sample(5.0));
    world.publish(OXFORD, "*.nc", &[], &[]).await.unwrap();
    assert!(error_of(world.store(OXFORD).part(&tas(), digest, &ann)).contains("published again"));
}

#[tokio::test]
async fn a_watched_part_is_always_what_indexing_afresh_would_give() {
    let (world, mut rng) = (World::new(), fastrand::Rng::with_seed(4));
    let path = |name: &str| world.folder.path().join(name);
    (0..20).for_each(|number| save(world.folder.path(), &format!("in/{number}/r.nc"), &sample(f64::from(number))));
    world.store(OXFORD).watch();
    world.publish(OXFORD, "in/**/r*.nc", &[], &[]).await.unwrap();
    let mut version = world.follow(None).await.0;
    for step in 0..60 {
        let old = path(&format!("in/{}", rng.choice(&version.listing.pieces).unwrap().file));
        let new = path(&format!("in/{}/r{step}.nc", rng.usize(..20)));
        save(world.folder.path(), "staged.nc", &sample(f64::from(rng.u8(..40))));
        match rng.u8(..4) {
            0 => std::fs::rename(path("staged.nc"), new).unwrap(),
            1 => std::fs::rename(path("staged.nc"), old).unwrap(),
            2 => std::fs::rename(old, new).unwrap(),
            _ => {
                std::fs::remove_file(old).unwrap();
                assert_eq!(world.store(OXFORD).withdraw_lost(&tas()).await.unwrap().len(), 1);
            }
        }
        let (afresh, began) = (index(world.folder.path(), "in/**/r*.nc").unwrap().listing(), std::time::Instant::now());
        let before = version.digest;
        while version.digest == before || *version.listing != afresh {
            assert!(began.elapsed().as_secs() < 60, "step {step}: {:?}", version.listing.pieces);
            let sent;
            (version, sent) = world.follow(Some(version)).await;
            assert!(sent <= 1, "only the difference travels");
        }
        assert!(world.store(OXFORD).part(&tas(), before, &member(OXFORD).user("ann")).is_ok());
    }
    world.restart();
    let reloaded = world.follow(None).await.0;
    assert_eq!(
        (reloaded.digest, &reloaded.listing, &reloaded.arrived),
        (version.digest, &version.listing, &version.arrived)
    );
    assert!(std::fs::read_dir(path("oxford")).unwrap().count() < 20, "the journal is kept short");
    world.store(OXFORD).unpublish("ann", &tas()).await.unwrap();
    assert_eq!(std::fs::read_dir(path("oxford")).unwrap().count(), 0);
}

/// A watcher would index it again, but a run may come first.
#[test]
fn a_file_swapped_for_one_of_the_same_size_and_time_is_noticed() {
    let folder = tempfile::tempdir().unwrap();
    let [listed, new] = ["tas.nc", "new.nc"].map(|name| folder.path().join(name));
    save(folder.path(), "tas.nc", &sample(0.0));
    let indexed = index(folder.path(), "tas.nc").unwrap();
    let swap = |first_day| {
        save(folder.path(), "new.nc", &sample(first_day));
        let old = listed.metadata().unwrap();
        std::fs::File::open(&new).unwrap().set_modified(old.modified().unwrap()).unwrap();
        assert_eq!(new.metadata().unwrap().len(), old.len());
        std::fs::rename(&new, &listed).unwrap();
    };
    swap(0.0);
    assert_same(&read(&indexed, 0).unwrap(), sample(0.0).values(), "a copy");
    swap(3.0);
    assert!(error_of(read(&indexed, 0)).starts_with("tas.nc: the file has changed"));
}

#[test]
fn a_folder_is_private_and_keeps_its_keys_inside() {
    let parent = tempfile::tempdir().unwrap();
    let path = parent.path().join("records");
    let folder = Folder::open(&path).unwrap();
    folder.put("a", b"old").and_then(|()| folder.put("a", b"new")).unwrap();
    std::fs::write(path.join(".unfinished-x"), "half").unwrap();
    assert_eq!((folder.keys().unwrap(), folder.get("a").unwrap()), (vec!["a".into()], Some(b"new".into())));
    let mode = |name: &str| path.join(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode("."), mode("a")), (0o700, 0o600));
    for key in ["", "..", "../a", "a/b"] {
        assert!(folder.put(key, b"").is_err() && folder.get(key).is_err() && folder.remove(key).is_err());
    }
    folder.remove("a").and_then(|()| folder.remove("a")).unwrap();
    assert_eq!(folder.get("a").unwrap(), None);
}
