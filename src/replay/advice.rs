//! Suggests limits from callers' peaks, and costs from routes' durations.

use std::collections::BTreeMap;
use std::ops::RangeBounds;

use crate::console::Bar;
use crate::time::Micros;

/// A limit is this many times the busiest ordinary caller's peak. With 3, no caller at or below
/// that peak can be refused, however its calls fall across the fixed windows that were measured.
const HEADROOM: u64 = 3;

/// The distribution of callers' peaks. Callers are grouped by their most calls in one minute.
#[derive(Clone, Default)]
pub struct Peaks(BTreeMap<u64, PeakGroup>);

#[derive(Clone, Default)]
struct PeakGroup {
    callers: u64,
    /// The most calls that any of them made in ten seconds.
    highest_burst: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Advice {
    /// The highest peak in a minute among the callers who are not outliers.
    pub busiest_ordinary: u64,
    pub outliers: u64,
    /// The suggested rate.
    pub per_minute: u64,
    pub burst: u64,
}

impl Peaks {
    /// Adds a caller, by its most calls in a minute and in ten seconds.
    pub fn add(&mut self, in_a_minute: u64, in_ten_seconds: u64) {
        let group = self.0.entry(in_a_minute).or_default();
        group.callers += 1;
        group.highest_burst = group.highest_burst.max(in_ten_seconds);
    }

    pub fn callers(&self) -> u64 {
        self.callers_within(..)
    }

    fn callers_within(&self, peaks: impl RangeBounds<u64>) -> u64 {
        self.0.range(peaks).map(|(_, group)| group.callers).sum()
    }

    pub fn percentile(&self, percent: u64) -> Option<u64> {
        let rank = self.callers().checked_sub(1)? * percent / 100;
        let mut callers_so_far = 0;
        for (&peak, group) in &self.0 {
            callers_so_far += group.callers;
            if callers_so_far > rank {
                return Some(peak);
            }
        }
        None
    }

    /// Everyone up to the 99th percentile is ordinary. So is each busier caller in turn, until one
    /// has more than `HEADROOM` times the peak before it. The callers from there on are outliers.
    fn busiest_ordinary(&self) -> Option<u64> {
        let mut busiest = self.percentile(99)?;
        for (&peak, _) in self.0.range(busiest..) {
            if peak > busiest * HEADROOM {
                break;
            }
            busiest = peak;
        }
        Some(busiest)
    }

    /// There is no advice without callers.
    pub fn advice(&self) -> Option<Advice> {
        let busiest = self.busiest_ordinary()?;
        let ordinary = self.0.range(..=busiest);
        let highest_burst = ordinary.map(|(_, group)| group.highest_burst).max()?;
        Some(Advice {
            busiest_ordinary: busiest,
            outliers: self.callers_within(busiest + 1..),
            per_minute: busiest * HEADROOM,
            burst: highest_burst * HEADROOM,
        })
    }

    /// A bar for the callers with a peak of 1, of 2 to 3, of 4 to 7 and so on. Outliers are marked.
    pub fn histogram(&self) -> Vec<Bar> {
        let busiest = self.busiest_ordinary().unwrap_or(0);
        let highest = self.0.last_key_value().map_or(0, |(&peak, _)| peak);
        let mut bars = Vec::new();
        let mut from = 1;
        while from <= highest {
            let end = 2 * from;
            let first_outlier = (busiest + 1).clamp(from, end);
            bars.push(Bar {
                label: format!("{from} to {}", end - 1),
                total: self.callers_within(from..end),
                marked: self.callers_within(first_outlier..end),
            });
            from = end;
        }
        bars
    }
}

/// A route's cost in the policy, and the mean time that its calls took.
#[derive(Clone, Copy)]
pub struct RouteCost {
    pub cost: u64,
    pub mean_time: Micros,
}

impl RouteCost {
    /// The quickest route keeps its cost, and one that takes five times as long costs five times that.
    pub fn suggested(self, quickest: Self) -> u64 {
        let time_for_a_cost_of_one = quickest.mean_time as f64 / quickest.cost.max(1) as f64;
        (self.mean_time as f64 / time_for_a_cost_of_one).round() as u64
    }

    /// Whether the policy's cost is more than twice the suggested one, or less than half of it.
    pub fn is_stale(self, suggested: u64) -> bool {
        let larger = suggested.max(self.cost);
        let smaller = suggested.min(self.cost).max(1);
        larger > smaller.saturating_mul(2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 300 callers with a peak of 10, and one more for each of `busier`. Bursts are half the peak.
    fn crowd_and(busier: &[u64]) -> Peaks {
        let mut peaks = Peaks::default();
        for peak in [10; 300].iter().chain(busier) {
            peaks.add(*peak, peak / 2);
        }
        peaks
    }

    #[test]
    fn callers_above_a_wide_gap_are_outliers() {
        let advice = crowd_and(&[30, 90, 271]).advice().unwrap();
        assert_eq!(
            advice,
            Advice {
                busiest_ordinary: 90,
                outliers: 1,
                per_minute: 270,
                burst: 135
            }
        );
    }

    #[test]
    fn more_than_a_hundredth_of_the_callers_are_never_outliers() {
        let advice = crowd_and(&[1_000; 5]).advice().unwrap();
        assert_eq!(advice.busiest_ordinary, 1_000);
        assert_eq!(advice.outliers, 0);
    }

    #[test]
    fn no_callers_give_no_advice() {
        assert_eq!(Peaks::default().advice(), None);
        assert_eq!(Peaks::default().histogram(), []);
    }

    #[test]
    fn the_histogram_doubles_and_marks_outliers() {
        let bars = crowd_and(&[16, 63]).histogram();
        let totals: Vec<_> = bars.iter().map(|bar| bar.total).collect();
        let marked: Vec<_> = bars.iter().map(|bar| bar.marked).collect();
        assert_eq!(totals, [0, 0, 0, 300, 1, 1]);
        assert_eq!(marked, [0, 0, 0, 0, 0, 1]);
        assert_eq!(bars[5].label, "32 to 63");
    }

    #[test]
    fn costs_follow_times_from_the_quickest_route() {
        let quickest = RouteCost {
            cost: 2,
            mean_time: 10_000,
        };
        let slow = RouteCost {
            cost: 5,
            mean_time: 50_000,
        };
        assert_eq!(quickest.suggested(quickest), 2);
        assert_eq!(slow.suggested(quickest), 10);
        assert!(!slow.is_stale(10));
        assert!(slow.is_stale(11));
        assert!(slow.is_stale(2));
    }
}
