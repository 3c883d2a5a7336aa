//! The edges. Each converts a call once, hands it to the limiter and spells the answer.

pub(crate) mod apps;
mod body;
mod headers;

#[cfg(feature = "server")]
pub mod admin;
#[cfg(feature = "server")]
mod envoy;
#[cfg(feature = "server")]
pub mod grpc;
#[cfg(feature = "server")]
pub mod http;
#[cfg(feature = "server")]
mod live;

use std::time::{Duration, Instant};

#[cfg(feature = "server")]
pub use live::Live;

use crate::engine::MaxWait;
use crate::limiter::Deadline;
use crate::time::{HOUR, MILLISECOND, Micros, SECOND};

/// The most bytes in a call. Envoy allows a request 60 KiB of headers.
pub const MAX_CALL_BYTES: usize = 1 << 20;

fn max_wait(max_delay_ms: Option<u64>) -> MaxWait {
    max_delay_ms.map_or(MaxWait::Waits(Micros::MAX), |most| {
        MaxWait::Queues(most.saturating_mul(MILLISECOND))
    })
}

/// A stale report must lapse by itself, so its life has a limit.
fn report_life(ttl_ms: Option<u64>) -> Micros {
    ttl_ms.map_or(10 * SECOND, |ttl| ttl.saturating_mul(MILLISECOND).min(HOUR))
}

/// When to answer a caller with this timeout, leaving time for the answer to travel.
pub fn deadline(timeout: Duration) -> Deadline {
    Instant::now().checked_add(timeout - (timeout / 4).min(Duration::from_millis(50)))
}

#[cfg(feature = "server")]
fn too_large() -> crate::engine::Invalid {
    crate::engine::Invalid(format!("a call has at most {MAX_CALL_BYTES} bytes"))
}
