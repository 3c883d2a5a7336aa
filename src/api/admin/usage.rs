//! Reports one tenant's usage, in a form that is fit to show to that tenant.

use axum::Json;
use axum::extract::{Path, State};
use jiff::Timestamp;
use serde::Serialize;

use super::lookup::{find_domain, tenant_name};
use crate::accounts;
use crate::api::http::problem::Problem;
use crate::api::live::Live;
use crate::engine::{Request, UsageCounter, UseInPeriod};
use crate::limiter::Limiter;
use crate::policy::{AttributeId, Domain, Limit};
use crate::time::whole_seconds;

#[derive(Serialize)]
pub(super) struct TenantUsage {
    tenant: String,
    plan: Option<String>,
    pub limits: Vec<LimitUsage>,
}

#[derive(Serialize)]
pub(super) struct LimitUsage {
    pub name: String,
    pub route: Option<String>,
    kind: &'static str,
    pub allows: String,
    limit: Option<u64>,
    pub remaining: Option<u64>,
    reset: u64,
    pub current: PeriodUsage,
    last: Option<PeriodUsage>,
}

/// Only a calendar quota's period has a start and an end.
#[derive(Serialize)]
pub(super) struct PeriodUsage {
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
    pub used: u64,
    pub overage: u64,
}

impl From<UseInPeriod> for PeriodUsage {
    fn from(spent: UseInPeriod) -> Self {
        Self {
            start: spent.period.map(|(start, _)| start.timestamp()),
            end: spent.period.map(|(_, end)| end.timestamp()),
            used: spent.used,
            overage: spent.overage,
        }
    }
}

pub(super) async fn of_tenant(
    State(live): State<Live>,
    Path((domain, tenant)): Path<(String, String)>,
) -> Result<Json<TenantUsage>, Problem> {
    let limiter = live.limiter();
    let domain = find_domain(&limiter, &domain)?;
    Ok(Json(describe(&limiter, domain, &tenant).await?))
}

pub(super) async fn describe(
    limiter: &Limiter,
    domain: &Domain,
    tenant: &str,
) -> Result<TenantUsage, Problem> {
    let tenant = tenant_name(domain, tenant)?;
    // A plan that a key or a gateway names is known only from the record of the tenant's calls.
    let mut consumers = accounts::consumers(limiter, domain, Some(tenant.as_bytes())).await?;
    let named_plan = consumers.pop().and_then(|consumer| consumer.plan);
    let named_plan = named_plan.as_deref();
    let counters = tenant_holdings(limiter, domain, tenant.as_bytes(), named_plan, |_| true)?;
    let counters: Vec<&UsageCounter> = counters.iter().collect();
    let usages = accounts::usage(limiter, &counters).await?;

    let mut limits = Vec::new();
    for (counter, usage) in counters.iter().zip(usages) {
        let is_limited = !counter.allowance.is_unlimited();
        limits.push(LimitUsage {
            name: counter.limit.name.clone(),
            route: counter.route.map(|route| route.name.clone()),
            kind: counter.allowance.key(),
            allows: counter.allowance.to_string(),
            limit: is_limited.then_some(usage.size),
            remaining: is_limited.then(|| usage.remaining()),
            reset: whole_seconds(usage.reset),
            current: usage.current.into(),
            last: usage.last.map(PeriodUsage::from),
        });
    }
    let plan = counters.first().and_then(|counter| counter.plan);
    Ok(TenantUsage {
        tenant,
        plan: plan.map(|plan| plan.name.clone()),
        limits,
    })
}

/// A tenant's counters of the wanted limits, without those that callers may not know about.
pub(super) fn tenant_holdings<'p>(
    limiter: &'p Limiter,
    domain: &'p Domain,
    tenant: &[u8],
    plan: Option<&str>,
    is_wanted: fn(&Limit) -> bool,
) -> Result<Vec<UsageCounter<'p>>, Problem> {
    let plan = plan.unwrap_or_default().as_bytes();
    let request = Request::with(&domain.name, [("tenant", tenant), ("plan", plan)]);
    let is_reported = |limit: &Limit| {
        limit.is_public() && limit.per.contains(&AttributeId::TENANT) && is_wanted(limit)
    };
    Ok(accounts::find_counters(
        limiter,
        domain,
        &request,
        is_reported,
    )?)
}
