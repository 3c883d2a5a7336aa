//! Delays a shaped call on behalf of a gateway, which cannot wait by itself.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::time::sleep_until;

use super::instance::{Deadline, Limiter};
use crate::engine::{self, Decision, MaxWait, Request};
use crate::time::{Micros, micros};

impl Limiter {
    /// As [`Self::check`], but it answers when the call's turn has come. A call that cannot wait
    /// that long is refused, and so is one that finds too many others waiting.
    pub async fn check_and_hold<'p>(
        self: &'p Arc<Self>,
        request: &mut Request<'_>,
        deadline: Deadline,
    ) -> Decision<'p> {
        let started = Instant::now();
        let view = self.store.view();
        let time_left = deadline.map(|deadline| deadline.saturating_duration_since(started));
        request.max_wait = MaxWait::Waits(time_left.map_or(Micros::MAX, micros));
        let mut pending = self.with_context_of(&view, |context| engine::prepare(context, request));

        // The permit comes first, since a turn that the store has given cannot be handed back.
        let permit = pending.may_delay().then(|| self.replica.held.try_acquire());
        if let Some(Err(_)) = permit {
            request.max_wait = MaxWait::Waits(0);
            pending = self.with_context_of(&view, |context| engine::prepare(context, request));
        }
        self.decide(&mut pending, request, &view, deadline).await;
        let mut decision = pending.decision;
        self.count_decision(&decision, started.elapsed());
        if let Some(limit) = decision.skipped {
            self.replica.metrics.slots_skipped(&limit.name);
        }
        if decision.delay > 0 {
            Box::pin(self.hold(&mut decision, deadline)).await;
        }
        decision
    }

    async fn hold(self: &Arc<Self>, decision: &mut Decision<'_>, deadline: Deadline) {
        let turn = Instant::now() + Duration::from_micros(decision.delay);
        let until = deadline.map_or(turn, |deadline| deadline.min(turn));
        let mut undelivered = UndeliveredTicket {
            limiter: self,
            ticket: decision.ticket.take(),
        };
        sleep_until(until.into()).await;
        decision.ticket = undelivered.ticket.take();
    }
}

/// Finishes the ticket of a caller who leaves while it is held, which frees its slots.
struct UndeliveredTicket<'l> {
    limiter: &'l Arc<Limiter>,
    ticket: Option<String>,
}

impl Drop for UndeliveredTicket<'_> {
    fn drop(&mut self) {
        let Some(ticket) = self.ticket.take() else {
            return;
        };
        let Ok(runtime) = Handle::try_current() else {
            return;
        };
        let limiter = self.limiter.clone();
        runtime.spawn(async move {
            let nothing = Request::new(b"");
            // The store keeps a finish that fails, and sends it again.
            let _ = limiter.finish(ticket.as_bytes(), &nothing, None).await;
        });
    }
}
