//! `weir.v1`, the gRPC interface for applications.

use std::sync::Arc;

use tonic::Status;

use super::{body, headers, max_wait, report_life};
use crate::engine::{Decision, Request};
use crate::limiter::{Deadline, Failure, Limiter};
use crate::proto::weir::v1::{
    Attribute, CheckRequest, CheckResponse, FinishRequest, FinishResponse, Header, LimitStatus,
    RenewRequest, RenewResponse, UtilisationRequest, UtilisationResponse,
};
#[cfg(feature = "server")]
use crate::{
    engine::Intent,
    proto::weir::v1::{AmountRequest, AmountResponse},
};

type Answer<T> = Result<T, Status>;

pub async fn check(
    limiter: &Arc<Limiter>,
    call: &CheckRequest,
    deadline: Deadline,
) -> Answer<CheckResponse> {
    let mut request = request(&call.domain, &call.attributes);
    (request.hits, request.max_wait) = (call.hits.unwrap_or(1), max_wait(call.max_delay_ms));
    Ok(response(limiter.check(&request, deadline).await))
}

pub async fn finish(
    limiter: &Arc<Limiter>,
    call: &FinishRequest,
    deadline: Deadline,
) -> Answer<FinishResponse> {
    let report = request(b"", &call.attributes);
    let finished = limiter
        .finish(call.ticket.as_bytes(), &report, deadline)
        .await?;
    Ok(FinishResponse {
        repeated: finished.repeated,
        limits: limits(&finished.decision),
    })
}

pub async fn renew(
    limiter: &Arc<Limiter>,
    call: &RenewRequest,
    deadline: Deadline,
) -> Answer<RenewResponse> {
    limiter.renew(call.ticket.as_bytes(), deadline).await?;
    Ok(RenewResponse {})
}

/// A charge or a refund.
#[cfg(feature = "server")]
pub async fn amend(
    limiter: &Limiter,
    call: &AmountRequest,
    intent: Intent,
    deadline: Deadline,
) -> Answer<AmountResponse> {
    let mut request = request(call.domain.as_bytes(), &call.attributes);
    request.intent = intent;
    Ok(AmountResponse {
        limits: limits(&limiter.amend(&request, deadline).await?),
    })
}

pub async fn report_utilisation(
    limiter: &Arc<Limiter>,
    call: &UtilisationRequest,
    deadline: Deadline,
) -> Answer<UtilisationResponse> {
    let (request, life) = (
        request(call.domain.as_bytes(), &call.attributes),
        report_life(call.ttl_ms),
    );
    limiter
        .report_utilisation(&request, &call.limit, call.utilisation, life, deadline)
        .await?;
    Ok(UtilisationResponse {})
}

impl From<Failure> for Status {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Invalid(_) | Failure::Forged => Self::invalid_argument(failure.to_string()),
            Failure::Expired | Failure::Closed => Self::failed_precondition(failure.to_string()),
            Failure::Store(_) => Self::unavailable(failure.to_string()),
        }
    }
}

fn request<'a>(domain: &'a [u8], attributes: &'a [Attribute]) -> Request<'a> {
    let mut request = Request::new(domain);
    request.add_descriptor(
        attributes.iter().map(|each| (&*each.key, &*each.value)),
        None,
        false,
    );
    request
}

fn limits(decision: &Decision) -> Vec<LimitStatus> {
    let statuses = body::limits(decision).into_iter().map(|each| LimitStatus {
        name: each.name.to_owned(),
        limit: each.limit,
        remaining: each.remaining,
        reset: each.reset,
        warning: each.warning,
    });
    statuses.collect()
}

pub(super) fn response(decision: Decision) -> CheckResponse {
    let mut response = CheckResponse {
        allowed: decision.is_allowed(),
        limits: limits(&decision),
        headers: headers::of(&decision)
            .map(|(name, value)| Header { name, value })
            .collect(),
        delay_ms: body::delay_ms(&decision),
        ..CheckResponse::default()
    };
    if let Some(refusal) = &decision.refusal {
        response.reason = refusal.cause.name().to_owned();
        response.limit = refusal
            .limit
            .map(|limit| limit.name.clone())
            .unwrap_or_default();
        response.retry_after = refusal.retry_after_seconds();
        response.http_status = body::status(&decision).as_u16().into();
        response.body = String::from_utf8(body::json(&decision)).unwrap_or_default();
        response.headers.push(Header {
            name: "content-type".into(),
            value: headers::PROBLEM_JSON.into(),
        });
    }
    CheckResponse {
        ticket: decision.ticket.unwrap_or_default(),
        ..response
    }
}
