//! Records by key, with expiry and eviction.

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::store::apply::{Cell, EvictionRank};
use crate::store::error::StoreError;
use crate::store::key::Key;
use crate::store::meter::Record;
use crate::time::{Micros, SECOND, UnixTime};

/// A record outlives its meaning by this much, in case the clock steps back.
const GRACE: Micros = 2 * SECOND;
/// Records looked at for expiry for each one added, so that sweeping outruns growth.
const SWEEP_STEPS: usize = 2;
/// Records compared when one has to go.
const EVICTION_SAMPLE: usize = 32;
/// A large prime, since records that came together are often alike.
const EVICTION_STRIDE: usize = 2_654_435_761;

/// A record as the table, and the state file, hold it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub record: Record,
    pub keep_until: UnixTime,
    #[serde(rename = "worth")]
    rank: EvictionRank,
    /// For a ledger or a lease: when the lives of all of its tickets are over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tickets_end: Option<UnixTime>,
    /// It lasts long enough to be worth keeping across a restart.
    pub lasting: bool,
    /// The second in which an operation last changed it here. A copy from Redis does not set this.
    #[serde(skip)]
    charged_in: u32,
}

impl Entry {
    pub fn note_charge(&mut self, now: UnixTime) {
        self.charged_in = (now.as_micros() / SECOND) as u32;
    }

    /// A time at or just after the last charge.
    pub fn last_charged(&self) -> UnixTime {
        UnixTime::from_micros((u64::from(self.charged_in) + 1) * SECOND)
    }

    pub fn is_expired(&self, now: UnixTime) -> bool {
        self.keep_until + GRACE <= now
    }

    fn rank_at(&self, now: UnixTime) -> EvictionRank {
        if self.is_expired(now) {
            EvictionRank::Expired
        } else if self.tickets_end.is_some_and(|end| end + GRACE <= now) {
            // It only stops a repeated late finish from being billed twice, so it goes before a quota.
            EvictionRank::Quota(0.0)
        } else {
            self.rank
        }
    }
}

#[derive(Default)]
pub struct Table {
    pub entries: IndexMap<Key, Entry, RandomState>,
    /// The index at which sweeping and eviction last looked.
    cursor: usize,
}

impl Table {
    pub fn put(&mut self, key: Key, cell: Cell, lasting: bool) -> &mut Entry {
        let entry = self.entries.entry(key).or_insert(Entry {
            record: Record::default(),
            keep_until: cell.keep_until,
            rank: EvictionRank::Binding,
            tickets_end: None,
            lasting,
            charged_in: 0,
        });
        entry.record = cell.record;
        entry.keep_until = cell.keep_until;
        entry.lasting = lasting;
        entry.rank = cell.rank.unwrap_or(entry.rank);
        entry.tickets_end = entry.tickets_end.max(cell.ticket_ends);
        entry
    }

    /// Makes room for `new_keys` more records within `max_keys`. It never drops a `spared` one.
    pub fn make_room(
        &mut self,
        new_keys: usize,
        max_keys: usize,
        spared: &[Key],
        now: UnixTime,
    ) -> Result<(), StoreError> {
        self.sweep(new_keys * SWEEP_STEPS, now);
        while self.entries.len() + new_keys > max_keys {
            self.evict(spared, now)?;
        }
        Ok(())
    }

    fn advance(&mut self, stride: usize) -> Option<(usize, &Key, &Entry)> {
        self.cursor = (self.cursor + stride).checked_rem(self.entries.len())?;
        let (key, entry) = self.entries.get_index(self.cursor)?;
        Some((self.cursor, key, entry))
    }

    fn sweep(&mut self, steps: usize, now: UnixTime) {
        for _ in 0..steps {
            if let Some((index, _, entry)) = self.advance(1)
                && entry.is_expired(now)
            {
                self.entries.swap_remove_index(index);
            }
        }
    }

    /// Forgets the first empty record that it meets, or the least valuable of a sample.
    fn evict(&mut self, spared: &[Key], now: UnixTime) -> Result<(), StoreError> {
        let mut lowest_rank = EvictionRank::Binding;
        let mut victim = None;
        for _ in 0..EVICTION_SAMPLE {
            let Some((index, key, entry)) = self.advance(EVICTION_STRIDE) else {
                break;
            };
            let rank = entry.rank_at(now);
            if rank < lowest_rank && !spared.contains(key) {
                lowest_rank = rank;
                victim = Some(index);
                if entry.keep_until <= now {
                    break;
                }
            }
        }
        let victim = victim.ok_or(StoreError::Full)?;
        self.entries.swap_remove_index(victim);
        Ok(())
    }
}
