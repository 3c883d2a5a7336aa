//! What a replay counts: in total, by limit and by route.

use std::collections::BTreeMap;

use super::callers::Callers;
use super::entry::Entry;
use super::timeline::Timeline;
use crate::engine::{CallerId, Coverage, Decision};
use crate::time::{MILLISECOND, Micros};

/// A mean of fewer durations than this says too little to base a cost on.
const MIN_TIMED_CALLS: u64 = 20;

/// What a policy did with a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Allowed,
    Refused,
}

impl Verdict {
    pub fn of(decision: &Decision) -> Self {
        if decision.is_allowed() {
            Self::Allowed
        } else {
            Self::Refused
        }
    }
}

#[derive(Default)]
pub struct Findings {
    pub calls: u64,
    pub(super) refused: u64,
    /// Refused calls that the baseline policy allowed, or `None` if there is no baseline.
    pub(super) newly_refused: Option<u64>,
    pub(super) unmatched: u64,
    /// Refusals by the index of the limit that refused, if one did, and by their reason.
    pub(super) by_limit: BTreeMap<(Option<usize>, &'static str), u64>,
    /// By the route's index.
    pub(super) by_route: BTreeMap<usize, RouteTally>,
    pub(super) callers: Callers,
    pub(super) timeline: Timeline,
}

#[derive(Default)]
pub struct RouteTally {
    pub calls: u64,
    pub refused: u64,
    /// The calls whose duration is in the log.
    timed_calls: u64,
    total_time: Micros,
}

impl RouteTally {
    /// `None` unless enough calls were timed. It is at least a millisecond, since logs round shorter
    /// times down to nothing.
    pub fn mean_time(&self) -> Option<Micros> {
        if self.timed_calls < MIN_TIMED_CALLS {
            return None;
        }
        Some((self.total_time / self.timed_calls).max(MILLISECOND))
    }
}

impl Findings {
    /// Counts a decision. `baseline` is what the policy given with `--against` did with the call.
    pub fn add(
        &mut self,
        entry: &Entry,
        decision: &Decision,
        caller: Option<CallerId>,
        baseline: Option<Verdict>,
    ) {
        let is_refused = !decision.is_allowed();
        let refused = u64::from(is_refused);
        let newly_refused = u64::from(is_refused && baseline == Some(Verdict::Allowed));

        self.calls += 1;
        self.refused += refused;
        self.unmatched += u64::from(decision.coverage != Coverage::Matched);
        if baseline.is_some() {
            *self.newly_refused.get_or_insert(0) += newly_refused;
        }

        let bucket = self.timeline.bucket_at(entry.time);
        bucket.calls += 1;
        bucket.refused += refused;

        if let Some(refusal) = &decision.refusal {
            let limit = refusal.limit.map(|limit| limit.index);
            *self
                .by_limit
                .entry((limit, refusal.cause.name()))
                .or_default() += 1;
        }

        let route_index = decision.route.map_or(0, |route| route.index);
        let route = self.by_route.entry(route_index).or_default();
        route.calls += 1;
        route.refused += refused;
        if let Some(duration) = entry.duration {
            route.timed_calls += 1;
            route.total_time = route.total_time.saturating_add(duration);
        }

        if let Some(caller) = caller {
            let caller = self.callers.count_call(caller, entry.time);
            caller.refused += refused;
            caller.newly_refused += newly_refused;
        }
    }
}
