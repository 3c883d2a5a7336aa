//! Plans what happens after the check: a finish, a renewal, a report of utilisation.

use super::Context;
use super::attributes::Attributes;
use super::caller::Caller;
use super::decision::LimitStatus;
use super::gate::{self, Companion, Counter};
use super::prepare::PendingDecision;
use super::request::{Invalid, Request};
use super::ticket::{Item, Ticket};
use crate::policy::{AttributeId, Kind, Limit, Share, Unit};
use crate::store::{Charge, Group, Meter, Mode};
use crate::time::Micros;

/// Frees the ticket's slots and corrects its amounts by what the finish reports. Whatever the
/// finish leaves out stays as it was counted.
pub fn settlement<'p>(
    context: Context<'p, '_>,
    ticket: &Ticket,
    report: &Request<'_>,
) -> Result<PendingDecision<'p>, Invalid> {
    let mut plan = slots(context, ticket, Mode::TakeBack);
    let Some(domain) = plan.decision.domain else {
        return Ok(plan);
    };
    let facts = Attributes::read(&domain.schema, report)?;
    let hits = report
        .descriptors
        .iter()
        .filter(|each| !each.refund)
        .filter_map(|each| each.hits)
        .max();

    for item in ticket
        .items
        .iter()
        .filter(|item| !matches!(item.meter, Meter::Slots { .. }))
    {
        // If the limit has left the policy, its count no longer matters.
        let Some(limit) = domain.limit_named(&item.limit) else {
            continue;
        };
        let actual = actual(limit, &facts, hits)?.unwrap_or(item.amount);
        let (mode, change) = match actual.checked_sub(item.amount) {
            // Nothing was reserved, so there is no earlier window to correct.
            Some(more) if item.amount == 0 => (Mode::Record, more),
            Some(more) => (Mode::TopUp, more),
            None => (Mode::TakeBack, item.amount - actual),
        };
        let mut status = LimitStatus::new(limit, item.allowance, item.key, item.meter, 0);
        gate::amend(&mut plan.group, &mut status, mode, change);
        plan.decision.statuses.push(status);
        if actual > 0 {
            block_if_spent(&mut plan.group, limit, item, actual);
        }
    }
    Ok(plan)
}

/// Holds the ticket's slots, and keeps the ticket open, for as long again.
pub fn renewal<'p>(context: Context<'p, '_>, ticket: &Ticket) -> PendingDecision<'p> {
    slots(context, ticket, Mode::Renew)
}

fn slots<'p>(context: Context<'p, '_>, ticket: &Ticket, mode: Mode) -> PendingDecision<'p> {
    let mut plan = PendingDecision::default();
    plan.decision.domain = context.policy.domain(ticket.domain.as_bytes());
    plan.decision.tenant = ticket.tenant.clone();
    plan.decision.named_plan = plan
        .decision
        .domain
        .zip(ticket.plan.as_ref())
        .and_then(|(domain, name)| domain.plan_named(name.as_bytes()));
    plan.group.claim = Some(ticket.claim(context.secret, mode == Mode::Renew));
    for item in ticket
        .items
        .iter()
        .filter(|item| matches!(item.meter, Meter::Slots { .. }))
    {
        let keys = [item.key].into_iter().chain(item.own_slots);
        plan.group.charges.extend(
            keys.map(|key| Charge::new(key, item.meter, mode, item.amount, item.allowance.count)),
        );
    }
    plan
}

/// What the call turned out to count, if the finish says.
fn actual(limit: &Limit, facts: &Attributes, hits: Option<u64>) -> Result<Option<u64>, Invalid> {
    if let Some(outcome) = &limit.outcome {
        // Hanging up is not free. Other attributes, such as a header, may rightly be absent, but
        // only a status shows that there was a response to take them from.
        let mut tested = outcome.attributes();
        let is_known =
            facts.get(AttributeId::STATUS).is_some() || tested.all(|id| facts.get(id).is_some());
        if is_known && !facts.meet(outcome) {
            return Ok(Some(0));
        }
    }
    match limit.unit {
        Unit::Cost => Ok(facts.amount(AttributeId::COST)?.or(hits)),
        Unit::Requests => Ok(None),
        Unit::Attribute(id) => facts.amount(id),
    }
}

/// Starts the block of an outcome limit once settled calls alone leave no room for another.
fn block_if_spent(group: &mut Group, limit: &Limit, item: &Item, actual: u64) {
    if let (Some(_), Some(length)) = (&limit.outcome, limit.block_for) {
        let not_yet_spent = item.allowance.ceiling().saturating_sub(item.amount.max(1));
        let settled = Charge::new(
            Companion::Settled.of(item.key),
            item.meter,
            Mode::Record,
            actual,
            not_yet_spent,
        );
        group
            .charges
            .extend([settled, gate::block(item.key, length, true)]);
    }
}

/// Sets the figure by which a `utilisation` limit sheds, for `life`.
pub fn report(
    context: Context<'_, '_>,
    request: &Request<'_>,
    limit: &str,
    utilisation: Share,
    life: Micros,
) -> Result<Group, Invalid> {
    let domain = context
        .policy
        .domain(request.domain)
        .ok_or_else(|| Invalid("there is no such domain".into()))?;
    let limit = domain
        .limit_named(limit)
        .filter(|limit| limit.allowance.kind == Kind::Utilisation);
    let limit = limit
        .ok_or_else(|| Invalid("the domain has no `utilisation` limit of that name".into()))?;
    let caller = Caller::identify(context, domain, request)?;
    if let Some(missing) = limit
        .per
        .iter()
        .find(|id| caller.attributes.get(**id).is_none())
    {
        return Err(Invalid(format!(
            "the limit is per `{}`, so the report needs that attribute",
            domain.schema.name(*missing)
        )));
    }
    let key = Counter::of(context, &caller, limit, limit.allowance).key;
    let charge = Charge::new(
        key,
        Meter::Mark { length: life },
        Mode::Replace,
        utilisation.0.into(),
        Share::ALL.0.into(),
    );
    Ok(Group::of(vec![charge]))
}
