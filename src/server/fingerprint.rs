//! Notices that files have changed. Looking at them, instead of asking to be told, works through
//! Kubernetes' swapped links, editors' renames and network mounts alike.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::SystemTime;

/// For each file that is there: its inode, its length, and when it was last written.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct FileFingerprint(Vec<(PathBuf, u64, u64, Option<SystemTime>)>);

impl FileFingerprint {
    pub fn of(files: impl IntoIterator<Item = PathBuf>) -> Self {
        let stamps = files.into_iter().filter_map(|path| {
            let file = path.metadata().ok()?;
            Some((path, file.ino(), file.len(), file.modified().ok()))
        });
        Self(stamps.collect())
    }
}
