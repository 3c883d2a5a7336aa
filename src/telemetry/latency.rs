//! A histogram of durations in plain numbers, so that each worker can keep one of its own.

use std::time::Duration;

/// The longest duration that falls into each bucket.
const BOUNDS_IN_MICROS: [u64; 13] = [
    50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 20_000, 50_000, 100_000, 250_000, 1_000_000,
];

#[derive(Clone, Default)]
pub struct Latency {
    /// One count for each bound, and a last one for the durations above them all.
    counts: [u64; BOUNDS_IN_MICROS.len() + 1],
    sum: Duration,
}

impl Latency {
    pub fn record(&mut self, took: Duration) {
        let bucket = bounds().take_while(|bound| took > *bound).count();
        self.counts[bucket] += 1;
        self.sum = self.sum.saturating_add(took);
    }

    pub fn add(&mut self, other: &Self) {
        for (count, more) in self.counts.iter_mut().zip(other.counts) {
            *count += more;
        }
        self.sum = self.sum.saturating_add(other.sum);
    }

    pub(super) fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub(super) fn sum(&self) -> Duration {
        self.sum
    }

    /// Each bound, with the number of durations that were no longer than it.
    pub(super) fn cumulative_buckets(&self) -> Vec<(Duration, u64)> {
        let mut buckets = Vec::new();
        let mut total = 0;
        for (bound, count) in bounds().zip(self.counts) {
            total += count;
            buckets.push((bound, total));
        }
        buckets
    }
}

fn bounds() -> impl Iterator<Item = Duration> {
    BOUNDS_IN_MICROS.into_iter().map(Duration::from_micros)
}
