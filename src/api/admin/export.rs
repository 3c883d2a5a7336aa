//! Exports the quota usage of all tenants, as JSON or CSV.

use std::io;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::csv;
use super::lookup::find_domain;
use super::usage::{PeriodUsage, tenant_holdings};
use crate::accounts;
use crate::api::http::problem::Problem;
use crate::api::live::Live;
use crate::engine::UsageCounter;
use crate::limiter::Limiter;
use crate::policy::{Kind, Limit};
use crate::store::{Consumer, PAGE};

const CSV_HEADINGS: &str = "tenant,plan,limit,route,start,end,quota,used,overage\n";

#[derive(Serialize)]
struct Row {
    tenant: String,
    plan: Option<String>,
    limit: String,
    route: Option<String>,
    /// Only today's quota is known, so it is left out for the last period.
    quota: Option<u64>,
    #[serde(flatten)]
    usage: PeriodUsage,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ExportOptions {
    period: Period,
    format: Format,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Period {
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
pub(super) async fn of_all_tenants(
    State(live): State<Live>,
    Path(domain_name): Path<String>,
    Query(options): Query<ExportOptions>,
) -> Result<Response, Problem> {
    let limiter = live.limiter();
    let domain = find_domain(&limiter, &domain_name)?;
    let consumers = accounts::consumers(&limiter, domain, None).await?;
    let pages = stream::iter(consumers)
        .chunks(PAGE)
        .then(move |page| rows(limiter.clone(), domain_name.clone(), page, options.period));

    let mut json_separator = "\n";
    let lines = pages.map(move |rows| {
        let rows = rows.map_err(|problem| io::Error::other(problem.detail))?;
        match options.format {
            Format::Csv => csv_lines(&rows),
            Format::Json => Ok(json_lines(&rows, &mut json_separator)),
        }
    });
    let (content_type, opening, closing) = match options.format {
        Format::Csv => ("text/csv; charset=utf-8", CSV_HEADINGS, ""),
        Format::Json => ("application/json", "[", "\n]\n"),
    };
    let fixed_text = |text: &str| stream::iter([Ok(Vec::from(text))]);
    let body = fixed_text(opening).chain(lines).chain(fixed_text(closing));
    Ok(([(CONTENT_TYPE, content_type)], Body::from_stream(body)).into_response())
}

/// A row for each quota of these tenants that was used in the period.
async fn rows(
    limiter: Arc<Limiter>,
    domain_name: String,
    consumers: Vec<Consumer>,
    period: Period,
) -> Result<Vec<Row>, Problem> {
    let domain = find_domain(&limiter, &domain_name)?;
    let is_quota = |limit: &Limit| matches!(limit.allowance.kind, Kind::Quota { .. });
    let mut quotas = Vec::new();
    for consumer in &consumers {
        let plan = consumer.plan.as_deref();
        for counter in tenant_holdings(&limiter, domain, &consumer.tenant, plan, is_quota)? {
            quotas.push((consumer, counter));
        }
    }
    let counters: Vec<&UsageCounter> = quotas.iter().map(|(_, counter)| counter).collect();
    let usages = accounts::usage(&limiter, &counters).await?;

    let mut rows = Vec::new();
    for ((consumer, counter), usage) in quotas.iter().zip(usages) {
        let spent = match period {
            Period::Current => Some(usage.current),
            Period::Last => usage.last,
        };
        let Some(spent) = spent.filter(|spent| spent.used > 0 || spent.overage > 0) else {
            continue;
        };
        let shows_quota = period == Period::Current && !counter.allowance.is_unlimited();
        rows.push(Row {
            tenant: String::from_utf8_lossy(&consumer.tenant).into_owned(),
            plan: counter.plan.map(|plan| plan.name.clone()),
            limit: counter.limit.name.clone(),
            route: counter.route.map(|route| route.name.clone()),
            quota: shows_quota.then_some(usage.size),
            usage: spent.into(),
        });
    }
    Ok(rows)
}

/// `separator` is what goes before the next row. It gains its comma after the report's first row,
/// which may be on any page.
fn json_lines(rows: &[Row], separator: &mut &str) -> Vec<u8> {
    let mut text = String::new();
    for row in rows {
        text.push_str(separator);
        text.push_str(&json!(row).to_string());
        *separator = ",\n";
    }
    text.into_bytes()
}

fn csv_lines(rows: &[Row]) -> io::Result<Vec<u8>> {
    let mut writer = ::csv::Writer::from_writer(Vec::new());
    for row in rows {
        writer.serialize((
            csv::text_cell(&row.tenant),
            row.plan.as_deref().map(csv::text_cell),
            csv::text_cell(&row.limit),
            row.route.as_deref().map(csv::text_cell),
            row.usage.start,
            row.usage.end,
            row.quota,
            row.usage.used,
            row.usage.overage,
        ))?;
    }
    writer.into_inner().map_err(|error| error.into_error())
}
