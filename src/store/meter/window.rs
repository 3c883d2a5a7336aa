//! The counts of this period and the last.

use std::ops::Range;

use super::count::{Count, Record, capped_sum, product, saturate};
use crate::time::{Micros, UnixTime};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// The last period is forgotten.
    Fixed,
    /// The last period's count fades out over this one.
    Weighted,
    /// The last period's count is kept for billing.
    Calendar,
}

pub struct Window<'a> {
    /// The instant at which the period of `count` ends.
    end: &'a mut u64,
    count: &'a mut u64,
    previous: &'a mut u64,
    length: Micros,
    style: Style,
    now: u64,
}

/// The period that holds `now`, where periods start at multiples of `length` since the epoch.
pub fn aligned_period(length: Micros, now: u64) -> Range<u64> {
    let start = now - now % length.max(1);
    start..start + length
}

/// The calendar period that holds `now`. Past the last bound, periods repeat the last length.
pub fn calendar_period([first, second, third, last]: [u64; 4], now: u64) -> Range<u64> {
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
    /// A stored count belongs to the period whose end is nearest its own. That carries it through
    /// a change of time zone or billing day.
    pub fn at(record: &'a mut Record, now: u64, period: Range<u64>, style: Style) -> Self {
        let [end, count, previous] = &mut record.numbers;
        let length = period.end.saturating_sub(period.start).max(1);
        let half = length.div_ceil(2);
        if *end < period.start + half {
            let is_last_period = *end + half > period.start;
            let is_kept = is_last_period && style != Style::Fixed;
            *previous = if is_kept { *count } else { 0 };
            *count = 0;
            *end = period.end;
        } else if *end < period.end + half {
            *end = period.end;
        }
        // Otherwise the count is from a later period, because the clock stepped back. It stays.
        Self {
            end,
            count,
            previous,
            length,
            style,
            now,
        }
    }

    fn time_left(&self) -> Micros {
        self.end.saturating_sub(self.now)
    }

    /// Whether a time lies within the last so many periods, this one included.
    fn is_within(&self, periods: u64, at: UnixTime) -> bool {
        (at + periods * self.length).as_micros() >= *self.end
    }

    fn count_at(&mut self, at: UnixTime) -> Option<&mut u64> {
        if self.is_within(1, at) {
            Some(self.count)
        } else if self.style != Style::Fixed && self.is_within(2, at) {
            Some(self.previous)
        } else {
            None
        }
    }

    /// A fading count reaches 0 at the end of a period. This is how long before that it is down
    /// to `target`.
    fn lead_time(&self, count: u64, target: u64) -> Micros {
        let (room, rounding) = product(target, self.length);
        saturate(room / u128::from(count.max(1))).saturating_sub(rounding)
    }
}

impl Count for Window<'_> {
    fn used(&self) -> u64 {
        if self.style != Style::Weighted {
            return *self.count;
        }
        let overlap = self.time_left().min(self.length);
        let faded = *self.previous as f64 * overlap as f64 / self.length as f64;
        *self.count + faded.ceil() as u64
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

    fn time_until(&self, target: u64) -> Micros {
        if self.style != Style::Weighted {
            return self.time_left();
        }
        if self.used() <= target {
            return 0;
        }
        match target.checked_sub(*self.count) {
            // It is enough for the last period's count to fade.
            Some(room) => self
                .time_left()
                .saturating_sub(self.lead_time(*self.previous, room)),
            // This period's count has to fade too, which it does in the next.
            None => self.time_left() + self.length - self.lead_time(*self.count, target),
        }
    }

    fn expiry(&self) -> UnixTime {
        let kept_for = match self.style {
            Style::Fixed => 0,
            Style::Weighted => self.length,
            // Usage stays readable through the next period, which may be an eighth longer.
            Style::Calendar => self.length + self.length / 8,
        };
        UnixTime::from_micros(*self.end) + kept_for
    }

    fn still_counts(&self, at: UnixTime) -> bool {
        match self.style {
            Style::Fixed => self.is_within(1, at),
            Style::Weighted => (at + self.length).as_micros() > self.now,
            Style::Calendar => self.is_within(2, at),
        }
    }

    fn used_at(&mut self, at: UnixTime) -> u64 {
        self.count_at(at).map_or(0, |count| *count)
    }

    fn add_at(&mut self, amount: u64, at: UnixTime) {
        if let Some(count) = self.count_at(at) {
            *count = capped_sum(*count, amount);
        }
    }

    fn take_back(&mut self, amount: u64, at: UnixTime) {
        if let Some(count) = self.count_at(at) {
            *count = count.saturating_sub(amount);
        }
    }

    fn previous(&self) -> u64 {
        *self.previous
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::{DAY, HOUR, MINUTE};

    #[test]
    fn a_weighted_count_fades_over_the_next_period() {
        let mut record = Record::default();
        let mut used_after_adding = |now, amount| {
            let period = aligned_period(HOUR, now);
            let mut window = Window::at(&mut record, now, period, Style::Weighted);
            window.add(amount);
            window.used()
        };
        assert_eq!(used_after_adding(DAY, 60), 60);
        assert_eq!(used_after_adding(DAY + HOUR + 15 * MINUTE, 0), 45);
        assert_eq!(used_after_adding(DAY + 2 * HOUR, 0), 0);
    }

    #[test]
    fn a_count_survives_a_change_of_time_zone() {
        let mut record = Record::default();
        let noon = DAY + 12 * HOUR;
        Window::at(&mut record, noon, DAY..2 * DAY, Style::Calendar).add(7);
        let shifted = DAY + 5 * HOUR..2 * DAY + 5 * HOUR;
        let window = Window::at(&mut record, noon, shifted, Style::Calendar);
        assert_eq!(window.used(), 7);
    }
}
