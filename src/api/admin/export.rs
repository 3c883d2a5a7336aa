//! The quota usage of all tenants.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::usage::{Period, own_holdings};
use super::{csv, find_domain};
use crate::api::Live;
use crate::api::http::problem::Problem;
use crate::engine::Holding;
use crate::limiter::Limiter;
use crate::policy::{Kind, Limit};
use crate::store::{Consumer, PAGE};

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
    let limiter = live.limiter();
    let consumers = limiter
        .consumers(find_domain(&limiter, &name)?, None)
        .await?;
    let pages = stream::iter(consumers)
        .chunks(PAGE)
        .then(move |page| rows(limiter.clone(), name.clone(), page, wanted.period));
    let mut is_first = true;
    let text = pages.map(move |rows| {
        let rows = rows.map_err(|problem| problem.detail)?;
        Ok::<_, String>(match wanted.format {
            Format::Csv => csv::lines(&rows).map_err(|error| error.to_string())?,
            Format::Json => {
                let lines = rows.iter().map(|row| {
                    format!(
                        "{}\n{}",
                        if std::mem::take(&mut is_first) {
                            ""
                        } else {
                            ","
                        },
                        json!(row)
                    )
                });
                lines.collect::<String>().into_bytes()
            }
        })
    });
    let (content_type, head, tail) = match wanted.format {
        Format::Csv => ("text/csv; charset=utf-8", csv::TITLES, ""),
        Format::Json => ("application/json", "[", "\n]\n"),
    };
    let whole = stream::iter([Ok(head.into())])
        .chain(text)
        .chain(stream::iter([Ok(tail.into())]));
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
        let is_quota = |limit: &Limit| matches!(limit.allowance.kind, Kind::Quota { .. });
        let holdings = own_holdings(
            &limiter,
            domain,
            &consumer.tenant,
            consumer.plan.as_deref(),
            is_quota,
        )?;
        quotas.extend(holdings.into_iter().map(|holding| (consumer, holding)));
    }
    let holdings: Vec<&Holding> = quotas.iter().map(|(_, holding)| holding).collect();
    let usages = limiter.usage(&holdings).await?;
    let rows = quotas
        .iter()
        .zip(usages)
        .filter_map(|((consumer, holding), usage)| {
            let spent = if which == Which::Current {
                usage.current
            } else {
                usage.last?
            };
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
