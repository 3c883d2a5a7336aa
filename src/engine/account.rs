//! A caller's counters, for operators: on which terms they run, what they hold, and their reset.

use serde::Serialize;

use super::Context;
use super::caller::{Caller, Source};
use super::events::{marks, told_key};
use super::gate::{Companion, Counter, earned_from};
use super::request::{Invalid, Request};
use crate::policy::{Allowance, AttributeId, Conditions, Domain, Kind, Limit, Plan, Route};
use crate::store::{Charge, Formula, Group, Key, MAX_AMOUNT, Meter, Mode, Outcome};
use crate::time::Micros;

/// One count of one limit.
pub struct Holding<'p> {
    pub limit: &'p Limit,
    /// Set if the limit counts each route by itself.
    pub route: Option<&'p Route>,
    pub plan: Option<&'p Plan>,
    pub allowance: Allowance,
    key: Key,
    meter: Meter,
    earned: Option<(Charge, Formula)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Spent {
    pub used: u64,
    pub overage: u64,
    /// The start and the end of a calendar period.
    pub period: Option<(Micros, Micros)>,
}

pub struct Usage {
    pub size: u64,
    pub reset: Micros,
    pub current: Spent,
    /// Only calendar quotas remember it.
    pub last: Option<Spent>,
}

impl Usage {
    pub fn remaining(&self) -> u64 {
        self.size.saturating_sub(self.current.used)
    }
}

/// The counts that the request's attributes pick out. Without a route, those of each route.
pub fn holdings<'p>(
    context: Context<'p, '_>,
    domain: &'p Domain,
    request: &Request<'_>,
    wanted: impl Fn(&Limit) -> bool,
) -> Result<Vec<Holding<'p>>, Invalid> {
    let mut caller = Caller::identify(context, domain, request)?;
    let sent_route = Some(caller.route).filter(|route| route.index != 0);
    let mut holdings = Vec::new();
    for limit in domain
        .limits()
        .filter(|limit| !matches!(limit.allowance.kind, Kind::Deny | Kind::Utilisation))
    {
        if !wanted(limit)
            || limit
                .per
                .iter()
                .any(|id| caller.attributes.get(*id).is_none())
        {
            continue;
        }
        let routes: Vec<Option<&Route>> = match sent_route {
            _ if !limit.per.contains(&AttributeId::ROUTE) => vec![None],
            Some(route) => vec![Some(route)],
            None if limit.routes.is_empty() => domain.routes().map(Some).collect(),
            None => limit
                .routes
                .iter()
                .map(|index| Some(domain.route(*index)))
                .collect(),
        };
        for route in routes {
            if let Some(route) = route {
                caller
                    .attributes
                    .set(AttributeId::ROUTE, route.name.as_bytes().into(), 0);
            }
            if may_apply(&caller, limit) {
                let allowance = caller.allowance(limit);
                let Counter { key, meter, .. } = Counter::of(context, &caller, limit, allowance);
                holdings.push(Holding {
                    limit,
                    route,
                    plan: caller.plan,
                    allowance,
                    key,
                    meter,
                    earned: earned_from(context, &caller, limit),
                });
            }
        }
    }
    Ok(holdings)
}

/// Only conditions on who the caller is can be judged without a call.
fn may_apply(caller: &Caller, limit: &Limit) -> bool {
    let judged = |conditions: &Conditions| {
        let about_caller = conditions
            .attributes()
            .all(|id| [AttributeId::TENANT, AttributeId::PLAN].contains(&id));
        about_caller.then(|| caller.attributes.meet(conditions))
    };
    limit.when.as_ref().and_then(judged) != Some(false)
        && limit.unless.as_ref().and_then(judged) != Some(true)
}

impl Holding<'_> {
    /// Reads the count, and its overage, without changing them.
    pub fn inspection(&self) -> Group {
        let look = |key| Charge::new(key, self.meter, Mode::Observe, 0, self.allowance.size());
        let mut charges = vec![look(Companion::Overage.of(self.key))];
        charges.extend(self.earned.map(|(source, _)| source));
        charges.push(look(self.key).linked(self.earned.map_or(Formula::None, |(_, link)| link)));
        Group::of(charges)
    }

    pub fn usage(&self, inspected: &Outcome) -> Usage {
        let readings = [inspected.readings.first(), inspected.readings.last()];
        let [overage, count] = readings.map(|reading| reading.copied().unwrap_or_default());
        let bounds = if let Meter::Calendar { bounds } = self.meter {
            Some(bounds)
        } else {
            None
        };
        Usage {
            size: count.ceiling,
            reset: count.reset,
            current: Spent {
                used: count.used,
                overage: overage.used,
                period: bounds.map(|[_, start, end, _]| (start, end)),
            },
            last: bounds.map(|[start, end, ..]| Spent {
                used: count.previous,
                overage: overage.previous,
                period: Some((start, end)),
            }),
        }
    }

    /// Empties the count and lifts its block. Overage and the last period stay, since they are billed.
    pub fn reset(&self) -> Group {
        let told = marks(self.limit, self.allowance, self.allowance.size())
            .map(|(_, mark)| told_key(self.key, mark));
        let counts = [self.key, Companion::Settled.of(self.key)]
            .into_iter()
            .chain(told)
            .map(|key| (key, self.meter));
        let block = self
            .limit
            .block_for
            .map(|length| (Companion::Block.of(self.key), Meter::Mark { length }));
        let charges = counts
            .chain(block)
            .map(|(key, meter)| Charge::new(key, meter, Mode::Refund, MAX_AMOUNT, MAX_AMOUNT));
        Group::of(charges.collect())
    }
}

/// A tenant's plan and calendar, and how each of its limits comes about.
#[derive(Serialize)]
pub struct Terms {
    plan: Option<String>,
    time_zone: String,
    billing_day: u8,
    limits: Vec<LimitTerms>,
}

#[derive(Serialize)]
struct LimitTerms {
    name: String,
    allows: String,
    source: Source,
    /// Weakest first. Each is what the limit allows once that layer is applied.
    layers: Vec<Layer>,
}

#[derive(Serialize)]
struct Layer {
    source: Source,
    allows: String,
}

pub fn terms(
    context: Context<'_, '_>,
    domain: &Domain,
    request: &Request<'_>,
) -> Result<Terms, Invalid> {
    let caller = Caller::identify(context, domain, request)?;
    let limits = domain.limits().map(|limit| {
        let mut layers = Vec::new();
        let allowance = caller.layers(limit, |source, allowance| {
            layers.push(Layer {
                source,
                allows: allowance.to_string(),
            })
        });
        let source = layers.last().map_or(Source::Limit, |layer| layer.source);
        LimitTerms {
            name: limit.name.clone(),
            allows: allowance.to_string(),
            source,
            layers,
        }
    });
    Ok(Terms {
        plan: caller.plan.map(|plan| plan.name.clone()),
        time_zone: caller
            .calendar
            .zone
            .and_then(|zone| zone.iana_name())
            .unwrap_or("UTC")
            .to_owned(),
        billing_day: caller.calendar.billing_day,
        limits: limits.collect(),
    })
}
