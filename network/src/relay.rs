//! libp2p's circuit relay, both as a relay and as its client, on connections of their own.
//!
//! These are made only between members, so they can do without limits. A circuit comes out in the
//! other swarm, where it is encrypted end to end and greeted like any TCP connection.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use dunlin_common::{Result, ServerId};
use futures::StreamExt;
use libp2p::core::muxing::StreamMuxerBox;
use libp2p::core::transport::Boxed;
use libp2p::swarm::dial_opts::DialOpts;
use libp2p::swarm::{Config, ConnectionId, NetworkBehaviour, SwarmEvent};
use libp2p::{Multiaddr, PeerId, Swarm, relay};
use tokio::sync::{mpsc, oneshot};

use crate::swarm::{connection_lost, dial_failure};
use crate::{Identity, identity};

/// Short, so that renewing it keeps the connection in a firewall's memory.
const RESERVATION_TIME: Duration = Duration::from_secs(60);

#[derive(NetworkBehaviour)]
struct Sides {
    relay: relay::Behaviour,
    client: relay::client::Behaviour,
}

type Outcome = oneshot::Sender<Result<()>>;

enum Order {
    Connect(PeerId, Multiaddr, Outcome),
    KeepOnly(BTreeSet<ServerId>),
}

pub struct Relays(mpsc::UnboundedSender<Order>);

impl Relays {
    /// `transport` must refuse all but members.
    pub fn start(
        identity: &Identity,
        address: Multiaddr,
        transport: Boxed<(PeerId, StreamMuxerBox)>,
        client: relay::client::Behaviour,
    ) -> Self {
        let unlimited = relay::Config {
            max_reservations: usize::MAX,
            max_reservations_per_peer: usize::MAX,
            reservation_duration: RESERVATION_TIME,
            reservation_rate_limiters: Vec::new(),
            max_circuits: usize::MAX,
            max_circuits_per_peer: usize::MAX,
            // The most that the protocol can say, and its way of saying that bytes are not counted.
            max_circuit_duration: Duration::from_secs(u32::MAX.into()),
            max_circuit_bytes: 0,
            circuit_src_rate_limiters: Vec::new(),
        };
        let me = identity.peer_id();
        let sides = Sides { relay: relay::Behaviour::new(me, unlimited), client };
        let mut swarm = Swarm::new(transport, sides, me, Config::with_tokio_executor());
        swarm.add_external_address(address);
        let (sender, mut orders) = mpsc::unbounded_channel();
        let mut driver = Driver { swarm, waiting: HashMap::new(), accepted: HashMap::new() };
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    event = driver.swarm.select_next_some() => driver.observe(event),
                    Some(order) = orders.recv() => driver.obey(order),
                }
            }
        });
        Self(sender)
    }

    /// Makes sure of a connection, over which reservations and circuits are then asked for.
    pub async fn connect(&self, relay: PeerId, address: Multiaddr) -> Result<()> {
        let (outcome, connected) = oneshot::channel();
        self.0.send(Order::Connect(relay, address, outcome)).map_err(|_| connection_lost())?;
        connected.await.map_err(|_| connection_lost())?
    }

    /// Nothing pings these connections. Each lasts as long as the link to the same member instead.
    pub fn keep_only(&self, linked: BTreeSet<ServerId>) {
        let _ = self.0.send(Order::KeepOnly(linked));
    }
}

struct Driver {
    swarm: Swarm<Sides>,
    waiting: HashMap<PeerId, Vec<Outcome>>,
    accepted: HashMap<PeerId, ConnectionId>,
}

impl Driver {
    fn obey(&mut self, order: Order) {
        match order {
            Order::Connect(relay, address, outcome) => {
                let waiting = self.waiting.entry(relay).or_default();
                waiting.push(outcome);
                if self.swarm.is_connected(&relay) {
                    self.settle(relay, Ok(()));
                } else if waiting.len() == 1
                    && let Err(error) = self.swarm.dial(DialOpts::peer_id(relay).addresses(vec![address]).build())
                {
                    self.settle(relay, Err(dial_failure(&error)));
                }
            }
            Order::KeepOnly(linked) => {
                let is_linked = |peer: &PeerId| identity::server_id(*peer).is_some_and(|id| linked.contains(&id));
                let unlinked: Vec<_> = self.swarm.connected_peers().copied().filter(|peer| !is_linked(peer)).collect();
                for peer in unlinked {
                    let _ = self.swarm.disconnect_peer_id(peer);
                }
            }
        }
    }

    fn observe(&mut self, event: SwarmEvent<SidesEvent>) {
        match event {
            SwarmEvent::ConnectionEstablished { peer_id, connection_id, endpoint, .. } => {
                // A member dials only if it has no connection, so an older one is dead, and
                // circuits must not be sent to the reservation on it.
                if endpoint.is_listener()
                    && let Some(dead) = self.accepted.insert(peer_id, connection_id)
                {
                    self.swarm.close_connection(dead);
                }
                self.settle(peer_id, Ok(()));
            }
            SwarmEvent::OutgoingConnectionError { peer_id: Some(peer), error, .. } => {
                self.settle(peer, Err(dial_failure(&error)));
            }
            // Its holder is not told otherwise.
            SwarmEvent::Behaviour(SidesEvent::Relay(relay::Event::ReservationTimedOut { src_peer_id })) => {
                let _ = self.swarm.disconnect_peer_id(src_peer_id);
            }
            _ => {}
        }
    }

    fn settle(&mut self, relay: PeerId, result: Result<()>) {
        for outcome in self.waiting.remove(&relay).unwrap_or_default() {
            let _ = outcome.send(result.clone());
        }
    }
}
