//! Changes a limit's count without deciding anything: a finish's correction, a charge or a refund.

use super::fair;
use super::gate::lower_overage;
use super::status::{AppliedLimit, LimitStatus};
use crate::policy::{Allowance, AttributeId, Kind, Limit, WindowStyle};
use crate::store::{Action, Charge, ChargeId, Charges, Counter, Formula, Outcome, Role};
use crate::time::StoreTime;

pub struct Amendment<'p> {
    /// Its amount is how much is added or returned.
    pub applied: AppliedLimit<'p>,
    pub change: Change,
    /// What the call's check took, or 0 if it had none.
    pub estimate: u64,
    /// The caller's own counter, if the limit is a fair rate.
    pub sharer: Option<Counter>,
}

#[derive(Clone, Copy)]
pub enum Change {
    Charge,
    Refund,
    /// The call used more than the estimate that was counted at this time.
    AboveEstimate(StoreTime),
    BelowEstimate(StoreTime),
}

impl Change {
    fn action(self) -> Action {
        match self {
            Self::Charge => Action::Add,
            Self::Refund => Action::Refund,
            Self::AboveEstimate(at) => Action::TopUp { at },
            Self::BelowEstimate(at) => Action::TakeBack { at },
        }
    }

    fn adds(self) -> bool {
        match self {
            Self::Charge | Self::AboveEstimate(_) => true,
            Self::Refund | Self::BelowEstimate(_) => false,
        }
    }
}

/// An amendment, and where the charge that gives its status is in its operation.
#[derive(Debug)]
pub struct LoweredAmendment<'p> {
    applied: AppliedLimit<'p>,
    count: ChargeId,
}

impl<'p> Amendment<'p> {
    pub fn lower(self, charges: &mut Charges) -> LoweredAmendment<'p> {
        let Self {
            mut applied,
            change,
            ..
        } = self;
        let first = charges.len();
        let action = change.action();
        let ceiling = applied.allowance.ceiling();
        let mut charge = Charge::new(applied.counter, action, applied.amount, ceiling);
        if change.adds() {
            bound_debt_if_shared(&mut charge, applied.limit, applied.allowance);
        }

        let count = if applied.limit.fair.is_empty() {
            charges.push(charge)
        } else {
            self.lower_fair_rate(charge, charges)
        };
        lower_overage(applied.allowance, count, action, charges);
        // Use that has been refunded must not go on counting towards a block.
        if matches!(change, Change::Refund) && applied.limit.outcome.is_some() {
            let settled = applied.counter.companion(Role::Settled);
            charges.push(Charge::new(settled, action, applied.amount, 0));
        }
        applied.classify(charges.since_mut(first));

        // A status tells what was added, since only that can cross a quota's threshold.
        if !change.adds() {
            applied.amount = 0;
        }
        LoweredAmendment { applied, count }
    }

    /// Returns the charge on the total, which holds all use. `fair.rs` explains the buckets.
    fn lower_fair_rate(&self, charge: Charge, charges: &mut Charges) -> ChargeId {
        let mut formula = Formula::Constant;
        if let Some(own) = self.sharer {
            let light =
                fair::amend_own_buckets(&self.applied, own, self.estimate, charge.action, charges);
            if self.change.adds() {
                formula = Formula::OnlyIf(light);
            }
        }
        // Light callers wait for the limit's own bucket, so no one caller may leave it deep in debt.
        let mut on_limits_bucket = charge.with_formula(formula);
        if self.change.adds() {
            bound_debt(
                &mut on_limits_bucket,
                self.applied.limit,
                self.applied.allowance,
            );
        }
        charges.push(on_limits_bucket);
        let counter = charge.counter.companion(Role::Total);
        charges.push(Charge { counter, ..charge })
    }
}

impl<'p> LoweredAmendment<'p> {
    pub fn raise(&self, outcome: &Outcome) -> LimitStatus<'p> {
        LimitStatus::new(&self.applied, &outcome.reading(self.count))
    }
}

/// Whether different callers use the same count, so that one's debt would be everybody's.
fn is_shared(limit: &Limit) -> bool {
    let names_no_caller = |id: &AttributeId| {
        matches!(
            *id,
            AttributeId::ROUTE | AttributeId::METHOD | AttributeId::PATH | AttributeId::PLAN
        )
    };
    let is_fair_among_tenants = limit.fair.contains(&AttributeId::TENANT);
    limit.capacity || is_fair_among_tenants || limit.per.iter().all(names_no_caller)
}

/// A shared limit owes one period at most. A caller's own limit owes the whole amount.
pub fn bound_debt_if_shared(charge: &mut Charge, limit: &Limit, allowance: Allowance) {
    if is_shared(limit) {
        bound_debt(charge, limit, allowance);
    }
}

/// Keeps the debt that a charge can leave to one period of its limit.
fn bound_debt(charge: &mut Charge, limit: &Limit, allowance: Allowance) {
    match allowance.kind {
        Kind::Rate { .. } => {
            // One call can do no more than fill the bucket.
            charge.amount = charge.amount.min(charge.ceiling.max(allowance.count));
            // Calls that wait for their turn are in the bucket too, and are no debt.
            let waiting = allowance.ceiling_with_delay(limit.max_delay) - charge.ceiling;
            *charge = charge.with_max_debt(Some(waiting + allowance.count));
        }
        // Its count goes on weighing on the next period.
        Kind::Window {
            style: WindowStyle::Weighted,
            ..
        } => charge.max_debt = Some(0),
        // These forget their count after one period anyway.
        Kind::Window { .. } | Kind::Quota { .. } => {}
        Kind::Concurrent { .. } | Kind::Utilisation | Kind::Deny => {}
    }
}
