//! The vocabulary that Dunlin's roles share: values, programs, plans, messages, and the traits
//! through which the roles meet. Nothing here touches a socket or a file.

pub mod access;
pub mod api;
pub mod array;
pub mod audit;
pub mod calendar;
pub mod codec;
pub mod coord;
pub mod cut;
pub mod date_parts;
pub mod error;
pub mod file;
pub mod grant;
pub mod grid;
pub mod ids;
pub mod kept;
pub mod message;
pub mod naming;
pub mod options;
pub mod outcome;
pub mod packed;
pub mod pieces;
pub mod plan;
pub mod program;
pub mod recipe;
pub mod select;
pub mod services;
pub mod set;
pub mod shelf;
pub mod standing;
pub mod table;
pub mod task;
pub mod text;
pub mod transport;
pub mod units;
pub mod value;

pub use array::Array;
pub use coord::{Coord, Labels};
pub use error::{Error, Kind, Result};
pub use grid::Grid;
pub use ids::{DatasetId, Digest, RunId, ServerId};
pub use set::Set;
pub use value::{Layout, Record, Value};
