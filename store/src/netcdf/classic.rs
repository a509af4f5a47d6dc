//! NetCDF-3 (classic, 64-bit offset and CDF-5): where each variable lies.

use dunlin_common::{Error, Result};
use netcdf_reader::classic::{data, header};
use netcdf_reader::{NcFormat, NcVariable};

use super::stored_shape;
use crate::cf::{Container, Scope};
use crate::file::{DataFile, damaged};
use crate::source::Source;
use crate::stored::{Layout, Stored, bytes_of};

/// A header does not give its length, so ever longer starts of the file are tried.
const HEADER_BYTES_TRIED: [usize; 4] = [16 << 10, 256 << 10, 4 << 20, 64 << 20];

pub struct Classic {
    format: NcFormat,
    root: Scope,
    record_bytes: u64,
}

impl Classic {
    pub fn open(file: &DataFile, format: NcFormat) -> Result<Self> {
        let header = read_header(file, format)?;
        let record_bytes = data::compute_record_stride(&header.variables).map_err(damaged)?;
        check_extents(file, &header.variables, header.numrecs, record_bytes)?;
        let root = Scope { variables: header.variables, attributes: header.global_attributes, ..Scope::default() };
        Ok(Self { format, root, record_bytes })
    }
}

impl Container for Classic {
    fn format(&self) -> &'static str {
        match self.format {
            NcFormat::Offset64 => "NetCDF 64-bit offset",
            NcFormat::Cdf5 => "NetCDF CDF-5",
            _ => "NetCDF classic",
        }
    }

    fn scope(&self, _: &str) -> Result<Scope> {
        Ok(self.root.clone())
    }

    fn source(&self, _: &DataFile, _: &str, variable: &NcVariable) -> Result<Source> {
        let offset = variable.data_offset;
        let layout = match variable.is_record_var {
            true => Layout::Records { offset, stride: self.record_bytes },
            false => Layout::RowMajor { offset },
        };
        let stored = Stored::new(stored_shape(variable), super::encoding(variable, true)?, layout)?;
        Ok(super::source(variable, stored))
    }
}

fn read_header(file: &DataFile, format: NcFormat) -> Result<header::ClassicHeader> {
    let mut cause = String::new();
    for len in HEADER_BYTES_TRIED {
        let head = file.head(len)?;
        // The library would take this mark for no records at all.
        if head.get(4..8) == Some(&[0xff; 4]) {
            return Err(Error::invalid("the file was written as a stream, and does not say how many records it has")
                .remedy("copy it with `nccopy` once it is complete"));
        }
        match header::parse_header(&head, format) {
            Ok(header) => return Ok(header),
            Err(error) => cause = error.to_string(),
        }
        if head.len() < len {
            break;
        }
    }
    Err(damaged(format!("its header is truncated or corrupt ({cause})")))
}

/// The format has no checksums, but a damaged header seldom leaves all the variables in their places.
fn check_extents(file: &DataFile, variables: &[NcVariable], records: u64, record_bytes: u64) -> Result<()> {
    let mut ordered: Vec<&NcVariable> = variables.iter().collect();
    ordered.sort_by_key(|variable| (variable.is_record_var, variable.data_offset));
    let (mut free, mut in_record) = (0u64, false);
    for variable in ordered {
        let (start, shape) = (variable.data_offset, stored_shape(variable));
        let misplaced = start < free || (in_record && start != free.next_multiple_of(4));
        // Some writers give no places to records until there are some.
        let is_empty = variable.is_record_var && records == 0;
        if (misplaced && !is_empty) || variable.dimensions.iter().skip(1).any(|dim| dim.is_unlimited) {
            return Err(damaged(format!("its header misplaces the variable `{}`", variable.name)));
        }
        if is_empty {
            continue;
        }
        in_record = variable.is_record_var;
        let bytes = bytes_of(&shape[usize::from(in_record)..], variable.dtype.size().map_err(damaged)?);
        let end = bytes.and_then(|bytes| start.checked_add(bytes));
        let later_records = if in_record { (records - 1).checked_mul(record_bytes) } else { Some(0) };
        file.require_bytes(end.zip(later_records).and_then(|(end, later)| end.checked_add(later)))?;
        free = end.unwrap_or(free);
    }
    Ok(())
}
