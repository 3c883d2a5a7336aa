//! Makes a scenario from a seed. Limits are small and callers few, so that limits fill up, blocks
//! start and terms change under live counts within a few dozen steps.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::call::{AMOUNTS, Call, KNOWN_KEY, PROXY, REVOKED_KEY};
use super::conditions::{Attributes, Condition, ON_CALLS, ON_FINISHES};
use super::policy::{
    Change, Changes, Cycle, Earn, Kind, Limit, Mode, Overage, Policy, Priority, Route, Size, Style,
    Tenant,
};
use super::scenario::{CallId, Scenario, Step, Venue};
use super::time::{CalendarUnit, DAY, HOUR, MILLISECOND, MINUTE, Micros, SECOND};

const STEPS: usize = 40;
const START_OF_2028: Micros = 1_830_297_600 * SECOND;

pub const LIMIT_NAMES: [&str; 5] = ["one", "two", "three", "four", "five"];
const TENANTS: [&str; 3] = ["acme", "acme", "birch"];
const PLANS: [&str; 2] = ["free", "pro"];
const ZONES: [&str; 3] = ["Europe/Berlin", "America/New_York", "Asia/Kathmandu"];
const PRIORITIES: [Priority; 4] = [
    Priority::Low,
    Priority::Normal,
    Priority::High,
    Priority::Critical,
];

const PER: [&[&str]; 14] = [
    &["tenant"],
    &["tenant"],
    &["tenant"],
    &["tenant"],
    &["tenant"],
    &[],
    &[],
    &["tenant", "user"],
    &["route", "tenant"],
    &["object", "tenant"],
    &["user"],
    &["remote_address"],
    &["route"],
    &["plan"],
];

const SHED: [&[(Priority, u64)]; 3] = [
    &[(Priority::Low, 50), (Priority::Normal, 80)],
    &[(Priority::Low, 30)],
    &[(Priority::High, 70)],
];

const OTHER_LINES: [&str; 6] = [
    "on_failure: deny",
    "headers: [github, stripe]",
    "ietf_draft: 3",
    "reason_header: x-reason",
    "request_headers: { region: x-region }",
    "unloaded_keys: 1/h",
];

/// The policy may not compile. The same generator then makes another.
pub struct Generator {
    random: Rng,
    venue: Venue,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self {
            random: Rng::with_seed(seed),
            venue: Venue::of(seed),
        }
    }

    pub fn scenario(&mut self) -> Scenario {
        let policy = self.policy();
        // Some scenarios start just before midnight, or on the dot.
        let day = START_OF_2028 + self.random.u64(..366) * DAY;
        let any_time = self.random.u64(..DAY);
        let start = day + self.pick(&[any_time, any_time, DAY - SECOND, 0]);
        Scenario {
            venue: self.venue,
            start,
            steps: self.steps(policy.clone()),
            policy,
        }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn chance(&mut self, percent: u8) -> bool {
        self.random.u8(..100) < percent
    }

    fn maybe<T: Copy>(&mut self, percent: u8, choices: &[T]) -> Option<T> {
        self.chance(percent).then(|| self.pick(choices))
    }

    fn spans(&self) -> &'static [Micros] {
        match self.venue {
            Venue::RedisOnItsOwnClock => &[2 * DAY, 10 * DAY, 30 * DAY],
            Venue::Memory | Venue::Redis => &[SECOND, 10 * SECOND, MINUTE, HOUR, 2 * DAY],
        }
    }

    fn span(&mut self) -> Micros {
        self.pick(self.spans())
    }

    fn maybe_span(&mut self, percent: u8) -> Option<Micros> {
        self.maybe(percent, self.spans())
    }

    fn condition(&mut self, percent: u8) -> Option<Condition> {
        self.maybe(percent, &ON_CALLS)
    }

    fn policy(&mut self) -> Policy {
        let mut policy = Policy {
            mode: self.maybe(15, &[Mode::Observe]).unwrap_or(Mode::Enforce),
            routes: vec![
                self.route("chat", Some("POST /chat")),
                self.route("item", Some("\"/items/{object}\"")),
                self.route("other", None),
            ],
            limits: Vec::new(),
            exempt: self.condition(10),
            priorities: Vec::new(),
            plans: BTreeMap::from(PLANS.map(|plan| (plan, Changes::new()))),
            default_plan: self.maybe(50, &["free"]),
            tenants: BTreeMap::new(),
            time_zone: self.maybe(30, &ZONES),
            ticket_life: self.maybe_span(50),
            trusts_the_proxy: self.chance(50),
            counts_addresses_by_network: self.chance(20),
            other_lines: OTHER_LINES
                .into_iter()
                .filter(|_| self.chance(15))
                .collect(),
        };
        for priority in PRIORITIES {
            if let Some(condition) = self.condition(10) {
                policy.priorities.push((priority, condition));
            }
        }
        if self.chance(50) {
            let tenant = Tenant {
                plan: self.maybe(30, &PLANS),
                time_zone: self.maybe(30, &ZONES),
                billing_day: self.maybe(30, &[15, 31]),
                limits: Changes::new(),
            };
            policy.tenants.insert(self.pick(&TENANTS), tenant);
        }
        for name in &LIMIT_NAMES[..self.random.usize(1..=4)] {
            let limit = self.limit(name, &policy);
            self.add_limit(&mut policy, limit);
        }
        policy
    }

    fn route(&mut self, name: &'static str, pattern: Option<&'static str>) -> Route {
        Route {
            name,
            pattern,
            cost: self.maybe(25, &[0, 2, 3]),
            priority: self.maybe(30, &PRIORITIES),
            fails_closed: self.chance(20),
        }
    }

    /// Also gives the plans and the tenants something to say about the limit.
    fn add_limit(&mut self, policy: &mut Policy, limit: Limit) {
        let of_tenants = policy.tenants.values_mut().map(|tenant| &mut tenant.limits);
        for changes in policy.plans.values_mut().chain(of_tenants) {
            if self.chance(25) {
                changes.insert(limit.name, self.change(limit.size.kind));
            }
        }
        policy.limits.push(limit);
    }

    fn kind(&mut self) -> Kind {
        match self.random.u8(..100) {
            0..24 => Kind::Rate {
                period: self.span(),
                burst: self.maybe(40, &[1, 4, 30]),
            },
            24..48 => Kind::Window {
                length: self.span(),
                style: self.pick(&[
                    Style::Sliding,
                    Style::Sliding,
                    Style::Fixed,
                    Style::Weighted,
                ]),
            },
            48..72 => Kind::Quota {
                cycle: self.cycle(),
                overage: self.overage(),
            },
            72..94 => Kind::Concurrent { hold: self.span() },
            94..98 => Kind::Utilisation,
            _ => Kind::Deny,
        }
    }

    fn cycle(&mut self) -> Cycle {
        if self.chance(30) {
            return Cycle::Rolling(self.span());
        }
        Cycle::Calendar(self.pick(&[
            CalendarUnit::Day,
            CalendarUnit::Week,
            CalendarUnit::Month,
            CalendarUnit::Year,
        ]))
    }

    fn overage(&mut self) -> Option<Overage> {
        self.maybe(
            30,
            &[Overage::Count(3), Overage::Percent(50), Overage::Unlimited],
        )
    }

    fn count(&mut self) -> u64 {
        if self.chance(2) {
            return 0;
        }
        self.pick(&[1, 2, 3, 3, 5, 5, 10, 10, 20, 100])
    }

    /// Other figures for a limit of this kind. Most keep its period, and so its count.
    fn resized(&mut self, mut kind: Kind) -> Size {
        let has_new_period = self.chance(20);
        match &mut kind {
            Kind::Rate { period: span, .. }
            | Kind::Window { length: span, .. }
            | Kind::Concurrent { hold: span }
                if has_new_period =>
            {
                *span = self.span();
            }
            Kind::Quota { cycle, .. } if has_new_period => *cycle = self.cycle(),
            Kind::Quota { overage, .. } => *overage = self.overage(),
            Kind::Rate { burst, .. } => *burst = self.maybe(40, &[1, 4, 30]),
            _ => {}
        }
        Size {
            count: Some(self.count()),
            kind,
        }
    }

    fn change(&mut self, kind: Kind) -> Change {
        if matches!(kind, Kind::Utilisation | Kind::Deny) || self.chance(40) {
            return Change::Unlimited;
        }
        Change::To(self.resized(kind))
    }

    fn limit(&mut self, name: &'static str, policy: &Policy) -> Limit {
        let kind = self.kind();
        let is_unlimited = matches!(kind, Kind::Quota { .. }) && self.chance(10);
        let mut limit = Limit {
            name,
            size: Size {
                count: (!is_unlimited).then(|| self.count()),
                kind,
            },
            mode: self.maybe(25, &[Mode::Observe, Mode::Observe, Mode::Enforce]),
            per: self.pick(&PER),
            routes: self
                .maybe::<&[&str]>(20, &[&["chat"], &["chat", "item"], &["chat", "other"]])
                .unwrap_or_default(),
            when: self.condition(if kind == Kind::Deny { 95 } else { 12 }),
            unless: self.condition(8),
            counts: None,
            capacity: self.maybe(15, &[true, false]),
            reason: self.maybe(10, &["busy"]),
            reserve: None,
            settle: None,
            outcome: None,
            max_per_call: None,
            block_for: None,
            max_delay: None,
            max_queue: None,
            shed: &[],
            fair: None,
            soft: None,
            earn: None,
        };
        self.add_settling(&mut limit);
        self.add_shaping(&mut limit);
        self.add_quota_keys(&mut limit, policy);
        limit
    }

    /// The keys of docs/settling.md.
    fn add_settling(&mut self, limit: &mut Limit) {
        let kind = limit.size.kind;
        if matches!(kind, Kind::Utilisation | Kind::Deny) {
            return;
        }
        limit.counts = self.maybe(50, &["cost", "requests", "tokens", "tokens", "bytes"]);
        limit.max_per_call = self.maybe(10, &[3, 8]);
        limit.block_for = self.maybe_span(30);
        if !kind.is_counted() {
            return;
        }
        if matches!(limit.unit(), "tokens" | "bytes") {
            limit.reserve = self.maybe(60, &[1, 2, 3]);
        }
        limit.outcome = self.maybe(20, &ON_FINISHES);
        if limit.outcome.is_none() {
            limit.settle = self.maybe(25, &[true, true, false]);
        }
    }

    /// The keys of docs/shaping.md. None of `shed` and `fair` goes with `block_for`.
    fn add_shaping(&mut self, limit: &mut Limit) {
        let kind = limit.size.kind;
        let may_share = matches!(kind, Kind::Rate { .. } | Kind::Concurrent { .. });
        if may_share && limit.block_for.is_none() {
            limit.fair = self.maybe(45, &["tenant", "tenant", "user"]);
        }
        let may_shed = may_share || matches!(kind, Kind::Window { .. });
        let sheds = may_shed && limit.block_for.is_none() && self.chance(25);
        if sheds || kind == Kind::Utilisation {
            limit.shed = self.pick(&SHED);
        }
        if let Kind::Rate { period, .. } = kind
            && limit.fair.is_none()
        {
            limit.max_delay = self.maybe(40, &[period, 2 * period]);
            limit.max_queue = self.maybe(20, &[period, 5 * period]);
        }
    }

    /// The keys of docs/quotas.md.
    fn add_quota_keys(&mut self, limit: &mut Limit, policy: &Policy) {
        let kind = limit.size.kind;
        if matches!(kind, Kind::Quota { .. }) {
            limit.soft = self.maybe(30, &["80%", "[50%, 90%]"]);
        }
        let may_earn = matches!(
            kind,
            Kind::Window { .. } | Kind::Quota { overage: None, .. }
        );
        let source = policy
            .limits
            .iter()
            .find(|source| matches!(source.size.kind, Kind::Quota { .. }));
        if let Some(source) = source
            && may_earn
            && limit.shed.is_empty()
            && self.chance(40)
        {
            limit.per = source.per;
            limit.earn = Some(Earn {
                each: self.pick(&[1, 3]),
                from: source.name,
            });
        }
    }

    /// The policy with one limit changed, replaced by another under its name, added or removed.
    fn reloaded(&mut self, policy: &Policy) -> Policy {
        let mut reloaded = policy.clone();
        let index = self.random.usize(..policy.limits.len());
        let old = &policy.limits[index];
        match self.random.u8(..10) {
            0..3 => reloaded.limits[index].size = self.resized(old.size.kind),
            3 => reloaded.limits[index].mode = Some(self.pick(&[Mode::Enforce, Mode::Observe])),
            4 if policy.limits.len() > 1 => reloaded.remove_limit(old.name),
            5 => {
                let name = self.pick(&LIMIT_NAMES);
                reloaded.remove_limit(name);
                let limit = self.limit(name, &reloaded);
                self.add_limit(&mut reloaded, limit);
            }
            _ => {
                reloaded.remove_limit(old.name);
                let limit = self.successor(old, &reloaded);
                self.add_limit(&mut reloaded, limit);
            }
        }
        reloaded
    }

    /// Another limit under the same name and for the same callers, so that it may meet the old
    /// one's records. A fair limit stays fair, to meet the records of the shares too.
    fn successor(&mut self, old: &Limit, policy: &Policy) -> Limit {
        let mut limit = self.limit(old.name, policy);
        while old.fair.is_some() && limit.fair != old.fair {
            limit = self.limit(old.name, policy);
        }
        if limit.earn.is_none() {
            limit.per = old.per;
        }
        limit.mode = old.mode;
        limit.routes = old.routes;
        limit.when = old.when;
        limit
    }

    fn steps(&mut self, mut policy: Policy) -> Vec<Step> {
        let mut steps = Vec::new();
        let mut checks: Vec<CallId> = Vec::new();
        // Most calls come from one caller, so that they meet in the same counts.
        let regular = self.caller();
        while steps.len() < STEPS {
            let caller = if self.chance(60) {
                regular.clone()
            } else {
                self.caller()
            };
            let limit = &policy.limits[self.random.usize(..policy.limits.len())];
            let step = match self.random.u8(..100) {
                _ if limit.size.kind == Kind::Utilisation && self.chance(20) => {
                    Step::ReportUtilisation {
                        limit: limit.name,
                        call: Call::with(caller),
                        percent: self.pick(&[0, 30, 50, 75, 100]),
                        life: self.span().min(HOUR),
                    }
                }
                0..24 if !checks.is_empty() => Step::Finish(self.recent(&checks), self.report()),
                24..28 if !checks.is_empty() => Step::Renew(self.recent(&checks)),
                28..31 => Step::Charge(Call::with(self.with_amounts(caller, 70))),
                31..34 => Step::Refund(Call::with(self.with_amounts(caller, 70))),
                34..44 if self.venue != Venue::RedisOnItsOwnClock => Step::Advance(self.pause()),
                44..48 => {
                    policy = self.reloaded(&policy);
                    Step::Reload(Box::new(policy.clone()))
                }
                48..50 => Step::SetPlan {
                    tenant: self.pick(&TENANTS),
                    plan: self.maybe(80, &PLANS),
                    life: self.maybe_span(30),
                },
                50..53 => Step::SetOverride {
                    tenant: self.pick(&TENANTS),
                    limit: limit.name,
                    change: self.chance(85).then(|| self.change(limit.size.kind)),
                    life: self.maybe_span(30),
                },
                _ => {
                    checks.push(steps.len());
                    Step::Check(steps.len(), self.check(caller))
                }
            };
            steps.push(step);
        }
        steps
    }

    /// Mostly one of the last checks, and now and then one that is old or already finished.
    fn recent(&mut self, checks: &[CallId]) -> CallId {
        let among = self.pick(&[1, 2, 4, checks.len()]);
        self.pick(&checks[checks.len().saturating_sub(among)..])
    }

    /// Often exactly one of the policy's spans, to meet the edges of windows, holds and tickets.
    fn pause(&mut self) -> Micros {
        match self.random.u8(..10) {
            0..2 => self.span(),
            2..4 => self.span() / 2,
            4 => self.span() - 1,
            5 => self.pick(&[16 * MINUTE, 23 * HOUR, 25 * HOUR, 32 * DAY]),
            _ => self.pick(&[1, MILLISECOND, 300 * MILLISECOND, 3 * SECOND]),
        }
    }

    fn add(
        &mut self,
        attributes: &mut Attributes,
        name: &'static str,
        percent: u8,
        values: &[&'static str],
    ) {
        if let Some(value) = self.maybe(percent, values) {
            attributes.insert(name, value);
        }
    }

    fn caller(&mut self) -> Attributes {
        let mut caller = Attributes::new();
        if self.chance(15) {
            let keys = [KNOWN_KEY, KNOWN_KEY, KNOWN_KEY, "invented-key", REVOKED_KEY];
            caller.insert("api_key", self.pick(&keys));
        } else {
            self.add(&mut caller, "tenant", 93, &TENANTS);
        }
        self.add(&mut caller, "plan", 30, &["free", "pro", "pro", "unknown"]);
        self.add(&mut caller, "user", 80, &["una", "una", "vic"]);
        self.add(
            &mut caller,
            "region",
            60,
            &["eu-west", "eu-north", "us-east"],
        );

        let address = self.pick(&["192.0.2.1", "192.0.2.2", "198.51.100.1"]);
        if self.chance(20) {
            caller.insert("remote_address", PROXY);
            caller.insert("forwarded_for", address);
        } else {
            caller.insert("remote_address", address);
        }

        if self.chance(30) {
            caller.insert("route", self.pick(&["chat", "item"]));
        } else {
            let paths = ["/chat", "/chat", "/items/7", "/items/8", "/elsewhere"];
            caller.insert("method", self.pick(&["POST", "POST", "GET"]));
            caller.insert("path", self.pick(&paths));
        }
        caller
    }

    /// Most amounts are small and plainly written.
    fn with_amounts(&mut self, mut attributes: Attributes, percent: u8) -> Attributes {
        for name in ["cost", "tokens", "bytes"] {
            let among = self.pick(&[4, 4, 4, 6, 6, 7, 7, AMOUNTS.len()]);
            if let Some((written, _)) = self.maybe(percent, &AMOUNTS[..among]) {
                attributes.insert(name, written);
            }
        }
        attributes
    }

    fn check(&mut self, caller: Attributes) -> Call {
        Call {
            attributes: self.with_amounts(caller, 35),
            hits: self.maybe(10, &[0, 2, 3]).unwrap_or(1),
            books_within: self.maybe_span(15),
        }
    }

    fn report(&mut self) -> Attributes {
        let mut report = self.with_amounts(Attributes::new(), 70);
        self.add(&mut report, "status", 75, &["200", "401", "500"]);
        let spoiled = self.pick(&["cost", "tokens", "bytes"]);
        self.add(&mut report, spoiled, 4, &["lots", "-1"]);
        report
    }
}
