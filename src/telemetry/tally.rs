//! What one worker has counted since the last scrape. Only a scrape ever contends for its lock.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::catalogue::{DECISION_DURATION, STORE_DURATION};
use super::latency::Latency;
use super::metric_set::MetricSet;
use super::series::{Series, SubjectNames};

#[derive(Clone, Copy)]
pub enum Timer {
    /// The time to decide a call.
    Decision,
    /// The part of it that was spent waiting for the store.
    Store,
}

/// The alignment keeps two workers' tallies off one cache line.
#[repr(align(128))]
pub struct Tally {
    names: Arc<dyn SubjectNames>,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    calls: HashMap<Series, u64>,
    decision_times: Latency,
    store_times: Latency,
}

impl Tally {
    pub(super) fn new(names: Arc<dyn SubjectNames>) -> Self {
        Self {
            names,
            counts: Mutex::default(),
        }
    }

    pub fn count(&self, series: Series) {
        *self.counts.lock().calls.entry(series).or_default() += 1;
    }

    pub fn time(&self, timer: Timer, took: Duration) {
        let mut counts = self.counts.lock();
        match timer {
            Timer::Decision => counts.decision_times.record(took),
            Timer::Store => counts.store_times.record(took),
        }
    }

    /// Adds the counts to `totals`, and starts again from zero.
    pub(super) fn move_into(&self, totals: &mut MetricSet) {
        let counts = std::mem::take(&mut *self.counts.lock());
        for (series, calls) in counts.calls {
            series.export(calls, &*self.names, totals);
        }
        totals.add_times(DECISION_DURATION, &[], &counts.decision_times);
        totals.add_times(STORE_DURATION, &[], &counts.store_times);
    }
}
