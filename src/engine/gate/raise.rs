//! Turns the readings of a gate's charges into a result for its limit.

use super::build::{Finish, Gate, Rule};
use super::lower::LoweredGate;
use crate::engine::refusal::{Cause, Refusal};
use crate::engine::status::{AppliedLimit, LimitStatus, Unfinished};
use crate::policy::{Kind, Share};
use crate::store::{Outcome, Reading};
use crate::time::{Micros, SECOND};

/// The wait for room that calls in flight hold, and may give back at any moment.
const SHORT_WAIT: Micros = SECOND;

/// What one limit made of a call.
pub struct GateResult<'p> {
    pub status: LimitStatus<'p>,
    /// Set if one of its charges refused the operation.
    pub refusal: Option<Refusal<'p>>,
    /// How long an admitted call must wait for its turn.
    pub delay: Micros,
}

impl<'p> LoweredGate<'p> {
    pub fn may_delay(&self) -> bool {
        self.gate.max_delay > 0
    }

    pub fn raise(&self, outcome: &Outcome) -> GateResult<'p> {
        let applied = &self.gate.applied;
        let count = outcome.reading(self.count);
        let total = self.fair_rate.map(|fair| outcome.reading(fair.total));
        let mut status = LimitStatus::new(applied, &count);
        if let Some(total) = total {
            let left_in_total = total.ceiling.saturating_sub(total.used);
            status.remaining = status.remaining.min(left_in_total);
        }

        if outcome.is_admitted() {
            status.unfinished = self.gate.unfinished();
            // A call's turn comes when the bucket has drained to its burst.
            let turn = count.time_until_drained_to(applied.counter.meter, status.size);
            return GateResult {
                status,
                refusal: None,
                delay: turn.min(self.gate.max_delay),
            };
        }

        let is_enforced = !matches!(self.gate.rule, Rule::Unbounded);
        let full = [Some(count), total]
            .into_iter()
            .flatten()
            .find(|reading| is_enforced && !reading.fits);
        // A block that this very call has started fitted, but holds from now on.
        let block = self.block.map(|block| outcome.reading(block));
        let block = block.filter(|block| block.used > 0);
        let cause = match (block, full) {
            (Some(block), _) if !block.fits => Some(Cause::Blocked),
            (_, Some(_)) => Some(self.cause(&count)),
            (_, None) => None,
        };
        let refusal = cause.map(|cause| {
            status.refused = true;
            status.reset = full.map_or(0, |full| self.wait_for_room(&full, outcome));
            if let Some(block) = block {
                status.remaining = 0;
                status.reset = status.reset.max(block.reset);
            }
            Refusal {
                cause,
                limit: Some(applied.limit),
                retry_after: (applied.amount <= count.ceiling).then_some(status.reset),
                detail: None,
            }
        });
        GateResult {
            status,
            refusal,
            delay: 0,
        }
    }

    fn cause(&self, count: &Reading) -> Cause {
        let AppliedLimit {
            limit,
            allowance,
            amount,
            ..
        } = self.gate.applied;
        if amount > count.ceiling {
            return Cause::TooLarge;
        }
        let holds_room_back =
            !limit.fair.is_empty() || limit.shed.iter().any(|share| *share != Share::ALL);
        let has_room_for_others = count.used + amount.max(1) <= allowance.ceiling();
        if limit.capacity || (holds_room_back && has_room_for_others) {
            return Cause::Shed;
        }
        match allowance.kind {
            Kind::Concurrent { .. } => Cause::Concurrency,
            Kind::Quota { .. } => Cause::Quota,
            Kind::Rate { .. } | Kind::Window { .. } => Cause::Rate,
            Kind::Utilisation => Cause::Shed,
            Kind::Deny => Cause::Blocked,
        }
    }

    /// How long to tell the caller to wait, given the reading that did not fit.
    fn wait_for_room(&self, full: &Reading, outcome: &Outcome) -> Micros {
        let applied = &self.gate.applied;
        let mut sure_wait = full.reset;
        if let Some(fair_rate) = &self.fair_rate {
            sure_wait = sure_wait.max(fair_rate.wait(applied, outcome));
        }
        if applied.counter.meter.is_slots() {
            return sure_wait.min(SHORT_WAIT);
        }

        let (Some(charge), Some(length)) = (self.in_flight, self.gate.in_flight) else {
            return sure_wait;
        };
        let in_flight = outcome.reading(charge);
        let shortfall = (full.used + full.amount.max(1)).saturating_sub(full.ceiling);
        if in_flight.used < shortfall {
            return sure_wait;
        }
        // Finishes may make the room at any moment. The longer none has come, the less likely that
        // is, so the wait grows with the age of the newest call in flight.
        let age = length.saturating_sub(in_flight.until_empty);
        sure_wait.min(age.max(SHORT_WAIT))
    }
}

impl Gate<'_> {
    /// What the ticket of an admitted call must hold for this limit, if anything.
    fn unfinished(&self) -> Option<Unfinished> {
        let sharer = match self.rule {
            Rule::FairSlots { own, .. } => Some(own.key),
            Rule::FairRate { own, .. } => own.map(|own| own.key),
            Rule::Unbounded | Rule::Plain { .. } | Rule::Earned { .. } => None,
        };
        match self.finish {
            Finish::Nothing | Finish::NeverComes => None,
            Finish::FreesSlots | Finish::Settles => Some(Unfinished {
                sharer,
                in_flight: self.in_flight,
            }),
        }
    }
}
