//! Keeps a flood of refused calls away from Redis, by repeating its last refusal for a moment.
//!
//! Counts that only calls add to can be no lower than when they were last read, so a refusal holds
//! until its wait is over. An amount that is given back through this replica ends it at once, and
//! one through another replica when the memory lapses. Nothing is ever admitted here.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::time::timeout;

use crate::store::{Charge, Group, Key, Meter, Mode, Outcome, Verdict};
use crate::time::{Clock, MILLISECOND, Micros, SECOND, micros};

/// So many refusals of the same charges within a period make a flood.
const STRIKES: u32 = 32;
const PERIOD: Micros = SECOND;
/// The longest that a refusal is repeated.
const MEMORY: Micros = 250 * MILLISECOND;
const MOST_SUSPECTS: usize = 16_384;
const MOST_FLOODS: usize = 4_096;

/// How often this replica has had Redis lower each count. Keys that share a cell share their figure.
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
        self.cell(charge.key).load(Ordering::Relaxed)
    }

    /// Takes in a group that Redis has applied.
    pub fn note(&self, group: &Group) {
        for Charge { key, terms, .. } in &group.charges {
            let lowers = matches!(terms.mode, Mode::Refund | Mode::TakeBack) && terms.amount > 0;
            if lowers && !matches!(terms.meter, Meter::Slots { .. }) {
                self.cell(*key).fetch_add(1, Ordering::Relaxed);
            }
        }
    }
}

pub struct RefusalCache {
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
    /// When Redis was last asked, and each charge's refunds until then.
    asked: Micros,
    refunds: Vec<u64>,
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
    /// Ask Redis, and hand this back to [`RefusalCache::note`].
    Ask(Turn),
}

pub struct Turn(Option<OwnedMutexGuard<Flood>>);

impl RefusalCache {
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
        self.imposed
            .as_ref()
            .map_or_else(|| micros(self.started.elapsed()), Clock::now)
    }

    fn find(&self, group: &Group) -> Option<Arc<tokio::sync::Mutex<Flood>>> {
        let tables = self.tables.lock();
        if tables.floods.is_empty() || group.is_correction() {
            return None;
        }
        tables
            .floods
            .get(&self.signer.hash_one(&group.charges))
            .cloned()
    }

    pub async fn advise(&self, group: &Group, deadline: Instant) -> Advice {
        let Some(flood) = self.find(group) else {
            return Advice::Ask(Turn(None));
        };
        let waited = match flood.clone().try_lock_owned() {
            Ok(flood) => Some(flood),
            Err(_) => {
                // Enough time must be left to ask Redis after all.
                let patience = deadline.saturating_duration_since(Instant::now()) / 4;
                Box::pin(timeout(patience, flood.lock_owned())).await.ok()
            }
        };
        let Some(mut flood) = waited.filter(|flood| flood.charges == group.charges) else {
            return Advice::Ask(Turn(None));
        };
        let now = self.now();
        let has_new_room = |refusal: &Outcome| {
            let mut all = group
                .charges
                .iter()
                .zip(&flood.refunds)
                .zip(&refusal.readings);
            all.any(|((charge, refunds), reading)| {
                !reading.fits && self.refunds.of(charge) != *refunds
            })
        };
        match &flood.last {
            Last::Ended => return Advice::Ask(Turn(None)),
            Last::Refusal { outcome, .. } if has_new_room(outcome) => flood.last = Last::Ended,
            Last::Refusal {
                outcome,
                answered,
                until,
            } if (*answered..*until).contains(&now) => {
                return Advice::Repeat(aged(outcome, now - answered));
            }
            _ if now.abs_diff(flood.asked) > PERIOD => flood.last = Last::Ended,
            _ => {}
        }
        flood.asked = now;
        flood.refunds = group
            .charges
            .iter()
            .map(|charge| self.refunds.of(charge))
            .collect();
        Advice::Ask(Turn(Some(flood)))
    }

    /// Takes in what Redis made of a group, if it answered.
    pub fn note(&self, turn: Turn, group: &Group, outcome: Option<&Outcome>) {
        let outcome = outcome.filter(|outcome| outcome.fault.is_none());
        let lasting = outcome.and_then(|outcome| Some((outcome, lasts(group, outcome)?)));
        let Some(mut flood) = turn.0 else {
            if lasting.is_some() {
                self.strike(group);
            }
            return;
        };
        let answered = self.now();
        let is_admitted = outcome.is_some_and(|outcome| outcome.verdict == Verdict::Admitted);
        flood.last = match (&flood.last, lasting) {
            (Last::Ended, _) => Last::Ended,
            (_, Some((outcome, wait))) if flood.asked + wait > answered => Last::Refusal {
                outcome: outcome.clone(),
                answered,
                until: flood.asked + wait,
            },
            (Last::Admission, _) => Last::Ended,
            _ if is_admitted => Last::Admission,
            _ => Last::Ended,
        };
        if let Last::Ended = flood.last {
            self.tables
                .lock()
                .floods
                .remove(&self.signer.hash_one(&group.charges));
        }
    }

    fn strike(&self, group: &Group) {
        let (now, signature) = (self.now(), self.signer.hash_one(&group.charges));
        let Tables {
            strikes,
            floods,
            swept,
        } = &mut *self.tables.lock();
        if now.abs_diff(*swept) >= PERIOD || strikes.len() >= MOST_SUSPECTS {
            *swept = now;
            strikes.clear();
            floods.retain(|_, flood| {
                flood
                    .try_lock()
                    .ok()
                    .is_none_or(|flood| now.abs_diff(flood.asked) <= PERIOD)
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
                        refunds: Vec::new(),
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
    let mut outcome = Outcome {
        now: outcome.now + age,
        is_repeated: true,
        ..outcome.clone()
    };
    for reading in &mut outcome.readings {
        reading.reset = reading.reset.saturating_sub(age);
        reading.backlog = reading.backlog.saturating_sub(age);
    }
    outcome
}
