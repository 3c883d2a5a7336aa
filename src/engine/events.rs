//! What a counted call sets off apart from its answer: events, and its tenant's place in reports.

use serde::Serialize;

use super::decision::{Decision, LimitStatus};
use crate::policy::{Allowance, AttributeId, Kind, Limit};
use crate::secret::{Purpose, Secret};
use crate::store::{Charge, Consumer, Group, Key, MAX_AMOUNT, Meter, Mode};
use crate::time::DAY;

/// A tenant is noted by its first few calls of a period, and then ever more rarely.
const SURE_NOTES: u64 = 4;

#[derive(Debug)]
pub enum Notice {
    Consumer {
        domain: String,
        consumer: Consumer,
    },
    /// To be announced only if the last charge of `first` is the only one to fit, as it does once
    /// in each period.
    Threshold {
        event: Box<QuotaEvent>,
        first: Group,
    },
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

/// A quota's thresholds, each with the name of its event.
pub(super) fn marks(
    limit: &Limit,
    allowance: Allowance,
    size: u64,
) -> impl Iterator<Item = (&'static str, u64)> {
    let soft = limit
        .soft
        .iter()
        .map(move |share| ("quota_warning", share.of(size)))
        .filter(move |(_, mark)| *mark != size);
    let cap = (allowance.overage() > 0).then(|| ("overage_exhausted", allowance.ceiling()));
    let applies = matches!(allowance.kind, Kind::Quota { .. }) && !allowance.is_unlimited();
    soft.chain([("quota_exhausted", size)])
        .chain(cap)
        .filter(move |_| applies)
}

/// Remembers that a threshold was announced. A new quota has new thresholds.
pub(super) fn told_key(counter: Key, mark: u64) -> Key {
    counter.variant(mark.saturating_add(1))
}

/// For a decision or a settlement that the store has applied.
pub fn notices(decision: &Decision<'_>, replicas: u64, mut emit: impl FnMut(Notice)) {
    let Some(domain) = decision.domain else {
        return;
    };
    let quotas = decision.statuses.iter().filter(|each| {
        each.amount > 0
            && !each.limit.is_observed()
            && matches!(each.allowance.kind, Kind::Quota { .. })
    });
    let tenant_of = |status: &LimitStatus| {
        decision
            .tenant
            .as_ref()
            .filter(|_| status.limit.per.contains(&AttributeId::TENANT))
    };

    // A note for the longest quota outlasts any for the others, and the broadest count needs fewest.
    let of_tenant = quotas
        .clone()
        .filter_map(|status| Some((status, tenant_of(status)?)));
    if let Some((status, tenant)) = of_tenant.max_by_key(|(each, _)| (each.allowance.period(), each.used / each.amount))
        // The time's last digits serve as dice.
        && decision.now.is_multiple_of(status.used / status.amount / SURE_NOTES + 1)
    {
        let consumer = Consumer {
            tenant: tenant.clone(),
            plan: decision.named_plan.map(|plan| plan.name.clone()),
            until: decision.now + 3 * status.allowance.period().unwrap_or(0),
        };
        emit(Notice::Consumer {
            domain: domain.name.clone(),
            consumer,
        });
    }

    for status in quotas {
        let LimitStatus {
            limit,
            allowance,
            used,
            size,
            amount,
            ..
        } = *status;
        let added = if status.local {
            amount.saturating_mul(replicas)
        } else {
            amount
        };
        for (event, threshold) in marks(limit, allowance, size)
            .filter(|(_, mark)| (used.saturating_sub(added) + 1..=used).contains(mark))
        {
            let tenant =
                tenant_of(status).map(|tenant| String::from_utf8_lossy(tenant).into_owned());
            let event = QuotaEvent {
                event,
                domain: domain.name.clone(),
                tenant,
                limit: limit.name.clone(),
                threshold,
                used,
                quota: size,
            };
            let told =
                |mode| Charge::new(told_key(status.key, threshold), status.meter, mode, 1, 1);
            // A replica's own share only suggests a crossing, which the store has to confirm.
            let still_below = Charge::new(status.key, status.meter, Mode::Observe, 0, threshold);
            let charges = if status.local {
                vec![still_below, told(Mode::Trip)]
            } else {
                vec![told(Mode::Enforce)]
            };
            emit(Notice::Threshold {
                event: Box::new(event),
                first: Group::of(charges),
            });
        }
    }
}

/// Remembers for 30 days that a tenant was refused. Its first charge fits unless that was known.
pub fn first_refusal(secret: Secret, domain: &str, tenant: &str) -> Group {
    let digest = secret
        .digest(Purpose::Refused)
        .text(domain.as_bytes())
        .text(tenant.as_bytes());
    let (key, meter) = (
        Key::from_digest(digest.finish()),
        Meter::Mark { length: 30 * DAY },
    );
    // The high ceiling lets a full store forget it.
    Group::of(vec![
        Charge::new(key, meter, Mode::Observe, 0, 1),
        Charge::new(key, meter, Mode::Replace, 1, MAX_AMOUNT),
    ])
}
