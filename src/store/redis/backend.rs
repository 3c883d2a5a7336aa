//! One replica's use of Redis.
//!
//! Each worker thread starts a [`RedisStore`](super::RedisStore) of its own, with its own
//! connections. Stores that are started from clones of one [`RedisBackend`] are one replica: they
//! share its id, its fallback and its backlog.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;

use super::config::RedisConfig;
use super::dial::check_files;
use crate::secret::SecretOffer;
use crate::store::interface::Health;
use crate::store::local::fallback::Fallback;
use crate::store::local::refusal_cache::Refunds;
use crate::time::Clock;

/// Gives the addresses of a host name.
pub type Resolver = Arc<dyn Fn(&str) -> Vec<IpAddr> + Send + Sync>;

#[derive(Clone)]
pub struct RedisBackend {
    pub config: RedisConfig,
    pub time: TimeSource,
    /// None for the system's name look-up.
    pub resolver: Option<Resolver>,
    pub(super) replica: Arc<ReplicaState>,
}

/// Whose clock the counters go by.
#[derive(Clone)]
pub enum TimeSource {
    /// Redis's. The replica's own clock serves only until Redis has first told its time.
    Redis { own_clock: Clock },
    /// This one, which is sent along with every batch. It lets a test move time.
    Imposed(Clock),
}

impl TimeSource {
    pub(super) fn imposed(&self) -> Option<&Clock> {
        match self {
            Self::Redis { .. } => None,
            Self::Imposed(clock) => Some(clock),
        }
    }

    pub(super) fn own_clock(&self) -> &Clock {
        match self {
            Self::Redis { own_clock: clock } | Self::Imposed(clock) => clock,
        }
    }
}

pub(super) struct ReplicaState {
    /// Tells this replica's heartbeat from the others'.
    pub id: u64,
    pub secret_offer: SecretOffer,
    pub fallback: Fallback,
    pub refunds: Arc<Refunds>,
    /// The health that any of the replica's stores last logged, so that only one logs a change.
    pub logged_health: Mutex<Option<Health>>,
}

impl RedisBackend {
    /// Checks the config, and reads the files that it names. It does not connect yet.
    pub fn new(config: RedisConfig) -> io::Result<Self> {
        if config.prefix.contains(['{', '}']) {
            let cause = "a key prefix with braces would put all keys on one shard";
            return Err(io::Error::other(cause));
        }
        check_files(&config).map_err(io::Error::other)?;
        let replica = ReplicaState {
            id: getrandom::u64().map_err(io::Error::other)?,
            secret_offer: SecretOffer::new(config.secret)?,
            fallback: Fallback::new(config.max_keys),
            refunds: Arc::default(),
            logged_health: Mutex::default(),
        };
        Ok(Self {
            config,
            time: TimeSource::Redis {
                own_clock: Clock::system(),
            },
            resolver: None,
            replica: Arc::new(replica),
        })
    }
}
