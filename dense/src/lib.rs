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

/// Starts fetching the cache line of `values[at]`, which may lie past the end. Loops that work
/// long on each value otherwise leave memory idle meanwhile, and then wait for it.
#[inline(always)]
fn prefetch(values: &[f64], at: usize) {
    #[cfg(target_arch = "x86_64")]
    if let Some(sse) = pulp::core_arch::x86::Sse::try_new() {
        sse._mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(values.as_ptr().wrapping_add(at).cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (values, at);
}
