//! Writes outputs to the user's files: all of them whole, or none.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use dunlin_common::{Error, Result};

fn unwritable(path: &Path) -> impl Fn(std::io::Error) -> Error {
    move |error| {
        Error::invalid(format!("cannot be written: {error}")).in_file(path.display()).remedy("give another `--out`")
    }
}

/// The folder itself if it exists, else the nearest one above it that does.
fn nearest(folder: &Path) -> &Path {
    folder.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(Path::new("."))
}

/// Finds out before a long run, and without making anything, that its outputs would have no place.
pub fn check_folder(folder: &Path) -> Result<()> {
    tempfile::tempfile_in(nearest(folder)).map(drop).map_err(unwritable(folder))
}

/// `fetch` writes what a URI names. Files get their names only once every one is there.
pub fn all_or_none(targets: &[(&str, PathBuf)], fetch: impl Fn(&str, &mut File) -> Result<()>) -> Result<()> {
    let mut drafts = Vec::new();
    for (uri, path) in targets {
        if path.is_dir() {
            return Err(unwritable(path)(std::io::ErrorKind::IsADirectory.into()));
        }
        let folder = path.parent().unwrap_or(path);
        // As for any new file, the user's umask decides who may read it.
        let draft = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(nearest(folder));
        let mut draft = draft.map_err(unwritable(path))?;
        fetch(uri, draft.as_file_mut())?;
        drafts.push((draft, folder, path));
    }
    for (draft, folder, path) in drafts {
        fs::create_dir_all(folder)
            .and_then(|()| draft.persist(path).map_err(|failure| failure.error))
            .map_err(unwritable(path))?;
    }
    Ok(())
}
