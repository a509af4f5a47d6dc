//! NetCDF files of every kind, as containers of variables.

mod classic;
mod hdf5;

use dunlin_common::Result;
use netcdf_reader::{NcFormat, NcType, NcVariable};
use netcdf_writer::{
    NC_FILL_DOUBLE, NC_FILL_INT, NC_FILL_INT64, NC_FILL_SHORT, NC_FILL_UINT, NC_FILL_UINT64, NC_FILL_USHORT,
};

use crate::cf::{self, Container};
use crate::decode::{Encoding, Number, Scalar};
use crate::file::DataFile;
use crate::source::Source;
use crate::stored::Stored;
pub use hdf5::read_strings;

/// `None` if it is not a NetCDF file. `head` is its start.
pub fn open(file: &DataFile, head: &[u8]) -> Result<Option<Box<dyn Container>>> {
    let format = match head {
        [b'C', b'D', b'F', 1, ..] => NcFormat::Classic,
        [b'C', b'D', b'F', 2, ..] => NcFormat::Offset64,
        [b'C', b'D', b'F', 5, ..] => NcFormat::Cdf5,
        _ if hdf5::has_signature(file, head)? => return Ok(Some(Box::new(hdf5::Hdf5::open(file)?))),
        _ => return Ok(None),
    };
    Ok(Some(Box::new(classic::Classic::open(file, format)?)))
}

/// The shape as it is stored, where even a lone character has an axis.
fn stored_shape(variable: &NcVariable) -> Vec<usize> {
    let shape: Vec<usize> = variable.dimensions.iter().map(|dim| dim.size as usize).collect();
    if shape.is_empty() && variable.dtype == NcType::Char { vec![1] } else { shape }
}

fn source(variable: &NcVariable, stored: Stored) -> Source {
    if variable.dtype == NcType::Char { Source::Characters(stored) } else { Source::Numbers(stored) }
}

fn encoding(variable: &NcVariable, big_endian: bool) -> Result<Encoding> {
    let (scalar, default_fill) =
        declared(&variable.dtype).ok_or_else(|| cf::unsupported_type(variable, "a compound, opaque or ragged type"))?;
    let plain = Encoding::plain(scalar, big_endian);
    if variable.dtype == NcType::Char { Ok(plain) } else { cf::packing::encoding(variable, &plain, default_fill) }
}

/// A type, and what NetCDF puts in cells that were never written. Bytes have no value to spare for that.
fn declared(dtype: &NcType) -> Option<(Scalar, Option<Number>)> {
    let int = |fill: i128| Some(Number::Int(fill));
    Some(match dtype {
        NcType::Byte => (Scalar::I8, None),
        NcType::UByte | NcType::Char => (Scalar::U8, None),
        NcType::Short => (Scalar::I16, int(NC_FILL_SHORT.into())),
        NcType::UShort => (Scalar::U16, int(NC_FILL_USHORT.into())),
        NcType::Int => (Scalar::I32, int(NC_FILL_INT.into())),
        NcType::UInt => (Scalar::U32, int(NC_FILL_UINT.into())),
        NcType::Int64 => (Scalar::I64, int(NC_FILL_INT64.into())),
        NcType::UInt64 => (Scalar::U64, int(NC_FILL_UINT64.into())),
        NcType::Float => (Scalar::F32, Some(Number::Float(NC_FILL_DOUBLE))),
        NcType::Double => (Scalar::F64, Some(Number::Float(NC_FILL_DOUBLE))),
        NcType::Enum { base, .. } => return declared(base),
        _ => return None,
    })
}
