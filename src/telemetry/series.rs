//! The counters that calls add to. A call names one by places in the policy, and only a scrape
//! spells its labels.

use metrics::counter;

use crate::engine::{Cause, Coverage, Decision, Refusal, TreeDecision};
use crate::policy::{Policy, TreeSettings};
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
    Tree {
        index: u32,
        rule: Option<u32>,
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

    /// Of the domain, the route, the plan and the limit.
    fn names(&self, policy: &Policy) -> Option<[String; 4]> {
        let names = match *self {
            Self::Unknown => return None,
            Self::Domain {
                index,
                route,
                plan,
                limit,
            } => {
                let domain = policy.domain_at(index as usize)?;
                // The ceiling for unloaded keys is the one limit without a place in the list.
                let limit = limit.and_then(|index| {
                    domain
                        .limit(index as usize)
                        .or(domain.unloaded_keys.as_ref())
                });
                [
                    Some(&domain.name),
                    route.map(|index| &domain.route(index as usize).name),
                    plan.and_then(|index| domain.plan(index as usize))
                        .map(|plan| &plan.name),
                    limit.map(|limit| &limit.name),
                ]
            }
            Self::Tree { index, rule } => {
                let tree = policy.tree_at(index as usize)?;
                let rule = rule.and_then(|index| tree.rules.get(index as usize));
                [Some(&tree.name), None, None, rule.map(|rule| &rule.path)]
            }
        };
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

    pub fn of_tree(decision: &TreeDecision, settings: &TreeSettings) -> Self {
        let (statuses, refused) = (
            &decision.statuses,
            decision.is_over && !settings.shadow_mode,
        );
        let refusing = statuses.iter().find(|status| refused && status.refuses());
        let rule = refusing
            .and_then(|status| status.rule)
            .map(|rule| rule.index as u32);
        let matched = statuses
            .iter()
            .any(|status| status.rule.is_some() || status.pace.is_some());
        Self::Decision {
            subject: decision
                .tree
                .map_or(Subject::Unknown, |tree| Subject::Tree {
                    index: tree.index as u32,
                    rule,
                }),
            cause: refused.then_some(Cause::Rate),
            delayed: false,
            degraded: decision.degraded,
            coverage: match decision.tree {
                None => Coverage::UnknownDomain,
                Some(_) if decision.is_over || matched => Coverage::Matched,
                Some(_) => Coverage::NoLimit,
            },
        }
    }

    /// Adds to the current recorder.
    pub(super) fn export(&self, calls: u64, policy: &Policy) {
        match *self {
            Self::Decision { ref subject, cause, delayed, degraded, coverage } => {
                let [domain, route, plan, limit] = subject.names(policy).unwrap_or_default();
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
                let [domain, route, _, limit] = subject.names(policy).unwrap_or_default();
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
