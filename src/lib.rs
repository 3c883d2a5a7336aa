//! weir decides whether a call may pass, by layered limits that are exact across replicas.
//!
//! docs/architecture.md says how the source is laid out. The library is [`client`]. Turn the default features off, and choose from these:
//!
//! | Feature | Gives |
//! |---|---|
//! | `client` | [`client::Client`] for a running weir, and [`client::LimitLayer`] for axum and tonic |
//! | `outbound` | `client::Pacer`, for calling someone else's API |
//! | `embedded` | `Client::embedded`, the limiter in your own process |
//! | `server` (default) | All of these, and the `weir` command |

#![warn(missing_docs)]

#[cfg(feature = "client")]
pub mod client;

#[cfg(doctest)]
#[doc = include_str!("../docs/apps.md")]
struct ExamplesInTheManual;

// What is hidden is public only for the command, the tests and the benchmarks, and changes freely.

#[doc(hidden)]
#[allow(clippy::all)]
pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/proto.rs"));
}

#[cfg(feature = "server")]
#[doc(hidden)]
pub mod accounts;
#[cfg(feature = "embedded")]
mod api;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod compat;
#[cfg(feature = "server")]
mod console;
#[cfg(feature = "embedded")]
#[doc(hidden)]
pub mod engine;
#[cfg(feature = "server")]
mod json;
#[cfg(feature = "embedded")]
#[doc(hidden)]
pub mod limiter;
#[cfg(feature = "embedded")]
#[doc(hidden)]
pub mod policy;
#[cfg(feature = "server")]
mod protocol;
#[cfg(feature = "server")]
mod replay;
#[cfg(feature = "embedded")]
#[doc(hidden)]
pub mod secret;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod server;
#[cfg(feature = "embedded")]
#[doc(hidden)]
pub mod store;
#[cfg(feature = "embedded")]
mod telemetry;
#[cfg(feature = "embedded")]
#[doc(hidden)]
pub mod time;
