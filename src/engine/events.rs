//! What a counted call sets off apart from its answer: events, and its tenant's entry in reports.

use std::sync::Arc;

use serde::Serialize;

use super::decision::Decision;
use super::status::LimitStatus;
use crate::policy::{Allowance, AttributeId, Domain, Kind, Limit};
use crate::secret::{Purpose, Secret};
use crate::store::{
    Action, Charge, ChargeId, Charges, Consumer, Counter, Key, MAX_AMOUNT, Meter, Operation,
    Outcome, Role,
};
use crate::time::DAY;

/// A tenant is noted by its first few calls of a period, and after that ever more rarely.
const SURE_NOTES: u64 = 4;
/// A tenant stays in the reports for this many periods of its longest quota.
const PERIODS_REPORTED: u64 = 3;

/// Work for the background, so that no call waits for it.
#[derive(Debug)]
pub enum Notice {
    Consumer { domain: String, consumer: Consumer },
    Threshold(Box<Announcement>),
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Event {
    Quota(QuotaEvent),
    FirstRefusal {
        event: &'static str,
        domain: String,
        tenant: String,
        limit: String,
    },
}

#[derive(Debug, Serialize)]
pub struct QuotaEvent {
    pub event: &'static str,
    pub domain: String,
    pub tenant: Option<String>,
    pub limit: String,
    pub threshold: u64,
    pub used: u64,
    pub quota: u64,
}

/// An event that is raised once in a period, by whichever replica first sets its mark in the store.
#[derive(Debug)]
pub struct Announcement {
    event: QuotaEvent,
    pub operation: Arc<Operation>,
    mark: ChargeId,
}

impl Announcement {
    fn new(event: QuotaEvent, status: &LimitStatus) -> Self {
        let threshold = event.threshold;
        let mut charges = Charges::default();
        let action = if status.local {
            // The fallback's count only suggests that the threshold was crossed. The mark is set
            // only if the store's count is no longer below it.
            let is_below = Charge::new(status.counter, Action::Read, 0, threshold);
            Action::Block {
                trigger: charges.push(is_below),
            }
        } else {
            Action::Enforce
        };
        let announced = status.counter.companion(Role::Announced { threshold });
        let mark = charges.push(Charge::new(announced, action, 1, 1));
        Self {
            event,
            operation: Arc::new(Operation::strict_check(charges)),
            mark,
        }
    }

    /// The event, if the operation's outcome shows that it is this replica's to raise.
    pub fn into_event(self, outcome: &Outcome) -> Option<Event> {
        let is_first = outcome.reading(self.mark).applied;
        is_first.then_some(Event::Quota(self.event))
    }
}

/// A count of a quota at which an event is raised.
pub(super) struct Threshold {
    event: &'static str,
    pub count: u64,
}

/// `size` is the quota, with anything that has been earned.
pub(super) fn thresholds(
    limit: &Limit,
    allowance: Allowance,
    size: u64,
) -> impl Iterator<Item = Threshold> {
    let warnings = limit.soft.iter().map(move |share| share.of(size));
    let warnings = warnings.filter(move |count| *count != size);
    let warnings = warnings.map(|count| ("quota_warning", count));
    let has_overage = allowance.overage() > 0;
    let overage_end = has_overage.then(|| ("overage_exhausted", allowance.ceiling()));
    let all = warnings
        .chain([("quota_exhausted", size)])
        .chain(overage_end);

    let has_thresholds = matches!(allowance.kind, Kind::Quota { .. }) && !allowance.is_unlimited();
    all.filter(move |_| has_thresholds)
        .map(|(event, count)| Threshold { event, count })
}

/// Hands `emit` the notices of a decision or a settlement that the store has applied.
pub fn notices(decision: &Decision<'_>, replicas: u64, mut emit: impl FnMut(Notice)) {
    let Some(domain) = decision.domain else {
        return;
    };
    let quotas = decision.statuses.iter().filter(|status| {
        let is_quota = matches!(status.allowance.kind, Kind::Quota { .. });
        is_quota && status.amount > 0 && !status.limit.is_observed()
    });
    if let Some(consumer) = consumer_to_note(decision, quotas.clone()) {
        let domain = domain.name.clone();
        emit(Notice::Consumer { domain, consumer });
    }
    for status in quotas {
        // The fallback counts each call once for every replica.
        let weight = if status.local { replicas } else { 1 };
        let used_before = status
            .used
            .saturating_sub(status.amount.saturating_mul(weight));
        for threshold in thresholds(status.limit, status.allowance, status.size) {
            if used_before < threshold.count && threshold.count <= status.used {
                let event = quota_event(domain, decision, status, &threshold);
                let announcement = Announcement::new(event, status);
                emit(Notice::Threshold(Box::new(announcement)));
            }
        }
    }
}

fn is_per_tenant(status: &LimitStatus) -> bool {
    status.limit.per.contains(&AttributeId::TENANT)
}

/// The tenant's entry for reports, if this call is one of the few that write it.
fn consumer_to_note<'s>(
    decision: &Decision,
    quotas: impl Iterator<Item = &'s LimitStatus<'s>>,
) -> Option<Consumer> {
    let tenant = decision.tenant.as_ref()?;
    let calls_so_far = |status: &LimitStatus| status.used / status.amount;
    // An entry for the longest quota outlasts any for the others. Among equally long ones, the
    // count with the most calls needs the fewest notes.
    let status = quotas
        .filter(|status| is_per_tenant(status))
        .max_by_key(|status| (status.allowance.period(), calls_so_far(status)))?;
    // The microseconds of the store's time are random enough to pick one call in so many.
    let one_in = calls_so_far(status) / SURE_NOTES + 1;
    if !decision.now.as_micros().is_multiple_of(one_in) {
        return None;
    }
    Some(Consumer {
        tenant: tenant.clone(),
        plan: decision.named_plan.map(|plan| plan.name.clone()),
        until: decision.now + PERIODS_REPORTED * status.allowance.period()?,
    })
}

fn quota_event(
    domain: &Domain,
    decision: &Decision,
    status: &LimitStatus,
    threshold: &Threshold,
) -> QuotaEvent {
    let tenant = decision.tenant.as_ref().filter(|_| is_per_tenant(status));
    QuotaEvent {
        event: threshold.event,
        domain: domain.name.clone(),
        tenant: tenant.map(|name| String::from_utf8_lossy(name).into_owned()),
        limit: status.limit.name.clone(),
        threshold: threshold.count,
        used: status.used,
        quota: status.size,
    }
}

/// Remembers for 30 days that a tenant was refused, and finds out whether that was known.
pub struct FirstRefusalMark {
    pub operation: Arc<Operation>,
    was_unset: ChargeId,
}

impl FirstRefusalMark {
    pub fn new(secret: Secret, domain: &str, tenant: &str) -> Self {
        let digest = secret.digest(Purpose::Refused).text(domain.as_bytes());
        let digest = digest.text(tenant.as_bytes()).finish();
        let mark = Counter {
            key: Key::new(digest, digest as usize),
            meter: Meter::Mark { length: 30 * DAY },
        };
        let mut charges = Charges::default();
        let was_unset = charges.push(Charge::new(mark, Action::Read, 0, 1));
        // The high ceiling makes it look nearly empty, so that a full store may forget it.
        charges.push(Charge::new(mark, Action::Replace, 1, MAX_AMOUNT));
        Self {
            operation: Arc::new(Operation::strict_check(charges)),
            was_unset,
        }
    }

    pub fn is_first(&self, outcome: &Outcome) -> bool {
        outcome.reading(self.was_unset).fits
    }
}
