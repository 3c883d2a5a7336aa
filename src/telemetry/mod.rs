//! Metrics and logs.

mod logs;
mod metrics;

pub use self::metrics::{DecisionCounters, Metrics};
pub use logs::start_logging;
