//! Empties the counters that a set of attributes picks out.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use serde::Deserialize;
use serde_json::{Value, json};

use super::lookup::{find_domain, find_limit};
use crate::accounts;
use crate::api::http::input::{self, Attributes};
use crate::api::http::problem::Problem;
use crate::api::live::Live;
use crate::policy::{AttributeId, Kind, Limit};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ResetBody<'a> {
    #[serde(borrow, default)]
    attributes: Attributes<'a>,
    limit: Option<String>,
}

pub(super) async fn reset(
    State(live): State<Live>,
    Path(domain): Path<String>,
    body: Body,
) -> Result<Json<Value>, Problem> {
    let limiter = live.limiter();
    let json = input::read(body).await?;
    let domain = find_domain(&limiter, &domain)?;
    let reset: ResetBody = input::parse(&json)?;
    let named_limit = match &reset.limit {
        Some(name) => Some(find_limit(domain, name)?),
        None => None,
    };
    let is_wanted = |limit: &Limit| match named_limit {
        Some(named) => limit.index == named.index,
        None => is_reset_by_default(limit),
    };
    let request = reset.attributes.request(&domain.name);
    let counters = accounts::find_counters(&limiter, domain, &request, is_wanted)?;
    if counters.is_empty() {
        return Err(Problem::bad_request(
            "these attributes pick out no counter; give all that a limit is `per`",
        ));
    }
    accounts::reset(&limiter, &counters).await?;

    let mut limits: Vec<&str> = counters
        .iter()
        .map(|counter| &*counter.limit.name)
        .collect();
    limits.dedup();
    // Only the tenant is logged, because the other attributes may be login names or addresses.
    let tenant = reset.attributes.get("tenant").map(String::from_utf8_lossy);
    tracing::info!(target: "audit", domain = domain.name, ?tenant, ?limits, "counters reset");
    Ok(Json(json!({ "reset": limits })))
}

/// A counter that many callers share is not one caller's to empty, and slots stand for calls that
/// are really running. So these are reset only when they are named.
fn is_reset_by_default(limit: &Limit) -> bool {
    let is_shared = limit
        .per
        .iter()
        .all(|id| [AttributeId::ROUTE, AttributeId::PLAN].contains(id));
    let holds_slots = matches!(limit.allowance.kind, Kind::Concurrent { .. });
    !is_shared && !holds_slots
}
