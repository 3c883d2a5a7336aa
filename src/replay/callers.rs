//! What a replay counts for each caller, in memory that grows only with the active callers.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::advice::Peaks;
use crate::engine::CallerId;
use crate::time::{MINUTE, SECOND, UnixTime};

/// Past this many callers, those who have been idle for an hour are summed up and forgotten.
const CALLERS_BEFORE_SWEEPING: usize = 100_000;
const IDLE_MINUTES: u64 = 60;
/// So many of the idle callers who stand out most are kept anyway, for the report's lists.
const IDLE_CALLERS_KEPT: usize = 10_000;

#[derive(Default)]
pub struct Callers {
    tallies: HashMap<CallerId, CallerTally>,
    /// The peaks of the callers who have been forgotten.
    forgotten: PeaksByKind,
    callers_after_sweep: usize,
}

#[derive(Default)]
pub struct CallerTally {
    pub calls: u64,
    pub refused: u64,
    pub newly_refused: u64,
    minute: Peak,
    ten_seconds: Peak,
}

/// Anonymous callers and tenants need different limits, so each kind gets its own advice.
#[derive(Clone, Default)]
pub struct PeaksByKind {
    pub addresses: Peaks,
    pub tenants: Peaks,
}

/// The most calls in any one fixed window.
#[derive(Default)]
struct Peak {
    /// The number of the latest call's window, counted from 1970.
    window: u64,
    calls_in_window: u64,
    highest: u64,
}

impl Peak {
    fn count_call(&mut self, window: u64) {
        if window != self.window {
            self.window = window;
            self.calls_in_window = 0;
        }
        self.calls_in_window += 1;
        self.highest = self.highest.max(self.calls_in_window);
    }
}

impl CallerTally {
    pub fn peak_in_a_minute(&self) -> u64 {
        self.minute.highest
    }
}

impl PeaksByKind {
    fn add(&mut self, caller: &CallerId, tally: &CallerTally) {
        let peaks = if caller.is_tenant {
            &mut self.tenants
        } else {
            &mut self.addresses
        };
        peaks.add(tally.minute.highest, tally.ten_seconds.highest);
    }
}

impl Callers {
    /// Counts a call, and returns its caller's tally, in which to count any refusal.
    pub fn count_call(&mut self, caller: CallerId, time: UnixTime) -> &mut CallerTally {
        let time = time.as_micros();
        let minute = time / MINUTE;
        if self.tallies.len() > CALLERS_BEFORE_SWEEPING.max(2 * self.callers_after_sweep) {
            self.forget_idle(minute);
        }
        let tally = self.tallies.entry(caller).or_default();
        tally.calls += 1;
        tally.minute.count_call(minute);
        tally.ten_seconds.count_call(time / (10 * SECOND));
        tally
    }

    /// The callers who have not been forgotten.
    pub fn iter(&self) -> impl Iterator<Item = (&CallerId, &CallerTally)> {
        self.tallies.iter()
    }

    /// The peaks of all callers, forgotten or not.
    pub fn peaks(&self) -> PeaksByKind {
        let mut peaks = self.forgotten.clone();
        for (caller, tally) in &self.tallies {
            peaks.add(caller, tally);
        }
        peaks
    }

    fn forget_idle(&mut self, minute: u64) {
        let active_since = minute.saturating_sub(IDLE_MINUTES);
        let mut idle: Vec<_> = self
            .tallies
            .extract_if(|_, tally| tally.minute.window < active_since)
            .collect();
        idle.sort_unstable_by_key(|(_, tally)| {
            Reverse((tally.newly_refused, tally.refused, tally.minute.highest))
        });
        let mut idle = idle.into_iter();
        self.tallies.extend(idle.by_ref().take(IDLE_CALLERS_KEPT));
        for (caller, tally) in idle {
            self.forgotten.add(&caller, &tally);
        }
        self.callers_after_sweep = self.tallies.len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::HOUR;

    fn tenant(number: usize) -> CallerId {
        CallerId {
            is_tenant: true,
            name: number.to_string().into(),
        }
    }

    #[test]
    fn idle_callers_are_forgotten_but_still_count_towards_the_advice() {
        let start = UnixTime::EPOCH;
        let mut callers = Callers::default();
        for number in 0..=CALLERS_BEFORE_SWEEPING {
            let tally = callers.count_call(tenant(number), start);
            tally.refused += u64::from(number == 77);
        }
        callers.count_call(tenant(usize::MAX), start + 2 * HOUR);

        assert_eq!(callers.iter().count(), IDLE_CALLERS_KEPT + 1);
        assert!(callers.iter().any(|(caller, _)| *caller == tenant(77)));
        let peaks = callers.peaks();
        assert_eq!(peaks.tenants.callers(), CALLERS_BEFORE_SWEEPING as u64 + 2);
        assert_eq!(peaks.addresses.callers(), 0);
    }
}
