//! Metrics, events and logs.

mod activity;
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
#[cfg(feature = "server")]
mod traces;

pub use self::metrics::Metrics;
pub use activity::{Activity, Row, Summary, Topic};
pub use decisions::{DecisionCounters, Labels};
#[cfg(feature = "server")]
pub use events::Announcer;
#[cfg(feature = "server")]
pub use logs::{LogFormat, start_logging};
pub use mapper::Mapper;
pub use stats::{RuleStats, Stats};
#[cfg(feature = "server")]
pub use statsd::Statsd;
#[cfg(feature = "server")]
pub use traces::{describe_span, start_tracing, traced};
