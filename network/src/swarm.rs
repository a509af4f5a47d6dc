//! Runs libp2p's swarm, and hands out each authenticated connection with its streams.

use std::collections::HashMap;
use std::convert::Infallible;
use std::task::{Context, Poll};
use std::time::Duration;

use dunlin_common::{Error, Result, ServerId};
use futures::StreamExt;
use libp2p::core::muxing::StreamMuxerBox;
use libp2p::core::transport::{Boxed, ListenerId, PortUse, TransportError};
use libp2p::core::{Endpoint, upgrade::ReadyUpgrade};
use libp2p::multiaddr::Protocol;
use libp2p::swarm::dial_opts::{DialOpts, PeerCondition};
use libp2p::swarm::handler::{ConnectionEvent, FullyNegotiatedInbound, FullyNegotiatedOutbound};
use libp2p::swarm::{
    Config, ConnectionDenied, ConnectionHandler, ConnectionHandlerEvent, ConnectionId, DialError, FromSwarm,
    NetworkBehaviour, StreamUpgradeError, SubstreamProtocol, SwarmEvent, ToSwarm,
};
use libp2p::{Multiaddr, PeerId, Stream, StreamProtocol, Swarm};
use tokio::sync::{mpsc, oneshot, watch};

use crate::{Identity, identity};

/// Raise the number with any change to what servers send each other.
const PROTOCOL: StreamProtocol = StreamProtocol::new("/dunlin/1");
/// One for small messages and one for large.
const STREAMS: usize = 2;

pub fn no_answer(cause: impl std::fmt::Display) -> Error {
    Error::unreachable(format!("it does not answer ({cause})"))
}

pub fn connection_lost() -> Error {
    no_answer("the connection was lost")
}

pub fn dial_failure(error: &DialError) -> Error {
    match error {
        DialError::WrongPeerId { .. } => no_answer("a server with another key is at its address"),
        DialError::LocalPeerId { .. } => no_answer("its address leads back to this server"),
        DialError::Transport(attempts) => match attempts.first() {
            Some((_, TransportError::Other(cause))) => no_answer(cause),
            _ => no_answer(error),
        },
        other => no_answer(other),
    }
}

/// A connection to whoever holds the key `peer`, member or not. Dropping it closes it.
pub struct Connection {
    pub peer: ServerId,
    /// The relay that it runs through, if any.
    pub relay: Option<ServerId>,
    streams: mpsc::Receiver<Result<Stream>>,
    _held: oneshot::Sender<Infallible>,
}

impl Connection {
    /// Both ends get the streams in the same order.
    pub async fn next_stream(&mut self) -> Result<Stream> {
        self.streams.recv().await.ok_or_else(connection_lost)?
    }
}

type Outcome = oneshot::Sender<Result<Connection>>;

/// A relay's promise to pass on connections. Dropping it gives it up.
pub struct Reservation {
    /// True once it is granted, and closed once it is refused or lost.
    granted: watch::Receiver<bool>,
}

impl Reservation {
    pub fn stands(&self) -> bool {
        self.granted.has_changed().is_ok()
    }
}

enum Order {
    Dial(DialOpts, Outcome),
    Reserve(Multiaddr, watch::Sender<bool>),
}

pub struct Dialler(mpsc::UnboundedSender<Order>);

impl Dialler {
    /// Starts the swarm. `arrived` is given each connection that someone else dials.
    pub fn start(
        identity: &Identity,
        transport: Boxed<(PeerId, StreamMuxerBox)>,
        arrived: impl Fn(Connection) + Send + 'static,
    ) -> Self {
        let behaviour = Behaviour { arrived: Box::new(arrived), dials: HashMap::new() };
        let config = Config::with_tokio_executor().with_idle_connection_timeout(Duration::ZERO);
        let mut swarm = Swarm::new(transport, behaviour, identity.peer_id(), config);
        let (sender, mut orders) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            let mut reserved: Option<(ListenerId, watch::Sender<bool>)> = None;
            loop {
                let given_up = async {
                    let (listener, granted) = reserved.as_ref()?;
                    granted.closed().await;
                    Some(*listener)
                };
                tokio::select! {
                    event = swarm.select_next_some() => match (event, &reserved) {
                        (SwarmEvent::NewListenAddr { listener_id, .. }, Some((id, granted))) if listener_id == *id => {
                            granted.send_replace(true);
                        }
                        (SwarmEvent::ListenerClosed { listener_id, .. }, Some((id, _))) if listener_id == *id => {
                            reserved = None;
                        }
                        _ => {}
                    },
                    Some(listener) = given_up => {
                        swarm.remove_listener(listener);
                        reserved = None;
                    }
                    Some(order) = orders.recv() => match order {
                        Order::Dial(options, outcome) => {
                            swarm.behaviour_mut().dials.insert(options.connection_id(), outcome);
                            // The behaviour is told of any failure.
                            let _ = swarm.dial(options);
                        }
                        Order::Reserve(circuits, granted) => {
                            if let Some((replaced, _)) = reserved {
                                swarm.remove_listener(replaced);
                            }
                            reserved = swarm.listen_on(circuits).ok().map(|listener| (listener, granted));
                        }
                    },
                }
            }
        });
        Self(sender)
    }

    /// Always makes a new connection: to `server`, or else to whoever is at the address.
    pub async fn dial(&self, server: Option<ServerId>, address: Multiaddr) -> Result<Connection> {
        let options = match server.map(identity::peer_id).transpose()? {
            Some(peer) => DialOpts::peer_id(peer).addresses(vec![address]).condition(PeerCondition::Always).build(),
            None => DialOpts::unknown_peer_id().address(address).build(),
        };
        let (outcome, dialled) = oneshot::channel();
        self.0.send(Order::Dial(options, outcome)).map_err(|_| connection_lost())?;
        dialled.await.map_err(|_| connection_lost())?
    }

    /// Replaces any earlier reservation.
    pub async fn reserve(&self, circuits: Multiaddr) -> Result<Reservation> {
        let (sender, mut granted) = watch::channel(false);
        self.0.send(Order::Reserve(circuits, sender)).map_err(|_| connection_lost())?;
        granted.wait_for(|granted| *granted).await.map_err(|_| connection_lost())?;
        Ok(Reservation { granted })
    }
}

fn relay_in(address: &Multiaddr) -> Option<ServerId> {
    address.iter().zip(address.iter().skip(1)).find_map(|pair| match pair {
        (Protocol::P2p(relay), Protocol::P2pCircuit) => identity::server_id(relay),
        _ => None,
    })
}

struct Behaviour {
    arrived: Box<dyn Fn(Connection) + Send>,
    dials: HashMap<ConnectionId, Outcome>,
}

impl NetworkBehaviour for Behaviour {
    type ConnectionHandler = Streams;
    type ToSwarm = Infallible;

    fn handle_established_inbound_connection(
        &mut self,
        _: ConnectionId,
        peer: PeerId,
        local: &Multiaddr,
        _: &Multiaddr,
    ) -> Result<Streams, ConnectionDenied> {
        let (streams, connection) = Streams::new(peer, local, 0)?;
        (self.arrived)(connection);
        Ok(streams)
    }

    fn handle_established_outbound_connection(
        &mut self,
        id: ConnectionId,
        peer: PeerId,
        remote: &Multiaddr,
        _: Endpoint,
        _: PortUse,
    ) -> Result<Streams, ConnectionDenied> {
        let (streams, connection) = Streams::new(peer, remote, STREAMS)?;
        self.settle(id, Ok(connection));
        Ok(streams)
    }

    fn on_swarm_event(&mut self, event: FromSwarm) {
        if let FromSwarm::DialFailure(failure) = event {
            self.settle(failure.connection_id, Err(dial_failure(failure.error)));
        }
    }

    fn on_connection_handler_event(&mut self, _: PeerId, _: ConnectionId, event: Infallible) {
        match event {}
    }

    fn poll(&mut self, _: &mut Context<'_>) -> Poll<ToSwarm<Infallible, Infallible>> {
        Poll::Pending
    }
}

impl Behaviour {
    fn settle(&mut self, dial: ConnectionId, result: Result<Connection>) {
        if let Some(outcome) = self.dials.remove(&dial) {
            // If the dialler has given up, this drops the connection.
            let _ = outcome.send(result);
        }
    }
}

/// Opens or accepts a connection's streams, and keeps it up while its `Connection` is held.
struct Streams {
    opened: mpsc::Sender<Result<Stream>>,
    held: Option<oneshot::Receiver<Infallible>>,
    to_open: usize,
    /// Streams are opened one after the other, which is how both ends agree on their order.
    opening: bool,
}

impl Streams {
    fn new(peer: PeerId, address: &Multiaddr, to_open: usize) -> Result<(Self, Connection), ConnectionDenied> {
        let peer = identity::server_id(peer).ok_or_else(|| ConnectionDenied::new("its key is not Ed25519"))?;
        let (opened, streams) = mpsc::channel(STREAMS);
        let (_held, held) = oneshot::channel();
        Ok((
            Self { opened, held: Some(held), to_open, opening: false },
            Connection { peer, relay: relay_in(address), streams, _held },
        ))
    }
}

impl ConnectionHandler for Streams {
    type FromBehaviour = Infallible;
    type ToBehaviour = Infallible;
    type InboundProtocol = ReadyUpgrade<StreamProtocol>;
    type OutboundProtocol = ReadyUpgrade<StreamProtocol>;
    type InboundOpenInfo = ();
    type OutboundOpenInfo = ();

    fn listen_protocol(&self) -> SubstreamProtocol<Self::InboundProtocol> {
        SubstreamProtocol::new(ReadyUpgrade::new(PROTOCOL), ())
    }

    fn connection_keep_alive(&self) -> bool {
        self.held.is_some()
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<ConnectionHandlerEvent<Self::OutboundProtocol, (), Infallible>> {
        self.held.take_if(|held| std::pin::Pin::new(held).poll(cx).is_ready());
        if self.opening || self.to_open == 0 {
            return Poll::Pending;
        }
        self.opening = true;
        self.to_open -= 1;
        Poll::Ready(ConnectionHandlerEvent::OutboundSubstreamRequest { protocol: self.listen_protocol() })
    }

    fn on_behaviour_event(&mut self, event: Infallible) {
        match event {}
    }

    fn on_connection_event(&mut self, event: ConnectionEvent<Self::InboundProtocol, Self::OutboundProtocol>) {
        let stream = match event {
            ConnectionEvent::FullyNegotiatedInbound(FullyNegotiatedInbound { protocol: mut stream, .. })
            | ConnectionEvent::FullyNegotiatedOutbound(FullyNegotiatedOutbound { protocol: mut stream, .. }) => {
                self.opening = false;
                stream.ignore_for_keep_alive();
                Ok(stream)
            }
            ConnectionEvent::DialUpgradeError(failure) => Err(match failure.error {
                StreamUpgradeError::NegotiationFailed => {
                    Error::unreachable(format!("it does not speak this server's protocol, {PROTOCOL}"))
                        .remedy("run the same version of Dunlin on both servers")
                }
                _ => connection_lost(),
            }),
            _ => return,
        };
        // Streams beyond those that are wanted are dropped.
        let _ = self.opened.try_send(stream);
    }
}
