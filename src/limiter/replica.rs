//! What all of a process's limiters share, and what outlives a change of policy.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Mutex, RwLock};
use tokio::sync::Semaphore;

use crate::engine::{Notice, Serial};
use crate::policy::Overrides;
use crate::store::{Counters, Cursor, DEFAULT_MAX_KEYS};
use crate::telemetry::Metrics;

pub const DEFAULT_MAX_HELD: usize = 10_000;

const MAX_NOTICES: usize = 200_000;

#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    /// The most counters in memory.
    pub max_keys: usize,
    /// The most gateway calls that wait for their turn at once.
    pub max_held: usize,
}

impl Default for Bounds {
    fn default() -> Self {
        Self { max_keys: DEFAULT_MAX_KEYS, max_held: DEFAULT_MAX_HELD }
    }
}

pub struct Replica {
    pub metrics: Metrics,
    pub(super) overrides: RwLock<Overrides>,
    pub(super) settings_cursor: tokio::sync::Mutex<Option<Cursor>>,
    notices: Mutex<Vec<Notice>>,
    /// Enforces this replica's share of the limits while the store cannot.
    pub(super) fallback: Counters,
    pub(super) seats: Semaphore,
    pub(super) id: u64,
    max_held: usize,
    tickets_issued: AtomicU64,
}

impl Replica {
    pub fn new(bounds: Bounds) -> io::Result<Self> {
        let max_held = bounds.max_held.min(Semaphore::MAX_PERMITS);
        Ok(Self {
            metrics: Metrics::new()?,
            overrides: RwLock::default(),
            settings_cursor: Default::default(),
            notices: Mutex::default(),
            fallback: Counters::new(bounds.max_keys),
            seats: Semaphore::new(max_held),
            id: getrandom::u64().map_err(io::Error::other)?,
            max_held,
            tickets_issued: AtomicU64::new(0),
        })
    }

    pub fn held_calls(&self) -> usize {
        self.max_held - self.seats.available_permits()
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

    pub(super) fn next_serial(&self) -> Serial {
        Serial { issuer: self.id, number: self.tickets_issued.fetch_add(1, Ordering::Relaxed) }
    }
}
