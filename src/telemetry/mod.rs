//! What weir tells its operators: metrics, the last minute's activity, events, logs and traces.
//!
//! Counting must cost a call almost nothing, so a call touches no text and nothing that another core
//! writes to. Each worker counts in a `tally` of its own, under the numeric keys in `series`. A
//! scrape moves those counts into the replica's `metrics`, under the names in `catalogue`, and
//! `metric_set` writes them out for Prometheus. `latency` is the histogram that they all use.
//!
//! | Other files | Job |
//! |---|---|
//! | `gaps` | The limits that no call has met, and the domains that calls name and the policy lacks |
//! | `activity`, `summary` | A sample of the last minute's callers and refusals, for the console |
//! | `events` | The log line and the webhook for an event, such as a quota that is nearly used up |
//! | `logs`, `traces` | The set-up of both, and a span for each traced call |

mod activity;
mod catalogue;
#[cfg(feature = "server")]
mod events;
mod gaps;
mod latency;
#[cfg(feature = "server")]
mod logs;
mod metric_set;
mod metrics;
mod series;
mod summary;
mod tally;
#[cfg(feature = "server")]
mod traces;

pub use activity::Activity;
#[cfg(feature = "server")]
pub use events::Announcer;
pub use gaps::Gaps;
#[cfg(feature = "server")]
pub use latency::Latency;
#[cfg(feature = "server")]
pub use logs::{LogFormat, root_cause, start_logging};
#[cfg(feature = "server")]
pub use metric_set::{Metric, MetricSet};
pub use metrics::Metrics;
pub use series::Series;
#[cfg(feature = "server")]
pub use series::{Subject, SubjectLabels, SubjectNames};
pub use summary::{Row, Summary, Topic};
pub use tally::{Tally, Timer};
#[cfg(feature = "server")]
pub use traces::{describe_span, start_tracing, traced};
