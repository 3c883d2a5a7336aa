//! The model's own time and calendar, so that a mistake in weir's cannot hide itself.

use std::ops::Range;

use jiff::civil::{Date, Weekday};
use jiff::{Timestamp, ToSpan};

// Only the units are weir's. Here an instant is a plain number too: the span since the Unix epoch.
pub use weir::time::{DAY, HOUR, MILLISECOND, MINUTE, Micros, SECOND};

pub fn timestamp(time: Micros) -> Timestamp {
    Timestamp::from_microsecond(time as i64).unwrap()
}

pub fn wall_clock() -> Micros {
    Timestamp::now().as_microsecond() as Micros
}

/// A span as a policy writes it.
pub fn written(span: Micros) -> String {
    for (unit, name) in [(DAY, "d"), (HOUR, "h"), (MINUTE, "min"), (SECOND, "s")] {
        if span.is_multiple_of(unit) {
            return format!("{}{name}", span / unit);
        }
    }
    format!("{}ms", span / MILLISECOND)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CalendarUnit {
    Day,
    Week,
    Month,
    Year,
}

/// The periods of one tenant's calendar quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Calendar {
    pub unit: CalendarUnit,
    pub zone: &'static str,
    pub billing_day: i8,
}

impl Calendar {
    pub fn period_at(self, time: Micros) -> Range<Micros> {
        let today = timestamp(time).in_tz(self.zone).unwrap().date();
        let mut first_day = today;
        while !self.starts_a_period(first_day) {
            first_day -= 1.day();
        }
        let mut next_first_day = today + 1.day();
        while !self.starts_a_period(next_first_day) {
            next_first_day += 1.day();
        }
        self.midnight(first_day)..self.midnight(next_first_day)
    }

    fn starts_a_period(self, date: Date) -> bool {
        match self.unit {
            CalendarUnit::Day => true,
            CalendarUnit::Week => date.weekday() == Weekday::Monday,
            CalendarUnit::Month => date.day() == self.billing_day.min(date.days_in_month()),
            CalendarUnit::Year => date.day_of_year() == 1,
        }
    }

    fn midnight(self, date: Date) -> Micros {
        date.in_tz(self.zone).unwrap().timestamp().as_microsecond() as Micros
    }
}
