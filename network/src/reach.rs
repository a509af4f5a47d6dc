//! Firewalls: finding out that this server is behind one, and dialling a member that is.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use dunlin_common::{Error, Result, ServerId};
use futures::future::{Either, join_all, select};
use libp2p::Multiaddr;
use libp2p::multiaddr::Protocol;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use crate::fact::Record;
use crate::gossip::{Gossip, ROUND};
use crate::peer::{DIAL_TIMEOUT, within};
use crate::swarm::{Connection, Reservation, no_answer};
use crate::{Network, address, identity, rounds};

/// More than one, as a neighbour behind the same firewall can dial what nobody else can.
const WITNESSES: usize = 3;
const CHECK_PERIOD: Duration = Duration::from_secs(30);
/// Allows for one lost packet. The kernel answers, so a busy server is as quick as an idle one.
const KNOCK_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a server's own address is tried before its relay is too.
const HEAD_START: Duration = Duration::from_millis(100);
/// libp2p drops requests for circuits beyond ten at a time on a connection, which others share.
pub const CIRCUIT_DIALS_AT_ONCE: usize = 8;
const CIRCUIT_RETRIES: u64 = 3;

/// What this server last found out about its own port.
#[derive(Default)]
pub struct Reach {
    reservation: Option<(ServerId, Reservation)>,
    checked: Option<(Instant, Vec<ServerId>)>,
}

impl Network {
    pub(crate) async fn stay_reachable(self: Arc<Self>) {
        loop {
            self.check_reach().await;
            sleep(ROUND).await;
        }
    }

    /// Takes, changes or gives up a relay as needed. It costs nothing when nothing is due.
    pub(crate) async fn check_reach(self: &Arc<Self>) {
        let mut reach = self.reach.lock().await;
        let state = self.ledger.read();
        let mut relays = rounds::preferred(&state.members, &self.opinion());
        relays.retain(|record| record.relay.is_none());
        relays.sort_by_key(|record| state.members.site_of(record.id()) == state.members.own().site);
        let relays: Vec<_> = relays.into_iter().map(Record::id).collect();
        let witnesses = relays[..relays.len().min(WITNESSES)].to_vec();

        reach.reservation.take_if(|(relay, reservation)| !relays.contains(relay) || !reservation.stands());
        if let Some(last) = state.members.own().relay {
            // The same one if possible, as it is part of this server's URL.
            let same = relays.iter().filter(|relay| **relay == last);
            self.reserve(&mut reach, same.chain(&witnesses).copied().collect()).await;
        }
        if reach.checked.as_ref().is_some_and(|(when, by)| when.elapsed() < CHECK_PERIOD && *by == witnesses) {
            return;
        }
        let asks = witnesses.iter().map(|id| within(KNOCK_TIMEOUT + DIAL_TIMEOUT, self.ask(*id, Gossip::DialBack)));
        let answers: Vec<Result<bool>> = join_all(asks).await;
        let shut_out: Vec<_> =
            witnesses.iter().zip(&answers).filter(|(_, answer)| **answer == Ok(false)).map(|(id, _)| *id).collect();
        if !shut_out.is_empty() {
            self.reserve(&mut reach, shut_out).await;
        } else if !answers.is_empty() && answers.iter().all(Result::is_ok) {
            self.advertise(None).await;
            reach.reservation = None;
        }
        reach.checked = Some((Instant::now(), witnesses));
    }

    /// At the first of `relays` that agrees, unless there is a reservation already.
    async fn reserve(self: &Arc<Self>, reach: &mut Reach, relays: Vec<ServerId>) {
        for relay in relays {
            if reach.reservation.is_some() {
                return;
            }
            let reserve = async { self.serving()?.dialler.reserve(self.circuits_at(relay).await?).await };
            if let Ok(reservation) = within(DIAL_TIMEOUT, reserve).await {
                reach.reservation = Some((relay, reservation));
                self.advertise(Some(relay)).await;
            }
        }
    }

    async fn advertise(self: &Arc<Self>, relay: Option<ServerId>) {
        if self.ledger.read().members.own().relay == relay {
            return;
        }
        match relay {
            Some(relay) => tracing::info!("this server cannot be dialled, so {} relays for it", self.name_of(relay)),
            None => tracing::info!("this server can be dialled, and needs no relay"),
        }
        // This fails only while the runtime shuts down.
        let _ = self.change(move |ledger| Ok(ledger.advertise(relay))).await;
    }

    /// Whether a member answers at its own address, on a new connection.
    pub(crate) async fn dial_back(&self, member: ServerId) -> Result<bool> {
        let address = address::parse(&self.record(member)?.url)?;
        let Some(target) = address::host_and_port(&address) else { return Ok(false) };
        if !matches!(timeout(KNOCK_TIMEOUT, TcpStream::connect(target)).await, Ok(Ok(_))) {
            return Ok(false);
        }
        Ok(within(DIAL_TIMEOUT, self.serving()?.dialler.dial(Some(member), address)).await.is_ok())
    }

    /// A new connection to a member. Its own address is tried even if it has a relay, since a
    /// firewall may let some through, such as the other servers of its site.
    pub(crate) async fn connect(&self, member: &Record) -> Result<Connection> {
        let direct = self.serving()?.dialler.dial(Some(member.id()), address::parse(&member.url)?);
        let Some(relay) = member.relay else { return direct.await };
        let relayed = async {
            sleep(HEAD_START).await;
            self.connect_through(relay, member.id()).await
        };
        match select(pin!(direct), pin!(relayed)).await {
            Either::Left((Ok(connection), _)) | Either::Right((Ok(connection), _)) => Ok(connection),
            Either::Left((Err(_), relayed)) => relayed.await,
            Either::Right((Err(error), direct)) => {
                timeout(KNOCK_TIMEOUT, direct).await.ok().and_then(Result::ok).ok_or(error)
            }
        }
    }

    async fn connect_through(&self, relay: ServerId, member: ServerId) -> Result<Connection> {
        if relay == self.identity.id() {
            return Err(no_answer("it accepts no connections, and has none to this server, which is its relay"));
        }
        let address = self.circuits_at(relay).await.map_err(|error| {
            Error::unreachable(format!("its relay {} cannot be used: {}", self.name_of(relay), error.message()))
        })?;
        let mut retries = 0;
        loop {
            let turn = self.circuit_dials.acquire().await;
            match self.serving()?.dialler.dial(Some(member), address.clone()).await {
                Err(_) if retries < CIRCUIT_RETRIES => retries += 1,
                outcome => return outcome,
            }
            drop(turn);
            sleep(Duration::from_millis(retries * fastrand::u64(50..150))).await;
        }
    }

    /// The address of a relay's circuits, once they can be asked for.
    async fn circuits_at(&self, relay: ServerId) -> Result<Multiaddr> {
        // Making the link is also what proves to the relay that this server is a member.
        self.peer(relay)?.link().await?.hold();
        let (peer, address) = (identity::peer_id(relay)?, address::parse(&self.record(relay)?.url)?);
        self.serving()?.relays.connect(peer, address.clone()).await?;
        Ok(address.with(Protocol::P2p(peer)).with(Protocol::P2pCircuit))
    }
}
