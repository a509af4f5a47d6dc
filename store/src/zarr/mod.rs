//! Zarr 2 and 3 stores in folders, as containers of variables in the way that xarray writes them.
//!
//! `zarrs_metadata` parses the documents. Chunks are read as NetCDF-4's are, from a table made here.

mod array;
mod attributes;
mod codecs;
mod documents;
mod table;
mod texts;
pub mod tree;

use std::fs;
use std::path::Path;

use dunlin_common::{Error, Result};
use netcdf_reader::NcVariable;

use crate::cf::{Container, Scope};
use crate::file::{DataFile, damaged, unreadable};
use crate::source::Source;
use array::Array;
use documents::Node;
pub use texts::read_strings;

pub struct Zarr<'a> {
    folder: &'a Path,
    root: Node,
}

impl<'a> Zarr<'a> {
    pub fn open(folder: &'a Path) -> Result<Self> {
        let root = Node::read(folder, "")?.ok_or_else(|| damaged("it is a folder without Zarr's metadata"))?;
        let is_member = folder.parent().is_some_and(tree::is_store);
        if is_member && matches!(&root, Node::Array(array) if array.has_named_dims()) {
            return Err(Error::invalid("this is one array of a Zarr group, without its coordinates")
                .remedy("name the group, and the array after `#`"));
        }
        documents::check_consolidated(folder)?;
        Ok(Self { folder, root })
    }

    fn array(&self, path: &str) -> Result<Box<Array>> {
        match Node::read(self.folder, path)? {
            Some(Node::Array(array)) => Ok(array),
            _ => Err(damaged(format!("the array `{path}` has gone"))),
        }
    }
}

impl Container for Zarr<'_> {
    fn format(&self) -> &'static str {
        if self.folder.join("zarr.json").exists() { "Zarr 3" } else { "Zarr 2" }
    }

    fn scope(&self, path: &str) -> Result<Scope> {
        let mut scope = Scope { path: path.into(), ..Scope::default() };
        if let Node::Array(array) = &self.root {
            return Ok(Scope { variables: vec![array.variable("")?], ..scope });
        }
        if let Some(Node::Group(attributes)) = Node::read(self.folder, path)? {
            scope.attributes = attributes::convert(&attributes);
        }
        let entries = fs::read_dir(self.folder.join(path)).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let folders = entries.map_err(unreadable)?.into_iter().filter(tree::is_folder);
        let mut names: Vec<String> = folders.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
        names.sort_unstable();
        for name in names {
            match Node::read(self.folder, &scope.qualify(&name))? {
                Some(Node::Array(array)) => scope.variables.push(array.variable(&name)?),
                Some(Node::Group(_)) => scope.subgroups.push(name),
                None => {}
            }
        }
        Ok(scope)
    }

    fn source(&self, file: &DataFile, path: &str, variable: &NcVariable) -> Result<Source> {
        self.array(path)?.source(file, path, variable)
    }

    fn warnings(&self, path: &str, source: &Source) -> Result<Vec<String>> {
        Ok(self.array(path)?.warnings(source))
    }
}

/// The start of the paths of what is in a node.
fn inside(node: &str) -> String {
    if node.is_empty() { String::new() } else { format!("{node}/") }
}

fn unsupported(feature: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the array uses {feature}, which is not supported"))
        .remedy("write it again with the default encoding, as in `ds.drop_encoding().to_zarr(...)`")
}
