//! The edges. Each converts a call once, hands it to the limiter and spells the answer.

pub mod admin;
mod apps;
mod body;
mod envoy;
pub mod grpc;
mod headers;
pub mod http;
pub(crate) mod structs;
mod tree;

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;

use crate::engine::Patience;
use crate::limiter::Limiter;
use crate::time::{HOUR, MILLISECOND, Micros, SECOND};

/// Messages and services generated from proto/.
#[allow(clippy::all)]
pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/proto.rs"));
}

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
