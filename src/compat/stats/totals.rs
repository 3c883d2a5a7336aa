//! envoyproxy/ratelimit's statistics, under its StatsD names.
//!
//! A replica has one [`Stats`], which outlives reloads. Each worker adds to it through a
//! [`Recorder`], which remembers where the counts of the current rules are.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use regex::{Captures, Regex};

use super::decision::{DescriptorDecision, Status};
use super::domain::DescriptorDomain;
use super::mapper::Mapper;
use super::ruleset::DescriptorRules;
use super::settings::DescriptorSettings;
use crate::telemetry::{Latency, Metric, MetricSet};

/// Callers choose their values, so past these bounds hits count under the name of their rule.
const MOST_NAMES_WITH_VALUES: usize = 10_000;
const LONGEST_NAME: usize = 512;
/// The most response times that are sent to StatsD in one period.
const MOST_SAMPLES: usize = 1_000;

/// The counters that belong to no rule.
#[derive(Clone, Copy)]
pub enum ServiceCounter {
    Requests,
    RedisErrors,
    OtherErrors,
    Loads,
    LoadErrors,
    Shadowed,
    UnknownDomains,
}

impl ServiceCounter {
    const ALL: [Self; 7] = [
        Self::Requests,
        Self::RedisErrors,
        Self::OtherErrors,
        Self::Loads,
        Self::LoadErrors,
        Self::Shadowed,
        Self::UnknownDomains,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Requests => "ratelimit_server.ShouldRateLimit.total_requests",
            Self::RedisErrors => "ratelimit.service.call.should_rate_limit.redis_error",
            Self::OtherErrors => "ratelimit.service.call.should_rate_limit.service_error",
            Self::Loads => "ratelimit.service.config_load_success",
            Self::LoadErrors => "ratelimit.service.config_load_error",
            Self::Shadowed => "ratelimit.service.global_shadow_mode",
            Self::UnknownDomains => "ratelimit.service.rate_limit.unknown.domain_not_found",
        }
    }
}

/// One descriptor's hits, split by where they fall on the way to the limit.
#[derive(Debug, Default, PartialEq, Eq)]
struct Hits {
    total: u64,
    within_limit: u64,
    near_limit: u64,
    over_limit: u64,
    /// Those over the limit of a rule in shadow mode.
    shadowed: u64,
    negative: u64,
}

impl Hits {
    fn of(status: &Status, near_limit_ratio: f32) -> Self {
        if status.is_refund {
            return Self {
                negative: status.hits,
                ..Self::default()
            };
        }
        let limit = status.limit();
        let near = (limit as f32 * near_limit_ratio) as u64;
        let before = status.reached.saturating_sub(status.hits);
        let between =
            |low: u64, high: u64| status.reached.min(high).saturating_sub(before.max(low));
        let over_limit = between(limit, u64::MAX);
        Self {
            total: status.hits,
            within_limit: if status.is_over { 0 } else { status.hits },
            near_limit: between(near, limit),
            over_limit,
            shadowed: if status.is_shadow() { over_limit } else { 0 },
            negative: 0,
        }
    }
}

/// The sums of the [`Hits`] under one path.
#[derive(Default)]
struct RuleCounts {
    total: AtomicU64,
    within_limit: AtomicU64,
    near_limit: AtomicU64,
    over_limit: AtomicU64,
    shadowed: AtomicU64,
    negative: AtomicU64,
}

impl RuleCounts {
    fn add(&self, hits: &Hits) {
        let additions = [
            (&self.total, hits.total),
            (&self.within_limit, hits.within_limit),
            (&self.near_limit, hits.near_limit),
            (&self.over_limit, hits.over_limit),
            (&self.shadowed, hits.shadowed),
            (&self.negative, hits.negative),
        ];
        for (count, amount) in additions {
            if amount > 0 {
                count.fetch_add(amount, Ordering::Relaxed);
            }
        }
    }

    fn by_name(&self) -> [(&'static str, &AtomicU64); 6] {
        [
            ("total_hits", &self.total),
            ("within_limit", &self.within_limit),
            ("near_limit", &self.near_limit),
            ("over_limit", &self.over_limit),
            ("shadow_mode", &self.shadowed),
            ("total_negative_hits", &self.negative),
        ]
    }
}

/// The alignment keeps two workers' histograms off one cache line.
#[derive(Default)]
#[repr(align(128))]
struct ResponseTimes(Mutex<Latency>);

pub struct Stats {
    mapper: Mapper,
    service: [AtomicU64; ServiceCounter::ALL.len()],
    by_path: RwLock<HashMap<Vec<u8>, Arc<RuleCounts>>>,
    names_with_values: AtomicUsize,
    /// Each worker has a histogram of its own.
    response_times: Mutex<Vec<Arc<ResponseTimes>>>,
    /// The first response times since StatsD was last sent any.
    samples: Mutex<Vec<Duration>>,
    /// How many more fit in, so that most calls need not take that lock.
    samples_wanted: AtomicUsize,
}

impl Stats {
    pub fn new(mapper: Mapper) -> Self {
        Self {
            mapper,
            service: Default::default(),
            by_path: RwLock::default(),
            names_with_values: AtomicUsize::new(0),
            response_times: Mutex::default(),
            samples: Mutex::default(),
            samples_wanted: AtomicUsize::new(MOST_SAMPLES),
        }
    }

    fn add(&self, counter: ServiceCounter, amount: usize) {
        self.service[counter as usize].fetch_add(amount as u64, Ordering::Relaxed);
    }

    pub fn count_load(&self) {
        self.add(ServiceCounter::Loads, 1);
    }

    pub fn count_load_error(&self) {
        self.add(ServiceCounter::LoadErrors, 1);
    }

    fn sample(&self, took: Duration) {
        let one_fewer = |wanted: usize| wanted.checked_sub(1);
        let place =
            self.samples_wanted
                .fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_fewer);
        if place.is_ok() {
            self.samples.lock().push(took);
        }
    }

    pub fn take_samples(&self) -> Vec<Duration> {
        self.samples_wanted.store(MOST_SAMPLES, Ordering::Relaxed);
        std::mem::take(&mut self.samples.lock())
    }

    fn counts(&self, path: &[u8]) -> Arc<RuleCounts> {
        self.by_path
            .write()
            .entry(path.to_vec())
            .or_default()
            .clone()
    }

    /// The counts under a path that holds a caller's values, unless there is no room for it.
    fn counts_with_values(&self, path: &[u8]) -> Option<Arc<RuleCounts>> {
        if let Some(counts) = self.by_path.read().get(path) {
            return Some(counts.clone());
        }
        if path.len() > LONGEST_NAME {
            return None;
        }
        let earlier_names = self.names_with_values.fetch_add(1, Ordering::Relaxed);
        (earlier_names < MOST_NAMES_WITH_VALUES).then(|| self.counts(path))
    }

    /// Every counter that is not zero, by its StatsD name.
    pub fn totals(&self) -> HashMap<String, u64> {
        let mut totals = HashMap::default();
        let mut add = |name: String, count: &AtomicU64| {
            let count = count.load(Ordering::Relaxed);
            if count > 0 {
                *totals.entry(name).or_default() += count;
            }
        };
        for counter in ServiceCounter::ALL {
            add(counter.name().to_owned(), &self.service[counter as usize]);
        }
        // Calls would wait if the lock were held while the names are spelled.
        let by_path = self.by_path.read().clone();
        for (path, counts) in by_path {
            let path = statsd_safe(&path);
            for (kind, count) in counts.by_name() {
                add(format!("ratelimit.service.rate_limit.{path}.{kind}"), count);
            }
        }
        totals
    }

    /// The page at `/stats`.
    pub fn describe(&self) -> String {
        let totals = self.totals().into_iter();
        let mut lines: Vec<_> = totals
            .map(|(name, total)| format!("{name}: {total}\n"))
            .collect();
        lines.sort_unstable();
        lines.concat()
    }

    /// Adds these statistics to weir's metrics, under their Prometheus names.
    pub fn export(&self, metrics: &mut MetricSet) {
        for (statsd_name, total) in self.totals() {
            let Some((name, labels)) = self.mapper.map(&statsd_name) else {
                continue;
            };
            let labels: Vec<_> = labels
                .iter()
                .map(|(key, value)| (&**key, &**value))
                .collect();
            let counter = Metric {
                name: &name,
                help: "",
            };
            metrics.add(counter, &labels, total);
        }
        let histogram = Metric {
            name: "ratelimit_service_response_time_seconds",
            help: "Time to decide a call to an envoyproxy/ratelimit domain.",
        };
        let labels = [("grpc_method", "ShouldRateLimit")];
        for of_worker in self.response_times.lock().iter() {
            metrics.add_times(histogram, &labels, &of_worker.0.lock());
        }
    }
}

/// Replaces what would end a StatsD name, and the dots of IPv4 addresses, with `_`.
fn statsd_safe(path: &[u8]) -> String {
    static ADDRESS: LazyLock<Result<Regex, regex::Error>> =
        LazyLock::new(|| Regex::new(r"[0-9]{1,3}(\.[0-9]{1,3}){3}"));
    let ends_name = |letter: char| letter == ':' || letter == '|' || letter.is_control();
    let path = String::from_utf8_lossy(path).replace(ends_name, "_");
    let Ok(address) = &*ADDRESS else {
        return path;
    };
    let without_dots = |found: &Captures| found[0].replace('.', "_");
    address.replace_all(&path, without_dots).into_owned()
}

/// Where one domain's counts are. Each is looked up at its first use.
struct DomainCounts {
    rules: Vec<OnceLock<Arc<RuleCounts>>>,
    /// For all the limits that descriptors bring with them.
    overrides: OnceLock<Arc<RuleCounts>>,
}

impl DomainCounts {
    fn of_all(rules: &DescriptorRules) -> Vec<Self> {
        let of_domain = |domain: &DescriptorDomain| Self {
            rules: vec![OnceLock::new(); domain.rules.len()],
            overrides: OnceLock::new(),
        };
        rules.domains().map(of_domain).collect()
    }
}

/// Adds one worker's calls to the statistics.
pub struct Recorder {
    stats: Arc<Stats>,
    response_times: Arc<ResponseTimes>,
    domains: Vec<DomainCounts>,
}

impl Recorder {
    pub fn new(stats: Arc<Stats>, rules: &DescriptorRules) -> Self {
        let response_times = Arc::<ResponseTimes>::default();
        stats.response_times.lock().push(response_times.clone());
        Self {
            stats,
            response_times,
            domains: DomainCounts::of_all(rules),
        }
    }

    pub fn with_rules(&self, rules: &DescriptorRules) -> Self {
        Self {
            stats: self.stats.clone(),
            response_times: self.response_times.clone(),
            domains: DomainCounts::of_all(rules),
        }
    }

    pub fn stats(&self) -> &Arc<Stats> {
        &self.stats
    }

    fn answered(&self, took: Duration) {
        self.stats.add(ServiceCounter::Requests, 1);
        self.stats.sample(took);
        self.response_times.0.lock().record(took);
    }

    pub fn failed(&self, errors: ServiceCounter, took: Duration) {
        self.stats.add(errors, 1);
        self.answered(took);
    }

    pub fn decided(
        &self,
        decision: &DescriptorDecision,
        settings: &DescriptorSettings,
        took: Duration,
    ) {
        self.answered(took);
        if decision.is_over && settings.shadow_mode {
            self.stats.add(ServiceCounter::Shadowed, 1);
        }
        let Some(domain) = decision.domain else {
            self.stats
                .add(ServiceCounter::UnknownDomains, decision.statuses.len());
            return;
        };
        for status in decision.counted() {
            let hits = Hits::of(status, settings.near_limit_ratio);
            let path = status.metric_path.as_ref();
            match path.and_then(|path| self.stats.counts_with_values(path)) {
                Some(counts) => counts.add(&hits),
                None => self.counts_of_rule(domain, status).add(&hits),
            }
        }
    }

    fn counts_of_rule(&self, domain: &DescriptorDomain, status: &Status) -> &RuleCounts {
        let counts = &self.domains[domain.index];
        match status.rule {
            Some(rule) => {
                counts.rules[rule.index].get_or_init(|| self.stats.counts(rule.path.as_bytes()))
            }
            None => counts.overrides.get_or_init(|| {
                let path = format!("{}.override", domain.name);
                self.stats.counts(path.as_bytes())
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compat::domain::Rate;
    use crate::protocol::TimeUnit;

    #[test]
    fn hits_that_cross_the_limit_are_split_between_near_and_over() {
        let status = Status {
            rate: Some(Rate {
                requests: 10,
                unit: TimeUnit::Hour,
                multiplier: None,
            }),
            hits: 6,
            reached: 13,
            is_over: true,
            ..Status::default()
        };
        let expected = Hits {
            total: 6,
            near_limit: 2,
            over_limit: 3,
            ..Hits::default()
        };
        assert_eq!(Hits::of(&status, 0.8), expected);
    }

    #[test]
    fn a_callers_value_cannot_end_a_statsd_name() {
        assert_eq!(
            statsd_safe(b"api.ip_10.0.0.1.a:1|c\nb"),
            "api.ip_10_0_0_1.a_1_c_b"
        );
    }
}
