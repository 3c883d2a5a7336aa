//! Keeps a running replica on the policy in its files.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::signal::unix::Signal;

use super::Server;
use super::fingerprint::FileFingerprint;
use crate::compat::{DescriptorSettings, Ruleset};
use crate::policy::{Files, PolicyError, Source};

/// A change is taken once it has stood for one of these.
const LOOK_PERIOD: Duration = Duration::from_millis(200);
/// A file that has lost its end may still be being written, and must stand for longer.
const CUT_SHORT_WAIT: Duration = Duration::from_secs(10);

pub struct PolicyFiles {
    files: Files,
    /// What the running policy was made from.
    sources: Arc<Vec<Source>>,
    /// Of the last attempt, whatever came of it.
    tried: FileFingerprint,
}

enum Reading {
    Unchanged,
    Changed(Vec<Source>, Ruleset),
    CutShort,
}

impl PolicyFiles {
    pub fn open(
        files: Files,
        settings: DescriptorSettings,
    ) -> Result<(Self, Ruleset), PolicyError> {
        let tried = FileFingerprint::of(files.list()?);
        let sources = Arc::new(files.read()?);
        let policy = Ruleset::compile(&sources, settings)?;
        Ok((
            Self {
                files,
                sources,
                tried,
            },
            policy,
        ))
    }

    /// Reloads when the files have changed, and at once on the signal.
    pub async fn follow(mut self, server: &Server, mut hangup: Signal) {
        let (mut seen, mut since, mut cut_short) = (self.tried.clone(), Instant::now(), false);
        loop {
            let signalled = tokio::time::timeout(LOOK_PERIOD, hangup.recv())
                .await
                .is_ok();
            let stamp = FileFingerprint::of(self.files.list().unwrap_or_default());
            let has_stood = std::mem::replace(&mut seen, stamp.clone()) == stamp;
            if !has_stood {
                since = Instant::now();
            }
            let has_waited = since.elapsed() > CUT_SHORT_WAIT;
            if signalled || (has_stood && (stamp != self.tried || (cut_short && has_waited))) {
                self.tried = stamp;
                cut_short = self.reload(server, signalled, has_waited).await;
            }
        }
    }

    /// Returns whether it is waiting to see if a shortened file grows again.
    async fn reload(&mut self, server: &Server, signalled: bool, has_waited: bool) -> bool {
        let (files, earlier, running) = (
            self.files.clone(),
            self.sources.clone(),
            server.control().deciders(),
        );
        let reading = tokio::task::spawn_blocking(move || {
            let sources = files.read()?;
            if sources == *earlier {
                return Ok(Reading::Unchanged);
            }
            let policy = Ruleset::compile(&sources, running.descriptors.rules().settings.clone())?
                .unless_empty(&files.path)?;
            // A lone `domain:` is a whole file to envoyproxy/ratelimit, but half of one of weir's.
            if let Some(bare) = policy.descriptors.domains().find(|tree| {
                tree.rules.is_empty()
                    && running
                        .limiter
                        .policy()
                        .domain(tree.name.as_bytes())
                        .is_some()
            }) {
                return Err(PolicyError::about(
                    &files.path,
                    format!("domain `{}` has lost its `limits`", bare.name),
                ));
            }
            let cut = sources.iter().find_map(|source| {
                earlier
                    .iter()
                    .find_map(|earlier| Some((source, Cut::of(source, earlier)?)))
            });
            match cut {
                Some((source, Cut::InLine)) if !signalled => Err(source.error(
                    "it breaks off in the middle of a line of the last version; SIGHUP takes it",
                )),
                Some((_, Cut::AfterLine)) if !(signalled || has_waited) => Ok(Reading::CutShort),
                _ => Ok(Reading::Changed(sources, policy)),
            }
        });
        match reading
            .await
            .map_err(|error| error.to_string())
            .and_then(|reading| reading.map_err(|error| error.to_string()))
        {
            Ok(Reading::Unchanged) => server.keep_policy(None),
            Ok(Reading::Changed(sources, policy)) => {
                self.sources = Arc::new(sources);
                server.set_policy(policy);
            }
            Ok(Reading::CutShort) => {
                let wait = CUT_SHORT_WAIT.as_secs();
                server.keep_policy(Some(format!("a file has lost its end, and may be half-written; it is taken after {wait} s or on SIGHUP")));
                return true;
            }
            Err(cause) => server.keep_policy(Some(cause)),
        }
        false
    }
}

/// Where a file ends that is shorter than its last version and ends where that went on, as a file
/// does while it is being written.
enum Cut {
    InLine,
    AfterLine,
}

impl Cut {
    fn of(source: &Source, earlier: &Source) -> Option<Self> {
        let is_shorter = source.path == earlier.path && source.text.len() < earlier.text.len();
        let last = source
            .text
            .trim_end()
            .lines()
            .next_back()
            .filter(|_| is_shorter)?;
        let rest = earlier.text.get(earlier.text.rfind(last)? + last.len()..)?;
        match rest.trim_start_matches(' ').starts_with(['\r', '\n']) {
            _ if rest.trim().is_empty() => None,
            true => Some(Self::AfterLine),
            false => (!source.text.ends_with('\n')).then_some(Self::InLine),
        }
    }
}
