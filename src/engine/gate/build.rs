//! Works out what a call must pass for one limit.

use crate::engine::caller::Caller;
use crate::engine::context::Context;
use crate::engine::keys::{self, Scope};
use crate::engine::refusal::{Cause, Refusal};
use crate::engine::request::{MaxWait, Request};
use crate::engine::status::AppliedLimit;
use crate::policy::{Allowance, Domain, Kind, Limit, Priority, Share, Unit};
use crate::store::Counter;
use crate::time::Micros;

#[derive(Debug)]
pub struct Gate<'p> {
    pub(super) applied: AppliedLimit<'p>,
    pub(super) rule: Rule,
    /// The longest that the limit may delay this call.
    pub(super) max_delay: Micros,
    pub(super) finish: Finish,
    /// The length of the record of calls in flight, if the limit keeps one.
    pub(super) in_flight: Option<Micros>,
}

/// What the amount must fit under.
#[derive(Clone, Copy, Debug)]
pub(super) enum Rule {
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
    /// Critical calls are outside the shares, and so have no counter of their own.
    FairRate {
        ceiling: u64,
        own: Option<Counter>,
    },
}

/// Keeps a caller out for a time, once the limit has been reached.
#[derive(Clone, Copy, Debug)]
pub(super) enum Block {
    /// It starts when the limit refuses a call, unless calls in flight hold the room.
    FromRefusal(Micros),
    /// It starts in a finish. Calls whose outcome is unknown may fill the limit, but must not set
    /// off its block.
    FromOutcome(Micros),
}

/// What the call's finish will do to the limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Finish {
    Nothing,
    FreesSlots,
    Settles,
    /// Other calls' finishes settle it, but this call will have none.
    NeverComes,
}

/// An allowance of `each` for every unit that `source` has counted.
#[derive(Clone, Copy, Debug)]
pub struct Earning {
    pub(super) source: Counter,
    pub(super) each: u64,
    /// What this very call has added to the source before, which earns nothing yet.
    pub(super) except: u64,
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
        let own = callers_fair_counter(context, caller, applied);
        if limit.is_fair_rate() {
            return Self::FairRate { ceiling, own };
        }
        match own {
            Some(own) => Self::FairSlots { ceiling, own },
            None => Self::Plain { ceiling, block },
        }
    }
}

/// The caller's own counter of a fair limit. Critical calls are outside the shares, and have none.
pub fn callers_fair_counter(
    context: Context,
    caller: &Caller,
    applied: &AppliedLimit,
) -> Option<Counter> {
    let AppliedLimit {
        limit, allowance, ..
    } = *applied;
    let is_sharer = !limit.fair.is_empty() && caller.priority != Priority::Critical;
    is_sharer.then(|| keys::counter(context, caller, limit, allowance, Scope::Sharer))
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
