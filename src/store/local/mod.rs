//! What a replica on Redis decides without asking it.
//!
//! The `refusal_cache` repeats Redis's last refusal to a caller who floods. The `fallback` decides
//! by this replica's share of each limit while Redis cannot answer, and the `backlog` holds what
//! Redis has missed until it can be told. Nothing here does any I/O.

pub(super) mod backlog;
pub(super) mod fallback;
pub(super) mod refusal_cache;
mod unconfirmed;
