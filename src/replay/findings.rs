//! What a replay counts, in memory that follows the active callers.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;

use super::advice::Peaks;
use super::formats::Entry;
use crate::engine::{Coverage, Decision, Who};
use crate::time::{HOUR, MINUTE, Micros, SECOND};

/// Past this many callers, those who have been idle for an hour are summed up and forgotten.
const CALLERS_BEFORE_SWEEPING: usize = 100_000;
const LEADERS_KEPT: usize = 10_000;
const MOST_COLUMNS: u64 = 160;

#[derive(Default)]
pub struct Findings {
    pub calls: u64,
    pub refused: u64,
    pub newly_refused: u64,
    pub unmatched: u64,
    pub(super) first: Micros,
    pub(super) last: Micros,
    /// By the limit's index, if one refused, and the cause.
    pub(super) by_limit: BTreeMap<(Option<usize>, &'static str), u64>,
    pub(super) by_route: BTreeMap<usize, RouteTally>,
    pub(super) callers: HashMap<Who, CallerTally>,
    /// Of addresses, and of tenants.
    pub(super) peaks: [Peaks; 2],
    /// Calls and refusals in spans of two to the power of `zoom` seconds.
    pub(super) timeline: Vec<(u64, u64)>,
    pub(super) zoom: u32,
    callers_after_sweep: usize,
}

#[derive(Default)]
pub struct RouteTally {
    pub calls: u64,
    pub refused: u64,
    pub timed: u64,
    pub time: Micros,
}

#[derive(Default)]
pub struct CallerTally {
    pub calls: u64,
    pub refused: u64,
    pub newly_refused: u64,
    pub minute: Peak,
    pub ten_seconds: Peak,
}

/// The most calls in any one fixed window.
#[derive(Default)]
pub struct Peak {
    window: u64,
    calls: u64,
    pub highest: u64,
}

impl Peak {
    fn add(&mut self, window: u64) {
        self.calls = if window == self.window {
            self.calls + 1
        } else {
            1
        };
        (self.window, self.highest) = (window, self.highest.max(self.calls));
    }
}

impl Findings {
    pub fn add(
        &mut self,
        entry: &Entry,
        decision: &Decision,
        who: Option<Who>,
        passed_before: Option<bool>,
    ) {
        let refused = u64::from(!decision.is_allowed());
        let newly_refused = refused & u64::from(passed_before == Some(true));
        (self.first, self.last) = (
            if self.calls == 0 {
                entry.time
            } else {
                self.first
            },
            entry.time,
        );
        self.calls += 1;
        self.refused += refused;
        self.newly_refused += newly_refused;
        self.unmatched += u64::from(decision.coverage != Coverage::Matched);
        self.plot(refused);
        if let Some(refusal) = &decision.refusal {
            *self
                .by_limit
                .entry((refusal.limit.map(|limit| limit.index), refusal.cause.name()))
                .or_default() += 1;
        }
        let route = self
            .by_route
            .entry(decision.route.map_or(0, |route| route.index))
            .or_default();
        route.calls += 1;
        route.refused += refused;
        route.timed += u64::from(entry.duration.is_some());
        route.time = route.time.saturating_add(entry.duration.unwrap_or(0));

        let Some(who) = who else { return };
        let caller = self.callers.entry(who).or_default();
        caller.calls += 1;
        caller.refused += refused;
        caller.newly_refused += newly_refused;
        caller.minute.add(entry.time / MINUTE);
        caller.ten_seconds.add(entry.time / (10 * SECOND));
        if self.callers.len() > CALLERS_BEFORE_SWEEPING.max(2 * self.callers_after_sweep) {
            self.sweep();
        }
    }

    fn plot(&mut self, refused: u64) {
        let second = (self.last - self.first) / SECOND;
        while second >> self.zoom >= MOST_COLUMNS {
            let pairs = self.timeline.chunks(2).map(|pair| {
                pair.iter()
                    .fold((0, 0), |sum, each| (sum.0 + each.0, sum.1 + each.1))
            });
            (self.timeline, self.zoom) = (pairs.collect(), self.zoom + 1);
        }
        self.timeline
            .resize((second >> self.zoom) as usize + 1, (0, 0));
        if let Some(column) = self.timeline.last_mut() {
            *column = (column.0 + 1, column.1 + refused);
        }
    }

    /// The idle callers who stand out most stay, for the report's lists.
    fn sweep(&mut self) {
        let active_since = self.last.saturating_sub(HOUR) / MINUTE;
        let mut idle: Vec<_> = self
            .callers
            .extract_if(|_, caller| caller.minute.window < active_since)
            .collect();
        idle.sort_unstable_by_key(|(_, caller)| {
            Reverse((caller.newly_refused, caller.refused, caller.minute.highest))
        });
        for (who, caller) in idle.drain(LEADERS_KEPT.min(idle.len())..) {
            self.peaks[usize::from(who.is_tenant)].add(&caller);
        }
        self.callers.extend(idle);
        self.callers_after_sweep = self.callers.len();
    }
}
