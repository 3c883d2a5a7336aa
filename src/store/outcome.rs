//! What came of an operation.

use super::charge::ChargeId;
use super::counter::Meter;
use super::error::StoreError;
use crate::time::{Micros, StoreTime};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// This alone says whether a call passes. The readings only explain it.
    pub verdict: Verdict,
    /// When the operation was applied. Across shards, it is the earliest of their times.
    pub now: StoreTime,
    /// One for each charge, in order.
    pub readings: Vec<Reading>,
    /// Why some or all of the readings come from the fallback.
    pub fault: Option<StoreError>,
    /// It is a refusal that Redis gave a moment ago, repeated by the refusal cache.
    pub is_cached: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Admitted,
    /// A check was refused. `by` is the first charge that can refuse and did not fit.
    Refused {
        by: ChargeId,
    },
    /// A settlement's ticket was finished before.
    Repeated,
    /// A settlement's ticket is too old.
    Expired,
}

/// A counter just after its charge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    /// Whether the charge fitted, before anything was counted.
    pub fits: bool,
    /// The charge's amount and ceiling, once its formula was applied.
    pub amount: u64,
    pub ceiling: u64,
    /// Whether the charge's action was carried out.
    pub applied: bool,
    pub used: u64,
    /// What a window counted in the period before this one.
    pub previous: u64,
    /// If the charge did not fit, how long until it would. Otherwise, until more room appears.
    pub reset: Micros,
    /// How long until a bucket has drained, or the newest amount has left a log.
    pub until_empty: Micros,
    /// The time of the node that holds the counter. A correction of this charge must name it.
    pub at: StoreTime,
    /// It comes from the fallback: this replica's share of the count.
    pub local: bool,
}

impl Reading {
    /// How long until a bucket is down to a level. Other meters give 0.
    pub fn time_until_drained_to(&self, meter: Meter, level: u64) -> Micros {
        if self.used <= level {
            return 0;
        }
        let rest = meter.time_to_drain(level);
        rest.map_or(0, |rest| self.until_empty.saturating_sub(rest))
    }

    /// The reading of a counter that nobody has looked at.
    pub(super) fn blank(at: StoreTime) -> Self {
        Self {
            fits: false,
            amount: 0,
            ceiling: 0,
            applied: false,
            used: 0,
            previous: 0,
            reset: 0,
            until_empty: 0,
            at,
            local: false,
        }
    }
}

impl Outcome {
    pub fn is_admitted(&self) -> bool {
        self.verdict == Verdict::Admitted
    }

    /// The reading of a charge of the operation that this is the outcome of.
    pub fn reading(&self, charge: ChargeId) -> Reading {
        let reading = self.readings.get(charge.index()).copied();
        reading.unwrap_or(Reading::blank(self.now))
    }
}
