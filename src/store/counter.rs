//! A counter is a key together with the meter that reads it. Keeping the two in one value is what
//! stops a record from being read as two kinds of meter.

use serde::{Deserialize, Serialize};

use super::key::Key;
use crate::time::{Micros, UnixTime};

/// How a count changes with time. Tickets hold this, so a new variant goes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Meter {
    /// A level that drains by `count` every `period`.
    Bucket { count: u64, period: Micros },
    /// Starts again at each multiple of `length` since the epoch.
    Fixed { length: Micros },
    /// As `Fixed`, plus the part of the last window that a sliding one would still cover.
    Weighted { length: Micros },
    /// Starts again at each bound. The bounds give three periods, and the store's time picks one.
    Calendar { bounds: [UnixTime; 4] },
    /// Each amount leaves `length` after it came, or at most a sixtieth of that later.
    Sliding { length: Micros },
    /// As `Sliding`, but on the dot while there are few holders, and renewable.
    Slots { hold: Micros },
    /// A plain value that lapses `length` after it was last written. It is no amount of use, so one
    /// that is set during an outage never reaches Redis.
    Mark { length: Micros },
}

impl Meter {
    /// Whether it counts calls in flight, which their finishes take out again.
    pub fn is_slots(self) -> bool {
        matches!(self, Self::Slots { .. })
    }

    /// How long a slot is held, if it counts slots.
    pub fn hold(self) -> Option<Micros> {
        match self {
            Self::Slots { hold } => Some(hold),
            _ => None,
        }
    }

    /// How long an amount takes to drain, if it is a bucket.
    pub fn time_to_drain(self, amount: u64) -> Option<Micros> {
        let Self::Bucket { count, period } = self else {
            return None;
        };
        let time = u128::from(amount) * u128::from(period) / u128::from(count.max(1));
        Some(Micros::try_from(time).unwrap_or(Micros::MAX))
    }

    /// Whether its record holds a list of time slices after its three numbers.
    pub(super) fn has_slices(self) -> bool {
        match self {
            Self::Sliding { .. } | Self::Slots { .. } => true,
            Self::Bucket { .. }
            | Self::Fixed { .. }
            | Self::Weighted { .. }
            | Self::Calendar { .. }
            | Self::Mark { .. } => false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Counter {
    pub key: Key,
    pub meter: Meter,
}

/// What a record that accompanies a counter is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Set while `block_for` keeps the caller out.
    Block { length: Micros },
    /// What finished calls have used, without the calls whose outcome is unknown.
    Settled,
    /// The part of the count that lies above the quota.
    Overage,
    /// How many callers have used a fair limit within `length`.
    Sharers { length: Micros },
    /// Set while a caller is among those sharers.
    Seen { length: Micros },
    /// The estimates of the calls that have not finished yet.
    InFlight { length: Micros },
    /// All use of a fair rate, including what heavy callers settled above their estimates.
    Total,
    /// What one sharer of a fair rate has asked for, refused calls included.
    Asked,
    /// The largest call that a light caller of a fair rate has tried lately.
    Largest { length: Micros },
    /// Set once the event for this threshold of a quota has been raised in this period.
    Announced { threshold: u64 },
}

impl Counter {
    /// The record that accompanies this one in a role. It is on the same shard, so one script
    /// call reaches both. The tags are part of the stored format.
    pub fn companion(self, role: Role) -> Self {
        let Self { key, meter } = self;
        let (key, meter) = match role {
            Role::Block { length } => (key.tagged(1), Meter::Mark { length }),
            Role::Settled => (key.tagged(2), meter),
            Role::Overage => (key.tagged(3), meter),
            Role::Sharers { length } => (key.tagged(4), Meter::Sliding { length }),
            Role::Seen { length } => (key.tagged(5), Meter::Mark { length }),
            Role::InFlight { length } => (key.tagged(6), Meter::Slots { hold: length }),
            Role::Total => (key.tagged(7), meter),
            Role::Largest { length } => (key.tagged(8), Meter::Mark { length }),
            Role::Asked => (key.tagged(9), meter),
            Role::Announced { threshold } => (key.numbered(threshold.saturating_add(1)), meter),
        };
        Self { key, meter }
    }
}
