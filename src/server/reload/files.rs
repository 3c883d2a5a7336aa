//! Reads a policy's files, at the start and whenever they have changed.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::settling::Settling;
use super::versions::{Contents, Reload, Versions};
use crate::compat::{DescriptorSettings, Ruleset};
use crate::policy::{Files, PolicyError, Source};
use crate::server::fingerprint::FileFingerprint;

/// Why the files are looked at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trigger {
    Timer,
    /// The operator says that the files are ready, so they need not settle.
    Signal,
}

pub struct PolicyFiles {
    files: Files,
    settling: Settling<FileFingerprint>,
    /// Each file as it was last read, whatever came of that.
    contents: Contents,
    versions: Versions,
    /// The folder could not be listed at the last look, and that has been reported.
    is_unlisted: bool,
}

impl PolicyFiles {
    /// With the time that a file takes to settle, this keeps a reload within a second.
    pub const LOOK_PERIOD: Duration = Duration::from_millis(100);

    /// Fails if any file has a mistake. There is no earlier version to keep, and a replica without
    /// one of its domains would let all of that domain's calls pass.
    pub fn open(files: Files, settings: DescriptorSettings) -> Result<(Self, Ruleset), String> {
        let mut opened = Self {
            files,
            settling: Settling::new(),
            contents: Contents::new(),
            versions: Versions::new(settings),
            is_unlisted: false,
        };
        opened.observe().map_err(|error| error.to_string())?;
        for path in opened.settling.take_all() {
            let source = Source::read(&path).map(Arc::new);
            opened.contents.insert(path, source);
        }
        let rules = opened.versions.start(&opened.contents)?;
        Ok((opened, rules))
    }

    /// Returns what has changed for the replica, if anything has. It blocks while it compiles.
    pub fn look(&mut self, trigger: Trigger) -> Option<Reload> {
        let was_unlisted = std::mem::take(&mut self.is_unlisted);
        if let Err(error) = self.observe() {
            self.is_unlisted = true;
            let is_news = !was_unlisted || trigger == Trigger::Signal;
            return is_news.then(|| Reload::failed(error.to_string()));
        }
        let paths = match trigger {
            Trigger::Timer => self.settling.take_settled(Instant::now()),
            Trigger::Signal => self.settling.take_all(),
        };
        if paths.is_empty() && !was_unlisted {
            return None;
        }
        for path in paths {
            self.read(path);
        }
        Some(self.versions.reload(&self.files.path, &self.contents))
    }

    fn observe(&mut self) -> Result<(), PolicyError> {
        let mut fingerprints = BTreeMap::new();
        for path in self.files.list()? {
            let fingerprint = FileFingerprint::of(&path);
            fingerprints.insert(path, fingerprint);
        }
        self.settling.observe(fingerprints, Instant::now());
        Ok(())
    }

    fn read(&mut self, path: PathBuf) {
        let Some(settled) = self.settling.fingerprint(&path) else {
            self.contents.remove(&path);
            return;
        };
        let source = Source::read(&path);
        if FileFingerprint::of(&path) != *settled {
            // A writer came between the look and the read. The next look starts the wait again.
            return;
        }
        // A file whose text is the same stays the same version.
        if let (Ok(new), Some(Ok(old))) = (&source, self.contents.get(&path))
            && *new == **old
        {
            return;
        }
        self.contents.insert(path, source.map(Arc::new));
    }
}
