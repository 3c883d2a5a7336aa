//! What one limiter has counted since the last scrape. Each worker has its own limiter, so counting
//! a call touches nothing that another core writes to.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::latency::Latency;
use super::series::{Series, SubjectNames};

/// In the order of the histograms in metrics.rs.
#[derive(Clone, Copy)]
pub enum Timer {
    Decision,
    Store,
}

/// One for each [`Timer`].
pub(super) type Latencies = [Latency; 2];

/// The alignment keeps two workers' tallies off one cache line.
#[repr(align(128))]
pub struct Tally {
    names: Arc<dyn SubjectNames>,
    counts: Mutex<(HashMap<Series, u64>, Latencies)>,
}

impl Tally {
    pub(super) fn new(names: Arc<dyn SubjectNames>) -> Self {
        Self {
            names,
            counts: Mutex::default(),
        }
    }

    pub fn count(&self, series: Series) {
        *self.counts.lock().0.entry(series).or_default() += 1;
    }

    pub fn time(&self, timer: Timer, took: Duration) {
        self.counts.lock().1[timer as usize].record(took);
    }

    /// Moves the counts to the current recorder, and the times to `totals`.
    pub(super) fn export(&self, totals: &mut Latencies) {
        let (counts, times) = std::mem::take(&mut *self.counts.lock());
        counts
            .iter()
            .for_each(|(series, calls)| series.export(*calls, &*self.names));
        totals
            .iter_mut()
            .zip(&times)
            .for_each(|(total, own)| total.add(own));
    }
}
