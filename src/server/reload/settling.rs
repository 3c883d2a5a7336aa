//! Says when changed files have settled. This is pure, and is handed the time.
//!
//! Nothing in a file tells whether its writer has finished, so a file is read once it has stood
//! still for a while. Files that change together are read together, so that a domain can move from
//! one to another without a gap.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// How long a file must stand still before it is read.
const SETTLING_TIME: Duration = Duration::from_millis(500);
/// After standing still for this long, a file is read even though others are still changing.
const LONGEST_WAIT: Duration = Duration::from_millis(700);

/// `F` is a file's fingerprint.
pub struct Settling<F> {
    seen: BTreeMap<PathBuf, F>,
    /// When each file last changed, came or went, if that has not been handed out yet.
    pending: BTreeMap<PathBuf, Instant>,
}

impl<F: PartialEq> Settling<F> {
    pub fn new() -> Self {
        Self {
            seen: BTreeMap::new(),
            pending: BTreeMap::new(),
        }
    }

    /// `files` are all that are there now.
    pub fn observe(&mut self, files: BTreeMap<PathBuf, F>, now: Instant) {
        for path in files.keys().chain(self.seen.keys()) {
            if files.get(path) != self.seen.get(path) {
                self.pending.insert(path.clone(), now);
            }
        }
        self.seen = files;
    }

    /// None if the file was not there at the last look.
    pub fn fingerprint(&self, path: &PathBuf) -> Option<&F> {
        self.seen.get(path)
    }

    /// The changed files that should be read now, with those that have gone.
    pub fn take_settled(&mut self, now: Instant) -> Vec<PathBuf> {
        let has_settled = |changed: &Instant| now.duration_since(*changed) >= SETTLING_TIME;
        let is_overdue = |changed: &Instant| now.duration_since(*changed) >= LONGEST_WAIT;
        if !self.pending.values().all(has_settled) && !self.pending.values().any(is_overdue) {
            return Vec::new();
        }
        let mut settled = Vec::new();
        for (path, changed) in std::mem::take(&mut self.pending) {
            if has_settled(&changed) {
                settled.push(path);
            } else {
                self.pending.insert(path, changed);
            }
        }
        settled
    }

    /// Every file, settled or not, with those that have gone.
    pub fn take_all(&mut self) -> Vec<PathBuf> {
        let mut paths: Vec<_> = std::mem::take(&mut self.pending).into_keys().collect();
        paths.extend(self.seen.keys().cloned());
        paths.sort();
        paths.dedup();
        paths
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Looks every 100 ms, and returns when each file was handed out. Each character of a history is
    /// a file's fingerprint at one look, where a space means that it is not there.
    fn handed_out(histories: &[(&str, &str)]) -> Vec<String> {
        let start = Instant::now();
        let mut settling = Settling::new();
        let mut handed_out = Vec::new();
        for look in 0..histories[0].1.len() {
            let now = start + Duration::from_millis(100) * look as u32;
            let files = histories
                .iter()
                .map(|(name, history)| (PathBuf::from(name), history.as_bytes()[look]))
                .filter(|(_, fingerprint)| *fingerprint != b' ');
            settling.observe(files.collect(), now);
            if look == 0 {
                settling.take_all();
            }
            for path in settling.take_settled(now) {
                handed_out.push(format!("{} at {look}", path.display()));
            }
        }
        handed_out
    }

    #[test]
    fn a_file_is_read_once_after_its_last_write() {
        assert_eq!(handed_out(&[("a", "0111122223333333333")]), ["a at 14"]);
    }

    #[test]
    fn a_file_that_is_deleted_and_written_again_is_never_missed() {
        assert_eq!(handed_out(&[("a", "0   1111111")]), ["a at 9"]);
        assert_eq!(handed_out(&[("a", "0          ")]), ["a at 6"]);
    }

    #[test]
    fn files_that_change_together_are_read_together() {
        let moved = [("a", "0111111111"), ("b", "   1111111")];
        assert_eq!(handed_out(&moved), ["a at 8", "b at 8"]);
    }

    #[test]
    fn a_file_that_never_settles_holds_up_no_other() {
        let busy = [("a", "0111111111"), ("b", "0123456789")];
        assert_eq!(handed_out(&busy), ["a at 8"]);
    }
}
