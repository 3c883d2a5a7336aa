//! One limit as it applies to one call: before the store has answered, and after.

use std::cmp::Reverse;

use crate::policy::{Allowance, Kind, Limit};
use crate::store::{Charge, ChargeClass, Counter, Key, Reading};
use crate::time::{Micros, StoreTime};

#[derive(Clone, Copy, Debug)]
pub(super) struct AppliedLimit<'p> {
    pub limit: &'p Limit,
    /// What the limit allows this caller, after plans and overrides.
    pub allowance: Allowance,
    pub counter: Counter,
    /// What the call adds to the count if it passes.
    pub amount: u64,
    /// The descriptors whose keys the limit reads, one bit each.
    pub descriptors: u64,
}

impl AppliedLimit<'_> {
    /// Tells the store what these charges of the limit protect.
    pub fn classify(&self, charges: &mut [Charge]) {
        let class = if self.limit.capacity {
            ChargeClass::Capacity
        } else if matches!(self.allowance.kind, Kind::Quota { .. }) {
            ChargeClass::Quota
        } else {
            ChargeClass::Plain
        };
        for charge in charges {
            charge.class = class;
        }
    }
}

/// What a call's finish needs to know about a limit, beyond its counter and its amount.
#[derive(Clone, Copy, Debug)]
pub(super) struct Unfinished {
    /// The caller's own counter of a fair limit.
    pub sharer: Option<Key>,
    /// The length of the limit's record of calls in flight, if the amount was added to that.
    pub in_flight: Option<Micros>,
}

/// Where the caller stands with one limit.
#[derive(Clone, Debug)]
pub struct LimitStatus<'p> {
    pub limit: &'p Limit,
    pub allowance: Allowance,
    /// The descriptors whose keys the limit reads, one bit each.
    pub descriptors: u64,
    /// What this call adds to the count if it passes.
    pub amount: u64,
    /// The allowance's size, or more if it was earned.
    pub size: u64,
    pub used: u64,
    pub remaining: u64,
    /// How long until more room appears or, if the limit refused, until it is worth trying again.
    pub reset: Micros,
    pub refused: bool,
    /// It was counted by this replica's fallback, because the store failed.
    pub local: bool,
    pub(super) counter: Counter,
    pub(super) counted_at: StoreTime,
    /// Set if the call's finish has work to do on this limit.
    pub(super) unfinished: Option<Unfinished>,
}

impl<'p> LimitStatus<'p> {
    pub(super) fn new(applied: &AppliedLimit<'p>, reading: &Reading) -> Self {
        let mut size = applied.allowance.size();
        if applied.limit.earn.is_some() {
            size = size.max(reading.ceiling);
        }
        Self {
            limit: applied.limit,
            allowance: applied.allowance,
            descriptors: applied.descriptors,
            amount: applied.amount,
            size,
            used: reading.used,
            remaining: size.min(reading.ceiling).saturating_sub(reading.used),
            reset: reading.reset,
            refused: false,
            local: reading.local,
            counter: applied.counter,
            counted_at: reading.at,
            unfinished: None,
        }
    }

    /// How many the limit's period allows.
    pub fn count(&self) -> u64 {
        if self.limit.earn.is_some() {
            self.size
        } else {
            self.allowance.count
        }
    }

    /// Whether a soft threshold, or the quota itself, has been reached and calls still pass.
    pub fn warns(&self) -> bool {
        let lowest_threshold = self.limit.soft.first().map(|share| share.of(self.size));
        let is_past_threshold = lowest_threshold.is_some_and(|threshold| self.used >= threshold);
        let is_in_overage = self.allowance.overage() > 0 && self.used >= self.size;
        !self.refused && (is_past_threshold || is_in_overage)
    }

    /// The one to report where there is room for only one: a limit that refused, or else the one
    /// with the least left. Between equals, it is the one that resets last.
    pub fn tightest<'s>(statuses: impl Iterator<Item = &'s Self>) -> Option<&'s Self> {
        statuses.min_by_key(|status| {
            let left = (!status.refused).then_some(status.remaining);
            (left, Reverse(status.reset))
        })
    }
}
