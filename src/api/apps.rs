//! `weir.v1`, the gRPC interface for applications.

use std::sync::Arc;

use tonic::{Response, Status};

use super::{Live, body, headers, patience, report_life};
use crate::engine::{Decision, Intent, Request};
use crate::limiter::Failure;
use crate::proto::weir::v1::limiter_server::Limiter as LimiterService;
use crate::proto::weir::v1::{
    AmountRequest, AmountResponse, Attribute, CheckRequest, CheckResponse, FinishRequest,
    FinishResponse, Header, LimitStatus, RenewRequest, RenewResponse, UtilisationRequest,
    UtilisationResponse,
};

type Answer<T> = Result<Response<T>, Status>;

pub struct AppEdge(pub Live);

#[tonic::async_trait]
impl LimiterService for AppEdge {
    async fn check(self: Arc<Self>, call: tonic::Request<CheckRequest>) -> Answer<CheckResponse> {
        let (deadline, call, limiter) =
            (super::deadline(&call), call.into_inner(), self.0.load_full());
        let mut request = request(&call.domain, &call.attributes);
        (request.hits, request.patience) = (call.hits.unwrap_or(1), patience(call.max_delay_ms));
        Ok(Response::new(response(limiter.check(&request, deadline).await)))
    }

    async fn finish(
        self: Arc<Self>,
        call: tonic::Request<FinishRequest>,
    ) -> Answer<FinishResponse> {
        let (deadline, call, limiter) =
            (super::deadline(&call), call.into_inner(), self.0.load_full());
        let finished = limiter
            .finish(call.ticket.as_bytes(), &request(b"", &call.attributes), deadline)
            .await?;
        Ok(Response::new(FinishResponse {
            repeated: finished.repeated,
            limits: limits(&finished.decision),
        }))
    }

    async fn renew(self: Arc<Self>, call: tonic::Request<RenewRequest>) -> Answer<RenewResponse> {
        self.0.load_full().renew(call.get_ref().ticket.as_bytes(), super::deadline(&call)).await?;
        Ok(Response::new(RenewResponse {}))
    }

    async fn charge(
        self: Arc<Self>,
        call: tonic::Request<AmountRequest>,
    ) -> Answer<AmountResponse> {
        self.amend(call, Intent::Charge).await
    }

    async fn refund(
        self: Arc<Self>,
        call: tonic::Request<AmountRequest>,
    ) -> Answer<AmountResponse> {
        self.amend(call, Intent::Refund).await
    }

    async fn report_utilisation(
        self: Arc<Self>,
        call: tonic::Request<UtilisationRequest>,
    ) -> Answer<UtilisationResponse> {
        let (deadline, call, limiter) =
            (super::deadline(&call), call.into_inner(), self.0.load_full());
        let request = request(call.domain.as_bytes(), &call.attributes);
        limiter
            .report_utilisation(
                &request,
                &call.limit,
                call.utilisation,
                report_life(call.ttl_ms),
                deadline,
            )
            .await?;
        Ok(Response::new(UtilisationResponse {}))
    }
}

impl AppEdge {
    async fn amend(
        &self,
        call: tonic::Request<AmountRequest>,
        intent: Intent,
    ) -> Answer<AmountResponse> {
        let (deadline, call, limiter) =
            (super::deadline(&call), call.into_inner(), self.0.load_full());
        let mut request = request(call.domain.as_bytes(), &call.attributes);
        request.intent = intent;
        Ok(Response::new(AmountResponse {
            limits: limits(&limiter.amend(&request, deadline).await?),
        }))
    }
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
    request.add_descriptor(attributes.iter().map(|each| (&*each.key, &*each.value)), None, false);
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
        headers: headers::of(&decision).map(|(name, value)| Header { name, value }).collect(),
        delay_ms: body::delay_ms(&decision),
        ..CheckResponse::default()
    };
    if let Some(refusal) = &decision.refusal {
        response.reason = refusal.cause.name().to_owned();
        response.limit = refusal.limit.map(|limit| limit.name.clone()).unwrap_or_default();
        response.retry_after = refusal.retry_after_seconds();
        response.http_status = body::status(&decision).as_u16().into();
        response.body = String::from_utf8(body::json(&decision)).unwrap_or_default();
        response
            .headers
            .push(Header { name: "content-type".into(), value: headers::PROBLEM_JSON.into() });
    }
    CheckResponse { ticket: decision.ticket.unwrap_or_default(), ..response }
}
