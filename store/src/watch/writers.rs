//! Which files are open for writing, in the processes that this one may look at.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Those files, and the folders above them. They go by path, as asking after another process's file
/// could hang on a dead network mount.
pub struct Writers(HashSet<PathBuf>);

impl Writers {
    pub fn now() -> Self {
        let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
        let is_process = |entry: &fs::DirEntry| entry.file_name().to_str().is_some_and(|id| id.parse::<u32>().is_ok());
        let descriptors = entries(Path::new("/proc")).filter(is_process).flat_map(|id| entries(&id.path().join("fd")));
        // The link's own permissions say how the file was opened.
        let writing = descriptors.filter(|link| link.metadata().is_ok_and(|own| own.permissions().mode() & 0o200 != 0));
        let mut paths = HashSet::new();
        for file in writing.filter_map(|link| fs::read_link(link.path()).ok()) {
            paths.extend(file.ancestors().map(Path::to_owned));
        }
        Self(paths)
    }

    /// A folder is open if any file in it is.
    pub fn have_open(&self, path: &Path) -> bool {
        path.canonicalize().is_ok_and(|path| self.0.contains(&path))
    }
}
