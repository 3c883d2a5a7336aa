//! The calls that change counts without deciding anything. Unlike a check, each can fail.

use std::sync::Arc;

use super::failure::Failure;
use super::instance::{Deadline, Limiter};
use crate::engine::{
    self, Context, Coverage, Decision, Invalid, PendingSettlement, Request, Ticket,
};
use crate::policy::Share;
use crate::store::{Health, StoreError, Verdict, View};
use crate::telemetry::Series;
use crate::time::Micros;

#[derive(Debug)]
pub struct Finished<'p> {
    /// The ticket had been finished before, so nothing changed.
    pub repeated: bool,
    /// The names of the reported attributes that could not be read. Their estimates stay.
    pub ignored: Vec<String>,
    /// Where the caller now stands with the limits that were settled.
    pub decision: Decision<'p>,
}

impl Limiter {
    /// Frees a call's slots and corrects its amounts by the attributes of `report`.
    pub async fn finish(
        &self,
        ticket: &[u8],
        report: &Request<'_>,
        deadline: Deadline,
    ) -> Result<Finished<'_>, Failure> {
        let settled = self.settle(ticket, deadline, |context, ticket| {
            engine::prepare_finish(context, ticket, report)
        });
        let result = settled.await;
        self.tally.count(Series::Finish(match &result {
            Ok(finished) if finished.repeated => "repeated",
            Ok(_) => "finished",
            Err(failure) => failure.name(),
        }));
        result
    }

    /// Holds a call's slots, and keeps its ticket open, for as long again.
    pub async fn renew(&self, ticket: &[u8], deadline: Deadline) -> Result<(), Failure> {
        let result = match self.settle(ticket, deadline, engine::prepare_renewal).await {
            Ok(renewed) if renewed.repeated => Err(Failure::Closed),
            Ok(_) => Ok(()),
            Err(failure) => Err(failure),
        };
        self.tally.count(Series::Finish(match &result {
            Ok(()) => "renewed",
            Err(failure) => failure.name(),
        }));
        result
    }

    /// Follows the table in `engine/ticket.rs`.
    async fn settle<'p>(
        &'p self,
        ticket: &[u8],
        deadline: Deadline,
        prepare: impl FnOnce(Context<'p, '_>, &Ticket) -> PendingSettlement<'p>,
    ) -> Result<Finished<'p>, Failure> {
        let view = self.store.view();
        let ticket = self.open_ticket(ticket, &view)?;
        let mut pending = self.with_context_of(&view, |context| prepare(context, &ticket));
        let outcome = match ticket.fallback_replicas() {
            None => self.apply(pending.operation.clone(), deadline).await?,
            Some(replicas) if ticket.issuer() == self.replica.id => {
                let settlement = &pending.operation;
                self.store.settle_in_fallback(settlement, replicas)?
            }
            Some(_) => return Err(StoreError::Down.into()),
        };
        if outcome.verdict == Verdict::Expired {
            return Err(Failure::Expired);
        }
        let ignored = std::mem::take(&mut pending.ignored);
        let decision = pending.complete(&outcome);
        if outcome.is_admitted() {
            self.post_notices(&decision, &view);
            if !ignored.is_empty() {
                self.tally.count(Series::IgnoredReport);
            }
        }
        Ok(Finished {
            repeated: outcome.verdict == Verdict::Repeated,
            ignored,
            decision,
        })
    }

    fn open_ticket(&self, text: &[u8], view: &View) -> Result<Ticket, Failure> {
        match Ticket::open(text, view.secret) {
            Some(ticket) => Ok(ticket),
            None if self.store.health() == Health::Up => Err(Failure::Forged),
            // The ticket may be genuine, if this replica has not learnt the secret yet.
            None => Err(StoreError::Down.into()),
        }
    }

    /// Charges or refunds, as the request's intent says, the amounts that it gives.
    pub async fn amend(
        &self,
        request: &Request<'_>,
        deadline: Deadline,
    ) -> Result<Decision<'_>, Failure> {
        let view = self.store.view();
        let mut pending = self.with_context_of(&view, |context| engine::prepare(context, request));
        self.gaps.note(&pending.decision, request.domain);
        if let Some(refusal) = pending.decision.refusal {
            return Err(Invalid(refusal.detail.unwrap_or_default()).into());
        }
        if pending.decision.coverage < Coverage::CapacityOnly {
            let cause = "no limit of the domain counts any of these amounts for this caller";
            return Err(Invalid(cause.into()).into());
        }
        if let Some(operation) = pending.operation.take() {
            let outcome = self.apply(operation, deadline).await?;
            pending.complete(&outcome);
            self.post_notices(&pending.decision, &view);
        }
        Ok(pending.decision)
    }

    /// Sets the figure by which a `utilisation` limit sheds, for `life`.
    pub async fn report_utilisation(
        &self,
        request: &Request<'_>,
        limit: &str,
        utilisation: f64,
        life: Micros,
        deadline: Deadline,
    ) -> Result<(), Failure> {
        if !(0.0..=1.0).contains(&utilisation) {
            return Err(Invalid("utilisation is a number from 0 to 1".into()).into());
        }
        let share = Share((utilisation * f64::from(Share::ALL.0)).round() as u32);
        let operation = self.with_context(|context| {
            engine::utilisation_report(context, request, limit, share, life)
        })?;
        self.apply(Arc::new(operation), deadline).await?;
        Ok(())
    }
}
