//! Prepares what follows a check: its finish, or the renewal of its ticket.

use std::sync::Arc;

use super::amendment::{Amendment, Change, LoweredAmendment};
use super::attributes::Attributes;
use super::context::Context;
use super::decision::Decision;
use super::gate::start_block_unless;
use super::request::Request;
use super::status::AppliedLimit;
use super::ticket::{Item, Ticket};
use crate::policy::{AttributeId, Conditions, Domain, Limit, Unit};
use crate::store::{Action, Charge, Charges, ClaimKind, Operation, Outcome, Role};
use crate::time::{DAY, HOUR, Micros, StoreTime};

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
    let mut charges = slot_charges(ticket, |at| Action::TakeBack { at });
    let mut amendments = Vec::new();
    let mut ignored = Vec::new();
    let mut has_excess = false;
    let mut late_window = 0;
    if let Some(domain) = decision.domain {
        let mut report = Report::read(domain, report);
        for item in ticket.items().filter(|item| !item.counter.meter.is_slots()) {
            // If the limit has left the policy, its count no longer matters.
            let Some(limit) = domain.limit_named(item.limit) else {
                continue;
            };
            let actual = report.actual_amount(limit).unwrap_or(item.amount);
            has_excess |= actual > item.amount;
            late_window = late_window.max(late_window_for(limit.unit));
            amendments.push(settle_item(limit, &item, actual, &mut charges));
        }
        let name = |id: &AttributeId| domain.schema.name(*id).into_owned();
        ignored = report.ignored.iter().map(name).collect();
    }
    let kind = ClaimKind::Finish {
        has_excess,
        late_window,
    };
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
    let charges = slot_charges(ticket, |at| Action::Renew { at });
    // It must come before the first slot lapses, since somebody else may then have that.
    let holds = ticket.items().filter_map(|item| item.counter.meter.hold());
    let within = holds.min().unwrap_or(ticket.life());
    let claim = ticket.claim(context.secret, ClaimKind::Renew { within });
    PendingSettlement {
        operation: Arc::new(Operation::Settlement { charges, claim }),
        ignored: Vec::new(),
        decision: decision_for(context, ticket),
        amendments: Vec::new(),
    }
}

/// How long after its ticket's life a finish can still charge what exceeds the estimate.
///
/// The store remembers for this long that the ticket was finished. Calls that send a `cost` can be
/// very many and are brief, so they get less than calls that count something such as tokens.
fn late_window_for(unit: Unit) -> Micros {
    match unit {
        Unit::Attribute(_) => DAY,
        Unit::Cost => HOUR,
        Unit::Requests => 0,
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

/// A charge for each of the ticket's slots. They need no policy, so they outlast their limit.
fn slot_charges(ticket: &Ticket, action: impl Fn(StoreTime) -> Action) -> Charges {
    let mut charges = Charges::default();
    for item in ticket.items().filter(|item| item.counter.meter.is_slots()) {
        for counter in [Some(item.counter), item.sharer].into_iter().flatten() {
            let action = action(item.counted_at);
            let ceiling = item.allowance.count;
            charges.push(Charge::new(counter, action, item.amount, ceiling));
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
        block_if_spent(item, actual, length, charges);
    }
    lowered
}

/// Starts the block of an outcome limit once finished calls alone leave no room for another.
fn block_if_spent(item: &Item, actual: u64, length: Micros, charges: &mut Charges) {
    if actual == 0 {
        return;
    }
    let room_for_another = item.allowance.ceiling().saturating_sub(item.amount.max(1));
    let settled = item.counter.companion(Role::Settled);
    let settled = charges.push(Charge::new(settled, Action::Add, actual, room_for_another));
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
