//! Identities, membership and encrypted calls between servers, on libp2p (TCP, Noise and yamux).
//!
//! From the socket up: `port` picks out the connections that are libp2p's, `sockets` and `swarm`
//! turn them into authenticated streams, `opening` finds out whether the other end is a member,
//! and only then does a `link` carry calls. A server that `reach` finds to be behind a firewall is
//! dialled through a `relay`.
//!
//! `fact`, `membership` and `ticket` decide who is a member, and `rounds` and `reconcile` whom to
//! tell what, all without I/O. `ledger` keeps the outcome on disk, and `gossip` spreads it.

mod address;
mod doctor;
mod fact;
mod gossip;
mod identity;
mod join;
mod lane;
mod ledger;
mod link;
mod membership;
mod muxer;
mod network;
mod opening;
mod parting;
mod peer;
mod port;
mod reach;
mod reconcile;
mod relay;
mod rounds;
#[cfg(test)]
mod simulation;
mod sockets;
mod swarm;
mod ticket;

pub use identity::{Identity, Signature};
pub use join::Joined;
pub use network::{Network, Settings};
