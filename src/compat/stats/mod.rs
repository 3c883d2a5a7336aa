//! envoyproxy/ratelimit's statistics, under its StatsD names.
//!
//! A replica has one set of them, in `totals`. Each worker adds to it through a `recorder`, which
//! splits a descriptor's `hits` by how near they are to the limit. `statsd` sends the totals, and
//! `mapper` gives them their names for Prometheus.

mod hits;
mod mapper;
mod recorder;
mod statsd;
mod totals;

pub use mapper::Mapper;
pub use recorder::Recorder;
pub use statsd::Statsd;
pub use totals::{ServiceCounter, Stats};
