//! The limiter in the caller's own process.

use std::io;
use std::sync::{Arc, Weak};

use super::handle::Client;
use super::transport::Backend;
use crate::limiter::{Limiter, Replica, SYNC_PERIOD};
use crate::policy::Policy;
use crate::secret::Secret;
use crate::store::{DEFAULT_MAX_KEYS, MemoryStore, RedisBackend, RedisConfig, RedisStore, Store};
use crate::time::Clock;

impl Client {
    /// Decides in this process, by the policy's domain of this name. On Redis it is one more
    /// replica, and shares counts, overrides and keys with any others. Otherwise it counts in memory.
    pub async fn embedded(
        policy: Policy,
        domain: &str,
        redis: Option<RedisConfig>,
    ) -> io::Result<Self> {
        policy.find_domain(domain).map_err(io::Error::other)?;
        let store: Arc<dyn Store> = match redis {
            Some(config) => Arc::new(RedisStore::start(RedisBackend::new(config)?).await),
            None => Arc::new(MemoryStore::new(
                Secret::random()?,
                Clock::system(),
                DEFAULT_MAX_KEYS,
            )),
        };
        let limiter = Arc::new(Limiter::new(
            Arc::new(policy),
            store,
            Arc::new(Replica::new(0)?),
        ));
        limiter.sync().await;
        tokio::spawn(keep_in_sync(Arc::downgrade(&limiter)));
        Ok(Self::new(Backend::Embedded(limiter), domain))
    }
}

/// Does the background work of a replica, until the last client and permit have been dropped.
async fn keep_in_sync(limiter: Weak<Limiter>) {
    while let Some(limiter) = limiter.upgrade() {
        for event in limiter.sync().await {
            tracing::info!(?event, "event");
        }
        tokio::time::sleep(SYNC_PERIOD).await;
    }
}
