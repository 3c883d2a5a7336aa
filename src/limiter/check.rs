//! Decides a call.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::instance::{Deadline, Limiter};
use crate::engine::{self, Decision, Invalid, PendingDecision, Request, Ticket};
use crate::store::{Operation, Outcome, Store, Undo, View};
use crate::telemetry::{Series, Timer};

impl Limiter {
    /// Decides a call and charges it. If the store fails, the route's `on_failure` decides.
    pub async fn check(&self, request: &Request<'_>, deadline: Deadline) -> Decision<'_> {
        let started = Instant::now();
        let view = self.store.view();
        let mut pending = self.with_context_of(&view, |context| engine::prepare(context, request));
        self.decide(&mut pending, request, &view, deadline).await;
        self.count_decision(&pending.decision, started.elapsed());
        pending.decision
    }

    /// Refuses a call that an edge could not read.
    pub fn refuse(&self, cause: Invalid) -> Decision<'_> {
        let decision = Decision::invalid(cause);
        self.count_decision(&decision, Duration::ZERO);
        decision
    }

    /// Asks the store about the enforced limits and then the observed ones, and issues the ticket.
    pub(super) async fn decide<'p>(
        &self,
        pending: &mut PendingDecision<'p>,
        request: &Request<'_>,
        view: &View,
        deadline: Deadline,
    ) {
        self.gaps.note(&pending.decision, request.domain);
        if let Some(observed) = &pending.observed {
            self.gaps.note(&observed.decision, request.domain);
        }

        let mut slots = SlotsWithoutTicket {
            store: &*self.store,
            check: None,
        };
        if let Some(operation) = pending.operation.take() {
            match self.apply(operation.clone(), deadline).await {
                Ok(outcome) => {
                    pending.complete(&outcome);
                    slots.check = Some((operation, outcome));
                }
                Err(_) => pending.fail_closed(),
            }
        }

        let decision = &mut pending.decision;
        if decision.is_allowed() {
            self.post_notices(decision, view);
            // A store that has just failed is not asked again for limits that decide nothing.
            if let Some(observed) = pending.observed.take().filter(|_| !decision.degraded) {
                Box::pin(self.observe(observed, decision, deadline)).await;
            }
            decision.ticket = self.issue_ticket(decision, view);
        }
        slots.check = None;
        self.note_activity(decision, request, view);
    }

    async fn observe<'p>(
        &self,
        mut observed: Box<PendingDecision<'p>>,
        decision: &mut Decision<'p>,
        deadline: Deadline,
    ) {
        if let Some(operation) = observed.operation.take() {
            let Ok(outcome) = self.apply(operation, deadline).await else {
                return;
            };
            observed.complete(&outcome);
        }
        decision.add_observed(observed.decision);
    }

    fn issue_ticket(&self, decision: &Decision, view: &View) -> Option<String> {
        let ticket = Ticket::issue(decision, view.replicas, |shard| {
            // On a single node, one run of numbers fills the ledgers soonest.
            let shard = if view.sharded { shard } else { 0 };
            self.replica.next_serial(shard)
        })?;
        ticket.seal(view.secret)
    }

    pub(super) fn count_decision(&self, decision: &Decision, took: Duration) {
        self.tally.count(Series::of(decision));
        self.tally.time(Timer::Decision, took);
    }
}

/// Returns a check's slots if its caller leaves, and the decision is dropped, between the store's
/// answer and the ticket.
struct SlotsWithoutTicket<'s> {
    store: &'s dyn Store,
    check: Option<(Arc<Operation>, Outcome)>,
}

impl Drop for SlotsWithoutTicket<'_> {
    fn drop(&mut self) {
        if let Some((operation, outcome)) = &self.check
            && let Some(correction) = operation.undo(outcome, Undo::Slots)
        {
            self.store.correct_later(correction);
        }
    }
}
