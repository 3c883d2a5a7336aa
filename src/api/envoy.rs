//! Envoy's `ShouldRateLimit`. For weir's own domains it never answers with an error, because
//! Envoy lets those through.

use std::sync::Arc;

use prost_types::{Struct, Value};
use tonic::Status;

use super::live::Deciders;
use super::{body, headers};
use crate::engine::{Decision, LimitStatus, MAX_DESCRIPTORS, Request};
use crate::limiter::{Deadline, Failure, Limiter};
use crate::proto::envoy::config::core::v3::HeaderValue;
use crate::proto::envoy::service::ratelimit::v3::rate_limit_response::{Code, DescriptorStatus};
use crate::proto::envoy::service::ratelimit::v3::{RateLimitRequest, RateLimitResponse};
use crate::protocol::{CountedStatus, TimeUnit};

/// A call with an entry of this name is a finish, whatever else it holds.
const TICKET_ENTRY: &[u8] = b"weir.ticket";

pub(super) async fn should_rate_limit(
    deciders: &Arc<Deciders>,
    call: &RateLimitRequest,
    deadline: Deadline,
) -> Result<RateLimitResponse, Status> {
    answer(deciders, call, deadline)
        .await
        .map_err(|failure| Status::unknown(failure.to_string()))
}

pub(super) async fn answer(
    deciders: &Deciders,
    call: &RateLimitRequest,
    deadline: Deadline,
) -> Result<RateLimitResponse, Failure> {
    if deciders.descriptors.serves(&call.domain) {
        return deciders.descriptors.should_rate_limit(call, deadline).await;
    }

    let limiter = &deciders.limiter;
    let mut request = Request::new(&call.domain);
    request.hits = call.hits_addend.max(1).into();
    for descriptor in &call.descriptors {
        let entries = descriptor
            .entries
            .iter()
            .map(|entry| (&*entry.key, &*entry.value));
        request.add_descriptor(entries, descriptor.hits_addend, descriptor.is_negative_hits);
    }

    let mut entries = call
        .descriptors
        .iter()
        .flat_map(|descriptor| &descriptor.entries);
    let decision = match entries.find(|entry| entry.key == TICKET_ENTRY) {
        Some(ticket) => {
            finish(limiter, &ticket.value, &request, deadline).await;
            Decision::default()
        }
        None => limiter.check_and_hold(&mut request, deadline).await,
    };
    Ok(response(decision, call.descriptors.len()))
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
        statuses: (0..descriptors)
            .map(|index| status(&decision, index))
            .collect(),
        response_headers_to_add: headers::of(&decision)
            .map(|(key, value)| HeaderValue { key, value })
            .collect(),
        ..RateLimitResponse::default()
    };
    if let Some(refusal) = &decision.refusal {
        response.set_overall_code(Code::OverLimit);
        // A refusal that no descriptor owns is the whole call's.
        if response
            .statuses
            .iter()
            .all(|status| status.code() == Code::Ok)
        {
            response
                .statuses
                .iter_mut()
                .for_each(|status| status.set_code(Code::OverLimit));
        }
        // Only here: on a call that passes, Envoy would join it to the upstream's content type.
        let content_type = HeaderValue {
            key: "content-type".into(),
            value: headers::PROBLEM_JSON.into(),
        };
        response.response_headers_to_add.push(content_type);
        response.raw_body = body::json(&decision).into();
        let limit = refusal.limit.map(|limit| ("limit", limit.name.clone()));
        response.dynamic_metadata = Some(metadata(
            [("reason", refusal.cause.name().into())]
                .into_iter()
                .chain(limit),
        ));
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
    let Some(tightest) = LimitStatus::tightest(own) else {
        return DescriptorStatus {
            code: Code::Ok.into(),
            ..DescriptorStatus::default()
        };
    };
    let narrow = |number: u64| u32::try_from(number).unwrap_or(u32::MAX);
    let period = tightest.allowance.period().unwrap_or(1);
    let unit = TimeUnit::ALL
        .into_iter()
        .find(|unit| period.is_multiple_of(unit.length()));
    let multiplier = unit
        .map(|unit| narrow(period / unit.length()))
        .filter(|times| *times > 1);
    DescriptorStatus::from(CountedStatus {
        name: &tightest.limit.name,
        requests_per_unit: narrow(tightest.count()),
        unit,
        unit_multiplier: multiplier,
        remaining: narrow(tightest.remaining),
        reset: tightest.reset,
        refuses: tightest.refused,
    })
}
