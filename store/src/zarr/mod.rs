//! Zarr 2 and 3 stores in folders.

pub mod tree;
