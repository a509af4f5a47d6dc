//! The one exchange that opens every connection, and all that a stranger can do.
//!
//! The dialler proves that it is a member, and the connection becomes a link; or it shows a ticket
//! or asks who is there, and the connection ends with the answer.

use std::sync::Arc;
use std::time::Duration;

use dunlin_common::transport::{Member, Transport};
use dunlin_common::{Error, Result, ServerId, codec};
use futures::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use libp2p::Stream;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::fact::Bundle;
use crate::join::Claim;
use crate::lane::GOSSIP_BYTES_MAX;
use crate::link::Link;
use crate::peer::{DIAL_TIMEOUT, within};
use crate::swarm::{Connection, connection_lost};
use crate::{Network, address};

/// Room for the largest record and a chain of over 300 admissions.
const OPENING_BYTES_MAX: usize = 192 << 10;
/// How long a connection may last without becoming a link.
pub const OPENING_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub enum Opening {
    /// A proof of membership. The answer is the other's proof, or `None` if it is not convinced.
    Greeting(Bundle),
    /// From a dialler that does not know this key, and so says nothing. The answer is a proof of
    /// membership if this server knows the dialler as a member, and otherwise `None`.
    Enquiry,
    /// The answer is a `Result<Verdict>`.
    Claim(Box<Claim>),
}

/// Sends the opening and reads its answer.
pub async fn exchange<A: DeserializeOwned>(stream: &mut Stream, opening: &Opening) -> Result<A> {
    send(stream, opening).await?;
    receive(stream, GOSSIP_BYTES_MAX).await
}

async fn send(stream: &mut Stream, message: &impl Serialize) -> Result<()> {
    let body = codec::encode(message);
    let framed = [&(body.len() as u64).to_le_bytes()[..], &body].concat();
    stream.write_all(&framed).await.map_err(|_| connection_lost())?;
    stream.flush().await.map_err(|_| connection_lost())
}

async fn receive<T: DeserializeOwned>(stream: &mut (impl AsyncRead + Unpin), bytes_max: usize) -> Result<T> {
    let mut length = [0; 8];
    stream.read_exact(&mut length).await.map_err(|_| connection_lost())?;
    let length = u64::from_le_bytes(length);
    if length > bytes_max as u64 {
        return Err(Error::invalid(format!("it opened with {length} bytes, and the limit is {bytes_max}")));
    }
    let mut body = Vec::new();
    match stream.take(length).read_to_end(&mut body).await {
        Ok(count) if count as u64 == length => codec::decode(&body),
        _ => Err(connection_lost()),
    }
}

impl Network {
    /// Makes a link of a connection to a member.
    pub(crate) async fn greet(self: &Arc<Self>, mut connection: Connection) -> Result<()> {
        let (member, mut first) = (connection.peer, connection.next_stream().await?);
        let greeting = Opening::Greeting(self.ledger.read().members.proof_for(member));
        let proof: Option<Bundle> = exchange(&mut first, &greeting).await?;
        let boot = self.recognise(member, &proof.unwrap_or_default()).await.ok_or_else(|| {
            Error::unreachable("it does not accept this server as a member")
                .remedy("ask its administrator whether its site has blocked this server, or one that admitted it")
        })?;
        let second = connection.next_stream().await?;
        self.link_up(connection, [first, second], boot)
    }

    /// Finds out who is at a URL and, if it is a member, learns all that it knows.
    pub async fn meet(&self, url: &str) -> Result<Member> {
        let (url, network) = (url.trim().trim_end_matches('/'), self.shared());
        let (host, relayed) = address::split_via(url);
        let stranger = || {
            Error::forbidden(format!("the server at {url} is not a member of this federation")).remedy(
                "to join it, ask its administrator to run `dunlin invite`, and run `dunlin join` here with the ticket",
            )
        };
        let introduction = async {
            if host == self.ledger.read().members.own().url {
                return Ok(Some(self.identity.id()));
            }
            let (dialler, address) = (&self.serving()?.dialler, address::parse(host)?);
            let mut connection = dialler.dial(None, address.clone()).await?;
            let server = connection.peer;
            if self.record(server).is_err() {
                let proof: Option<Bundle> = exchange(&mut connection.next_stream().await?, &Opening::Enquiry).await?;
                if network.recognise(server, &proof.unwrap_or_default()).await.is_none() {
                    return Ok(None);
                }
                connection = dialler.dial(Some(server), address).await?;
            }
            network.greet(connection).await?;
            network.clone().synchronise(server).await?;
            Ok(Some(server))
        };
        let found = within(2 * DIAL_TIMEOUT, introduction).await.map_err(|error| match error.kind() {
            dunlin_common::Kind::Unreachable => {
                Error::unreachable(format!("the server at {url} cannot be reached: {}", error.message())).remedy(
                    "check the URL and that `dunlin serve` runs there; a server of another federation is joined \
                     with a ticket from `dunlin invite`",
                )
            }
            _ => error,
        })?;
        relayed.or(found).and_then(|server| self.member(server)).ok_or_else(stranger)
    }

    /// Answers whoever has dialled this server.
    pub(crate) async fn answer_opening(self: Arc<Self>, mut connection: Connection) -> Result<()> {
        let from = connection.peer;
        let mut first = connection.next_stream().await?;
        match receive(&mut first, OPENING_BYTES_MAX).await? {
            Opening::Greeting(proof) => {
                if let Some(boot) = self.recognise(from, &proof).await {
                    let second = connection.next_stream().await?;
                    send(&mut first, &Some(self.ledger.read().members.proof_for(from))).await?;
                    return self.link_up(connection, [first, second], boot);
                }
                // A member of a group that this server has left may have missed its farewell.
                let view = &self.ledger.read().members;
                send(&mut first, &view.has_left(&proof).then(|| view.card())).await?;
            }
            Opening::Enquiry => {
                let view = &self.ledger.read().members;
                send(&mut first, &view.record(from).map(|_| view.proof_for(from))).await?;
            }
            Opening::Claim(claim) => send(&mut first, &self.hear_claim(from, claim).await).await?,
        }
        // Closing before the other end does could discard the answer.
        let _ = first.read(&mut [0]).await;
        Ok(())
    }

    /// Which life of a member is at the other end, or `None` if it is not a member.
    async fn recognise(self: &Arc<Self>, server: ServerId, proof: &Bundle) -> Option<u64> {
        let boot = proof.record(server)?.boot;
        if !self.ledger.read().members.own().blocks(server) {
            self.learn(proof).await;
        }
        self.record(server).ok().map(|_| boot)
    }

    fn link_up(self: &Arc<Self>, connection: Connection, streams: [Stream; 2], boot: u64) -> Result<()> {
        let (network, from) = (self.clone(), connection.peer);
        let answerer = Arc::new(move |kind, request| network.clone().answer(from, kind, request));
        let peer = self.peer(from)?;
        peer.adopt(Link::start(connection, streams, boot, answerer));
        // It may have been blocked in between, when there was no link yet to close.
        self.record(from).inspect_err(|_| peer.close())?;
        Ok(())
    }
}

#[cfg(test)]
mod tests;
