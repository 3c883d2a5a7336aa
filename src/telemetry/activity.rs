//! Samples the last minute's decisions and callers, in bounded time and memory.
//!
//! Time is cut into slices of two seconds. When a slice ends, only its leading rows are kept. While
//! traffic is light every call is noted. Each thousand samples in a slice halve the rate of sampling,
//! and a sample counts for all the calls that it stands for.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;

use super::summary::{Row, Summary, Topic};
use crate::time::{MINUTE, Micros, SECOND, UnixTime};

const SLICE: Micros = 2 * SECOND;
const SAMPLES_PER_HALVING: u64 = 1_000;
const MAX_HALVINGS: u32 = 32;
const ROWS_LOGGED: usize = 10;

#[derive(Default)]
pub struct Activity {
    // These are sampled apart, so that a rare refusal is not lost among the calls that pass.
    passed: Sampler,
    refused: Sampler,
    would_refuse: Sampler,
    slices: Mutex<Slices>,
}

#[derive(Default)]
struct Slices {
    current: Summary,
    /// Oldest first.
    ended: VecDeque<EndedSlice>,
    refusals_logged_at: UnixTime,
}

#[derive(Clone)]
struct EndedSlice {
    ended_at: UnixTime,
    /// The `Arc` lets a reader copy the rows after it has released the lock, for which calls wait.
    leaders: Arc<[(Row, u64)]>,
}

impl Activity {
    /// Draws lots for a call. If it is to be noted, returns the number of calls that it stands for.
    ///
    /// `topic` is `Refused` or `WouldRefuse` if the call was or would be refused, and else `Calls`.
    pub fn draw(&self, topic: Topic) -> Option<u64> {
        self.sampler(topic).draw()
    }

    /// Notes the rows of a call that was drawn under this topic.
    pub fn note(&self, drawn: Topic, rows: Vec<(Row, u64)>) {
        self.slices.lock().current.add(rows);
        self.sampler(drawn).count_sample();
    }

    /// The last minute.
    pub fn summary(&self) -> Summary {
        let slices = self.slices.lock();
        let mut summary = slices.current.clone();
        let ended = slices.ended.clone();
        drop(slices);
        for slice in ended {
            summary.add(slice.leaders.iter().cloned());
        }
        summary
    }

    /// Starts the next slice if that is due, and then returns the last minute.
    pub fn turn(&self, now: UnixTime) -> Option<Summary> {
        // The leaders are picked outside the lock, because sorting takes a while.
        let leaders = self.take_due_slice(now)?.leaders();
        let has_refusals = leaders
            .iter()
            .any(|(row, _)| matches!(row.topic, Topic::Refused | Topic::WouldRefuse));

        let mut slices = self.slices.lock();
        slices
            .ended
            .retain(|slice| now.distance(slice.ended_at) < MINUTE);
        slices.ended.push_back(EndedSlice {
            ended_at: now,
            leaders: leaders.into(),
        });
        let is_log_due = has_refusals && now.distance(slices.refusals_logged_at) >= MINUTE;
        if is_log_due {
            slices.refusals_logged_at = now;
        }
        drop(slices);

        let summary = self.summary();
        if is_log_due {
            log_leaders(&summary, Topic::Refused, "refused");
            log_leaders(&summary, Topic::WouldRefuse, "would refuse");
        }
        Some(summary)
    }

    fn take_due_slice(&self, now: UnixTime) -> Option<Summary> {
        let mut slices = self.slices.lock();
        // The difference is absolute so that slices go on ending after the clock has stepped back.
        if let Some(last) = slices.ended.back()
            && now.distance(last.ended_at) < SLICE
        {
            return None;
        }
        for sampler in [&self.passed, &self.refused, &self.would_refuse] {
            sampler.start_slice();
        }
        Some(std::mem::take(&mut slices.current))
    }

    fn sampler(&self, topic: Topic) -> &Sampler {
        match topic {
            Topic::Calls | Topic::Decisions | Topic::Utilisation => &self.passed,
            Topic::Refused | Topic::RefusedTenant => &self.refused,
            Topic::WouldRefuse => &self.would_refuse,
        }
    }
}

fn log_leaders(summary: &Summary, topic: Topic, message: &str) {
    for (row, calls) in summary.of(topic).into_iter().take(ROWS_LOGGED) {
        tracing::info!(
            target: "refusals",
            domain = row.domain,
            caller = row.subject,
            limit = row.detail,
            calls,
            "{message}"
        );
    }
}

/// Picks the calls to note, more rarely the more there are.
#[derive(Default)]
struct Sampler {
    /// One call in two to this power is noted.
    halvings: AtomicU32,
    samples_in_slice: Mutex<u64>,
}

impl Sampler {
    fn draw(&self) -> Option<u64> {
        let halvings = self.halvings.load(Ordering::Relaxed).min(MAX_HALVINGS);
        let weight = 1 << halvings;
        (fastrand::u64(..weight) == 0).then_some(weight)
    }

    fn count_sample(&self) {
        let mut samples = self.samples_in_slice.lock();
        *samples += 1;
        if samples.is_multiple_of(SAMPLES_PER_HALVING) {
            self.halvings.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Doubles the rate for each time that the last slice's samples could have been doubled. Without
    /// that, sampling would stay rare after a burst, and miss the light traffic that follows.
    fn start_slice(&self) {
        let mut samples = self.samples_in_slice.lock();
        let taken = std::mem::take(&mut *samples).max(1);
        let doublings = SAMPLES_PER_HALVING.ilog2().saturating_sub(taken.ilog2());
        let halvings = self.halvings.load(Ordering::Relaxed);
        self.halvings
            .store(halvings.saturating_sub(doublings), Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes one call, and returns whether it was noted.
    fn call(activity: &Activity, topic: Topic) -> bool {
        let Some(weight) = activity.draw(topic) else {
            return false;
        };
        let row = Row {
            topic,
            domain: "api".into(),
            subject: "acme".into(),
            detail: String::new(),
        };
        activity.note(topic, vec![(row, weight)]);
        true
    }

    #[test]
    fn a_burst_is_estimated_from_few_samples_and_hides_nothing_else() {
        fastrand::seed(1);
        let activity = Activity::default();
        let samples = (0..100_000).filter(|_| call(&activity, Topic::Calls));
        assert!(samples.count() < 8_000);
        let estimate = activity.summary().of(Topic::Calls)[0].1;
        assert!((90_000..110_000).contains(&estimate), "{estimate}");
        assert_eq!(activity.draw(Topic::Refused), Some(1));

        activity.turn(UnixTime::EPOCH + SLICE);
        activity.turn(UnixTime::EPOCH + 2 * SLICE);
        assert_eq!(activity.draw(Topic::Calls), Some(1));
    }

    #[test]
    fn a_call_is_kept_for_a_minute() {
        let activity = Activity::default();
        call(&activity, Topic::Calls);
        let rows_at = |span| {
            Some(
                activity
                    .turn(UnixTime::EPOCH + span)?
                    .of(Topic::Calls)
                    .len(),
            )
        };
        assert_eq!(rows_at(SLICE), Some(1));
        assert_eq!(rows_at(SLICE + SECOND), None, "no slice is due");
        assert_eq!(rows_at(MINUTE), Some(1));
        assert_eq!(rows_at(MINUTE + SLICE), Some(0));
    }
}
