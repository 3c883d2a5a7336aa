//! Picks the arithmetic for a meter.

use super::bucket::Bucket;
use super::count::{Count, Record};
use super::log::{EXACT_HOLDERS, Log};
use super::mark::Mark;
use super::window::{Style, Window, aligned_period, calendar_period};
use crate::store::counter::Meter;
use crate::time::UnixTime;

/// Brings the record up to `now`, and lends it to `work` as a count.
pub fn with_count<T>(
    meter: Meter,
    record: &mut Record,
    now: UnixTime,
    work: impl FnOnce(&mut dyn Count) -> T,
) -> T {
    let now = now.as_micros();
    match meter {
        Meter::Bucket { count, period } => work(&mut Bucket::at(record, now, count, period)),
        Meter::Fixed { length } => {
            let period = aligned_period(length, now);
            work(&mut Window::at(record, now, period, Style::Fixed))
        }
        Meter::Weighted { length } => {
            let period = aligned_period(length, now);
            work(&mut Window::at(record, now, period, Style::Weighted))
        }
        Meter::Calendar { bounds } => {
            let period = calendar_period(bounds.map(UnixTime::as_micros), now);
            work(&mut Window::at(record, now, period, Style::Calendar))
        }
        Meter::Sliding { length } => work(&mut Log::at(record, now, length, 0)),
        Meter::Slots { hold } => work(&mut Log::at(record, now, hold, EXACT_HOLDERS)),
        Meter::Mark { length } => work(&mut Mark::at(record, now, length)),
    }
}
