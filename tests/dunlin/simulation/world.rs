//! A federation of the real roles on the simulated network. Server 0 is only a coordinator, and so is
//! the standby at its site, which comes last if there is one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use dunlin::roles::{self, Roles, Setting};
use dunlin_common::access::ADMIN;
use dunlin_common::api::{Publication, Run, State, Submission};
use dunlin_common::limits::Limits;
use dunlin_common::memory::Budget;
use dunlin_common::shelf::{MemoryShelf, Shelf};
use dunlin_common::transport::{Member, Role};
use dunlin_common::{Array, RunId, Value};
use dunlin_processor::{Compute, Processor};
use fastrand::Rng;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::sync::watch;
use tokio::time::Instant;

use super::network::{Conditions, Disk, Life, Message, Network, Subject, identity};
use crate::fixtures;

pub const DESK: usize = 0;

/// In virtual time. A run that takes longer has hung.
const RUN_PATIENCE: Duration = Duration::from_secs(3600);

pub struct World {
    pub rng: Rng,
    pub network: Arc<Network>,
    /// For the servers that start from now on.
    pub limits: Limits,
    sites: usize,
    servers: Vec<Option<(Roles, Arc<Budget>)>>,
    disks: Mutex<BTreeMap<(usize, String), Arc<MemoryShelf>>>,
    files: TempDir,
}

/// Every record of one server, by its shelf and key.
pub type Backup = Vec<(String, String, Vec<u8>)>;

/// Runs a scenario for each of `count` seeds, for as many as `SEEDS` says from `FIRST_SEED`, or for `SEED` alone.
pub fn for_seeds<T>(count: u64, scenario: impl AsyncFn(Rng) -> T) -> Vec<T> {
    struct Replay(u64);

    impl Drop for Replay {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("replay with SEED={}", self.0);
            }
        }
    }

    let number = |name: &str| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let first = number("FIRST_SEED").unwrap_or(0);
    let seeds = number("SEED").map_or(first..first + number("SEEDS").unwrap_or(count), |seed| seed..seed + 1);
    let simulate = |seed| {
        let _replay = Replay(seed);
        // One thread, and a clock that jumps to the next deadline whenever nothing else can happen.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        runtime.block_on(scenario(Rng::with_seed(seed)))
    };
    seeds.map(simulate).collect()
}

impl World {
    pub fn new(rng: Rng, sites: usize) -> Self {
        Self::of(rng, sites, sites + 1)
    }

    pub fn with_standby(rng: Rng, sites: usize) -> Self {
        Self::of(rng, sites, sites + 2)
    }

    fn of(mut rng: Rng, sites: usize, servers: usize) -> Self {
        let member = |server: usize| {
            let (id, name, site) = (identity(server).id(), format!("site{server:03}"), server % (sites + 1));
            let roles = if site == DESK { vec![Role::Coordinator] } else { Role::ALL.into() };
            Member {
                id,
                site: identity(site).id(),
                url: format!("http://{name}"),
                site_name: format!("site{site:03}"),
                name,
                roles,
                certificate: None,
                stamp: 0,
                alive: true,
            }
        };
        let conditions = Conditions {
            rng: rng.fork(),
            loss: 0.0,
            repetition: 0.0,
            isolated: Default::default(),
            deaf: None,
            log: Vec::new(),
            last_dispatch: None,
            last_fetch: Vec::new(),
        };
        let network = Network {
            members: (0..servers).map(member).collect(),
            numbers: (0..servers).map(|server| (identity(server).id(), server)).collect(),
            lives: (0..servers).map(|_| watch::Sender::new((0, None))).collect(),
            conditions: Mutex::new(conditions),
            began: Instant::now(),
        };
        let (network, servers) = (Arc::new(network), (0..servers).map(|_| None).collect());
        let (limits, files) = (Limits { export_bytes_max: u64::MAX, ..Limits::default() }, TempDir::new().unwrap());
        let mut world = Self { rng, network, limits, sites, servers, disks: Mutex::default(), files };
        world.heal();
        world
    }

    pub fn sites(&self) -> usize {
        self.sites
    }

    pub fn standby(&self) -> usize {
        self.sites + 1
    }

    /// Mends every link, and starts every server that is down.
    pub fn heal(&mut self) {
        self.network.conditions.lock().isolated.clear();
        (0..self.servers.len()).for_each(|server| self.start(server));
    }

    pub fn back_up(&self, server: usize) -> Backup {
        let mut backup = Vec::new();
        for ((_, name), shelf) in self.disks.lock().iter().filter(|((of, _), _)| *of == server) {
            let record = |key: String| (name.clone(), key.clone(), shelf.get(&key).unwrap().unwrap());
            backup.extend(shelf.keys().unwrap().into_iter().map(record));
        }
        backup
    }

    /// Leaves the server down, with a new disk.
    pub fn restore(&mut self, server: usize, backup: &Backup) {
        self.crash(server);
        let mut disks = self.disks.lock();
        disks.retain(|(of, _), _| *of != server);
        for (name, key, bytes) in backup {
            disks.entry((server, name.clone())).or_default().put(key, bytes).unwrap();
        }
    }

    pub fn crash(&mut self, server: usize) {
        self.network.lives[server].send_modify(|life| *life = (life.0 + 1, None));
        self.servers[server] = None;
    }

    /// Starts a server from what it has on disk, unless it is up.
    pub fn start(&mut self, server: usize) {
        if self.servers[server].is_some() {
            return;
        }
        let life = Life { network: self.network.clone(), server, number: self.network.lives[server].borrow().0 };
        let disk = |name: &str| Disk(life.clone(), self.disks.lock().entry((server, name.into())).or_default().clone());
        let memory = Budget::new(1 << 32);
        let (roles, handler) = roles::assemble(Setting {
            traces: None,
            transport: Arc::new(life.clone()),
            shelf: &|name| Ok(Arc::new(disk(name))),
            compute: |_| Ok(Compute::inline()),
            memory: memory.clone(),
            audit: Arc::new(Mutex::new(Vec::new())),
            limits: self.limits,
        })
        .unwrap();
        self.network.lives[server].send_modify(|life| life.1 = Some(Arc::new(handler)));
        if !self.network.is_vast() {
            roles.start_chores();
        }
        self.servers[server] = Some((roles, memory));
    }

    pub fn roles(&self, server: usize) -> &Roles {
        &self.servers[server].as_ref().unwrap().0
    }

    pub fn processor(&self, site: usize) -> &Processor {
        self.roles(site).processor.as_ref().unwrap()
    }

    /// The keys on one of a server's shelves.
    pub fn stored(&self, server: usize, shelf: &str) -> Vec<String> {
        self.disks.lock()[&(server, shelf.into())].keys().unwrap()
    }

    /// Writes real files, and publishes each at the site that `holder` says.
    pub async fn deal(
        &mut self,
        name: &str,
        extension: &str,
        pieces: &[Array],
        mut holder: impl FnMut(&mut Rng, usize) -> usize,
    ) {
        self.deal_copies(name, extension, pieces, |rng, number| vec![holder(rng, number)]).await;
    }

    pub async fn deal_copies(
        &mut self,
        name: &str,
        extension: &str,
        pieces: &[Array],
        mut sites: impl FnMut(&mut Rng, usize) -> Vec<usize>,
    ) {
        let mut holders = Vec::new();
        for (number, piece) in pieces.iter().enumerate() {
            for site in sites(&mut self.rng, number).into_iter().map(|site| 1 + site) {
                fixtures::write(piece, &self.files.path().join(format!("{site}/{name}/{number}.{extension}")));
                holders.extend(Some(site).filter(|site| !holders.contains(site)));
            }
        }
        for &site in &holders {
            let everyone = vec!["federation".to_owned()];
            let publication = Publication {
                name: format!("site{:03}/{name}", holders[0]),
                files: format!("{}/{site}/{name}/*", self.files.path().display()),
                contributors: if site == holders[0] { everyone.clone() } else { Vec::new() },
                allow: everyone,
                ..Publication::default()
            };
            dunlin_web::publish(self.roles(site), ADMIN, publication).await.unwrap();
        }
    }

    /// Cuts the array at random and deals the pieces at random.
    pub async fn scatter(&mut self, name: &str, array: &Array) -> Vec<Array> {
        let (pieces, sites) = (fixtures::cut_at_random(&mut self.rng, array), self.sites());
        self.deal(name, "nc", &pieces, |rng, _| rng.usize(..sites)).await;
        pieces
    }

    /// `workflow` is a standard one's name, or text.
    pub fn submission(workflow: &str, arguments: &[(&str, &str)]) -> Submission {
        let text = workflow.contains('{').then(|| workflow.to_owned());
        let workflow = if text.is_some() { "test.flow" } else { workflow }.into();
        let arguments = arguments.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        Submission { workflow, text, arguments, ..Submission::default() }
    }

    pub async fn submit_as(&mut self, submission: Submission) -> Run {
        let id = RunId::from_u128(self.rng.u128(..));
        self.roles(DESK).coordinator().unwrap().submit(ADMIN, id, submission).await.unwrap()
    }

    pub async fn submit(&mut self, workflow: &str, arguments: &[(&str, &str)]) -> Run {
        self.submit_as(Self::submission(workflow, arguments)).await
    }

    pub async fn wait_at(&self, server: usize, run: &Run) -> Run {
        let coordinator = self.roles(server).coordinator().unwrap();
        let run = coordinator.wait(dunlin_coordinator::Whose::Anyone, run.run, RUN_PATIENCE).await.unwrap();
        assert!(run.state.has_ended(), "the run hangs");
        run
    }

    pub async fn wait(&self, run: &Run) -> Run {
        self.wait_at(DESK, run).await
    }

    pub async fn run_as(&mut self, submission: Submission) -> Run {
        let run = self.submit_as(submission).await;
        self.wait(&run).await
    }

    pub async fn run(&mut self, workflow: &str, arguments: &[(&str, &str)]) -> Run {
        self.run_as(Self::submission(workflow, arguments)).await
    }

    pub async fn output(&self, run: &Run, name: &str) -> Array {
        assert_eq!(run.state, State::Complete, "{:?}", run.error);
        let (value, _): (Value, _) =
            self.roles(DESK).output(ADMIN, &run.outputs[name].uri.parse().unwrap()).await.unwrap();
        value.array().unwrap()
    }

    /// The messages that were answered since the last look.
    pub fn take_log(&self) -> Vec<Message> {
        std::mem::take(&mut self.network.conditions.lock().log)
    }

    pub fn take_messages(&self, subject: Subject) -> Vec<Message> {
        self.take_log().into_iter().filter(|message| message.subject == subject).collect()
    }

    /// In time no server is at work, and none holds memory unless it is a failed run's, kept for a retry.
    pub async fn assert_at_rest(&self) {
        tokio::time::sleep(Duration::from_secs(60)).await;
        for (server, (roles, memory)) in self.servers.iter().flatten().enumerate() {
            let [active, failed] = roles.processor.as_ref().map(|processor| processor.runs_held()).unwrap_or_default();
            let watched = roles.coordinator().unwrap().active().len();
            assert!(
                active + watched == 0 && (failed > 0 || memory.used_bytes() == 0),
                "server {server} holds {active}, {watched}, {}",
                memory.used_bytes()
            );
        }
    }
}

impl Drop for World {
    /// The roles and the network hold one another.
    fn drop(&mut self) {
        (0..self.servers.len()).for_each(|server| self.crash(server));
    }
}
