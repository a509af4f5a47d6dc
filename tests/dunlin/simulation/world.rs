//! A federation of the real roles on the simulated network. Server 0 is only a coordinator.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use dunlin::roles::{self, Roles, Setting};
use dunlin_common::access::ADMIN;
use dunlin_common::api::{Publication, Run, State, Submission};
use dunlin_common::shelf::{MemoryShelf, Shelf};
use dunlin_common::transport::{Member, Role};
use dunlin_common::{Array, RunId, Value};
use dunlin_processor::Compute;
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
    servers: Vec<Option<Roles>>,
    disks: Mutex<BTreeMap<(usize, String), Arc<MemoryShelf>>>,
    files: TempDir,
}

/// Runs a scenario for each of `count` seeds, for as many as `SEEDS` says, or for `SEED` alone.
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
    let seeds = number("SEED").map_or(0..number("SEEDS").unwrap_or(count), |seed| seed..seed + 1);
    let simulate = |seed| {
        let _replay = Replay(seed);
        // One thread, and a clock that jumps to the next deadline whenever nothing else can happen.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        runtime.block_on(scenario(Rng::with_seed(seed)))
    };
    seeds.map(simulate).collect()
}

impl World {
    pub fn new(mut rng: Rng, sites: usize) -> Self {
        let member = |server: usize| {
            let (id, name) = (identity(server).id(), format!("site{server:03}"));
            let roles = if server == DESK { vec![Role::Coordinator] } else { Role::ALL.into() };
            Member {
                id,
                site: id,
                url: format!("http://{name}"),
                site_name: name.clone(),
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
            log: Vec::new(),
            last_dispatch: None,
            last_fetch: Vec::new(),
        };
        let network = Network {
            members: (0..=sites).map(member).collect(),
            lives: (0..=sites).map(|_| watch::Sender::new((0, None))).collect(),
            conditions: Mutex::new(conditions),
            began: Instant::now(),
        };
        let servers = (0..=sites).map(|_| None).collect();
        let mut world =
            Self { rng, network: Arc::new(network), servers, disks: Mutex::default(), files: TempDir::new().unwrap() };
        (0..=sites).for_each(|server| world.start(server));
        world
    }

    pub fn sites(&self) -> usize {
        self.servers.len() - 1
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
        let (roles, handler) = roles::assemble(Setting {
            traces: None,
            transport: Arc::new(life.clone()),
            shelf: &|name| Ok(Arc::new(disk(name))),
            compute: || Ok(Compute::inline()),
            audit: Arc::new(Mutex::new(Vec::new())),
            export_bytes_max: u64::MAX,
        })
        .unwrap();
        self.network.lives[server].send_modify(|life| life.1 = Some(Arc::new(handler)));
        self.servers[server] = Some(roles);
    }

    pub fn roles(&self, server: usize) -> &Roles {
        self.servers[server].as_ref().unwrap()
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
        let mut holders = Vec::new();
        for (number, piece) in pieces.iter().enumerate() {
            let site = 1 + holder(&mut self.rng, number);
            fixtures::write(piece, &self.files.path().join(format!("{site}/{name}/{number}.{extension}")));
            holders.extend(Some(site).filter(|site| !holders.contains(site)));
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
    pub async fn submit(&mut self, workflow: &str, arguments: &[(&str, &str)]) -> Run {
        let text = workflow.contains('{').then(|| workflow.to_owned());
        let workflow = if text.is_some() { "test.flow" } else { workflow }.into();
        let submission = Submission {
            workflow,
            text,
            arguments: arguments.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
            ..Submission::default()
        };
        let id = RunId::from_u128(self.rng.u128(..));
        self.roles(DESK).coordinator().unwrap().submit(ADMIN, id, submission).await.unwrap()
    }

    pub async fn wait(&self, run: &Run) -> Run {
        let run = self
            .roles(DESK)
            .coordinator()
            .unwrap()
            .wait(dunlin_coordinator::Whose::Anyone, run.run, RUN_PATIENCE)
            .await
            .unwrap();
        assert!(run.state.has_ended(), "the run hangs");
        run
    }

    pub async fn run(&mut self, workflow: &str, arguments: &[(&str, &str)]) -> Run {
        let run = self.submit(workflow, arguments).await;
        self.wait(&run).await
    }

    pub async fn output(&self, run: &Run, name: &str) -> Array {
        assert_eq!(run.state, State::Complete, "{:?}", run.error);
        let (value, _): (Value, _) =
            self.roles(DESK).catalogue.output(ADMIN, &run.outputs[name].uri.parse().unwrap()).await.unwrap();
        value.array().unwrap()
    }

    /// The messages that were answered since the last look.
    pub fn take_log(&self) -> Vec<Message> {
        std::mem::take(&mut self.network.conditions.lock().log)
    }

    pub fn take_messages(&self, subject: Subject) -> Vec<Message> {
        self.take_log().into_iter().filter(|message| message.subject == subject).collect()
    }

    /// Once every lease has had time to run out, no processor holds anything.
    pub async fn assert_at_rest(&self) {
        tokio::time::sleep(Duration::from_secs(120)).await;
        let held: Vec<usize> =
            (1..=self.sites()).map(|site| self.roles(site).processor.as_ref().unwrap().runs_held()).collect();
        assert!(held.iter().all(|&runs| runs == 0), "runs are still held: {held:?}");
    }
}

impl Drop for World {
    /// The roles and the network hold one another.
    fn drop(&mut self) {
        (0..self.servers.len()).for_each(|server| self.crash(server));
    }
}
