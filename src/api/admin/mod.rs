//! The admin port, which serves metrics to anyone, and the admin API and the console to operators.
//!
//! `router` lists the paths, and `guard` decides who may use them. proto/openapi.yaml describes the
//! API. `status`, `tenant`, `usage`, `export` and `explain` only read, while `settings` and `reset`
//! change something. They all resolve the names in a path through `lookup`. `console` shows the
//! same things as pages.

mod console;
mod csv;
mod explain;
mod export;
mod guard;
mod lookup;
mod reset;
mod router;
mod settings;
mod status;
mod tenant;
mod usage;

pub(crate) use guard::Access;
pub(crate) use router::{metrics_router, router};
