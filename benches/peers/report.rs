//! Measures rows in turns, and prints their medians as a Markdown table.

use std::time::Duration;

use crate::Options;
use crate::contender::Running;
use crate::load::{Shape, Tally};
use crate::setup::Setup;

const COLUMNS: [(&str, usize); 11] = [
    ("calls/s", 0),
    ("server CPU µs", 1),
    ("Redis CPU µs", 1),
    ("p50 µs", 0),
    ("p99 µs", 0),
    ("slowest ms", 1),
    ("peak MiB", 0),
    ("bytes a key", 0),
    ("% to the store", 2),
    ("passed", 0),
    ("failed", 0),
];

pub struct Gauges {
    pub server_seconds: f64,
    pub redis_seconds: f64,
    pub redis_bytes: f64,
    pub redis_keys: f64,
    pub store_calls: f64,
    /// Calls that were decided without the store would flatter a result, so they count as failed.
    pub store_errors: f64,
    pub peak_mib: f64,
}

/// A figure for each of [`COLUMNS`].
pub struct Round([f64; COLUMNS.len()]);

impl Round {
    /// Warms the server up, and then measures it under the load.
    pub fn of(
        running: &Running,
        setup: &Setup,
        options: &Options,
        load: impl Fn(Shape) -> Tally,
    ) -> Self {
        let (empty, shape) = (running.gauges(), setup.shape(options.seconds));
        if setup.calls.is_none() {
            load(Shape {
                time: Duration::from_secs(setup.warm_up),
                ..shape
            });
        }
        let (before, mut tally, after) = (running.gauges(), load(shape), running.gauges());
        tally.latencies.sort_unstable();
        let calls = tally.latencies.len() as f64;
        let latency =
            |share: f64| tally.latencies[((calls - 1.0) * share) as usize].as_secs_f64() * 1e6;
        // With few keys, Redis's own buffers would outweigh them.
        let keys = if after.redis_keys > 5_000.0 {
            after.redis_keys
        } else {
            f64::NAN
        };
        Self([
            calls / tally.elapsed.as_secs_f64(),
            (after.server_seconds - before.server_seconds) * 1e6 / calls,
            (after.redis_seconds - before.redis_seconds) * 1e6 / calls,
            latency(0.5),
            latency(0.99),
            latency(1.0) / 1e3,
            after.peak_mib,
            (after.redis_bytes - empty.redis_bytes) / keys,
            (after.store_calls - before.store_calls) * 100.0 / calls,
            tally.passed as f64,
            tally.failed as f64 + (after.store_errors - before.store_errors).max(0.0),
        ])
    }
}

fn medians(rounds: &[Round]) -> [f64; COLUMNS.len()] {
    std::array::from_fn(|column| {
        let mut figures: Vec<f64> = rounds.iter().map(|round| round.0[column]).collect();
        figures.sort_by(f64::total_cmp);
        figures[figures.len() / 2]
    })
}

/// `measure` is given the place of a row. The other rows end with the first row's figures as ratios
/// to theirs.
pub fn table(title: &str, rows: &[&str], options: &Options, measure: impl Fn(usize) -> Round) {
    let mut results: Vec<Vec<Round>> = rows.iter().map(|_| Vec::new()).collect();
    for _ in 0..options.rounds {
        results
            .iter_mut()
            .enumerate()
            .for_each(|(row, rounds)| rounds.push(measure(row)));
    }
    let titles = COLUMNS.map(|(title, _)| title).join(" | ");
    println!(
        "\n| {title} | {titles} | first row's calls/s, CPU, p50, p99 |\n{}|",
        "|---".repeat(COLUMNS.len() + 2)
    );
    let compared = |[speed, server, redis, p50, p99, ..]: [f64; COLUMNS.len()]| {
        [speed, server + redis, p50, p99]
    };
    let first = compared(medians(&results[0]));
    for (place, (name, rounds)) in rows.iter().zip(&results).enumerate() {
        let figures = medians(rounds);
        let cells = figures.iter().zip(COLUMNS).map(|(figure, (_, digits))| {
            if figure.is_nan() {
                String::new()
            } else {
                format!("{figure:.digits$}")
            }
        });
        let ratios = first
            .iter()
            .zip(compared(figures))
            .map(|(own, other)| format!("{:.2}×", own / other));
        let ratios: Vec<_> = ratios.filter(|_| place > 0).collect();
        println!(
            "| {name} | {} | {} |",
            cells.collect::<Vec<_>>().join(" | "),
            ratios.join(", ")
        );
    }
}
