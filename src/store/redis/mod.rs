//! Counters in Redis, shared by all replicas.
//!
//! An operation travels down this list, and its outcome comes back up:
//!
//! | File | Job |
//! |---|---|
//! | `store` | Implements [`Store`](super::Store), and asks the refusal cache first |
//! | `cross_shard` | On a cluster, splits an operation whose keys lie on several shards |
//! | `reconcile` | Falls back if Redis does not answer in time, and puts the counts right afterwards |
//! | `nodes` | Picks the connection for the shard, and waits for the answer until the deadline |
//! | `connection` | Gathers the operations that wait for one node into batches, and sends them |
//! | `batch`, `encode` | Pack a batch into one call of `charge.lua` |
//! | `reply` | Turns the script's reply into outcomes |
//!
//! In the background, `topology` keeps a connection to each node that `discovery` finds, and
//! `heartbeat` agrees on the secret with the other replicas and counts them. `directory` holds the
//! settings, consumers and activity. `config` is what the operator gives, and `backend` adds what
//! all of a process's worker threads share.

mod backend;
mod batch;
mod clock;
mod config;
mod connection;
mod cross_shard;
mod dial;
mod directory;
mod discovery;
mod encode;
mod heartbeat;
mod names;
mod node;
mod nodes;
mod reconcile;
mod reply;
mod script;
mod shared;
mod store;
mod topology;

pub use backend::{RedisBackend, Resolver, TimeSource};
pub use config::{DEFAULT_PREFIX, Login, RedisConfig, TlsFiles};
pub use store::RedisStore;
