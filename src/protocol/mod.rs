//! Pieces of Envoy's protocol that both `api` and `compat` put into their answers.
//!
//! `unit` has its units of time, `status` the status of one descriptor, and `structs` the free-form
//! metadata. The messages themselves are generated, in `proto`.

mod status;
pub mod structs;
mod unit;

pub use status::CountedStatus;
pub use unit::TimeUnit;
