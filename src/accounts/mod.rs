//! What operators ask about their customers, and do to them: usage, resets and explanations.
//!
//! These work on a [`Limiter`](crate::limiter::Limiter)'s policy and store, away from the path of a
//! decision. Looking at a count never changes it.

mod explain;
mod usage;

pub use explain::explain;
pub use usage::{consumers, find_counters, reset, usage};
