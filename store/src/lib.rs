//! The Data Store: files to pieces and back.
//!
//! `index` reads each file's header once and records where its numbers lie, so that a run needs
//! only positional reads. Files are described one by one: fitting them together is the coordinator's job.

mod cf;
mod chunks;
mod decode;
mod entry;
mod file;
mod folder;
mod formats;
mod grib;
mod index;
mod inspect;
mod netcdf;
mod npy;
mod part;
mod pattern;
mod source;
mod store;
mod stored;
mod table;
mod walk;
mod watch;
mod write;
mod zarr;

pub use folder::Folder;
pub use index::{Indexed, Progress, Selection, index};
pub use inspect::{Subject, Survey, survey};
pub use pattern::{absolute, names_files};
pub use store::Store;
pub use write::{Format, write};
