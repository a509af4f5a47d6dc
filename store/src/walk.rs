//! Finds the files and Zarr stores that a pattern matches. What might match but cannot be looked at is an error.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use dunlin_common::{Error, Result, text};

use crate::pattern::{Component, Pattern};
use crate::zarr::tree::is_store;

pub struct Found {
    /// Below the pattern's root.
    pub file: String,
    pub labels: Vec<String>,
    identity: Identity,
}

/// The device and inode, which are the same by whatever links a file is reached.
type Identity = (u64, u64);

/// In natural order of name, each file once.
pub fn find(pattern: &Pattern) -> Result<Vec<Found>> {
    let recursive = pattern.components.iter().any(|component| matches!(component, Component::Folders));
    let mut walk = Walk { root: &pattern.root, recursive, ancestors: Vec::new(), found: Vec::new() };
    if inspect(&pattern.root)?.is_some_and(|root| root.is_dir()) {
        walk.folder("", &pattern.components, &[])?;
    }
    walk.found.sort_by(|a, b| text::natural_order(&a.file, &b.file));
    let mut seen = HashSet::new();
    walk.found.retain(|found| seen.insert(found.identity));
    Ok(walk.found)
}

struct Walk<'a> {
    root: &'a Path,
    recursive: bool,
    /// The folders that `**` is inside, so that a link back to one of them ends the descent.
    ancestors: Vec<Identity>,
    found: Vec<Found>,
}

impl Walk<'_> {
    /// `folder` is empty or ends in a slash.
    fn folder(&mut self, folder: &str, components: &[Component], labels: &[String]) -> Result<()> {
        let (first, rest) = components.split_first().expect("the last component matches files");
        match first {
            Component::Name(name) => self.entry(format!("{folder}{name}"), rest, labels.to_vec()),
            Component::Wild(wildcard) => {
                let regex = wildcard.regex(labels)?;
                for name in self.names(folder, wildcard.admits_hidden())? {
                    let Some(groups) = regex.captures(&name) else { continue };
                    let captured = groups.iter().skip(1).flatten().map(|group| group.as_str().to_owned());
                    self.entry(format!("{folder}{name}"), rest, labels.iter().cloned().chain(captured).collect())?;
                }
                Ok(())
            }
            Component::Folders => {
                let here = inspect(&self.root.join(folder))?.filter(Metadata::is_dir).map(|here| identity(&here));
                let Some(here) = here.filter(|here| !self.ancestors.contains(here)) else { return Ok(()) };
                if !folder.is_empty() && is_store(&self.root.join(folder)) {
                    return Ok(());
                }
                self.folder(folder, rest, labels)?;
                self.ancestors.push(here);
                for name in self.names(folder, false)? {
                    self.entry(format!("{folder}{name}"), components, labels.to_vec())?;
                }
                self.ancestors.pop();
                Ok(())
            }
        }
    }

    /// Follows up a name that matched, where `rest` has yet to match below it.
    fn entry(&mut self, file: String, rest: &[Component], labels: Vec<String>) -> Result<()> {
        let path = self.root.join(&file);
        let refuse = |cause: &str, remedy: &str| Err(Error::invalid(cause).in_file(path.display()).remedy(remedy));
        match inspect(&path)? {
            None if file.contains(char::REPLACEMENT_CHARACTER) => refuse("this name is not UTF-8", "rename it"),
            None => Ok(()),
            Some(entry) if !rest.is_empty() && entry.is_dir() => self.folder(&(file + "/"), rest, &labels),
            Some(_) if !rest.is_empty() => Ok(()),
            Some(entry) if entry.is_file() || (entry.is_dir() && is_store(&path)) => {
                self.found.push(Found { file, labels, identity: identity(&entry) });
                Ok(())
            }
            Some(entry) if entry.is_dir() && self.recursive => Ok(()),
            Some(entry) if entry.is_dir() => {
                refuse("this is a folder, and not a Zarr store", "match files only, as in 'FOLDER/*.nc'")
            }
            Some(_) => refuse("this is not an ordinary file", "leave it out of the pattern"),
        }
    }

    /// Sorted, so that the same mistake is reported each time.
    fn names(&self, folder: &str, hidden_too: bool) -> Result<Vec<String>> {
        let path = self.root.join(folder);
        let entries = fs::read_dir(&path).and_then(|entries| {
            entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect::<io::Result<_>>()
        });
        let mut names: Vec<String> = entries.map_err(|error| unreadable(&path, &error))?;
        names.retain(|name| hidden_too || !name.starts_with('.'));
        names.sort_unstable();
        Ok(names)
    }
}

fn identity(metadata: &Metadata) -> Identity {
    (metadata.dev(), metadata.ino())
}

/// What a path leads to, if there is such a name.
fn inspect(path: &Path) -> Result<Option<Metadata>> {
    match fs::metadata(path) {
        Ok(metadata) => Ok(Some(metadata)),
        Err(error) if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Err(unreadable(path, &error))
        }
        Err(_) if path.is_symlink() => Err(Error::not_found("this link leads nowhere")
            .in_file(path.display())
            .remedy("restore what it points to, or remove it")),
        Err(_) => Ok(None),
    }
}

fn unreadable(path: &Path, error: &io::Error) -> Error {
    Error::invalid(format!("this cannot be read: {error}"))
        .in_file(path.display())
        .remedy("check its permissions, or leave it out of the pattern")
}
