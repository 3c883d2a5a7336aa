//! Takes a check, a charge or a refund as far as it goes without the store.

use std::sync::Arc;

use super::amendment::{Amendment, Change};
use super::caller::{Caller, KeyStatus};
use super::caller_id::{CallerId, LONGEST_REPORTED_TENANT};
use super::context::Context;
use super::decision::{Coverage, Decision};
use super::demand::{Applicability, Demand, Demands};
use super::gate::{Gate, callers_fair_counter};
use super::keys::{self, Scope};
use super::pending::{LoweredLimit, PendingDecision};
use super::refusal::{Cause, Refusal};
use super::request::{Intent, Invalid, Request};
use super::status::AppliedLimit;
use crate::policy::{AttributeId, Domain, Kind, Limit, LimitMode, OnFailure};
use crate::store::{Charges, IfStoreFails, MAX_CHARGES, Operation};

/// A finish needs up to four times as many charges as its check.
const MAX_CHARGES_OF_CHECK: usize = MAX_CHARGES / 4;
/// Most calls meet no more limits than this, and then no list has to grow.
const USUAL_LIMITS: usize = 6;

/// Which of a domain's limits an operation is for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Selection {
    All,
    Only(LimitMode),
}

pub fn prepare<'p>(context: Context<'p, '_>, request: &Request<'_>) -> PendingDecision<'p> {
    let identity = identify(context, request);
    // A charge or a refund refuses nothing, so observed limits need no operation of their own.
    if request.intent != Intent::Check {
        return prepare_limits(context, request, &identity, Selection::All);
    }
    let enforced = Selection::Only(LimitMode::Enforce);
    let mut pending = prepare_limits(context, request, &identity, enforced);
    let decision = &mut pending.decision;
    let Some(domain) = decision.domain.filter(|domain| domain.observes) else {
        return pending;
    };

    let observed = Selection::Only(LimitMode::Observe);
    let observed = prepare_limits(context, request, &identity, observed);
    decision.coverage = decision.coverage.max(observed.decision.coverage);
    // A wholly observed domain refuses nothing, not even a malformed call or a revoked key.
    if decision.refusal.is_some()
        && domain.mode == LimitMode::Observe
        && domain.limits().all(Limit::is_observed)
    {
        decision.refusal = None;
    }
    pending.observed = Some(Box::new(observed));
    pending
}

/// As [`prepare`] if no limit were only observed. It also says who the caller is.
pub fn prepare_enforcing_all<'p>(
    context: Context<'p, '_>,
    request: &Request<'_>,
) -> (PendingDecision<'p>, Option<CallerId>) {
    let identity = identify(context, request);
    let caller_id = match &identity {
        Identity::Known(caller) => CallerId::of(caller),
        Identity::UnknownDomain | Identity::Unreadable(_) => None,
    };
    let pending = prepare_limits(context, request, &identity, Selection::All);
    (pending, caller_id)
}

enum Identity<'p, 'a> {
    Known(Caller<'p, 'a>),
    UnknownDomain,
    Unreadable(Invalid),
}

fn identify<'p: 'a, 'a>(context: Context<'p, 'a>, request: &Request<'a>) -> Identity<'p, 'a> {
    match context.policy.domain(request.domain) {
        Some(domain) => match Caller::identify(context, domain, request) {
            Ok(caller) => Identity::Known(caller),
            Err(invalid) => Identity::Unreadable(invalid),
        },
        None if context.policy.is_foreign(request.domain) => {
            let cause = "this domain takes descriptors: call ShouldRateLimit or /json";
            Identity::Unreadable(Invalid(cause.into()))
        }
        None => Identity::UnknownDomain,
    }
}

fn prepare_limits<'p: 'a, 'a>(
    context: Context<'p, '_>,
    request: &Request<'a>,
    identity: &Identity<'p, 'a>,
    selection: Selection,
) -> PendingDecision<'p> {
    let mut pending = PendingDecision::default();
    pending.decision.now = context.now.unix();
    let refusal = match identity {
        Identity::UnknownDomain => return pending,
        Identity::Unreadable(invalid) => {
            pending.decision.domain = context.policy.domain(request.domain);
            Refusal::from(invalid.clone())
        }
        Identity::Known(caller) => {
            let mut builder = Builder {
                context,
                request,
                caller,
                decision: &mut pending.decision,
                charges: Charges::with_capacity(USUAL_LIMITS),
                limits: Vec::with_capacity(USUAL_LIMITS),
            };
            match builder.add_limits(selection) {
                Err(refusal) => refusal,
                Ok(()) => {
                    let Builder {
                        charges, limits, ..
                    } = builder;
                    pending.operation = operation(request, caller, selection, charges);
                    pending.limits = limits;
                    return pending;
                }
            }
        }
    };
    pending.decision.refusal = Some(refusal);
    pending.decision.coverage = Coverage::Matched;
    pending
}

fn operation(
    request: &Request,
    caller: &Caller,
    selection: Selection,
    charges: Charges,
) -> Option<Arc<Operation>> {
    if charges.is_empty() {
        return None;
    }
    // Only a call that must be decided is worth a guess.
    let uses_fallback = request.intent == Intent::Check
        && selection != Selection::Only(LimitMode::Observe)
        && caller.route.on_failure == OnFailure::Allow;
    let if_store_fails = if uses_fallback {
        IfStoreFails::UseFallback
    } else {
        IfStoreFails::Fail
    };
    Some(Arc::new(Operation::Check {
        charges,
        if_store_fails,
    }))
}

/// What a call adds to the enforced limit that `limit` earns from, if there is one.
fn enforced_source_amount(domain: &Domain, demands: &Demands, limit: &Limit) -> u64 {
    let source = limit.earn.and_then(|earn| domain.limit(earn.from));
    let Some(source) = source.filter(|source| !source.is_observed()) else {
        return 0;
    };
    match demands.on(source) {
        Ok(Applicability::Applies(demand)) if demand.intent == Intent::Check => demand.amount,
        Ok(_) | Err(_) => 0,
    }
}

/// Gathers the charges of one operation.
struct Builder<'b, 'p, 'a, 'o> {
    context: Context<'p, 'o>,
    request: &'b Request<'a>,
    caller: &'b Caller<'p, 'a>,
    decision: &'b mut Decision<'p>,
    charges: Charges,
    limits: Vec<LoweredLimit<'p>>,
}

impl<'p: 'a, 'a> Builder<'_, 'p, 'a, '_> {
    /// An error is a refusal that needs no store.
    fn add_limits(&mut self, selection: Selection) -> Result<(), Refusal<'p>> {
        let caller = self.caller;
        let domain = caller.domain;
        self.decision.domain = Some(domain);
        self.decision.route = Some(caller.route);
        self.decision.plan = caller.plan;
        self.decision.named_plan = caller.named_plan;
        if caller.key == KeyStatus::Revoked {
            let detail = "The API key is revoked.".to_owned();
            return Err(Refusal::permanent(Cause::Blocked, None, Some(detail)));
        }
        let demands = Demands::new(caller, self.request)?;
        self.decision.coverage = if demands.is_exempt {
            Coverage::Matched
        } else {
            Coverage::NoLimit
        };

        let candidates = domain.candidates(caller.route.index, |id| {
            caller.attributes.for_conditions(id)
        });
        let is_presumed = caller.key == KeyStatus::Presumed;
        let ceiling_for_presumed = domain.unloaded_keys.as_ref().filter(|_| is_presumed);
        for limit in candidates.chain(ceiling_for_presumed) {
            if selection != Selection::All && selection != Selection::Only(limit.mode) {
                continue;
            }
            if let Applicability::Applies(demand) = demands.on(limit)? {
                let source_amount = match selection {
                    Selection::Only(LimitMode::Observe) => {
                        enforced_source_amount(domain, &demands, limit)
                    }
                    Selection::Only(LimitMode::Enforce) | Selection::All => 0,
                };
                self.add_limit(limit, demand, source_amount)?;
            }
            if self.charges.len() > MAX_CHARGES_OF_CHECK {
                return Err(Invalid("too many limits apply to one call".into()).into());
            }
        }
        Ok(())
    }

    /// `source_amount` is what this call will already have added to the limit that `limit` earns from.
    fn add_limit(
        &mut self,
        limit: &'p Limit,
        demand: Demand,
        source_amount: u64,
    ) -> Result<(), Refusal<'p>> {
        let context = self.context;
        let caller = self.caller;
        let coverage = if limit.capacity && caller.domain.limits_callers {
            Coverage::CapacityOnly
        } else {
            Coverage::Matched
        };
        self.decision.coverage = self.decision.coverage.max(coverage);

        let allowance = caller.allowance(limit);
        let is_quota = matches!(allowance.kind, Kind::Quota { .. });
        let takes_slots = matches!(allowance.kind, Kind::Concurrent { .. }) && allowance.count > 0;
        if takes_slots && !self.request.will_finish && !allowance.is_unlimited() {
            self.decision.skipped = Some(limit);
            return Ok(());
        }
        self.decision.applied.push(limit);
        // An unlimited quota is still counted, for usage reports.
        if allowance.is_unlimited() && !is_quota {
            return Ok(());
        }

        let applied = AppliedLimit {
            limit,
            allowance,
            counter: keys::counter(context, caller, limit, allowance, Scope::Limit),
            amount: demand.amount,
            descriptors: demand.descriptors,
        };
        let lowered = match demand.intent {
            Intent::Charge => self.lower_amendment(applied, Change::Charge),
            Intent::Refund => self.lower_amendment(applied, Change::Refund),
            Intent::Check => {
                let mut gate =
                    Gate::new(context, caller, self.request, applied, demand.is_settled)?;
                gate.earn_nothing_from(source_amount);
                LoweredLimit::Gate(gate.lower(&mut self.charges))
            }
        };
        self.limits.push(lowered);
        if is_quota && context.secret_is_provisional {
            // Use of a quota is made up for after an outage, so its key must be found again then.
            let input = keys::digest_input(context, caller, limit, allowance);
            self.charges
                .note_provisional_key(applied.counter.key, input);
        }
        if is_quota || demand.is_settled {
            self.keep_tenant();
        }
        Ok(())
    }

    fn lower_amendment(&mut self, applied: AppliedLimit<'p>, change: Change) -> LoweredLimit<'p> {
        let amendment = Amendment {
            applied,
            change,
            estimate: 0,
            sharer: callers_fair_counter(self.context, self.caller, &applied),
        };
        LoweredLimit::Amendment(amendment.lower(&mut self.charges))
    }

    fn keep_tenant(&mut self) {
        let Some(name) = self.caller.attributes.get(AttributeId::TENANT) else {
            return;
        };
        if self.caller.key == KeyStatus::Presumed || name.len() > LONGEST_REPORTED_TENANT {
            self.decision.has_unnamed_tenant = true;
        } else if self.decision.tenant.is_none() {
            self.decision.tenant = Some(name.to_vec());
        }
    }
}
