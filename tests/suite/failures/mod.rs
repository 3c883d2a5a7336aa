//! Redis's failures, on real servers and the real clock.
//!
//! `faults` breaks one node in each way that it can break, `outages` takes it away, `cluster` does
//! both to shards, and `topologies` covers the ways to reach Redis and its failover. They share the
//! policy and the helpers in `replica`.

mod cluster;
mod faults;
mod late_replies;
mod outages;
mod replica;
mod topologies;
