//! A replica's statistics. They outlive reloads.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use regex::{Captures, Regex};

use super::hits::RuleCounts;
use super::mapper::Mapper;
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

/// The alignment keeps two workers' histograms off one cache line.
#[derive(Default)]
#[repr(align(128))]
pub struct ResponseTimes(Mutex<Latency>);

impl ResponseTimes {
    pub fn record(&self, took: Duration) {
        self.0.lock().record(took);
    }
}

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

    pub(super) fn new_response_times(&self) -> Arc<ResponseTimes> {
        let response_times = Arc::<ResponseTimes>::default();
        self.response_times.lock().push(response_times.clone());
        response_times
    }

    pub(super) fn add(&self, counter: ServiceCounter, amount: usize) {
        self.service[counter as usize].fetch_add(amount as u64, Ordering::Relaxed);
    }

    pub fn count_load(&self) {
        self.add(ServiceCounter::Loads, 1);
    }

    pub fn count_load_error(&self) {
        self.add(ServiceCounter::LoadErrors, 1);
    }

    pub(super) fn sample(&self, took: Duration) {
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

    pub(super) fn counts(&self, path: &[u8]) -> Arc<RuleCounts> {
        self.by_path
            .write()
            .entry(path.to_vec())
            .or_default()
            .clone()
    }

    /// The counts under a path that holds a caller's values, unless there is no room for it.
    pub(super) fn counts_with_values(&self, path: &[u8]) -> Option<Arc<RuleCounts>> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_callers_value_cannot_end_a_statsd_name() {
        assert_eq!(
            statsd_safe(b"api.ip_10.0.0.1.a:1|c\nb"),
            "api.ip_10_0_0_1.a_1_c_b"
        );
    }
}
