//! TCP, Noise and yamux as a libp2p transport. libp2p's own TCP transport cannot share a port.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use dunlin_common::{Error, Result, ServerId};
use futures::future::{BoxFuture, Ready, ready};
use futures::{AsyncRead, AsyncWrite};
use libp2p::core::muxing::StreamMuxerBox;
use libp2p::core::transport::timeout::TransportTimeout;
use libp2p::core::transport::{Boxed, DialOpts, ListenerId, TransportError, TransportEvent};
use libp2p::core::upgrade::Version;
use libp2p::multiaddr::Protocol;
use libp2p::{Multiaddr, PeerId, Transport, noise, relay};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio_util::compat::{Compat, TokioAsyncReadCompatExt};

use crate::muxer::Yamux;
use crate::port::{Accepted, RELAY_FIRST_BYTE};
use crate::{Identity, address, identity};

/// Frees the socket of a handshake that hangs. A dialler stops waiting sooner.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// A link needs two. Each more is 256 KiB that a stranger could make this server buffer.
const STREAMS_MAX: usize = 2;
/// One for each circuit between a relay and a member.
const RELAY_STREAMS_MAX: usize = 2048;

type Upgraded = Boxed<(PeerId, StreamMuxerBox)>;

/// For links, over TCP or a relay's circuit. Its errors are plain phrases, such as "connection refused".
pub fn for_links(
    identity: &Identity,
    accepted: mpsc::Receiver<Accepted>,
    circuits: relay::client::Transport,
) -> Result<Upgraded> {
    let circuits = circuits.map_err(|_| io::Error::other("its relay has no connection to it"));
    let sockets = Sockets { accepted, listener: ListenerId::next(), preamble: &[] };
    upgrade(identity, circuits.or_transport(sockets).map_err(|error| error.into_inner()), STREAMS_MAX)
}

/// For relaying. A stranger is dropped as soon as the handshake shows its key.
pub fn for_relaying(
    identity: &Identity,
    accepted: mpsc::Receiver<Accepted>,
    is_member: impl Fn(ServerId) -> bool + Clone + Send + Unpin + 'static,
) -> Result<Upgraded> {
    let sockets = Sockets { accepted, listener: ListenerId::next(), preamble: &[RELAY_FIRST_BYTE] };
    let guarded = upgrade(identity, sockets, RELAY_STREAMS_MAX)?.and_then(move |(peer, muxer), _| {
        let welcome = identity::server_id(peer).is_some_and(is_member);
        ready(welcome.then_some((peer, muxer)).ok_or_else(|| io::Error::other("it is not a member")))
    });
    Ok(guarded.boxed())
}

fn upgrade<T>(identity: &Identity, raw: T, streams_max: usize) -> Result<Upgraded>
where
    T: Transport<Error = io::Error, Dial: Send, ListenerUpgrade: Send> + Send + Unpin + 'static,
    T::Output: AsyncRead + AsyncWrite + Send + Unpin,
{
    let noise = noise::Config::new(&identity.keypair())
        .map_err(|error| Error::internal(format!("encryption cannot be set up: {error}")))?;
    let upgraded = raw
        .upgrade(Version::V1Lazy)
        .authenticate(noise)
        .multiplex(Yamux { streams_max })
        .map(|(peer, muxer), _| (peer, StreamMuxerBox::new(muxer)))
        .map_err(|error| match error.left().and_then(|error| error.left()) {
            Some(of_socket) => io::Error::other(plain(&of_socket)),
            None => io::Error::other("the handshake failed, so something other than Dunlin may have its port"),
        });
    Ok(TransportTimeout::new(upgraded, HANDSHAKE_TIMEOUT).boxed())
}

fn plain(error: &io::Error) -> String {
    let text = error.to_string().to_lowercase();
    text.split_once(" (os error").map_or(&*text, |(words, _)| words).into()
}

struct Sockets {
    accepted: mpsc::Receiver<Accepted>,
    listener: ListenerId,
    /// Sent first on every connection that it dials.
    preamble: &'static [u8],
}

impl Transport for Sockets {
    type Output = Compat<TcpStream>;
    type Error = io::Error;
    type ListenerUpgrade = Ready<io::Result<Self::Output>>;
    type Dial = BoxFuture<'static, io::Result<Self::Output>>;

    fn listen_on(&mut self, _: ListenerId, address: Multiaddr) -> Result<(), TransportError<io::Error>> {
        Err(TransportError::MultiaddrNotSupported(address))
    }

    fn remove_listener(&mut self, _: ListenerId) -> bool {
        false
    }

    fn dial(&mut self, address: Multiaddr, _: DialOpts) -> Result<Self::Dial, TransportError<io::Error>> {
        let target = address::host_and_port(&address).ok_or(TransportError::MultiaddrNotSupported(address))?;
        let preamble = self.preamble;
        Ok(Box::pin(async move {
            let mut socket = TcpStream::connect(target).await?;
            socket.set_nodelay(true)?;
            socket.write_all(preamble).await?;
            Ok(socket.compat())
        }))
    }

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<TransportEvent<Self::ListenerUpgrade, io::Error>> {
        let Poll::Ready(Some((socket, from))) = self.accepted.poll_recv(cx) else { return Poll::Pending };
        Poll::Ready(TransportEvent::Incoming {
            listener_id: self.listener,
            upgrade: ready(Ok(socket.compat())),
            local_addr: Multiaddr::empty(),
            send_back_addr: Multiaddr::from(from.ip()).with(Protocol::Tcp(from.port())),
        })
    }
}
