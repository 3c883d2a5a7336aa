//! Estimates a node's clock between its answers.

use std::time::Instant;

use crate::time::{EstimatedTime, UnixTime, micros};

/// The time that a node told, and the moment at which it was asked for.
///
/// Counting from the question, and not from the answer, makes the estimate run ahead. A deadline
/// that is converted with it is then never too early, however slow the answer was.
#[derive(Clone, Copy)]
pub struct NodeClock {
    pub told: UnixTime,
    pub asked: Instant,
}

impl NodeClock {
    pub fn at(self, moment: Instant) -> EstimatedTime {
        let elapsed = moment.saturating_duration_since(self.asked);
        EstimatedTime::new(self.told + micros(elapsed))
    }
}
