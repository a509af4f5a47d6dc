//! How roles reach one another, without knowing whether there is a network in between.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::access::User;
use crate::{Digest, Error, Kind, Result, ServerId, codec};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Coordinator,
    Store,
    Processor,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::Coordinator, Self::Store, Self::Processor];
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for Role {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let role = Self::ALL.into_iter().find(|role| role.to_string() == text.trim());
        role.ok_or_else(|| Error::invalid("the roles are coordinator, store and processor"))
    }
}

/// A server of the federation, as this one sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub id: ServerId,
    pub name: String,
    pub site: ServerId,
    pub site_name: String,
    /// `http://HOST:PORT` on loopback, else `https://HOST:PORT`. A server that takes no
    /// connections has its relay's, followed by `/via/KEY`.
    pub url: String,
    /// The SHA-256 of its TLS certificate, if that is its own making and so has to be pinned.
    pub certificate: Option<[u8; 32]>,
    pub roles: Vec<Role>,
    /// Rises whenever the server restarts or changes its record.
    pub stamp: u64,
    /// True until contact with it is known to have failed.
    pub alive: bool,
}

impl Member {
    pub fn plays(&self, role: Role) -> bool {
        self.roles.contains(&role)
    }

    pub fn user(&self, name: &str) -> User {
        User { name: name.into(), site: self.site }
    }
}

/// Ed25519, in halves because serde stops at arrays of 32.
pub type Signature = [[u8; 32]; 2];

pub trait Transport: Send + Sync {
    fn me(&self) -> Member;

    /// Every member, this server included, in order of name and then key.
    fn members(&self) -> Vec<Member>;

    fn member(&self, id: ServerId) -> Option<Member> {
        self.members().into_iter().find(|member| member.id == id)
    }

    /// The member at a URL, which is asked who it is if it has not been heard of.
    fn discover<'a>(&'a self, url: &'a str) -> BoxFuture<'a, Result<Member>> {
        let known = self.members().into_iter().filter(|member| member.url == url).max_by_key(|member| member.alive);
        Box::pin(std::future::ready(
            known.ok_or_else(|| Error::not_found(format!("no member of this federation has the URL {url}"))),
        ))
    }

    /// With this server's key.
    fn sign(&self, claim: Digest) -> Signature;

    fn is_signed(&self, claim: Digest, by: ServerId, signature: &Signature) -> bool;

    /// Hands `request` to that member's `Handler`, which may be this server's own.
    ///
    /// It waits for as long as the member is alive, and fails with `Kind::Unreachable` otherwise.
    /// The request may have been handled all the same, so every request is safe to repeat.
    fn call(&self, to: ServerId, request: Vec<u8>) -> BoxFuture<'_, Result<Vec<u8>>>;
}

pub trait Handler: Send + Sync {
    /// Answers an authenticated member. The future is run to its end, whatever the caller does.
    fn handle(self: Arc<Self>, from: Member, request: Vec<u8>) -> BoxFuture<'static, Vec<u8>>;
}

/// One of the enums in `message`, or a service's own.
pub trait Request: Serialize + DeserializeOwned {
    const SERVICE: Service;
}

/// The part of a server that a request is for: one of its roles, or what every server has.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Service {
    Coordinator,
    Store,
    Processor,
    Users,
}

impl dyn Transport + '_ {
    /// Sends a request and decodes the reply. An error names the site that it is about.
    pub async fn ask<Q: Request, R: DeserializeOwned>(&self, to: ServerId, request: &Q) -> Result<R> {
        let reply = self.call(to, codec::encode(&(Q::SERVICE, request))).await;
        reply.and_then(|bytes| codec::decode::<Result<R>>(&bytes)?).map_err(|error| self.about(to, error))
    }

    fn about(&self, server: ServerId, error: Error) -> Error {
        match self.member(server) {
            Some(member) if error.kind() == Kind::Unreachable => error
                .at_site(member.site_name)
                .remedy(format!("check that `dunlin serve` is running at {}, then try again", member.url)),
            Some(member) => error.at_site(member.site_name),
            None => error,
        }
    }

    /// As `ask`, but a member that takes longer than `limit` does not answer.
    pub async fn ask_within<Q: Request, R: DeserializeOwned>(
        &self,
        to: ServerId,
        request: &Q,
        limit: Duration,
    ) -> Result<R> {
        tokio::time::timeout(limit, self.ask(to, request))
            .await
            .unwrap_or_else(|_| Err(self.about(to, Error::unreachable("it does not answer"))))
    }

    /// As `ask`, but repeats the request at growing intervals, for as long as `patience` after
    /// the member first fails to answer.
    pub async fn insist<Q: Request, R: DeserializeOwned>(
        &self,
        to: ServerId,
        request: &Q,
        patience: Duration,
    ) -> Result<R> {
        let (mut pause, mut first_failure) = (Duration::from_millis(50), None);
        loop {
            match self.ask(to, request).await {
                Err(error) if error.kind() == Kind::Unreachable => {
                    if first_failure.get_or_insert_with(Instant::now).elapsed() + pause > patience {
                        return Err(error);
                    }
                }
                answer => return answer,
            }
            tokio::time::sleep(pause).await;
            pause = RETRY_INTERVAL_MAX.min(pause * 2);
        }
    }
}

const RETRY_INTERVAL_MAX: Duration = Duration::from_secs(30);

/// Decodes what `ask` sent.
pub fn open<Q: Request>(request: &[u8]) -> Result<Q> {
    codec::decode::<(Service, Q)>(request).map(|(_, request)| request)
}

/// Encodes what `ask` expects.
pub fn reply<R: Serialize>(answer: Result<R>) -> Vec<u8> {
    codec::encode(&answer)
}

/// The reply to a request that failed, whatever type was expected.
pub fn refusal(error: Error) -> Vec<u8> {
    reply::<()>(Err(error))
}

/// Passes each request to the role that it is for.
#[derive(Default)]
pub struct Router(pub Vec<(Service, Arc<dyn Handler>)>);

impl Handler for Router {
    fn handle(self: Arc<Self>, from: Member, request: Vec<u8>) -> BoxFuture<'static, Vec<u8>> {
        let wanted = codec::decode::<Service>(request.get(..1).unwrap_or_default());
        let handler = wanted.and_then(|wanted| {
            let found = self.0.iter().find(|(service, _)| *service == wanted);
            found.ok_or_else(|| Error::invalid(format!("this server is not a {wanted:?}").to_lowercase()))
        });
        match handler {
            Ok((_, handler)) => handler.clone().handle(from, request),
            Err(error) => Box::pin(std::future::ready(refusal(error))),
        }
    }
}
