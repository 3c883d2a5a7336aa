//! Decisions off the usual paths: where terms change under a count, records are damaged, amounts
//! are odd, finishes come late, or callers leave. Each file holds one kind of case, and calls weir
//! as its users do. `usage` is the helper that they share.

mod amounts;
mod attributes;
mod blocks;
mod changed_kinds;
mod changed_terms;
mod damaged_records;
mod departures;
mod fair_shares;
mod late_finishes;
mod real_clock;
mod renewals;
mod shared_limits;
mod usage;
mod waits;
