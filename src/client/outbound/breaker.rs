//! A circuit breaker. While it is open no request is sent, and after that one is sent as a trial.

use std::time::{Duration, Instant};

#[derive(Default)]
pub struct Breaker {
    failures_in_a_row: u32,
    /// `None` while the circuit is closed. Only a success closes it, not the passing of this time.
    open_until: Option<Instant>,
}

impl Breaker {
    pub fn is_closed(&self) -> bool {
        self.open_until.is_none()
    }

    pub fn is_cooling(&self, now: Instant) -> bool {
        self.open_until.is_some_and(|until| now < until)
    }

    /// Says whether a request may be sent. The first one after the cooling time is the trial, and
    /// it starts that time again, so that the others fail at once until its result is known.
    pub fn admit(&mut self, now: Instant, cooling: Duration) -> bool {
        if self.is_cooling(now) {
            return false;
        }
        if !self.is_closed() {
            self.open_until = Some(now + cooling);
        }
        true
    }

    pub fn record_success(&mut self) {
        *self = Self::default();
    }

    pub fn record_failure(&mut self, now: Instant, failures_to_open: u32, cooling: Duration) {
        self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
        if self.failures_in_a_row >= failures_to_open {
            self.open_until = Some(now + cooling);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COOLING: Duration = Duration::from_secs(10);

    #[test]
    fn only_failures_in_a_row_open_the_circuit() {
        let now = Instant::now();
        let mut breaker = Breaker::default();
        breaker.record_failure(now, 2, COOLING);
        breaker.record_success();
        breaker.record_failure(now, 2, COOLING);
        assert!(breaker.admit(now, COOLING));
        breaker.record_failure(now, 2, COOLING);
        assert!(!breaker.admit(now, COOLING));
    }

    #[test]
    fn one_trial_is_sent_after_cooling_and_its_success_closes_the_circuit() {
        let opened = Instant::now();
        let mut breaker = Breaker::default();
        breaker.record_failure(opened, 1, COOLING);
        let cooled = opened + COOLING;
        assert!(breaker.admit(cooled, COOLING));
        assert!(!breaker.admit(cooled, COOLING));
        breaker.record_success();
        assert!(breaker.admit(cooled, COOLING));
        assert!(breaker.admit(cooled, COOLING));
    }
}
