//! NumPy's .npy format.
//!
//! Its header is a Python literal, but one with three known keys. Picking those out costs a small
//! part of what a general parser does, which counts where there are many thousands of small files.

use dunlin_common::pieces::Form;
use dunlin_common::{Array, Error, Result};

use crate::decode::{Encoding, Scalar};
use crate::file::{DataFile, damaged};
use crate::source::{Source, Variable};
use crate::stored::{Layout, Stored, bytes_of};

pub const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy itself refuses headers over 10 kB unless told otherwise.
const HEADER_BYTES_MAX: usize = 1 << 20;

/// `head` is the start of the file.
pub fn describe(file: &DataFile, head: &[u8]) -> Result<Variable> {
    let (start, len) = match head[MAGIC.len()..] {
        [1, _, a, b, ..] => (10, u16::from_le_bytes([a, b]).into()),
        [2 | 3, _, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d]) as usize),
        _ => return Err(damaged("it does not start as version 1, 2 or 3 of .npy does")),
    };
    if len > HEADER_BYTES_MAX {
        return Err(damaged(format!("its header is over the limit of {HEADER_BYTES_MAX} bytes")));
    }
    let offset = (start + len) as u64;
    file.require_bytes(Some(offset))?;
    let header = match head.get(start..start + len) {
        Some(header) => String::from_utf8_lossy(header).into_owned(),
        None => String::from_utf8_lossy(&file.head(start + len)?[start..]).into_owned(),
    };
    let header: String = header.replace('"', "'").split_whitespace().collect();
    if field(&header, "'descr':").is_some_and(|descr| descr.starts_with('[')) {
        return Err(unsupported("structured records"));
    }
    let (descr, column_major, shape) = parse(&header).ok_or_else(|| damaged("its header cannot be understood"))?;
    let (encoding, characters) = element(descr)?;

    let element_bytes = encoding.scalar.bytes().saturating_mul(characters.unwrap_or(1));
    let end = bytes_of(&shape, element_bytes).and_then(|bytes| bytes.checked_add(offset));
    file.require_bytes(end)?;
    if end != Some(file.stamp.bytes) {
        return Err(Error::invalid("there are bytes after the array that its header describes")
            .remedy("save one array in each file"));
    }
    let source = match characters {
        // Texts only ever make a set, so their order does not matter.
        Some(width) => {
            let shape = vec![shape.iter().product(), width];
            Source::Characters(Stored::new(shape, encoding, Layout::RowMajor { offset })?)
        }
        None => {
            let layout = if column_major { Layout::ColumnMajor { offset } } else { Layout::RowMajor { offset } };
            Source::Numbers(Stored::new(shape.clone(), encoding, layout)?)
        }
    };
    let dims = (0..shape.len()).map(|axis| format!("dim_{axis}")).collect();
    Ok(Variable { form: Form { dims, ..Form::default() }, shape, coords: Vec::new(), source, warnings: Vec::new() })
}

fn field<'a>(header: &'a str, key: &str) -> Option<&'a str> {
    header.split_once(key).map(|(_, rest)| rest)
}

/// The type, whether the order is Fortran's, and the shape.
fn parse(header: &str) -> Option<(&str, bool, Vec<usize>)> {
    let (descr, _) = field(header, "'descr':'")?.split_once('\'')?;
    let column_major = match field(header, "'fortran_order':")?.split([',', '}']).next()? {
        "True" => true,
        "False" => false,
        _ => return None,
    };
    let (shape, _) = field(header, "'shape':(")?.split_once(')')?;
    // Python 2 wrote long integers with an `L`.
    let shape = shape.split_terminator(',').map(|len| len.trim_end_matches('L').parse().ok());
    Some((descr, column_major, shape.collect::<Option<_>>()?))
}

/// The encoding of a type such as `<f4`, and for a text its number of characters.
pub fn element(descr: &str) -> Result<(Encoding, Option<usize>)> {
    let mut code = descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(descr).chars();
    let (kind, size) = (code.next(), code.as_str().parse::<usize>().ok());
    let (scalar, characters) = match (kind, size) {
        (Some('i'), Some(bytes)) => (Scalar::integer(bytes, true), None),
        (Some('u' | 'b'), Some(bytes)) => (Scalar::integer(bytes, false), None),
        (Some('f'), Some(bytes)) => (Scalar::float(bytes), None),
        (Some('S'), Some(_)) => (Some(Scalar::U8), size),
        (Some('U'), Some(_)) => (Some(Scalar::U32), size),
        (Some('O'), _) => return Err(unsupported("Python objects")),
        (Some('c'), _) => return Err(unsupported("complex numbers")),
        (Some('M' | 'm'), _) => return Err(unsupported("dates or durations")),
        _ => (None, None),
    };
    let scalar = scalar.ok_or_else(|| unsupported(&format!("values of type {descr:?}")))?;
    Ok((Encoding::plain(scalar, descr.starts_with('>')), characters))
}

fn unsupported(what: &str) -> Error {
    Error::invalid(format!("the array holds {what}, which are not supported"))
        .remedy("save it as integers, or as floats of up to 64 bits")
}

/// The header is Python, so it has room for a `comment` of one line.
pub fn write(array: &Array, comment: &str) -> Vec<u8> {
    // NumPy refuses a header of over 10,000 bytes.
    const COMMENT_BYTES_MAX: usize = 8000;
    const PREAMBLE_BYTES: usize = 10;
    let shape: String = array.grid().shape.iter().map(|len| format!("{len},")).collect();
    let comment: String = comment.chars().map(|c| if c.is_ascii() { c } else { '?' }).take(COMMENT_BYTES_MAX).collect();
    let mark = if comment.is_empty() { "" } else { " # " };
    let header = format!("{{'descr': '<f8', 'fortran_order': False, 'shape': ({shape}), }}{mark}{comment}");
    // The format wants the numbers to start at a multiple of 64 bytes, after a newline.
    let width = (PREAMBLE_BYTES + header.len() + 1).next_multiple_of(64) - PREAMBLE_BYTES - 1;
    let header = format!("{header:width$}\n");
    let len = (header.len() as u16).to_le_bytes();
    [MAGIC, &[1, 0], &len, header.as_bytes(), bytemuck::cast_slice(array.values())].concat()
}
