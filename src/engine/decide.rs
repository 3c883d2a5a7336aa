//! Completes a planned decision from the store's readings.

use super::decision::{Cause, Decision, LimitStatus, Refusal};
use crate::policy::{Kind, Share};
use crate::store::{Formula, Group, Meter, Mode, Outcome, Reading, Verdict};
use crate::time::{Micros, SECOND};

pub fn decide(decision: &mut Decision<'_>, group: &Group, outcome: &Outcome) {
    read_statuses(decision, outcome);
    let mut refusals = Vec::new();
    for status in &mut decision.statuses {
        let (Some(charge), Some(reading)) = (
            group.charges.get(status.charge),
            outcome.readings.get(status.charge),
        ) else {
            continue;
        };
        if charge.terms.mode != Mode::Enforce {
            continue;
        }
        if outcome.verdict == Verdict::Admitted {
            // A call's turn comes when the bucket has drained to its burst.
            decision.delay = decision
                .delay
                .max(time_to_drain(status.meter, reading, status.size));
            continue;
        }
        let block = status
            .block
            .and_then(|index| outcome.readings.get(index))
            .filter(|block| block.used > 0);
        let cause = match block {
            Some(block) if !block.fits => Cause::Blocked,
            _ if !reading.fits => cause(status, reading),
            _ => continue,
        };
        let own_wait = match charge.terms.link {
            _ if reading.fits => 0,
            // By then the caller may be past its fair share.
            Formula::Otherwise(slack) => reading.reset.max(time_to_drain(
                status.meter,
                reading,
                slack.saturating_sub(status.amount.max(1)),
            )),
            _ => reading.reset,
        };
        status.reset = own_wait.max(block.map_or(0, |block| block.reset));
        status.remaining = if block.is_some() { 0 } else { status.remaining };
        status.refused = true;
        let retry_after = (status.amount <= reading.ceiling).then_some(status.reset);
        refusals.push(Refusal {
            cause,
            limit: Some(status.limit),
            retry_after,
            detail: None,
        });
    }

    // The caller's own limits are named before the service's, but the wait covers them all.
    let retry_after = refusals
        .iter()
        .try_fold(0, |longest, each| Some(each.retry_after?.max(longest)));
    let first = refusals.into_iter().rev().max_by_key(|each| {
        (
            each.cause != Cause::Shed,
            each.retry_after.unwrap_or(Micros::MAX),
        )
    });
    decision.refusal = first.map(|first| Refusal {
        retry_after,
        ..first
    });
}

/// Fills in where the caller stands, whatever the verdict.
pub fn read_statuses(decision: &mut Decision<'_>, outcome: &Outcome) {
    (decision.now, decision.degraded) = (outcome.now, outcome.fault.is_some());
    for status in &mut decision.statuses {
        let Some(reading) = outcome.readings.get(status.charge) else {
            continue;
        };
        if status.limit.earn.is_some() {
            status.size = status.size.max(reading.ceiling);
        }
        (status.used, status.local) = (reading.used, reading.local);
        status.remaining = status
            .size
            .min(reading.ceiling)
            .saturating_sub(reading.used);
        status.reset = reading.reset;
    }
}

/// The decision for a route that fails closed.
pub fn unavailable(decision: &mut Decision<'_>) {
    decision.statuses.clear();
    decision.degraded = true;
    decision.refusal = Some(Refusal {
        cause: Cause::StoreFailure,
        limit: None,
        retry_after: Some(SECOND),
        detail: None,
    });
}

fn cause(status: &LimitStatus, reading: &Reading) -> Cause {
    let sheds =
        status.limit.shed.iter().any(|share| *share != Share::ALL) || !status.limit.fair.is_empty();
    let has_room_for_others = reading.used + status.amount.max(1) <= status.allowance.ceiling();
    match status.allowance.kind {
        _ if status.amount > reading.ceiling => Cause::TooLarge,
        _ if status.limit.capacity || (sheds && has_room_for_others) => Cause::Shed,
        Kind::Concurrent { .. } => Cause::Concurrency,
        Kind::Quota { .. } => Cause::Quota,
        _ => Cause::Rate,
    }
}

/// Until a bucket is down to a level. Other meters give 0.
fn time_to_drain(meter: Meter, reading: &Reading, level: u64) -> Micros {
    match meter {
        Meter::Bucket { count, period } if reading.used > level => {
            let rest = u128::from(level) * u128::from(period) / u128::from(count.max(1));
            u128::from(reading.backlog).saturating_sub(rest) as Micros
        }
        _ => 0,
    }
}
