//! Keeps a flood of refused calls away from Redis, by repeating its last refusal for a moment.
//!
//! A count that only calls add to can be no lower than when it was last read, so a refusal holds
//! until its wait is over. An amount that is given back through this replica ends the refusal at
//! once. One that is given back through another replica is noticed within [`MAX_REPEAT`]. Nothing
//! is ever admitted here.
//!
//! A *flood* starts when the same charges have been refused [`STRIKES`] times within [`PERIOD`].
//! From then on one call at a time asks Redis, and the others share its refusal.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::time::timeout;

use crate::store::charge::{Charge, Effect};
use crate::store::key::Key;
use crate::store::operation::Operation;
use crate::store::outcome::{Outcome, Verdict};
use crate::time::{Clock, MILLISECOND, Micros, SECOND, UnixTime, micros};

const STRIKES: u32 = 32;
const PERIOD: Micros = SECOND;
/// The longest that a refusal is repeated.
const MAX_REPEAT: Micros = 250 * MILLISECOND;
const MAX_SUSPECTS: usize = 16_384;
const MAX_FLOODS: usize = 4_096;

/// How often this replica has had Redis lower each count. Keys that share a cell share their
/// figure, which at worst ends a refusal early.
pub struct Refunds {
    cells: [AtomicU64; 1_024],
    hasher: RandomState,
}

impl Default for Refunds {
    fn default() -> Self {
        Self {
            cells: [const { AtomicU64::new(0) }; _],
            hasher: RandomState::default(),
        }
    }
}

impl Refunds {
    fn cell(&self, key: Key) -> &AtomicU64 {
        &self.cells[self.hasher.hash_one(key) as usize % self.cells.len()]
    }

    fn of(&self, charge: &Charge) -> u64 {
        self.cell(charge.counter.key).load(Ordering::Relaxed)
    }

    /// Takes in an operation that Redis has applied.
    pub fn note(&self, operation: &Operation) {
        for charge in operation.charges().iter() {
            let lowers = charge.action.effect() == Effect::Decrease && charge.amount > 0;
            // A refusal for slots is never repeated, and they are returned all the time.
            if lowers && !charge.counter.meter.is_slots() {
                let cell = self.cell(charge.counter.key);
                cell.fetch_add(1, Ordering::Relaxed);
            }
        }
    }
}

pub struct RefusalCache {
    tables: Mutex<Tables>,
    hasher: RandomState,
    refunds: Arc<Refunds>,
    /// The clock that a test imposes on Redis. Without one, time is measured from `started`.
    imposed_clock: Option<Clock>,
    started: Instant,
}

/// Both maps are by the hash of a check's charges.
#[derive(Default)]
struct Tables {
    strikes: HashMap<u64, u32>,
    floods: HashMap<u64, Arc<tokio::sync::Mutex<Flood>>>,
    swept: UnixTime,
}

/// The call that holds its lock is the one that asks Redis.
struct Flood {
    charges: Vec<Charge>,
    last_answer: LastAnswer,
    /// When Redis was last asked.
    asked: UnixTime,
    /// Each charge's figure in [`Refunds`] at that time.
    refunds: Vec<u64>,
}

enum LastAnswer {
    Nothing,
    Refusal {
        outcome: Outcome,
        answered: UnixTime,
        until: UnixTime,
    },
    /// A spent bucket lets a call through now and then. Two in a row end the flood.
    Admission,
    /// The flood is over, and calls that are still waiting for it ask Redis by themselves.
    Ended,
}

pub enum Lookup {
    Refused(Outcome),
    /// Ask Redis, and hand the turn back to [`RefusalCache::note`].
    Ask(Turn),
}

/// A flood's lock, if the call belongs to a flood.
pub struct Turn(Option<OwnedMutexGuard<Flood>>);

impl RefusalCache {
    pub fn new(refunds: Arc<Refunds>, imposed_clock: Option<Clock>) -> Self {
        Self {
            tables: Mutex::default(),
            hasher: RandomState::default(),
            refunds,
            imposed_clock,
            started: Instant::now(),
        }
    }

    /// Only differences between these times mean anything.
    fn now(&self) -> UnixTime {
        match &self.imposed_clock {
            Some(clock) => clock.now(),
            None => UnixTime::EPOCH + micros(self.started.elapsed()),
        }
    }

    fn find(&self, operation: &Operation) -> Option<Arc<tokio::sync::Mutex<Flood>>> {
        let Operation::Check { charges, .. } = operation else {
            return None;
        };
        let tables = self.tables.lock();
        if tables.floods.is_empty() {
            return None;
        }
        let hash = self.hasher.hash_one(&charges[..]);
        tables.floods.get(&hash).cloned()
    }

    pub async fn look_up(&self, operation: &Operation, deadline: Instant) -> Lookup {
        let Some(flood) = self.find(operation) else {
            return Lookup::Ask(Turn(None));
        };
        let locked = match flood.clone().try_lock_owned() {
            Ok(flood) => Some(flood),
            Err(_) => {
                // Enough time must be left to ask Redis after all.
                let max_wait = deadline.saturating_duration_since(Instant::now()) / 4;
                Box::pin(timeout(max_wait, flood.lock_owned())).await.ok()
            }
        };
        let charges = &operation.charges()[..];
        let Some(mut flood) = locked.filter(|flood| flood.charges == charges) else {
            return Lookup::Ask(Turn(None));
        };

        let now = self.now();
        match &flood.last_answer {
            LastAnswer::Ended => return Lookup::Ask(Turn(None)),
            LastAnswer::Refusal { outcome, .. } if self.has_new_room(&flood, outcome) => {
                flood.last_answer = LastAnswer::Ended;
            }
            LastAnswer::Refusal {
                outcome,
                answered,
                until,
            } if (*answered..*until).contains(&now) => {
                return Lookup::Refused(aged(outcome, now.since(*answered)));
            }
            _ if now.distance(flood.asked) > PERIOD => flood.last_answer = LastAnswer::Ended,
            _ => {}
        }
        flood.asked = now;
        flood.refunds = charges
            .iter()
            .map(|charge| self.refunds.of(charge))
            .collect();
        Lookup::Ask(Turn(Some(flood)))
    }

    /// Whether a count that refused has been lowered since Redis was asked.
    fn has_new_room(&self, flood: &Flood, refusal: &Outcome) -> bool {
        let charges = flood.charges.iter().zip(&flood.refunds);
        charges
            .zip(&refusal.readings)
            .any(|((charge, refunds), reading)| {
                !reading.fits && self.refunds.of(charge) != *refunds
            })
    }

    /// Takes in what came of an operation that was not answered from here.
    pub fn note(&self, turn: Turn, operation: &Operation, outcome: Option<&Outcome>) {
        let charges = &operation.charges()[..];
        let from_redis = outcome.filter(|outcome| outcome.fault.is_none());
        let holds_for = from_redis.and_then(|outcome| repeatable_for(charges, outcome));
        let Some(mut flood) = turn.0 else {
            if holds_for.is_some() {
                self.strike(charges);
            }
            return;
        };

        let answered = self.now();
        let until = holds_for.map(|span| flood.asked + span);
        flood.last_answer = match (&flood.last_answer, from_redis, until) {
            (LastAnswer::Ended, ..) => LastAnswer::Ended,
            (_, Some(outcome), Some(until)) if until > answered => LastAnswer::Refusal {
                outcome: outcome.clone(),
                answered,
                until,
            },
            (LastAnswer::Admission, ..) => LastAnswer::Ended,
            (_, Some(outcome), _) if outcome.is_admitted() => LastAnswer::Admission,
            _ => LastAnswer::Ended,
        };
        if let LastAnswer::Ended = flood.last_answer {
            let hash = self.hasher.hash_one(charges);
            self.tables.lock().floods.remove(&hash);
        }
    }

    /// Counts a refusal towards a flood.
    fn strike(&self, charges: &[Charge]) {
        let now = self.now();
        let hash = self.hasher.hash_one(charges);
        let tables = &mut *self.tables.lock();
        if now.distance(tables.swept) >= PERIOD || tables.strikes.len() >= MAX_SUSPECTS {
            tables.sweep(now);
        }
        let strikes = tables.strikes.entry(hash).or_default();
        *strikes += 1;
        if *strikes >= STRIKES && tables.floods.len() < MAX_FLOODS {
            *strikes = 0;
            tables.floods.entry(hash).or_insert_with(|| {
                Arc::new(tokio::sync::Mutex::new(Flood {
                    charges: charges.to_vec(),
                    last_answer: LastAnswer::Nothing,
                    asked: now,
                    refunds: Vec::new(),
                }))
            });
        }
    }
}

impl Tables {
    /// Forgets all strikes, and the floods that have gone quiet.
    fn sweep(&mut self, now: UnixTime) {
        self.swept = now;
        self.strikes.clear();
        self.floods.retain(|_, flood| match flood.try_lock() {
            Ok(flood) => now.distance(flood.asked) <= PERIOD,
            Err(_in_use) => true,
        });
    }
}

/// How long the same charges would get the same refusal, and change nothing.
fn repeatable_for(charges: &[Charge], outcome: &Outcome) -> Option<Micros> {
    let Verdict::Refused { .. } = outcome.verdict else {
        return None;
    };
    let mut span = MAX_REPEAT;
    for (charge, reading) in charges.iter().zip(&outcome.readings) {
        let refuses = charge.action.can_refuse() && !reading.fits;
        // This very call has started a block, or been counted although it was refused.
        let changed = reading.applied;
        // A sample that did not fit this time may fit, and so change a count, the next.
        let may_change = charge.action.effect() == Effect::Note && !charge.action.can_refuse();
        if changed || may_change || (refuses && charge.is_volatile) {
            return None;
        }
        if refuses {
            span = span.min(reading.reset);
        }
    }
    Some(span)
}

fn aged(refusal: &Outcome, age: Micros) -> Outcome {
    let mut outcome = refusal.clone();
    outcome.now = outcome.now + age;
    outcome.is_cached = true;
    for reading in &mut outcome.readings {
        reading.reset = reading.reset.saturating_sub(age);
        reading.until_empty = reading.until_empty.saturating_sub(age);
    }
    outcome
}
