//! A level that drains at a steady rate.

use super::{Count, Record, capped_sum, narrow, product};
use crate::time::Micros;

pub struct Bucket<'a> {
    drained_at: &'a mut Micros,
    /// Whole units, rounded up, so that comparing with a ceiling is exact.
    level: &'a mut u64,
    /// How far the next unit has drained, in `period`ths. Frequent calls lose none of it.
    progress: &'a mut u64,
    count: u64,
    period: Micros,
    now: Micros,
}

impl<'a> Bucket<'a> {
    pub fn at(record: &'a mut Record, now: Micros, count: u64, period: Micros) -> Self {
        let [drained_at, level, progress] = &mut record.numbers;
        let (count, period) = (count.max(1), period.max(1));
        // The record may have been written under a longer period.
        *progress = (*progress).min(period - 1);
        if now > *drained_at {
            // In doubles, to round as Lua does once the product passes 2^53.
            let total = (now - *drained_at) as f64 * count as f64 + *progress as f64;
            let drained = (total / period as f64).floor();
            if drained >= *level as f64 {
                (*level, *progress) = (0, 0);
            } else {
                *level -= drained as u64;
                *progress = ((total - drained * period as f64) as u64).min(period - 1);
            }
            *drained_at = now;
        }
        Self {
            drained_at,
            level,
            progress,
            count,
            period,
            now,
        }
    }
}

impl Count for Bucket<'_> {
    fn used(&self) -> u64 {
        *self.level
    }

    fn add(&mut self, amount: u64) {
        *self.level = capped_sum(*self.level, amount);
    }

    fn refund(&mut self, amount: u64) {
        *self.level = self.level.saturating_sub(amount);
        if *self.level == 0 {
            *self.progress = 0;
        }
    }

    fn time_until(&self, target: u64) -> Micros {
        if *self.level <= target {
            return 0;
        }
        let (needed, rounding) = product(*self.level - target, self.period);
        let draining = (needed - u128::from(*self.progress)).div_ceil(u128::from(self.count));
        narrow(draining).saturating_add(*self.drained_at - self.now + rounding)
    }

    fn expiry(&self) -> Micros {
        self.now.saturating_add(self.time_until(0))
    }
}
