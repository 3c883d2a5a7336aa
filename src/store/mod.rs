//! Applies groups of charges atomically, in memory or on Redis.

mod apply;
mod charge;
mod directory;
mod memory;
mod meter;
mod redis;

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;

pub use self::redis::{DEFAULT_PREFIX, DEFAULT_TIMEOUT, RedisConfig, RedisStore};
use crate::secret::Secret;
use crate::time::Micros;
pub use charge::{
    Charge, Claim, Group, Key, Link, MAX_AMOUNT, MAX_CHARGES, Meter, Mode, Outcome, Reading,
    TICKETS_PER_LEDGER, Terms, Verdict,
};
pub use directory::{Change, Consumer, Cursor, Directory, PAGE, Page};
pub use memory::{Counters, DEFAULT_MAX_KEYS, MemoryStore};

/// Raised whenever the name or the content of anything stored changes its meaning.
const FORMAT_VERSION: u32 = 1;

pub trait Store: Directory {
    /// What this replica knows of the store without asking it.
    fn view(&self) -> View;

    fn health(&self) -> Health;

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
    /// The replicas that shared the store when it last answered.
    pub replicas: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Up,
    Down(String),
    /// The other replicas use another secret, so this one would count under other keys.
    WrongSecret,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error("the store is unreachable")]
    Down,
    #[error("the store did not answer in time")]
    Timeout,
    #[error("too many calls are waiting for the store")]
    Overloaded,
    #[error("the store is full")]
    Full,
}
