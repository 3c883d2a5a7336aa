//! The periods of calendar quotas.

use jiff::ToSpan;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use crate::policy::Cycle;
use crate::time::{Micros, timestamp};

#[derive(Clone, Copy, Debug)]
pub struct Calendar<'z> {
    /// UTC if there is none.
    pub zone: Option<&'z TimeZone>,
    /// Months start on this day, or on their last if they are shorter.
    pub billing_day: u8,
}

impl Calendar<'_> {
    /// The starts of the last period, this one, the next and the one after. Weeks start on Monday.
    pub fn bounds(self, cycle: Cycle, now: Micros) -> Option<[Micros; 4]> {
        let utc = TimeZone::UTC;
        let zone = self.zone.unwrap_or(&utc);
        let today = zone.to_datetime(timestamp(now)).date();
        let start = |periods: i32| -> Option<Micros> {
            let midnight = zone
                .to_timestamp(self.first_day(cycle, today, periods)?.into())
                .ok()?;
            Some(midnight.as_microsecond().try_into().unwrap_or(0))
        };
        // Before the billing day, the period began last month.
        let this = if start(0)? > now { -1 } else { 0 };
        Some([
            start(this - 1)?,
            start(this)?,
            start(this + 1)?,
            start(this + 2)?,
        ])
    }

    /// The first day of the period that starts so many days, weeks, months or years from today's.
    fn first_day(self, cycle: Cycle, today: Date, periods: i32) -> Option<Date> {
        let day = match cycle {
            Cycle::Day => today.checked_add(periods.days()),
            Cycle::Week => today.checked_add(
                (7 * periods - i32::from(today.weekday().to_monday_zero_offset())).days(),
            ),
            Cycle::Month => {
                let month = today.first_of_month().checked_add(periods.months()).ok()?;
                Date::new(
                    month.year(),
                    month.month(),
                    month.days_in_month().min(self.billing_day as i8),
                )
            }
            Cycle::Year => today.first_of_year().checked_add(periods.years()),
            Cycle::Rolling(_) => return None,
        };
        day.ok()
    }
}
