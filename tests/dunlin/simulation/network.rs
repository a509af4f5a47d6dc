//! A network in virtual time that delays, drops and repeats messages as a seed says, and counts them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use dunlin_common::grant::Grant;
use dunlin_common::message::{CoordinatorRequest, ProcessorRequest};
use dunlin_common::plan::Plan;
use dunlin_common::shelf::{MemoryShelf, Shelf};
use dunlin_common::transport::{self, Handler, Member, Service, Signature, Transport};
use dunlin_common::{Digest, Error, Result, ServerId, codec};
use dunlin_network::Identity;
use fastrand::Rng;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

/// How long a caller takes to find out that a message went astray.
const DETECTION: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Subject {
    /// A plan, its report, or an order to end it.
    Control,
    Values,
    /// Piece lists, descriptions, progress polls and outputs.
    Other,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub at: Duration,
    pub from: usize,
    pub to: usize,
    pub subject: Subject,
    /// Of the request and its reply together, as encoded.
    pub bytes: usize,
}

pub struct Conditions {
    pub rng: Rng,
    pub loss: f64,
    pub repetition: f64,
    /// Servers that can reach one another, and none of the rest.
    pub isolated: BTreeSet<usize>,
    /// A server that hears everything but requests for values.
    pub deaf: Option<usize>,
    pub log: Vec<Message>,
    /// What an eavesdropper could have kept.
    pub last_dispatch: Option<(Arc<Plan>, Grant)>,
    pub last_fetch: Vec<u8>,
}

/// The number of a server's present life, and its handler while it is up.
type Presence = (u64, Option<Arc<dyn Handler>>);

pub struct Network {
    pub members: Vec<Member>,
    pub numbers: std::collections::BTreeMap<ServerId, usize>,
    pub lives: Vec<watch::Sender<Presence>>,
    pub conditions: Mutex<Conditions>,
    pub began: Instant,
}

impl Network {
    /// Stores tell every other of their parts, which for so many would take hours to simulate. So they
    /// take one another to be down, and do no chores.
    pub fn is_vast(&self) -> bool {
        self.members.len() > 500
    }

    fn chance(&self, odds: impl Fn(&Conditions) -> f64) -> bool {
        let mut conditions = self.conditions.lock();
        conditions.rng.f64() < odds(&conditions)
    }

    fn overhear(&self, request: &[u8]) -> Subject {
        match codec::decode(&request[..1]).unwrap() {
            Service::Coordinator => match transport::open(request).unwrap() {
                CoordinatorRequest::Report { .. } => Subject::Control,
                _ => Subject::Other,
            },
            Service::Processor => match transport::open(request).unwrap() {
                ProcessorRequest::Dispatch(plan, grant, _) => {
                    self.conditions.lock().last_dispatch = Some((plan, *grant));
                    Subject::Control
                }
                ProcessorRequest::Fetch(_) => {
                    self.conditions.lock().last_fetch = request.into();
                    Subject::Values
                }
                ProcessorRequest::End { .. } => Subject::Control,
                _ => Subject::Other,
            },
            Service::Store | Service::Users => Subject::Other,
        }
    }

    /// One way across a link.
    async fn cross(&self, from: usize, to: usize) -> Result<()> {
        if from == to {
            return Ok(());
        }
        let delay = Duration::from_millis(self.conditions.lock().rng.u64(1..50));
        sleep(delay).await;
        if self.chance(|now| if now.isolated.contains(&from) != now.isolated.contains(&to) { 1.0 } else { now.loss }) {
            sleep(DETECTION).await;
            return Err(Error::unreachable("it does not answer"));
        }
        Ok(())
    }

    async fn deliver(self: Arc<Self>, from: usize, to: usize, request: Vec<u8>) -> Result<Vec<u8>> {
        self.cross(from, to).await?;
        let (mut life, down) = (self.lives[to].subscribe(), || Error::unreachable("it does not answer"));
        let handler = life.borrow().1.clone().ok_or_else(down)?;
        let mut message =
            Message { at: self.began.elapsed(), from, to, subject: self.overhear(&request), bytes: request.len() };
        if message.subject == Subject::Values && self.conditions.lock().deaf == Some(to) {
            return Err(down());
        }
        let reply = tokio::select! {
            biased;
            _ = life.changed() => return Err(down()),
            reply = tokio::spawn(handler.handle(self.members[from].clone(), request)) => reply.unwrap(),
        };
        message.bytes += reply.len();
        self.conditions.lock().log.push(message);
        self.cross(to, from).await.map(|()| reply)
    }
}

pub fn identity(server: usize) -> Identity {
    Identity::from_bytes(&Digest::of(&server.to_le_bytes()).0).unwrap()
}

/// One life of one server. Its tasks cannot be killed, so after a crash they are cut off instead:
/// their calls never return, and what they write never reaches the disk.
#[derive(Clone)]
pub struct Life {
    pub network: Arc<Network>,
    pub server: usize,
    pub number: u64,
}

impl Life {
    fn is_over(&self) -> bool {
        self.network.lives[self.server].borrow().0 != self.number
    }
}

impl Transport for Life {
    fn me(&self) -> Member {
        Member { stamp: self.number, ..self.network.members[self.server].clone() }
    }

    fn members(&self) -> Vec<Member> {
        let lives = self.network.members.iter().zip(&self.network.lives);
        lives.map(|(member, life)| Member { stamp: life.borrow().0, ..member.clone() }).collect()
    }

    fn member(&self, id: ServerId) -> Option<Member> {
        let server = *self.network.numbers.get(&id)?;
        let alive = self.server == super::world::DESK || !self.network.is_vast();
        Some(Member { stamp: self.network.lives[server].borrow().0, alive, ..self.network.members[server].clone() })
    }

    fn sign(&self, claim: Digest) -> Signature {
        identity(self.server).sign_for_role(claim)
    }

    fn is_signed(&self, claim: Digest, by: ServerId, signature: &Signature) -> bool {
        dunlin_network::Signature(*signature).is_for_role(by, claim)
    }

    fn call(&self, to: ServerId, request: Vec<u8>) -> BoxFuture<'_, Result<Vec<u8>>> {
        Box::pin(async move {
            let (network, from) = (self.network.clone(), self.server);
            let to = network.numbers[&to];
            if !self.is_over() {
                if network.chance(|now| now.repetition) {
                    let (again, pause) =
                        (network.clone().deliver(from, to, request.clone()), network.conditions.lock().rng.u64(..2000));
                    tokio::spawn(async move {
                        sleep(Duration::from_millis(pause)).await;
                        again.await
                    });
                }
                let reply = tokio::spawn(network.deliver(from, to, request)).await.unwrap();
                if !self.is_over() {
                    return reply;
                }
            }
            std::future::pending().await
        })
    }
}

pub struct Disk(pub Life, pub Arc<MemoryShelf>);

impl Shelf for Disk {
    fn put(&self, key: &str, bytes: &[u8]) -> Result<()> {
        if self.0.is_over() { Ok(()) } else { self.1.put(key, bytes) }
    }

    fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.1.get(key)
    }

    fn remove(&self, key: &str) -> Result<()> {
        if self.0.is_over() { Ok(()) } else { self.1.remove(key) }
    }

    fn age(&self, key: &str) -> Result<Duration> {
        self.1.age(key)
    }

    fn keys(&self) -> Result<Vec<String>> {
        self.1.keys()
    }
}
