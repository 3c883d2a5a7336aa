//! Runs access logs through the engine, and reports what a policy would have done to them.
//!
//! A line goes through the files in this order. `log_file` reads it, and `parser` makes an `entry`
//! of it, with the values that `fields` asks for; `text` knows the formats that are not JSON. `logs`
//! merges the entries of all files by time. `simulation` decides each one, and `findings` counts the
//! decision: by route, by caller in `callers`, and by time in `timeline`. At the end, `advice`
//! suggests limits and costs, and `report` shows it all, with the help of `tables`.

mod advice;
mod callers;
mod entry;
mod fields;
mod findings;
mod log_file;
mod logs;
mod parser;
mod report;
mod simulation;
mod tables;
mod text;
mod timeline;

pub use fields::Fields;
pub use findings::{Findings, Verdict};
pub use logs::Logs;
pub use report::Report;
pub use simulation::Simulation;
