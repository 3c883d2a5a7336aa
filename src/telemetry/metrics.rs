//! Prometheus metrics. Every label is a name from the policy or from this file, never a caller's text.

use std::sync::{Arc, OnceLock};

use metrics::{Counter, counter, describe_counter, describe_gauge, gauge};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use parking_lot::Mutex;

use super::tally::Latencies;
use super::{SubjectNames, Tally};
use crate::store::{Health, Store};

const COUNTERS: &[(&str, &str)] = &[
    (
        "weir_slots_skipped_total",
        "Calls that a concurrent limit did not count, because their gateway cannot finish them.",
    ),
    (
        "weir_policy_reloads_total",
        "Attempts to load a changed policy, by result.",
    ),
    (
        "weir_connections_refused_total",
        "Connections that were closed because a port had too many.",
    ),
    ("weir_events_total", "Events, and what became of them."),
    (
        "weir_decisions_total",
        "Decisions, by what refused the call if anything did.",
    ),
    (
        "weir_would_refuse_total",
        "Calls that passed, and that an observed limit would have refused.",
    ),
    (
        "weir_unmatched_calls_total",
        "Calls that passed because no rule matched them.",
    ),
    ("weir_finishes_total", "Finishes and renewals, by result."),
    (
        "weir_repeated_refusals_total",
        "Refusals of a flood, observed ones too, that were repeated without asking Redis.",
    ),
    ("weir_store_errors_total", "Calls that the store failed."),
];
const GAUGES: &[(&str, &str)] = &[
    (
        "weir_store_may_evict",
        "1 if Redis is set to drop counts when it is full.",
    ),
    (
        "weir_policy_reload_failed",
        "1 while the running policy is not the latest.",
    ),
    (
        "weir_fallback_mode",
        "1 while the store is unusable and each route's on_failure applies.",
    ),
    (
        "weir_top_consumer_share",
        "The busiest caller's share of the last minute's calls.",
    ),
    (
        "weir_replicas",
        "Replicas that shared the store when it last answered.",
    ),
    (
        "weir_held_calls",
        "Gateway calls that are waiting for their turn.",
    ),
];
/// For each timer: its name, its help and any label.
const HISTOGRAMS: [(&str, &str, Option<&str>); 2] = [
    (
        "weir_decision_duration_seconds",
        "Time to decide a call, without any delay for shaping.",
        None,
    ),
    (
        "weir_store_duration_seconds",
        "Time that a call waited for the store.",
        None,
    ),
];

/// The metrics of one replica.
pub struct Metrics {
    recorder: PrometheusRecorder,
    tallies: Mutex<(Vec<Arc<Tally>>, Latencies)>,
    slots_skipped: OnceLock<Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        let recorder = PrometheusBuilder::new().build_recorder();
        metrics::with_local_recorder(&recorder, || {
            COUNTERS
                .iter()
                .copied()
                .for_each(|(name, help)| describe_counter!(name, help));
            GAUGES
                .iter()
                .copied()
                .for_each(|(name, help)| describe_gauge!(name, help));
            gauge!("weir_policy_reload_failed").set(0);
        });
        Self {
            recorder,
            tallies: Mutex::default(),
            slots_skipped: OnceLock::new(),
        }
    }
}

impl Metrics {
    fn with<T>(&self, work: impl FnOnce() -> T) -> T {
        metrics::with_local_recorder(&self.recorder, work)
    }

    pub fn new_tally(&self, names: Arc<dyn SubjectNames>) -> Arc<Tally> {
        let tally = Arc::new(Tally::new(names));
        self.tallies.lock().0.push(tally.clone());
        tally
    }

    pub fn event(&self, result: &'static str) {
        self.with(|| counter!("weir_events_total", "result" => result))
            .increment(1);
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

    pub fn top_consumer(&self, domain: &str, share: f64) {
        self.with(|| gauge!("weir_top_consumer_share", "domain" => domain.to_owned()))
            .set(share);
    }

    pub fn connection_refused(&self) {
        self.with(|| counter!("weir_connections_refused_total"))
            .increment(1);
    }

    pub fn observe(&self, health: &Health, store: &dyn Store, held_calls: usize) {
        self.with(|| {
            gauge!("weir_fallback_mode").set(u8::from(*health != Health::Up));
            gauge!("weir_replicas").set(store.view().replicas as f64);
            gauge!("weir_store_may_evict").set(u8::from(store.may_evict()));
            gauge!("weir_held_calls").set(held_calls as f64);
        });
    }

    /// Takes over the tallies of limiters that have been replaced. That frees their policy, here and
    /// not in the middle of a worker's calls.
    pub fn tidy(&self) {
        let (tallies, latencies) = &mut *self.tallies.lock();
        let ended = tallies.extract_if(.., |tally| Arc::strong_count(tally) == 1);
        self.with(|| ended.for_each(|tally| tally.export(latencies)));
    }

    /// Publishes a total that is counted elsewhere.
    pub fn set_counter(&self, name: String, labels: &[(String, String)], total: u64) {
        self.with(|| counter!(name, labels)).absolute(total);
    }

    /// All metrics, in Prometheus's text form.
    pub fn render(&self) -> String {
        let (tallies, latencies) = &mut *self.tallies.lock();
        self.with(|| tallies.iter().for_each(|tally| tally.export(latencies)));
        let mut text = self.recorder.handle().render();
        for (latency, (name, help, label)) in latencies.iter().zip(HISTOGRAMS) {
            latency.render(&mut text, name, help, label);
        }
        text
    }
}
