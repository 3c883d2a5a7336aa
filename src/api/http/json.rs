//! `POST /json`, which is `ShouldRateLimit` in proto3's JSON form, as envoyproxy/ratelimit offers it.
//! build.rs generates the mapping.

use std::io::{self, Write};

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use serde::Serialize;
use serde_json::Serializer;
use serde_json::ser::Formatter;

use super::input;
use super::problem::Problem;
use crate::api::envoy;
use crate::api::live::Live;
use crate::proto::envoy::service::ratelimit::v3::rate_limit_response::Code;
use crate::proto::envoy::service::ratelimit::v3::{RateLimitRequest, RateLimitResponse};

pub(super) async fn should_rate_limit(
    State(live): State<Live>,
    body: Body,
) -> Result<Response, Problem> {
    let deciders = live.deciders();
    let request: RateLimitRequest = input::read_json(body).await?;
    let response = envoy::answer(&deciders, &request, None).await?;
    let status = match response.overall_code() {
        Code::Ok => StatusCode::OK,
        Code::OverLimit | Code::Unknown => StatusCode::TOO_MANY_REQUESTS,
    };
    let json = write_response(&response).map_err(Problem::internal)?;
    Ok((status, [(CONTENT_TYPE, "application/json")], json).into_response())
}

fn write_response(response: &RateLimitResponse) -> serde_json::Result<Vec<u8>> {
    let mut json = Vec::with_capacity(512);
    response.serialize(&mut Serializer::with_formatter(&mut json, ProtoFormatter))?;
    Ok(json)
}

/// Writes two kinds of value as proto3's JSON has them, where serde_json by itself would not.
struct ProtoFormatter;

impl Formatter for ProtoFormatter {
    /// Only the strings that build.rs made into bytes come here. Real bytes are base64 by now.
    fn write_byte_array<W: ?Sized + Write>(&mut self, out: &mut W, text: &[u8]) -> io::Result<()> {
        Ok(serde_json::to_writer(out, &String::from_utf8_lossy(text))?)
    }

    /// Every number in metadata is a float. A whole one is written as `1`, and not as `1.0`.
    fn write_f64<W: ?Sized + Write>(&mut self, out: &mut W, number: f64) -> io::Result<()> {
        write!(out, "{number}")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parse(json: &str) -> serde_json::Result<RateLimitRequest> {
        serde_json::from_str(json)
    }

    #[test]
    fn a_request_has_many_spellings() {
        let plain = parse(
            r#"{"domain":"api","hits_addend":2,"descriptors":[{"entries":[{"key":"a"}],
                "hits_addend":0,"limit":{"requests_per_unit":5,"unit":7,"unit_multiplier":3}}]}"#,
        );
        let other = parse(
            r#"{"domain":"api","hitsAddend":"2","descriptors":[{"entries":[{"key":"a","value":null}],
                "hitsAddend":"0","isNegativeHits":null,
                "limit":{"requestsPerUnit":"5","unit":"WEEK","unitMultiplier":"3"}}]}"#,
        );
        let plain = plain.unwrap();
        assert_eq!(plain.descriptors[0].hits_addend, Some(0));
        assert_eq!(plain, other.unwrap());
        let empty = parse(r#"{"domain":null,"descriptors":null,"hitsAddend":null}"#);
        assert_eq!(empty.unwrap(), RateLimitRequest::default());
    }

    #[test]
    fn half_of_a_surrogate_pair_is_taken() {
        let request =
            parse(r#"{"domain":"\udcff","descriptors":[{"limit":{"unit":null}}]}"#).unwrap();
        assert_eq!(request.domain, b"\xed\xb3\xbf"[..]);
    }

    #[test]
    fn an_error_names_its_cause() {
        let cases = [
            (r#"{"colour":1}"#, "unknown field `colour`"),
            (r#"{"colour":null}"#, "unknown field `colour`"),
            (r#"{"domain":"a","domain":"b"}"#, "duplicate field"),
            (r#"{"descriptors":[{"limit":{"unit":"day"}}]}"#, "`DAY`"),
            (r#"{"hitsAddend":"4294967296"}"#, "too large"),
        ];
        for (json, cause) in cases {
            let error = parse(json).unwrap_err().to_string();
            assert!(error.contains(cause), "{json}: {error}");
        }
    }

    #[test]
    fn a_response_has_text_for_strings_and_base64_for_bytes() {
        let expected = json!({
            "overallCode": "OVER_LIMIT",
            "statuses": [{
                "code": "OK",
                "currentLimit": { "name": "a\"b", "unit": "HOUR", "unitMultiplier": 2 },
                "durationUntilReset": "0s",
            }],
            "responseHeadersToAdd": [{ "key": "retry-after", "value": "1" }],
            "rawBody": "e30=",
            "dynamicMetadata": { "whole": 1, "fraction": 0.5 },
        });
        let response: RateLimitResponse = serde_json::from_value(expected.clone()).unwrap();
        assert_eq!(response.raw_body, "{}");
        let written = write_response(&response).unwrap();
        assert_eq!(serde_json::from_slice::<Value>(&written).unwrap(), expected);
    }
}
