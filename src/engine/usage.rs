//! A caller's counts, for operators: finding them, reading them and resetting them.

use super::caller::Caller;
use super::context::Context;
use super::events::thresholds;
use super::gate::{Earning, in_flight_length};
use super::keys::{self, Scope};
use super::request::{Invalid, Request};
use crate::policy::{Allowance, AttributeId, Conditions, Domain, Kind, Limit, Plan, Route};
use crate::store::{
    Action, Charge, ChargeId, Charges, Counter, Formula, MAX_AMOUNT, Meter, Operation, Outcome,
    Role,
};
use crate::time::{Micros, UnixTime};

/// One count of one limit.
pub struct UsageCounter<'p> {
    pub limit: &'p Limit,
    /// Set if the limit counts each route by itself.
    pub route: Option<&'p Route>,
    pub plan: Option<&'p Plan>,
    pub allowance: Allowance,
    counter: Counter,
    earning: Option<Earning>,
    in_flight: Option<Micros>,
}

/// The use in one period.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct UseInPeriod {
    pub used: u64,
    pub overage: u64,
    /// The start and the end of a calendar period.
    pub period: Option<(UnixTime, UnixTime)>,
}

pub struct Usage {
    pub size: u64,
    pub reset: Micros,
    pub current: UseInPeriod,
    /// Only calendar quotas remember the last period.
    pub last: Option<UseInPeriod>,
}

impl Usage {
    pub fn remaining(&self) -> u64 {
        self.size.saturating_sub(self.current.used)
    }
}

/// The counts that the request's attributes pick out. Without a route, those of each route.
pub fn find_counters<'p>(
    context: Context<'p, '_>,
    domain: &'p Domain,
    request: &Request<'_>,
    wanted: impl Fn(&Limit) -> bool,
) -> Result<Vec<UsageCounter<'p>>, Invalid> {
    let mut caller = Caller::identify(context, domain, request)?;
    let sent_route = Some(caller.route).filter(|route| route.name != Route::OTHER);
    let mut counters = Vec::new();
    for limit in domain.limits() {
        let has_count = !matches!(limit.allowance.kind, Kind::Deny | Kind::Utilisation);
        let is_sent = |id: &AttributeId| caller.attributes.get(*id).is_some();
        if !has_count || !wanted(limit) || !limit.per.iter().all(is_sent) {
            continue;
        }
        for route in counted_routes(domain, limit, sent_route) {
            if let Some(route) = route {
                let name = route.name.as_bytes();
                caller.attributes.set(AttributeId::ROUTE, name.into(), 0);
            }
            if !may_apply(&caller, limit) {
                continue;
            }
            let allowance = caller.allowance(limit);
            counters.push(UsageCounter {
                limit,
                route,
                plan: caller.plan,
                allowance,
                counter: keys::counter(context, &caller, limit, allowance, Scope::Limit),
                earning: Earning::of(context, &caller, limit),
                in_flight: in_flight_length(domain, limit, allowance),
            });
        }
    }
    Ok(counters)
}

/// The route of each of the limit's counts. A limit that is not per route has one count, and none.
fn counted_routes<'p>(
    domain: &'p Domain,
    limit: &Limit,
    sent_route: Option<&'p Route>,
) -> Vec<Option<&'p Route>> {
    if !limit.per.contains(&AttributeId::ROUTE) {
        vec![None]
    } else if sent_route.is_some() {
        vec![sent_route]
    } else if limit.routes.is_empty() {
        domain.routes().map(Some).collect()
    } else {
        let route = |index: &usize| Some(domain.route(*index));
        limit.routes.iter().map(route).collect()
    }
}

/// Only conditions on who the caller is can be judged without a call. Any other may hold or not.
fn may_apply(caller: &Caller, limit: &Limit) -> bool {
    let judge = |conditions: &Option<Conditions>| {
        let conditions = conditions.as_ref()?;
        let is_about_caller = |id| [AttributeId::TENANT, AttributeId::PLAN].contains(&id);
        let can_be_judged = conditions.attributes().all(is_about_caller);
        can_be_judged.then(|| caller.attributes.meet(conditions))
    };
    judge(&limit.when) != Some(false) && judge(&limit.unless) != Some(true)
}

/// Where the charges that read a count are in their operation.
pub struct Inspection {
    count: ChargeId,
    overage: ChargeId,
    fair_total: Option<ChargeId>,
    meter: Meter,
}

impl UsageCounter<'_> {
    /// The second bucket of a fair rate.
    fn fair_total(&self) -> Option<Counter> {
        let total = self.counter.companion(Role::Total);
        self.limit.is_fair_rate().then_some(total)
    }

    /// The operation that reads the count without changing it, and what reads its outcome.
    pub fn inspect(&self) -> (Operation, Inspection) {
        let read = |counter| Charge::new(counter, Action::Read, 0, self.allowance.size());
        let mut charges = Charges::default();
        let formula = match self.earning {
            Some(earning) => earning.lower(&mut charges),
            None => Formula::Constant,
        };
        let inspection = Inspection {
            count: charges.push(read(self.counter).with_formula(formula)),
            overage: charges.push(read(self.counter.companion(Role::Overage))),
            fair_total: self.fair_total().map(|total| charges.push(read(total))),
            meter: self.counter.meter,
        };
        (Operation::strict_check(charges), inspection)
    }

    /// The operation that empties the count and lifts its block. Overage and the last period stay,
    /// since they are billed.
    pub fn reset(&self) -> Operation {
        let mut roles = vec![Role::Settled];
        roles.extend(self.limit.block_for.map(|length| Role::Block { length }));
        roles.extend(self.in_flight.map(|length| Role::InFlight { length }));
        for threshold in thresholds(self.limit, self.allowance, self.allowance.size()) {
            let threshold = threshold.count;
            roles.push(Role::Announced { threshold });
        }
        let mut counters = vec![self.counter];
        counters.extend(self.fair_total());
        counters.extend(roles.into_iter().map(|role| self.counter.companion(role)));
        let empty = |counter| Charge::new(counter, Action::Refund, MAX_AMOUNT, MAX_AMOUNT);
        Operation::strict_check(counters.into_iter().map(empty).collect())
    }
}

impl Inspection {
    pub fn usage(&self, outcome: &Outcome) -> Usage {
        let overage = outcome.reading(self.overage);
        let mut count = outcome.reading(self.count);
        if let Some(total) = self.fair_total.map(|total| outcome.reading(total))
            && total.used > count.used
        {
            count = total;
        }
        let mut usage = Usage {
            size: count.ceiling,
            reset: count.reset,
            current: UseInPeriod {
                used: count.used,
                overage: overage.used,
                period: None,
            },
            last: None,
        };
        if let Meter::Calendar { bounds } = self.meter {
            let [last_start, start, end, _] = bounds;
            usage.current.period = Some((start, end));
            usage.last = Some(UseInPeriod {
                used: count.previous,
                overage: overage.previous,
                period: Some((last_start, start)),
            });
        }
        usage
    }
}
