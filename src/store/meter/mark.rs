//! A plain value with an expiry: a block, a reported utilisation, a caller that was seen.

use super::count::{Count, Record, capped_sum};
use crate::time::{Micros, UnixTime};

pub struct Mark<'a> {
    lapses_at: &'a mut u64,
    value: &'a mut u64,
    length: Micros,
    now: u64,
}

impl<'a> Mark<'a> {
    pub fn at(record: &'a mut Record, now: u64, length: Micros) -> Self {
        let [lapses_at, value, _] = &mut record.numbers;
        if *lapses_at <= now {
            *value = 0;
        }
        Self {
            lapses_at,
            value,
            length,
            now,
        }
    }
}

impl Count for Mark<'_> {
    fn used(&self) -> u64 {
        *self.value
    }

    fn add(&mut self, amount: u64) {
        *self.lapses_at = self.now + self.length;
        *self.value = capped_sum(*self.value, amount);
    }

    fn refund(&mut self, amount: u64) {
        *self.value = self.value.saturating_sub(amount);
    }

    fn time_until(&self, target: u64) -> Micros {
        if *self.value > target {
            self.lapses_at.saturating_sub(self.now)
        } else {
            0
        }
    }

    fn expiry(&self) -> UnixTime {
        UnixTime::from_micros(*self.lapses_at)
    }
}
