//! TCP, Noise and yamux as a libp2p transport. libp2p's own TCP transport cannot share a port.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use dunlin_common::{Error, Result};
use futures::future::{BoxFuture, Ready, ready};
use libp2p::core::muxing::StreamMuxerBox;
use libp2p::core::transport::timeout::TransportTimeout;
use libp2p::core::transport::{Boxed, DialOpts, ListenerId, TransportError, TransportEvent};
use libp2p::core::upgrade::Version;
use libp2p::multiaddr::Protocol;
use libp2p::{Multiaddr, PeerId, Transport, noise, yamux};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio_util::compat::{Compat, TokioAsyncReadCompatExt};

use crate::port::Accepted;
use crate::{Identity, address};

/// Frees the socket of a handshake that hangs. A dialler stops waiting sooner.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// A link needs two. Each more is 256 KiB that a stranger could make this server buffer.
const STREAMS_MAX: usize = 2;

/// Its errors are plain phrases, such as "connection refused".
pub fn transport(identity: &Identity, accepted: mpsc::Receiver<Accepted>) -> Result<Boxed<(PeerId, StreamMuxerBox)>> {
    let noise = noise::Config::new(&identity.keypair())
        .map_err(|error| Error::internal(format!("encryption cannot be set up: {error}")))?;
    let mut yamux = yamux::Config::default();
    yamux.set_max_num_streams(STREAMS_MAX);
    let upgraded = Sockets { accepted, listener: ListenerId::next() }
        .upgrade(Version::V1Lazy)
        .authenticate(noise)
        .multiplex(yamux)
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
        Ok(Box::pin(async move {
            let socket = TcpStream::connect(target).await?;
            socket.set_nodelay(true)?;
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
