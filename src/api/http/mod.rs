//! The HTTP port, which serves apps, forward-auth gateways and health probes.
//!
//! `router` lists the paths. `apps` has the calls under `/v1/`, `auth` has forward-auth, `json` has
//! Envoy's call as JSON, and `health` has the probes. They read their bodies through `input` and
//! `report`, and answer through `response`, or with a `problem`. The admin port shares `input` and
//! `problem`.

mod apps;
mod auth;
mod health;
pub(super) mod input;
mod json;
pub(super) mod problem;
mod report;
mod response;
mod router;

pub(crate) use health::Readiness;
pub(crate) use router::router;
