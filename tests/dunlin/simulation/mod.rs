//! The real coordinator, store and processors, many to one thread, in virtual time. Every message
//! goes through the real encoder, and a seed decides every cut, delay and fault.

mod faults;
mod meaning;
mod network;
mod recovery;
mod sequences;
mod traffic;
mod trust;
mod world;
