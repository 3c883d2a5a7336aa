//! The model's reading of a policy: which limits apply to a call, with what size and what amount.

use std::collections::BTreeMap;

use super::call::{Call, KNOWN_KEY, PROXY, REVOKED_KEY, amount};
use super::conditions::Attributes;
use super::ledger::{Counter, Shape};
use super::policy::{Change, Cycle, Kind, Limit, Mode, Policy, Priority, Size, Style};
use super::tally::Meter;
use super::time::{Calendar, CalendarUnit, Micros};

/// A setting that an operator made at run time.
#[derive(Clone, Copy)]
pub struct Setting<T> {
    pub value: T,
    pub expires: Option<Micros>,
}

impl<T: Copy> Setting<T> {
    fn at(&self, now: Micros) -> Option<T> {
        self.expires
            .is_none_or(|end| now < end)
            .then_some(self.value)
    }
}

/// The running policy, and what operators have set beside it.
pub struct Rules {
    pub policy: Policy,
    /// By tenant.
    pub plans: BTreeMap<&'static str, Setting<&'static str>>,
    /// By tenant and limit.
    pub overrides: BTreeMap<(&'static str, &'static str), Setting<Change>>,
}

/// One limit as it applies to one call.
#[derive(Clone, Debug)]
pub struct Terms {
    pub limit: Limit,
    pub mode: Mode,
    pub size: Size,
    pub counter: Counter,
    /// The count from which the allowance is earned.
    pub earned_from: Option<Counter>,
    /// What the call adds to the count.
    pub amount: u64,
    /// Whether the call itself gave the amount, as a charge or a refund must.
    pub is_amount_given: bool,
    /// Whether the call's finish corrects the amount.
    pub is_settled: bool,
    /// How full this call's priority may make the limit.
    pub percent: u64,
    /// Whether the call may be refused for being past a fair share.
    pub is_shared_fairly: bool,
}

pub struct Caller<'a> {
    rules: &'a Rules,
    now: Micros,
    hits: u64,
    attributes: Attributes,
}

impl<'a> Caller<'a> {
    pub fn identify(rules: &'a Rules, call: &Call, now: Micros) -> Self {
        let mut caller = Self {
            rules,
            now,
            hits: call.hits,
            attributes: call.attributes.clone(),
        };
        caller.look_up_the_key();
        caller.look_past_the_proxy();
        caller.find_the_route();
        caller.find_the_plan();
        caller
    }

    fn get(&self, name: &str) -> Option<&'static str> {
        self.attributes.get(name).copied()
    }

    fn look_up_the_key(&mut self) {
        if matches!(self.get("api_key"), Some(KNOWN_KEY | REVOKED_KEY)) {
            self.attributes.insert("tenant", "acme");
        }
        if self.get("api_key") == Some(KNOWN_KEY) {
            self.attributes.insert("plan", "pro");
        }
    }

    fn look_past_the_proxy(&mut self) {
        if self.rules.policy.trusts_the_proxy && self.get("remote_address") == Some(PROXY) {
            let client = self.attributes["forwarded_for"];
            self.attributes.insert("remote_address", client);
        }
    }

    fn find_the_route(&mut self) {
        let path = self.get("path").unwrap_or_default();
        let matched = if let Some(object) = path.strip_prefix("/items/") {
            self.attributes.insert("object", object);
            "item"
        } else if path == "/chat" && self.get("method") == Some("POST") {
            "chat"
        } else {
            "other"
        };
        self.attributes.entry("route").or_insert(matched);
    }

    fn find_the_plan(&mut self) {
        let policy = &self.rules.policy;
        let tenant = self.get("tenant").unwrap_or_default();
        let at_run_time = self.rules.plans.get(tenant);
        let candidates = [
            at_run_time.and_then(|setting| setting.at(self.now)),
            policy.tenants.get(tenant).and_then(|tenant| tenant.plan),
            self.get("plan"),
            policy.default_plan,
        ];
        let mut named = candidates.into_iter().flatten();
        if let Some(plan) = named.find(|plan| policy.plans.contains_key(plan)) {
            self.attributes.insert("plan", plan);
        }
    }

    pub fn has_revoked_key(&self) -> bool {
        self.get("api_key") == Some(REVOKED_KEY)
    }

    pub fn route(&self) -> &'static str {
        self.attributes["route"]
    }

    /// The limits that count the call or can refuse it.
    pub fn terms(&self) -> Vec<Terms> {
        let limits = self.rules.policy.limits.iter();
        limits
            .filter(|limit| self.matches(limit))
            .filter_map(|limit| self.terms_of(limit))
            .collect()
    }

    fn matches(&self, limit: &Limit) -> bool {
        let attributes = &self.attributes;
        let is_capacity = limit
            .capacity
            .unwrap_or(limit.per.is_empty() || limit.size.kind == Kind::Utilisation);
        let exempt = self.rules.policy.exempt;
        let is_exempt = exempt.is_some_and(|exempt| exempt.holds(attributes));
        if is_exempt && !is_capacity && limit.size.kind != Kind::Deny {
            return false;
        }
        let skips_other = limit.per.contains(&"route") && self.route() == "other";
        let is_for_any_route = limit.routes.is_empty() && !skips_other;
        (is_for_any_route || limit.routes.contains(&self.route()))
            && limit.per.iter().all(|name| attributes.contains_key(name))
            && limit.when.is_none_or(|when| when.holds(attributes))
            && !limit.unless.is_some_and(|unless| unless.holds(attributes))
    }

    fn terms_of(&self, limit: &Limit) -> Option<Terms> {
        let policy = &self.rules.policy;
        let size = self.size(limit);
        if size.count.is_none() && !matches!(size.kind, Kind::Quota { .. }) {
            return None;
        }
        let route = policy
            .routes
            .iter()
            .find(|route| route.name == self.route())?;
        let given = amount(&self.attributes, limit.unit());
        let counts_an_attribute = !matches!(limit.unit(), "cost" | "requests");
        let settles_by_default = counts_an_attribute || given.is_some();
        let is_settled = size.kind.is_counted()
            && (limit.outcome.is_some() || limit.settle.unwrap_or(settles_by_default));
        let amount = match (limit.unit(), given.or(limit.reserve)) {
            _ if size.kind == Kind::Utilisation => 0,
            ("cost", cost) => cost.or(route.cost).unwrap_or(1) * self.hits,
            ("requests", _) => self.hits.min(1),
            (_, Some(amount)) => amount,
            (_, None) if is_settled || limit.routes.contains(&route.name) => 0,
            (_, None) => return None,
        };

        let mut by_condition = policy.priorities.iter();
        let priority = match by_condition.find(|(_, when)| when.holds(&self.attributes)) {
            Some((priority, _)) => *priority,
            None => route.priority.unwrap_or(Priority::Normal),
        };
        let share = limit.shed.iter().find(|(named, _)| *named >= priority);
        let source = limit.earn.and_then(|earn| policy.limit(earn.from));
        Some(Terms {
            limit: limit.clone(),
            mode: policy.mode_of(limit),
            size,
            counter: self.counter(limit)?,
            earned_from: source.and_then(|source| self.counter(source)),
            amount,
            is_amount_given: given.is_some(),
            is_settled,
            percent: share.map_or(100, |(_, percent)| *percent),
            is_shared_fairly: limit.fair.is_some() && priority != Priority::Critical,
        })
    }

    /// The terms of an earlier check, with the figures that hold for this caller now. They stay as
    /// they were if the limit has gone, or has started a new count.
    pub fn updated(&self, at_the_check: &Terms) -> Terms {
        let mut terms = at_the_check.clone();
        let Some(limit) = self.rules.policy.limit(terms.limit.name) else {
            return terms;
        };
        let size = self.size(limit);
        let meter = self.meter(size);
        let is_counted = size.count.is_some()
            || matches!(size.kind, Kind::Quota { .. } | Kind::Concurrent { .. });
        if is_counted && Shape::of(meter) == Shape::of(terms.counter.meter) {
            terms.size = size;
            // A call is billed to the calendar periods of its check.
            if !matches!(meter, Meter::Calendar(_)) {
                terms.counter.meter = meter;
            }
        }
        terms
    }

    pub fn policy(&self) -> &Policy {
        &self.rules.policy
    }

    /// The limit's own size, changed by the plan, then by the tenant, then by an override.
    fn size(&self, limit: &Limit) -> Size {
        let policy = &self.rules.policy;
        let tenant = self.get("tenant").unwrap_or_default();
        let plan = policy.plans.get(self.get("plan").unwrap_or_default());
        let of_tenant = policy.tenants.get(tenant).map(|tenant| &tenant.limits);
        let setting = self.rules.overrides.get(&(tenant, limit.name));
        let layers = [
            plan.and_then(|changes| changes.get(limit.name).copied()),
            of_tenant.and_then(|changes| changes.get(limit.name).copied()),
            setting.and_then(|setting| setting.at(self.now)),
        ];
        layers.into_iter().flatten().fold(limit.size, changed)
    }

    /// None if the call lacks an attribute that the limit is per.
    pub fn counter(&self, limit: &Limit) -> Option<Counter> {
        let mut values = Vec::new();
        for &name in limit.per {
            let mut value = self.get(name)?;
            if name == "remote_address" && self.rules.policy.counts_addresses_by_network {
                value = value.rsplit_once('.')?.0;
            }
            values.push((name, value));
        }
        Some(Counter {
            limit: limit.name,
            values,
            meter: self.meter(self.size(limit)),
            is_fair_rate: limit.fair.is_some() && limit.size.kind.is_counted(),
        })
    }

    fn meter(&self, size: Size) -> Meter {
        match size.kind {
            Kind::Rate { period, .. } => Meter::Bucket {
                count: size.count.unwrap_or(0),
                period,
            },
            Kind::Window { length, style } => match style {
                Style::Sliding => Meter::Sliding { length },
                Style::Fixed => Meter::Fixed { length },
                Style::Weighted => Meter::Weighted { length },
            },
            Kind::Quota { cycle, .. } => match cycle {
                Cycle::Rolling(length) => Meter::Sliding { length },
                Cycle::Calendar(unit) => Meter::Calendar(self.calendar(unit)),
            },
            Kind::Concurrent { hold } => Meter::Slots { hold },
            Kind::Utilisation | Kind::Deny => Meter::None,
        }
    }

    fn calendar(&self, unit: CalendarUnit) -> Calendar {
        let policy = &self.rules.policy;
        let tenant = policy.tenants.get(self.get("tenant").unwrap_or_default());
        let zone = tenant.and_then(|tenant| tenant.time_zone);
        let billing_day = tenant.and_then(|tenant| tenant.billing_day);
        Calendar {
            unit,
            zone: zone.or(policy.time_zone).unwrap_or("UTC"),
            billing_day: billing_day
                .filter(|_| unit == CalendarUnit::Month)
                .unwrap_or(1),
        }
    }
}

/// An override that was set for another kind of limit is passed over.
fn changed(size: Size, change: Change) -> Size {
    let Change::To(new) = change else {
        return Size {
            count: None,
            ..size
        };
    };
    let kind = match (size.kind, new.kind) {
        (Kind::Rate { .. }, Kind::Rate { .. }) => new.kind,
        (Kind::Window { style, .. }, Kind::Window { length, .. }) => Kind::Window { length, style },
        (Kind::Quota { overage: below, .. }, Kind::Quota { cycle, overage }) => Kind::Quota {
            cycle,
            overage: overage.or(below),
        },
        (Kind::Concurrent { .. }, Kind::Concurrent { .. }) => size.kind,
        _ => return size,
    };
    Size {
        count: new.count,
        kind,
    }
}
