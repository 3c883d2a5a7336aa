//! Charges that are applied together, all or none.

use super::charge::{Action, Charge, Charges, Effect, Formula};
use super::claim::Claim;
use super::counter::Meter;
use super::key::Key;
use super::outcome::Outcome;

/// The three kinds differ in what can refuse them: a charge that does not fit, a claim, or nothing.
/// They also differ in what becomes of them when Redis is slow or down; see `redis/reconcile.rs`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Work whose caller waits for the answer, and that is wanted now or never: a call's check,
    /// but also a charge, a refund, a reset or a look at usage.
    Check {
        charges: Charges,
        if_store_fails: IfStoreFails,
    },
    /// The finish or the renewal of a ticket, or use that a replica admitted by itself.
    Settlement { charges: Charges, claim: Claim },
    /// Gives back what an earlier check took.
    Correction { charges: Charges },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfStoreFails {
    /// This replica's share of each limit decides.
    UseFallback,
    Fail,
}

/// How much of an admitted check to give back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Undo {
    /// The call was refused after all, and a refused call uses nothing.
    Everything,
    /// The call may have passed, but nobody has the ticket that would free its slots.
    Slots,
}

impl Operation {
    /// A check that has no answer without the store.
    pub fn strict_check(charges: Charges) -> Self {
        Self::Check {
            charges,
            if_store_fails: IfStoreFails::Fail,
        }
    }

    pub fn charges(&self) -> &Charges {
        match self {
            Self::Check { charges, .. }
            | Self::Settlement { charges, .. }
            | Self::Correction { charges } => charges,
        }
    }

    pub(super) fn charges_mut(&mut self) -> &mut Charges {
        match self {
            Self::Check { charges, .. }
            | Self::Settlement { charges, .. }
            | Self::Correction { charges } => charges,
        }
    }

    pub(super) fn claim(&self) -> Option<&Claim> {
        match self {
            Self::Settlement { claim, .. } => Some(claim),
            Self::Check { .. } | Self::Correction { .. } => None,
        }
    }

    /// Whether it is skipped, where that can still be done, once its caller has stopped waiting.
    pub(super) fn has_deadline(&self) -> bool {
        match self {
            Self::Check { .. } => true,
            Self::Settlement { .. } | Self::Correction { .. } => false,
        }
    }

    pub(super) fn uses_fallback(&self) -> bool {
        match self {
            Self::Check { if_store_fails, .. } => *if_store_fails == IfStoreFails::UseFallback,
            Self::Settlement { .. } | Self::Correction { .. } => false,
        }
    }

    /// The key and the meter of each charge, and then a claim's ledger and lease, which have none.
    pub(super) fn keys(&self) -> impl Iterator<Item = (Key, Option<Meter>)> {
        let counters = self.charges().iter().map(|charge| charge.counter);
        let charged = counters.map(|counter| (counter.key, Some(counter.meter)));
        let claimed = self.claim().map(|claim| [claim.ledger, claim.lease]);
        charged.chain(claimed.into_iter().flatten().map(|key| (key, None)))
    }

    /// The shard of the claim, or else of the first charge.
    pub(super) fn shard(&self) -> usize {
        let first_key = self.charges().first().map(|charge| charge.counter.key);
        let ledger = self.claim().map(|claim| claim.ledger);
        ledger.or(first_key).map_or(0, Key::shard)
    }

    /// The correction that gives back what this check counted, if it counted anything.
    pub fn undo(&self, outcome: &Outcome, undo: Undo) -> Option<Self> {
        let Self::Check { charges, .. } = self else {
            return None;
        };
        // Every charge keeps its place, so that an overage still refers to its count.
        let mut undone = charges.empty_part();
        for (charge, reading) in charges.iter().zip(&outcome.readings) {
            let is_wanted = undo == Undo::Everything || charge.counter.meter.is_slots();
            let is_use = charge.action.effect() == Effect::Use && outcome.is_admitted();
            let (amount, formula) = match charge.formula {
                _ if !(is_wanted && is_use) => (0, Formula::Constant),
                // Other calls may have come since, so the overage is worked out anew.
                Formula::Overage { .. } => (charge.amount, charge.formula),
                _ if reading.applied => (reading.amount, Formula::Constant),
                _ => (0, Formula::Constant),
            };
            undone.push(Charge {
                action: Action::TakeBack { at: reading.at },
                amount,
                formula,
                max_debt: None,
                ..*charge
            });
        }
        let gives_back = undone.iter().any(|charge| charge.amount > 0);
        gives_back.then_some(Self::Correction { charges: undone })
    }
}
