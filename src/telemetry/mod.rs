//! Metrics, events and logs.

mod decisions;
mod events;
mod logs;
mod mapper;
mod metrics;
mod stats;
mod statsd;

pub use self::metrics::Metrics;
pub use decisions::{DecisionCounters, Labels};
pub use events::Announcer;
pub use logs::{LogFormat, start_logging};
pub use mapper::Mapper;
pub use stats::{RuleStats, Stats};
pub use statsd::Statsd;
