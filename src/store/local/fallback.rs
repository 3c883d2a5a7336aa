//! Decides calls while Redis cannot answer.
//!
//! The fallback keeps a copy of the counts that Redis last showed. During an outage it applies
//! operations to that copy, with every amount multiplied by the number of replicas. Each replica
//! then admits its share of what a limit had left, and together they admit about the whole.

use super::backlog::{Backlog, HICCUP};
use crate::store::apply::Cell;
use crate::store::counter::{Counter, Meter};
use crate::store::error::StoreError;
use crate::store::memory::Counters;
use crate::store::operation::Operation;
use crate::store::outcome::Outcome;
use crate::time::{SECOND, StoreTime, UnixTime};

pub struct Fallback {
    counters: Counters,
    pub backlog: Backlog,
}

/// How long the fallback holds a call's slots.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SlotHold {
    /// For as long as the limit says.
    Full,
    /// For a second at most, because the call's finish may never reach this fallback.
    Brief,
}

impl Fallback {
    pub fn new(max_keys: usize) -> Self {
        Self {
            counters: Counters::new(max_keys),
            backlog: Backlog::new(max_keys),
        }
    }

    /// Takes in the records that Redis has just shown.
    ///
    /// A count is not lowered while Redis may have yet to hear of calls that passed without it.
    /// Such a call joins the backlog only once its own batch has been answered, so any recent
    /// charge is assumed to be one.
    pub fn remember(&self, records: Vec<(Counter, Cell)>, now: StoreTime) {
        let now = now.unix();
        self.counters.copy(records, now, |counter, last_charged| {
            now <= last_charged + HICCUP || self.backlog.has_debt(counter)
        });
    }

    /// Applies an operation as one of so many `replicas`.
    pub fn apply(
        &self,
        operation: &Operation,
        replicas: u64,
        slot_hold: SlotHold,
        clock: impl FnOnce() -> UnixTime,
    ) -> Result<Outcome, StoreError> {
        let mut operation = operation.clone();
        if slot_hold == SlotHold::Brief {
            for charge in operation.charges_mut().since_mut(0) {
                if let Meter::Slots { hold } = &mut charge.counter.meter {
                    *hold = SECOND.min(*hold);
                }
            }
        }
        let mut outcome = self.counters.apply(&operation, replicas.max(1), clock)?;
        for reading in &mut outcome.readings {
            reading.local = true;
        }
        Ok(outcome)
    }

    /// Puts right a call that the fallback admitted: here at once, and in Redis when it is back.
    pub fn correct(
        &self,
        operation: &Operation,
        replicas: u64,
        clock: impl FnOnce() -> UnixTime,
    ) -> Result<Outcome, StoreError> {
        let outcome = self.apply(operation, replicas, SlotHold::Full, clock)?;
        if outcome.is_admitted() {
            self.backlog.record_debt(operation, &outcome);
        }
        Ok(outcome)
    }
}
