//! Notes who calls and who is refused, and shares that with the other replicas.

use super::instance::Limiter;
use crate::engine::{CallerId, Cause, Decision, Event, FirstRefusalMark, Refusal, Request};
use crate::policy::Kind;
use crate::store::{StoreError, View};
use crate::telemetry::{Row, Series, Summary, Topic};

/// In each round. This bounds the records that a spray of invented tenants can leave in the store.
const MAX_NEWLY_REFUSED: usize = 4;
const MAX_KNOWN_REFUSED: usize = 10_000;

impl Limiter {
    pub(super) fn note_activity(&self, decision: &Decision, request: &Request, view: &View) {
        #[cfg(feature = "server")]
        crate::telemetry::describe_span(decision);
        let (Some(domain), Some(route)) = (decision.domain, decision.route) else {
            return;
        };
        if let Some(series) = Series::of_observed(decision) {
            self.tally.count(series);
        }
        let (topic, refusal) = match (&decision.refusal, decision.would_refuse.as_deref()) {
            (Some(refusal), _) => (Topic::Refused, Some(refusal)),
            (None, Some(refusal)) => (Topic::WouldRefuse, Some(refusal)),
            (None, None) => (Topic::Calls, None),
        };
        // Only a sample of the calls is noted, each standing for `weight` of them.
        let Some(weight) = self.replica.activity.draw(topic) else {
            return;
        };

        let caller = self.with_context_of(view, |context| CallerId::of_request(context, request));
        let label = match &caller {
            Some(caller) => caller.label(view.secret),
            None => "(unknown)".to_owned(),
        };
        let mut rows = Vec::new();
        let mut add_row = |topic, subject: &str, detail: &str, figure| {
            let row = Row {
                topic,
                domain: domain.name.clone(),
                subject: subject.into(),
                detail: detail.into(),
            };
            rows.push((row, figure));
        };
        add_row(Topic::Decisions, &route.name, decision.result(), weight);
        add_row(Topic::Calls, &label, "", weight);
        if let Some(refusal) = refusal {
            add_row(topic, &label, refused_by(refusal), weight);
            if is_callers_fault(decision) && caller.is_some_and(|caller| caller.is_named_tenant()) {
                add_row(Topic::RefusedTenant, &label, refused_by(refusal), weight);
            }
        }
        for status in decision.statuses() {
            if status.allowance.kind == Kind::Utilisation {
                add_row(Topic::Utilisation, &status.limit.name, "", status.used);
            }
        }
        self.replica.activity.note(topic, rows);
    }

    /// The last minute of every replica. If the store fails, it is only this one's, with the error.
    pub async fn activity(&self) -> (Summary, Option<StoreError>) {
        let mut summary = self.replica.activity.summary();
        let Some(shared) = self.store.activity() else {
            return (summary, None);
        };
        let summaries = match shared.summaries().await {
            Ok(summaries) => summaries,
            Err(error) => return (summary, Some(error)),
        };
        for (replica, json) in summaries {
            if replica != self.replica.id {
                summary.add(serde_json::from_str::<Vec<_>>(&json).unwrap_or_default());
            }
        }
        (summary, None)
    }

    /// Publishes this replica's summary when one is due, and returns the events that it sets off.
    pub(super) async fn share_activity(&self) -> Vec<Event> {
        let view = self.store.view();
        let Some(summary) = self.replica.activity.turn(view.now.unix()) else {
            return Vec::new();
        };
        let shares = summary.top_shares();
        for domain in self.policy.domains() {
            let share = shares.get(&*domain.name).copied().unwrap_or(0.0);
            self.replica.metrics.top_consumer(&domain.name, share);
        }
        let leaders = summary.leaders();
        if let Some(shared) = self.store.activity()
            && !leaders.is_empty()
            && let Ok(json) = serde_json::to_string(&leaders)
        {
            // The next summary replaces this one anyway.
            let _ = shared.share(self.replica.id, json).await;
        }
        self.find_newly_refused(&summary, &view).await
    }

    /// An event for each tenant that has been refused for the first time in 30 days.
    async fn find_newly_refused(&self, summary: &Summary, view: &View) -> Vec<Event> {
        let known = &self.replica.known_refused;
        let name = |row: &Row| (row.domain.clone(), row.subject.clone());
        let refused = summary.of(Topic::RefusedTenant).into_iter();
        let unknown: Vec<_> = refused
            .map(|(row, _)| row)
            .filter(|row| !known.lock().contains(&name(row)))
            .take(MAX_NEWLY_REFUSED)
            .collect();

        let mut events = Vec::new();
        for row in unknown {
            let mark = FirstRefusalMark::new(view.secret, &row.domain, &row.subject);
            let Ok(outcome) = self.store.apply(mark.operation.clone(), None).await else {
                break;
            };
            let mut known = known.lock();
            if known.len() >= MAX_KNOWN_REFUSED {
                known.clear();
            }
            known.insert(name(row));
            if mark.is_first(&outcome) {
                events.push(Event::FirstRefusal {
                    event: "first_refusal",
                    domain: row.domain.clone(),
                    tenant: row.subject.clone(),
                    limit: row.detail.clone(),
                });
            }
        }
        events
    }
}

/// The name of the limit that refused, or else of the cause.
fn refused_by<'p>(refusal: &Refusal<'p>) -> &'p str {
    match refusal.limit {
        Some(limit) => &limit.name,
        None => refusal.cause.name(),
    }
}

/// Whether the call was refused for what its caller has used, and by an exact count.
fn is_callers_fault(decision: &Decision) -> bool {
    let cause = decision.refusal.as_ref().map(|refusal| refusal.cause);
    let is_about_use = |cause: Cause| !cause.is_unavailable() && cause != Cause::Invalid;
    cause.is_some_and(is_about_use) && !decision.degraded
}
