//! Delays a shaped call on behalf of a gateway, which cannot wait by itself.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Deadline, Limiter};
use crate::engine::{self, Decision, MaxWait, Request};
use crate::time::{Micros, micros};

impl Limiter {
    /// As [`Self::check`], but it answers when the call's turn has come. A call that cannot wait
    /// that long, or finds no seat to wait on, is refused.
    pub async fn check_and_hold<'p>(
        self: &'p Arc<Self>,
        request: &mut Request<'_>,
        deadline: Deadline,
    ) -> Decision<'p> {
        let (started, view) = (Instant::now(), self.store.view());
        let time_left =
            deadline.map(|deadline| micros(deadline.saturating_duration_since(started)));
        request.max_wait = MaxWait::Waits(time_left.unwrap_or(Micros::MAX));
        let mut plan = self.consult(&view, |context| engine::prepare(context, request));

        let seat = plan.may_delay().then(|| self.replica.seats.try_acquire());
        if let Some(Err(_)) = seat {
            request.max_wait = MaxWait::Waits(0);
            plan = self.consult(&view, |context| engine::prepare(context, request));
        }
        self.decide(&mut plan, request, &view, started, deadline)
            .await;
        if let Some(limit) = plan.decision.skipped {
            self.replica.metrics.slots_skipped(&limit.name);
        }
        if plan.decision.delay > 0 {
            Box::pin(self.hold(&mut plan.decision, deadline)).await;
        }
        plan.decision
    }

    async fn hold(self: &Arc<Self>, decision: &mut Decision<'_>, deadline: Deadline) {
        let turn = Instant::now() + Duration::from_micros(decision.delay);
        let mut waiting = Unclaimed {
            limiter: self,
            ticket: decision.ticket.take(),
        };
        tokio::time::sleep_until(deadline.map_or(turn, |deadline| deadline.min(turn)).into()).await;
        decision.ticket = waiting.ticket.take();
    }
}

/// Finishes the ticket of a caller who left before getting it, which frees its slots.
struct Unclaimed<'l> {
    limiter: &'l Arc<Limiter>,
    ticket: Option<String>,
}

impl Drop for Unclaimed<'_> {
    fn drop(&mut self) {
        if let (Some(ticket), Ok(runtime)) =
            (self.ticket.take(), tokio::runtime::Handle::try_current())
        {
            let limiter = self.limiter.clone();
            runtime.spawn(async move {
                limiter
                    .finish(ticket.as_bytes(), &Request::new(b""), None)
                    .await
                    .is_ok()
            });
        }
    }
}
