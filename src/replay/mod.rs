//! Runs access logs through the engine, and reports on them.

mod advice;
mod findings;
mod formats;
mod logs;
mod report;
mod simulation;
mod text;

pub use findings::Findings;
pub use formats::Fields;
pub use logs::Logs;
pub use report::Report;
pub use simulation::Simulation;
