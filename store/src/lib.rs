//! The Data Store: files to pieces and back.
//!
//! `index` reads each file's header once and records where its numbers lie, so that a run needs
//! only positional reads. Files are described one by one: fitting them together is the coordinator's job.

mod cf;
mod chunks;
mod decode;
mod file;
mod folder;
mod formats;
mod index;
mod netcdf;
mod npy;
mod part;
mod pattern;
mod source;
mod store;
mod stored;
mod walk;
mod write;
mod zarr;

pub use folder::Folder;
pub use formats::{Choice, Contents, contents};
pub use index::{Indexed, Selection, index};
pub use pattern::{absolute, names_files};
pub use store::Store;
pub use write::{Format, write};
