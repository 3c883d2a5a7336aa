//! The one path from a call through the engine and the store to its decision.

mod account;
mod finish;
mod hold;
mod replica;
mod steward;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use finish::{Failure, Finished};
pub use replica::{Bounds, DEFAULT_MAX_HELD, Replica};

use crate::engine::{self, Context, Decision, Invalid, Plan, Request, Ticket};
use crate::policy::{OnFailure, Policy};
use crate::store::{Group, Meter, Outcome, Store, StoreError, View};
use crate::telemetry::DecisionCounters;
use crate::time::SECOND;

/// When the caller needs its answer, if it said.
pub type Deadline = Option<Instant>;

/// One policy on one store. Counts live in the store, so a new policy is a new limiter.
pub struct Limiter {
    policy: Arc<Policy>,
    store: Arc<dyn Store>,
    replica: Arc<Replica>,
    counters: DecisionCounters,
}

impl Limiter {
    pub fn new(policy: Arc<Policy>, store: Arc<dyn Store>, replica: Arc<Replica>) -> Self {
        Self { policy, store, replica, counters: DecisionCounters::default() }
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

    /// Decides a call and charges it. If the store fails, the route's `on_failure` decides.
    pub async fn check(&self, request: &Request<'_>, deadline: Deadline) -> Decision<'_> {
        let (started, view) = (Instant::now(), self.store.view());
        let plan = self.consult(&view, |context| engine::plan(context, request));
        self.decide(plan, &view, started, deadline).await
    }

    /// Refuses a call that an edge could not read.
    pub fn refuse(&self, cause: Invalid) -> Decision<'_> {
        let decision = Decision::invalid(cause);
        self.counters.count(&self.replica.metrics, &decision, Duration::ZERO);
        decision
    }

    fn consult<'p, T>(&'p self, view: &View, work: impl FnOnce(Context<'p, '_>) -> T) -> T {
        let overrides = self.replica.overrides.read();
        work(Context {
            policy: &self.policy,
            overrides: &overrides,
            secret: view.secret,
            now: view.now,
        })
    }

    async fn decide<'p>(
        &self,
        plan: Plan<'p>,
        view: &View,
        started: Instant,
        deadline: Deadline,
    ) -> Decision<'p> {
        let Plan { mut decision, group } = plan;
        if !group.charges.is_empty() {
            let group = Arc::new(group);
            let mut outcome = self.apply(group.clone(), deadline).await;
            decision.degraded = outcome.is_err();
            if decision.degraded
                && decision.route.is_some_and(|route| route.on_failure == OnFailure::Allow)
            {
                outcome =
                    self.apply_locally(&with_brief_slots(&group, view.replicas), view.replicas);
            }
            match outcome {
                Ok(outcome) => engine::decide(&mut decision, &group, &outcome),
                Err(_) => engine::unavailable(&mut decision),
            }
            if decision.is_allowed() {
                self.post_notices(&decision);
                let ticket = Ticket::issue(&decision, view.replicas, || self.replica.next_serial());
                decision.ticket = ticket.and_then(|ticket| ticket.seal(view.secret));
            }
        }
        self.counters.count(&self.replica.metrics, &decision, started.elapsed());
        decision
    }

    async fn apply(&self, group: Arc<Group>, deadline: Deadline) -> Result<Outcome, StoreError> {
        let asked = Instant::now();
        let outcome = self.store.apply(group, deadline).await;
        self.replica.metrics.store_answered(asked.elapsed(), outcome.as_ref().err().copied());
        outcome
    }

    fn post_notices(&self, decision: &Decision) {
        if !decision.degraded {
            engine::notices(decision, |notice| self.replica.post(notice));
        }
    }

    fn apply_locally(&self, group: &Group, weight: u64) -> Result<Outcome, StoreError> {
        self.replica.fallback.apply(group, weight.max(1), || self.store.view().now)
    }
}

/// Without the store, a finish that reaches another replica cannot free a slot. So where there are
/// others, slots lapse quickly instead of filling up with calls that ended long ago.
fn with_brief_slots(group: &Group, replicas: u64) -> Group {
    let mut group = group.clone();
    for charge in group.charges.iter_mut().filter(|_| replicas > 1) {
        if let Meter::Slots { hold } = &mut charge.terms.meter {
            *hold = SECOND.min(*hold);
        }
    }
    group
}
