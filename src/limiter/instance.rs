//! One policy on one store.

use std::sync::Arc;
use std::time::Instant;

use super::replica::Replica;
use crate::engine::{self, Context, Decision};
use crate::policy::Policy;
use crate::store::{Operation, Outcome, Store, StoreError, View};
use crate::telemetry::{Gaps, Series, Tally, Timer};

/// When the caller needs its answer, if it said.
pub type Deadline = Option<Instant>;

/// Counts live in the store, so a new policy is simply a new limiter.
pub struct Limiter {
    pub(super) policy: Arc<Policy>,
    pub(super) store: Arc<dyn Store>,
    pub(super) replica: Arc<Replica>,
    pub(super) gaps: Arc<Gaps>,
    pub(super) tally: Arc<Tally>,
}

impl Limiter {
    pub fn new(policy: Arc<Policy>, store: Arc<dyn Store>, replica: Arc<Replica>) -> Self {
        Self {
            gaps: replica.metrics.gaps_of(&policy),
            tally: replica.metrics.new_tally(policy.clone()),
            policy,
            store,
            replica,
        }
    }

    /// The same counts under other rules.
    pub fn with_policy(&self, policy: Arc<Policy>) -> Self {
        Self::new(policy, self.store.clone(), self.replica.clone())
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    pub fn store(&self) -> &dyn Store {
        &*self.store
    }

    pub fn replica(&self) -> &Replica {
        &self.replica
    }

    pub fn gaps(&self) -> &Gaps {
        &self.gaps
    }

    /// Lends `work` what the engine needs. The settings are locked meanwhile, so it must be brief.
    pub fn with_context<'p, T>(&'p self, work: impl FnOnce(Context<'p, '_>) -> T) -> T {
        self.with_context_of(&self.store.view(), work)
    }

    /// As [`Self::with_context`], for a call whose steps must all see the same secret.
    pub(super) fn with_context_of<'p, T>(
        &'p self,
        view: &View,
        work: impl FnOnce(Context<'p, '_>) -> T,
    ) -> T {
        let overrides = self.replica.overrides();
        work(Context {
            policy: &self.policy,
            overrides: &overrides,
            secret: view.secret,
            secret_is_provisional: view.secret_is_provisional,
            now: view.now,
        })
    }

    /// Takes an operation to the store, and counts the wait and any fault in the metrics.
    pub(crate) async fn apply(
        &self,
        operation: Arc<Operation>,
        deadline: Deadline,
    ) -> Result<Outcome, StoreError> {
        let asked = Instant::now();
        let result = self.store.apply(operation, deadline).await;
        let fault = match &result {
            Ok(outcome) if outcome.is_cached => {
                self.tally.count(Series::RepeatedRefusal);
                return result;
            }
            Ok(outcome) => outcome.fault,
            Err(error) => Some(*error),
        };
        self.tally.time(Timer::Store, asked.elapsed());
        if let Some(error) = fault {
            self.tally.count(Series::StoreError(error));
        }
        result
    }

    /// Queues the background work that an admitted operation sets off.
    pub(super) fn post_notices(&self, decision: &Decision, view: &View) {
        engine::notices(decision, view.replicas, |notice| self.replica.post(notice));
    }
}
