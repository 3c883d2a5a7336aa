//! Amounts that each leave a set time after they came: sliding windows and concurrency slots.

use super::{Count, MAX_USED, Record, Slice};
use crate::time::Micros;

/// Amounts within the same sixtieth of the length share a slice, which bounds a record's size.
const SLICES: u64 = 60;

/// Slots keep a slice each until there are this many.
pub const EXACT_HOLDERS: usize = 64;

pub struct Log<'a> {
    total: &'a mut u64,
    /// Oldest first.
    slices: &'a mut Vec<Slice>,
    length: Micros,
    exact_slices: usize,
    now: Micros,
}

impl<'a> Log<'a> {
    pub fn at(record: &'a mut Record, now: Micros, length: Micros, exact_slices: usize) -> Self {
        let Record {
            numbers: [total, ..],
            slices,
        } = record;
        let gone = slices.partition_point(|slice| slice.at + length <= now);
        *total = total.saturating_sub(slices.drain(..gone).map(|slice| slice.count).sum());
        Self {
            total,
            slices,
            length,
            exact_slices,
            now,
        }
    }

    fn step(&self) -> Micros {
        (self.length / SLICES).max(1)
    }

    /// Counts as much of the amount as debt has room for, and returns that.
    fn grow(&mut self, amount: u64) -> u64 {
        let amount = amount.min(MAX_USED.saturating_sub(*self.total));
        *self.total += amount;
        amount
    }

    fn append(&mut self, amount: u64, at: Micros) {
        let (step, crowded) = (self.step(), self.slices.len() >= self.exact_slices);
        match self.slices.last_mut() {
            _ if amount == 0 => {}
            Some(last) if last.at >= at || (crowded && last.at / step == at / step) => {
                *last = Slice {
                    at: last.at.max(at),
                    count: last.count + amount,
                };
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

    /// Where an amount that came at this time is, unless it has left.
    fn place_of(&self, at: Micros) -> Option<usize> {
        (at + self.length > self.now).then(|| self.slices.partition_point(|slice| slice.at < at))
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

    fn top_up(&mut self, amount: u64, at: Micros) {
        let Some(index) = self.place_of(at) else {
            return;
        };
        let amount = self.grow(amount);
        match self.slices.get_mut(index) {
            Some(slice) => slice.count += amount,
            None => self.append(amount, at),
        }
    }

    fn take_back(&mut self, amount: u64, at: Micros) {
        let Some(index) = self.place_of(at) else {
            return;
        };
        // A slice any later belongs to somebody else.
        if self
            .slices
            .get(index)
            .is_some_and(|slice| slice.at < at + self.step())
        {
            self.take(index, amount);
        }
    }

    fn time_until(&self, target: u64) -> Micros {
        let (mut left, mut wait) = (*self.total, 0);
        for slice in self.slices.iter() {
            if left <= target {
                break;
            }
            left = left.saturating_sub(slice.count);
            wait = slice.at + self.length - self.now;
        }
        wait
    }

    fn expiry(&self) -> Micros {
        self.slices
            .last()
            .map_or(self.now, |slice| slice.at + self.length)
    }
}
