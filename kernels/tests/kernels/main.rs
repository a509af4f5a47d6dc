//! The functions through their public interface, against naive references.

mod arithmetic;
mod arranging;
mod catalogue;
mod dot;
mod matrices;
mod others;
mod reductions;
mod support;
