//! weir decides whether a call may pass, by layered limits that are exact across replicas.

pub mod api;
pub mod cli;
pub mod engine;
pub mod limiter;
pub mod policy;
pub mod secret;
pub mod server;
pub mod store;
pub mod telemetry;
pub mod time;
