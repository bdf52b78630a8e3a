//! A list of the temporary files and folders, for an exit that cannot unwind.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

static LISTED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Keeps a path on the list until it is dropped.
pub(super) struct Listed(PathBuf);

impl Listed {
    pub fn new(path: &Path) -> Listed {
        LISTED
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push(path.into());
        Listed(path.into())
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        LISTED
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .retain(|path| *path != self.0);
    }
}

/// It never waits, so it may be called again by an allocation that fails inside it.
pub fn remove_temporaries() {
    for path in LISTED.try_lock().iter().flat_map(|listed| listed.iter()) {
        _ = std::fs::remove_file(path).or_else(|_| std::fs::remove_dir_all(path));
    }
}
