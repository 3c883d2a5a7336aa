//! One tenant's usage.

use axum::Json;
use axum::extract::{Path, State};
use jiff::Timestamp;
use serde::Serialize;

use super::find_domain;
use super::settings::tenant_name;
use crate::api::Live;
use crate::api::http::problem::Problem;
use crate::engine::{Holding, Request, Spent};
use crate::limiter::Limiter;
use crate::policy::{AttributeId, Domain, Limit};
use crate::time::{timestamp, whole_seconds};

#[derive(Serialize)]
pub struct TenantUsage {
    tenant: String,
    plan: Option<String>,
    pub limits: Vec<LimitUsage>,
}

#[derive(Serialize)]
pub struct LimitUsage {
    pub name: String,
    pub route: Option<String>,
    kind: &'static str,
    pub allows: String,
    limit: Option<u64>,
    pub remaining: Option<u64>,
    reset: u64,
    pub current: Period,
    last: Option<Period>,
}

/// The counts that are the tenant's own and no secret of the service's.
pub fn own_holdings<'p>(
    limiter: &'p Limiter,
    domain: &'p Domain,
    tenant: &[u8],
    plan: Option<&str>,
    wanted: fn(&Limit) -> bool,
) -> Result<Vec<Holding<'p>>, Problem> {
    let request = Request::with(
        &domain.name,
        [("tenant", tenant), ("plan", plan.unwrap_or("").as_bytes())],
    );
    let is_own = |limit: &Limit| limit.is_public() && limit.per.contains(&AttributeId::TENANT);
    Ok(limiter.holdings(domain, &request, |limit| is_own(limit) && wanted(limit))?)
}

pub async fn of_tenant(
    State(live): State<Live>,
    Path((domain, tenant)): Path<(String, String)>,
) -> Result<Json<TenantUsage>, Problem> {
    let limiter = live.limiter();
    describe(&limiter, find_domain(&limiter, &domain)?, &tenant)
        .await
        .map(Json)
}

pub async fn describe(
    limiter: &Limiter,
    domain: &Domain,
    tenant: &str,
) -> Result<TenantUsage, Problem> {
    let tenant = tenant_name(domain, tenant)?;
    let plan = limiter
        .consumers(domain, Some(tenant.as_bytes()))
        .await?
        .pop()
        .and_then(|consumer| consumer.plan);
    let holdings = own_holdings(limiter, domain, tenant.as_bytes(), plan.as_deref(), |_| {
        true
    })?;
    let usages = limiter.usage(&holdings.iter().collect::<Vec<_>>()).await?;
    let limits = holdings.iter().zip(usages).map(|(holding, usage)| {
        let is_limited = !holding.allowance.is_unlimited();
        LimitUsage {
            name: holding.limit.name.clone(),
            route: holding.route.map(|route| route.name.clone()),
            kind: holding.allowance.key(),
            allows: holding.allowance.to_string(),
            limit: is_limited.then_some(usage.size),
            remaining: is_limited.then(|| usage.remaining()),
            reset: whole_seconds(usage.reset),
            current: usage.current.into(),
            last: usage.last.map(Period::from),
        }
    });
    let plan = holdings
        .first()
        .and_then(|holding| holding.plan)
        .map(|plan| plan.name.clone());
    Ok(TenantUsage {
        tenant,
        plan,
        limits: limits.collect(),
    })
}

#[derive(Serialize)]
pub struct Period {
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
    pub used: u64,
    pub overage: u64,
}

impl From<Spent> for Period {
    fn from(
        Spent {
            used,
            overage,
            period,
        }: Spent,
    ) -> Self {
        let (start, end) = period
            .map(|(start, end)| (timestamp(start), timestamp(end)))
            .unzip();
        Self {
            start,
            end,
            used,
            overage,
        }
    }
}
