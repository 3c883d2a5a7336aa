//! The periods of calendar quotas.

use jiff::ToSpan;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use crate::policy::Cycle;
use crate::time::UnixTime;

#[derive(Clone, Copy, Debug)]
pub struct Calendar<'z> {
    /// UTC if there is none.
    pub zone: Option<&'z TimeZone>,
    /// Months start on this day, or on their last if they are shorter.
    pub billing_day: u8,
}

impl Calendar<'_> {
    /// The starts of the last period, this one, the next and the one after. The store picks the
    /// period by its own clock, so `now` need only be near. A rolling cycle has no periods.
    pub fn bounds(self, cycle: Cycle, now: UnixTime) -> Option<[UnixTime; 4]> {
        let utc = TimeZone::UTC;
        let zone = self.zone.unwrap_or(&utc);
        let today = zone.to_datetime(now.timestamp()).date();
        let start = |offset: i32| {
            let first_day = self.first_day(cycle, today, offset)?;
            let midnight = zone.to_timestamp(first_day.into()).ok()?;
            Some(UnixTime::from(midnight))
        };
        // Before the billing day, the current period is the one that began last month.
        let current = if start(0)? > now { -1 } else { 0 };
        Some([
            start(current - 1)?,
            start(current)?,
            start(current + 1)?,
            start(current + 2)?,
        ])
    }

    /// The first day of the period that starts `offset` days, weeks, months or years from today's.
    fn first_day(self, cycle: Cycle, today: Date, offset: i32) -> Option<Date> {
        match cycle {
            Cycle::Day => today.checked_add(offset.days()).ok(),
            Cycle::Week => {
                let since_monday = i32::from(today.weekday().to_monday_zero_offset());
                today.checked_add((7 * offset - since_monday).days()).ok()
            }
            Cycle::Month => {
                let month = today.first_of_month().checked_add(offset.months()).ok()?;
                let day = month.days_in_month().min(self.billing_day as i8);
                Date::new(month.year(), month.month(), day).ok()
            }
            Cycle::Year => today.first_of_year().checked_add(offset.years()).ok(),
            Cycle::Rolling(_) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bounds(zone: &str, billing_day: u8, cycle: Cycle, now: &str) -> [String; 4] {
        let zone = TimeZone::get(zone).unwrap();
        let calendar = Calendar {
            zone: Some(&zone),
            billing_day,
        };
        let now: jiff::Timestamp = now.parse().unwrap();
        let bounds = calendar.bounds(cycle, now.into()).unwrap();
        bounds.map(|bound| bound.timestamp().strftime("%m-%d %Hh").to_string())
    }

    #[test]
    fn a_short_month_starts_on_its_last_day() {
        assert_eq!(
            bounds("UTC", 31, Cycle::Month, "2028-03-15T00:00Z"),
            ["01-31 00h", "02-29 00h", "03-31 00h", "04-30 00h"]
        );
    }

    #[test]
    fn a_day_follows_summer_time() {
        assert_eq!(
            bounds("Europe/Berlin", 1, Cycle::Day, "2028-03-26T12:00Z"),
            ["03-24 23h", "03-25 23h", "03-26 22h", "03-27 22h"]
        );
    }

    #[test]
    fn a_week_starts_on_monday() {
        assert_eq!(
            bounds("UTC", 1, Cycle::Week, "2028-01-09T23:00Z"),
            ["12-27 00h", "01-03 00h", "01-10 00h", "01-17 00h"]
        );
    }
}
