//! Applies groups of charges atomically, in memory or on Redis.

mod apply;
mod charge;
mod directory;
mod group;
mod local;
mod memory;
mod meter;
mod redis;

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;

pub use self::redis::{DEFAULT_PREFIX, Login, RedisConfig, RedisStore, TlsFiles};
use crate::secret::Secret;
use crate::time::Micros;
pub use charge::{
    Charge, ChargeClass, Claim, Formula, Key, MAX_AMOUNT, MAX_CHARGES, Meter, Mode, SHARDS,
    TICKETS_PER_LEDGER, Terms,
};
pub use directory::{Change, Consumer, Cursor, Directory, PAGE, Page};
pub use group::{Group, Outcome, Reading, Verdict};
pub use memory::{Counters, DEFAULT_MAX_KEYS, MemoryStore};

/// Raised whenever the name or the content of anything stored changes its meaning.
const FORMAT_VERSION: u32 = 1;

pub trait Store: Directory {
    /// What this replica knows of the store without asking it.
    fn view(&self) -> View;

    fn health(&self) -> Health;

    /// Whether the store is set to drop counts when it is full.
    fn may_evict(&self) -> bool {
        false
    }

    /// Finishes a call that this replica admitted by its share of the limits, as one of `weight`.
    fn correct_locally(&self, _group: &Group, _weight: u64) -> Result<Outcome, StoreError> {
        Err(StoreError::Down)
    }

    /// Applies the group, or gives up by the deadline. A group that may have been applied is
    /// never sent again.
    fn apply(
        &self,
        group: Arc<Group>,
        deadline: Option<Instant>,
    ) -> BoxFuture<'_, Result<Outcome, StoreError>>;
}

#[derive(Clone, Copy, Debug)]
pub struct View {
    /// An estimate of the store's time, good enough to find the calendar period.
    pub now: Micros,
    pub secret: Secret,
    /// The store has not been reached yet, and may turn out to have another.
    pub secret_is_provisional: bool,
    /// The replicas that shared the store when it last answered.
    pub replicas: u64,
    /// Whether keys on different shards cost separate round trips.
    pub sharded: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Up,
    Down(String),
    /// The other replicas use another secret, so this one would count under other keys.
    WrongSecret,
}

impl Health {
    pub fn fault(&self) -> Option<&str> {
        match self {
            Self::Up => None,
            Self::Down(cause) => Some(cause),
            Self::WrongSecret => Some("the other replicas use another secret"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum StoreError {
    #[error("the store is unreachable")]
    Down,
    #[error("the store did not answer in time")]
    Timeout,
    #[error("the call reached the store too late, and was not applied")]
    Late,
    #[error("the store was lost while it had the call")]
    Lost,
    #[error("too many calls are waiting for the store")]
    Overloaded,
    #[error("the store is full")]
    Full,
}
