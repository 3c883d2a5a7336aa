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
pub(crate) mod structs;
#[cfg(feature = "server")]
mod tree;

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;

use crate::engine::Patience;
use crate::limiter::{Deadline, Limiter};
use crate::time::{HOUR, MILLISECOND, Micros, SECOND};

/// The most bytes in a call. Envoy allows a request 60 KiB of headers.
pub const MAX_CALL_BYTES: usize = 1 << 20;

/// A limiter that a new policy can replace between calls.
pub type Live = Arc<ArcSwap<Limiter>>;

fn patience(max_delay_ms: Option<u64>) -> Patience {
    max_delay_ms.map_or(Patience::Waits(Micros::MAX), |most| {
        Patience::Queues(most.saturating_mul(MILLISECOND))
    })
}

/// A stale report must lapse by itself, so its life has a limit.
fn report_life(ttl_ms: Option<u64>) -> Micros {
    ttl_ms.map_or(10 * SECOND, |ttl| ttl.saturating_mul(MILLISECOND).min(HOUR))
}

/// The part of a caller's timeout that weir may use, leaving time for the answer to travel.
fn usable(timeout: Duration) -> Duration {
    timeout - (timeout / 4).min(Duration::from_millis(50))
}

/// When to answer a caller who sent `grpc-timeout`.
fn deadline<T>(call: &tonic::Request<T>) -> Deadline {
    let (unit, digits) = call.metadata().get("grpc-timeout")?.as_bytes().split_last()?;
    let count: u32 = str::from_utf8(digits).ok()?.parse().ok()?;
    let unit = match unit {
        b'n' => Duration::from_nanos(1),
        b'u' => Duration::from_micros(1),
        b'm' => Duration::from_millis(1),
        b'S' => Duration::from_secs(1),
        b'M' => Duration::from_secs(60),
        b'H' => Duration::from_secs(3600),
        _ => return None,
    };
    Instant::now().checked_add(usable(unit * count))
}
