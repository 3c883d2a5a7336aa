//! Spans and instants in whole microseconds, and the one place that reads the wall clock.
//!
//! A span is a plain number, [`Micros`]. An instant has one of three types, by whose clock it is:
//!
//! | Type | Comes from | Good for |
//! |---|---|---|
//! | [`StoreTime`] | The store's answer to an operation | Finding again what that operation counted |
//! | [`EstimatedTime`] | This replica's estimate of the store's clock | Picking a period, and expiring settings |
//! | [`UnixTime`] | Anywhere: a calendar, a log, the wall clock | Comparing and showing |

use std::ops::{Add, Sub};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// A span of time. Lua's doubles hold these exactly.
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

/// An instant. Its arithmetic saturates, since clocks can step back.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct UnixTime(u64);

impl UnixTime {
    pub const EPOCH: Self = Self(0);
    pub const MAX: Self = Self(u64::MAX);

    pub const fn from_micros(since_epoch: Micros) -> Self {
        Self(since_epoch)
    }

    pub const fn as_micros(self) -> Micros {
        self.0
    }

    /// The span from an earlier instant to this one, or 0 if that instant is later.
    pub fn since(self, earlier: Self) -> Micros {
        self.0.saturating_sub(earlier.0)
    }

    /// The span between two instants, for where the clock may have stepped back between them.
    pub fn distance(self, other: Self) -> Micros {
        self.0.abs_diff(other.0)
    }

    pub fn timestamp(self) -> jiff::Timestamp {
        let micros = i64::try_from(self.0).unwrap_or(i64::MAX);
        jiff::Timestamp::from_microsecond(micros).unwrap_or(jiff::Timestamp::MAX)
    }
}

/// An instant before 1970 becomes the epoch.
impl From<jiff::Timestamp> for UnixTime {
    fn from(timestamp: jiff::Timestamp) -> Self {
        Self(u64::try_from(timestamp.as_microsecond()).unwrap_or(0))
    }
}

impl Add<Micros> for UnixTime {
    type Output = Self;

    fn add(self, span: Micros) -> Self {
        Self(self.0.saturating_add(span))
    }
}

impl Sub<Micros> for UnixTime {
    type Output = Self;

    fn sub(self, span: Micros) -> Self {
        Self(self.0.saturating_sub(span))
    }
}

/// The instant at which a store applied an operation, by that store's own clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StoreTime(UnixTime);

impl StoreTime {
    /// Only a store calls this, with the time by which it counts.
    pub const fn read_by_store(time: UnixTime) -> Self {
        Self(time)
    }

    pub const fn unix(self) -> UnixTime {
        self.0
    }
}

impl Add<Micros> for StoreTime {
    type Output = Self;

    fn add(self, span: Micros) -> Self {
        Self(self.0 + span)
    }
}

/// What a replica takes the store's clock to show. It may be off by a round trip, so it cannot
/// name the instant at which something was counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EstimatedTime(UnixTime);

impl EstimatedTime {
    pub const fn new(time: UnixTime) -> Self {
        Self(time)
    }

    pub const fn unix(self) -> UnixTime {
        self.0
    }
}

/// The wall clock, or one that stands still until it is moved. Clones share their time.
#[derive(Clone, Debug, Default)]
pub struct Clock(Option<Arc<AtomicU64>>);

impl Clock {
    pub fn system() -> Self {
        Self(None)
    }

    pub fn manual(start: UnixTime) -> Self {
        Self(Some(Arc::new(AtomicU64::new(start.0))))
    }

    pub fn now(&self) -> UnixTime {
        match &self.0 {
            Some(time) => UnixTime(time.load(Ordering::Relaxed)),
            None => UnixTime(SystemTime::UNIX_EPOCH.elapsed().map_or(0, micros)),
        }
    }

    /// Moves a manual clock. The wall clock is left alone.
    pub fn set(&self, now: UnixTime) {
        if let Some(time) = &self.0 {
            time.store(now.0, Ordering::Relaxed);
        }
    }

    pub fn advance(&self, span: Micros) {
        self.set(self.now() + span);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_that_stepped_back_gives_no_negative_span() {
        let earlier = UnixTime::from_micros(HOUR);
        let later = earlier + SECOND;
        assert_eq!(later.since(earlier), SECOND);
        assert_eq!(earlier.since(later), 0);
        assert_eq!(earlier - DAY, UnixTime::EPOCH);
    }

    #[test]
    fn an_instant_past_the_calendar_becomes_its_last() {
        assert_eq!(UnixTime::MAX.timestamp(), jiff::Timestamp::MAX);
    }
}
