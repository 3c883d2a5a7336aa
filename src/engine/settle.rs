//! Prepares what follows a check: its finish, or the renewal of its ticket.

use std::sync::Arc;

use super::amendment::{Amendment, Change, LoweredAmendment, bound_debt_if_shared};
use super::attributes::Attributes;
use super::caller::Caller;
use super::context::Context;
use super::decision::Decision;
use super::gate::{in_flight_length, start_block_unless};
use super::keys;
use super::request::Request;
use super::status::AppliedLimit;
use super::ticket::{Item, Ticket};
use crate::policy::{AttributeId, Conditions, Domain, Kind, Limit, Unit};
use crate::store::{Action, Charge, Charges, ClaimKind, Counter, Meter, Operation, Outcome, Role};
use crate::time::{Micros, StoreTime};

/// A settlement that waits for the store.
pub struct PendingSettlement<'p> {
    pub operation: Arc<Operation>,
    /// The names of the reported attributes that could not be read. Their estimates stay.
    pub ignored: Vec<String>,
    decision: Decision<'p>,
    amendments: Vec<LoweredAmendment<'p>>,
}

impl<'p> PendingSettlement<'p> {
    /// Where the caller stands with the limits that were settled.
    pub fn complete(mut self, outcome: &Outcome) -> Decision<'p> {
        self.decision.now = outcome.now.unix();
        let raise = |amendment: &LoweredAmendment<'p>| amendment.raise(outcome);
        self.decision.statuses = self.amendments.iter().map(raise).collect();
        self.decision
    }
}

/// Frees the ticket's slots, and corrects its amounts by what the finish reports. Whatever the
/// finish leaves out stays as it was counted.
pub fn prepare_finish<'p>(
    context: Context<'p, '_>,
    ticket: &Ticket,
    report: &Request<'_>,
) -> PendingSettlement<'p> {
    let decision = decision_for(context, ticket);
    let mut charges = slot_charges(decision.domain, ticket, |at| Action::TakeBack { at });
    let mut amendments = Vec::new();
    let mut ignored = Vec::new();
    let mut has_excess = false;
    let mut estimates = ticket.items().filter(is_estimate).peekable();
    if let Some(domain) = decision.domain.filter(|_| estimates.peek().is_some()) {
        let mut report = Report::read(domain, report);
        let caller = caller_now(context, domain, ticket);
        for mut item in estimates {
            // If the limit has left the policy, its count no longer matters.
            let Some(limit) = domain.limit_named(item.limit) else {
                continue;
            };
            let actual = report.actual_amount(limit).unwrap_or(item.amount);
            if item.keeps_estimate && actual <= item.amount {
                continue;
            }
            has_excess |= actual > item.amount;
            if let Some(caller) = &caller {
                bring_up_to_date(&mut item, context, caller, limit, actual);
            }
            amendments.push(settle_item(limit, &item, actual, &mut charges));
        }
        let name = |id: &AttributeId| domain.schema.name(*id).into_owned();
        ignored = report.ignored.iter().map(name).collect();
    }
    let kind = ClaimKind::Finish { has_excess };
    let claim = ticket.claim(context.secret, kind);
    PendingSettlement {
        operation: Arc::new(Operation::Settlement { charges, claim }),
        ignored,
        decision,
        amendments,
    }
}

/// Holds the ticket's slots, and keeps the ticket open, for as long again.
pub fn prepare_renewal<'p>(context: Context<'p, '_>, ticket: &Ticket) -> PendingSettlement<'p> {
    let decision = decision_for(context, ticket);
    let mut charges = slot_charges(decision.domain, ticket, |at| Action::Renew { at });
    // Each shard of a cluster has its own lease, so the renewal must reach all that the finish will.
    for item in ticket.items().filter(is_estimate) {
        charges.push(match item.in_flight {
            Some(length) => {
                let in_flight = item.counter.companion(Role::InFlight { length });
                let at = item.counted_at;
                Charge::new(in_flight, Action::Renew { at }, item.amount, 0)
            }
            // Any record on the shard will do. The count itself would be aged by the ticket's meter.
            None => Charge::read(item.counter.companion(Role::Block { length: 0 })),
        });
    }
    // It must come before the first slot lapses, since somebody else may then have that. A slot of
    // an observed limit keeps nobody out, so its lapse must not cost the call the others.
    let is_observed = |item: &Item| {
        let limit = decision
            .domain
            .and_then(|domain| domain.limit_named(item.limit));
        limit.is_some_and(Limit::is_observed)
    };
    let enforced = ticket.items().filter(|item| !is_observed(item));
    let holds = enforced.filter_map(|item| item.counter.meter.hold());
    let within = holds.min().unwrap_or(ticket.life());
    let claim = ticket.claim(context.secret, ClaimKind::Renew { within });
    PendingSettlement {
        operation: Arc::new(Operation::Settlement { charges, claim }),
        ignored: Vec::new(),
        decision,
        amendments: Vec::new(),
    }
}

fn is_estimate(item: &Item) -> bool {
    !item.counter.meter.is_slots()
}

/// The ticket's caller, on the terms that hold now.
fn caller_now<'p: 'a, 'a>(
    context: Context<'p, 'a>,
    domain: &'p Domain,
    ticket: &'a Ticket,
) -> Option<Caller<'p, 'a>> {
    if !ticket.names_caller() {
        return None;
    }
    let tenant = ticket.tenant().unwrap_or_default();
    let plan = ticket.named_plan().unwrap_or_default().as_bytes();
    let request = Request::with(&domain.name, [("tenant", tenant), ("plan", plan)]);
    Caller::identify(context, domain, &request).ok()
}

/// Gives an item the figures that hold now, if a reload, a plan or an override has changed them.
///
/// Its counter is shared with the calls that have come since. An old, shorter window would age
/// their use out, and an old, smaller quota would bill overage that there is not.
fn bring_up_to_date(
    item: &mut Item,
    context: Context,
    caller: &Caller,
    limit: &Limit,
    actual: u64,
) {
    let allowance = caller.allowance(limit);
    let is_quota = matches!(allowance.kind, Kind::Quota { .. });
    if allowance == item.allowance || (allowance.is_unlimited() && !is_quota) {
        return;
    }
    let Some(meter) = keys::meter_after_change(context, caller, item.allowance, allowance) else {
        return;
    };
    // A call is billed to the period of its check, and today's quota says nothing of a past period.
    if matches!(meter, Meter::Calendar { .. }) && meter != item.counter.meter {
        return;
    }
    item.counter.meter = meter;
    item.sharer = item.sharer.map(|sharer| Counter { meter, ..sharer });
    if item.in_flight.is_some() {
        item.in_flight = in_flight_length(caller.domain, limit, allowance).or(item.in_flight);
    }
    // What is returned comes out of the overage that the estimate was counted as. An earned
    // allowance is known only from the check.
    let returns_overage = actual < item.amount && item.allowance.overage() > 0;
    if !returns_overage && limit.earn.is_none() {
        item.allowance = allowance;
    }
}

fn decision_for<'p>(context: Context<'p, '_>, ticket: &Ticket) -> Decision<'p> {
    let domain = context.policy.domain(ticket.domain().as_bytes());
    let find_plan = |name: &str| domain?.plan_named(name.as_bytes());
    Decision {
        domain,
        tenant: ticket.tenant().map(Vec::from),
        named_plan: ticket.named_plan().and_then(find_plan),
        ..Decision::default()
    }
}

/// A charge for each of the ticket's slots. They are freed even if their limit has left the policy.
fn slot_charges(
    domain: Option<&Domain>,
    ticket: &Ticket,
    action: impl Fn(StoreTime) -> Action,
) -> Charges {
    let mut charges = Charges::default();
    for item in ticket.items().filter(|item| !is_estimate(item)) {
        // If a reload has made the hold longer, the old one would let other calls' slots lapse.
        let limit = domain.and_then(|domain| domain.limit_named(item.limit));
        let meter = match limit.map(|limit| limit.allowance.kind) {
            Some(Kind::Concurrent { hold }) => Meter::Slots { hold },
            _ => item.counter.meter,
        };
        for Counter { key, .. } in [Some(item.counter), item.sharer].into_iter().flatten() {
            let counter = Counter { key, meter };
            let action = action(item.counted_at);
            charges.push(Charge::new(
                counter,
                action,
                item.amount,
                item.allowance.count,
            ));
        }
    }
    charges
}

fn settle_item<'p>(
    limit: &'p Limit,
    item: &Item,
    actual: u64,
    charges: &mut Charges,
) -> LoweredAmendment<'p> {
    let at = item.counted_at;
    let change = if actual < item.amount {
        Change::BelowEstimate(at)
    } else if item.amount == 0 {
        // Nothing was reserved, so there is no earlier window to correct.
        Change::Charge
    } else {
        Change::AboveEstimate(at)
    };
    let amendment = Amendment {
        applied: AppliedLimit {
            limit,
            allowance: item.allowance,
            counter: item.counter,
            amount: actual.abs_diff(item.amount),
            descriptors: 0,
        },
        change,
        estimate: item.amount,
        sharer: item.sharer,
    };
    let lowered = amendment.lower(charges);

    if let Some(length) = item.in_flight {
        let in_flight = item.counter.companion(Role::InFlight { length });
        let action = Action::TakeBack { at };
        charges.push(Charge::new(in_flight, action, item.amount, 0));
    }
    if let (Some(_), Some(length)) = (&limit.outcome, limit.block_for) {
        block_if_spent(limit, item, actual, length, charges);
    }
    lowered
}

/// Starts the block of an outcome limit once finished calls alone leave no room for another.
fn block_if_spent(limit: &Limit, item: &Item, actual: u64, length: Micros, charges: &mut Charges) {
    if actual == 0 {
        return;
    }
    let room_for_another = item.allowance.ceiling().saturating_sub(item.amount.max(1));
    let settled = item.counter.companion(Role::Settled);
    let mut settle = Charge::new(settled, Action::Add, actual, room_for_another);
    bound_debt_if_shared(&mut settle, limit, item.allowance);
    let settled = charges.push(settle);
    charges.push(start_block_unless(settled, item.counter, length));
}

/// What a finish says about its call. A value that cannot be read spoils no other.
struct Report<'a> {
    attributes: Attributes<'a>,
    /// The attributes that were sent with two different values.
    ambiguous: Vec<AttributeId>,
    /// Through Envoy, a descriptor's hits can stand for `cost`.
    hits: Option<u64>,
    /// The attributes that a limit needed, and that could not be read.
    ignored: Vec<AttributeId>,
}

impl<'a> Report<'a> {
    fn read(domain: &'a Domain, report: &Request<'a>) -> Self {
        let (attributes, ambiguous) = Attributes::read_leniently(domain, report);
        let descriptors = report.descriptors.iter();
        let charging = descriptors.filter(|descriptor| !descriptor.refund);
        Self {
            attributes,
            ambiguous,
            hits: charging.filter_map(|descriptor| descriptor.hits).max(),
            ignored: Vec::new(),
        }
    }

    /// What the call turned out to count for a limit, if the finish says.
    fn actual_amount(&mut self, limit: &Limit) -> Option<u64> {
        if let Some(outcome) = &limit.outcome
            && self.rules_out(outcome)
        {
            return Some(0);
        }
        match limit.unit {
            Unit::Requests => None,
            Unit::Cost if self.attributes.get(AttributeId::COST).is_none() => self.hits,
            Unit::Cost => self.amount(AttributeId::COST),
            Unit::Attribute(id) => self.amount(id),
        }
    }

    /// Whether the call is known not to have had this outcome. Hanging up must not be free, so a
    /// finish that says nothing rules nothing out.
    fn rules_out(&mut self, outcome: &Conditions) -> bool {
        if let Some(id) = outcome.attributes().find(|id| self.ambiguous.contains(id)) {
            self.ignore(id);
            return false;
        }
        // An attribute such as a header may rightly be absent, but only a status shows that there
        // was a response to take it from.
        let is_present = |id| self.attributes.get(id).is_some();
        let is_known = is_present(AttributeId::STATUS) || outcome.attributes().all(is_present);
        is_known && !self.attributes.meet(outcome)
    }

    fn amount(&mut self, id: AttributeId) -> Option<u64> {
        match self.attributes.amount(id) {
            Ok(amount) if !self.ambiguous.contains(&id) => amount,
            Ok(_) | Err(_) => {
                self.ignore(id);
                None
            }
        }
    }

    fn ignore(&mut self, id: AttributeId) {
        if !self.ignored.contains(&id) {
            self.ignored.push(id);
        }
    }
}
