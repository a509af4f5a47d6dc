//! The functions through their public interface, against naive references.

mod arithmetic;
mod catalogue;
mod dot;
mod matrices;
mod others;
mod reductions;
mod support;
