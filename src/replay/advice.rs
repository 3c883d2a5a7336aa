//! Suggests limits from callers' peaks, and costs from routes' durations.

use std::collections::BTreeMap;

use super::findings::{CallerTally, RouteTally};

/// A limit is this many times the busiest ordinary caller's peak. With 3, no caller at or below
/// that peak can be refused, however its calls fall across the fixed windows that were measured.
const HEADROOM: u64 = 3;
const LEAST_TIMED_CALLS: u64 = 20;

/// For each peak in a minute, how many callers had it, and their highest peak in ten seconds.
#[derive(Default)]
pub struct Peaks(BTreeMap<u64, (u64, u64)>);

pub struct Advice {
    pub busiest_ordinary: u64,
    pub outliers: u64,
    pub per_minute: u64,
    pub burst: u64,
}

impl Peaks {
    pub fn add(&mut self, caller: &CallerTally) {
        let (callers, ten_seconds) = self.0.entry(caller.minute.highest).or_default();
        (*callers, *ten_seconds) = (*callers + 1, caller.ten_seconds.highest.max(*ten_seconds));
    }

    pub fn callers(&self) -> u64 {
        self.0.values().map(|(callers, _)| callers).sum()
    }

    pub fn percentile(&self, percent: u64) -> Option<u64> {
        let (rank, mut seen) = (self.callers().checked_sub(1)? * percent / 100, 0);
        self.0.iter().find_map(|(peak, (callers, _))| {
            seen += callers;
            (seen > rank).then_some(*peak)
        })
    }

    /// Outliers are within the top hundredth, and above a gap of more than the headroom.
    pub fn advice(&self) -> Option<Advice> {
        let mut busiest = self.percentile(99)?;
        for &peak in self.0.range(busiest..).map(|(peak, _)| peak) {
            if peak <= busiest * HEADROOM {
                busiest = peak;
            }
        }
        Some(Advice {
            busiest_ordinary: busiest,
            outliers: self
                .0
                .range(busiest + 1..)
                .map(|(_, (callers, _))| callers)
                .sum(),
            per_minute: busiest * HEADROOM,
            burst: self
                .0
                .range(..=busiest)
                .map(|(_, (_, ten_seconds))| ten_seconds)
                .max()?
                * HEADROOM,
        })
    }

    /// The callers, and the outliers among them, in each doubling of the peak.
    pub fn histogram(&self) -> Vec<(String, u64, u64)> {
        let busiest = self.advice().map_or(0, |advice| advice.busiest_ordinary);
        let doublings = self
            .0
            .last_key_value()
            .map_or(0, |(peak, _)| peak.ilog2() + 1);
        let column = |doubling: u32| {
            let (from, to) = (1_u64 << doubling, (2 << doubling) - 1);
            let above = |least: u64| {
                self.0
                    .range(from..=to)
                    .filter(|(peak, _)| **peak > least)
                    .map(|(_, (callers, _))| callers)
                    .sum()
            };
            (format!("{from} to {to}"), above(0), above(busiest))
        };
        (0..doublings).map(column).collect()
    }
}

impl RouteTally {
    /// In microseconds, if enough calls were timed. Logs round anything shorter than a millisecond.
    pub fn mean_time(&self) -> Option<u64> {
        (self.timed >= LEAST_TIMED_CALLS).then(|| (self.time / self.timed).max(1_000))
    }
}
