//! Finds the files and Zarr stores that a pattern matches, and what might match but cannot be looked at.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use dunlin_common::{Error, Result, text};
use notify::RecursiveMode;
use serde::{Deserialize, Serialize};

use crate::pattern::{Component, Pattern};
use crate::zarr::tree::is_store;

#[derive(Clone, Serialize, Deserialize)]
pub struct Found {
    /// Below the pattern's root.
    pub file: String,
    pub labels: Vec<String>,
    pub identity: Identity,
}

/// The device and inode, which are the same by whatever links a file is reached; and when it was
/// made, if that is known, since inodes are used again.
pub type Identity = (u64, u64, u64);

#[derive(Default)]
pub struct Scan {
    /// A file is here by each of its names.
    pub found: Vec<Found>,
    pub obstacles: Vec<(String, Error)>,
}

/// Is told of each folder in which a change could matter, before that is read.
type Entering<'a> = &'a mut dyn FnMut(&Path, RecursiveMode);

/// In natural order of name, each file once. An obstacle is an error.
pub fn find(pattern: &Pattern) -> Result<Vec<Found>> {
    let Scan { found, obstacles } = scan(pattern, "", &mut |_, _| {});
    match obstacles.into_iter().next() {
        Some((name, error)) => Err(error.in_file(pattern.root.join(name).display())),
        None => Ok(each_once(found)),
    }
}

pub fn each_once(mut found: Vec<Found>) -> Vec<Found> {
    found.sort_by(|a, b| text::natural_order(&a.file, &b.file));
    let mut seen = HashSet::new();
    found.retain(|found| seen.insert(found.identity));
    found
}

/// Looks only at or below `scope`, a path from the root, or at the store that it is in.
pub fn scan(pattern: &Pattern, scope: &str, entering: Entering<'_>) -> Scan {
    let recursive = pattern.components.iter().any(|component| matches!(component, Component::Folders));
    let scope = scope.split_terminator('/').collect();
    let mut walk =
        Walk { root: &pattern.root, recursive, scope, entering, ancestors: Vec::new(), scan: Scan::default() };
    walk.entry(String::new(), &pattern.components, Vec::new());
    walk.scan
}

struct Walk<'a> {
    root: &'a Path,
    recursive: bool,
    scope: Vec<&'a str>,
    entering: Entering<'a>,
    /// The folders that `**` is inside, so that a link back to one of them ends the descent.
    ancestors: Vec<Identity>,
    scan: Scan,
}

impl<'a> Walk<'a> {
    /// `folder` is empty or ends in a slash.
    fn folder(&mut self, folder: &str, components: &[Component], labels: &[String]) -> Result<()> {
        let (first, rest) = components.split_first().expect("the last component matches files");
        match first {
            Component::Name(name) if self.only_name_in(folder).is_some_and(|only| only != name) => {}
            Component::Name(name) => self.entry(format!("{folder}{name}"), rest, labels.to_vec()),
            Component::Wild(wildcard) => {
                let regex = wildcard.regex(labels)?;
                for name in self.names(folder, wildcard.admits_hidden())? {
                    let Some(groups) = regex.captures(&name) else { continue };
                    let captured = groups.iter().skip(1).flatten().map(|group| group.as_str().to_owned());
                    self.entry(format!("{folder}{name}"), rest, labels.iter().cloned().chain(captured).collect());
                }
            }
            Component::Folders => {
                let path = self.root.join(folder);
                let here = identify(&path).filter(|here| !self.ancestors.contains(here));
                let Some(here) = here.filter(|_| folder.is_empty() || !is_store(&path)) else { return Ok(()) };
                self.folder(folder, rest, labels)?;
                let names = self.names(folder, false)?;
                self.ancestors.push(here);
                names.iter().for_each(|name| self.entry(format!("{folder}{name}"), components, labels.to_vec()));
                self.ancestors.pop();
            }
        }
        Ok(())
    }

    fn entry(&mut self, file: String, rest: &[Component], labels: Vec<String>) {
        if let Err(error) = self.follow(&file, rest, labels) {
            self.scan.obstacles.push((file, error));
        }
    }

    /// Follows up a name that matched, where `rest` has yet to match below it.
    fn follow(&mut self, file: &str, rest: &[Component], labels: Vec<String>) -> Result<()> {
        let path = self.root.join(file);
        let refuse = |cause: &str, remedy: &str| Err(Error::invalid(cause).remedy(remedy));
        let entry = match inspect(&path)? {
            None if file.contains(char::REPLACEMENT_CHARACTER) => return refuse("this name is not UTF-8", "rename it"),
            None => return Ok(()),
            Some(entry) => entry,
        };
        if entry.is_dir() {
            let folder = if file.is_empty() { String::new() } else { format!("{file}/") };
            let is_in_scope = self.only_name_in(&folder).is_none();
            if !rest.is_empty() {
                if is_in_scope {
                    (self.entering)(&path, RecursiveMode::NonRecursive);
                }
                return self.folder(&folder, rest, &labels);
            }
            // It may be a store whose writer has yet to say so.
            let is_store = is_store(&path);
            if is_store || is_in_scope {
                (self.entering)(&path, if is_store { RecursiveMode::Recursive } else { RecursiveMode::NonRecursive });
            }
            match (is_store, self.recursive) {
                (true, _) => {}
                (false, true) => return Ok(()),
                (false, false) => {
                    return refuse("this is a folder, and not a Zarr store", "match files only, as in 'FOLDER/*.nc'");
                }
            }
        } else if !rest.is_empty() {
            return Ok(());
        } else if !entry.is_file() {
            return refuse("this is not an ordinary file", "leave it out of the pattern");
        }
        self.scan.found.push(Found { file: file.into(), labels, identity: identity(&entry) });
        Ok(())
    }

    /// The way to the scope, from a folder above it.
    fn only_name_in(&self, folder: &str) -> Option<&'a str> {
        self.scope.get(folder.matches('/').count()).copied()
    }

    /// Sorted, so that the same mistake is reported each time.
    fn names(&self, folder: &str, hidden_too: bool) -> Result<Vec<String>> {
        let mut names = match self.only_name_in(folder) {
            Some(only) => vec![only.to_owned()],
            None => fs::read_dir(self.root.join(folder))
                .and_then(|entries| entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect())
                .map_err(unreadable)?,
        };
        names.retain(|name| hidden_too || !name.starts_with('.'));
        names.sort_unstable();
        Ok(names)
    }
}

pub fn identify(path: &Path) -> Option<Identity> {
    path.metadata().ok().as_ref().map(identity)
}

fn identity(metadata: &Metadata) -> Identity {
    let made = metadata.created().ok().and_then(|made| made.duration_since(SystemTime::UNIX_EPOCH).ok());
    (metadata.dev(), metadata.ino(), made.map_or(0, |since| since.as_nanos() as u64))
}

/// What a path leads to, if there is such a name.
fn inspect(path: &Path) -> Result<Option<Metadata>> {
    match fs::metadata(path) {
        Ok(metadata) => Ok(Some(metadata)),
        Err(error) if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Err(unreadable(error)),
        Err(_) if path.is_symlink() => {
            Err(Error::not_found("this link leads nowhere").remedy("restore what it points to, or remove it"))
        }
        Err(_) => Ok(None),
    }
}

fn unreadable(error: io::Error) -> Error {
    Error::invalid(format!("this cannot be read: {error}"))
        .remedy("check its permissions, or leave it out of the pattern")
}
