//! A level that drains at a steady rate.

use super::count::{Count, Record, capped_sum, product, saturate};
use crate::time::{Micros, UnixTime};

pub struct Bucket<'a> {
    /// The instant up to which draining has been accounted for.
    drained_at: &'a mut u64,
    /// Whole units, rounded up, so that comparing with a ceiling is exact.
    level: &'a mut u64,
    /// How far the next unit has drained, in `period`ths. With it, frequent calls lose no drain.
    progress: &'a mut u64,
    count: u64,
    period: Micros,
    now: u64,
}

impl<'a> Bucket<'a> {
    pub fn at(record: &'a mut Record, now: u64, count: u64, period: Micros) -> Self {
        let [drained_at, level, progress] = &mut record.numbers;
        let count = count.max(1);
        let period = period.max(1);
        // The record may have been written under a longer period.
        *progress = (*progress).min(period - 1);
        if now > *drained_at {
            // In doubles, to round as Lua does once the product passes 2^53.
            let total = (now - *drained_at) as f64 * count as f64 + *progress as f64;
            let drained = (total / period as f64).floor();
            if drained >= *level as f64 {
                *level = 0;
                *progress = 0;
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
        // If the clock has stepped back, nothing drains until it has caught up.
        let paused = *self.drained_at - self.now;
        saturate(draining).saturating_add(paused + rounding)
    }

    fn expiry(&self) -> UnixTime {
        UnixTime::from_micros(self.now) + self.time_until(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::{MILLISECOND, SECOND};

    #[test]
    fn frequent_looks_do_not_slow_the_drain() {
        let mut record = Record::default();
        Bucket::at(&mut record, SECOND, 3, SECOND).add(9);
        for now in (SECOND..3 * SECOND).step_by(MILLISECOND as usize) {
            Bucket::at(&mut record, now, 3, SECOND);
        }
        assert_eq!(Bucket::at(&mut record, 3 * SECOND, 3, SECOND).used(), 3);
    }

    #[test]
    fn a_clock_that_stepped_back_lengthens_the_wait() {
        let mut record = Record::default();
        Bucket::at(&mut record, 10 * SECOND, 1, SECOND).add(2);
        let earlier = Bucket::at(&mut record, 7 * SECOND, 1, SECOND);
        assert_eq!(earlier.time_until(1), 4 * SECOND);
    }
}
