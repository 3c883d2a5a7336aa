//! A generated policy as plain data, and its text as an operator would write it.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

use super::call::{KNOWN_KEY, PROXY, REVOKED_KEY};
use super::conditions::Condition;
use super::time::{CalendarUnit, MINUTE, Micros, written};

#[derive(Clone, Debug)]
pub struct Policy {
    pub mode: Mode,
    pub routes: Vec<Route>,
    pub limits: Vec<Limit>,
    pub exempt: Option<Condition>,
    /// Lowest first.
    pub priorities: Vec<(Priority, Condition)>,
    pub plans: BTreeMap<&'static str, Changes>,
    pub default_plan: Option<&'static str>,
    pub tenants: BTreeMap<&'static str, Tenant>,
    pub time_zone: Option<&'static str>,
    pub ticket_life: Option<Micros>,
    pub trusts_the_proxy: bool,
    pub counts_addresses_by_network: bool,
    /// Lines that must have no effect on a decision while the store is up.
    pub other_lines: Vec<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Enforce,
    Observe,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    Low,
    Normal,
    High,
    Critical,
}

#[derive(Clone, Debug)]
pub struct Route {
    pub name: &'static str,
    pub pattern: Option<&'static str>,
    pub cost: Option<u64>,
    pub priority: Option<Priority>,
    pub fails_closed: bool,
}

#[derive(Clone, Debug)]
pub struct Tenant {
    pub plan: Option<&'static str>,
    pub time_zone: Option<&'static str>,
    pub billing_day: Option<i8>,
    pub limits: Changes,
}

/// New figures, by the name of the limit.
pub type Changes = BTreeMap<&'static str, Change>;

#[derive(Clone, Debug)]
pub struct Limit {
    pub name: &'static str,
    pub size: Size,
    pub mode: Option<Mode>,
    /// Sorted by name.
    pub per: &'static [&'static str],
    pub routes: &'static [&'static str],
    pub when: Option<Condition>,
    pub unless: Option<Condition>,
    pub counts: Option<&'static str>,
    pub capacity: Option<bool>,
    pub reason: Option<&'static str>,
    pub reserve: Option<u64>,
    pub settle: Option<bool>,
    pub outcome: Option<Condition>,
    pub max_per_call: Option<u64>,
    pub block_for: Option<Micros>,
    pub max_delay: Option<Micros>,
    pub max_queue: Option<Micros>,
    /// Percentages, lowest priority first.
    pub shed: &'static [(Priority, u64)],
    pub fair: Option<&'static str>,
    pub soft: Option<&'static str>,
    pub earn: Option<Earn>,
}

#[derive(Clone, Copy, Debug)]
pub struct Earn {
    pub each: u64,
    pub from: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    /// None if it is unlimited.
    pub count: Option<u64>,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Rate {
        period: Micros,
        burst: Option<u64>,
    },
    Window {
        length: Micros,
        style: Style,
    },
    Quota {
        cycle: Cycle,
        overage: Option<Overage>,
    },
    Concurrent {
        hold: Micros,
    },
    Utilisation,
    Deny,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Sliding,
    Fixed,
    Weighted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cycle {
    Calendar(CalendarUnit),
    Rolling(Micros),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overage {
    Count(u64),
    Percent(u64),
    Unlimited,
}

/// What a plan, a tenant or an override says about a limit.
#[derive(Clone, Copy, Debug)]
pub enum Change {
    Unlimited,
    /// A change cannot name a style or a hold, so those of this size are not written.
    To(Size),
}

impl Kind {
    /// Whether it counts amounts over time, which finishes, charges and refunds can correct.
    pub fn is_counted(self) -> bool {
        matches!(
            self,
            Self::Rate { .. } | Self::Window { .. } | Self::Quota { .. }
        )
    }
}

impl Limit {
    pub fn unit(&self) -> &'static str {
        match (self.counts, self.size.kind) {
            (Some(unit), _) => unit,
            (None, Kind::Concurrent { .. }) => "requests",
            (None, _) => "cost",
        }
    }

    pub fn longest_queue(&self) -> Micros {
        self.max_queue.max(self.max_delay).unwrap_or(0)
    }

    /// Whether all callers draw on one count, so that no single one may run it into deep debt.
    pub fn is_shared(&self) -> bool {
        let is_per_caller = self
            .per
            .iter()
            .any(|name| !["route", "plan"].contains(name));
        self.capacity == Some(true) || self.fair == Some("tenant") || !is_per_caller
    }
}

impl Policy {
    pub fn limit(&self, name: &str) -> Option<&Limit> {
        self.limits.iter().find(|limit| limit.name == name)
    }

    pub fn mode_of(&self, limit: &Limit) -> Mode {
        limit.mode.unwrap_or(self.mode)
    }

    pub fn ticket_life(&self) -> Micros {
        self.ticket_life.unwrap_or(15 * MINUTE)
    }

    /// Takes out a limit, and what plans and tenants say about it.
    pub fn remove_limit(&mut self, name: &str) {
        self.limits.retain(|limit| limit.name != name);
        for changes in self.plans.values_mut() {
            changes.remove(name);
        }
        for tenant in self.tenants.values_mut() {
            tenant.limits.remove(name);
        }
    }

    pub fn text(&self, domain: &str) -> String {
        let mut keys = Keys::default();
        keys.add("domain", domain);
        keys.add("mode", lower_case(self.mode));
        keys.add("routes", lines(self.routes.iter().map(route_text)));
        keys.add("limits", lines(self.limits.iter().map(limit_text)));
        keys.add_some("exempt", self.exempt.map(|exempt| exempt.written));
        keys.add_some("default_plan", self.default_plan);
        keys.add_some("time_zone", self.time_zone);
        keys.add_some("ticket_life", self.ticket_life.map(written));
        if self.trusts_the_proxy {
            keys.add("trusted_proxies", format!("[{PROXY}/32]"));
        }
        if self.counts_addresses_by_network {
            keys.add("attributes", "{ remote_address: { ipv4_prefix: 24 } }");
        }

        let mut priorities = Keys::default();
        for (priority, condition) in &self.priorities {
            priorities.add(&lower_case(priority), condition.written);
        }
        keys.add("priorities", priorities.braced());

        let mut plans = Keys::default();
        for (name, changes) in &self.plans {
            plans.add(name, changes_text(changes));
        }
        keys.add("plans", plans.braced());

        let mut tenants = Keys::default();
        for (name, tenant) in &self.tenants {
            tenants.add(name, tenant_text(tenant));
        }
        keys.add("tenants", tenants.braced());

        let api_keys = [
            api_key_text(KNOWN_KEY, "plan: pro"),
            api_key_text(REVOKED_KEY, "revoked: true"),
        ];
        keys.add("api_keys", lines(api_keys.into_iter()));
        keys.0
            .extend(self.other_lines.iter().map(ToString::to_string));
        keys.0.join("\n") + "\n"
    }
}

impl Change {
    /// JSON, which both a policy and a stored override take.
    pub fn text(self) -> String {
        let Self::To(size) = self else {
            return "\"unlimited\"".into();
        };
        let mut keys = Keys::default();
        for (key, value) in figures(size) {
            keys.add(&format!("\"{key}\""), format!("\"{value}\""));
        }
        keys.braced()
    }
}

/// The entries of a YAML map.
#[derive(Default)]
struct Keys(Vec<String>);

impl Keys {
    fn add(&mut self, key: &str, value: impl ToString) {
        self.0.push(format!("{key}: {}", value.to_string()));
    }

    fn add_some(&mut self, key: &str, value: Option<impl ToString>) {
        if let Some(value) = value {
            self.add(key, value);
        }
    }

    fn add_list(&mut self, key: &str, values: &[&str]) {
        if !values.is_empty() {
            self.add(key, format!("[{}]", values.join(", ")));
        }
    }

    fn braced(self) -> String {
        format!("{{ {} }}", self.0.join(", "))
    }
}

/// A YAML list with one item on each line.
fn lines(items: impl Iterator<Item = String>) -> String {
    let text: String = items.map(|item| format!("\n  - {item}")).collect();
    if text.is_empty() { "[]".into() } else { text }
}

/// The name of an enum's variant, as a policy spells it.
fn lower_case(variant: impl std::fmt::Debug) -> String {
    format!("{variant:?}").to_lowercase()
}

fn route_text(route: &Route) -> String {
    let mut keys = Keys::default();
    keys.add("name", route.name);
    keys.add_some("match", route.pattern);
    keys.add_some("cost", route.cost);
    keys.add_some("priority", route.priority.map(lower_case));
    keys.add_some("on_failure", route.fails_closed.then_some("deny"));
    keys.braced()
}

fn tenant_text(tenant: &Tenant) -> String {
    let mut keys = Keys::default();
    keys.add_some("plan", tenant.plan);
    keys.add_some("time_zone", tenant.time_zone);
    keys.add_some("billing_day", tenant.billing_day);
    keys.add("limits", changes_text(&tenant.limits));
    keys.braced()
}

fn api_key_text(key: &str, more: &str) -> String {
    let digest = hex::encode(Sha256::digest(key));
    format!("{{ digest: \"sha256:{digest}\", tenant: acme, {more} }}")
}

fn changes_text(changes: &Changes) -> String {
    let mut keys = Keys::default();
    for (limit, change) in changes {
        keys.add(limit, change.text());
    }
    keys.braced()
}

/// The keys of a size that plans and overrides can change too.
fn figures(size: Size) -> Vec<(&'static str, String)> {
    let count = match size.count {
        Some(count) => count.to_string(),
        None => "unlimited".into(),
    };
    match size.kind {
        Kind::Rate { period, burst } => {
            let mut figures = vec![("rate", format!("{count}/{}", written(period)))];
            figures.extend(burst.map(|burst| ("burst", burst.to_string())));
            figures
        }
        Kind::Window { length, .. } => vec![("window", format!("{count}/{}", written(length)))],
        Kind::Quota { cycle, overage } => {
            let period = match cycle {
                Cycle::Calendar(unit) => lower_case(unit),
                Cycle::Rolling(length) => written(length),
            };
            let mut figures = vec![("quota", format!("{count}/{period}"))];
            figures.extend(overage.map(|overage| ("overage", overage_text(overage))));
            figures
        }
        Kind::Concurrent { .. } => vec![("concurrent", count)],
        Kind::Utilisation => vec![("utilisation", "true".into())],
        Kind::Deny => vec![("deny", "true".into())],
    }
}

fn overage_text(overage: Overage) -> String {
    match overage {
        Overage::Count(count) => count.to_string(),
        Overage::Percent(percent) => format!("{percent}%"),
        Overage::Unlimited => "unlimited".into(),
    }
}

fn limit_text(limit: &Limit) -> String {
    let mut keys = Keys::default();
    keys.add("name", limit.name);
    for (key, value) in figures(limit.size) {
        keys.add(key, value);
    }
    match limit.size.kind {
        Kind::Window { style, .. } => keys.add("style", lower_case(style)),
        Kind::Concurrent { hold } => keys.add("hold", written(hold)),
        _ => {}
    }
    keys.add_some("mode", limit.mode.map(lower_case));
    keys.add_list("per", limit.per);
    keys.add_list("routes", limit.routes);
    keys.add_some("when", limit.when.map(|when| when.written));
    keys.add_some("unless", limit.unless.map(|unless| unless.written));
    keys.add_some("counts", limit.counts);
    keys.add_some("capacity", limit.capacity);
    keys.add_some("reason", limit.reason);
    keys.add_some("reserve", limit.reserve);
    keys.add_some("settle", limit.settle);
    keys.add_some("outcome", limit.outcome.map(|outcome| outcome.written));
    keys.add_some("max_per_call", limit.max_per_call);
    keys.add_some("block_for", limit.block_for.map(written));
    keys.add_some("max_delay", limit.max_delay.map(written));
    keys.add_some("max_queue", limit.max_queue.map(written));
    keys.add_some("fair", limit.fair);
    keys.add_some("soft", limit.soft);
    if !limit.shed.is_empty() {
        let mut shares = Keys::default();
        for (priority, percent) in limit.shed {
            shares.add(&lower_case(priority), format!("{percent}%"));
        }
        keys.add("shed", shares.braced());
    }
    if let Some(Earn { each, from }) = limit.earn {
        keys.add("earn", format!("{{ each: {each}, from: {from} }}"));
    }
    keys.braced()
}
