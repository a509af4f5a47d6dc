//! What a store says about its pieces, and how a processor reads them.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::access::User;
use crate::options::{Holds, Winner};
use crate::table::Column;
use crate::{Coord, DatasetId, Digest, Result, Set, units};

/// One server's part of a data set, as its files' headers describe it: never their contents.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    /// The dimensions given with `--along`.
    pub along: Vec<String>,
    /// The dimensions named by `{label}` in the glob.
    pub label_dims: Vec<String>,
    pub holds: Holds,
    pub overlap: Option<Winner>,
    /// The distinct forms and coordinates, which pieces refer to by number.
    pub forms: Vec<Form>,
    pub coords: Vec<Arc<Coord>>,
    pub pieces: Vec<Piece>,
    /// What whoever computes on it should know.
    pub warnings: Vec<String>,
}

/// What usually is the same for all the pieces.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Form {
    /// Empty for formats that do not name their array. For a table, what follows the `#`.
    pub variable: String,
    /// In the file's own order.
    pub dims: Vec<String>,
    pub units: Option<String>,
    /// Those that were chosen, if it is a table. Its one dimension is then `row`.
    pub columns: Vec<Column>,
    pub traits: Vec<Trait>,
}

/// Something that a file says of its values, which no other file may contradict.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Trait {
    /// As a message would name it: "the standard name".
    pub name: String,
    pub value: String,
    is_units: bool,
}

impl Trait {
    pub fn new(name: &str, value: String) -> Self {
        Self { name: name.into(), value, is_units: false }
    }

    pub fn units_of(column: &str, units: &str) -> Self {
        let column = column.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
        Self { name: format!("the unit of `{column}`"), value: units.into(), is_units: true }
    }

    pub fn agrees_with(&self, other: &Self) -> bool {
        self.value == other.value || (self.is_units && units::same(&self.value, &other.value))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Piece {
    /// The path below the glob's last fixed folder, so that a server's layout stays private.
    pub file: String,
    pub file_bytes: u64,
    pub form: usize,
    pub shape: Vec<usize>,
    /// Its dimensions' own coordinates, and the auxiliary and scalar ones that its variable names.
    pub coords: Vec<usize>,
    /// One for each of `label_dims`.
    pub labels: Vec<String>,
}

/// The store, as the processor on the same server sees it.
pub trait PieceSource: Send + Sync {
    /// The part that was listed under `digest`, if it is still published and `user` may read it.
    fn part(&self, dataset: &DatasetId, digest: Digest, user: &User) -> Result<Arc<dyn Part>>;

    /// Whether the part, in whatever version, is still published and open to `user`.
    fn check_access(&self, dataset: &DatasetId, user: &User) -> Result<()>;
}

/// Pieces are numbered as in the listing. Errors name the file.
pub trait Part: Send + Sync {
    fn pieces(&self) -> usize;

    /// As `Piece::file`.
    fn file(&self, piece: usize) -> &str;

    /// Fails if the file is not as it was when it was indexed. A table is read as a matrix, `row`
    /// by these `columns` of numbers.
    fn open(&self, piece: usize, columns: &[String]) -> Result<Box<dyn PieceReader + '_>>;

    /// A table's columns as coordinates along `row`, each with the name and the kind asked for.
    /// What is missing is NaN, or an empty text.
    fn read_keys(&self, piece: usize, keys: &[Column]) -> Result<Vec<Coord>>;

    fn read_set(&self, piece: usize) -> Result<Set>;

    fn file_len(&self, piece: usize) -> Result<u64>;

    /// Only for a part that was published as files.
    fn read_file(&self, piece: usize) -> Result<Arc<[u8]>>;
}

/// An open piece: blocks that tile it exactly once, in the file's own order of dimensions.
/// Several threads may read blocks at once.
pub trait PieceReader: Send + Sync {
    fn shape(&self) -> &[usize];

    fn blocks(&self) -> usize;

    /// The block's range along each dimension.
    fn region(&self, block: usize) -> Vec<Range<usize>>;

    /// Fills `values`, which has the region's size, in row-major order: masked (NaN) and unpacked.
    fn read(&self, block: usize, values: &mut [f64]) -> Result<()>;

    /// Fails if the file changed while it was being read. Called after the last block.
    fn finish(&self) -> Result<()>;
}
