//! A plain value with an expiry: a block, a reported utilisation, a caller that was seen.

use super::{Count, Record, capped_sum};
use crate::time::Micros;

pub struct Mark<'a> {
    until: &'a mut Micros,
    value: &'a mut u64,
    length: Micros,
    now: Micros,
}

impl<'a> Mark<'a> {
    pub fn at(record: &'a mut Record, now: Micros, length: Micros) -> Self {
        let [until, value, _] = &mut record.numbers;
        if *until <= now {
            *value = 0;
        }
        Self {
            until,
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
        (*self.until, *self.value) = (self.now + self.length, capped_sum(*self.value, amount));
    }

    fn refund(&mut self, amount: u64) {
        *self.value = self.value.saturating_sub(amount);
    }

    fn time_until(&self, target: u64) -> Micros {
        if *self.value > target {
            *self.until - self.now
        } else {
            0
        }
    }

    fn expiry(&self) -> Micros {
        *self.until
    }
}
