//! The keys under which calls are counted. A key holds indexes into the policy, which are cheap to
//! hash, and only a scrape turns them into labels.

use super::catalogue::{
    DECISIONS, FINISHES, IGNORED_REPORTS, REPEATED_REFUSALS, STORE_ERRORS, UNMATCHED_CALLS,
    WOULD_REFUSE,
};
use super::metric_set::MetricSet;
use crate::engine::{Cause, Coverage, Decision, Refusal};
use crate::policy::Policy;
use crate::store::StoreError;

#[derive(PartialEq, Eq, Hash)]
pub enum Series {
    Decision {
        subject: Subject,
        /// Why the call was refused, if it was.
        cause: Option<Cause>,
        delayed: bool,
        degraded: bool,
        coverage: Coverage,
    },
    /// A call that passed, and that an observed limit would have refused.
    WouldRefuse(Subject, Cause),
    /// A finish or a renewal, by its result.
    Finish(&'static str),
    StoreError(StoreError),
    /// A refusal that was repeated from the refusal cache.
    IgnoredReport,
    RepeatedRefusal,
}

/// The parts of the policy that a decision was about.
#[derive(PartialEq, Eq, Hash)]
pub enum Subject {
    Unknown,
    Domain {
        index: u32,
        route: Option<u32>,
        plan: Option<u32>,
        /// The limit that refused the call.
        limit: Option<u32>,
    },
}

impl Subject {
    fn of(decision: &Decision, refusal: Option<&Refusal>) -> Self {
        let Some(domain) = decision.domain else {
            return Self::Unknown;
        };
        let limit = refusal.and_then(|refusal| refusal.limit);
        Self::Domain {
            index: domain.index as u32,
            route: decision.route.map(|route| route.index as u32),
            plan: decision.plan.map(|plan| plan.index as u32),
            limit: limit.map(|limit| limit.index as u32),
        }
    }
}

/// The names of a [`Subject`]'s parts. A part that it lacks has the empty name.
#[derive(Default)]
pub struct SubjectLabels<'a> {
    pub domain: &'a str,
    pub route: &'a str,
    pub plan: &'a str,
    pub limit: &'a str,
}

/// The rules that the indexes in a [`Subject`] refer to.
pub trait SubjectNames: Send + Sync {
    fn names(&self, subject: &Subject) -> Option<SubjectLabels<'_>>;
}

impl SubjectNames for Policy {
    fn names(&self, subject: &Subject) -> Option<SubjectLabels<'_>> {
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
        // The ceiling for unloaded keys is the one limit that is not in the domain's list.
        let unloaded_keys = domain.unloaded_keys.as_ref();
        let limit = limit.and_then(|index| domain.limit(index as usize).or(unloaded_keys));
        Some(SubjectLabels {
            domain: &domain.name,
            route: route.map_or("", |route| &route.name),
            plan: plan.map_or("", |plan| &plan.name),
            limit: limit.map_or("", |limit| &limit.name),
        })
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

    /// None unless an observed limit would have refused the call.
    pub fn of_observed(decision: &Decision) -> Option<Self> {
        let refusal = decision.would_refuse.as_deref()?;
        let subject = Subject::of(decision, Some(refusal));
        Some(Self::WouldRefuse(subject, refusal.cause))
    }

    /// Adds `calls` to the metrics that this key stands for.
    pub(super) fn export(self, calls: u64, rules: &dyn SubjectNames, totals: &mut MetricSet) {
        match self {
            Self::Decision {
                subject,
                cause,
                delayed,
                degraded,
                coverage,
            } => {
                let names = rules.names(&subject).unwrap_or_default();
                let result = match cause {
                    Some(_) => "refused",
                    None if delayed => "delayed",
                    None => "allowed",
                };
                // Without the store a replica enforces only its own share of a limit, so a refusal
                // then does not show that the limit was reached.
                let cause = if degraded {
                    Some(Cause::StoreFailure)
                } else {
                    cause
                };
                let labels = [
                    ("domain", names.domain),
                    ("route", names.route),
                    ("plan", names.plan),
                    ("result", result),
                    ("cause", cause.map_or("", Cause::name)),
                    ("limit", names.limit),
                ];
                totals.add(DECISIONS, &labels, calls);
                if let Some(cause) = unmatched_cause(coverage) {
                    let labels = [("domain", names.domain), ("cause", cause)];
                    totals.add(UNMATCHED_CALLS, &labels, calls);
                }
            }
            Self::WouldRefuse(subject, cause) => {
                let names = rules.names(&subject).unwrap_or_default();
                // No limit refuses a malformed call or a revoked key, so the cause stands in.
                let limit = match names.limit {
                    "" => cause.name(),
                    limit => limit,
                };
                let labels = [
                    ("domain", names.domain),
                    ("route", names.route),
                    ("limit", limit),
                    ("cause", cause.name()),
                ];
                totals.add(WOULD_REFUSE, &labels, calls);
            }
            Self::Finish(result) => totals.add(FINISHES, &[("result", result)], calls),
            Self::StoreError(error) => {
                totals.add(STORE_ERRORS, &[("kind", error_kind(error))], calls);
            }
            Self::IgnoredReport => totals.add(IGNORED_REPORTS, &[], calls),
            Self::RepeatedRefusal => totals.add(REPEATED_REFUSALS, &[], calls),
        }
    }
}

fn unmatched_cause(coverage: Coverage) -> Option<&'static str> {
    match coverage {
        Coverage::UnknownDomain => Some("unknown_domain"),
        Coverage::NoLimit => Some("no_limit"),
        Coverage::CapacityOnly => Some("capacity_only"),
        Coverage::Matched => None,
    }
}

fn error_kind(error: StoreError) -> &'static str {
    match error {
        StoreError::Down => "down",
        StoreError::Timeout | StoreError::Late => "timeout",
        StoreError::Lost => "lost",
        StoreError::Overloaded => "overloaded",
        StoreError::Full => "full",
        StoreError::Damaged => "damaged",
    }
}
