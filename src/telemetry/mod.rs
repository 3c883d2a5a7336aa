//! Metrics, events and logs.

mod activity;

#[cfg(feature = "server")]
mod events;
mod latency;
#[cfg(feature = "server")]
mod logs;
mod metrics;
mod series;
mod tally;
#[cfg(feature = "server")]
mod traces;

pub use self::metrics::Metrics;
pub use activity::{Activity, Row, Summary, Topic};
pub use latency::Latency;

#[cfg(feature = "server")]
pub use events::Announcer;
#[cfg(feature = "server")]
pub use logs::{LogFormat, root_cause, start_logging};
pub use series::{Series, Subject, SubjectNames};
pub use tally::{Tally, Timer};
#[cfg(feature = "server")]
pub use traces::{describe_span, start_tracing, traced};
