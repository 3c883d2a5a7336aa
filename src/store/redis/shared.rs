//! What one store shares with the tasks that drive its connections.

use tokio::sync::Notify;

use super::backend::RedisBackend;
use super::config::RedisConfig;
use super::names::Names;
use crate::store::local::fallback::Fallback;

pub struct Shared {
    pub backend: RedisBackend,
    pub names: Names,
    /// A connection rings this when its node fails or redirects, to have the nodes looked for again.
    pub trouble: Notify,
}

impl Shared {
    pub fn new(backend: RedisBackend) -> Self {
        Self {
            names: Names::new(&backend.config.prefix),
            backend,
            trouble: Notify::new(),
        }
    }

    pub fn config(&self) -> &RedisConfig {
        &self.backend.config
    }

    pub fn fallback(&self) -> &Fallback {
        &self.backend.replica.fallback
    }
}
