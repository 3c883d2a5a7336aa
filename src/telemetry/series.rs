//! The counters that calls add to. A call names one by places in the policy, and only a scrape
//! spells its labels.

use metrics::counter;

use crate::engine::{Cause, Coverage, Decision, Refusal};
use crate::policy::Policy;
use crate::store::StoreError;

#[derive(PartialEq, Eq, Hash)]
pub enum Series {
    Decision {
        subject: Subject,
        cause: Option<Cause>,
        delayed: bool,
        degraded: bool,
        coverage: Coverage,
    },
    WouldRefuse(Subject, Cause),
    Finish(&'static str),
    StoreError(StoreError),
    RepeatedRefusal,
}

#[derive(PartialEq, Eq, Hash)]
pub enum Subject {
    Unknown,
    Domain {
        index: u32,
        route: Option<u32>,
        plan: Option<u32>,
        limit: Option<u32>,
    },
}

impl Subject {
    fn of(decision: &Decision, refusal: Option<&Refusal>) -> Self {
        decision
            .domain
            .map_or(Self::Unknown, |domain| Self::Domain {
                index: domain.index as u32,
                route: decision.route.map(|route| route.index as u32),
                plan: decision.plan.map(|plan| plan.index as u32),
                limit: refusal
                    .and_then(|refusal| refusal.limit)
                    .map(|limit| limit.index as u32),
            })
    }
}

/// The rules that the places in a [`Subject`] refer to.
pub trait SubjectNames: Send + Sync {
    /// The names of the domain, the route, the plan and the limit.
    fn names(&self, subject: &Subject) -> Option<[String; 4]>;
}

impl SubjectNames for Policy {
    fn names(&self, subject: &Subject) -> Option<[String; 4]> {
        let Subject::Domain {
            index,
            route,
            plan,
            limit,
        } = *subject
        else {
            return None;
        };
        let domain = self.domain_at(index as usize)?;
        let route = route.map(|index| domain.route(index as usize));
        let plan = plan.and_then(|index| domain.plan(index as usize));
        // The ceiling for unloaded keys is the one limit without a place in the list.
        let unloaded_keys = domain.unloaded_keys.as_ref();
        let limit = limit.and_then(|index| domain.limit(index as usize).or(unloaded_keys));
        let names = [
            Some(&domain.name),
            route.map(|route| &route.name),
            plan.map(|plan| &plan.name),
            limit.map(|limit| &limit.name),
        ];
        Some(names.map(|name| name.cloned().unwrap_or_default()))
    }
}

impl Series {
    pub fn of(decision: &Decision) -> Self {
        Self::Decision {
            subject: Subject::of(decision, decision.refusal.as_ref()),
            cause: decision.refusal.as_ref().map(|refusal| refusal.cause),
            delayed: decision.delay > 0,
            degraded: decision.degraded,
            coverage: decision.coverage,
        }
    }

    pub fn of_observed(decision: &Decision) -> Option<Self> {
        let refusal = decision.would_refuse.as_deref()?;
        Some(Self::WouldRefuse(
            Subject::of(decision, Some(refusal)),
            refusal.cause,
        ))
    }

    /// Adds to the current recorder.
    pub(super) fn export(&self, calls: u64, rules: &dyn SubjectNames) {
        match *self {
            Self::Decision { ref subject, cause, delayed, degraded, coverage } => {
                let [domain, route, plan, limit] = rules.names(subject).unwrap_or_default();
                let result = match cause {
                    Some(_) => "refused",
                    None if delayed => "delayed",
                    None => "allowed",
                };
                // A refusal by this replica's share of a limit does not mean that the limit was reached.
                let cause = if degraded { Some(Cause::StoreFailure) } else { cause }.map_or("", Cause::name);
                counter!("weir_decisions_total", "domain" => domain.clone(), "route" => route, "plan" => plan, "result" => result, "cause" => cause, "limit" => limit)
                    .increment(calls);
                let gap = match coverage {
                    Coverage::UnknownDomain => "unknown_domain",
                    Coverage::NoLimit => "no_limit",
                    Coverage::CapacityOnly => "capacity_only",
                    Coverage::Matched => return,
                };
                counter!("weir_unmatched_calls_total", "domain" => domain, "cause" => gap)
            }
            Self::WouldRefuse(ref subject, cause) => {
                let [domain, route, _, limit] = rules.names(subject).unwrap_or_default();
                let limit = if limit.is_empty() { cause.name().into() } else { limit };
                counter!("weir_would_refuse_total", "domain" => domain, "route" => route, "limit" => limit, "cause" => cause.name())
            }
            Self::Finish(result) => counter!("weir_finishes_total", "result" => result),
            Self::StoreError(error) => {
                let kind = match error {
                    StoreError::Down => "down",
                    StoreError::Timeout | StoreError::Late => "timeout",
                    StoreError::Lost => "lost",
                    StoreError::Overloaded => "overloaded",
                    StoreError::Full => "full",
                };
                counter!("weir_store_errors_total", "kind" => kind)
            }
            Self::RepeatedRefusal => counter!("weir_repeated_refusals_total"),
        }
        .increment(calls);
    }
}
