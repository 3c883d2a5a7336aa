//! The caller's side: a client of `weir.v1`, or the same limiter in this process.
//!
//! Start with [`Client`]. It checks a [`Call`], and gives a [`Permit`] or a [`Refusal`].
//! [`LimitLayer`] does that for each request to a server, and `Pacer` for each request to someone
//! else's API. The manual's page on apps has an example of each part.

// `handle` defines `Client`. It and its permits reach weir through `transport`, which hides whether
// weir is another process or `embedded` in this one. `layer` and `outbound` build on `Client`, and
// both use `body` to keep a permit for as long as a response is being read.

mod body;
mod call;
#[cfg(feature = "embedded")]
mod embedded;
mod handle;
mod layer;
#[cfg(feature = "outbound")]
mod outbound;
mod permit;
mod refusal;
mod transport;

pub use call::Call;
pub use handle::{Client, Unreachable};
pub use layer::{LimitLayer, Limited};
#[cfg(feature = "outbound")]
pub use outbound::{Pacer, PacerError};
pub use permit::Permit;
pub use refusal::Refusal;

#[cfg(feature = "embedded")]
#[doc(inline)]
pub use crate::{
    policy::{LoadOptions, Policy, PolicyError},
    secret::Secret,
    store::{DEFAULT_MAX_KEYS, Login, RedisConfig, TlsFiles},
};
