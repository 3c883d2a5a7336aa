//! Explains a call, with what its caller has left.

use super::usage::{find_counters, usage};
use crate::engine::{self, Explanation, Invalid, Request, UsageCounter};
use crate::limiter::Limiter;
use crate::policy::{Domain, Limit};

/// If the store does not answer, the explanation lacks only what remains of each limit.
pub async fn explain(
    limiter: &Limiter,
    domain: &Domain,
    request: &Request<'_>,
) -> Result<Explanation, Invalid> {
    let mut explanation =
        limiter.with_context(|context| engine::explain(context, domain, request))?;
    let applies = |limit: &Limit| {
        let explained = explanation.limits.get(limit.index);
        explained.is_some_and(|explained| explained.counts.is_some())
    };
    let all_routes = find_counters(limiter, domain, request, applies)?;
    let is_shown = |counter: &&UsageCounter| {
        let route = counter.route;
        let is_on_route = route.is_none_or(|route| route.name == explanation.route);
        is_on_route && !counter.allowance.is_unlimited()
    };
    let shown: Vec<_> = all_routes.iter().filter(is_shown).collect();
    let usages = usage(limiter, &shown).await.unwrap_or_default();
    for (counter, usage) in shown.iter().zip(usages) {
        if let Some(explained) = explanation.limits.get_mut(counter.limit.index) {
            explained.remaining = Some(usage.remaining());
        }
    }
    Ok(explanation)
}
