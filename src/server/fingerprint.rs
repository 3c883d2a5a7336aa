//! Notices that a file has changed. Looking at it, instead of asking to be told, works through
//! Kubernetes' swapped links, editors' renames and network mounts alike.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Differs after any change to a file. A file that cannot be found has the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FileFingerprint {
    inode: u64,
    length: u64,
    /// The inode's time of change, in seconds and nanoseconds. Unlike the time of modification, it
    /// cannot be put back by a tool that copies files, and it moves when permissions are mended.
    changed: (i64, i64),
}

impl FileFingerprint {
    pub fn of(path: &Path) -> Self {
        let Ok(file) = path.metadata() else {
            return Self::default();
        };
        Self {
            inode: file.ino(),
            length: file.len(),
            changed: (file.ctime(), file.ctime_nsec()),
        }
    }
}
