//! Calls and refusals over time, in a bounded number of buckets however long the log is.

use crate::time::{SECOND, UnixTime};

const MAX_BUCKETS: u64 = 160;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bucket {
    pub calls: u64,
    pub refused: u64,
}

#[derive(Default)]
pub struct Timeline {
    /// The time of the first call, at which the first bucket starts.
    pub start: UnixTime,
    /// The time of the last call.
    pub end: UnixTime,
    buckets: Vec<Bucket>,
    /// How often the buckets, which start out a second wide, have been merged in pairs.
    doublings: u32,
}

impl Timeline {
    /// The bucket in which to count a call. Times must be given in order.
    pub fn bucket_at(&mut self, time: UnixTime) -> &mut Bucket {
        if self.buckets.is_empty() {
            self.start = time;
        }
        self.end = time;
        let second = time.since(self.start) / SECOND;
        while second / self.bucket_seconds() >= MAX_BUCKETS {
            self.merge_pairs();
        }
        let index = (second / self.bucket_seconds()) as usize;
        self.buckets.resize(index + 1, Bucket::default());
        &mut self.buckets[index]
    }

    pub fn bucket_seconds(&self) -> u64 {
        1 << self.doublings
    }

    /// Each bucket, with the time at which it starts.
    pub fn buckets(&self) -> impl Iterator<Item = (UnixTime, Bucket)> {
        let width = self.bucket_seconds() * SECOND;
        let starts = (0..).map(move |index: u64| self.start + index * width);
        starts.zip(self.buckets.iter().copied())
    }

    fn merge_pairs(&mut self) {
        let merged = self.buckets.chunks(2).map(|pair| Bucket {
            calls: pair.iter().map(|bucket| bucket.calls).sum(),
            refused: pair.iter().map(|bucket| bucket.refused).sum(),
        });
        self.buckets = merged.collect();
        self.doublings += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_log_widens_the_buckets_and_loses_no_call() {
        let mut timeline = Timeline::default();
        let start = timeline.start + 7 * SECOND;
        for second in 0..1_000 {
            let bucket = timeline.bucket_at(start + second * SECOND);
            bucket.calls += 2;
            bucket.refused += 1;
        }
        assert_eq!(timeline.bucket_seconds(), 8);
        let full = Bucket {
            calls: 16,
            refused: 8,
        };
        let expected: Vec<_> = (0..125)
            .map(|index| (start + index * 8 * SECOND, full))
            .collect();
        assert_eq!(Vec::from_iter(timeline.buckets()), expected);
    }
}
