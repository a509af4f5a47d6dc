//! Servers on loopback sockets, each on a runtime of its own so that it can be killed or frozen.

mod calls;
mod failures;
mod joining;
mod parting;
mod relays;
mod servers;
