//! Notes who calls and who is refused, and shares that with the other replicas.

use std::sync::Arc;

use super::Limiter;
use crate::engine::{self, Cause, Decision, Event, Request, Who};
use crate::policy::Kind;
use crate::store::{StoreError, View};
use crate::telemetry::{Row, Series, Summary, Topic};

/// At each turn. This bounds the records that a spray of invented tenants can leave in the store.
const MOST_NEWLY_REFUSED: usize = 4;
const MOST_KNOWN_REFUSED: usize = 10_000;

impl Limiter {
    pub(super) fn watch(&self, decision: &Decision, request: &Request, view: &View) {
        #[cfg(feature = "server")]
        crate::telemetry::describe_span(decision);
        let (Some(domain), Some(route)) = (decision.domain, decision.route) else {
            return;
        };
        let (topic, refusal) = match (&decision.refusal, decision.would_refuse.as_deref()) {
            (Some(refusal), _) => (Topic::Refused, Some(refusal)),
            (None, Some(refusal)) => (Topic::WouldRefuse, Some(refusal)),
            (None, None) => (Topic::Calls, None),
        };
        if let Some(series) = Series::of_observed(decision) {
            self.tally.count(series);
        }
        let Some(weight) = self.replica.activity.draw(topic) else {
            return;
        };

        let limit = refusal.map_or("", |refusal| {
            refusal
                .limit
                .map_or(refusal.cause.name(), |limit| &limit.name)
        });
        let row = |topic, subject: &str, detail: &str| Row {
            topic,
            domain: domain.name.clone(),
            subject: subject.into(),
            detail: detail.into(),
        };
        let mut rows = vec![(
            row(Topic::Decisions, &route.name, decision.result()),
            weight,
        )];
        let who = self.consult(view, |context| Who::calling(context, request));
        let caller = who
            .as_ref()
            .map_or_else(|| "(unknown)".into(), |who| who.label(view.secret));
        rows.push((row(Topic::Calls, &caller, ""), weight));
        rows.extend(refusal.map(|_| (row(topic, &caller, limit), weight)));
        let is_own_fault = decision.refusal.as_ref().is_some_and(|refusal| {
            !refusal.cause.is_unavailable() && refusal.cause != Cause::Invalid
        });
        if is_own_fault && !decision.degraded && who.is_some_and(|who| who.is_named()) {
            rows.push((row(Topic::RefusedTenant, &caller, limit), weight));
        }
        let reported = decision
            .statuses()
            .iter()
            .filter(|each| each.allowance.kind == Kind::Utilisation);
        rows.extend(
            reported.map(|each| (row(Topic::Utilisation, &each.limit.name, ""), each.used)),
        );
        self.replica.activity.note(topic, rows);
    }

    /// The last minute of every replica, or only of this one and why.
    pub async fn activity(&self) -> (Summary, Option<StoreError>) {
        let mut summary = self.replica.activity.summary();
        let shared = self.store.shared_activity(self.store.view().now).await;
        for (_, json) in shared
            .iter()
            .flatten()
            .filter(|(replica, _)| **replica != self.replica.id)
        {
            summary.add(serde_json::from_str::<Vec<_>>(json).unwrap_or_default());
        }
        (summary, shared.err())
    }

    pub(super) async fn report_activity(&self) -> Vec<Event> {
        let view = self.store.view();
        let Some(summary) = self.replica.activity.turn(view.now) else {
            return Vec::new();
        };
        let shares = summary.top_shares();
        for domain in self.policy.domains() {
            let share = shares.get(&*domain.name).copied().unwrap_or(0.0);
            self.replica.metrics.top_consumer(&domain.name, share);
        }
        let leaders = summary.leaders();
        if let Some(json) = serde_json::to_string(&leaders)
            .ok()
            .filter(|_| !leaders.is_empty())
        {
            let _ = self
                .store
                .share_activity(self.replica.id, view.now, json)
                .await;
        }
        self.find_newly_refused(&summary, &view).await
    }

    async fn find_newly_refused(&self, summary: &Summary, view: &View) -> Vec<Event> {
        let (known, mut events) = (&self.replica.known_refused, Vec::new());
        let name = |row: &Row| (row.domain.clone(), row.subject.clone());
        let refused = summary.of(Topic::RefusedTenant);
        let unknown: Vec<_> = refused
            .into_iter()
            .map(|(row, _)| row)
            .filter(|row| !known.lock().contains(&name(row)))
            .take(MOST_NEWLY_REFUSED)
            .collect();
        for row in unknown {
            let group = engine::first_refusal(view.secret, &row.domain, &row.subject);
            let Ok(outcome) = self.store.apply(Arc::new(group), None).await else {
                break;
            };
            let mut known = known.lock();
            if known.len() >= MOST_KNOWN_REFUSED {
                known.clear();
            }
            known.insert(name(row));
            if outcome.readings.first().is_some_and(|earlier| earlier.fits) {
                let Row {
                    domain,
                    subject: tenant,
                    detail: limit,
                    ..
                } = row.clone();
                events.push(Event::FirstRefusal {
                    event: "first_refusal",
                    domain,
                    tenant,
                    limit,
                });
            }
        }
        events
    }
}
