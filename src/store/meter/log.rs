//! Amounts that each leave a set time after they came: sliding windows and concurrency slots.

use super::count::{Count, MAX_USED, Record, Slice};
use crate::time::{Micros, UnixTime};

/// Amounts within the same sixtieth of the length share a slice, which bounds a record's size.
const SLICES: u64 = 60;

/// Slots keep a slice each until there are this many.
pub const EXACT_HOLDERS: usize = 64;

pub struct Log<'a> {
    total: &'a mut u64,
    /// Oldest first.
    slices: &'a mut Vec<Slice>,
    length: Micros,
    /// Below this many slices, amounts that came at different times are kept apart.
    exact_slices: usize,
    now: u64,
}

impl<'a> Log<'a> {
    pub fn at(record: &'a mut Record, now: u64, length: Micros, exact_slices: usize) -> Self {
        let [total, ..] = &mut record.numbers;
        let slices = &mut record.slices;
        let gone = slices.partition_point(|slice| slice.at + length <= now);
        for slice in slices.drain(..gone) {
            *total = total.saturating_sub(slice.count);
        }
        Self {
            total,
            slices,
            length,
            exact_slices,
            now,
        }
    }

    /// The span that one slice covers.
    fn step(&self) -> Micros {
        (self.length / SLICES).max(1)
    }

    /// Adds to the total as much of the amount as stays within [`MAX_USED`], and returns that.
    fn grow(&mut self, amount: u64) -> u64 {
        let amount = amount.min(MAX_USED.saturating_sub(*self.total));
        *self.total += amount;
        amount
    }

    fn append(&mut self, amount: u64, at: u64) {
        if amount == 0 {
            return;
        }
        let step = self.step();
        let is_crowded = self.slices.len() >= self.exact_slices;
        match self.slices.last_mut() {
            Some(last) if last.at >= at || (is_crowded && last.at / step == at / step) => {
                last.at = last.at.max(at);
                last.count += amount;
            }
            _ => self.slices.push(Slice { at, count: amount }),
        }
    }

    /// Takes what it can from one slice, and returns how much that was.
    fn take(&mut self, index: usize, amount: u64) -> u64 {
        let Some(slice) = self.slices.get_mut(index) else {
            return 0;
        };
        let taken = amount.min(slice.count);
        slice.count -= taken;
        *self.total = self.total.saturating_sub(taken);
        if slice.count == 0 {
            self.slices.remove(index);
        }
        taken
    }

    /// The index of the slice that would hold an amount from this time, unless that has left.
    fn index_for(&self, at: UnixTime) -> Option<usize> {
        let is_earlier = |slice: &Slice| slice.at < at.as_micros();
        self.still_counts(at)
            .then(|| self.slices.partition_point(is_earlier))
    }
}

impl Count for Log<'_> {
    fn used(&self) -> u64 {
        *self.total
    }

    fn add(&mut self, amount: u64) {
        let amount = self.grow(amount);
        self.append(amount, self.now);
    }

    fn refund(&mut self, mut amount: u64) {
        while amount > 0 && !self.slices.is_empty() {
            amount -= self.take(self.slices.len() - 1, amount);
        }
    }

    fn time_until(&self, target: u64) -> Micros {
        let mut left = *self.total;
        let mut wait = 0;
        for slice in self.slices.iter() {
            if left <= target {
                break;
            }
            left = left.saturating_sub(slice.count);
            wait = (slice.at + self.length).saturating_sub(self.now);
        }
        wait
    }

    fn expiry(&self) -> UnixTime {
        let newest = self.slices.last();
        UnixTime::from_micros(newest.map_or(self.now, |slice| slice.at + self.length))
    }

    fn still_counts(&self, at: UnixTime) -> bool {
        (at + self.length).as_micros() > self.now
    }

    fn add_at(&mut self, amount: u64, at: UnixTime) {
        let Some(index) = self.index_for(at) else {
            return;
        };
        let amount = self.grow(amount);
        match self.slices.get_mut(index) {
            Some(slice) => slice.count += amount,
            None => self.append(amount, at.as_micros()),
        }
    }

    fn take_back(&mut self, amount: u64, at: UnixTime) {
        let Some(index) = self.index_for(at) else {
            return;
        };
        // A slice that is a whole step later holds only other calls' amounts.
        let too_late = (at + self.step()).as_micros();
        let slice = self.slices.get(index);
        if slice.is_some_and(|slice| slice.at < too_late) {
            self.take(index, amount);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::{MILLISECOND, MINUTE, SECOND};

    #[test]
    fn a_busy_log_stays_small() {
        let mut record = Record::default();
        for now in (0..2 * MINUTE).step_by(10 * MILLISECOND as usize) {
            Log::at(&mut record, now, MINUTE, 0).add(1);
        }
        assert!(record.slices.len() <= SLICES as usize + 1);
    }

    #[test]
    fn a_slot_that_lapsed_frees_nobody_elses() {
        let mut record = Record::default();
        Log::at(&mut record, SECOND, MINUTE, EXACT_HOLDERS).add(1);
        let mut later = Log::at(&mut record, 2 * MINUTE, MINUTE, EXACT_HOLDERS);
        later.add(1);
        later.take_back(1, UnixTime::from_micros(SECOND));
        assert_eq!(later.used(), 1);
    }
}
