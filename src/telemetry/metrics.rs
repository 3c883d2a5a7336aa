//! Prometheus metrics. Every label is a name from the policy or from this file, never a caller's text.

use std::io;
use std::time::Duration;

use foldhash::HashMap;
use metrics::{
    Counter, Histogram, counter, describe_counter, describe_gauge, describe_histogram, gauge,
    histogram,
};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use parking_lot::Mutex;

use crate::engine::{Cause, Coverage, Decision};
use crate::store::{Health, Store, StoreError};

const LATENCY_BUCKETS: [f64; 13] =
    [0.000_05, 0.000_1, 0.000_25, 0.000_5, 0.001, 0.002_5, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 1.0];

const COUNTERS: &[(&str, &str)] = &[
    ("weir_policy_reloads_total", "Attempts to load a changed policy, by result."),
    ("weir_connections_refused_total", "Connections that were closed because a port had too many."),
    ("weir_events_total", "Events, and what became of them."),
    ("weir_decisions_total", "Decisions, by what refused the call if anything did."),
    ("weir_unmatched_calls_total", "Calls that passed because no rule matched them."),
    ("weir_finishes_total", "Finishes and renewals, by result."),
    ("weir_store_errors_total", "Calls that the store failed."),
];
const GAUGES: &[(&str, &str)] = &[
    ("weir_store_may_evict", "1 if Redis is set to drop counts when it is full."),
    ("weir_policy_reload_failed", "1 while the running policy is not the latest."),
    ("weir_fallback_mode", "1 while the store is unusable and each route's on_failure applies."),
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
    decision_time: Histogram,
    store_time: Histogram,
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
        Ok(Self { recorder, decision_time, store_time })
    }

    fn with<T>(&self, work: impl FnOnce() -> T) -> T {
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

    pub fn render(&self) -> String {
        self.recorder.handle().render()
    }
}

/// Remembers the counters of one policy's decisions, so that counting one builds no labels.
#[derive(Default)]
pub struct DecisionCounters(Mutex<HashMap<Series, Vec<Counter>>>);

#[derive(PartialEq, Eq, Hash)]
struct Series {
    /// Of the domain, the route, the plan and the limit.
    indexes: [Option<u32>; 4],
    cause: Option<Cause>,
    delayed: bool,
    degraded: bool,
    coverage: Coverage,
}

impl DecisionCounters {
    pub fn count(&self, metrics: &Metrics, decision: &Decision, took: Duration) {
        metrics.decision_time.record(took);
        let refusal = decision.refusal.as_ref();
        let indexes = [
            decision.domain.map(|domain| domain.index),
            decision.route.map(|route| route.index),
            decision.plan.map(|plan| plan.index),
            refusal.and_then(|refusal| refusal.limit).map(|limit| limit.index),
        ];
        let series = Series {
            indexes: indexes.map(|index| index.map(|index| index as u32)),
            cause: refusal.map(|refusal| refusal.cause),
            delayed: decision.delay > 0,
            degraded: decision.degraded,
            coverage: decision.coverage,
        };
        let mut known = self.0.lock();
        let counters =
            known.entry(series).or_insert_with(|| metrics.with(|| counters_for(decision)));
        counters.iter().for_each(|counter| counter.increment(1));
    }
}

fn counters_for(decision: &Decision) -> Vec<Counter> {
    let label = |name: Option<&String>| name.cloned().unwrap_or_default();
    let domain = label(decision.domain.map(|domain| &domain.name));
    let refusal = decision.refusal.as_ref();
    let result = match refusal {
        Some(_) => "refused",
        None if decision.delay > 0 => "delayed",
        None => "allowed",
    };
    // A refusal by this replica's share of a limit does not mean that the limit was reached.
    let cause = if decision.degraded {
        Some(Cause::StoreFailure)
    } else {
        refusal.map(|refusal| refusal.cause)
    };
    let mut counters = vec![counter!(
        "weir_decisions_total",
        "domain" => domain.clone(),
        "route" => label(decision.route.map(|route| &route.name)),
        "plan" => label(decision.plan.map(|plan| &plan.name)),
        "result" => result,
        "cause" => cause.map_or("", Cause::name),
        "limit" => label(refusal.and_then(|refusal| refusal.limit).map(|limit| &limit.name)),
    )];
    let gap = match decision.coverage {
        Coverage::UnknownDomain => "unknown_domain",
        Coverage::NoLimit => "no_limit",
        Coverage::CapacityOnly => "capacity_only",
        Coverage::Matched => return counters,
    };
    counters.push(counter!("weir_unmatched_calls_total", "domain" => domain, "cause" => gap));
    counters
}
