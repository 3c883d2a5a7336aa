//! Metrics, events and logs.

mod decisions;
#[cfg(feature = "server")]
mod events;
#[cfg(feature = "server")]
mod logs;
mod mapper;
mod metrics;
mod stats;
#[cfg(feature = "server")]
mod statsd;

pub use self::metrics::Metrics;
pub use decisions::{DecisionCounters, Labels};
#[cfg(feature = "server")]
pub use events::Announcer;
#[cfg(feature = "server")]
pub use logs::{LogFormat, start_logging};
pub use mapper::Mapper;
pub use stats::{RuleStats, Stats};
#[cfg(feature = "server")]
pub use statsd::Statsd;
