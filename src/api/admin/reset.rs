//! The reset of counters.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{find_domain, find_limit};
use crate::api::Live;
use crate::api::http::input::{self, Attributes};
use crate::api::http::problem::Problem;
use crate::policy::{AttributeId, Kind, Limit};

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
    let (limiter, json) = (live.limiter(), input::bytes(call).await?);
    let (domain, call) = (
        find_domain(&limiter, &domain)?,
        input::parse::<Reset>(&json)?,
    );
    let named = call
        .limit
        .map(|name| find_limit(domain, &name))
        .transpose()?;
    // What all callers share, and slots that are really held, are reset only by name.
    let is_callers = |limit: &Limit| {
        let shared = limit
            .per
            .iter()
            .all(|id| [AttributeId::ROUTE, AttributeId::PLAN].contains(id));
        !shared && !matches!(limit.allowance.kind, Kind::Concurrent { .. })
    };
    let wanted =
        |limit: &Limit| named.map_or(is_callers(limit), |named| named.index == limit.index);
    let holdings = limiter.holdings(domain, &call.attributes.request(&domain.name), wanted)?;
    if holdings.is_empty() {
        return Err(Problem::bad(
            "these attributes pick out no counter; give all that a limit is `per`",
        ));
    }
    limiter.reset(&holdings).await?;

    let mut limits: Vec<&str> = holdings
        .iter()
        .map(|holding| &*holding.limit.name)
        .collect();
    limits.dedup();
    // The other attributes may be login names or addresses.
    let tenant = call.attributes.get("tenant").map(String::from_utf8_lossy);
    tracing::info!(target: "audit", domain = domain.name, ?tenant, ?limits, "counters reset");
    Ok(Json(json!({ "reset": limits })))
}
