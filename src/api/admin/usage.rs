//! Usage reports, and the reset of counters.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::settings::tenant_name;
use super::{find_domain, sheet};
use crate::api::Live;
use crate::api::http::input::{self, Attributes};
use crate::api::http::problem::Problem;
use crate::engine::{Holding, Request, Spent};
use crate::limiter::Limiter;
use crate::policy::{AttributeId, Domain, Kind};
use crate::store::{Consumer, PAGE};
use crate::time::{timestamp, whole_seconds};

/// The counts that are the tenant's own and no secret of the service's.
fn own_holdings<'p>(
    limiter: &'p Limiter,
    domain: &'p Domain,
    tenant: &[u8],
    plan: Option<&str>,
) -> Result<Vec<Holding<'p>>, Problem> {
    let request =
        Request::with(&domain.name, [("tenant", tenant), ("plan", plan.unwrap_or("").as_bytes())]);
    let mut holdings = limiter.holdings(domain, &request)?;
    holdings.retain(|holding| {
        holding.limit.is_public() && holding.limit.per.contains(&AttributeId::TENANT)
    });
    Ok(holdings)
}

pub async fn of_tenant(
    State(live): State<Live>,
    Path((domain, tenant)): Path<(String, String)>,
) -> Result<Json<Value>, Problem> {
    let limiter = live.load_full();
    describe(&limiter, find_domain(&limiter, &domain)?, &tenant).await.map(Json)
}

pub async fn describe(limiter: &Limiter, domain: &Domain, tenant: &str) -> Result<Value, Problem> {
    let tenant = tenant_name(domain, tenant)?;
    let plan = limiter
        .consumers(domain, Some(tenant.as_bytes()))
        .await?
        .pop()
        .and_then(|consumer| consumer.plan);
    let holdings = own_holdings(limiter, domain, tenant.as_bytes(), plan.as_deref())?;
    let usages = limiter.usage(&holdings.iter().collect::<Vec<_>>()).await?;
    let limits = holdings.iter().zip(usages).map(|(holding, usage)| {
        let size = (!holding.allowance.is_unlimited()).then_some(usage.size);
        json!({
            "name": holding.limit.name,
            "route": holding.route.map(|route| &route.name),
            "kind": holding.allowance.key(),
            "allows": holding.allowance.to_string(),
            "limit": size,
            "remaining": size.map(|size| size.saturating_sub(usage.current.used)),
            "reset": whole_seconds(usage.reset),
            "current": Period::from(usage.current),
            "last": usage.last.map(Period::from),
        })
    });
    let plan = holdings.first().and_then(|holding| holding.plan).map(|plan| &plan.name);
    Ok(json!({ "tenant": tenant, "plan": plan, "limits": limits.collect::<Vec<_>>() }))
}

#[derive(Serialize)]
pub struct Period {
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
    pub used: u64,
    pub overage: u64,
}

impl From<Spent> for Period {
    fn from(Spent { used, overage, period }: Spent) -> Self {
        let (start, end) = period.map(|(start, end)| (timestamp(start), timestamp(end))).unzip();
        Self { start, end, used, overage }
    }
}

#[derive(Serialize)]
pub struct Row {
    pub tenant: String,
    pub plan: Option<String>,
    pub limit: String,
    pub route: Option<String>,
    /// As it is now, and so left out for the last period.
    pub quota: Option<u64>,
    #[serde(flatten)]
    pub period: Period,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Wanted {
    period: Which,
    format: Format,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Which {
    #[default]
    Current,
    Last,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    #[default]
    Json,
    Csv,
}

/// Streams a page of tenants at a time. If the store fails midway the response breaks off, so a
/// partial report never looks whole.
pub async fn of_all(
    State(live): State<Live>,
    Path(name): Path<String>,
    Query(wanted): Query<Wanted>,
) -> Result<Response, Problem> {
    let limiter = live.load_full();
    let consumers = limiter.consumers(find_domain(&limiter, &name)?, None).await?;
    let pages = stream::iter(consumers)
        .chunks(PAGE)
        .then(move |page| rows(limiter.clone(), name.clone(), page, wanted.period));
    let mut is_first = true;
    let text = pages.map(move |rows| {
        let rows = rows.map_err(|problem| problem.detail)?;
        Ok::<_, String>(match wanted.format {
            Format::Csv => sheet::lines(&rows).map_err(|error| error.to_string())?,
            Format::Json => {
                let lines = rows.iter().map(|row| {
                    format!(
                        "{}\n{}",
                        if std::mem::take(&mut is_first) { "" } else { "," },
                        json!(row)
                    )
                });
                lines.collect::<String>().into_bytes()
            }
        })
    });
    let (content_type, head, tail) = match wanted.format {
        Format::Csv => ("text/csv; charset=utf-8", sheet::TITLES, ""),
        Format::Json => ("application/json", "[", "\n]\n"),
    };
    let whole = stream::iter([Ok(head.into())]).chain(text).chain(stream::iter([Ok(tail.into())]));
    Ok(([(CONTENT_TYPE, content_type)], Body::from_stream(whole)).into_response())
}

async fn rows(
    limiter: Arc<Limiter>,
    domain: String,
    consumers: Vec<Consumer>,
    which: Which,
) -> Result<Vec<Row>, Problem> {
    let (domain, mut quotas) = (find_domain(&limiter, &domain)?, Vec::new());
    for consumer in &consumers {
        let mut holdings =
            own_holdings(&limiter, domain, &consumer.tenant, consumer.plan.as_deref())?;
        holdings.retain(|holding| matches!(holding.allowance.kind, Kind::Quota { .. }));
        quotas.extend(holdings.into_iter().map(|holding| (consumer, holding)));
    }
    let holdings: Vec<&Holding> = quotas.iter().map(|(_, holding)| holding).collect();
    let usages = limiter.usage(&holdings).await?;
    let rows = quotas.iter().zip(usages).filter_map(|((consumer, holding), usage)| {
        let spent = if which == Which::Current { usage.current } else { usage.last? };
        (spent.used > 0 || spent.overage > 0).then(|| Row {
            tenant: String::from_utf8_lossy(&consumer.tenant).into_owned(),
            plan: holding.plan.map(|plan| plan.name.clone()),
            limit: holding.limit.name.clone(),
            route: holding.route.map(|route| route.name.clone()),
            quota: (which == Which::Current && !holding.allowance.is_unlimited())
                .then_some(usage.size),
            period: spent.into(),
        })
    });
    Ok(rows.collect())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Reset<'a> {
    #[serde(borrow, default)]
    attributes: Attributes<'a>,
    limit: Option<String>,
}

pub async fn reset(
    State(live): State<Live>,
    Path(domain): Path<String>,
    call: Body,
) -> Result<Json<Value>, Problem> {
    let (limiter, json) = (live.load_full(), input::bytes(call).await?);
    let (domain, call) = (find_domain(&limiter, &domain)?, input::parse::<Reset>(&json)?);
    let named = call
        .limit
        .map(|name| domain.find_limit(&name))
        .transpose()
        .map_err(|cause| Problem::new(StatusCode::NOT_FOUND, cause))?;
    let mut holdings = limiter.holdings(domain, &call.attributes.request(&domain.name))?;
    // What all callers share, and slots that are really held, are reset only by name.
    let is_callers = |holding: &Holding| {
        let shared =
            holding.limit.per.iter().all(|id| [AttributeId::ROUTE, AttributeId::PLAN].contains(id));
        !shared && !matches!(holding.allowance.kind, Kind::Concurrent { .. })
    };
    holdings.retain(|holding| {
        named.map_or(is_callers(holding), |named| named.index == holding.limit.index)
    });
    if holdings.is_empty() {
        return Err(Problem::bad(
            "these attributes pick out no counter; give all that a limit is `per`",
        ));
    }
    limiter.reset(&holdings).await?;

    let mut limits: Vec<&str> = holdings.iter().map(|holding| &*holding.limit.name).collect();
    limits.dedup();
    // The other attributes may be login names or addresses.
    let tenant = call.attributes.get("tenant").map(String::from_utf8_lossy);
    tracing::info!(target: "audit", domain = domain.name, ?tenant, ?limits, "counters reset");
    Ok(Json(json!({ "reset": limits })))
}
