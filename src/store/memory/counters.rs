//! Counters in this process, with expiry and a bounded size.

use foldhash::HashSet;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::store::apply::{Cell, EvictionRank, apply};
use crate::store::meter::Record;
use crate::store::{Group, Key, Meter, Outcome, StoreError};
use crate::time::{MINUTE, Micros, SECOND};

/// The most counters that a replica keeps in memory, unless told otherwise.
pub const DEFAULT_MAX_KEYS: usize = 1_000_000;

/// A record outlives its meaning by this much, in case the clock steps back.
const GRACE: Micros = 2 * SECOND;
/// Records looked at for expiry for each one added, so that sweeping outruns growth.
const SWEEP_STEPS: usize = 2;
/// Records compared when one has to go.
const EVICTION_SAMPLE: usize = 32;
/// A large prime, since records that came together are often alike.
const EVICTION_STRIDE: usize = 2_654_435_761;

/// The share of a limit from which a count is copied. Below it, most callers would cost memory.
const WORTH_COPYING: f32 = 1.0 / 32.0;

/// A table of records that is told the time.
pub struct Counters {
    table: Mutex<Table>,
    max_keys: usize,
}

#[derive(Default)]
struct Table {
    entries: IndexMap<Key, Entry, RandomState>,
    hand: usize,
    /// Lasting entries that changed since they were last asked for, once they ever were.
    unsaved: Option<HashSet<Key>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    record: Record,
    keep_until: Micros,
    worth: EvictionRank,
    /// It is long enough to be worth keeping across a restart.
    lasting: bool,
    /// The second in which this table last charged it, and did not just copy it.
    #[serde(skip)]
    charged: u32,
}

impl Counters {
    pub fn new(max_keys: usize) -> Self {
        Self {
            table: Mutex::default(),
            max_keys,
        }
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
            places.push(
                keys.iter()
                    .position(|known| *known == key)
                    .unwrap_or_else(|| {
                        keys.push(key);
                        keys.len() - 1
                    }),
            );
        }

        let mut table = self.table.lock();
        let now = clock();
        let mut absent = 0;
        let mut cells: Vec<Cell> = keys
            .iter()
            .map(|key| {
                let record = table.entries.get(key).map(|entry| entry.record.clone());
                absent += usize::from(record.is_none());
                Cell {
                    record: record.unwrap_or_default(),
                    ..Cell::default()
                }
            })
            .collect();
        let outcome = apply(group, now, weight, &mut cells, &places);

        if cells.iter().any(|cell| cell.changed) {
            table.sweep(absent * SWEEP_STEPS, now);
            while table.entries.len() + absent > self.max_keys {
                table.evict(&keys, now)?;
            }
        }
        for ((key, meter), place) in group.keys().zip(places) {
            let (cell, lasting) = (std::mem::take(&mut cells[place]), is_lasting(meter));
            if !cell.changed {
                continue;
            }
            table.put(key, cell, lasting).charged = (now / SECOND) as u32;
            if let Some(unsaved) = table.unsaved.as_mut().filter(|_| lasting) {
                unsaved.insert(key);
            }
        }
        Ok(outcome)
    }

    /// Takes over another store's counts, where they are large enough to matter. Slots are left
    /// out, since their finishes would not come here. A count is not lowered if it `is_ahead` of the
    /// other store's; that is told when it was last charged here.
    pub fn copy(
        &self,
        records: Vec<(Key, Meter, Cell)>,
        now: Micros,
        is_ahead: impl Fn(Key, Meter, Micros) -> bool,
    ) {
        let mut table = self.table.lock();
        for (key, meter, cell) in records {
            let used = |record: &Record| meter.with(&mut record.clone(), now, |count| count.used());
            let stays = |own: &Entry| {
                is_ahead(key, meter, (Micros::from(own.charged) + 1) * SECOND)
                    && used(&cell.record) < used(&own.record)
            };
            if matches!(meter, Meter::Slots { .. }) || table.entries.get(&key).is_some_and(stays) {
                continue;
            }
            match cell.worth {
                Some(EvictionRank::Partial(share) | EvictionRank::Quota(share))
                    if share < WORTH_COPYING =>
                {
                    drop(table.entries.swap_remove(&key))
                }
                _ if table.entries.contains_key(&key) => _ = table.put(key, cell, false),
                None => {}
                Some(_) => {
                    table.sweep(SWEEP_STEPS, now);
                    if table.entries.len() < self.max_keys || table.evict(&[], now).is_ok() {
                        table.put(key, cell, false);
                    }
                }
            }
        }
    }

    pub(super) fn count(&self) -> usize {
        self.table.lock().entries.len()
    }

    pub(super) fn restore(&self, key: Key, entry: Entry) {
        self.table.lock().entries.insert(key, entry);
    }

    pub(super) fn lasting(&self, now: Micros) -> Vec<(Key, Entry)> {
        let mut table = self.table.lock();
        table.unsaved = Some(HashSet::default());
        let lasting = table
            .entries
            .iter()
            .filter(|(_, entry)| entry.lasting && entry.keep_until > now);
        lasting.map(|(key, entry)| (*key, entry.clone())).collect()
    }

    pub(super) fn unsaved(&self) -> Vec<(Key, Entry)> {
        let mut table = self.table.lock();
        let keys = table
            .unsaved
            .replace(HashSet::default())
            .into_iter()
            .flatten();
        keys.filter_map(|key| Some((key, table.entries.get(&key)?.clone())))
            .collect()
    }
}

/// Calls in flight end with the process, but their tickets, which have no meter, do not.
fn is_lasting(meter: Option<Meter>) -> bool {
    match meter {
        None | Some(Meter::Calendar { .. }) => true,
        Some(Meter::Slots { .. }) => false,
        Some(
            Meter::Bucket { period: length, .. }
            | Meter::Fixed { length }
            | Meter::Weighted { length }
            | Meter::Sliding { length }
            | Meter::Mark { length },
        ) => length >= MINUTE,
    }
}

impl Entry {
    fn worth(&self, now: Micros) -> EvictionRank {
        if self.keep_until.saturating_add(GRACE) <= now {
            EvictionRank::Expired
        } else {
            self.worth
        }
    }
}

impl Table {
    fn put(
        &mut self,
        key: Key,
        Cell {
            record,
            keep_until,
            worth,
            ..
        }: Cell,
        lasting: bool,
    ) -> &mut Entry {
        let entry = self.entries.entry(key).or_insert(Entry {
            record: Record::default(),
            keep_until,
            worth: EvictionRank::Binding,
            lasting,
            charged: 0,
        });
        *entry = Entry {
            record,
            keep_until,
            worth: worth.unwrap_or(entry.worth),
            lasting,
            ..*entry
        };
        entry
    }

    fn step(&mut self, stride: usize) -> Option<(usize, &Key, &Entry)> {
        self.hand = (self.hand + stride).checked_rem(self.entries.len())?;
        self.entries
            .get_index(self.hand)
            .map(|(key, entry)| (self.hand, key, entry))
    }

    fn sweep(&mut self, steps: usize, now: Micros) {
        for _ in 0..steps {
            if let Some((index, _, entry)) = self.step(1)
                && entry.worth(now) == EvictionRank::Expired
            {
                self.entries.swap_remove_index(index);
            }
        }
    }

    /// Forgets the first empty record that it meets or the least valuable of a few, but no spared one.
    fn evict(&mut self, spared: &[Key], now: Micros) -> Result<(), StoreError> {
        let mut victim = (EvictionRank::Binding, None);
        for _ in 0..EVICTION_SAMPLE {
            if let Some((index, key, entry)) = self.step(EVICTION_STRIDE)
                && entry.worth(now) < victim.0
                && !spared.contains(key)
            {
                victim = (entry.worth(now), Some(index));
                if entry.keep_until <= now {
                    break;
                }
            }
        }
        self.entries
            .swap_remove_index(victim.1.ok_or(StoreError::Full)?);
        Ok(())
    }
}
