//! Algorithms on plain matrices of float64, without labels, each on one thread.
//!
//! They are slow to compile and useless unoptimised, so they live apart from the kernels that wrap
//! and test them, and depend on nothing else of Dunlin's.

mod clusters;
mod decompose;
mod krylov;
mod product;
mod triangle;

pub use clusters::{Centres, Nearest, agglomerate};
pub use decompose::{Svd, eigen, qr, svd};
pub use krylov::Search;
pub use product::product;
pub use triangle::{Triangle, back_substitute};

/// The float64 lanes of the widest vector register.
const LANES_MAX: usize = 8;
