//! Counts decisions. A label is a name from the policy or from this file, never a caller's text.

use std::time::Duration;

use foldhash::HashMap;
use metrics::{Counter, counter};
use parking_lot::Mutex;

use super::Metrics;
use crate::engine::{Cause, Coverage, Decision, TreeDecision};
use crate::policy::TreeSettings;

pub struct Labels<'p> {
    /// Of the domain, the route, the plan and the limit.
    names: [&'p str; 4],
    series: Series,
}

#[derive(PartialEq, Eq, Hash)]
struct Series {
    /// The places of the names in the policy, counted from 1.
    indexes: [u32; 4],
    is_tree: bool,
    cause: Option<Cause>,
    delayed: bool,
    degraded: bool,
    coverage: Coverage,
}

fn split(parts: [Option<(usize, &String)>; 4]) -> ([u32; 4], [&str; 4]) {
    (
        parts.map(|part| part.map_or(0, |(index, _)| (index as u32).saturating_add(1))),
        parts.map(|part| part.map_or("", |(_, name)| name)),
    )
}

impl<'p> Labels<'p> {
    pub fn of(decision: &Decision<'p>) -> Self {
        let refusal = decision.refusal.as_ref();
        let (indexes, names) = split([
            decision.domain.map(|domain| (domain.index, &domain.name)),
            decision.route.map(|route| (route.index, &route.name)),
            decision.plan.map(|plan| (plan.index, &plan.name)),
            refusal.and_then(|refusal| refusal.limit).map(|limit| (limit.index, &limit.name)),
        ]);
        let (cause, delayed) = (refusal.map(|refusal| refusal.cause), decision.delay > 0);
        Self {
            names,
            series: Series {
                indexes,
                is_tree: false,
                cause,
                delayed,
                degraded: decision.degraded,
                coverage: decision.coverage,
            },
        }
    }

    pub fn of_tree(decision: &TreeDecision<'p>, settings: &TreeSettings) -> Self {
        let refused = decision.is_over && !settings.shadow_mode;
        let rule = decision
            .statuses
            .iter()
            .find(|status| refused && status.refuses())
            .and_then(|status| status.rule);
        let (indexes, names) = split([
            decision.tree.map(|tree| (tree.index, &tree.name)),
            None,
            None,
            rule.map(|rule| (rule.index, &rule.path)),
        ]);
        let coverage = match decision.tree {
            None => Coverage::UnknownDomain,
            Some(_)
                if decision.is_over
                    || decision
                        .statuses
                        .iter()
                        .any(|status| status.rule.is_some() || status.pace.is_some()) =>
            {
                Coverage::Matched
            }
            Some(_) => Coverage::NoLimit,
        };
        Self {
            names,
            series: Series {
                indexes,
                is_tree: true,
                cause: refused.then_some(Cause::Rate),
                delayed: false,
                degraded: decision.degraded,
                coverage,
            },
        }
    }
}

/// Remembers the counters of one policy's decisions, so that counting one builds no labels.
#[derive(Default)]
pub struct DecisionCounters(Mutex<HashMap<Series, Vec<Counter>>>);

impl DecisionCounters {
    pub fn count(&self, metrics: &Metrics, Labels { names, series }: Labels, took: Duration) {
        metrics.decision_time.record(took);
        let mut known = self.0.lock();
        let counters = known
            .entry(series)
            .or_insert_with_key(|series| metrics.with(|| counters_for(names, series)));
        counters.iter().for_each(|counter| counter.increment(1));
    }
}

fn counters_for(names: [&str; 4], series: &Series) -> Vec<Counter> {
    let [domain, route, plan, limit] = names.map(str::to_owned);
    let result = match series.cause {
        Some(_) => "refused",
        None if series.delayed => "delayed",
        None => "allowed",
    };
    // A refusal by this replica's share of a limit does not mean that the limit was reached.
    let cause = if series.degraded { Some(Cause::StoreFailure) } else { series.cause }
        .map_or("", Cause::name);
    let decisions = counter!("weir_decisions_total", "domain" => domain.clone(), "route" => route, "plan" => plan, "result" => result, "cause" => cause, "limit" => limit);
    let gap = match series.coverage {
        Coverage::UnknownDomain => "unknown_domain",
        Coverage::NoLimit => "no_limit",
        Coverage::CapacityOnly => "capacity_only",
        Coverage::Matched => return vec![decisions],
    };
    vec![decisions, counter!("weir_unmatched_calls_total", "domain" => domain, "cause" => gap)]
}
