//! Metrics, events and logs.

mod activity;

#[cfg(feature = "server")]
mod events;
mod latency;
#[cfg(feature = "server")]
mod logs;
#[path = "../compat/mapper.rs"]
mod mapper;
mod metrics;
mod series;
#[path = "../compat/stats.rs"]
mod stats;
#[cfg(feature = "server")]
#[path = "../compat/statsd.rs"]
mod statsd;
mod tally;
#[cfg(feature = "server")]
mod traces;

pub use self::metrics::Metrics;
pub use activity::{Activity, Row, Summary, Topic};

#[cfg(feature = "server")]
pub use events::Announcer;
#[cfg(feature = "server")]
pub use logs::{LogFormat, root_cause, start_logging};
pub use mapper::Mapper;
pub use series::Series;
pub use stats::{RuleStats, Stats};
#[cfg(feature = "server")]
pub use statsd::Statsd;
pub use tally::{Tally, Timer};
#[cfg(feature = "server")]
pub use traces::{describe_span, start_tracing, traced};
