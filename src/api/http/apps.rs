//! The calls for applications, under `/v1/`. docs/calls.md describes them.

use std::borrow::Cow;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};

use super::input::{self, Attributes};
use super::problem::Problem;
use super::report::Report;
use super::response;
use crate::api::body;
use crate::api::live::Live;
use crate::api::timing::{max_wait, report_life};
use crate::engine::{Intent, Invalid};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CheckBody<'a> {
    #[serde(borrow)]
    domain: Cow<'a, str>,
    #[serde(borrow, default)]
    attributes: Attributes<'a>,
    hits: Option<u64>,
    max_delay_ms: Option<u64>,
}

pub(super) async fn check(State(live): State<Live>, body: Body) -> Result<Response, Problem> {
    let limiter = live.limiter();
    let json = match input::read(body).await {
        Ok(json) => json,
        Err(too_large) => {
            // Apps commonly let a request pass on an error, so an end client could dodge its limits
            // by being large. A refusal prevents that.
            let decision = limiter.refuse(Invalid(too_large.detail));
            return Ok(response::with_body(&decision));
        }
    };
    let check: CheckBody = input::parse(&json)?;
    let mut request = check.attributes.request(&check.domain);
    request.hits = check.hits.unwrap_or(1);
    request.max_wait = max_wait(check.max_delay_ms);
    let decision = limiter.check(&request, None).await;
    Ok(response::with_body(&decision))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FinishBody<'a> {
    #[serde(borrow)]
    ticket: Cow<'a, str>,
    #[serde(borrow)]
    attributes: Option<Report<'a>>,
}

pub(super) async fn finish(State(live): State<Live>, body: Body) -> Result<Json<Value>, Problem> {
    let limiter = live.limiter();
    let json = input::read(body).await?;
    // Stray bytes in one value must not cost the call its finish.
    let json = String::from_utf8_lossy(&json);
    let finish: FinishBody = input::parse(json.as_bytes())?;
    let report = finish.attributes.unwrap_or_default();
    let report = report.request(limiter.policy());
    let ticket = finish.ticket.as_bytes();
    let finished = limiter.finish(ticket, &report, None).await?;
    let mut answer = json!({
        "repeated": finished.repeated,
        "limits": body::limits(&finished.decision),
    });
    if !finished.ignored.is_empty() {
        answer["ignored"] = finished.ignored.into();
    }
    Ok(Json(answer))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RenewBody {
    ticket: String,
}

pub(super) async fn renew(State(live): State<Live>, body: Body) -> Result<Json<Value>, Problem> {
    let limiter = live.limiter();
    let renew: RenewBody = input::read_json(body).await?;
    limiter.renew(renew.ticket.as_bytes(), None).await?;
    Ok(Json(json!({})))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AmountBody<'a> {
    domain: String,
    #[serde(borrow)]
    attributes: Attributes<'a>,
}

pub(super) async fn charge(State(live): State<Live>, body: Body) -> Result<Json<Value>, Problem> {
    amend(live, body, Intent::Charge).await
}

pub(super) async fn refund(State(live): State<Live>, body: Body) -> Result<Json<Value>, Problem> {
    amend(live, body, Intent::Refund).await
}

async fn amend(live: Live, body: Body, intent: Intent) -> Result<Json<Value>, Problem> {
    let limiter = live.limiter();
    let json = input::read(body).await?;
    let amounts: AmountBody = input::parse(&json)?;
    let mut request = amounts.attributes.request(&amounts.domain);
    request.intent = intent;
    let decision = limiter.amend(&request, None).await?;
    Ok(Json(json!({ "limits": body::limits(&decision) })))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct UtilisationBody<'a> {
    domain: String,
    limit: String,
    utilisation: f64,
    ttl_ms: Option<u64>,
    #[serde(borrow, default)]
    attributes: Attributes<'a>,
}

pub(super) async fn report_utilisation(
    State(live): State<Live>,
    body: Body,
) -> Result<Json<Value>, Problem> {
    let limiter = live.limiter();
    let json = input::read(body).await?;
    let report: UtilisationBody = input::parse(&json)?;
    let request = report.attributes.request(&report.domain);
    let life = report_life(report.ttl_ms);
    limiter
        .report_utilisation(&request, &report.limit, report.utilisation, life, None)
        .await?;
    Ok(Json(json!({})))
}
