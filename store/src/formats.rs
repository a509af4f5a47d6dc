//! Tells a file's format from its contents, and has that format's reader describe it.

use std::path::Path;

use dunlin_common::options::{FileOptions, Holds};
use dunlin_common::select::Condition;
use dunlin_common::{Error, Result};

use crate::file::{DataFile, damaged};
use crate::source::{Source, Variable};
use crate::zarr::Zarr;
use crate::{cf, grib, netcdf, npy, table};

/// Enough to tell the format, and to hold the usual .npy header.
const HEAD_BYTES: usize = 256;

/// NetCDF-4 allows no more, and NumPy 1 did not either.
const DIMENSIONS_MAX: usize = 32;

/// What is to be taken from each file.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    /// What follows the `#`.
    pub variable: Option<&'a str>,
    pub options: &'a FileOptions,
}

pub fn describe(file: &DataFile, wanted: Wanted<'_>) -> Result<Variable> {
    if wanted.options.holds == Holds::File {
        return opaque(file, wanted);
    }
    let as_set = wanted.options.holds == Holds::Set;
    let variable = file.steadily(|| {
        if let Some(store) = &file.store {
            return cf::describe(file, &Zarr::open(store)?, wanted.variable, as_set);
        }
        let head = file.head(HEAD_BYTES)?;
        match &head[..] {
            [] => Err(damaged("it is empty")),
            head if head.starts_with(npy::MAGIC) => npy::describe(file, head),
            head => match netcdf::open(file, head)? {
                Some(container) => cf::describe(file, &*container, wanted.variable, as_set),
                None if grib::is_grib(file)? => grib::describe(file, wanted),
                None if table::format_name(head).is_some() => table::describe(file, head, wanted),
                None => Err(unsupported(head)),
            },
        }
    })?;
    if !wanted.options.conditions.is_empty() && !matches!(variable.source, Source::Grib(_) | Source::Table(_)) {
        return Err(Error::invalid("`--where` chooses GRIB messages or a table's rows, and this file has neither")
            .remedy("narrow an array when you run, with `--select`"));
    }
    if variable.shape.len() > DIMENSIONS_MAX {
        return Err(Error::invalid(format!("the array is over the limit of {DIMENSIONS_MAX} dimensions"))
            .remedy("merge some of them"));
    }
    if !as_set {
        variable.source.check_numbers()?;
    }
    Ok(variable)
}

/// What a file holds, for `dunlin inspect`.
pub struct Contents {
    /// As people know it, such as `NetCDF-4`.
    pub format: String,
    pub choices: Vec<Choice>,
}

/// What `describe` needs in order to pick one thing out of a file.
#[derive(Clone, Default, PartialEq)]
pub struct Choice {
    /// What follows the `#`: nothing for an array without a name, or for a whole table.
    pub variable: Option<String>,
    /// Any `--where` that it needs besides those in the options.
    pub conditions: Vec<Condition>,
}

impl Contents {
    fn named(format: &str, variables: Vec<String>) -> Self {
        let choices = variables.into_iter().map(|name| Choice { variable: Some(name), conditions: Vec::new() });
        Self { format: format.into(), choices: choices.collect() }
    }

    fn whole(format: &str) -> Self {
        Self { format: format.into(), choices: vec![Choice::default()] }
    }
}

pub fn contents(path: &Path, options: &FileOptions) -> Result<Contents> {
    if options.holds == Holds::File {
        return Ok(Contents::whole("opaque"));
    }
    let file = &DataFile::open(path)?;
    let listed = |container: &dyn cf::Container| {
        Ok(Contents::named(container.format(), cf::variables(container, options.holds == Holds::Set)?))
    };
    file.steadily(|| {
        if let Some(store) = &file.store {
            return listed(&Zarr::open(store)?);
        }
        let head = file.head(HEAD_BYTES)?;
        match &head[..] {
            [] => Err(damaged("it is empty")),
            head if head.starts_with(npy::MAGIC) => Ok(Contents::whole(".npy")),
            head => match netcdf::open(file, head)? {
                Some(container) => listed(&*container),
                None if grib::is_grib(file)? => grib::contents(file, &options.conditions),
                None => table::format_name(head).map(Contents::whole).ok_or_else(|| unsupported(head)),
            },
        }
    })
}

fn unsupported(head: &[u8]) -> Error {
    let known: [(&[u8], &str); 8] = [
        (b"BUFR", "BUFR"),
        (b"\x28\xb5\x2f\xfd", "compressed with zstd"),
        (b"BZh", "compressed with bzip2"),
        (b"\xfd7zXZ", "compressed with xz"),
        (b"ARROW1", "Arrow or Feather"),
        (b"\xd0\xcf\x11\xe0", "an Excel workbook or another Office document"),
        (b"PK\x03\x04", "a zip or .npz archive, or an Excel workbook"),
        (b"\x0e\x03\x13\x01", "HDF4"),
    ];
    let format = known.iter().find(|(magic, _)| head.starts_with(magic)).map(|(_, name)| *name);
    // A bulletin's heading may come before a GRIB message.
    let format =
        format.or(head.windows(4).any(|bytes| bytes == b"GRIB").then_some("GRIB, damaged or in another edition"));
    let message = match format {
        Some(format) => format!("the file is {format}, which is not supported"),
        None => "the file is damaged, or is not NetCDF, GRIB, CSV, Parquet or .npy".into(),
    };
    Error::invalid(message)
        .remedy("convert it to NetCDF or CSV, leave it out of the pattern, or take it whole with `--as file`")
}

fn opaque(file: &DataFile, wanted: Wanted<'_>) -> Result<Variable> {
    if wanted.variable.is_some() || !wanted.options.conditions.is_empty() {
        return Err(Error::invalid("`--as file` takes the whole file").remedy("leave out `#VARIABLE` and `--where`"));
    }
    if file.store.is_some() {
        return Err(Error::invalid("`--as file` takes no folders").remedy("match the files in it"));
    }
    let (form, shape, coords, warnings) = Default::default();
    Ok(Variable { form, shape, coords, source: Source::Opaque, warnings })
}
