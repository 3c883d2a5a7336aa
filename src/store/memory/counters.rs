//! Applies operations to records in this process.

use foldhash::HashSet;
use parking_lot::Mutex;

use super::table::{Entry, Table};
use crate::store::apply::{Cell, Cells, EvictionRank, apply};
use crate::store::counter::{Counter, Meter};
use crate::store::error::StoreError;
use crate::store::key::Key;
use crate::store::meter::{Record, with_count};
use crate::store::operation::Operation;
use crate::store::outcome::Outcome;
use crate::time::{MINUTE, StoreTime, UnixTime};

/// The most counters that a replica keeps in memory, unless told otherwise.
pub const DEFAULT_MAX_KEYS: usize = 1_000_000;

/// The share of a limit from which a count is copied. Below it, most callers would cost memory.
const WORTH_COPYING: f32 = 1.0 / 32.0;

/// Counters that are told the time.
pub struct Counters {
    state: Mutex<State>,
    max_keys: usize,
}

#[derive(Default)]
struct State {
    table: Table,
    /// The lasting entries that the state file lacks. None while there is no state file.
    unsaved: Option<HashSet<Key>>,
}

impl Counters {
    pub fn new(max_keys: usize) -> Self {
        Self {
            state: Mutex::default(),
            max_keys,
        }
    }

    /// `clock` is read under the lock, so that threads see time in the order in which they write.
    /// `weight` is 1, or in the fallback the number of replicas.
    pub fn apply(
        &self,
        operation: &Operation,
        weight: u64,
        clock: impl FnOnce() -> UnixTime,
    ) -> Result<Outcome, StoreError> {
        let (keys, indexes) = distinct_keys(operation);
        let State { table, unsaved } = &mut *self.state.lock();
        let now = clock();

        // The operation works on copies, so that nothing changes if there turns out to be no room.
        let mut cells = vec![Cell::default(); keys.len()];
        let mut new_keys = 0;
        for (key, cell) in keys.iter().zip(&mut cells) {
            match table.entries.get(key) {
                // Whether it has been swept yet must make no difference.
                Some(entry) if entry.is_expired(now) => {}
                Some(entry) => cell.record = entry.record.clone(),
                None => new_keys += 1,
            }
        }
        let loan = Cells {
            all: &mut cells,
            indexes: &indexes,
        };
        let outcome = apply(operation, StoreTime::read_by_store(now), weight, loan);

        if cells.iter().any(|cell| cell.changed) {
            table.make_room(new_keys, self.max_keys, &keys, now)?;
        }
        for ((key, meter), index) in operation.keys().zip(indexes) {
            let cell = std::mem::take(&mut cells[index]);
            if !cell.changed {
                continue;
            }
            let lasting = is_lasting(meter);
            table.put(key, cell, lasting).note_charge(now);
            if lasting && let Some(unsaved) = unsaved {
                unsaved.insert(key);
            }
        }
        Ok(outcome)
    }

    /// Takes over Redis's counts, where they are large enough to matter. Slots are left out, since
    /// their finishes would not come here.
    ///
    /// `may_be_ahead` is given a counter and when it was last charged here. It says whether Redis
    /// may have yet to hear of that use, in which case the count is not lowered.
    pub(in crate::store) fn copy(
        &self,
        records: Vec<(Counter, Cell)>,
        now: UnixTime,
        may_be_ahead: impl Fn(Counter, UnixTime) -> bool,
    ) {
        let table = &mut self.state.lock().table;
        for (counter, cell) in records {
            let Counter { key, meter } = counter;
            if meter.is_slots() {
                continue;
            }
            let used =
                |record: &Record| with_count(meter, &mut record.clone(), now, |count| count.used());
            let own = table.entries.get(&key);
            let is_held = own.is_some();
            let is_ahead = own.is_some_and(|own| {
                may_be_ahead(counter, own.last_charged()) && used(&cell.record) < used(&own.record)
            });
            if is_ahead {
                continue;
            }
            let is_small = matches!(
                cell.rank,
                Some(EvictionRank::Partial(share) | EvictionRank::Quota(share))
                    if share < WORTH_COPYING
            );
            if is_small {
                table.entries.swap_remove(&key);
            } else if is_held
                || (cell.rank.is_some() && table.make_room(1, self.max_keys, &[], now).is_ok())
            {
                table.put(key, cell, false);
            }
        }
    }

    pub(super) fn count(&self) -> usize {
        self.state.lock().table.entries.len()
    }

    pub(super) fn restore(&self, key: Key, entry: Entry) {
        self.state.lock().table.entries.insert(key, entry);
    }

    /// Every entry that belongs in a state file. From here on, changes to them are tracked.
    pub(super) fn take_all_lasting(&self, now: UnixTime) -> Vec<(Key, Entry)> {
        let mut state = self.state.lock();
        state.unsaved = Some(HashSet::default());
        let entries = state.table.entries.iter();
        let lasting = entries.filter(|(_, entry)| entry.lasting && entry.keep_until > now);
        lasting.map(|(key, entry)| (*key, entry.clone())).collect()
    }

    /// The lasting entries that have changed since they were last taken.
    pub(super) fn take_unsaved(&self) -> Vec<(Key, Entry)> {
        let mut state = self.state.lock();
        let keys = state.unsaved.replace(HashSet::default());
        let with_entry = |key| Some((key, state.table.entries.get(&key)?.clone()));
        keys.into_iter().flatten().filter_map(with_entry).collect()
    }
}

/// The operation's keys without repeats, and for each of [`Operation::keys`] its index among them.
fn distinct_keys(operation: &Operation) -> (Vec<Key>, Vec<usize>) {
    let mut keys = Vec::with_capacity(operation.charges().len() + 2);
    let mut indexes = Vec::with_capacity(keys.capacity());
    for (key, _) in operation.keys() {
        match keys.iter().position(|earlier| *earlier == key) {
            Some(index) => indexes.push(index),
            None => {
                indexes.push(keys.len());
                keys.push(key);
            }
        }
    }
    (keys, indexes)
}

/// Calls in flight end with the process. Their ledgers and leases, which have no meter, do not.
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
