//! The calls that follow a check. None of them decides anything, so each can fail.

use std::sync::Arc;

use super::{Deadline, Limiter};
use crate::engine::{self, Context, Coverage, Decision, Invalid, PendingDecision, Request, Ticket};
use crate::policy::Share;
use crate::store::{Health, StoreError, Verdict};
use crate::telemetry::Series;
use crate::time::Micros;

#[derive(Debug)]
pub struct Finished<'p> {
    /// The ticket had been finished before, so nothing changed.
    pub repeated: bool,
    /// Where the caller now stands with the limits that were settled.
    pub decision: Decision<'p>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("this is not a ticket that weir issued")]
    Forged,
    #[error("the ticket has expired; its slots are free and its estimates stay charged")]
    Expired,
    #[error("the ticket was already finished")]
    Closed,
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Failure {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Invalid(_) => "invalid",
            Self::Forged => "forged",
            Self::Expired => "expired",
            Self::Closed => "closed",
            Self::Store(_) => "store_failure",
        }
    }
}

impl Limiter {
    /// Frees a call's slots and corrects its amounts by the attributes of `report`.
    pub async fn finish(
        &self,
        ticket: &[u8],
        report: &Request<'_>,
        deadline: Deadline,
    ) -> Result<Finished<'_>, Failure> {
        let finished = self
            .redeem(ticket, deadline, |context, ticket| {
                engine::settlement(context, ticket, report)
            })
            .await;
        let result = finished.as_ref().map(|finished| {
            if finished.repeated {
                "repeated"
            } else {
                "finished"
            }
        });
        self.tally
            .count(Series::Finish(result.unwrap_or_else(Failure::name)));
        finished
    }

    /// Holds a call's slots, and keeps its ticket open, for as long again.
    pub async fn renew(&self, ticket: &[u8], deadline: Deadline) -> Result<(), Failure> {
        let renewed = self
            .redeem(ticket, deadline, |context, ticket| {
                Ok(engine::renewal(context, ticket))
            })
            .await;
        let renewed = renewed.and_then(|renewed| {
            if renewed.repeated {
                Err(Failure::Closed)
            } else {
                Ok(())
            }
        });
        self.tally.count(Series::Finish(
            renewed.as_ref().map_or_else(Failure::name, |()| "renewed"),
        ));
        renewed
    }

    async fn redeem<'p>(
        &'p self,
        ticket: &[u8],
        deadline: Deadline,
        plan: impl FnOnce(Context<'p, '_>, &Ticket) -> Result<PendingDecision<'p>, Invalid>,
    ) -> Result<Finished<'p>, Failure> {
        let view = self.store.view();
        let ticket = match Ticket::open(ticket, view.secret) {
            Some(ticket) => ticket,
            None if self.store.health() == Health::Up => return Err(Failure::Forged),
            // This replica may not have learnt the secret yet.
            None => return Err(StoreError::Down.into()),
        };
        let PendingDecision {
            mut decision,
            group,
            ..
        } = self.consult(&view, |context| plan(context, &ticket))?;
        let outcome = match ticket.local_weight {
            None => self.apply(Arc::new(group), deadline).await?,
            Some(weight) if ticket.serial.issuer == self.replica.id => {
                self.store.correct_locally(&group, weight)?
            }
            Some(_) => return Err(StoreError::Down.into()),
        };
        if outcome.verdict == Verdict::Expired {
            return Err(Failure::Expired);
        }
        engine::read_statuses(&mut decision, &outcome);
        if outcome.verdict == Verdict::Admitted {
            self.post_notices(&decision, &view);
        }
        Ok(Finished {
            repeated: outcome.verdict == Verdict::Repeated,
            decision,
        })
    }

    /// Charges or refunds, as the request's intent says, the amounts that it gives.
    pub async fn amend(
        &self,
        request: &Request<'_>,
        deadline: Deadline,
    ) -> Result<Decision<'_>, Failure> {
        let PendingDecision {
            mut decision,
            group,
            ..
        } = self.consult(&self.store.view(), |context| {
            engine::prepare(context, request)
        });
        self.gaps.note(&decision, request.domain);
        if let Some(refusal) = decision.refusal {
            return Err(Invalid(refusal.detail.unwrap_or_default()).into());
        }
        if decision.coverage < Coverage::CapacityOnly {
            return Err(Invalid(
                "no limit of the domain counts any of these amounts for this caller".into(),
            )
            .into());
        }
        if !group.charges.is_empty() {
            engine::read_statuses(&mut decision, &self.apply(Arc::new(group), deadline).await?);
            self.post_notices(&decision, &self.store.view());
        }
        Ok(decision)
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
        let group = self.consult(&self.store.view(), |context| {
            engine::report(context, request, limit, share, life)
        })?;
        self.apply(Arc::new(group), deadline).await?;
        Ok(())
    }
}
