//! envoyproxy/ratelimit's statistics, under its StatsD names.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use regex::Regex;

use crate::engine::{TreeDecision, TreeStatus};
use crate::policy::{Policy, TreeSettings};

/// Past this many names with callers' values in them, or this length, a rule's own name serves.
const MOST_NAMES_WITH_VALUES: usize = 10_000;
const LONGEST_NAME: usize = 512;
const MOST_TIMINGS: usize = 1_000;

const OF_RULES: [&str; 6] = [
    "total_hits",
    "within_limit",
    "near_limit",
    "over_limit",
    "shadow_mode",
    "total_negative_hits",
];
const OF_SERVICE: [&str; 7] = [
    "ratelimit_server.ShouldRateLimit.total_requests",
    "ratelimit.service.call.should_rate_limit.redis_error",
    "ratelimit.service.call.should_rate_limit.service_error",
    "ratelimit.service.config_load_success",
    "ratelimit.service.config_load_error",
    "ratelimit.service.global_shadow_mode",
    "ratelimit.service.rate_limit.unknown.domain_not_found",
];

/// In the order of [`OF_SERVICE`].
enum Service {
    Requests,
    RedisErrors,
    OtherErrors,
    Loads,
    LoadErrors,
    Shadowed,
    UnknownDomains,
}

/// In the order of [`OF_RULES`].
type RuleCounts = Arc<[AtomicU64; 6]>;

pub struct Stats {
    service: [AtomicU64; 7],
    rules: RwLock<HashMap<Vec<u8>, RuleCounts>>,
    names_with_values: AtomicU64,
    /// The first few since StatsD was last sent any.
    timings: Mutex<Vec<Duration>>,
    timings_wanted: AtomicU64,
}

impl Default for Stats {
    fn default() -> Self {
        Self {
            service: Default::default(),
            rules: RwLock::default(),
            names_with_values: AtomicU64::new(0),
            timings: Mutex::default(),
            timings_wanted: AtomicU64::new(MOST_TIMINGS as u64),
        }
    }
}

impl Stats {
    fn add(&self, counter: Service, amount: usize) {
        self.service[counter as usize].fetch_add(amount as u64, Ordering::Relaxed);
    }

    fn answered(&self, took: Duration) {
        self.add(Service::Requests, 1);

        if self
            .timings_wanted
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |wanted| {
                wanted.checked_sub(1)
            })
            .is_ok()
        {
            self.timings.lock().push(took);
        }
    }

    pub fn failed(&self, in_store: bool, took: Duration) {
        self.add(
            if in_store {
                Service::RedisErrors
            } else {
                Service::OtherErrors
            },
            1,
        );
        self.answered(took);
    }

    pub fn loaded(&self, succeeded: bool) {
        self.add(
            if succeeded {
                Service::Loads
            } else {
                Service::LoadErrors
            },
            1,
        );
    }

    fn of_path(&self, path: &[u8]) -> RuleCounts {
        let known = self.rules.read().get(path).cloned();
        known.unwrap_or_else(|| self.rules.write().entry(path.to_vec()).or_default().clone())
    }

    fn of_path_with_values(&self, path: &[u8]) -> Option<RuleCounts> {
        let known = self.rules.read().get(path).cloned();
        let has_room = || {
            path.len() <= LONGEST_NAME
                && self.names_with_values.fetch_add(1, Ordering::Relaxed)
                    < MOST_NAMES_WITH_VALUES as u64
        };
        known.or_else(|| has_room().then(|| self.of_path(path)))
    }

    /// Every counter that is not zero.
    pub fn totals(&self) -> HashMap<String, u64> {
        let mut totals = HashMap::default();
        let mut add = |name: String, count: &AtomicU64| match count.load(Ordering::Relaxed) {
            0 => {}
            count => *totals.entry(name).or_default() += count,
        };
        OF_SERVICE
            .iter()
            .zip(&self.service)
            .for_each(|(name, count)| add((*name).to_owned(), count));
        let rules: Vec<_> = self
            .rules
            .read()
            .iter()
            .map(|(path, counts)| (path.clone(), counts.clone()))
            .collect();
        for (path, counts) in rules {
            let path = plain(&path);
            OF_RULES.iter().zip(&*counts).for_each(|(kind, count)| {
                add(format!("ratelimit.service.rate_limit.{path}.{kind}"), count)
            });
        }
        totals
    }

    pub fn take_timings(&self) -> Vec<Duration> {
        self.timings_wanted
            .store(MOST_TIMINGS as u64, Ordering::Relaxed);
        std::mem::take(&mut self.timings.lock())
    }
}

/// Without what would end a StatsD name, and without the dots of IPv4 addresses.
fn plain(path: &[u8]) -> String {
    static ADDRESS: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"[0-9]{1,3}(\.[0-9]{1,3}){3}").ok());
    let path = String::from_utf8_lossy(path)
        .replace(|c: char| c == ':' || c == '|' || c.is_control(), "_");
    ADDRESS.iter().fold(path, |path, address| {
        address
            .replace_all(&path, |found: &regex::Captures| found[0].replace('.', "_"))
            .into_owned()
    })
}

/// The counts of one policy's rules, found once. Each tree's last are for limits that calls bring.
pub struct RuleStats(Vec<Vec<OnceLock<RuleCounts>>>);

impl RuleStats {
    pub fn of(policy: &Policy) -> Self {
        Self(
            policy
                .trees()
                .map(|tree| vec![OnceLock::new(); tree.rules.len() + 1])
                .collect(),
        )
    }

    pub fn count(
        &self,
        stats: &Stats,
        decision: &TreeDecision,
        settings: &TreeSettings,
        took: Duration,
    ) {
        stats.answered(took);
        if decision.is_over && settings.shadow_mode {
            stats.add(Service::Shadowed, 1);
        }
        let Some(tree) = decision.tree else {
            return stats.add(Service::UnknownDomains, decision.statuses.len());
        };
        for status in decision
            .statuses
            .iter()
            .filter(|status| status.pace.is_some())
        {
            let with_values = status
                .metric_path
                .as_ref()
                .and_then(|path| stats.of_path_with_values(path));
            let counts = with_values.as_ref().unwrap_or_else(|| {
                let path = || {
                    status.rule.map_or_else(
                        || format!("{}.override", tree.name),
                        |rule| rule.path.clone(),
                    )
                };
                let place = status.rule.map_or(tree.rules.len(), |rule| rule.index);
                self.0[tree.index][place].get_or_init(|| stats.of_path(path().as_bytes()))
            });
            for (count, amount) in counts
                .iter()
                .zip(hits(status, settings))
                .filter(|(_, amount)| *amount > 0)
            {
                count.fetch_add(amount, Ordering::Relaxed);
            }
        }
    }
}

/// In the order of [`OF_RULES`]. A call's hits are split by where they fall on the way to the limit.
fn hits(status: &TreeStatus, settings: &TreeSettings) -> [u64; 6] {
    if status.is_refund {
        return [0, 0, 0, 0, 0, status.hits];
    }
    let limit = status.pace.map_or(0, |pace| u64::from(pace.requests));
    let near = (limit as f32 * settings.near_limit_ratio) as u64;
    let between = |low: u64, high: u64| {
        status
            .reached
            .min(high)
            .saturating_sub(status.reached.saturating_sub(status.hits).max(low))
    };
    let over = between(limit, u64::MAX);
    [
        status.hits,
        if status.is_over { 0 } else { status.hits },
        between(near, limit),
        over,
        if status.is_shadow() { over } else { 0 },
        0,
    ]
}
