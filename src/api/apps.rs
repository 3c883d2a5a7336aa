//! The methods of `weir.v1`, the gRPC interface for applications. An embedded client calls them
//! directly.

use std::sync::Arc;

use tonic::Status;

use super::timing::{max_wait, report_life};
use super::{body, headers};
#[cfg(feature = "server")]
use crate::engine::Intent;
use crate::engine::{Decision, Request};
use crate::limiter::{Deadline, Failure, Limiter};
#[cfg(feature = "server")]
use crate::proto::weir::v1::{AmountRequest, AmountResponse};
use crate::proto::weir::v1::{
    Attribute, CheckRequest, CheckResponse, FinishRequest, FinishResponse, Header, LimitStatus,
    RenewRequest, RenewResponse, UtilisationRequest, UtilisationResponse,
};

pub(crate) async fn check(
    limiter: &Arc<Limiter>,
    message: &CheckRequest,
    deadline: Deadline,
) -> Result<CheckResponse, Status> {
    let mut request = request(&message.domain, &message.attributes);
    request.hits = message.hits.unwrap_or(1);
    request.max_wait = max_wait(message.max_delay_ms);
    let decision = limiter.check(&request, deadline).await;
    Ok(check_response(decision))
}

pub(crate) async fn finish(
    limiter: &Arc<Limiter>,
    message: &FinishRequest,
    deadline: Deadline,
) -> Result<FinishResponse, Status> {
    // The ticket says which domain the finish is for.
    let report = request(b"", &message.attributes);
    let ticket = message.ticket.as_bytes();
    let finished = limiter.finish(ticket, &report, deadline).await?;
    Ok(FinishResponse {
        repeated: finished.repeated,
        limits: limits(&finished.decision),
        ignored: finished.ignored,
    })
}

pub(crate) async fn renew(
    limiter: &Arc<Limiter>,
    message: &RenewRequest,
    deadline: Deadline,
) -> Result<RenewResponse, Status> {
    limiter.renew(message.ticket.as_bytes(), deadline).await?;
    Ok(RenewResponse {})
}

/// Makes a charge or a refund, as `intent` says.
#[cfg(feature = "server")]
pub(super) async fn amend(
    limiter: &Limiter,
    message: &AmountRequest,
    intent: Intent,
    deadline: Deadline,
) -> Result<AmountResponse, Status> {
    let mut request = request(message.domain.as_bytes(), &message.attributes);
    request.intent = intent;
    let decision = limiter.amend(&request, deadline).await?;
    Ok(AmountResponse {
        limits: limits(&decision),
    })
}

pub(crate) async fn report_utilisation(
    limiter: &Arc<Limiter>,
    message: &UtilisationRequest,
    deadline: Deadline,
) -> Result<UtilisationResponse, Status> {
    let request = request(message.domain.as_bytes(), &message.attributes);
    let life = report_life(message.ttl_ms);
    limiter
        .report_utilisation(
            &request,
            &message.limit,
            message.utilisation,
            life,
            deadline,
        )
        .await?;
    Ok(UtilisationResponse {})
}

impl From<Failure> for Status {
    fn from(failure: Failure) -> Self {
        let message = failure.to_string();
        match failure {
            Failure::Invalid(_) | Failure::Forged => Self::invalid_argument(message),
            Failure::Expired | Failure::Closed => Self::failed_precondition(message),
            Failure::Store(_) => Self::unavailable(message),
        }
    }
}

fn request<'a>(domain: &'a [u8], attributes: &'a [Attribute]) -> Request<'a> {
    let entries = attributes
        .iter()
        .map(|attribute| (&*attribute.key, &*attribute.value));
    let mut request = Request::new(domain);
    request.add_descriptor(entries, None, false);
    request
}

fn limits(decision: &Decision) -> Vec<LimitStatus> {
    let statuses = body::limits(decision).into_iter().map(|limit| LimitStatus {
        name: limit.name.to_owned(),
        limit: limit.limit,
        remaining: limit.remaining,
        reset: limit.reset,
        warning: limit.warning,
    });
    statuses.collect()
}

pub(super) fn check_response(decision: Decision) -> CheckResponse {
    let headers = headers::of(&decision).map(|(name, value)| Header { name, value });
    let mut response = CheckResponse {
        allowed: decision.is_allowed(),
        limits: limits(&decision),
        headers: headers.collect(),
        delay_ms: body::delay_ms(&decision),
        ..CheckResponse::default()
    };
    if let Some(refusal) = &decision.refusal {
        response.reason = refusal.cause.name().to_owned();
        if let Some(limit) = refusal.limit {
            response.limit = limit.name.clone();
        }
        response.retry_after = refusal.retry_after_seconds();
        response.http_status = body::status(&decision).as_u16().into();
        response.body = String::from_utf8(body::json(&decision)).unwrap_or_default();
        response.headers.push(Header {
            name: "content-type".into(),
            value: headers::PROBLEM_JSON.into(),
        });
    }
    response.ticket = decision.ticket.unwrap_or_default();
    response
}
