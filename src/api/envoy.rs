//! Envoy's `ShouldRateLimit`. It never answers with an error, because Envoy lets those through.

use std::sync::Arc;

use bytes::Bytes;
use prost_types::{Struct, Value};
use tonic::{Response, Status};

use super::proto::envoy::config::core::v3::HeaderValue;
use super::proto::envoy::service::ratelimit::v3::rate_limit_response::rate_limit::Unit;
use super::proto::envoy::service::ratelimit::v3::rate_limit_response::{
    Code, DescriptorStatus, RateLimit,
};
use super::proto::envoy::service::ratelimit::v3::rate_limit_service_server::RateLimitService;
use super::proto::envoy::service::ratelimit::v3::{RateLimitRequest, RateLimitResponse};
use super::{Live, body, grpc, headers};
use crate::engine::{Decision, MAX_DESCRIPTORS, Request, Standing};
use crate::limiter::{Deadline, Failure, Limiter};
use crate::time::{DAY, HOUR, MINUTE, SECOND, whole_seconds};

/// A call with an entry of this name is a finish, whatever else it holds.
const TICKET_ENTRY: &[u8] = b"weir.ticket";

const UNITS: [(u64, Unit); 7] = [
    (365 * DAY, Unit::Year),
    (30 * DAY, Unit::Month),
    (7 * DAY, Unit::Week),
    (DAY, Unit::Day),
    (HOUR, Unit::Hour),
    (MINUTE, Unit::Minute),
    (SECOND, Unit::Second),
];

pub struct EnvoyEdge(pub Live);

#[tonic::async_trait]
impl RateLimitService for EnvoyEdge {
    async fn should_rate_limit(
        self: Arc<Self>,
        call: tonic::Request<RateLimitRequest>,
    ) -> Result<Response<RateLimitResponse>, Status> {
        let (deadline, call) = (grpc::deadline(&call), call.into_inner());
        let limiter = self.0.load_full();
        let mut request = Request::new(&call.domain);
        request.hits = call.hits_addend.max(1).into();
        for descriptor in &call.descriptors {
            let entries = descriptor.entries.iter().map(|entry| (&*entry.key, &*entry.value));
            request.add_descriptor(entries, descriptor.hits_addend, descriptor.is_negative_hits);
        }

        let mut entries = call.descriptors.iter().flat_map(|descriptor| &descriptor.entries);
        let decision = match entries.find(|entry| entry.key == TICKET_ENTRY) {
            Some(ticket) => {
                Box::pin(finish(&limiter, &ticket.value, &request, deadline)).await;
                Decision::default()
            }
            None => limiter.check_and_hold(request, deadline).await,
        };
        Ok(Response::new(response(decision, call.descriptors.len())))
    }
}

/// Envoy ignores the answer and never tries again, so a malformed amount must not cost the slots.
async fn finish(limiter: &Limiter, ticket: &[u8], report: &Request<'_>, deadline: Deadline) {
    if let Err(Failure::Invalid(_)) = limiter.finish(ticket, report, deadline).await {
        // Counted in the metrics either way.
        let _ = limiter.finish(ticket, &Request::new(b""), deadline).await;
    }
}

pub(super) fn response(decision: Decision, descriptors: usize) -> RateLimitResponse {
    let mut response = RateLimitResponse {
        overall_code: Code::Ok.into(),
        statuses: (0..descriptors).map(|index| status(&decision, index)).collect(),
        response_headers_to_add: headers::of(&decision)
            .map(|(key, value)| HeaderValue { key, value })
            .collect(),
        ..RateLimitResponse::default()
    };
    if let Some(refusal) = &decision.refusal {
        response.set_overall_code(Code::OverLimit);
        // A refusal that no descriptor owns is the whole call's.
        if response.statuses.iter().all(|status| status.code() == Code::Ok) {
            response.statuses.iter_mut().for_each(|status| status.set_code(Code::OverLimit));
        }
        // Only here: on a call that passes, Envoy would join it to the upstream's content type.
        let content_type =
            HeaderValue { key: "content-type".into(), value: headers::PROBLEM_JSON.into() };
        response.response_headers_to_add.push(content_type);
        response.raw_body = body::json(&decision).into();
        let limit = refusal.limit.map(|limit| ("limit", limit.name.clone()));
        response.dynamic_metadata =
            Some(metadata([("reason", refusal.cause.name().into())].into_iter().chain(limit)));
    } else if let Some(ticket) = decision.ticket {
        response.dynamic_metadata = Some(metadata([("ticket", ticket)]));
    }
    response
}

fn metadata(fields: impl IntoIterator<Item = (&'static str, String)>) -> Struct {
    Struct {
        fields: fields
            .into_iter()
            .map(|(name, text)| (name.to_owned(), Value::from(text)))
            .collect(),
    }
}

fn status(decision: &Decision, descriptor: usize) -> DescriptorStatus {
    let own = decision
        .limits()
        .filter(|each| descriptor < MAX_DESCRIPTORS && each.descriptors >> descriptor & 1 == 1);
    let Some(tightest) = Standing::tightest(own) else {
        return DescriptorStatus { code: Code::Ok.into(), ..DescriptorStatus::default() };
    };
    let narrow = |number: u64| u32::try_from(number).unwrap_or(u32::MAX);
    let in_units = |period| {
        UNITS
            .iter()
            .find(|(length, _)| period % length == 0)
            .map(|(length, unit)| (*unit, period / length))
    };
    let (unit, times) =
        tightest.allowance.period().and_then(in_units).unwrap_or((Unit::Unknown, 1));
    DescriptorStatus {
        code: if tightest.refused { Code::OverLimit } else { Code::Ok }.into(),
        current_limit: Some(RateLimit {
            requests_per_unit: narrow(tightest.count()),
            unit: unit.into(),
            name: Bytes::copy_from_slice(tightest.limit.name.as_bytes()),
            unit_multiplier: (times > 1).then_some(narrow(times)),
        }),
        limit_remaining: narrow(tightest.remaining),
        // Envoy cuts fractions off, which would send the client back too early.
        duration_until_reset: Some(prost_types::Duration {
            seconds: whole_seconds(tightest.reset) as i64,
            nanos: 0,
        }),
    }
}
