//! Measures one run of one server.

use std::time::Duration;

use crate::contender::{Contender, Running};
use crate::load::{self, Tally};
use crate::setup::{Load, Setup};

/// With fewer keys than this, Redis's own buffers would outweigh them.
const MIN_KEYS_TO_WEIGH: f64 = 5_000.0;

/// CPU time is per call. A figure that cannot be known is NaN.
pub struct Round {
    pub calls_a_second: f64,
    pub server_cpu_us: f64,
    pub redis_cpu_us: f64,
    pub p50_us: f64,
    pub p99_us: f64,
    pub slowest_ms: f64,
    pub peak_mib: f64,
    pub bytes_a_key: f64,
    pub percent_to_store: f64,
    pub passed: f64,
    pub failed: f64,
}

impl Round {
    /// Starts a fresh server and a fresh Redis, and calls `ShouldRateLimit`.
    pub fn over_grpc(contender: &Contender, setup: &Setup, seconds: u64) -> Self {
        let requests = contender.requests(setup);
        let running = contender.start(setup);
        // The run goes on where the warm-up left off, or it would only meet keys that exist.
        let mut requests = requests.iter().cycle();
        Self::measure(&running, setup, seconds, |load| {
            load::run(running.server.grpc, &mut requests, load)
        })
    }

    /// Has `send` warm the server up, and then measures the server while `send` runs again.
    pub fn measure(
        running: &Running,
        setup: &Setup,
        seconds: u64,
        mut send: impl FnMut(Load) -> Tally,
    ) -> Self {
        let empty = running.gauges();
        let load = setup.load(seconds);
        if setup.calls.is_none() {
            send(Load {
                time: Duration::from_secs(setup.warm_up),
                ..load
            });
        }
        let before = running.gauges();
        let mut tally = send(load);
        let after = running.gauges();

        tally.latencies.sort_unstable();
        let calls = tally.latencies.len() as f64;
        let latency_us = |quantile: f64| {
            let rank = ((calls - 1.0) * quantile) as usize;
            tally.latencies[rank].as_secs_f64() * 1e6
        };
        let keys = if after.redis_keys > MIN_KEYS_TO_WEIGH {
            after.redis_keys
        } else {
            f64::NAN
        };
        // Calls that were decided without the store would flatter a result, so they count as failed.
        // `max` turns a peer's NaN into 0.
        let store_errors = (after.store_errors - before.store_errors).max(0.0);
        Self {
            calls_a_second: calls / tally.elapsed.as_secs_f64(),
            server_cpu_us: (after.server_seconds - before.server_seconds) * 1e6 / calls,
            redis_cpu_us: (after.redis_seconds - before.redis_seconds) * 1e6 / calls,
            p50_us: latency_us(0.5),
            p99_us: latency_us(0.99),
            slowest_ms: latency_us(1.0) / 1e3,
            peak_mib: after.peak_mib,
            bytes_a_key: (after.redis_bytes - empty.redis_bytes) / keys,
            percent_to_store: (after.store_calls - before.store_calls) * 100.0 / calls,
            passed: tally.passed as f64,
            failed: tally.failed as f64 + store_errors,
        }
    }
}
