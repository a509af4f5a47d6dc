//! Files that Dunlin does not look into.

use std::fmt;
use std::sync::Arc;

use crate::pieces::Part;
use crate::{Error, Result, text};

/// The largest file that is read into memory, to travel or to be an output.
pub const FILE_BYTES_MAX: u64 = 1 << 30;

#[derive(Clone)]
pub struct File {
    /// Without its folder.
    pub name: Arc<str>,
    pub len: u64,
    contents: Contents,
}

#[derive(Clone)]
enum Contents {
    InMemory(Arc<[u8]>),
    /// Unread until it has to move.
    Piece(Arc<dyn Part>, usize),
}

impl File {
    pub fn new(name: Arc<str>, bytes: Arc<[u8]>) -> Self {
        Self { name, len: bytes.len() as u64, contents: Contents::InMemory(bytes) }
    }

    pub fn of_piece(part: Arc<dyn Part>, piece: usize) -> Result<Self> {
        let name = part.file(piece).rsplit('/').next().unwrap_or_default().into();
        Ok(Self { name, len: part.file_len(piece)?, contents: Contents::Piece(part, piece) })
    }

    pub fn bytes(&self) -> Result<Arc<[u8]>> {
        match &self.contents {
            Contents::InMemory(bytes) => Ok(bytes.clone()),
            Contents::Piece(part, piece) => part.read_file(*piece),
        }
    }
}

pub fn check_len(len: u64) -> Result<()> {
    if len <= FILE_BYTES_MAX {
        return Ok(());
    }
    Err(Error::invalid(format!("a file that moves may have at most {}", text::bytes(FILE_BYTES_MAX)))
        .remedy("work on it in a `map`, where it lies"))
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name, text::bytes(self.len))
    }
}
