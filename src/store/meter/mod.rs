//! The arithmetic of the meters: how a stored record gives a count at a moment, and how that count
//! is changed. `redis/charge.lua` repeats the parts that change a record.
//!
//! | File | Meters | Record |
//! |---|---|---|
//! | `bucket` | `Bucket` | A level that drains |
//! | `window` | `Fixed`, `Weighted`, `Calendar` | The counts of this period and the last |
//! | `log` | `Sliding`, `Slots` | Amounts in slices of time |
//! | `mark` | `Mark` | A value with an expiry |
//!
//! A record holds untyped numbers, so within these files an instant is a plain number of
//! microseconds since the epoch.

mod bucket;
mod count;
mod dispatch;
mod log;
mod mark;
mod window;

pub use count::{Count, Record, Slice};
pub use dispatch::with_count;
