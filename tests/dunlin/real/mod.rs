//! The real binary: servers on loopback in temporary homes, driven as a user would.

mod check;
mod cookbook;
mod cuts;
mod errors;
mod examples;
mod failure;
mod federation;
mod harness;
mod http;
mod inspect;
mod limits;
mod manual;
mod matrices;
mod membership;
mod namespaces;
mod outputs;
mod people;
mod public_data;
mod ranks;
mod rogue;
mod selection;
mod sharing;
mod statistics;
mod tls;
mod traps;
mod watching;
