//! What all of a process's limiters share, and what outlives a change of policy.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, PoisonError};

use crossbeam_utils::sync::{ShardedLock, ShardedLockReadGuard, ShardedLockWriteGuard};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::engine::{Notice, Serial};
use crate::policy::Overrides;
use crate::store::{Cursor, SHARDS};
use crate::telemetry::{Activity, Metrics};

pub const DEFAULT_MAX_HELD: usize = 10_000;

const MAX_NOTICES: usize = 200_000;

pub struct Replica {
    pub metrics: Arc<Metrics>,
    pub activity: Activity,
    /// The refused tenants, with their domains, that the store has been told of lately.
    pub(super) known_refused: Mutex<foldhash::HashSet<(String, String)>>,
    /// Every call reads them, and with this lock readers on different cores do not meet.
    overrides: ShardedLock<Overrides>,
    pub(super) settings_cursor: tokio::sync::Mutex<Option<Cursor>>,
    notices: Mutex<Vec<Notice>>,
    reload_failure: Mutex<Option<String>>,
    /// A permit for each gateway call that may wait for its turn.
    pub(super) held: Semaphore,
    pub(super) id: u64,
    max_held: usize,
    tickets_issued: [AtomicU64; SHARDS],
}

impl Replica {
    /// At most `max_held` gateway calls wait for their turn at once.
    pub fn new(max_held: usize) -> io::Result<Self> {
        let max_held = max_held.min(Semaphore::MAX_PERMITS);

        Ok(Self {
            metrics: Arc::default(),
            activity: Activity::default(),
            known_refused: Mutex::default(),
            overrides: ShardedLock::new(Overrides::unloaded()),
            settings_cursor: Default::default(),
            notices: Mutex::default(),
            reload_failure: Mutex::default(),
            held: Semaphore::new(max_held),
            id: getrandom::u64().map_err(io::Error::other)?,
            max_held,
            tickets_issued: [const { AtomicU64::new(0) }; SHARDS],
        })
    }

    pub fn held_calls(&self) -> usize {
        self.max_held - self.held.available_permits()
    }

    /// Why the running policy is not the latest, if it is not.
    pub fn reload_failure(&self) -> Option<String> {
        self.reload_failure.lock().clone()
    }

    pub fn note_reload(&self, applied: bool, failure: Option<String>) {
        self.metrics.reloaded(applied, failure.is_some());
        *self.reload_failure.lock() = failure;
    }

    pub(super) fn overrides(&self) -> ShardedLockReadGuard<'_, Overrides> {
        self.overrides
            .read()
            .unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn overrides_mut(&self) -> ShardedLockWriteGuard<'_, Overrides> {
        self.overrides
            .write()
            .unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn post(&self, notice: Notice) {
        let mut notices = self.notices.lock();
        if notices.len() < MAX_NOTICES {
            notices.push(notice);
        } else {
            self.metrics.event("dropped");
        }
    }

    pub(super) fn take_notices(&self) -> Vec<Notice> {
        std::mem::take(&mut self.notices.lock())
    }

    pub(super) fn next_serial(&self, shard: usize) -> Serial {
        let number = self.tickets_issued[shard % SHARDS].fetch_add(1, Ordering::Relaxed);
        Serial {
            issuer: self.id,
            shard: shard as u8,
            number,
        }
    }
}
