//! The one exchange that opens every connection, and all that a stranger can do.
//!
//! The dialler proves that it is a member, and the connection becomes a link; or it shows a ticket,
//! and the connection ends with the answer.

use std::sync::Arc;
use std::time::Duration;

use dunlin_common::{Error, Result, ServerId, codec};
use futures::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use libp2p::Stream;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Network;
use crate::join::Claim;
use crate::link::Link;
use crate::membership::Bundle;
use crate::swarm::{Connection, connection_lost};

/// Room for a chain of over 300 admissions.
const OPENING_BYTES_MAX: usize = 64 << 10;
/// Room for the records of over 20,000 members.
const ANSWER_BYTES_MAX: usize = 16 << 20;
/// How long a connection may last without becoming a link.
pub const OPENING_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub enum Opening {
    /// A proof of membership. The answer is the other's proof, or `None` if it is not convinced.
    Greeting(Bundle),
    /// The answer is a `Result<Verdict>`.
    Claim(Box<Claim>),
}

/// Sends the opening and reads its answer.
pub async fn exchange<A: DeserializeOwned>(stream: &mut Stream, opening: &Opening) -> Result<A> {
    send(stream, opening).await?;
    receive(stream, ANSWER_BYTES_MAX).await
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
    /// Dials a member and makes a link of the connection.
    pub(crate) async fn greet(self: &Arc<Self>, member: ServerId) -> Result<()> {
        let mut connection = self.serving()?.dialler.dial(member, &self.record(member)?.url).await?;
        let mut first = connection.next_stream().await?;
        let greeting = Opening::Greeting(self.ledger.read().members.proof_for(member));
        let proof: Option<Bundle> = exchange(&mut first, &greeting).await?;
        let boot = self.recognise(member, proof.unwrap_or_default()).await.ok_or_else(|| {
            Error::unreachable("it does not accept this server as a member")
                .remedy("ask its administrator for a ticket, and run `dunlin join` with it")
        })?;
        let second = connection.next_stream().await?;
        self.link_up(connection, [first, second], boot)?;
        self.start_synchronising(member);
        Ok(())
    }

    /// Answers whoever has dialled this server.
    pub(crate) async fn answer_opening(self: Arc<Self>, mut connection: Connection) -> Result<()> {
        let from = connection.peer;
        let mut first = connection.next_stream().await?;
        match receive(&mut first, OPENING_BYTES_MAX).await? {
            Opening::Greeting(proof) => match self.recognise(from, proof).await {
                Some(boot) => {
                    let second = connection.next_stream().await?;
                    send(&mut first, &Some(self.ledger.read().members.proof_for(from))).await?;
                    return self.link_up(connection, [first, second], boot);
                }
                None => send(&mut first, &None::<Bundle>).await?,
            },
            Opening::Claim(claim) => send(&mut first, &self.judge(from, *claim).await).await?,
        }
        // Closing before the other end does could discard the answer.
        let _ = first.read(&mut [0]).await;
        Ok(())
    }

    /// Which life of a member is at the other end, or `None` if it is not a member.
    async fn recognise(self: &Arc<Self>, server: ServerId, proof: Bundle) -> Option<u64> {
        let boot = proof.record(server)?.boot;
        self.learn(proof).await;
        self.ledger.read().members.others().any(|member| member == server).then_some(boot)
    }

    fn link_up(self: &Arc<Self>, connection: Connection, streams: [Stream; 2], boot: u64) -> Result<()> {
        let (network, from) = (self.clone(), connection.peer);
        let answerer = Arc::new(move |kind, request| network.clone().answer(from, kind, request));
        self.peer(from)?.adopt(Link::start(connection, streams, boot, answerer));
        Ok(())
    }
}

#[cfg(test)]
mod tests;
