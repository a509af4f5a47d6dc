//! How an array's chunks are named and encoded, in the same terms for both versions of Zarr.

use dunlin_common::Result;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use zarrs_metadata::v2::{ArrayMetadataV2, ArrayMetadataV2Order};
use zarrs_metadata::v3::{ArrayMetadataV3, MetadataV3};
use zarrs_metadata::{ChunkKeySeparator, ChunkShape, Endianness};

use super::documents::{Object, parse};
use super::unsupported;
use crate::chunks::{FILTERS_MAX, Filter};
use crate::file::damaged;

#[derive(Default)]
pub struct Codecs {
    /// What a chunk's name has before its indexes, and between them.
    pub stem: String,
    pub separator: char,
    /// The shape that a file covers: a shard's, or else a chunk's.
    pub cover: Vec<usize>,
    pub chunk: Vec<usize>,
    pub shard_index: Option<ShardIndex>,
    /// The array's axes as a chunk stores them, slowest first.
    pub order: Vec<usize>,
    pub big_endian: bool,
    /// Whether the elements are texts, each after its length.
    pub prefixed: bool,
    pub filters: Vec<Filter>,
}

pub struct ShardIndex {
    pub comes_first: bool,
    pub big_endian: bool,
    pub has_checksum: bool,
}

#[derive(Deserialize)]
struct Sharding {
    chunk_shape: ChunkShape,
    codecs: Vec<MetadataV3>,
    index_codecs: Vec<MetadataV3>,
    #[serde(default)]
    index_location: Location,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Location {
    Start,
    #[default]
    End,
}

impl Codecs {
    fn new(chunk: &ChunkShape, rank: usize, separator: ChunkKeySeparator) -> Result<Self> {
        let chunk = lengths(chunk, rank)?;
        let (stem, order) = (if rank == 0 { "0" } else { "" }.into(), (0..rank).collect());
        Ok(Self { stem, separator: separator.into(), cover: chunk.clone(), chunk, order, ..Self::default() })
    }

    pub fn of_v2(array: &ArrayMetadataV2, dtype: &str) -> Result<Self> {
        let mut codecs = Self::new(&array.chunks, array.shape.len(), array.dimension_separator)?;
        codecs.big_endian = dtype.starts_with('>');
        if array.order == ArrayMetadataV2Order::F {
            codecs.order.reverse();
        }
        for codec in array.filters.iter().flatten().chain(&array.compressor) {
            codecs.add(codec.id(), codec.configuration())?;
        }
        Ok(codecs)
    }

    pub fn of_v3(array: &ArrayMetadataV3) -> Result<Self> {
        let mut unknown = array.additional_fields.iter().filter(|(_, field)| field.must_understand());
        let transformer = array.storage_transformers.first().map(MetadataV3::name);
        if let Some(name) = transformer.or(unknown.next().map(|(name, _)| &**name)) {
            return Err(unsupported(format!("the extension {name}")));
        }
        let (grid, keys, rank) = (&array.chunk_grid, &array.chunk_key_encoding, array.shape.len());
        let usual = match (grid.name(), keys.name()) {
            ("regular", "default") => ChunkKeySeparator::Slash,
            ("regular", "v2") => ChunkKeySeparator::Dot,
            ("regular", other) => return Err(unsupported(format!("the chunk key encoding {other}"))),
            (other, _) => return Err(unsupported(format!("the chunk grid {other}"))),
        };
        let separator = setting::<Option<_>>(&configuration(keys), "separator")?.unwrap_or(usual);
        let mut codecs = Self::new(&setting(&configuration(grid), "chunk_shape")?, rank, separator)?;
        if keys.name() == "default" {
            codecs.stem = if rank == 0 { "c".into() } else { format!("c{separator}") };
        }
        match &array.codecs[..] {
            [only] if only.name() == "sharding_indexed" => codecs.shard(parse(configuration(only), "its sharding")?)?,
            chain => codecs.add_chain(chain)?,
        }
        Ok(codecs)
    }

    fn shard(&mut self, sharding: Sharding) -> Result<()> {
        self.chunk = lengths(&sharding.chunk_shape, self.cover.len())?;
        if self.cover.iter().zip(&self.chunk).any(|(cover, &chunk)| !cover.is_multiple_of(chunk)) {
            return Err(damaged("its shards are not made of whole chunks"));
        }
        let mut index = Self::default();
        index.add_chain(&sharding.index_codecs)?;
        if index.prefixed || !matches!(index.filters[..], [] | [Filter::Crc32c]) {
            return Err(unsupported("a compressed index in its shards"));
        }
        let (comes_first, has_checksum) = (sharding.index_location == Location::Start, !index.filters.is_empty());
        self.shard_index = Some(ShardIndex { comes_first, big_endian: index.big_endian, has_checksum });
        self.add_chain(&sharding.codecs)
    }

    fn add_chain(&mut self, chain: &[MetadataV3]) -> Result<()> {
        for codec in chain {
            self.add(codec.name().trim_start_matches("numcodecs."), &configuration(codec))?;
        }
        let serializers = chain.iter().filter(|codec| ["bytes", "vlen-utf8", "vlen-bytes"].contains(&codec.name()));
        if serializers.count() == 1 { Ok(()) } else { Err(damaged("its codecs do not say how values become bytes")) }
    }

    fn add(&mut self, name: &str, settings: &Object) -> Result<()> {
        let text = |key: &str| settings.get(key).and_then(Value::as_str);
        let keeps_type = text("astype").is_none_or(|astype| Some(astype) == text("dtype"));
        let filter = match name {
            "bytes" => {
                self.big_endian = setting::<Option<Endianness>>(settings, "endian")? == Some(Endianness::Big);
                return Ok(());
            }
            "vlen-utf8" | "vlen-bytes" => {
                self.prefixed = true;
                return Ok(());
            }
            "transpose" if self.filters.is_empty() => return self.transpose(&setting::<Vec<_>>(settings, "order")?),
            // These only round what is written.
            "bitround" | "quantize" if keeps_type => return Ok(()),
            "blosc" if text("cname") == Some("snappy") => return Err(unsupported("Blosc with snappy")),
            "blosc" => Filter::Blosc,
            "zstd" => Filter::Zstd,
            "gzip" => Filter::Gzip,
            "zlib" => Filter::Deflate,
            "bz2" => Filter::Bzip2,
            "lz4" => Filter::Lz4,
            "crc32c" if text("location") != Some("start") => Filter::Crc32c,
            "fletcher32" => Filter::Fletcher32,
            "shuffle" => Filter::Shuffle(setting::<usize>(settings, "elementsize")?.max(1)),
            "delta" => match text("dtype").unwrap_or_default().trim_start_matches(['<', '|']).as_bytes() {
                &[b'i' | b'u', digit @ (b'1' | b'2' | b'4' | b'8')] if keeps_type => {
                    Filter::Delta((digit - b'0').into())
                }
                _ => return Err(unsupported("the codec delta on other than little-endian integers of one type")),
            },
            "sharding_indexed" => return Err(unsupported("shards within shards or within other codecs")),
            _ => return Err(unsupported(format!("the codec {name}"))),
        };
        self.filters.push(filter);
        if self.filters.len() > FILTERS_MAX { Err(unsupported(format!("over {FILTERS_MAX} codecs"))) } else { Ok(()) }
    }

    fn transpose(&mut self, order: &[usize]) -> Result<()> {
        if order.len() != self.order.len() || !(0..order.len()).all(|axis| order.contains(&axis)) {
            return Err(damaged(format!("its chunks cannot be transposed to {order:?}")));
        }
        self.order = order.iter().map(|&axis| self.order[axis]).collect();
        Ok(())
    }
}

fn lengths(chunk: &ChunkShape, rank: usize) -> Result<Vec<usize>> {
    if chunk.len() != rank {
        return Err(damaged("its chunks have other dimensions than it has"));
    }
    Ok(chunk.iter().map(|len| len.get() as usize).collect())
}

pub fn configuration(extension: &MetadataV3) -> Object {
    extension.configuration().map(|settings| Object::clone(settings)).unwrap_or_default()
}

fn setting<T: DeserializeOwned>(settings: &Object, key: &str) -> Result<T> {
    T::deserialize(settings.get(key).unwrap_or(&Value::Null))
        .map_err(|error| damaged(format!("its setting `{key}` cannot be understood: {error}")))
}
