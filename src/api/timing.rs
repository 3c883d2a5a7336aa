//! The spans of time that a caller can state, with their defaults and bounds.

use std::time::{Duration, Instant};

use crate::engine::MaxWait;
use crate::limiter::Deadline;
use crate::time::{HOUR, MILLISECOND, Micros, SECOND};

/// The most of a caller's timeout that is set aside for the answer's way back.
const LONGEST_RETURN_TRIP: Duration = Duration::from_millis(50);
const DEFAULT_REPORT_LIFE: Micros = 10 * SECOND;
/// A report of utilisation must lapse by itself if its sender stops.
const LONGEST_REPORT_LIFE: Micros = HOUR;

/// When to answer a caller with this timeout, so that the answer still reaches it in time.
pub(crate) fn deadline(timeout: Duration) -> Deadline {
    let return_trip = (timeout / 4).min(LONGEST_RETURN_TRIP);
    Instant::now().checked_add(timeout - return_trip)
}

/// How long a check may be delayed, given its `max_delay_ms`.
pub(super) fn max_wait(max_delay_ms: Option<u64>) -> MaxWait {
    match max_delay_ms {
        None => MaxWait::Waits(Micros::MAX),
        Some(milliseconds) => MaxWait::Queues(milliseconds.saturating_mul(MILLISECOND)),
    }
}

/// How long a report of utilisation holds, given its `ttl_ms`.
pub(super) fn report_life(ttl_ms: Option<u64>) -> Micros {
    match ttl_ms {
        None => DEFAULT_REPORT_LIFE,
        Some(milliseconds) => milliseconds
            .saturating_mul(MILLISECOND)
            .min(LONGEST_REPORT_LIFE),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_lives_as_long_as_asked_up_to_an_hour() {
        assert_eq!(report_life(None), 10 * SECOND);
        assert_eq!(report_life(Some(1_500)), 1_500 * MILLISECOND);
        assert_eq!(report_life(Some(u64::MAX)), HOUR);
    }
}
