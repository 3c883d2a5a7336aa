//! Reads and resets callers' counts.

use std::sync::Arc;

use futures_util::future::join_all;

use crate::engine::{self, Invalid, Request, Usage, UsageCounter};
use crate::limiter::Limiter;
use crate::policy::{Domain, Limit};
use crate::store::{Consumer, Operation, Outcome, PAGE, Store, StoreError};

/// The counts of the `wanted` limits that the request's attributes pick out.
pub fn find_counters<'p>(
    limiter: &'p Limiter,
    domain: &'p Domain,
    request: &Request<'_>,
    wanted: impl Fn(&Limit) -> bool,
) -> Result<Vec<UsageCounter<'p>>, Invalid> {
    limiter.with_context(|context| engine::find_counters(context, domain, request, wanted))
}

/// The usage of each count, in order.
pub async fn usage(
    limiter: &Limiter,
    counters: &[&UsageCounter<'_>],
) -> Result<Vec<Usage>, StoreError> {
    let (operations, inspections): (Vec<_>, Vec<_>) =
        counters.iter().map(|counter| counter.inspect()).unzip();
    let outcomes = apply_all(limiter.store(), operations).await?;
    let inspected = inspections.iter().zip(&outcomes);
    let usage = inspected.map(|(inspection, outcome)| inspection.usage(outcome));
    Ok(usage.collect())
}

pub async fn reset(limiter: &Limiter, counters: &[UsageCounter<'_>]) -> Result<(), StoreError> {
    let operations = counters.iter().map(UsageCounter::reset).collect();
    apply_all(limiter.store(), operations).await?;
    Ok(())
}

/// The tenants that have used a quota lately, or just the one, sorted by name.
pub async fn consumers(
    limiter: &Limiter,
    domain: &Domain,
    tenant: Option<&[u8]>,
) -> Result<Vec<Consumer>, StoreError> {
    let store = limiter.store();
    let mut consumers = store.consumers().list(&domain.name, tenant).await?;
    let now = store.view().now.unix();
    consumers.retain(|consumer| consumer.until > now);
    consumers.sort_unstable_by(|a, b| a.tenant.cmp(&b.tenant));
    consumers.dedup_by(|a, b| a.tenant == b.tenant);
    Ok(consumers)
}

/// A page at a time, so that a large report does not crowd out decisions.
async fn apply_all(
    store: &dyn Store,
    operations: Vec<Operation>,
) -> Result<Vec<Outcome>, StoreError> {
    let operations: Vec<_> = operations.into_iter().map(Arc::new).collect();
    let mut outcomes = Vec::with_capacity(operations.len());
    for page in operations.chunks(PAGE) {
        let apply = |operation: &Arc<Operation>| store.apply(operation.clone(), None);
        for result in join_all(page.iter().map(apply)).await {
            outcomes.push(result?);
        }
    }
    Ok(outcomes)
}
