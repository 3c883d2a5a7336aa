//! The limiter in the caller's own process.

use std::io;
use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;

use super::{Client, Transport};
use crate::api::apps::AppEdge;
use crate::limiter::{Limiter, Replica, TENDING_PERIOD};
use crate::policy::Policy;
use crate::secret::Secret;
use crate::store::{DEFAULT_MAX_KEYS, MemoryStore, RedisConfig, RedisStore, Store};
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
            Some(config) => Arc::new(RedisStore::start(config).await),
            None => {
                Arc::new(MemoryStore::new(Secret::random()?, Clock::system(), DEFAULT_MAX_KEYS))
            }
        };
        let limiter = Limiter::new(Arc::new(policy), store, Arc::new(Replica::new(0)?));
        limiter.tend().await;
        let edge = Arc::new(AppEdge(Arc::new(ArcSwap::from_pointee(limiter))));
        tokio::spawn(keep_tending(Arc::downgrade(&edge)));
        Ok(Self::new(Transport::Embedded(edge), domain))
    }
}

async fn keep_tending(edge: Weak<AppEdge>) {
    while let Some(limiter) = edge.upgrade().map(|edge| edge.0.load_full()) {
        limiter.tend().await.iter().for_each(|event| tracing::info!(?event, "event"));
        limiter.replica().metrics.tidy();
        tokio::time::sleep(TENDING_PERIOD).await;
    }
}
