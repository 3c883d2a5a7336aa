//! Where a replica keeps its counts.

use std::sync::Arc;
use std::time::Duration;

use crate::store::{MemoryStore, RedisBackend, RedisStore, Store};

/// No caller waits for the admin port or for background work, so Redis may take this long there.
const CONTROL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub enum Backend {
    Memory(Arc<MemoryStore>),
    Redis(Box<RedisBackend>),
}

impl Backend {
    /// A store on Redis gets new connections, which the calling runtime drives.
    pub async fn open(&self) -> Arc<dyn Store> {
        match self {
            Self::Memory(store) => store.clone(),
            Self::Redis(redis) => Arc::new(RedisStore::start(*redis.clone()).await),
        }
    }

    /// The same store, as the admin port and the background work use it.
    pub(super) fn for_control(mut self) -> Self {
        if let Self::Redis(redis) = &mut self {
            redis.config.timeout = redis.config.timeout.max(CONTROL_TIMEOUT);
        }
        self
    }
}
