//! `POST /json`: `ShouldRateLimit` in proto3's JSON form, as envoyproxy/ratelimit offers it.

use std::borrow::Cow;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use bytes::Bytes;
use http::StatusCode;
use serde::{Deserialize, Serialize};

use super::input;
use super::problem::Problem;
use crate::api::envoy;
use crate::api::live::Live;
use crate::proto::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;
use crate::proto::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor::{
    Entry, RateLimitOverride,
};
use crate::proto::envoy::service::ratelimit::v3::rate_limit_response::{Code, DescriptorStatus};
use crate::proto::envoy::service::ratelimit::v3::{RateLimitRequest, RateLimitResponse};
use crate::protocol::{TimeUnit, structs};

pub async fn should_rate_limit(State(live): State<Live>, call: Body) -> Result<Response, Problem> {
    let (deciders, call) = (
        live.deciders(),
        input::parse::<Call>(&input::read(call).await?)?,
    );
    let response = envoy::answer(
        &deciders,
        &call.try_into().map_err(Problem::bad_request)?,
        None,
    )
    .await?;
    let status = if response.overall_code() == Code::Ok {
        StatusCode::OK
    } else {
        StatusCode::TOO_MANY_REQUESTS
    };
    Ok((status, Json(Answer::from(&response))).into_response())
}

/// Any field may be null or missing, and has two spellings.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Call {
    domain: Option<Bytes>,
    descriptors: Option<Vec<CallDescriptor>>,
    #[serde(alias = "hitsAddend")]
    hits_addend: Option<Number>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CallDescriptor {
    entries: Option<Vec<CallEntry>>,
    limit: Option<CallLimit>,
    #[serde(alias = "hitsAddend")]
    hits_addend: Option<Number>,
    #[serde(alias = "isNegativeHits")]
    is_negative_hits: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CallEntry {
    key: Option<Bytes>,
    value: Option<Bytes>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CallLimit {
    #[serde(alias = "requestsPerUnit")]
    requests_per_unit: Option<Number>,
    unit: Option<Number>,
    #[serde(alias = "unitMultiplier")]
    unit_multiplier: Option<Number>,
}

/// A number may be in quotes, and an enum may be a name.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a whole number of 0 or more")]
enum Number {
    Bare(u64),
    Text(String),
}

fn number<T: TryFrom<u64>>(written: Option<Number>) -> Result<Option<T>, &'static str> {
    let read = |written| match written {
        Number::Bare(number) => Some(number),
        Number::Text(text) => text.parse().ok(),
    };
    written
        .map(|written| {
            read(written)
                .and_then(|number| number.try_into().ok())
                .ok_or("a number is malformed or too large")
        })
        .transpose()
}

impl TryFrom<Call> for RateLimitRequest {
    type Error = &'static str;

    fn try_from(call: Call) -> Result<Self, Self::Error> {
        let descriptors = call.descriptors.into_iter().flatten().map(|descriptor| {
            let entries = descriptor.entries.into_iter().flatten();
            Ok(RateLimitDescriptor {
                entries: entries
                    .map(|entry| Entry {
                        key: entry.key.unwrap_or_default(),
                        value: entry.value.unwrap_or_default(),
                    })
                    .collect(),
                limit: descriptor.limit.map(own_limit).transpose()?,
                hits_addend: number(descriptor.hits_addend)?,
                is_negative_hits: descriptor.is_negative_hits.unwrap_or_default(),
            })
        });
        Ok(Self {
            domain: call.domain.unwrap_or_default(),
            descriptors: descriptors.collect::<Result<_, Self::Error>>()?,
            hits_addend: number(call.hits_addend)?.unwrap_or_default(),
        })
    }
}

fn own_limit(limit: CallLimit) -> Result<RateLimitOverride, &'static str> {
    let unit = match limit.unit {
        Some(Number::Text(name)) if name == "UNKNOWN" => 0,
        Some(Number::Text(name)) => TimeUnit::ALL
            .into_iter()
            .find(|unit| unit.name() == name)
            .ok_or("a unit is a name such as MINUTE")? as i32,
        other => number(other)?.unwrap_or_default(),
    };
    Ok(RateLimitOverride {
        requests_per_unit: number(limit.requests_per_unit)?.unwrap_or_default(),
        unit,
        unit_multiplier: number(limit.unit_multiplier)?,
    })
}

/// Fields that hold their default are left out.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Answer<'r> {
    overall_code: &'static str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    statuses: Vec<AnswerStatus<'r>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    response_headers_to_add: Vec<AnswerHeader<'r>>,
    #[serde(skip_serializing_if = "String::is_empty")]
    raw_body: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    dynamic_metadata: Option<serde_json::Value>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct AnswerStatus<'r> {
    code: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    current_limit: Option<AnswerLimit<'r>>,
    #[serde(skip_serializing_if = "is_zero")]
    limit_remaining: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    duration_until_reset: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct AnswerLimit<'r> {
    #[serde(skip_serializing_if = "str::is_empty")]
    name: Cow<'r, str>,
    #[serde(skip_serializing_if = "is_zero")]
    requests_per_unit: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    unit: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unit_multiplier: Option<u32>,
}

#[derive(Serialize)]
struct AnswerHeader<'r> {
    key: Cow<'r, str>,
    value: Cow<'r, str>,
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

impl<'r> From<&'r RateLimitResponse> for Answer<'r> {
    fn from(response: &'r RateLimitResponse) -> Self {
        let headers = response.response_headers_to_add.iter();
        Self {
            overall_code: response.overall_code().as_str_name(),
            statuses: response.statuses.iter().map(AnswerStatus::from).collect(),
            response_headers_to_add: headers
                .map(|header| AnswerHeader {
                    key: String::from_utf8_lossy(&header.key),
                    value: String::from_utf8_lossy(&header.value),
                })
                .collect(),
            raw_body: base64::engine::general_purpose::STANDARD.encode(&response.raw_body),
            dynamic_metadata: response.dynamic_metadata.as_ref().map(structs::to_json),
        }
    }
}

impl<'r> From<&'r DescriptorStatus> for AnswerStatus<'r> {
    fn from(status: &'r DescriptorStatus) -> Self {
        Self {
            code: status.code().as_str_name(),
            current_limit: status.current_limit.as_ref().map(|limit| AnswerLimit {
                name: String::from_utf8_lossy(&limit.name),
                requests_per_unit: limit.requests_per_unit,
                unit: (limit.unit != 0).then(|| limit.unit().as_str_name()),
                unit_multiplier: limit.unit_multiplier,
            }),
            limit_remaining: status.limit_remaining,
            duration_until_reset: status
                .duration_until_reset
                .map(|reset| format!("{}s", reset.seconds)),
        }
    }
}
