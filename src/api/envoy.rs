//! Envoy's `ShouldRateLimit`. For weir's own domains it never answers with an error, because Envoy
//! would let the request pass.

use std::sync::Arc;

use pbjson_types::{Struct, Value};
use tonic::Status;

use super::live::Deciders;
use super::{body, headers};
use crate::engine::{Decision, LimitStatus, MAX_DESCRIPTORS, Refusal, Request};
use crate::limiter::{Deadline, Failure};
use crate::proto::envoy::config::core::v3::HeaderValue;
use crate::proto::envoy::service::ratelimit::v3::rate_limit_response::{Code, DescriptorStatus};
use crate::proto::envoy::service::ratelimit::v3::{RateLimitRequest, RateLimitResponse};
use crate::protocol::{CountedStatus, TimeUnit};
use crate::time::Micros;

/// A call with an entry of this name is a finish, whatever else it holds.
const TICKET_ENTRY: &[u8] = b"weir.ticket";

/// The gRPC method. Its errors have the code that envoyproxy/ratelimit gives them.
pub(super) async fn should_rate_limit(
    deciders: &Arc<Deciders>,
    message: &RateLimitRequest,
    deadline: Deadline,
) -> Result<RateLimitResponse, Status> {
    answer(deciders, message, deadline)
        .await
        .map_err(|failure| Status::unknown(failure.to_string()))
}

/// Fails only for a domain in envoyproxy/ratelimit's dialect.
pub(super) async fn answer(
    deciders: &Deciders,
    message: &RateLimitRequest,
    deadline: Deadline,
) -> Result<RateLimitResponse, Failure> {
    let descriptors = &deciders.descriptors;
    if descriptors.serves(&message.domain) {
        return descriptors.should_rate_limit(message, deadline).await;
    }
    let limiter = &deciders.limiter;
    let mut request = request(message);
    let decision = match ticket(message) {
        Some(ticket) => {
            // Envoy ignores the answer to a finish, so a failure shows only in the metrics.
            let _ = limiter.finish(ticket, &request, deadline).await;
            Decision::default()
        }
        None => limiter.check_and_hold(&mut request, deadline).await,
    };
    Ok(response(decision, message.descriptors.len()))
}

fn request(message: &RateLimitRequest) -> Request<'_> {
    let mut request = Request::new(&message.domain);
    // The protocol cannot tell 0 from a field that was left out, so 0 stands for 1.
    request.hits = message.hits_addend.max(1).into();
    for descriptor in &message.descriptors {
        let entries = descriptor
            .entries
            .iter()
            .map(|entry| (&*entry.key, &*entry.value));
        request.add_descriptor(entries, descriptor.hits_addend, descriptor.is_negative_hits);
    }
    request
}

fn ticket(message: &RateLimitRequest) -> Option<&[u8]> {
    let descriptors = message.descriptors.iter();
    let mut entries = descriptors.flat_map(|descriptor| &descriptor.entries);
    let entry = entries.find(|entry| entry.key == TICKET_ENTRY)?;
    Some(&entry.value)
}

/// The protocol wants one status for each descriptor that was sent.
pub(super) fn response(decision: Decision, descriptor_count: usize) -> RateLimitResponse {
    let statuses = (0..descriptor_count).map(|index| descriptor_status(&decision, index));
    let headers = headers::of(&decision).map(|(key, value)| HeaderValue { key, value });
    let mut response = RateLimitResponse {
        overall_code: Code::Ok.into(),
        statuses: statuses.collect(),
        response_headers_to_add: headers.collect(),
        ..RateLimitResponse::default()
    };
    if let Some(refusal) = &decision.refusal {
        add_refusal(&mut response, &decision, refusal);
    } else if let Some(ticket) = decision.ticket {
        add_metadata(&mut response, "ticket", ticket);
    }
    response
}

fn add_refusal(response: &mut RateLimitResponse, decision: &Decision, refusal: &Refusal) {
    response.set_overall_code(Code::OverLimit);
    // If no one descriptor led to the refusal, as with a capacity limit, they all share it.
    let statuses = &mut response.statuses;
    if statuses.iter().all(|status| status.code() == Code::Ok) {
        for status in statuses {
            status.set_code(Code::OverLimit);
        }
    }
    // Only a refusal gets this header. On a call that passes, Envoy would append it to the
    // upstream's own content type.
    response.response_headers_to_add.push(HeaderValue {
        key: "content-type".into(),
        value: headers::PROBLEM_JSON.into(),
    });
    response.raw_body = body::json(decision).into();
    add_metadata(response, "reason", refusal.cause.name().into());
    if let Some(limit) = refusal.limit {
        add_metadata(response, "limit", limit.name.clone());
    }
}

fn add_metadata(response: &mut RateLimitResponse, name: &str, text: String) {
    let Struct { fields } = response.dynamic_metadata.get_or_insert_default();
    fields.insert(name.to_owned(), Value::from(text));
}

/// Describes the tightest of the limits that read one of this descriptor's keys.
fn descriptor_status(decision: &Decision, index: usize) -> DescriptorStatus {
    let reading_it = decision
        .limits()
        .filter(|status| index < MAX_DESCRIPTORS && status.descriptors & (1 << index) != 0);
    let Some(tightest) = LimitStatus::tightest(reading_it) else {
        return DescriptorStatus {
            code: Code::Ok.into(),
            ..DescriptorStatus::default()
        };
    };
    let period = tightest.allowance.period().and_then(in_whole_units);
    let multiplier = period.map(|(times, _)| saturating_u32(times));
    DescriptorStatus::from(CountedStatus {
        name: &tightest.limit.name,
        requests_per_unit: saturating_u32(tightest.count()),
        unit: period.map(|(_, unit)| unit),
        unit_multiplier: multiplier.filter(|times| *times > 1),
        remaining: saturating_u32(tightest.remaining),
        reset: tightest.reset,
        refuses: tightest.refused,
    })
}

/// States a period as so many of the longest unit that divides it.
fn in_whole_units(period: Micros) -> Option<(u64, TimeUnit)> {
    let mut units = TimeUnit::ALL.into_iter();
    let unit = units.find(|unit| period.is_multiple_of(unit.length()))?;
    Some((period / unit.length(), unit))
}

fn saturating_u32(number: u64) -> u32 {
    u32::try_from(number).unwrap_or(u32::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::{DAY, MILLISECOND, SECOND};

    #[test]
    fn a_period_is_stated_in_the_longest_unit_that_divides_it() {
        assert_eq!(in_whole_units(14 * DAY), Some((2, TimeUnit::Week)));
        assert_eq!(in_whole_units(90 * SECOND), Some((90, TimeUnit::Second)));
        assert_eq!(in_whole_units(500 * MILLISECOND), None);
    }
}
