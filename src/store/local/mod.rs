//! What a replica decides without asking Redis.

pub(super) mod fallback;
pub(super) mod refusal_cache;
