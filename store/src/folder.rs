//! A shelf on disk: one private file for each record.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use dunlin_common::shelf::{FORMAT, Shelf, check_format};
use dunlin_common::{Error, Result};

/// Starts the name of a record that is still being written. No key starts with a dot.
const UNFINISHED: &str = ".unfinished-";

pub struct Folder {
    path: PathBuf,
    is_durable: bool,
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
        Ok(Self { path: open().map_err(|error| failed(path, &error))?, is_durable: true })
    }

    /// For what is of no use after a restart. It starts empty, and is never synced.
    pub fn scratch(path: &Path) -> Result<Self> {
        let folder = Self { is_durable: false, ..Self::open(path)? };
        folder.sweep(|_| true).map(|()| folder)
    }

    /// Removes what a crash left half written. Only the folder's one writer may call this.
    pub fn tidy(&self) -> Result<()> {
        self.sweep(|name| name.starts_with(UNFINISHED))
    }

    fn sweep(&self, is_rubbish: impl Fn(&str) -> bool) -> Result<()> {
        let remove = |name: &String| fs::remove_file(self.path.join(name)).map_err(|error| failed(&self.path, &error));
        self.names()?.iter().filter(|name| is_rubbish(name)).try_for_each(remove)
    }

    /// Fails if any of the records that `is_checked` picks is in another version's format.
    pub fn check_formats(path: &Path, is_checked: impl Fn(&str) -> bool) -> Result<()> {
        if !path.exists() {
            return Ok(());
        }
        for key in (Self { path: path.into(), is_durable: true }).keys()?.iter().filter(|key| is_checked(key)) {
            let (record, mut format) = (path.join(key), [FORMAT]);
            File::open(&record).and_then(|mut file| file.read(&mut format)).map_err(|error| failed(&record, &error))?;
            check_format(format[0]).map_err(|error| error.in_file(record.display()))?;
        }
        Ok(())
    }

    fn names(&self) -> Result<Vec<String>> {
        let names: io::Result<Vec<_>> =
            fs::read_dir(&self.path).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
        Ok(names
            .map_err(|error| failed(&self.path, &error))?
            .into_iter()
            .filter_map(|name| name.into_string().ok())
            .collect())
    }

    fn record(&self, key: &str) -> Result<PathBuf> {
        if key.is_empty() || key.starts_with('.') || key.contains(['/', '\0']) {
            return Err(Error::invalid(format!("{key:?} cannot be the name of a stored record")));
        }
        Ok(self.path.join(key))
    }

    fn sync(&self) -> io::Result<()> {
        if self.is_durable { File::open(&self.path)?.sync_all() } else { Ok(()) }
    }
}

impl Shelf for Folder {
    fn put(&self, key: &str, bytes: &[u8]) -> Result<()> {
        let record = self.record(key)?;
        let put = || {
            // Temporary files are made with mode 0600.
            let file = tempfile::Builder::new().prefix(UNFINISHED).tempfile_in(&self.path)?;
            file.as_file().write_all(bytes)?;
            if self.is_durable {
                file.as_file().sync_all()?;
            }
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
        self.discard(key)?;
        self.sync().map_err(|error| failed(Path::new(key), &error))
    }

    fn discard(&self, key: &str) -> Result<()> {
        match fs::remove_file(self.record(key)?) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(failed(Path::new(key), &error)),
            _ => Ok(()),
        }
    }

    fn age(&self, key: &str) -> Result<Duration> {
        let put = fs::metadata(self.record(key)?).and_then(|file| file.modified());
        Ok(put.map_err(|error| failed(Path::new(key), &error))?.elapsed().unwrap_or_default())
    }

    fn keys(&self) -> Result<Vec<String>> {
        let mut keys = self.names()?;
        keys.retain(|name| !name.starts_with('.'));
        keys.sort_unstable();
        Ok(keys)
    }
}

fn failed(what: &Path, error: &io::Error) -> Error {
    Error::internal(format!("the server's records cannot be kept: {error}"))
        .in_file(what.display())
        .remedy("check the free space and the permissions of its home folder")
}
