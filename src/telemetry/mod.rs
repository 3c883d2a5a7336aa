//! Metrics and logs.

mod events;
mod logs;
mod metrics;

pub use self::metrics::{DecisionCounters, Metrics};
pub use events::Announcer;
pub use logs::{LogFormat, start_logging};
