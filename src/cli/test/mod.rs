//! `weir test`: calls, waits and expected decisions, on a clock that the file moves.
//!
//! `suite` is a test file as it is written. `run` takes each test's steps against a fresh limiter,
//! and `compare` holds each decision against what its step expects.

mod compare;
mod run;
mod suite;

pub use run::run;
