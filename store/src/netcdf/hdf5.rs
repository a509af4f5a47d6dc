//! NetCDF-4: where each variable's bytes or chunks lie in the HDF5 file that holds it.

use std::sync::Arc;

use dunlin_common::{Error, Result, grid};
use hdf5_reader::btree_v1::{self, BTreeV1Key};
use hdf5_reader::chunk_index::{self, ChunkEntry};
use hdf5_reader::io::Cursor;
use hdf5_reader::messages::HdfMessage;
use hdf5_reader::messages::datatype::StringSize;
use hdf5_reader::messages::fill_value::FillTime;
use hdf5_reader::messages::filter_pipeline::FilterDescription;
use hdf5_reader::messages::layout::{ChunkIndexing, DataLayout};
use hdf5_reader::storage::{BlockCacheStorage, FileStorage};
use hdf5_reader::{ByteOrder, Dataset, Datatype, Hdf5File, extensible_array, fixed_array, reference};
use netcdf_reader::nc4::groups;
use netcdf_reader::{NcAttrValue, NcAttribute, NcMetadataMode, NcType, NcVariable};

use super::stored_shape;
use crate::cf::{Container, Scope, packing, text_attribute};
use crate::chunks::{CHUNK_BYTES_MAX, Chunk, Chunked, FILTERS_MAX, Filter};
use crate::decode::Encoding;
use crate::file::{DataFile, damaged};
use crate::source::Source;
use crate::stored::{Layout, Stored, bytes_of, check_unwritten, readable_whole};

/// Headers are many small records, which are read through a cache of pages.
const PAGE_BYTES: usize = 8 << 10;
const PAGES: usize = 128;

/// A dataset's layout is among the first messages of its header.
const HEADER_START_BYTES: u64 = 4 << 10;

/// Code 1 of the fill value message, which HDF5 defines as "never" and this version of the library misnames.
const NEVER_FILLED: FillTime = FillTime::Always;

const SIGNATURE: [u8; 8] = *b"\x89HDF\r\n\x1a\n";

/// The signature is at the start, or after a user block of 512, 1024, 2048... bytes.
pub fn has_signature(file: &DataFile, head: &[u8]) -> Result<bool> {
    let (mut found, mut offset) = (head.starts_with(&SIGNATURE[..4]), 512);
    while !found && offset + SIGNATURE.len() as u64 <= file.stamp.bytes {
        let mut bytes = [0; SIGNATURE.len()];
        file.read_at(offset, &mut bytes)?;
        (found, offset) = (bytes == SIGNATURE, 2 * offset);
    }
    Ok(found)
}

pub struct Hdf5(Hdf5File);

impl Hdf5 {
    pub fn open(file: &DataFile) -> Result<Self> {
        let storage = FileStorage::from_file(file.handle.try_clone()?).map_err(damaged)?;
        let cached = BlockCacheStorage::new(Arc::new(storage), PAGE_BYTES, PAGES);
        let hdf5 = Hdf5File::from_storage(Arc::new(cached)).map_err(damaged)?;
        file.require_bytes(Some(hdf5.superblock().eof_address))?;
        Ok(Self(hdf5))
    }
}

impl Container for Hdf5 {
    fn format(&self) -> &'static str {
        "NetCDF-4"
    }

    fn scope(&self, path: &str) -> Result<Scope> {
        // One odd attribute must not cost the whole file. `check_understood` is strict where it matters.
        let mut group = groups::build_group_at_path(&self.0, path, NcMetadataMode::Lossy, false).map_err(damaged)?;
        let (subgroups, datasets) = self.0.group(path).and_then(|group| group.members()).map_err(damaged)?;
        // The library drops text that is not UTF-8, such as a Latin-1 degree sign. Its classic reader keeps it.
        for variable in group.variables.iter_mut().filter(|variable| variable.attribute("units").is_none()) {
            let dataset = datasets.iter().find(|dataset| dataset.name() == variable.name);
            let units = dataset.and_then(|dataset| dataset.attribute("units").ok());
            if let Some(units) =
                units.filter(|units| matches!(units.datatype, Datatype::String { size: StringSize::Fixed(_), .. }))
            {
                let value = NcAttrValue::Chars(String::from_utf8_lossy(&units.raw_data).into_owned());
                variable.attributes.push(NcAttribute { name: units.name, value });
            }
        }
        let subgroups = subgroups.iter().map(|subgroup| subgroup.name().into()).collect();
        Ok(Scope { path: path.into(), variables: group.variables, attributes: group.attributes, subgroups })
    }

    fn source(&self, file: &DataFile, path: &str, variable: &NcVariable) -> Result<Source> {
        let dataset = self.0.dataset(path).map_err(damaged)?;
        self.check_understood(&dataset, variable)?;
        let shape = stored_shape(variable);
        Stored::check_shape(&shape)?;
        if variable.dtype == NcType::String {
            let missing = text_attribute(&variable.attributes, "_FillValue");
            return Ok(Source::Strings { dataset: path.into(), shape, missing });
        }
        let encoding = super::encoding(variable, is_big_endian(dataset.dtype()))?;
        let layout = self.layout(file, &dataset, &shape, &encoding)?;
        Ok(super::source(variable, Stored::new(shape, encoding, layout)?))
    }
}

impl Hdf5 {
    /// Fails where the library guessed a dimension, or dropped an attribute that bears on values.
    fn check_understood(&self, dataset: &Dataset, variable: &NcVariable) -> Result<()> {
        let name = &variable.name;
        for key in packing::ATTRIBUTES.into_iter().chain(["units", "calendar", "coordinates", "bounds"]) {
            let has_content = dataset.attribute(key).is_ok_and(|attribute| !attribute.raw_data.is_empty());
            if has_content && variable.attribute(key).is_none() {
                return Err(Error::invalid(format!("the attribute `{key}` of `{name}` cannot be decoded"))
                    .remedy("write it again as numbers or UTF-8 text, for example with `ncatted`"));
            }
        }
        if dataset.ndim() == 0 || dataset.attribute("CLASS").is_ok() {
            return Ok(());
        }
        let list = dataset.attribute("DIMENSION_LIST").map_err(|_| {
            Error::invalid(format!("`{name}` is plain HDF5, without the named dimensions of NetCDF-4"))
                .remedy("convert the file with `nccopy`")
        })?;
        let address_bytes = self.0.superblock().offset_size;
        let leads_to_a_dimension = |entry: &&[u8]| {
            let heap = dataset.resolve_vlen_reference_bytes(entry, address_bytes.into());
            let addresses = heap.and_then(|heap| reference::read_object_references(&heap, address_bytes));
            addresses.is_ok_and(|addresses| addresses.first().is_some_and(|&at| self.0.get_or_parse_header(at).is_ok()))
        };
        if list.raw_data.chunks(dataset.vlen_reference_size()).filter(leads_to_a_dimension).count() != dataset.ndim() {
            return Err(damaged(format!("the dimensions of `{name}` cannot be found")));
        }
        Ok(())
    }

    fn layout(&self, file: &DataFile, dataset: &Dataset, shape: &[usize], encoding: &Encoding) -> Result<Layout> {
        let name = dataset.name();
        let header = self.0.get_or_parse_header(dataset.address()).map_err(damaged)?;
        let width = encoding.scalar.bytes();
        let (mut layout, mut filters, mut filled) = (None, Vec::new(), true);
        for message in &header.messages {
            match message {
                HdfMessage::DataLayout(message) => layout = Some(&message.layout),
                HdfMessage::FilterPipeline(pipeline) => {
                    filters =
                        pipeline.filters.iter().map(|described| filter(described, width)).collect::<Result<_>>()?;
                }
                HdfMessage::FillValue(fill) => filled &= fill.fill_time != NEVER_FILLED,
                HdfMessage::ExternalFiles(_) => return Err(unsupported(name, "keeps its values in other files")),
                _ => {}
            }
        }
        let extent: Vec<usize> = dataset.shape().iter().map(|&len| len as usize).collect();
        let may_grow = |axis: usize| dataset.max_dims().is_some_and(|limits| limits.get(axis) == Some(&u64::MAX));
        let fits = |axis: usize| extent[axis] == shape[axis] || (extent[axis] < shape[axis] && may_grow(axis));
        let inconsistent = || damaged(format!("the size of `{name}` does not fit its dimensions"));
        if !(0..extent.len()).all(fits) || dataset.raw_element_size().ok() != Some(width) || filters.len() > FILTERS_MAX
        {
            return Err(inconsistent());
        }
        let bytes = bytes_of(shape, width);
        let absent = if filled { fill_value(dataset, encoding) } else { f64::NAN };
        match layout.ok_or_else(inconsistent)? {
            DataLayout::Compact { data } if Some(data.len() as u64) == bytes => Ok(Layout::Inline(data.clone())),
            DataLayout::Contiguous { address, .. } if self.is_unwritten(*address) => {
                check_unwritten(shape, 0).map(|()| Layout::Constant(absent))
            }
            DataLayout::Contiguous { address, size } if Some(*size) == bytes => {
                let offset = self.in_file(*address);
                file.require_bytes(offset.checked_add(*size))?;
                Ok(Layout::RowMajor { offset })
            }
            // The element's size may follow the chunk's dimensions.
            DataLayout::Chunked { address, dims, chunk_indexing, .. } if dims.len() >= shape.len() => {
                let dims = &dims[..shape.len()];
                let chunk: Vec<usize> = dims.iter().map(|&len| len as usize).collect();
                if grid::volume(&chunk) == Some(0) || extent.len() != shape.len() {
                    return Err(inconsistent());
                }
                let chunk_bytes =
                    bytes_of(&chunk, width).filter(|&bytes| bytes <= CHUNK_BYTES_MAX).ok_or_else(|| {
                        unsupported(name, &format!("has chunks over the limit of {CHUNK_BYTES_MAX} bytes"))
                    })?;
                let mut entries =
                    self.entries(dataset, *address, dims, chunk_indexing.as_ref(), width).map_err(damaged)?;
                entries.iter_mut().for_each(|entry| entry.address = self.in_file(entry.address));
                let mut chunked = Chunked::new(chunk, extent, filters, absent);
                if chunk_indexing.is_some() {
                    self.mark_unfiltered_edges(file, dataset, &chunked, chunk_bytes, &mut entries)?;
                }
                chunked.table = table(file, &chunked, chunk_bytes, &entries)?;
                chunked.check_written()?;
                check_unwritten(shape, chunked.extent.iter().product())?;
                Ok(Layout::Chunked(Box::new(chunked)))
            }
            _ => Err(inconsistent()),
        }
    }

    /// A flag of the layout message, which the library drops, leaves the chunks that overhang an edge unfiltered.
    fn mark_unfiltered_edges(
        &self,
        file: &DataFile,
        dataset: &Dataset,
        chunked: &Chunked,
        chunk_bytes: u64,
        entries: &mut [ChunkEntry],
    ) -> Result<()> {
        let could_be_plain = |entry: &&mut ChunkEntry| {
            let mut axes = entry.offsets.iter().zip(&chunked.chunk).zip(&chunked.extent);
            entry.size == chunk_bytes
                && axes.any(|((&start, &chunk), &len)| (start as usize).saturating_add(chunk) > len)
        };
        let suspects: Vec<&mut ChunkEntry> = entries.iter_mut().filter(could_be_plain).collect();
        if chunked.filters.is_empty() || suspects.is_empty() {
            return Ok(());
        }
        let start = self.in_file(dataset.address());
        let mut header = vec![0; HEADER_START_BYTES.min(file.stamp.bytes.saturating_sub(start)) as usize];
        file.read_at(start, &mut header)?;
        // The message has its version, class, flags, the number of lengths, their width, and the lengths.
        let flags = (0..header.len()).find_map(|at| match header[at..] {
            [4 | 5, 2, flags @ 0..4, count, width @ 1..=8, ref lengths @ ..]
                if usize::from(count) >= chunked.chunk.len() =>
            {
                let encoded =
                    chunked.chunk.iter().flat_map(|&len| (len as u64).to_le_bytes().into_iter().take(width.into()));
                lengths.starts_with(&encoded.collect::<Vec<u8>>()).then_some(flags)
            }
            _ => None,
        });
        if flags.ok_or_else(|| unsupported(dataset.name(), "may have unfiltered chunks at its edges"))? & 1 == 1 {
            suspects.into_iter().for_each(|entry| entry.filter_mask = u32::MAX);
        }
        Ok(())
    }

    /// Addresses count from the end of the user block.
    fn in_file(&self, address: u64) -> u64 {
        address.saturating_add(self.0.superblock().base_address)
    }

    fn is_unwritten(&self, address: u64) -> bool {
        Cursor::is_undefined_offset(address, self.0.superblock().offset_size)
    }

    /// Every chunk that was written, from whichever of HDF5's six kinds of index is at `address`.
    fn entries(
        &self,
        dataset: &Dataset,
        address: u64,
        chunk: &[u32],
        indexing: Option<&ChunkIndexing>,
        width: usize,
    ) -> hdf5_reader::error::Result<Vec<ChunkEntry>> {
        if self.is_unwritten(address) {
            return Ok(Vec::new());
        }
        let (storage, rank) = (self.0.storage(), chunk.len());
        let (offsets, lengths) = (self.0.superblock().offset_size, self.0.superblock().length_size);
        // Indexes of a fixed size number their chunks by the largest shape that the data may take.
        let (shape, largest) = (dataset.shape(), dataset.max_dims().unwrap_or(dataset.shape()));
        match indexing {
            None => {
                let ndims = Some(rank as u32);
                let leaves =
                    btree_v1::collect_btree_v1_leaves_storage(storage, address, offsets, lengths, ndims, chunk, None)?;
                let entry = |(key, address)| match key {
                    BTreeV1Key::RawData { chunk_size, filter_mask, offsets } => {
                        Ok(ChunkEntry { address, size: chunk_size.into(), filter_mask, offsets })
                    }
                    BTreeV1Key::Group { .. } => Err(hdf5_reader::error::Error::InvalidBTreeSignature),
                };
                leaves.into_iter().map(entry).collect()
            }
            Some(ChunkIndexing::SingleChunk { filtered_size, filters }) => {
                Ok(vec![chunk_index::single_chunk_entry(address, *filtered_size, *filters, rank)])
            }
            Some(ChunkIndexing::Implicit) => {
                let mut entries =
                    chunk_index::collect_implicit_chunk_entries(address, largest, chunk, width, None, storage.len())?;
                entries.retain(|entry| entry.offsets.iter().zip(shape).all(|(offset, len)| offset < len));
                Ok(entries)
            }
            Some(ChunkIndexing::FixedArray { .. }) => fixed_array::collect_fixed_array_chunk_entries_storage(
                storage, address, offsets, lengths, largest, chunk, None,
            ),
            Some(ChunkIndexing::ExtensibleArray { .. }) => {
                let limits = dataset.max_dims();
                extensible_array::collect_extensible_array_chunk_entries_storage(
                    storage, address, offsets, lengths, shape, limits, chunk, None,
                )
            }
            Some(ChunkIndexing::BTreeV2) => chunk_index::collect_v2_chunk_entries_storage(
                storage,
                address,
                offsets,
                lengths,
                rank as u32,
                chunk,
                None,
            ),
        }
    }
}

fn table(file: &DataFile, chunked: &Chunked, chunk_bytes: u64, entries: &[ChunkEntry]) -> Result<Vec<Chunk>> {
    let corrupt = || damaged("its index of chunks is corrupt");
    let mut table = Vec::with_capacity(entries.len());
    for entry in entries {
        let corner = || entry.offsets.iter().map(|&offset| offset as usize);
        let mut axes = corner().zip(&chunked.chunk).zip(&chunked.extent);
        let placed = axes.all(|((start, &chunk), &extent)| start < extent && start.is_multiple_of(chunk));
        // Some indexes give no size for a chunk without filters.
        let bytes = if chunked.filters.is_empty() && entry.size == 0 { chunk_bytes } else { entry.size };
        if !placed || bytes == 0 {
            return Err(corrupt());
        }
        file.require_bytes(entry.address.checked_add(bytes))?;
        let bytes = bytes.try_into().map_err(|_| corrupt())?;
        table.push(Chunk {
            number: chunked.number(corner()),
            offset: entry.address,
            bytes,
            skipped: entry.filter_mask,
        });
    }
    table.sort_unstable_by_key(|chunk| chunk.number);
    if table.windows(2).any(|pair| pair[0].number == pair[1].number) { Err(corrupt()) } else { Ok(table) }
}

/// What HDF5 gives for cells that have no storage, decoded.
fn fill_value(dataset: &Dataset, encoding: &Encoding) -> f64 {
    let zero = [0; size_of::<f64>()];
    let fill = dataset.fill_value();
    let bytes = fill.and_then(|fill| fill.value.as_deref()).filter(|bytes| !bytes.is_empty()).unwrap_or(&zero);
    let mut value = [f64::NAN];
    if bytes.len() >= encoding.scalar.bytes() {
        encoding.decode(bytes, false, &mut value);
    }
    value[0]
}

fn filter(described: &FilterDescription, width: usize) -> Result<Filter> {
    let name = match described.id {
        1 => return Ok(Filter::Deflate),
        2 if described.client_data == [width as u32] => return Ok(Filter::Shuffle(width)),
        2 => return Err(damaged("its values are shuffled as if they had another size")),
        3 => return Ok(Filter::Fletcher32),
        307 => return Ok(Filter::Bzip2),
        32001 if described.client_data.get(6) == Some(&3) => "blosc with snappy",
        32001 => return Ok(Filter::Blosc),
        32015 => return Ok(Filter::Zstd),
        4 => "szip",
        5 => "nbit",
        6 => "scaleoffset",
        32000 => "lzf",
        32004 => "lz4",
        _ => described.name.as_deref().unwrap_or("unknown"),
    };
    Err(unsupported("the variable", &format!("uses the filter {name} (number {})", described.id)))
}

fn unsupported(name: &str, feature: &str) -> Error {
    Error::invalid(format!("{name} {feature}, which is not supported"))
        .remedy("rewrite the file with deflate and the default chunks, for example with `nccopy -F none -d 1`")
}

fn is_big_endian(datatype: &Datatype) -> bool {
    match datatype {
        Datatype::FixedPoint { byte_order, .. } | Datatype::FloatingPoint { byte_order, .. } => {
            *byte_order == ByteOrder::BigEndian
        }
        Datatype::Enum { base, .. } => is_big_endian(base),
        _ => false,
    }
}

pub fn read_strings(file: &DataFile, dataset: &str, shape: &[usize]) -> Result<Vec<String>> {
    if readable_whole(shape)? == 0 {
        return Ok(Vec::new());
    }
    let shape: Vec<u64> = shape.iter().map(|&len| len as u64).collect();
    let dataset = Hdf5::open(file)?.0.dataset(dataset);
    dataset.and_then(|dataset| dataset.with_padded_shape(&shape)?.read_strings()).map_err(damaged)
}
