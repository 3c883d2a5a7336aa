//! A limiter for the subcommands that try a policy without serving it.

use std::sync::Arc;

use super::result::CommandResult;
use crate::limiter::{Limiter, Replica};
use crate::policy::Policy;
use crate::secret::Secret;
use crate::store::{DEFAULT_MAX_KEYS, MemoryStore};
use crate::time::Clock;

/// It counts in memory from zero, and has none of the settings that are made at run time.
pub async fn offline_limiter(policy: Arc<Policy>, clock: Clock) -> CommandResult<Limiter> {
    let store = MemoryStore::new(Secret::random()?, clock, DEFAULT_MAX_KEYS);
    let limiter = Limiter::new(policy, Arc::new(store), Arc::new(Replica::new(0)?));
    limiter.follow_settings().await?;
    Ok(limiter)
}
