//! A shelf on disk: one private file for each record.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use dunlin_common::shelf::Shelf;
use dunlin_common::{Error, Result};

/// Starts the name of a record that is still being written. No key starts with a dot.
const UNFINISHED: &str = ".unfinished-";

pub struct Folder {
    path: PathBuf,
}

impl Folder {
    /// Creates the folder if need be, and closes it to other users.
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            fs::set_permissions(path, Permissions::from_mode(0o700))?;
            // Its records are durable only if its own name is.
            File::open(path.join(".."))?.sync_all()?;
            std::path::absolute(path)
        };
        Ok(Self { path: open().map_err(|error| failed(path, &error))? })
    }

    fn record(&self, key: &str) -> Result<PathBuf> {
        if key.is_empty() || key.starts_with('.') || key.contains(['/', '\0']) {
            return Err(Error::invalid(format!("{key:?} cannot be the name of a stored record")));
        }
        Ok(self.path.join(key))
    }

    fn sync(&self) -> io::Result<()> {
        File::open(&self.path)?.sync_all()
    }
}

impl Shelf for Folder {
    fn put(&self, key: &str, bytes: &[u8]) -> Result<()> {
        let record = self.record(key)?;
        let put = || {
            // Temporary files are made with mode 0600.
            let file = tempfile::Builder::new().prefix(UNFINISHED).tempfile_in(&self.path)?;
            file.as_file().write_all(bytes)?;
            file.as_file().sync_all()?;
            file.persist(&record)?;
            self.sync()
        };
        // The kind alone, as these errors spell out a path, and may reach another site.
        put().map_err(|error| failed(Path::new(key), &error.kind().into()))
    }

    fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        match fs::read(self.record(key)?) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            other => other.map(Some).map_err(|error| failed(Path::new(key), &error)),
        }
    }

    fn remove(&self, key: &str) -> Result<()> {
        match fs::remove_file(self.record(key)?) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            other => other.and_then(|()| self.sync()).map_err(|error| failed(Path::new(key), &error)),
        }
    }

    fn keys(&self) -> Result<Vec<String>> {
        let names: io::Result<Vec<_>> =
            fs::read_dir(&self.path).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
        let names = names.map_err(|error| failed(&self.path, &error))?.into_iter();
        let mut keys: Vec<String> =
            names.filter_map(|name| name.into_string().ok()).filter(|name| !name.starts_with('.')).collect();
        keys.sort_unstable();
        Ok(keys)
    }
}

fn failed(what: &Path, error: &io::Error) -> Error {
    Error::internal(format!("the server's records cannot be kept: {error}"))
        .in_file(what.display())
        .remedy("check the free space and the permissions of its home folder")
}
