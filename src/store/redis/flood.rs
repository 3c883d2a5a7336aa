//! Keeps a flood of refused calls away from Redis, by repeating its last refusal for a moment.
//!
//! Counts that only calls add to can be no lower than when they were last read, so a refusal holds
//! until its wait is over. Only a reset or a refund on another replica can end it sooner. Nothing
//! is ever admitted here.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::time::timeout_at;

use crate::store::{Charge, Group, Mode, Outcome, SHARDS, Verdict};
use crate::time::{Clock, MILLISECOND, Micros, SECOND, micros};

/// So many refusals of the same charges within a period make a flood.
const STRIKES: u32 = 32;
const PERIOD: Micros = SECOND;
/// The longest that a refusal is repeated.
const MEMORY: Micros = 250 * MILLISECOND;
const MOST_SUSPECTS: usize = 16_384;
const MOST_FLOODS: usize = 4_096;

/// For each shard, how many refunds and resets have gone through this replica.
pub struct Refunds([AtomicU64; SHARDS]);

impl Default for Refunds {
    fn default() -> Self {
        Self([const { AtomicU64::new(0) }; SHARDS])
    }
}

pub struct Floods {
    tables: Mutex<Tables>,
    signer: RandomState,
    refunds: Arc<Refunds>,
    /// Stands in for the time since `started`.
    imposed: Option<Clock>,
    started: Instant,
}

/// Both are by a hash of the charges.
#[derive(Default)]
struct Tables {
    strikes: HashMap<u64, u32>,
    floods: HashMap<u64, Arc<tokio::sync::Mutex<Flood>>>,
    swept: Micros,
}

/// Its lock lets one call at a time ask Redis, while the others wait to share a refusal.
struct Flood {
    charges: Vec<Charge>,
    last: Last,
    /// When Redis was last asked, and the refunds until then.
    asked: Micros,
    refunds: u64,
}

enum Last {
    Nothing,
    Refusal {
        outcome: Outcome,
        answered: Micros,
        until: Micros,
    },
    /// A spent bucket lets a call through now and then. Two in a row end the flood.
    Admission,
    Ended,
}

pub enum Advice {
    Repeat(Outcome),
    /// Ask Redis, and hand this back to [`Floods::note`].
    Ask(Turn),
}

pub struct Turn(Option<OwnedMutexGuard<Flood>>);

impl Floods {
    pub fn new(refunds: Arc<Refunds>, imposed: Option<Clock>) -> Self {
        Self {
            tables: Mutex::default(),
            signer: RandomState::default(),
            refunds,
            imposed,
            started: Instant::now(),
        }
    }

    fn now(&self) -> Micros {
        self.imposed.as_ref().map_or_else(|| micros(self.started.elapsed()), Clock::now)
    }

    fn find(&self, group: &Group) -> Option<Arc<tokio::sync::Mutex<Flood>>> {
        let tables = self.tables.lock();
        if tables.floods.is_empty() || group.is_correction() {
            return None;
        }
        tables.floods.get(&self.signer.hash_one(&group.charges)).cloned()
    }

    pub async fn advise(&self, group: &Group, deadline: Instant) -> Advice {
        let Some(flood) = self.find(group) else { return Advice::Ask(Turn(None)) };
        let waited = match flood.clone().try_lock_owned() {
            Ok(flood) => Some(flood),
            Err(_) => Box::pin(timeout_at(deadline.into(), flood.lock_owned())).await.ok(),
        };
        let Some(mut flood) = waited.filter(|flood| flood.charges == group.charges) else {
            return Advice::Ask(Turn(None));
        };
        let of_shard = |charge: &Charge| self.refunds.0[charge.key.shard()].load(Ordering::Relaxed);
        let (now, refunds) = (self.now(), group.charges.iter().map(of_shard).sum());
        match &flood.last {
            Last::Refusal { outcome, answered, until }
                if (*answered..*until).contains(&now) && refunds == flood.refunds =>
            {
                return Advice::Repeat(aged(outcome, now - answered));
            }
            Last::Ended => return Advice::Ask(Turn(None)),
            _ if now.abs_diff(flood.asked) > PERIOD => flood.last = Last::Ended,
            _ => {}
        }
        (flood.asked, flood.refunds) = (now, refunds);
        Advice::Ask(Turn(Some(flood)))
    }

    /// Takes in what Redis made of a group, if it answered.
    pub fn note(&self, turn: Turn, group: &Group, outcome: Option<&Outcome>) {
        for refund in group.charges.iter().filter(|charge| charge.terms.mode == Mode::Refund) {
            self.refunds.0[refund.key.shard()].fetch_add(1, Ordering::Relaxed);
        }
        let outcome = outcome.filter(|outcome| outcome.fault.is_none());
        let lasting = outcome.and_then(|outcome| Some((outcome, lasts(group, outcome)?)));
        let Some(mut flood) = turn.0 else {
            return lasting.map_or((), |_| self.strike(group));
        };
        let answered = self.now();
        let is_admitted = outcome.is_some_and(|outcome| outcome.verdict == Verdict::Admitted);
        flood.last = match (&flood.last, lasting) {
            (Last::Ended, _) => Last::Ended,
            (_, Some((outcome, wait))) if flood.asked + wait > answered => {
                Last::Refusal { outcome: outcome.clone(), answered, until: flood.asked + wait }
            }
            (Last::Nothing | Last::Refusal { .. }, _) if is_admitted => Last::Admission,
            _ => Last::Ended,
        };
        if let Last::Ended = flood.last {
            self.tables.lock().floods.remove(&self.signer.hash_one(&group.charges));
        }
    }

    fn strike(&self, group: &Group) {
        let (now, signature) = (self.now(), self.signer.hash_one(&group.charges));
        let Tables { strikes, floods, swept } = &mut *self.tables.lock();
        if now.abs_diff(*swept) >= PERIOD || strikes.len() >= MOST_SUSPECTS {
            *swept = now;
            strikes.clear();
            floods.retain(|_, flood| {
                flood.try_lock().ok().is_none_or(|flood| now.abs_diff(flood.asked) <= PERIOD)
            });
        }
        let count = strikes.entry(signature).or_default();
        *count += 1;
        if *count >= STRIKES && floods.len() < MOST_FLOODS {
            *count = 0;
            floods.entry(signature).or_insert_with(|| {
                Arc::new(
                    Flood {
                        charges: group.charges.clone(),
                        last: Last::Nothing,
                        asked: now,
                        refunds: 0,
                    }
                    .into(),
                )
            });
        }
    }
}

/// How long the same charges would get the same refusal, and change nothing.
fn lasts(group: &Group, outcome: &Outcome) -> Option<Micros> {
    if outcome.verdict != Verdict::Refused {
        return None;
    }
    let mut wait = MEMORY;
    for (charge, reading) in group.charges.iter().zip(&outcome.readings) {
        match charge.terms.mode {
            Mode::Enforce | Mode::Trip if !reading.fits && charge.is_volatile => return None,
            Mode::Enforce | Mode::Trip if !reading.fits => wait = wait.min(reading.reset),
            // This very call has started a block.
            Mode::Trip if reading.used > 0 => return None,
            Mode::Enforce | Mode::Trip | Mode::Observe | Mode::Record => {}
            _ => return None,
        }
    }
    Some(wait)
}

fn aged(outcome: &Outcome, age: Micros) -> Outcome {
    let mut outcome = Outcome { now: outcome.now + age, is_repeated: true, ..outcome.clone() };
    for reading in &mut outcome.readings {
        reading.reset = reading.reset.saturating_sub(age);
        reading.backlog = reading.backlog.saturating_sub(age);
    }
    outcome
}
