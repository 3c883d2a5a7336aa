//! Where a replica's rules come from: its files, or a management server.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::signal::unix::Signal;

use super::files::{PolicyFiles, Trigger};
use super::versions::Reload;
use crate::compat::{DescriptorSettings, Ruleset, Xds, XdsSettings};
use crate::policy::Files;

pub enum Origin {
    Files {
        files: Arc<Mutex<PolicyFiles>>,
        hangup: Signal,
    },
    Xds(Box<Xds>),
}

/// Whether a replica may start without any domain.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EmptyStart {
    Allowed,
    Refused,
}

impl Origin {
    /// Also returns the first rules. `hangup` makes it read the files at once.
    pub fn files(
        files: Files,
        settings: DescriptorSettings,
        empty_start: EmptyStart,
        hangup: Signal,
    ) -> Result<(Self, Ruleset), String> {
        let path = files.path.clone();
        let (files, mut rules) = PolicyFiles::open(files, settings)?;
        if empty_start == EmptyStart::Refused {
            rules = rules
                .unless_empty(&path)
                .map_err(|error| error.to_string())?;
        }
        let files = Arc::new(Mutex::new(files));
        Ok((Self::Files { files, hangup }, rules))
    }

    /// Also returns the first rules, and waits for them unless the start may be empty.
    pub async fn xds(
        xds: XdsSettings,
        settings: DescriptorSettings,
        empty_start: EmptyStart,
    ) -> (Self, Ruleset) {
        let mut xds = Box::new(Xds::new(xds, settings.clone()));
        if empty_start == EmptyStart::Allowed {
            return (Self::Xds(xds), Ruleset::awaited(settings));
        }
        loop {
            match xds.next().await {
                Ok(rules) => return (Self::Xds(xds), rules),
                Err(cause) => {
                    tracing::error!(
                        cause,
                        "the xDS server's policy is rejected; waiting for another"
                    );
                }
            }
        }
    }

    /// Waits for the next change.
    pub async fn next(&mut self) -> Reload {
        match self {
            Self::Files { files, hangup } => next_from_files(files, hangup).await,
            Self::Xds(xds) => xds.next().await.map_or_else(Reload::failed, Reload::of),
        }
    }
}

async fn next_from_files(files: &Arc<Mutex<PolicyFiles>>, hangup: &mut Signal) -> Reload {
    loop {
        let trigger = match tokio::time::timeout(PolicyFiles::LOOK_PERIOD, hangup.recv()).await {
            Ok(_) => Trigger::Signal,
            Err(_) => Trigger::Timer,
        };
        // This thread also accepts connections, so it must not wait for a disk or a large policy.
        let files = files.clone();
        match tokio::task::spawn_blocking(move || files.lock().look(trigger)).await {
            Ok(Some(reload)) => return reload,
            Ok(None) => {}
            Err(error) => return Reload::failed(error.to_string()),
        }
    }
}
