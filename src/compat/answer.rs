//! The answer for an envoyproxy/ratelimit domain, field for field as that service gives it.

use bytes::Bytes;
use serde_json::{Map, Value, json};

use super::envoy::counted_status;
use super::structs;
use crate::engine::{TreeDecision, TreeStatus};
use crate::policy::{TimeUnit, TreeSettings};
use crate::proto::envoy::config::core::v3::HeaderValue;
use crate::proto::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;
use crate::proto::envoy::service::ratelimit::v3::rate_limit_response::{Code, DescriptorStatus};
use crate::proto::envoy::service::ratelimit::v3::{RateLimitRequest, RateLimitResponse};
use crate::time::whole_seconds;

pub fn response(
    call: &RateLimitRequest,
    decision: &TreeDecision,
    settings: &TreeSettings,
) -> RateLimitResponse {
    RateLimitResponse {
        overall_code: if decision.is_over && !settings.shadow_mode {
            Code::OverLimit
        } else {
            Code::Ok
        }
        .into(),
        statuses: decision.statuses.iter().map(status).collect(),
        response_headers_to_add: headers(decision, settings)
            .map(Vec::from)
            .unwrap_or_default(),
        raw_body: Bytes::new(),
        dynamic_metadata: settings
            .dynamic_metadata
            .then(|| structs::from_json(metadata(call, decision))),
    }
}

fn status(status: &TreeStatus) -> DescriptorStatus {
    let Some(pace) = status.pace else {
        let limit_remaining = if status.is_unlimited() { u32::MAX } else { 0 };
        return DescriptorStatus {
            code: Code::Ok.into(),
            limit_remaining,
            ..DescriptorStatus::default()
        };
    };
    let name = status.rule.map_or("", |rule| &rule.name);
    counted_status(
        name,
        (pace.requests, Some(pace.unit), pace.multiplier),
        status.remaining,
        status.reset,
        status.refuses(),
    )
}

/// They describe the last status that refuses by itself, else the first with least remaining.
fn headers(decision: &TreeDecision, settings: &TreeSettings) -> Option<[HeaderValue; 3]> {
    let (names, counted) = (
        settings.headers.as_ref()?,
        decision
            .statuses
            .iter()
            .filter(|status| status.pace.is_some()),
    );
    let refusing = counted
        .clone()
        .rfind(|status| status.refuses() && !status.is_quota(settings));
    let status = refusing.or_else(|| {
        counted
            .filter(|status| status.remaining < u32::MAX)
            .min_by_key(|status| status.remaining)
    })?;
    let figures = [
        status.pace?.requests.into(),
        status.remaining.into(),
        whole_seconds(status.reset),
    ];
    let text = |text: &str| Bytes::copy_from_slice(text.as_bytes());
    Some(std::array::from_fn(|place| HeaderValue {
        key: text(&names[place]),
        value: text(itoa::Buffer::new().format(figures[place])),
    }))
}

fn metadata(call: &RateLimitRequest, decision: &TreeDecision) -> Map<String, Value> {
    let mut merged = Map::new();
    let passed = decision
        .statuses
        .iter()
        .filter(|status| status.pace.is_some() && !status.refuses());
    passed
        .filter_map(|status| status.rule)
        .for_each(|rule| merge(&mut merged, &rule.metadata));
    let fields = [
        ("domain", Some(json!(String::from_utf8_lossy(&call.domain)))),
        (
            "descriptors",
            Some(call.descriptors.iter().map(described).collect()),
        ),
        (
            "hitsAddend",
            (call.hits_addend != 0).then(|| json!(call.hits_addend)),
        ),
        (
            "metadata",
            (!merged.is_empty()).then_some(Value::Object(merged)),
        ),
    ];
    present(fields)
}

fn present<const N: usize>(fields: [(&str, Option<Value>); N]) -> Map<String, Value> {
    fields
        .into_iter()
        .filter_map(|(name, value)| Some((name.to_owned(), value?)))
        .collect()
}

fn described(descriptor: &RateLimitDescriptor) -> Map<String, Value> {
    let entries = descriptor.entries.iter().map(|entry| {
        String::from_utf8_lossy(&[&entry.key[..], b"=", &entry.value].concat()).into_owned()
    });
    let limit = descriptor.limit.map(|limit| {
        let requests = (limit.requests_per_unit != 0)
            .then(|| format!("requests_per_unit:{}", limit.requests_per_unit));
        let unit = TimeUnit::numbered(limit.unit).map(|unit| format!("unit:{}", unit.name()));
        json!(
            requests
                .into_iter()
                .chain(unit)
                .collect::<Vec<_>>()
                .join(" ")
        )
    });
    present([
        ("entries", Some(entries.collect())),
        ("limit", limit),
        ("hitsAddend", descriptor.hits_addend.map(Value::from)),
    ])
}

/// Maps are merged at every depth, and otherwise the first value stays.
fn merge(into: &mut Map<String, Value>, from: &Map<String, Value>) {
    for (name, value) in from {
        match (into.get_mut(name), value) {
            (Some(Value::Object(into)), Value::Object(from)) => merge(into, from),
            (Some(_), _) => {}
            (None, _) => drop(into.insert(name.clone(), value.clone())),
        }
    }
}
