//! Counts a call's descriptors in the store. No other file here speaks the store's language.
//!
//! envoyproxy/ratelimit adds first, in fixed windows, and refuses if a count is then over its limit.
//! With `stop_increment` a refused call adds nothing, so the store has to decide:
//!
//! | Descriptor | Action | It is over if |
//! |---|---|---|
//! | Negative hits | `Refund` | Never |
//! | Without `stop_increment`, or in shadow mode | `Add` | The count is past the limit afterwards |
//! | One of several in quota mode, which cannot refuse alone | `AddIfFits` | Its hits do not fit |
//! | Any other | `Enforce` | Its hits do not fit |

use std::sync::Arc;

use super::decision::{DescriptorDecision, Status};
use super::domain::Rate;
use super::matching::CounterName;
use super::settings::DescriptorSettings;
use crate::engine::Calendar;
use crate::limiter::{Deadline, Limiter};
use crate::policy::{Cycle, OnFailure};
use crate::protocol::TimeUnit;
use crate::store::{
    Action, Charge, ChargeClass, Charges, Counter, IfStoreFails, Key, Meter, Operation, Reading,
    StoreError, View,
};
use crate::time::{DAY, UnixTime};

/// Completes the decision. `names` has one name for each of its counted statuses.
pub async fn count(
    limiter: &Limiter,
    view: &View,
    settings: &DescriptorSettings,
    decision: &mut DescriptorDecision<'_>,
    names: Vec<CounterName>,
    deadline: Deadline,
) -> Result<(), StoreError> {
    if names.is_empty() {
        return Ok(());
    }
    let if_store_fails = match settings.on_failure {
        Some(OnFailure::Allow) => IfStoreFails::UseFallback,
        Some(OnFailure::Deny) | None => IfStoreFails::Fail,
    };
    let operation = Arc::new(Operation::Check {
        charges: charges(view, settings, decision, names),
        if_store_fails,
    });
    let outcome = limiter.apply(operation.clone(), deadline).await?;

    let counted = decision
        .statuses
        .iter_mut()
        .filter(|status| status.rate.is_some());
    let charges = operation.charges().iter();
    for ((status, charge), reading) in counted.zip(charges).zip(&outcome.readings) {
        read(status, charge.action, reading);
    }
    decision.conclude(settings);
    decision.degraded = outcome.fault.is_some();
    Ok(())
}

fn charges(
    view: &View,
    settings: &DescriptorSettings,
    decision: &DescriptorDecision,
    names: Vec<CounterName>,
) -> Charges {
    let mut charges = Charges::with_capacity(names.len());
    let quotas = decision
        .statuses
        .iter()
        .filter(|status| status.is_quota(settings))
        .count();
    for (status, name) in decision.counted().zip(names) {
        let Some(rate) = status.rate else { continue };
        let by_calendar = is_calendar_month(rate, settings);
        // Windows of different lengths get different keys. This is part of the stored format.
        let digest = name.digest.number(rate.window() + u64::from(by_calendar));
        let key = Key::new(digest.finish(), name.shard.unwrap_or(0));
        if view.secret_is_provisional {
            charges.note_provisional_key(key, digest.input);
        }

        let fixed = Meter::Fixed {
            length: rate.window(),
        };
        let meter = if by_calendar {
            calendar_month(view.now.unix()).unwrap_or(fixed)
        } else {
            fixed
        };
        let action = action(status, settings, quotas);
        let class = if rate.window() >= DAY {
            ChargeClass::Quota
        } else {
            ChargeClass::Plain
        };
        let ceiling = ceiling(status, key, &charges);
        charges.push(Charge {
            class,
            ..Charge::new(Counter { key, meter }, action, status.hits, ceiling)
        });
    }
    charges
}

fn is_calendar_month(rate: Rate, settings: &DescriptorSettings) -> bool {
    let is_one_month = rate.unit == TimeUnit::Month && rate.window() == TimeUnit::Month.length();
    settings.calendar_months && is_one_month
}

fn calendar_month(now: UnixTime) -> Option<Meter> {
    let utc = Calendar {
        zone: None,
        billing_day: 1,
    };
    let bounds = utc.bounds(Cycle::Month, now)?;
    Some(Meter::Calendar { bounds })
}

/// `quotas` is how many of the call's descriptors are in quota mode.
fn action(status: &Status, settings: &DescriptorSettings, quotas: usize) -> Action {
    if status.is_refund {
        Action::Refund
    } else if !settings.stop_increment || settings.shadow_mode || status.is_shadow() {
        Action::Add
    } else if status.is_quota(settings) && quotas > 1 {
        Action::AddIfFits
    } else {
        Action::Enforce
    }
}

/// The count that the descriptor's hits must fit under.
fn ceiling(status: &Status, key: Key, charges: &[Charge]) -> u64 {
    // The store refuses an amount of 0 at a full counter, where envoyproxy/ratelimit lets it pass.
    let limit = status.limit() + u64::from(status.hits == 0);
    // A descriptor that the call repeats counts each time, so its earlier hits take up room.
    let earlier: u64 = charges
        .iter()
        .filter(|charge| charge.counter.key == key && charge.action != Action::Refund)
        .map(|charge| charge.amount)
        .sum();
    limit.saturating_sub(earlier)
}

fn read(status: &mut Status, action: Action, reading: &Reading) {
    let limit = status.limit();
    status.reached = reading.used;
    if matches!(action, Action::Enforce | Action::AddIfFits) {
        status.is_over = !reading.fits;
        if status.is_over {
            // The hits were not kept, but the answer and the statistics show them.
            status.reached = (reading.used + status.hits).max(limit + 1);
        }
    } else {
        status.is_over = reading.used > limit && !status.is_refund;
    }
    status.remaining = limit.saturating_sub(status.reached) as u32;
    status.reset = reading.reset;
}
