//! The HTTP port: the calls for apps, liveness and readiness.

mod auth;
pub(super) mod input;
mod json;
pub(super) mod problem;

use std::borrow::Cow;

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use axum::{Json, Router};
use http::header::CONTENT_TYPE;
use http::{HeaderName, HeaderValue, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{Live, body, headers, max_wait, report_life};
use crate::engine::{Decision, Intent, Invalid};
use input::Attributes;
use problem::Problem;

/// Whether the replica should get traffic, and in words how it is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Readiness {
    pub ready: bool,
    /// What `/healthcheck` says.
    pub healthy: bool,
    pub state: String,
}

pub fn router(live: Live, readiness: watch::Receiver<Readiness>) -> Router {
    let watched = readiness.clone();
    let healthy = move || {
        std::future::ready(if watched.borrow().healthy {
            Ok("OK")
        } else {
            Err(StatusCode::INTERNAL_SERVER_ERROR)
        })
    };
    let ready = move || {
        let Readiness { ready, state, .. } = readiness.borrow().clone();
        async move {
            (
                if ready {
                    StatusCode::OK
                } else {
                    StatusCode::SERVICE_UNAVAILABLE
                },
                state + "\n",
            )
        }
    };
    Router::new()
        .route("/v1/check", post(check))
        .route("/v1/finish", post(finish))
        .route("/v1/renew", post(renew))
        .route(
            "/v1/charge",
            post(|live, call| amend(live, call, Intent::Charge)),
        )
        .route(
            "/v1/refund",
            post(|live, call| amend(live, call, Intent::Refund)),
        )
        .route("/v1/utilisation", post(report_utilisation))
        .route("/v1/auth/{domain}", any(auth::forward_auth))
        .route("/json", post(json::should_rate_limit))
        .route("/healthcheck", get(healthy))
        .route("/readyz", get(ready))
        .fallback(async || {
            Problem::new(
                StatusCode::NOT_FOUND,
                "no such call; decisions are at POST /v1/check",
            )
        })
        .with_state(live)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Check<'a> {
    #[serde(borrow)]
    domain: Cow<'a, str>,
    #[serde(borrow, default)]
    attributes: Attributes<'a>,
    hits: Option<u64>,
    max_delay_ms: Option<u64>,
}

async fn check(State(live): State<Live>, call: Body) -> Result<Response, Problem> {
    let limiter = live.limiter();
    let json = match input::bytes(call).await {
        Ok(json) => json,
        // An app that fails open on errors would let a client pass by being large.
        Err(problem) => return Ok(answer(&limiter.refuse(Invalid(problem.detail)))),
    };
    let call: Check = input::parse(&json)?;
    let mut request = call.attributes.request(&call.domain);
    (request.hits, request.max_wait) = (call.hits.unwrap_or(1), max_wait(call.max_delay_ms));
    Ok(answer(&limiter.check(&request, None).await))
}

fn answer(decision: &Decision) -> Response {
    let mut response = Response::new(Body::from(body::json(decision)));
    *response.status_mut() = body::status(decision);
    let content_type = if decision.is_allowed() {
        "application/json"
    } else {
        headers::PROBLEM_JSON
    };
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    add_headers(&mut response, decision);
    response
}

fn add_headers(response: &mut Response, decision: &Decision) {
    for (name, value) in headers::of(decision) {
        if let (Ok(name), Ok(value)) = (
            HeaderName::from_lowercase(&name),
            HeaderValue::from_maybe_shared(value),
        ) {
            response.headers_mut().append(name, value);
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Finish<'a> {
    #[serde(borrow)]
    ticket: Cow<'a, str>,
    #[serde(borrow, default)]
    attributes: Attributes<'a>,
}

async fn finish(State(live): State<Live>, call: Body) -> Result<Json<Value>, Problem> {
    let (limiter, json) = (live.limiter(), input::bytes(call).await?);
    let call: Finish = input::parse(&json)?;
    let finished = limiter
        .finish(call.ticket.as_bytes(), &call.attributes.request(""), None)
        .await?;
    Ok(Json(
        json!({ "repeated": finished.repeated, "limits": body::limits(&finished.decision) }),
    ))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Renew {
    ticket: String,
}

async fn renew(State(live): State<Live>, call: Body) -> Result<Json<Value>, Problem> {
    let call: Renew = input::parse(&input::bytes(call).await?)?;
    live.limiter().renew(call.ticket.as_bytes(), None).await?;
    Ok(Json(json!({})))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Amounts<'a> {
    domain: String,
    #[serde(borrow)]
    attributes: Attributes<'a>,
}

async fn amend(
    State(live): State<Live>,
    call: Body,
    intent: Intent,
) -> Result<impl IntoResponse, Problem> {
    let (limiter, json) = (live.limiter(), input::bytes(call).await?);
    let call: Amounts = input::parse(&json)?;
    let mut request = call.attributes.request(&call.domain);
    request.intent = intent;
    Ok(Json(
        json!({ "limits": body::limits(&limiter.amend(&request, None).await?) }),
    ))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Utilisation<'a> {
    domain: String,
    limit: String,
    utilisation: f64,
    ttl_ms: Option<u64>,
    #[serde(borrow, default)]
    attributes: Attributes<'a>,
}

async fn report_utilisation(State(live): State<Live>, call: Body) -> Result<Json<Value>, Problem> {
    let (limiter, json) = (live.limiter(), input::bytes(call).await?);
    let call: Utilisation = input::parse(&json)?;
    let request = call.attributes.request(&call.domain);
    limiter
        .report_utilisation(
            &request,
            &call.limit,
            call.utilisation,
            report_life(call.ttl_ms),
            None,
        )
        .await?;
    Ok(Json(json!({})))
}
