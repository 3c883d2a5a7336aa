//! Completes a planned decision from the store's readings.

use super::decision::{Cause, Decision, Refusal, Standing};
use crate::policy::{Kind, Share};
use crate::store::{Group, Link, Meter, Mode, Outcome, Reading, Verdict};
use crate::time::{Micros, SECOND};

pub fn decide(decision: &mut Decision<'_>, group: &Group, outcome: &Outcome) {
    read_standings(decision, outcome);
    let mut refusals = Vec::new();
    for standing in &mut decision.standings {
        let (Some(charge), Some(reading)) = (
            group.charges.get(standing.charge),
            outcome.readings.get(standing.charge),
        ) else {
            continue;
        };
        if charge.terms.mode != Mode::Enforce {
            continue;
        }
        if outcome.verdict == Verdict::Admitted {
            // A call's turn comes when the bucket has drained to its burst.
            decision.delay =
                decision
                    .delay
                    .max(time_to_drain(standing.meter, reading, standing.size));
            continue;
        }
        let block = standing
            .block
            .and_then(|index| outcome.readings.get(index))
            .filter(|block| block.used > 0);
        let cause = match block {
            Some(block) if !block.fits => Cause::Blocked,
            _ if !reading.fits => cause(standing, reading),
            _ => continue,
        };
        let own_wait = match charge.terms.link {
            _ if reading.fits => 0,
            // By then the caller may be past its fair share.
            Link::Otherwise(slack) => reading.reset.max(time_to_drain(
                standing.meter,
                reading,
                slack.saturating_sub(standing.amount.max(1)),
            )),
            _ => reading.reset,
        };
        standing.reset = own_wait.max(block.map_or(0, |block| block.reset));
        standing.remaining = if block.is_some() {
            0
        } else {
            standing.remaining
        };
        standing.refused = true;
        let retry_after = (standing.amount <= reading.ceiling).then_some(standing.reset);
        refusals.push(Refusal {
            cause,
            limit: Some(standing.limit),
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
pub fn read_standings(decision: &mut Decision<'_>, outcome: &Outcome) {
    (decision.now, decision.degraded) = (outcome.now, outcome.fault.is_some());
    for standing in &mut decision.standings {
        let Some(reading) = outcome.readings.get(standing.charge) else {
            continue;
        };
        if standing.limit.earn.is_some() {
            standing.size = standing.size.max(reading.ceiling);
        }
        (standing.used, standing.local) = (reading.used, reading.local);
        standing.remaining = standing
            .size
            .min(reading.ceiling)
            .saturating_sub(reading.used);
        standing.reset = reading.reset;
    }
}

/// The decision for a route that fails closed.
pub fn unavailable(decision: &mut Decision<'_>) {
    decision.standings.clear();
    decision.degraded = true;
    decision.refusal = Some(Refusal {
        cause: Cause::StoreFailure,
        limit: None,
        retry_after: Some(SECOND),
        detail: None,
    });
}

fn cause(standing: &Standing, reading: &Reading) -> Cause {
    let sheds = standing.limit.shed.iter().any(|share| *share != Share::ALL)
        || !standing.limit.fair.is_empty();
    let has_room_for_others = reading.used + standing.amount.max(1) <= standing.allowance.ceiling();
    match standing.allowance.kind {
        _ if standing.amount > reading.ceiling => Cause::TooLarge,
        _ if standing.limit.capacity || (sheds && has_room_for_others) => Cause::Shed,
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
