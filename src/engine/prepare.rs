//! Finds the limits that apply to a call, and the amount for each.

use super::Context;
use super::caller::{Caller, KeyStatus, Mismatch};
use super::decision::{Cause, Coverage, Decision, LimitStatus, Refusal};
use super::gate::{self, Counter};
use super::request::{Intent, Invalid, Request};
use super::who::Who;
use crate::policy::{AttributeId, Kind, Limit, LimitMode, OnFailure, Unit};
use crate::store::{Group, MAX_AMOUNT, MAX_CHARGES, Mode};

/// Longer names are counted like any other, but left out of usage reports and events.
pub const LONGEST_REPORTED_TENANT: usize = 256;

/// A decision that still lacks its readings, and the charges that will get them. With no charges
/// the decision is final.
#[derive(Debug, Default)]
pub struct PendingDecision<'p> {
    pub decision: Decision<'p>,
    pub group: Group,
    /// The same for the observed limits, to be tried if the call passes.
    pub trial: Option<Box<Self>>,
}

impl PendingDecision<'_> {
    pub fn may_delay(&self) -> bool {
        self.decision
            .statuses
            .iter()
            .any(|status| status.limit.max_delay > 0)
    }
}

pub fn prepare<'p>(context: Context<'p, '_>, request: &Request<'_>) -> PendingDecision<'p> {
    let only = (request.intent == Intent::Check).then_some(LimitMode::Enforce);
    let caller = identify(context, request);
    let mut plan = prepare_limits(context, request, &caller, only);
    let Some(domain) = plan
        .decision
        .domain
        .filter(|domain| domain.observes && only.is_some())
    else {
        return plan;
    };

    let mut trial = prepare_limits(context, request, &caller, Some(LimitMode::Observe));
    trial.group.falls_back = false;
    plan.decision.coverage = plan.decision.coverage.max(trial.decision.coverage);
    plan.trial = Some(trial.into());
    // A wholly observed domain refuses nothing, not even a malformed call or a revoked key.
    if plan.decision.refusal.is_some()
        && domain.mode == LimitMode::Observe
        && domain.limits().all(Limit::is_observed)
    {
        plan.decision.refusal = None;
    }
    plan
}

/// The plan if every limit were enforced, and who the caller is.
pub fn prepare_enforcing_all<'p>(
    context: Context<'p, '_>,
    request: &Request<'_>,
) -> (PendingDecision<'p>, Option<Who>) {
    let caller = identify(context, request);
    (
        prepare_limits(context, request, &caller, None),
        caller.ok().flatten().as_ref().and_then(Who::of),
    )
}

/// None in an unknown domain.
type Identified<'p, 'a> = Result<Option<Caller<'p, 'a>>, Invalid>;

fn identify<'p: 'a, 'a>(context: Context<'p, 'a>, request: &Request<'a>) -> Identified<'p, 'a> {
    match context.policy.domain(request.domain) {
        Some(domain) => Caller::identify(context, domain, request).map(Some),
        None if !context.policy.is_foreign(request.domain) => Ok(None),
        None => Err(Invalid(
            "this domain takes descriptors: call ShouldRateLimit or /json".into(),
        )),
    }
}

fn prepare_limits<'p>(
    context: Context<'p, '_>,
    request: &Request<'_>,
    caller: &Identified<'p, '_>,
    only: Option<LimitMode>,
) -> PendingDecision<'p> {
    let mut plan = PendingDecision::default();
    plan.decision.now = context.now;
    let filled = match caller {
        Ok(Some(caller)) => fill(&mut plan, context, request, caller, only),
        Ok(None) => Ok(()),
        Err(invalid) => {
            plan.decision.domain = context.policy.domain(request.domain);
            Err(invalid.clone().into())
        }
    };
    if let Err(refusal) = filled {
        plan.decision.refusal = Some(refusal);
        plan.decision.coverage = Coverage::Matched;
        plan.decision.statuses.clear();
        plan.group.charges.clear();
    }
    plan
}

impl From<Invalid> for Refusal<'_> {
    fn from(invalid: Invalid) -> Self {
        Self::for_good(Cause::Invalid, None, Some(invalid.0))
    }
}

fn fill<'p>(
    plan: &mut PendingDecision<'p>,
    context: Context<'p, '_>,
    request: &Request<'_>,
    caller: &Caller<'p, '_>,
    only: Option<LimitMode>,
) -> Result<(), Refusal<'p>> {
    let (domain, exempt) = (caller.domain, caller.is_exempt());
    plan.decision.domain = Some(domain);
    (plan.decision.route, plan.decision.plan) = (Some(caller.route), caller.plan);
    plan.decision.named_plan = caller.named_plan;
    plan.decision.coverage = if exempt {
        Coverage::Matched
    } else {
        Coverage::NoLimit
    };
    if caller.key == KeyStatus::Revoked {
        return Err(Refusal::for_good(
            Cause::Blocked,
            None,
            Some("The API key is revoked.".into()),
        ));
    }
    let cost = caller.attributes.amount(AttributeId::COST)?;

    plan.group.falls_back =
        request.intent == Intent::Check && caller.route.on_failure == OnFailure::Allow;

    let shared = domain
        .unloaded_keys
        .as_ref()
        .filter(|_| caller.key == KeyStatus::Presumed);
    for limit in domain
        .candidates(caller.route.index, |id| caller.attributes.tested(id))
        .chain(shared)
    {
        if only.is_some_and(|mode| mode != limit.mode) {
            continue;
        }
        let Ok(usage) = usage(caller, request, limit, exempt, cost)? else {
            continue;
        };
        let coverage = if limit.capacity && domain.limits_callers {
            Coverage::CapacityOnly
        } else {
            Coverage::Matched
        };
        plan.decision.coverage = plan.decision.coverage.max(coverage);

        let allowance = caller.allowance(limit);
        let is_quota = matches!(allowance.kind, Kind::Quota { .. });
        // An unlimited quota is still counted, for usage reports.
        if allowance.is_unlimited() && !is_quota {
            plan.decision.unlimited.push(limit);
            continue;
        }
        if !request.will_finish
            && matches!(allowance.kind, Kind::Concurrent { .. })
            && allowance.count > 0
        {
            plan.decision.skipped = Some(limit);
            continue;
        }
        let Counter { key, meter, input } = Counter::of(context, caller, limit, allowance);
        plan.group
            .inputs
            .extend((context.secret_is_provisional && is_quota).then_some((key, input)));
        let mut status = LimitStatus::new(limit, allowance, key, meter, usage.amount);
        status.descriptors = usage.descriptors;
        match usage.intent {
            Intent::Check => {
                status.is_settled =
                    limit.outcome.is_some() || limit.settle.unwrap_or(usage.is_estimate);
                status.open = request.will_finish && status.is_settled;
                gate::check(
                    &mut plan.group,
                    &mut status,
                    context,
                    caller,
                    request.max_wait,
                )?;
            }
            Intent::Charge => gate::amend(&mut plan.group, &mut status, Mode::Record, usage.amount),
            Intent::Refund => gate::amend(&mut plan.group, &mut status, Mode::Refund, usage.amount),
        }
        if is_quota
            && limit.per.contains(&AttributeId::TENANT)
            && plan.decision.tenant.is_none()
            && shared.is_none()
        {
            let tenant = caller.attributes.get(AttributeId::TENANT);
            plan.decision.tenant = tenant
                .filter(|name| name.len() <= LONGEST_REPORTED_TENANT)
                .map(Vec::from);
        }
        plan.decision.statuses.push(status);
        // A finish may need as many again.
        if plan.group.charges.len() > MAX_CHARGES / 4 {
            return Err(Invalid("too many limits apply to one call".into()).into());
        }
    }
    Ok(())
}

/// What a call does to one limit.
pub(super) struct Usage {
    intent: Intent,
    pub amount: u64,
    descriptors: u64,
    /// The caller worked the amount out, and may know better when the call ends.
    is_estimate: bool,
}

pub(super) fn usage(
    caller: &Caller,
    request: &Request,
    limit: &Limit,
    exempt: bool,
    cost: Option<u64>,
) -> Result<Result<Usage, Mismatch>, Invalid> {
    let spared = exempt && !limit.capacity && limit.allowance.kind != Kind::Deny;
    if let Some(mismatch) = spared
        .then_some(Mismatch::Exempt)
        .or_else(|| caller.mismatch(limit))
    {
        return Ok(Err(mismatch));
    }
    let descriptors = caller.attributes.sources(&limit.reads);
    let given = match limit.unit {
        Unit::Cost => cost,
        Unit::Requests => None,
        Unit::Attribute(id) => caller.attributes.amount(id)?,
    };
    let own = request.among(descriptors);
    let is_counted = matches!(
        limit.allowance.kind,
        Kind::Rate { .. } | Kind::Window { .. } | Kind::Quota { .. }
    );
    let refunded = is_counted
        && (limit.unit == Unit::Cost || given.is_some())
        && own.clone().any(|each| each.refund);
    let hits = own
        .filter(|each| each.refund == refunded)
        .map(|each| each.hits.unwrap_or(request.hits))
        .max();
    let hits = hits.unwrap_or(request.hits);

    let only_refunds =
        !request.descriptors.is_empty() && request.descriptors.iter().all(|each| each.refund);
    let intent = match request.intent {
        _ if refunded => Intent::Refund,
        Intent::Check if !only_refunds => Intent::Check,
        Intent::Charge | Intent::Refund if is_counted && given.is_some() => request.intent,
        _ => return Ok(Err(Mismatch::NoAmount)),
    };
    let amount = match (limit.unit, given.or(limit.reserve)) {
        (Unit::Cost, _) => cost
            .unwrap_or(caller.route.cost)
            .saturating_mul(hits)
            .min(MAX_AMOUNT),
        (Unit::Requests, _) => hits.min(1),
        (Unit::Attribute(_), Some(amount)) => amount,
        (Unit::Attribute(_), None) if limit.names_route(caller.route.index) => 0,
        (Unit::Attribute(id), None) => return Ok(Err(Mismatch::Missing(id))),
    };
    let is_estimate = is_counted && (given.is_some() || matches!(limit.unit, Unit::Attribute(_)));
    Ok(Ok(Usage {
        intent,
        amount,
        descriptors,
        is_estimate,
    }))
}
