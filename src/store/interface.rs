//! What the limiter asks of any store.

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;

use super::activity::ActivityStore;
use super::consumers::ConsumerStore;
use super::error::StoreError;
use super::operation::Operation;
use super::outcome::Outcome;
use super::settings::SettingsStore;
use crate::secret::Secret;
use crate::time::EstimatedTime;

pub trait Store: Send + Sync {
    /// What this replica knows of the store without asking it.
    fn view(&self) -> View;

    fn health(&self) -> Health;

    /// Whether the store is set to drop counts when it is full.
    fn may_evict(&self) -> bool;

    /// Applies the operation, or gives up by the deadline.
    fn apply(
        &self,
        operation: Arc<Operation>,
        deadline: Option<Instant>,
    ) -> BoxFuture<'_, Result<Outcome, StoreError>>;

    /// Applies a correction that nobody waits for, within a moment.
    fn correct_later(&self, correction: Operation);

    /// Settles a call that this replica's fallback admitted, when it stood for `replicas` of them.
    fn settle_in_fallback(
        &self,
        settlement: &Operation,
        replicas: u64,
    ) -> Result<Outcome, StoreError>;

    /// Makes what this process alone has counted outlast it, as far as the store can.
    fn flush(&self) -> BoxFuture<'_, Result<(), StoreError>>;

    fn settings(&self) -> &dyn SettingsStore;

    fn consumers(&self) -> &dyn ConsumerStore;

    /// None if the store has only one replica.
    fn activity(&self) -> Option<&dyn ActivityStore>;
}

#[derive(Clone, Copy, Debug)]
pub struct View {
    pub now: EstimatedTime,
    pub secret: Secret,
    /// The store has not been reached yet, and may turn out to have another secret.
    pub secret_is_provisional: bool,
    /// How many replicas shared the store when it last answered.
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
