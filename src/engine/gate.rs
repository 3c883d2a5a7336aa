//! One limit's part in a check.
//!
//! A [`Gate`] says, in the policy's terms, what a call must pass. [`Gate::lower`] spells that as
//! charges for the store, and [`LoweredGate::raise`] reads their readings back. No other code knows
//! which charges a limit has in a check, or in which order.

use super::caller::Caller;
use super::context::Context;
use super::fair::{self, RateCharges};
use super::keys::{self, Scope};
use super::refusal::{Cause, Refusal};
use super::request::{MaxWait, Request};
use super::status::{AppliedLimit, LimitStatus, Unfinished};
use crate::policy::{Allowance, Domain, Kind, Limit, Priority, Share, Unit};
use crate::store::{
    Action, Charge, ChargeId, Charges, Counter, Formula, MAX_AMOUNT, Outcome, Reading, Role,
};
use crate::time::{Micros, SECOND};

/// The wait for room that calls in flight hold, and may give back at any moment.
const SHORT_WAIT: Micros = SECOND;

#[derive(Debug)]
pub struct Gate<'p> {
    applied: AppliedLimit<'p>,
    rule: Rule,
    /// The longest that the limit may delay this call.
    max_delay: Micros,
    finish: Finish,
    /// The length of the record of calls in flight, if the limit keeps one.
    in_flight: Option<Micros>,
}

/// What the amount must fit under.
#[derive(Clone, Copy, Debug)]
enum Rule {
    /// The amount is only counted. Nothing refuses the call, so there is no block either.
    Unbounded,
    Plain {
        ceiling: u64,
        block: Option<Block>,
    },
    /// The ceiling is at least `ceiling`, and grows with another limit's count.
    Earned {
        ceiling: u64,
        earning: Earning,
        block: Option<Block>,
    },
    FairSlots {
        ceiling: u64,
        own: Counter,
    },
    /// Critical calls are not shared, and so have no counter of their own.
    FairRate {
        ceiling: u64,
        own: Option<Counter>,
    },
}

/// Keeps a caller out for a time, once the limit has been reached.
#[derive(Clone, Copy, Debug)]
enum Block {
    /// It starts when the limit refuses a call, unless calls in flight hold the room.
    FromRefusal(Micros),
    /// It starts in a finish. Calls whose outcome is unknown may fill the limit, but must not set
    /// off its block.
    FromOutcome(Micros),
}

/// What the call's finish will do to the limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Finish {
    Nothing,
    FreesSlots,
    Settles,
    /// Other calls' finishes settle it, but this call will have none.
    NeverComes,
}

/// An allowance of `each` for every unit that `source` has counted.
#[derive(Clone, Copy, Debug)]
pub struct Earning {
    source: Counter,
    each: u64,
    /// What this very call has added to the source before, which earns nothing yet.
    except: u64,
}

impl Earning {
    pub fn of(context: Context, caller: &Caller, limit: &Limit) -> Option<Self> {
        let earn = limit.earn?;
        let source = caller.domain.limit(earn.from)?;
        let allowance = caller.allowance(source);
        Some(Self {
            source: keys::counter(context, caller, source, allowance, Scope::Limit),
            each: earn.each,
            except: 0,
        })
    }

    /// Adds a look at the source, and returns the formula for the earning limit's charge.
    pub fn lower(self, charges: &mut Charges) -> Formula {
        Formula::Earned {
            from: charges.push(Charge::read(self.source)),
            each: self.each,
            except: self.except,
        }
    }
}

impl<'p> Gate<'p> {
    /// The gate for a call, or its refusal if no count could let it pass.
    pub fn new(
        context: Context,
        caller: &Caller,
        request: &Request,
        mut applied: AppliedLimit<'p>,
        is_settled: bool,
    ) -> Result<Self, Refusal<'p>> {
        let AppliedLimit {
            limit, allowance, ..
        } = applied;
        // The count of a `utilisation` limit is a reported figure, which calls do not add to.
        if allowance.kind == Kind::Utilisation {
            applied.amount = 0;
        }
        let (callers_wait, limits_wait) = match request.max_wait {
            MaxWait::Waits(wait) => (wait, limit.max_delay),
            MaxWait::Queues(wait) => (wait, limit.max_queue),
        };
        let max_delay = callers_wait.min(limits_wait);
        let share = limit.share_for(caller.priority);
        let ceiling = share.of(allowance.ceiling_with_delay(max_delay));
        let highest_ceiling = allowance.ceiling_with_delay(limits_wait);
        refuse_outright(&applied, ceiling, highest_ceiling)?;

        let is_never_shed = allowance.kind == Kind::Utilisation && share == Share::ALL;
        let rule = if allowance.is_unlimited() || is_never_shed {
            Rule::Unbounded
        } else {
            Rule::bounded(context, caller, &applied, ceiling)
        };
        let finish = if applied.counter.meter.is_slots() && applied.amount > 0 {
            Finish::FreesSlots
        } else if is_settled && request.will_finish {
            Finish::Settles
        } else if is_settled {
            Finish::NeverComes
        } else {
            Finish::Nothing
        };
        Ok(Self {
            applied,
            rule,
            max_delay,
            finish,
            in_flight: in_flight_length(caller.domain, limit, allowance),
        })
    }

    /// For a gate that is asked after the limit that it earns from has counted this call.
    pub fn earn_nothing_from(&mut self, amount: u64) {
        if let Rule::Earned { earning, .. } = &mut self.rule {
            earning.except = amount;
        }
    }

    pub fn lower(self, charges: &mut Charges) -> LoweredGate<'p> {
        let first = charges.len();
        let applied = &self.applied;
        let enforce =
            |ceiling| Charge::new(applied.counter, Action::Enforce, applied.amount, ceiling);
        let add = |counter, ceiling| Charge::new(counter, Action::Add, applied.amount, ceiling);

        let mut fair_rate = None;
        let (charge, block) = match self.rule {
            Rule::Unbounded => (add(applied.counter, applied.allowance.ceiling()), None),
            Rule::Plain { ceiling, block } => (enforce(ceiling), block),
            Rule::Earned {
                ceiling,
                earning,
                block,
            } => (enforce(ceiling).with_formula(earning.lower(charges)), block),
            Rule::FairSlots { ceiling, own } => {
                let formula = fair::lower_slots(applied, own, ceiling, charges);
                (enforce(ceiling).with_formula(formula), None)
            }
            Rule::FairRate { ceiling, own } => {
                match own {
                    Some(own) => fair_rate = Some(fair::lower_rate(applied, own, ceiling, charges)),
                    None => {
                        charges.push(add(applied.counter.companion(Role::Total), ceiling));
                    }
                }
                (enforce(ceiling), None)
            }
        };
        let count = charges.push(charge);
        lower_overage(applied.allowance, count, Action::Add, charges);
        let in_flight = self.in_flight.map(|length| {
            let counter = applied.counter.companion(Role::InFlight { length });
            charges.push(match self.finish {
                Finish::Settles => add(counter, MAX_AMOUNT),
                Finish::Nothing | Finish::FreesSlots | Finish::NeverComes => Charge::read(counter),
            })
        });
        let block = block.map(|block| block.lower(count, in_flight, charges));

        let own_charges = charges.since_mut(first);
        applied.classify(own_charges);
        if self.is_volatile() {
            for charge in own_charges {
                charge.is_volatile = true;
            }
        }
        LoweredGate {
            gate: self,
            count,
            block,
            in_flight,
            fair_rate,
        }
    }

    /// Whether something other than time can make room: a finish, an earning or a report.
    fn is_volatile(&self) -> bool {
        self.finish != Finish::Nothing
            || matches!(self.rule, Rule::Earned { .. })
            || self.applied.allowance.kind == Kind::Utilisation
    }

    fn unfinished(&self) -> Option<Unfinished> {
        let sharer = match self.rule {
            Rule::FairSlots { own, .. } => Some(own.key),
            Rule::FairRate { own, .. } => own.map(|own| own.key),
            Rule::Unbounded | Rule::Plain { .. } | Rule::Earned { .. } => None,
        };
        match self.finish {
            Finish::Nothing | Finish::NeverComes => None,
            Finish::FreesSlots | Finish::Settles => Some(Unfinished {
                sharer,
                in_flight: self.in_flight,
            }),
        }
    }
}

impl Rule {
    fn bounded(context: Context, caller: &Caller, applied: &AppliedLimit, ceiling: u64) -> Self {
        let limit = applied.limit;
        let block = limit.block_for.map(|length| match limit.outcome {
            Some(_) => Block::FromOutcome(length),
            None => Block::FromRefusal(length),
        });
        if let Some(earning) = Earning::of(context, caller, limit) {
            return Self::Earned {
                ceiling,
                earning,
                block,
            };
        }
        if limit.fair.is_empty() {
            return Self::Plain { ceiling, block };
        }
        let own = sharers_counter(context, caller, applied);
        match (applied.counter.meter.is_slots(), own) {
            (true, Some(own)) => Self::FairSlots { ceiling, own },
            (true, None) => Self::Plain { ceiling, block },
            (false, own) => Self::FairRate { ceiling, own },
        }
    }
}

impl Block {
    /// Adds the block's charge, given those of the limit's count and of its calls in flight.
    fn lower(
        self,
        count: ChargeId,
        in_flight: Option<ChargeId>,
        charges: &mut Charges,
    ) -> ChargeId {
        let enforce = charges[count.index()];
        let length = match self {
            Self::FromRefusal(length) => length,
            Self::FromOutcome(length) => {
                let block = enforce.counter.companion(Role::Block { length });
                return charges.push(Charge::new(block, Action::Enforce, 0, 1));
            }
        };
        // Estimates may turn out small, so the call must not fit even without them. An earned
        // ceiling has a formula already, and a charge can have only one.
        let trigger = match in_flight {
            Some(in_flight) if enforce.formula == Formula::Constant => charges.push(Charge {
                action: Action::Read,
                formula: Formula::Plus(in_flight),
                ..enforce
            }),
            Some(_) | None => count,
        };
        charges.push(start_block_unless(trigger, enforce.counter, length))
    }
}

/// The charge that starts a counter's block unless `trigger` fits, and refuses while it lasts.
pub fn start_block_unless(trigger: ChargeId, counter: Counter, length: Micros) -> Charge {
    let block = counter.companion(Role::Block { length });
    Charge::new(block, Action::Block { trigger }, 1, 1)
}

/// If the quota has overage, adds the charge that counts it apart for the charge `of`.
pub fn lower_overage(allowance: Allowance, of: ChargeId, action: Action, charges: &mut Charges) {
    if allowance.overage() == 0 || allowance.is_unlimited() {
        return;
    }
    let Charge {
        counter, amount, ..
    } = charges[of.index()];
    let overage = Charge::new(counter.companion(Role::Overage), action, amount, 0);
    let mark = allowance.count;
    charges.push(overage.with_formula(Formula::Overage { of, mark }));
}

/// The caller's own counter of a fair limit. Critical calls are not shared, and have none.
pub fn sharers_counter(
    context: Context,
    caller: &Caller,
    applied: &AppliedLimit,
) -> Option<Counter> {
    let AppliedLimit {
        limit, allowance, ..
    } = *applied;
    let is_shared = !limit.fair.is_empty() && caller.priority != Priority::Critical;
    is_shared.then(|| keys::counter(context, caller, limit, allowance, Scope::Sharer))
}

/// How long an estimate is taken to be in flight, for a limit that is made to be settled.
///
/// A limit that counts `cost` is settled too when a call sends one. But most such callers know
/// their cost and never finish, so a short wait would be a false promise.
pub fn in_flight_length(domain: &Domain, limit: &Limit, allowance: Allowance) -> Option<Micros> {
    let counts_attribute = matches!(limit.unit, Unit::Attribute(_));
    let is_made_to_settle = limit.outcome.is_some() || limit.settle.unwrap_or(counts_attribute);
    if !is_made_to_settle || allowance.is_unlimited() {
        return None;
    }
    Some(allowance.period()?.min(domain.ticket_life))
}

/// Refuses a call that would not fit even an empty count. `ceiling` is this call's, and
/// `highest_ceiling` that of the most patient call of the highest priority.
fn refuse_outright<'p>(
    applied: &AppliedLimit<'p>,
    ceiling: u64,
    highest_ceiling: u64,
) -> Result<(), Refusal<'p>> {
    let AppliedLimit { limit, amount, .. } = *applied;
    let refuse = |cause, detail| Err(Refusal::permanent(cause, Some(limit), detail));
    let has_fixed_ceiling = limit.earn.is_none() && !applied.allowance.is_unlimited();
    if has_fixed_ceiling && highest_ceiling == 0 {
        return refuse(Cause::Blocked, None);
    }

    let mut max_amount = limit.max_per_call.unwrap_or(u64::MAX);
    if has_fixed_ceiling {
        max_amount = max_amount.min(highest_ceiling);
    }
    if amount > max_amount {
        let detail = format!("It counts {amount}, and one call may count at most {max_amount}.");
        // The figures of a capacity limit stay private.
        return refuse(Cause::TooLarge, (!limit.capacity).then_some(detail));
    }

    if !has_fixed_ceiling || amount.max(1) <= ceiling {
        Ok(())
    } else if limit.capacity || limit.max_queue == 0 {
        refuse(Cause::Shed, None)
    } else {
        let detail = "A call of this size must be able to wait longer.";
        refuse(Cause::Rate, Some(detail.into()))
    }
}

/// A gate, and where its charges are in their operation.
#[derive(Debug)]
pub struct LoweredGate<'p> {
    gate: Gate<'p>,
    count: ChargeId,
    block: Option<ChargeId>,
    in_flight: Option<ChargeId>,
    fair_rate: Option<RateCharges>,
}

/// What one limit made of a call.
pub struct GateResult<'p> {
    pub status: LimitStatus<'p>,
    /// Set if one of its charges refused the operation.
    pub refusal: Option<Refusal<'p>>,
    /// How long an admitted call must wait for its turn.
    pub delay: Micros,
}

impl<'p> LoweredGate<'p> {
    pub fn may_delay(&self) -> bool {
        self.gate.max_delay > 0
    }

    pub fn raise(&self, outcome: &Outcome) -> GateResult<'p> {
        let applied = &self.gate.applied;
        let count = outcome.reading(self.count);
        let total = self.fair_rate.map(|fair| outcome.reading(fair.total));
        let mut status = LimitStatus::new(applied, &count);
        if let Some(total) = total {
            let left_in_total = total.ceiling.saturating_sub(total.used);
            status.remaining = status.remaining.min(left_in_total);
        }

        if outcome.is_admitted() {
            status.unfinished = self.gate.unfinished();
            // A call's turn comes when the bucket has drained to its burst.
            let turn = count.time_until_drained_to(applied.counter.meter, status.size);
            return GateResult {
                status,
                refusal: None,
                delay: turn.min(self.gate.max_delay),
            };
        }

        let is_enforced = !matches!(self.gate.rule, Rule::Unbounded);
        let full = [Some(count), total]
            .into_iter()
            .flatten()
            .find(|reading| is_enforced && !reading.fits);
        // A block that this very call has started fitted, but holds from now on.
        let block = self.block.map(|block| outcome.reading(block));
        let block = block.filter(|block| block.used > 0);
        let cause = match (block, full) {
            (Some(block), _) if !block.fits => Some(Cause::Blocked),
            (_, Some(_)) => Some(self.cause(&count)),
            (_, None) => None,
        };
        let refusal = cause.map(|cause| {
            status.refused = true;
            status.reset = full.map_or(0, |full| self.wait_for_room(&full, outcome));
            if let Some(block) = block {
                status.remaining = 0;
                status.reset = status.reset.max(block.reset);
            }
            Refusal {
                cause,
                limit: Some(applied.limit),
                retry_after: (applied.amount <= count.ceiling).then_some(status.reset),
                detail: None,
            }
        });
        GateResult {
            status,
            refusal,
            delay: 0,
        }
    }

    fn cause(&self, count: &Reading) -> Cause {
        let AppliedLimit {
            limit,
            allowance,
            amount,
            ..
        } = self.gate.applied;
        if amount > count.ceiling {
            return Cause::TooLarge;
        }
        let holds_room_back =
            !limit.fair.is_empty() || limit.shed.iter().any(|share| *share != Share::ALL);
        let has_room_for_others = count.used + amount.max(1) <= allowance.ceiling();
        if limit.capacity || (holds_room_back && has_room_for_others) {
            return Cause::Shed;
        }
        match allowance.kind {
            Kind::Concurrent { .. } => Cause::Concurrency,
            Kind::Quota { .. } => Cause::Quota,
            Kind::Rate { .. } | Kind::Window { .. } => Cause::Rate,
            Kind::Utilisation => Cause::Shed,
            Kind::Deny => Cause::Blocked,
        }
    }

    /// How long to tell the caller to wait, given the reading that did not fit.
    fn wait_for_room(&self, full: &Reading, outcome: &Outcome) -> Micros {
        let applied = &self.gate.applied;
        let mut sure_wait = full.reset;
        if let Some(fair_rate) = &self.fair_rate {
            sure_wait = sure_wait.max(fair_rate.wait(applied, outcome));
        }
        if applied.counter.meter.is_slots() {
            return sure_wait.min(SHORT_WAIT);
        }

        let (Some(charge), Some(length)) = (self.in_flight, self.gate.in_flight) else {
            return sure_wait;
        };
        let in_flight = outcome.reading(charge);
        let shortfall = (full.used + full.amount.max(1)).saturating_sub(full.ceiling);
        if in_flight.used < shortfall {
            return sure_wait;
        }
        // Finishes may make the room at any moment. The longer none has come, the less likely that
        // is, so the wait grows with the age of the newest call in flight.
        let age = length.saturating_sub(in_flight.until_empty);
        sure_wait.min(age.max(SHORT_WAIT))
    }
}
