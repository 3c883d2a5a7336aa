//! The response to a call to a descriptor domain, field for field as envoyproxy/ratelimit gives it.

use bytes::Bytes;
use serde_json::{Map, Value, json};

use super::decision::{DescriptorDecision, Status};
use super::settings::DescriptorSettings;
use crate::proto::envoy::config::core::v3::HeaderValue;
use crate::proto::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;
use crate::proto::envoy::service::ratelimit::v3::rate_limit_response::{Code, DescriptorStatus};
use crate::proto::envoy::service::ratelimit::v3::{RateLimitRequest, RateLimitResponse};
use crate::protocol::{CountedStatus, TimeUnit, structs};
use crate::time::whole_seconds;

pub fn response(
    call: &RateLimitRequest,
    decision: &DescriptorDecision,
    settings: &DescriptorSettings,
) -> RateLimitResponse {
    let code = if decision.is_refused(settings) {
        Code::OverLimit
    } else {
        Code::Ok
    };
    RateLimitResponse {
        overall_code: code.into(),
        statuses: decision.statuses.iter().map(descriptor_status).collect(),
        response_headers_to_add: headers(decision, settings).unwrap_or_default(),
        raw_body: Bytes::new(),
        dynamic_metadata: settings
            .dynamic_metadata
            .then(|| structs::from_json(metadata(call, decision))),
    }
}

fn descriptor_status(status: &Status) -> DescriptorStatus {
    let Some(rate) = status.rate else {
        return DescriptorStatus {
            code: Code::Ok.into(),
            limit_remaining: if status.is_unlimited() { u32::MAX } else { 0 },
            ..DescriptorStatus::default()
        };
    };
    DescriptorStatus::from(CountedStatus {
        name: status.rule.map_or("", |rule| &rule.name),
        requests_per_unit: rate.requests,
        unit: Some(rate.unit),
        unit_multiplier: rate.multiplier,
        remaining: status.remaining,
        reset: status.reset,
        refuses: status.refuses(),
    })
}

/// The headers describe the last status that refuses alone, or else the first with least remaining.
fn headers(
    decision: &DescriptorDecision,
    settings: &DescriptorSettings,
) -> Option<Vec<HeaderValue>> {
    let [limit, remaining, reset] = settings.headers.as_ref()?;
    let status = match decision
        .counted()
        .rfind(|status| status.refuses_alone(settings))
    {
        Some(refusing) => refusing,
        None => decision
            .counted()
            .filter(|status| status.remaining < u32::MAX)
            .min_by_key(|status| status.remaining)?,
    };
    Some(vec![
        header(limit, status.limit()),
        header(remaining, status.remaining.into()),
        header(reset, whole_seconds(status.reset)),
    ])
}

fn header(name: &str, figure: u64) -> HeaderValue {
    HeaderValue {
        key: Bytes::copy_from_slice(name.as_bytes()),
        value: Bytes::copy_from_slice(itoa::Buffer::new().format(figure).as_bytes()),
    }
}

/// Describes the call, with the `metadata` of the rules that let it pass.
fn metadata(call: &RateLimitRequest, decision: &DescriptorDecision) -> Map<String, Value> {
    let mut of_rules = Map::new();
    for status in decision.counted().filter(|status| !status.refuses()) {
        if let Some(rule) = status.rule {
            merge(&mut of_rules, &rule.metadata);
        }
    }
    let mut fields = Map::new();
    fields.insert(
        "domain".into(),
        json!(String::from_utf8_lossy(&call.domain)),
    );
    fields.insert(
        "descriptors".into(),
        call.descriptors.iter().map(describe).collect(),
    );
    if call.hits_addend != 0 {
        fields.insert("hitsAddend".into(), call.hits_addend.into());
    }
    if !of_rules.is_empty() {
        fields.insert("metadata".into(), of_rules.into());
    }
    fields
}

fn describe(descriptor: &RateLimitDescriptor) -> Map<String, Value> {
    let entries = descriptor.entries.iter().map(|entry| {
        let pair = [&entry.key[..], b"=", &entry.value].concat();
        String::from_utf8_lossy(&pair).into_owned()
    });
    let mut fields = Map::new();
    fields.insert("entries".into(), entries.collect());
    if let Some(limit) = descriptor.limit {
        // This is protobuf's text form, which leaves out fields that hold their default.
        let mut parts = Vec::new();
        if limit.requests_per_unit != 0 {
            parts.push(format!("requests_per_unit:{}", limit.requests_per_unit));
        }
        if let Some(unit) = TimeUnit::numbered(limit.unit) {
            parts.push(format!("unit:{}", unit.name()));
        }
        fields.insert("limit".into(), parts.join(" ").into());
    }
    if let Some(hits) = descriptor.hits_addend {
        fields.insert("hitsAddend".into(), hits.into());
    }
    fields
}

/// Maps are merged at every depth. Of any other two values, the first stays.
fn merge(into: &mut Map<String, Value>, from: &Map<String, Value>) {
    for (name, value) in from {
        match (into.get_mut(name), value) {
            (Some(Value::Object(into)), Value::Object(from)) => merge(into, from),
            (Some(_), _) => {}
            (None, _) => {
                into.insert(name.clone(), value.clone());
            }
        }
    }
}
