//! The site's users at this server: their tokens, the login links made here, and keeping the
//! site's other servers in step. Only hashes of tokens and links are stored.

mod directory;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use dunlin_common::api::Spread;
use dunlin_common::shelf::Shelf;
use dunlin_common::task::blocking;
use dunlin_common::transport::{self, Handler, Member, Request, Service, Transport};
use dunlin_common::{Digest, Error, Result, ServerId, codec};
use dunlin_coordinator::{Coordinator, Whose};
use futures::future::{BoxFuture, join_all};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::directory::Directory;

const RECORD: &str = "users";
/// How often to look for a server of the site that is out of step. Nothing is sent if none is.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How long a command waits for another server, which otherwise catches up later.
const EXCHANGE_PATIENCE: Duration = Duration::from_secs(3);

/// Answered with the receiver's own directory, once this one is merged into it.
#[derive(Serialize, Deserialize)]
struct Exchange(Directory);

impl Request for Exchange {
    const SERVICE: Service = Service::Users;
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct State {
    directory: Directory,
    /// Never copied to another server, which is what keeps each to one use.
    links: BTreeMap<Digest, Link>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Link {
    user: String,
    expires_unix_seconds: i64,
}

pub struct Users {
    transport: Arc<dyn Transport>,
    coordinator: Option<Arc<Coordinator>>,
    shelf: Arc<dyn Shelf>,
    /// With the digest of its directory.
    state: Mutex<(Arc<State>, Digest)>,
    /// Held across a write to disk, which requests that only read never wait for.
    editing: Mutex<()>,
    /// Each other server's stamp, and the directory that it held, when it last answered.
    known: Mutex<BTreeMap<ServerId, (u64, Digest)>>,
}

/// 256 random bits, in hexadecimal.
pub fn secret() -> Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| Error::internal(error.to_string()))?;
    Ok(hex::encode(bytes))
}

fn digest(directory: &Directory) -> Digest {
    Digest::of(&codec::encode(directory))
}

impl Users {
    pub fn open(roles: &crate::Roles, shelf: Arc<dyn Shelf>) -> Result<Arc<Self>> {
        let state: State = shelf.load(RECORD)?.unwrap_or_default();
        let digest = digest(&state.directory);
        Ok(Arc::new(Self {
            transport: roles.transport.clone(),
            coordinator: roles.coordinator.clone(),
            shelf,
            state: Mutex::new((Arc::new(state), digest)),
            editing: Mutex::default(),
            known: Mutex::default(),
        }))
    }

    /// Catches up with what changed while this server was down, and from then on keeps in step.
    pub async fn start(self: Arc<Self>) {
        self.cancel_orphans();
        self.exchange(|_| true).await;
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(CHECK_INTERVAL).await;
                self.exchange(|_| true).await;
            }
        });
    }

    pub(crate) fn read<T>(&self, look: impl FnOnce(&Directory) -> T) -> T {
        let state = self.state.lock().0.clone();
        look(&state.directory)
    }

    /// Changes the directory here, and then at the site's other servers.
    pub(crate) async fn change(
        self: Arc<Self>,
        edit: impl FnOnce(&mut Directory) -> Result<()> + Send + 'static,
    ) -> Result<Spread> {
        self.edit(|state| edit(&mut state.directory)).await?;
        Ok(Spread { untold: self.exchange(|_| true).await })
    }

    /// The secret of a login link, which replaces any unused one that was made here for that user.
    pub(crate) async fn link(self: &Arc<Self>, user: String, seconds: u32) -> Result<String> {
        self.edit(move |state| {
            state.directory.rank(&user)?;
            let (secret, now) = (secret()?, Timestamp::now().as_second());
            state.links.retain(|_, link| link.user != user && link.expires_unix_seconds > now);
            let link = Link { user, expires_unix_seconds: now + i64::from(seconds) };
            state.links.insert(Digest::of(secret.as_bytes()), link);
            Ok(secret)
        })
        .await
    }

    /// Trades a link's secret for the user's name and a new token.
    pub(crate) async fn redeem(self: &Arc<Self>, link: &str) -> Result<(String, String)> {
        let link = Digest::of(link.as_bytes());
        let useless = || {
            Error::forbidden("this login link has been used, has expired, or was not made here")
                .remedy("ask an admin of the site for a fresh one, from `dunlin user link NAME`")
        };
        // Anyone can get this far, so a wrong guess must cost next to nothing.
        if !self.state.lock().0.links.contains_key(&link) {
            return Err(useless());
        }
        let redeem = move |state: &mut State| {
            let link =
                state.links.remove(&link).filter(|link| link.expires_unix_seconds > Timestamp::now().as_second());
            let (user, token) = (link.ok_or_else(useless)?.user, secret()?);
            state.directory.issue(&user, Digest::of(token.as_bytes())).map_err(|_| useless())?;
            Ok((user, token))
        };
        let redeemed = self.edit(redeem).await?;
        self.catch_up().await;
        Ok(redeemed)
    }

    /// Exchanges directories with the live servers that are out of step, if there are any.
    pub(crate) async fn catch_up(self: &Arc<Self>) {
        self.exchange(|server| server.alive).await;
    }

    /// Cancels what removed users still have running here.
    pub(crate) fn cancel_orphans(&self) {
        let Some(coordinator) = &self.coordinator else { return };
        for (user, run) in coordinator.active() {
            if self.read(|directory| directory.was_removed(&user)) {
                let coordinator = coordinator.clone();
                tokio::spawn(async move { coordinator.cancel(Whose::Anyone, run).await });
            }
        }
    }

    async fn edit<T: Send + 'static>(
        self: &Arc<Self>,
        edit: impl FnOnce(&mut State) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let users = self.clone();
        blocking(move || {
            let _turn = users.editing.lock();
            let before = users.state.lock().0.clone();
            let mut state = State::clone(&before);
            let outcome = edit(&mut state)?;
            if state != *before {
                users.shelf.save(RECORD, &state)?;
                let digest = digest(&state.directory);
                *users.state.lock() = (Arc::new(state), digest);
                users.cancel_orphans();
            }
            Ok(outcome)
        })
        .await
    }

    /// The names of the servers that should have been told, and could not be.
    async fn exchange(self: &Arc<Self>, wanted: fn(&Member) -> bool) -> Vec<String> {
        let (me, (state, ours)) = (self.transport.me(), self.state.lock().clone());
        let mut behind = self.transport.members();
        behind.retain(|server| {
            (server.site == me.site && server.id != me.id && wanted(server))
                && self.known.lock().get(&server.id) != Some(&(server.stamp, ours))
        });
        let tell = async |server: Member| {
            let request = Exchange(state.directory.clone());
            let asked = self.transport.ask(server.id, &request);
            let Ok(Ok(theirs)) = tokio::time::timeout(EXCHANGE_PATIENCE, asked).await else { return Some(server.name) };
            if let Err(error) = self.absorb(&server, theirs).await {
                tracing::warn!("the users that {} knows cannot be kept: {error}", server.name);
            }
            None
        };
        join_all(behind.into_iter().map(tell)).await.into_iter().flatten().collect()
    }

    async fn absorb(self: &Arc<Self>, server: &Member, theirs: Directory) -> Result<Directory> {
        let held = (server.stamp, digest(&theirs));
        let merged = self.edit(move |state| {
            state.directory.merge(theirs);
            Ok(state.directory.clone())
        });
        let merged = merged.await?;
        self.known.lock().insert(server.id, held);
        Ok(merged)
    }
}

impl Handler for Users {
    fn handle(self: Arc<Self>, from: Member, request: Vec<u8>) -> BoxFuture<'static, Vec<u8>> {
        Box::pin(async move {
            if from.site != self.transport.me().site {
                return transport::refusal(Error::forbidden("a site's users are shared only among its own servers"));
            }
            match transport::open(&request) {
                Ok(Exchange(theirs)) => transport::reply(self.absorb(&from, theirs).await),
                Err(error) => transport::refusal(error),
            }
        })
    }
}
