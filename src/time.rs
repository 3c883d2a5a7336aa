//! Time as whole microseconds, and the one place that reads the wall clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

/// A span, or an instant since the Unix epoch. Lua's doubles hold these exactly.
pub type Micros = u64;

pub const MILLISECOND: Micros = 1_000;
pub const SECOND: Micros = 1_000 * MILLISECOND;
pub const MINUTE: Micros = 60 * SECOND;
pub const HOUR: Micros = 60 * MINUTE;
pub const DAY: Micros = 24 * HOUR;

pub fn micros(duration: Duration) -> Micros {
    u64::try_from(duration.as_micros()).unwrap_or(u64::MAX)
}

/// Rounds up, so that a caller who waits this long has waited enough.
pub fn whole_seconds(span: Micros) -> u64 {
    span.div_ceil(SECOND)
}

pub fn timestamp(time: Micros) -> jiff::Timestamp {
    let timestamp = time
        .try_into()
        .ok()
        .and_then(|time| jiff::Timestamp::from_microsecond(time).ok());
    timestamp.unwrap_or(jiff::Timestamp::MAX)
}

/// The wall clock, or one that stands still until it is moved. Clones share their time.
#[derive(Clone, Debug, Default)]
pub struct Clock(Option<Arc<AtomicU64>>);

impl Clock {
    pub fn system() -> Self {
        Self(None)
    }

    pub fn manual(start: Micros) -> Self {
        Self(Some(Arc::new(AtomicU64::new(start))))
    }

    pub fn now(&self) -> Micros {
        match &self.0 {
            Some(time) => time.load(Ordering::Relaxed),
            None => SystemTime::UNIX_EPOCH.elapsed().map_or(0, micros),
        }
    }

    /// Moves a manual clock. The wall clock is left alone.
    pub fn set(&self, now: Micros) {
        if let Some(time) = &self.0 {
            time.store(now, Ordering::Relaxed);
        }
    }

    pub fn advance(&self, span: Micros) {
        self.set(self.now().saturating_add(span));
    }
}
