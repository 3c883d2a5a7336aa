//! Counters in this process, with expiry and a bounded size.

use std::sync::Arc;
use std::time::Instant;

use foldhash::fast::RandomState;
use futures_util::future::{BoxFuture, ready};
use indexmap::IndexMap;
use parking_lot::Mutex;

use super::apply::{Cell, Worth, apply};
use super::charge::{Group, Key, Outcome};
use super::meter::Record;
use super::{Health, Store, StoreError, View};
use crate::secret::Secret;
use crate::time::{Clock, Micros, SECOND};

pub const DEFAULT_MAX_KEYS: usize = 1_000_000;

/// A record outlives its meaning by this much, in case the clock steps back.
const GRACE: Micros = 2 * SECOND;
/// Records looked at for expiry for each one added, so that sweeping outruns growth.
const SWEEP_STEPS: usize = 2;
/// Records compared when one has to go.
const EVICTION_SAMPLE: usize = 32;

pub struct MemoryStore {
    counters: Counters,
    secret: Secret,
    clock: Clock,
}

impl MemoryStore {
    pub fn new(secret: Secret, clock: Clock, max_keys: usize) -> Self {
        Self { counters: Counters::new(max_keys), secret, clock }
    }

    /// The records held, including expired ones that have not been swept yet.
    pub fn keys(&self) -> usize {
        self.counters.table.lock().entries.len()
    }
}

impl Store for MemoryStore {
    fn view(&self) -> View {
        View { now: self.clock.now(), secret: self.secret, replicas: 1 }
    }

    fn health(&self) -> Health {
        Health::Up
    }

    fn apply(
        &self,
        group: Arc<Group>,
        _: Option<Instant>,
    ) -> BoxFuture<'_, Result<Outcome, StoreError>> {
        Box::pin(ready(self.counters.apply(&group, 1, || self.clock.now())))
    }
}

/// A table of records that is told the time.
pub struct Counters {
    table: Mutex<Table>,
    max_keys: usize,
}

#[derive(Default)]
struct Table {
    entries: IndexMap<Key, Entry, RandomState>,
    hand: usize,
}

struct Entry {
    record: Record,
    keep_until: Micros,
    worth: Worth,
}

impl Counters {
    pub fn new(max_keys: usize) -> Self {
        Self { table: Mutex::default(), max_keys }
    }

    /// Reads the clock under the lock, so that threads see time in the order in which they write.
    pub fn apply(
        &self,
        group: &Group,
        weight: u64,
        clock: impl FnOnce() -> Micros,
    ) -> Result<Outcome, StoreError> {
        let (mut keys, mut places) = (Vec::new(), Vec::new());
        for (key, _) in group.keys() {
            places.push(keys.iter().position(|known| *known == key).unwrap_or_else(|| {
                keys.push(key);
                keys.len() - 1
            }));
        }

        let mut table = self.table.lock();
        let now = clock();
        let mut absent = 0;
        let mut cells: Vec<Cell> = keys
            .iter()
            .map(|key| {
                let record = table.entries.get(key).map(|entry| entry.record.clone());
                absent += usize::from(record.is_none());
                Cell { record: record.unwrap_or_default(), ..Cell::default() }
            })
            .collect();
        let outcome = apply(group, now, weight, &mut cells, &places);

        if cells.iter().any(|cell| cell.keep_until.is_some()) {
            table.sweep(absent * SWEEP_STEPS, now);
            while table.entries.len() + absent > self.max_keys {
                table.evict(&keys, now)?;
            }
        }
        for (key, Cell { record, keep_until, worth }) in keys.into_iter().zip(cells) {
            if let Some(keep_until) = keep_until {
                table.entries.insert(key, Entry { record, keep_until, worth });
            }
        }
        Ok(outcome)
    }
}

impl Entry {
    fn worth(&self, now: Micros) -> Worth {
        if self.keep_until.saturating_add(GRACE) <= now { Worth::Expired } else { self.worth }
    }
}

impl Table {
    fn step(&mut self) -> Option<(usize, &Key, &Entry)> {
        self.hand = (self.hand + 1).checked_rem(self.entries.len())?;
        self.entries.get_index(self.hand).map(|(key, entry)| (self.hand, key, entry))
    }

    fn sweep(&mut self, steps: usize, now: Micros) {
        for _ in 0..steps {
            if let Some((index, _, entry)) = self.step()
                && entry.worth(now) == Worth::Expired
            {
                self.entries.swap_remove_index(index);
            }
        }
    }

    /// Forgets the least valuable of a few records, but not the spared ones.
    fn evict(&mut self, spared: &[Key], now: Micros) -> Result<(), StoreError> {
        let mut victim = (Worth::Binding, None);
        for _ in 0..EVICTION_SAMPLE {
            if let Some((index, key, entry)) = self.step()
                && entry.worth(now) < victim.0
                && !spared.contains(key)
            {
                victim = (entry.worth(now), Some(index));
            }
        }
        self.entries.swap_remove_index(victim.1.ok_or(StoreError::Full)?);
        Ok(())
    }
}
