//! weir decides whether a call may pass, by layered limits that are exact across replicas.
//!
//! | Feature | Gives |
//! |---|---|
//! | `client` | [`client::Client`] for a running weir, and [`client::LimitLayer`] for axum and tonic |
//! | `outbound` | `client::Pacer`, for calling someone else's API |
//! | `embedded` | `Client::embedded`, the limiter in your own process |
//! | `server` (default) | All of these, and the `weir` command |

#[cfg(feature = "client")]
pub mod client;

/// Messages and services generated from proto/.
#[allow(clippy::all)]
pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/proto.rs"));
}

#[cfg(feature = "embedded")]
pub mod api;
#[cfg(feature = "server")]
pub mod cli;
#[cfg(feature = "embedded")]
pub mod engine;
#[cfg(feature = "embedded")]
pub mod limiter;
#[cfg(feature = "embedded")]
pub mod policy;
#[cfg(feature = "server")]
mod replay;
#[cfg(feature = "server")]
mod report;
#[cfg(feature = "embedded")]
pub mod secret;
#[cfg(feature = "server")]
pub mod server;
#[cfg(feature = "embedded")]
pub mod store;
#[cfg(feature = "embedded")]
pub mod telemetry;
#[cfg(feature = "embedded")]
pub mod time;
