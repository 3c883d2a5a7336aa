//! Prometheus metrics. Every label is a name from the policy or from this file, never a caller's text.

use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use foldhash::HashMap;
use metrics::{
    Counter, Histogram, counter, describe_counter, describe_gauge, describe_histogram, gauge,
    histogram,
};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};

use super::{Mapper, Stats};
use crate::store::{Health, Store, StoreError};

const LATENCY_BUCKETS: [f64; 13] =
    [0.000_05, 0.000_1, 0.000_25, 0.000_5, 0.001, 0.002_5, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 1.0];

const COUNTERS: &[(&str, &str)] = &[
    (
        "weir_slots_skipped_total",
        "Calls that a concurrent limit did not count, because their gateway cannot finish them.",
    ),
    ("weir_policy_reloads_total", "Attempts to load a changed policy, by result."),
    ("weir_connections_refused_total", "Connections that were closed because a port had too many."),
    ("weir_events_total", "Events, and what became of them."),
    ("weir_decisions_total", "Decisions, by what refused the call if anything did."),
    (
        "weir_would_refuse_total",
        "Calls that passed, and that an observed limit would have refused.",
    ),
    ("weir_unmatched_calls_total", "Calls that passed because no rule matched them."),
    ("weir_finishes_total", "Finishes and renewals, by result."),
    ("weir_store_errors_total", "Calls that the store failed."),
];
const GAUGES: &[(&str, &str)] = &[
    ("weir_store_may_evict", "1 if Redis is set to drop counts when it is full."),
    ("weir_policy_reload_failed", "1 while the running policy is not the latest."),
    ("weir_fallback_mode", "1 while the store is unusable and each route's on_failure applies."),
    ("weir_top_consumer_share", "The busiest caller's share of the last minute's calls."),
    ("weir_replicas", "Replicas that shared the store when it last answered."),
    ("weir_held_calls", "Gateway calls that are waiting for their turn."),
];
const HISTOGRAMS: [(&str, &str); 2] = [
    ("weir_decision_duration_seconds", "Time to decide a call, without any delay for shaping."),
    ("weir_store_duration_seconds", "Time that a call waited for the store."),
];

/// The metrics of one replica.
pub struct Metrics {
    recorder: PrometheusRecorder,
    pub(super) decision_time: Histogram,
    store_time: Histogram,
    slots_skipped: OnceLock<Counter>,
}

impl Metrics {
    pub fn new() -> io::Result<Self> {
        let recorder = PrometheusBuilder::new()
            .set_buckets(&LATENCY_BUCKETS)
            .map_err(io::Error::other)?
            .build_recorder();
        let (decision_time, store_time) = metrics::with_local_recorder(&recorder, || {
            COUNTERS.iter().copied().for_each(|(name, help)| describe_counter!(name, help));
            GAUGES.iter().copied().for_each(|(name, help)| describe_gauge!(name, help));
            HISTOGRAMS.into_iter().for_each(|(name, help)| describe_histogram!(name, help));
            gauge!("weir_policy_reload_failed").set(0);
            (
                histogram!("weir_decision_duration_seconds"),
                histogram!("weir_store_duration_seconds"),
            )
        });
        Ok(Self { recorder, decision_time, store_time, slots_skipped: OnceLock::new() })
    }

    pub(super) fn with<T>(&self, work: impl FnOnce() -> T) -> T {
        metrics::with_local_recorder(&self.recorder, work)
    }

    pub fn store_answered(&self, took: Duration, error: Option<StoreError>) {
        self.store_time.record(took);
        let Some(error) = error else { return };
        let kind = match error {
            StoreError::Down => "down",
            StoreError::Timeout | StoreError::Late => "timeout",
            StoreError::Lost => "lost",
            StoreError::Overloaded => "overloaded",
            StoreError::Full => "full",
        };
        self.with(|| counter!("weir_store_errors_total", "kind" => kind)).increment(1);
    }

    pub fn finished(&self, result: &'static str) {
        self.with(|| counter!("weir_finishes_total", "result" => result)).increment(1);
    }

    pub fn event(&self, result: &'static str) {
        self.with(|| counter!("weir_events_total", "result" => result)).increment(1);
    }

    pub fn reloaded(&self, applied: bool, failed: bool) {
        self.with(|| {
            gauge!("weir_policy_reload_failed").set(u8::from(failed));
            if applied || failed {
                counter!("weir_policy_reloads_total", "result" => if failed { "failed" } else { "applied" }).increment(1);
            }
        });
    }

    pub fn slots_skipped(&self, limit: &str) {
        let skipped = self.slots_skipped.get_or_init(|| {
            tracing::warn!(limit, "forward-auth cannot report a request's end, so `concurrent` limits do not apply to its calls");
            self.with(|| counter!("weir_slots_skipped_total"))
        });
        skipped.increment(1);
    }

    pub fn would_refuse(&self, labels: [&str; 4]) {
        let [domain, route, limit, cause] = labels.map(str::to_owned);
        self.with(|| counter!("weir_would_refuse_total", "domain" => domain, "route" => route, "limit" => limit, "cause" => cause)).increment(1);
    }

    pub fn top_consumer(&self, domain: &str, share: f64) {
        self.with(|| gauge!("weir_top_consumer_share", "domain" => domain.to_owned())).set(share);
    }

    pub fn connection_refused(&self) {
        self.with(|| counter!("weir_connections_refused_total")).increment(1);
    }

    pub fn observe(&self, health: &Health, store: &dyn Store, held_calls: usize) {
        self.with(|| {
            gauge!("weir_fallback_mode").set(u8::from(*health != Health::Up));
            gauge!("weir_replicas").set(store.view().replicas as f64);
            gauge!("weir_store_may_evict").set(u8::from(store.may_evict()));
            gauge!("weir_held_calls").set(held_calls as f64);
        });
    }

    /// Folds latency samples into their buckets. They pile up until this or a scrape does.
    pub fn tidy(&self) {
        self.recorder.handle().run_upkeep();
    }

    /// For calls to envoyproxy/ratelimit's domains, under its name.
    pub fn response_time(&self) -> Histogram {
        self.with(|| histogram!("ratelimit_service_response_time_seconds", "grpc_method" => "ShouldRateLimit"))
    }

    pub fn render(&self, stats: &Stats, mapper: &Mapper) -> String {
        // Several StatsD names can become one series.
        let mut series = HashMap::<_, u64>::default();
        stats
            .totals()
            .into_iter()
            .filter_map(|(name, total)| Some((mapper.map(&name)?, total)))
            .for_each(|(mapped, total)| *series.entry(mapped).or_default() += total);
        self.with(|| {
            series
                .into_iter()
                .for_each(|((name, labels), total)| counter!(name, &labels).absolute(total))
        });
        self.recorder.handle().render()
    }
}
