//! The one path from a call through the engine and the store to its decision.

mod account;
mod activity;
mod finish;
mod hold;
mod replica;
mod sync;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use finish::Failure;
pub use replica::{DEFAULT_MAX_HELD, Replica};
pub use sync::TENDING_PERIOD;

use crate::engine::{self, Context, Decision, Invalid, PendingDecision, Request, Ticket};
use crate::policy::Policy;
use crate::store::{Group, Outcome, Store, StoreError, View};
use crate::telemetry::{Gaps, Series, Tally, Timer};

/// When the caller needs its answer, if it said.
pub type Deadline = Option<Instant>;

/// One policy on one store. Counts live in the store, so a new policy is a new limiter.
pub struct Limiter {
    policy: Arc<Policy>,
    store: Arc<dyn Store>,
    replica: Arc<Replica>,
    gaps: Arc<Gaps>,
    tally: Arc<Tally>,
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

    /// Decides a call and charges it. If the store fails, the route's `on_failure` decides.
    pub async fn check(&self, request: &Request<'_>, deadline: Deadline) -> Decision<'_> {
        let (started, view) = (Instant::now(), self.store.view());
        let mut plan = self.consult(&view, |context| engine::prepare(context, request));
        self.decide(&mut plan, request, &view, started, deadline)
            .await;
        plan.decision
    }

    /// Refuses a call that an edge could not read.
    pub fn refuse(&self, cause: Invalid) -> Decision<'_> {
        let decision = Decision::invalid(cause);
        self.count(Series::of(&decision), Duration::ZERO);
        decision
    }

    fn consult<'p, T>(&'p self, view: &View, work: impl FnOnce(Context<'p, '_>) -> T) -> T {
        let overrides = self.replica.overrides();
        work(Context {
            policy: &self.policy,
            overrides: &overrides,
            secret: view.secret,
            secret_is_provisional: view.secret_is_provisional,
            now: view.now,
        })
    }

    /// Completes the plan's decision.
    async fn decide(
        &self,
        plan: &mut PendingDecision<'_>,
        request: &Request<'_>,
        view: &View,
        started: Instant,
        deadline: Deadline,
    ) {
        self.gaps.note(&plan.decision, request.domain);
        if let Some(trial) = &plan.trial {
            self.gaps.note(&trial.decision, request.domain);
        }
        if self.charge(plan, deadline).await.is_err() {
            engine::unavailable(&mut plan.decision);
        }
        let decision = &mut plan.decision;
        if decision.is_allowed() {
            self.post_notices(decision, view);
            // Observed limits have a group of their own, so they count just as they would if enforced.
            if let Some(mut trial) = plan.trial.take().filter(|_| !decision.degraded)
                && self.charge(&mut trial, deadline).await.is_ok()
            {
                decision.absorb(trial.decision);
            }
            let ticket = Ticket::issue(decision, view.replicas, |shard| {
                self.replica
                    .next_serial(if view.sharded { shard } else { 0 })
            });
            decision.ticket = ticket.and_then(|ticket| ticket.seal(view.secret));
        }
        self.watch(decision, request, view);
        self.count(Series::of(decision), started.elapsed());
    }

    async fn charge(
        &self,
        plan: &mut PendingDecision<'_>,
        deadline: Deadline,
    ) -> Result<(), StoreError> {
        if !plan.group.charges.is_empty() {
            let group = Arc::new(std::mem::take(&mut plan.group));
            let outcome = self.apply(group.clone(), deadline).await?;
            engine::decide(&mut plan.decision, &group, &outcome);
        }
        Ok(())
    }

    /// Sends charges to the store, and counts the wait and any fault in the metrics.
    pub(crate) async fn apply(
        &self,
        group: Arc<Group>,
        deadline: Deadline,
    ) -> Result<Outcome, StoreError> {
        let asked = Instant::now();
        let outcome = self.store.apply(group, deadline).await;
        match &outcome {
            Ok(outcome) if outcome.is_repeated => self.tally.count(Series::RepeatedRefusal),
            _ => self.tally.time(Timer::Store, asked.elapsed()),
        }
        if let Err(error)
        | Ok(Outcome {
            fault: Some(error), ..
        }) = outcome
        {
            self.tally.count(Series::StoreError(error));
        }
        outcome
    }

    fn count(&self, decision: Series, took: Duration) {
        self.tally.count(decision);
        self.tally.time(Timer::Decision, took);
    }

    fn post_notices(&self, decision: &Decision, view: &View) {
        engine::notices(decision, view.replicas, |notice| self.replica.post(notice));
    }
}
