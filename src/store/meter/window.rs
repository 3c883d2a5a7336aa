//! The counts of this period and the last.

use std::ops::Range;

use super::{Count, Record, capped_sum, narrow, product};
use crate::time::Micros;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Fixed,
    Weighted,
    Calendar,
}

pub struct Window<'a> {
    end: &'a mut Micros,
    count: &'a mut u64,
    previous: &'a mut u64,
    length: Micros,
    style: Style,
    now: Micros,
}

/// The calendar period that holds `now`. Past the last bound, periods repeat the last length.
pub fn period([first, second, third, last]: [Micros; 4], now: Micros) -> Range<Micros> {
    if now < second {
        first..second
    } else if now < third {
        second..third
    } else {
        let length = last.saturating_sub(third).max(1);
        let start = now - (now - third) % length;
        start..start + length
    }
}

impl<'a> Window<'a> {
    pub fn at(record: &'a mut Record, now: Micros, period: Range<Micros>, style: Style) -> Self {
        let [end, count, previous] = &mut record.numbers;
        let length = period.end.saturating_sub(period.start).max(1);
        // A count belongs to the period whose end is nearest its own, which carries it through a
        // change of time zone or billing day. One from the future stays, as time stepped back.
        let half = length.div_ceil(2);
        if *end < period.start + half {
            *previous = if style != Style::Fixed && *end + half > period.start {
                *count
            } else {
                0
            };
            (*end, *count) = (period.end, 0);
        } else if *end < period.end + half {
            *end = period.end;
        }
        Self {
            end,
            count,
            previous,
            length,
            style,
            now,
        }
    }

    fn left(&self) -> Micros {
        self.end.saturating_sub(self.now)
    }

    fn count_at(&mut self, at: Micros) -> Option<&mut u64> {
        if at + self.length >= *self.end {
            Some(self.count)
        } else if self.style != Style::Fixed && at + 2 * self.length >= *self.end {
            Some(self.previous)
        } else {
            None
        }
    }

    /// How long before its weight is gone a count has faded to `target`.
    fn fades_early(&self, count: u64, target: u64) -> Micros {
        let (room, rounding) = product(target, self.length);
        narrow(room / u128::from(count)).saturating_sub(rounding)
    }
}

impl Count for Window<'_> {
    fn used(&self) -> u64 {
        if self.style != Style::Weighted {
            return *self.count;
        }
        let overlap = self.left().min(self.length);
        *self.count + (*self.previous as f64 * overlap as f64 / self.length as f64).ceil() as u64
    }

    fn used_at(&mut self, at: Micros) -> u64 {
        self.count_at(at).map_or(0, |count| *count)
    }

    fn add(&mut self, amount: u64) {
        *self.count = capped_sum(*self.count, amount);
    }

    fn refund(&mut self, amount: u64) {
        let rest = amount.saturating_sub(*self.count);
        *self.count = self.count.saturating_sub(amount);
        if self.style == Style::Weighted {
            *self.previous = self.previous.saturating_sub(rest);
        }
    }

    fn top_up(&mut self, amount: u64, at: Micros) {
        if let Some(count) = self.count_at(at) {
            *count = capped_sum(*count, amount);
        }
    }

    fn take_back(&mut self, amount: u64, at: Micros) {
        if let Some(count) = self.count_at(at) {
            *count = count.saturating_sub(amount);
        }
    }

    fn time_until(&self, target: u64) -> Micros {
        if self.style != Style::Weighted {
            self.left()
        } else if self.used() <= target {
            0
        } else if let Some(room) = target.checked_sub(*self.count) {
            self.left()
                .saturating_sub(self.fades_early(*self.previous, room))
        } else {
            self.left() + self.length - self.fades_early(*self.count, target)
        }
    }

    fn expiry(&self) -> Micros {
        match self.style {
            Style::Fixed => *self.end,
            Style::Weighted => *self.end + self.length,
            // Usage stays readable through the next period, which may be an eighth longer.
            Style::Calendar => *self.end + self.length + self.length / 8,
        }
    }

    fn previous(&self) -> u64 {
        *self.previous
    }
}
