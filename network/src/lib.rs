//! Identities, membership and encrypted calls between servers, on libp2p (TCP, Noise and yamux).
//!
//! From the socket up: `port` picks out the connections that are libp2p's, `sockets` and `swarm`
//! turn them into authenticated streams, `opening` finds out whether the other end is a member,
//! and only then does a `link` carry calls. `membership` and `ticket` decide, without any I/O, who
//! is a member; `ledger` keeps that on disk, and `gossip` and `join` spread it.

mod address;
mod gossip;
mod identity;
mod join;
mod lane;
mod ledger;
mod link;
mod membership;
mod network;
mod opening;
mod peer;
mod port;
mod sockets;
mod swarm;
mod ticket;

pub use identity::{Identity, Signature};
pub use join::Joined;
pub use network::{Network, Settings};
