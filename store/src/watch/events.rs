//! The system's events about a pattern's folders, for as far as it gives any.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use super::Inbox;

pub struct Events {
    watcher: Option<RecommendedWatcher>,
    /// The Zarr stores that are watched, which would be walked for each chunk if they were added again.
    stores: HashSet<PathBuf>,
    has_warned: bool,
}

impl Events {
    pub fn new(root: &Path, inbox: Arc<Inbox>) -> Self {
        let config = Config::default().with_event_kinds(EventKindMask::CORE | EventKindMask::ACCESS_CLOSE);
        let own_root = root.to_owned();
        let watcher = RecommendedWatcher::new(move |event| inbox.hear(&own_root, event), config);
        Self { watcher: watcher.inspect_err(|error| warn(root, error)).ok(), stores: HashSet::new(), has_warned: false }
    }

    pub fn watch(&mut self, folder: &Path, mode: RecursiveMode) {
        if (mode == RecursiveMode::NonRecursive || self.stores.insert(folder.into()))
            && let Some(Err(error)) = self.watcher.as_mut().map(|watcher| watcher.watch(folder, mode))
            && !std::mem::replace(&mut self.has_warned, true)
        {
            warn(folder, &error);
        }
    }

    /// If the root has gone, watches the nearest folder above it.
    pub fn await_return(&mut self, root: &Path) {
        if let Some(above) = root.ancestors().find(|folder| folder.is_dir()).filter(|folder| *folder != root) {
            self.watch(above, RecursiveMode::NonRecursive);
        }
    }

    /// Something happened to this path itself, so any store at or below it may be another now.
    pub fn renew(&mut self, path: &Path) {
        self.stores.retain(|store| !store.starts_with(path));
    }
}

fn warn(folder: &Path, error: &notify::Error) {
    tracing::warn!("changes in {} will be seen only by rescans, as it cannot be watched: {error}", folder.display());
}
