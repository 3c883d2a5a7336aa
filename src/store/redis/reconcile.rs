//! Applies an operation on one node, falls back if Redis gives no outcome in time, and reconciles
//! the two afterwards.
//!
//! A caller waits until its deadline. If there is no outcome by then, a check that may fall back
//! is decided by this replica's share of its limits, and anything else fails. Either way the
//! caller has its answer and is gone, but the operation may still be on the wire. When its fate is
//! known, Redis's counts are made to agree with what the caller was told.
//!
//! For a check:
//!
//! | In the end, Redis | The fallback admitted the call | The call was refused, or failed |
//! |---|---|---|
//! | Admitted it | The counts stand, and its slots in Redis are returned | Its use and slots are given back |
//! | Refused it | Its use becomes a debt | Nothing to do |
//! | Did not apply it | Its use becomes a debt | Nothing to do |
//! | Never answered | Nothing is sent, and its finish returns nothing | Nothing is sent |
//!
//! - A call that the fallback admitted has the fallback's ticket, and holds its slots there. Its
//!   finish could not free any in Redis, so other replicas do not see them.
//! - `local/backlog.rs` says which use becomes a debt, and for how long.
//! - Only use is given back. A block that the check started stays, and so do a refund and a reset.
//! - "Did not apply it" includes a check that the script skipped, because it came after the last
//!   deadline in its batch.
//! - "Never answered" is [`StoreError::Lost`]: the connection broke, or was silent for half a second
//!   beyond the timeout. Any guess might count twice or erase other calls' use. So if Redis did
//!   apply the check, its amounts stay, and its slots stay until their `hold` is over.
//!
//! For the others, which never fall back:
//!
//! | In the end, Redis | A settlement | A correction |
//! |---|---|---|
//! | Applied it | Nothing to do | Nothing to do |
//! | Did not apply it | It is sent again | It is sent again |
//! | Never answered | It is sent again, since its claim counts once | Nothing, or it might count twice |
//! | Found a damaged record | Nothing, as it would fail again | Nothing |
//!
//! Debts, what is given back and what is sent again all wait in the backlog, which
//! [`Store::flush`](crate::store::Store::flush) delivers four times a second.

use std::sync::Arc;
use std::time::Instant;

use super::nodes::{NoOutcome, Nodes};
use crate::store::error::StoreError;
use crate::store::local::backlog::Backlog;
use crate::store::local::fallback::SlotHold;
use crate::store::operation::{Operation, Undo};
use crate::store::outcome::Outcome;

pub async fn apply_on_one_node(
    nodes: &Nodes,
    operation: &Arc<Operation>,
    deadline: Instant,
) -> Result<Outcome, StoreError> {
    let no_outcome = match nodes.ask(operation, deadline).await {
        Ok(outcome) => return Ok(outcome),
        Err(no_outcome) => no_outcome,
    };
    let error = match no_outcome {
        NoOutcome::Failed(error) => error,
        NoOutcome::TimedOut(_) => StoreError::Timeout,
    };
    let told = fall_back(nodes, operation, error);

    let admitted = told.clone().ok().filter(Outcome::is_admitted);
    match no_outcome {
        NoOutcome::Failed(error) => {
            let backlog = &nodes.shared.fallback().backlog;
            reconcile(backlog, operation, Err(error), admitted);
        }
        NoOutcome::TimedOut(answer) => {
            let shared = nodes.shared.clone();
            let operation = operation.clone();
            tokio::spawn(async move {
                let in_redis = answer.await.unwrap_or(Err(StoreError::Lost));
                reconcile(&shared.fallback().backlog, &operation, in_redis, admitted);
            });
        }
    }
    told
}

/// What the caller is told in place of Redis's outcome.
fn fall_back(
    nodes: &Nodes,
    operation: &Operation,
    error: StoreError,
) -> Result<Outcome, StoreError> {
    if !operation.uses_fallback() {
        return Err(error);
    }
    let view = nodes.view();
    // The finish may go to another replica, or on a cluster to the shards that did answer.
    let slot_hold = if view.replicas > 1 || view.sharded {
        SlotHold::Brief
    } else {
        SlotHold::Full
    };
    let clock = || nodes.view().now.unix();
    let fallback = nodes.shared.fallback();
    let mut outcome = fallback.apply(operation, view.replicas, slot_hold, clock)?;
    outcome.fault = Some(error);
    Ok(outcome)
}

/// Follows the tables above. `admitted` is the fallback's outcome, if it let the call pass.
fn reconcile(
    backlog: &Backlog,
    operation: &Operation,
    in_redis: Result<Outcome, StoreError>,
    admitted: Option<Outcome>,
) {
    match (operation, in_redis) {
        (Operation::Check { .. }, Ok(outcome)) if outcome.is_admitted() => {
            let undo = match admitted {
                Some(_) => Undo::Slots,
                None => Undo::Everything,
            };
            if let Some(correction) = operation.undo(&outcome, undo) {
                backlog.retry(correction);
            }
        }
        (Operation::Check { .. }, Err(StoreError::Lost)) => {
            if let Some(in_fallback) = admitted {
                backlog.record_unconfirmed(operation, &in_fallback);
            }
        }
        (Operation::Check { .. }, Ok(_) | Err(_)) => {
            if let Some(in_fallback) = admitted {
                backlog.record_debt(operation, &in_fallback);
            }
        }
        (Operation::Correction { .. }, Err(StoreError::Lost)) => {}
        (Operation::Settlement { .. } | Operation::Correction { .. }, in_redis) => match in_redis {
            Ok(_) | Err(StoreError::Damaged) => {}
            Err(_) => backlog.retry(operation.clone()),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::secret::Secret;
    use crate::store::charge::{Action, Charge};
    use crate::store::counter::{Counter, Meter};
    use crate::store::key::Key;
    use crate::store::memory::Counters;
    use crate::time::{DAY, EstimatedTime, HOUR, UnixTime};

    const NOW: UnixTime = UnixTime::from_micros(1_000 * DAY);

    /// A check for 3 of a window and 1 slot.
    fn check() -> Operation {
        let charge = |number: u128, meter, amount| {
            let key = Key::new(number << 8, 0);
            Charge::new(Counter { key, meter }, Action::Enforce, amount, 10)
        };
        let window = charge(1, Meter::Sliding { length: HOUR }, 3);
        let slot = charge(2, Meter::Slots { hold: HOUR }, 1);
        Operation::strict_check([window, slot].into_iter().collect())
    }

    /// The window's count and the slots taken in Redis, once the backlog has been delivered.
    fn counts_after(redis_error: Option<StoreError>, fallback_admits: bool) -> Vec<u64> {
        let redis = Counters::new(100);
        let in_redis = match redis_error {
            Some(error) => Err(error),
            None => redis.apply(&check(), 1, || NOW),
        };
        let in_fallback = Counters::new(100).apply(&check(), 1, || NOW).ok();
        let backlog = Backlog::new(100);
        let admitted = in_fallback.filter(|_| fallback_admits);
        reconcile(&backlog, &check(), in_redis, admitted);

        for missed in backlog.take(0, Secret::random().unwrap(), EstimatedTime::new(NOW)) {
            redis.apply(&missed, 1, || NOW).unwrap();
        }
        let read = |charge: &Charge| Charge::read(charge.counter);
        let look = Operation::strict_check(check().charges().iter().map(read).collect());
        let readings = redis.apply(&look, 1, || NOW).unwrap().readings;
        readings.iter().map(|reading| reading.used).collect()
    }

    #[test]
    fn a_call_that_passed_counts_once_and_holds_no_slot() {
        assert_eq!(counts_after(None, true), [3, 0]);
        assert_eq!(counts_after(Some(StoreError::Late), true), [3, 0]);
    }

    #[test]
    fn a_call_that_did_not_pass_uses_nothing() {
        assert_eq!(counts_after(None, false), [0, 0]);
        assert_eq!(counts_after(Some(StoreError::Down), false), [0, 0]);
    }

    #[test]
    fn a_check_that_may_have_run_is_not_sent_again() {
        assert_eq!(counts_after(Some(StoreError::Lost), true), [0, 0]);
    }
}
