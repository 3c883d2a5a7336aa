//! The edges, where calls come in. Each edge turns its protocol into one `Request`, hands that to the
//! limiter, and writes the `Decision` back in its protocol. No edge decides anything.
//!
//! | Job | Files |
//! |---|---|
//! | The three ports | `grpc`, `http` and `admin`. They reach the running policy through `live` |
//! | The methods on protobuf messages | `envoy` for `ShouldRateLimit`, and `apps` for `weir.v1` |
//! | What an end client is told, the same on every port | `headers` and `body` |
//! | The bounds on a call | `size` and `timing` |

#[cfg(feature = "server")]
pub(crate) mod admin;
pub(crate) mod apps;
mod body;
#[cfg(feature = "server")]
mod envoy;
#[cfg(feature = "server")]
pub(crate) mod grpc;
mod headers;
#[cfg(feature = "server")]
pub(crate) mod http;
#[cfg(feature = "server")]
mod live;
#[cfg(feature = "server")]
mod size;
mod timing;

#[cfg(feature = "server")]
pub use live::Live;
pub(crate) use timing::deadline;
