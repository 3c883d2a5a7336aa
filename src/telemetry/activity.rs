//! The last minute's decisions and callers, sampled so that time and memory stay bounded.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::time::{MINUTE, Micros, SECOND};

const TURN: Micros = 2 * SECOND;
/// After so many samples in a turn, only half as many calls are sampled.
const SAMPLES_PER_STEP: u64 = 1_000;
/// Of each topic, in a turn and in what is shared.
const ROWS_KEPT: usize = 200;
const ROWS_LOGGED: usize = 10;

/// The first three are sampled apart, so that a rare refusal is not lost among passing calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Topic {
    /// By caller.
    Calls,
    /// By caller and limit, as are the next two.
    Refused,
    WouldRefuse,
    /// Named tenants that met a limit of their own.
    RefusedTenant,
    /// By route and result.
    Decisions,
    /// By limit: the highest figure that a call met, and not a count.
    Utilisation,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Row {
    pub topic: Topic,
    pub domain: String,
    pub subject: String,
    pub detail: String,
}

#[derive(Default)]
pub struct Summary(HashMap<Row, u64>);

impl Summary {
    pub fn add(&mut self, rows: impl IntoIterator<Item = (Row, u64)>) {
        for (row, value) in rows {
            let is_count = row.topic != Topic::Utilisation;
            let total = self.0.entry(row).or_default();
            *total = if is_count {
                total.saturating_add(value)
            } else {
                value.max(*total)
            };
        }
    }

    /// Largest first.
    pub fn of(&self, topic: Topic) -> Vec<(&Row, u64)> {
        let mut rows: Vec<_> = self
            .0
            .iter()
            .filter(|(row, _)| row.topic == topic)
            .map(|(row, value)| (row, *value))
            .collect();
        rows.sort_unstable_by_key(|(row, value)| (Reverse(*value), *row));
        rows
    }

    /// The rows that are worth keeping.
    pub fn leaders(&self) -> Vec<(Row, u64)> {
        use Topic::*;
        let topics = [
            Calls,
            Refused,
            WouldRefuse,
            RefusedTenant,
            Decisions,
            Utilisation,
        ]
        .into_iter();
        let rows = topics.flat_map(|topic| self.of(topic).into_iter().take(ROWS_KEPT));
        rows.map(|(row, value)| (row.clone(), value)).collect()
    }

    /// For each domain, the busiest caller's share of its calls.
    pub fn top_shares(&self) -> HashMap<&str, f64> {
        let mut domains = HashMap::<&str, (u64, u64)>::default();
        for (row, &calls) in &self.0 {
            let (busiest, total) = domains.entry(&row.domain).or_default();
            match row.topic {
                Topic::Calls => *busiest = calls.max(*busiest),
                Topic::Decisions => *total += calls,
                _ => {}
            }
        }
        let share = |(busiest, total): (u64, u64)| (busiest as f64 / total.max(1) as f64).min(1.0);
        domains
            .into_iter()
            .map(|(domain, calls)| (domain, share(calls)))
            .collect()
    }
}

/// Shared, so that it is copied outside the lock for which calls wait.
type EndedTurn = Arc<[(Row, u64)]>;

#[derive(Default)]
pub struct Activity {
    /// For each sampled topic, one call in two to this power is noted.
    rarity: [AtomicU64; 3],
    turns: Mutex<Turns>,
}

#[derive(Default)]
struct Turns {
    current: Summary,
    samples: [u64; 3],
    /// Each with the time at which it ended.
    past: VecDeque<(Micros, EndedTurn)>,
    logged: Micros,
}

impl Activity {
    /// If this call is to be noted, the number of calls that it stands for.
    pub fn draw(&self, topic: Topic) -> Option<u64> {
        let weight = 1
            << self
                .rarity
                .get(topic as usize)?
                .load(Ordering::Relaxed)
                .min(32);
        (fastrand::u64(..weight) == 0).then_some(weight)
    }

    pub fn note(&self, drawn: Topic, rows: Vec<(Row, u64)>) {
        let mut turns = self.turns.lock();
        turns.current.add(rows);
        if let Some((samples, rarity)) = turns
            .samples
            .iter_mut()
            .zip(&self.rarity)
            .nth(drawn as usize)
        {
            *samples += 1;
            rarity.fetch_add(
                u64::from(samples.is_multiple_of(SAMPLES_PER_STEP)),
                Ordering::Relaxed,
            );
        }
    }

    pub fn summary(&self) -> Summary {
        let (past, current) = {
            let turns = self.turns.lock();
            (turns.past.clone(), turns.current.0.clone())
        };
        let mut summary = Summary(current);
        summary.add(past.iter().flat_map(|(_, rows)| rows.iter().cloned()));
        summary
    }

    /// Ends the turn if that is due, and then returns the last minute.
    pub fn turn(&self, now: Micros) -> Option<Summary> {
        let mut turns = self.turns.lock();
        if turns
            .past
            .back()
            .is_some_and(|(ended, _)| now.abs_diff(*ended) < TURN)
        {
            return None;
        }
        for (samples, rarity) in std::mem::take(&mut turns.samples)
            .into_iter()
            .zip(&self.rarity)
        {
            // A burst must not blind the turns after it.
            let steps = SAMPLES_PER_STEP
                .ilog2()
                .saturating_sub(samples.max(1).ilog2());
            rarity.store(
                rarity.load(Ordering::Relaxed).saturating_sub(steps.into()),
                Ordering::Relaxed,
            );
        }
        let ended = std::mem::take(&mut turns.current);
        drop(turns);

        let kept = ended.leaders();
        let mut turns = self.turns.lock();
        let has_refusals = kept
            .iter()
            .any(|(row, _)| matches!(row.topic, Topic::Refused | Topic::WouldRefuse));
        let logs = has_refusals && now.abs_diff(turns.logged) >= MINUTE;
        turns.logged = if logs { now } else { turns.logged };
        turns
            .past
            .retain(|(ended, _)| now.abs_diff(*ended) < MINUTE);
        turns.past.push_back((now, kept.into()));
        drop(turns);

        let summary = self.summary();
        for (topic, what) in [
            (Topic::Refused, "refused"),
            (Topic::WouldRefuse, "would refuse"),
        ]
        .into_iter()
        .filter(|_| logs)
        {
            for (row, calls) in summary.of(topic).into_iter().take(ROWS_LOGGED) {
                tracing::info!(target: "refusals", domain = row.domain, caller = row.subject, limit = row.detail, calls, "{what}");
            }
        }
        Some(summary)
    }
}
