//! A histogram of durations that one thread counts by itself. The exporter's would keep every
//! sample, in memory that all cores write to.

use std::fmt::Write;
use std::time::Duration;

const BOUNDS_IN_MICROS: [u64; 13] = [
    50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 20_000, 50_000, 100_000, 250_000, 1_000_000,
];

#[derive(Default)]
pub struct Latency {
    /// The last is for all that is past the bounds.
    counts: [u64; BOUNDS_IN_MICROS.len() + 1],
    sum: Duration,
}

impl Latency {
    pub fn record(&mut self, took: Duration) {
        let passed = BOUNDS_IN_MICROS
            .iter()
            .take_while(|bound| took > Duration::from_micros(**bound));
        self.counts[passed.count()] += 1;
        self.sum = self.sum.saturating_add(took);
    }

    pub fn add(&mut self, other: &Self) {
        self.counts
            .iter_mut()
            .zip(other.counts)
            .for_each(|(own, other)| *own += other);
        self.sum = self.sum.saturating_add(other.sum);
    }

    /// In Prometheus's text form. `label` is written as in `name="value"`.
    pub fn render(&self, out: &mut String, name: &str, help: &str, label: Option<&str>) {
        let bounds = BOUNDS_IN_MICROS
            .iter()
            .map(|bound| (*bound as f64 / 1e6).to_string());
        let (first, only) = label
            .map(|label| (format!("{label},"), format!("{{{label}}}")))
            .unwrap_or_default();
        let _ = writeln!(out, "# HELP {name} {help}\n# TYPE {name} histogram");
        let mut total = 0;
        for (bound, count) in bounds.chain(["+Inf".into()]).zip(self.counts) {
            total += count;
            let _ = writeln!(out, "{name}_bucket{{{first}le=\"{bound}\"}} {total}");
        }
        let _ = writeln!(
            out,
            "{name}_sum{only} {}\n{name}_count{only} {total}\n",
            self.sum.as_secs_f64()
        );
    }
}
