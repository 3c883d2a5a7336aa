//! The metrics of one replica.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::catalogue::{
    CONNECTIONS_REFUSED, EVENTS, FALLBACK_MODE, HELD_CALLS, POLICY_RELOAD_FAILED, POLICY_RELOADS,
    REPLICAS, SLOTS_SKIPPED, STORE_MAY_EVICT, TOP_CONSUMER_SHARE,
};
use super::gaps::Gaps;
use super::metric_set::MetricSet;
use super::series::SubjectNames;
use super::tally::Tally;
use crate::policy::Policy;
use crate::store::{Health, Store};

pub struct Metrics {
    /// The gauges, and all that has been counted, except what is still in a tally.
    totals: Mutex<MetricSet>,
    tallies: Mutex<Vec<Arc<Tally>>>,
    /// Those of the policy that was loaded last.
    gaps: Mutex<Option<Arc<Gaps>>>,
    /// This is apart from `totals`, because every call from some gateways adds to it.
    slots_skipped: AtomicU64,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut totals = MetricSet::default();
        totals.set(POLICY_RELOAD_FAILED, &[], 0.0);
        Self {
            totals: Mutex::new(totals),
            tallies: Mutex::default(),
            gaps: Mutex::default(),
            slots_skipped: AtomicU64::new(0),
        }
    }
}

impl Metrics {
    /// Makes a tally for one worker, whose counts go into every scrape.
    pub fn new_tally(&self, names: Arc<dyn SubjectNames>) -> Arc<Tally> {
        let tally = Arc::new(Tally::new(names));
        self.tallies.lock().push(tally.clone());
        tally
    }

    /// The first worker to load a policy starts its record of gaps, and the others share that.
    pub fn gaps_of(&self, policy: &Arc<Policy>) -> Arc<Gaps> {
        let mut latest = self.gaps.lock();
        match &*latest {
            Some(gaps) if gaps.is_for(policy) => gaps.clone(),
            _ => latest.insert(Arc::new(Gaps::new(policy.clone()))).clone(),
        }
    }

    /// Counts an event, by what became of it.
    pub fn event(&self, result: &'static str) {
        self.totals.lock().add(EVENTS, &[("result", result)], 1);
    }

    /// Notes a look at the policy's source. If nothing had changed, neither flag is set.
    pub fn reloaded(&self, applied: bool, failed: bool) {
        let mut totals = self.totals.lock();
        totals.set(POLICY_RELOAD_FAILED, &[], failed.into());
        if failed {
            totals.add(POLICY_RELOADS, &[("result", "failed")], 1);
        } else if applied {
            totals.add(POLICY_RELOADS, &[("result", "applied")], 1);
        }
    }

    /// Counts a call for which this `concurrent` limit was left out, and warns of the first.
    pub fn slots_skipped(&self, limit: &str) {
        if self.slots_skipped.fetch_add(1, Ordering::Relaxed) == 0 {
            tracing::warn!(
                limit,
                "forward-auth cannot report a request's end, so `concurrent` limits do not apply to its calls"
            );
        }
    }

    /// Sets the busiest caller's share of a domain's calls.
    pub fn top_consumer(&self, domain: &str, share: f64) {
        let labels = [("domain", domain)];
        self.totals.lock().set(TOP_CONSUMER_SHARE, &labels, share);
    }

    pub fn connection_refused(&self) {
        self.totals.lock().add(CONNECTIONS_REFUSED, &[], 1);
    }

    /// Sets the gauges that describe the store and the waiting calls.
    pub fn observe(&self, health: &Health, store: &dyn Store, held_calls: usize) {
        let is_falling_back = *health != Health::Up;
        let mut totals = self.totals.lock();
        totals.set(FALLBACK_MODE, &[], is_falling_back.into());
        totals.set(REPLICAS, &[], store.view().replicas as f64);
        totals.set(STORE_MAY_EVICT, &[], store.may_evict().into());
        totals.set(HELD_CALLS, &[], held_calls as f64);
    }

    /// Takes in the last counts of the tallies that no worker uses any more, and drops them.
    ///
    /// Such a tally is the last to hold its policy. Freeing a large policy takes time, which is
    /// better spent here than between a worker's calls.
    pub fn tidy(&self) {
        let mut tallies = self.tallies.lock();
        for unused in tallies.extract_if(.., |tally| Arc::strong_count(tally) == 1) {
            unused.move_into(&mut self.totals.lock());
        }
    }

    /// Every metric as it stands.
    pub fn collect(&self) -> MetricSet {
        for tally in self.tallies.lock().iter() {
            tally.move_into(&mut self.totals.lock());
        }
        let mut metrics = self.totals.lock().clone();
        let slots_skipped = self.slots_skipped.load(Ordering::Relaxed);
        if slots_skipped > 0 {
            metrics.add(SLOTS_SKIPPED, &[], slots_skipped);
        }
        let gaps = self.gaps.lock().clone();
        if let Some(gaps) = gaps {
            gaps.export(&mut metrics);
        }
        metrics
    }
}
